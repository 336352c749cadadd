//! Who is asking, and whether they may.

pub mod authentication;
mod reviews;
mod settings;

use coracle_api::{Status, User};
pub use reviews::{answer_review, is_review};
pub use settings::Settings;

#[derive(Default)]
pub struct Access {
    authenticator: authentication::Authenticator,
}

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
    /// The one `spec.nodeName` that the request's field selector admits, if there is one.
    pub selected_node: String,
}

impl Attributes {
    pub fn new(verb: &str, group: &str, resource: &str, name: &str) -> Self {
        Self { verb: verb.into(), group: group.into(), resource: resource.into(), name: name.into(), ..Self::default() }
    }
}

const PUBLIC_PATHS: [&str; 5] = ["/healthz", "/livez", "/readyz", "/version", "/version/"];

pub fn authorize(user: Option<&User>, attributes: &Attributes) -> Result<(), Status> {
    match user {
        _ if attributes.verb == "get" && PUBLIC_PATHS.contains(&attributes.path.as_str()) => Ok(()),
        None => Err(Status::unauthorized()),
        Some(user) if user.in_process || user.in_group(User::MASTERS) => Ok(()),
        Some(user) => {
            let message =
                format!("forbidden: User {:?} cannot {} path {:?}", user.name, attributes.verb, attributes.path);
            Err(Status::new(403, "Forbidden", message))
        }
    }
}

impl crate::Api {
    pub(crate) fn authorize(&self, user: &User, attributes: &Attributes) -> Result<(), Status> {
        authorize(Some(user), attributes)
    }

    /// For admission plugins that check a further permission.
    pub(crate) fn allows(&self, user: &User, attributes: &Attributes) -> bool {
        authorize(Some(user), attributes).is_ok()
    }
}

/// The admission plugins that belong to access control.
pub fn plugins() -> Vec<Box<dyn crate::admission::Plugin>> {
    Vec::new()
}
