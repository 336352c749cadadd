//! Who is asking, and whether they may.

pub mod authentication;
mod authorization;
mod reviews;
mod settings;

use std::sync::Arc;

pub use authorization::{Rule, default_roles, path_matches};
use coracle_api::{Resource, Status, User};
pub use reviews::{answer_review, is_review};
pub use settings::Settings;

use crate::Api;

#[derive(Default)]
pub struct Access {
    authenticator: authentication::Authenticator,
    rbac: authorization::Rbac,
    nodes: authorization::NodeGraph,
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

    pub fn is_about_path(&self) -> bool {
        self.resource.is_empty() && !self.path.is_empty()
    }

    /// `pods` or `pods/log`.
    pub fn full_resource(&self) -> String {
        if self.subresource.is_empty() {
            self.resource.clone()
        } else {
            format!("{}/{}", self.resource, self.subresource)
        }
    }

    /// Whether this may be asked with no credentials at all.
    pub fn is_public(&self) -> bool {
        self.verb == "get" && ["/healthz", "/livez", "/readyz", "/version", "/version/"].contains(&self.path.as_str())
    }

    fn refusal(&self, user: &User, reason: &str) -> Status {
        let (verb, group) = (&self.verb, &self.group);
        let (who, reason) =
            (format!("User {:?}", user.name), if reason.is_empty() { "" } else { &format!(": {reason}") });
        if self.is_about_path() {
            let message = format!("forbidden: {who} cannot {verb} path {:?}{reason}", self.path);
            return Status { details: serde_json::json!({}).into(), ..Status::new(403, "Forbidden", message) };
        }
        let scope = match self.namespace.as_str() {
            "" => "at the cluster scope",
            namespace => &format!("in the namespace {namespace:?}"),
        };
        let why =
            format!("{who} cannot {verb} resource {:?} in API group {group:?} {scope}{reason}", self.full_resource());
        let resource = Resource { group: group.clone(), plural: self.resource.clone(), ..Resource::default() };
        Status::forbidden(&resource, &self.name, why)
    }
}

impl Api {
    /// Returns what allowed the request, if that can be named.
    pub(crate) fn authorize(&self, user: &User, attributes: &Attributes) -> Result<Option<Arc<str>>, Status> {
        authorization::decide(self, user, attributes).map_err(|reason| attributes.refusal(user, &reason))
    }

    /// For admission plugins that check a further permission.
    pub(crate) fn allows(&self, user: &User, attributes: &Attributes) -> bool {
        authorization::decide(self, user, attributes).is_ok()
    }
}

/// The admission plugins that belong to access control.
pub fn plugins() -> Vec<Box<dyn crate::admission::Plugin>> {
    vec![Box::new(authorization::NoEscalation)]
}
