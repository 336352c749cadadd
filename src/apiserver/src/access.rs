//! Who is asking, and whether they may.

use coracle_api::{Status, User};

/// What a request does, as authorisation sees it.
#[derive(Clone, Debug, Default)]
pub struct Attributes {
    pub verb: String,
    /// Set for every request. It alone describes one that has no `resource`.
    pub path: String,
    pub group: String,
    pub version: String,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
}

const PUBLIC_PATHS: [&str; 5] = ["/healthz", "/livez", "/readyz", "/version", "/version/"];

pub fn authorize(user: Option<&User>, attributes: &Attributes) -> Result<(), Status> {
    match user {
        _ if attributes.verb == "get" && PUBLIC_PATHS.contains(&attributes.path.as_str()) => Ok(()),
        None => Err(Status::unauthorized()),
        Some(user) if user.in_group(User::MASTERS) => Ok(()),
        Some(user) => {
            let message =
                format!("forbidden: User {:?} cannot {} path {:?}", user.name, attributes.verb, attributes.path);
            Err(Status::new(403, "Forbidden", message))
        }
    }
}

impl crate::Api {
    /// For admission plugins that check a further permission.
    pub(crate) fn allows(&self, user: &User, attributes: &Attributes) -> bool {
        authorize(Some(user), attributes).is_ok()
    }
}

/// The admission plugins that belong to access control.
pub fn plugins() -> Vec<Box<dyn crate::admission::Plugin>> {
    Vec::new()
}
