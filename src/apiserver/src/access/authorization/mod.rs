//! Whether a user may: the Node authoriser, then RBAC. Neither ever denies; what none allows is refused.

pub mod default_roles;
mod escalation;
mod index;
mod node;
mod rbac;
mod rule;

use std::sync::Arc;

use coracle_api::User;
pub use escalation::NoEscalation;
pub use node::NodeGraph;
pub use rbac::Rbac;
pub use rule::{Rule, path_matches};

use super::Attributes;
use crate::Api;

/// What allowed a request, if that can be named, or why nothing did, which may be empty.
pub type Decision = Result<Option<Arc<str>>, String>;

pub fn is_unrestricted(user: &User) -> bool {
    user.in_process || user.in_group(User::MASTERS)
}

pub fn decide(api: &Api, user: &User, attributes: &Attributes) -> Decision {
    if is_unrestricted(user) {
        return Ok(None);
    }
    let mirror = &api.store.mirror;
    let as_node = match node::name_of(user).map(|node| api.access.nodes.authorize(mirror, node, attributes)) {
        Some(Ok(())) => return Ok(None),
        Some(Err(reason)) => reason,
        None => String::new(),
    };
    let by_roles = api.access.rbac.authorize(mirror, user, attributes);
    by_roles.map_err(|reason| format!("{as_node}\n{reason}").trim().to_owned())
}
