//! What sets each built-in kind apart: defaults, validation, update rules and columns. Nothing here does I/O.

mod admissionregistration;
mod apiextensions;
mod apiregistration;
mod apps;
mod autoscaling;
mod batch;
#[cfg(test)]
mod cases;
pub mod cel;
mod certificates;
pub mod columns;
mod coordination;
mod core;
mod defaults;
mod discovery;
mod events;
mod field;
mod flowcontrol;
mod hooks;
pub mod metadata;
mod networking;
mod node;
pub mod ownership;
pub mod pod_references;
mod policy;
mod rbac;
mod resource;
pub mod rules;
mod scheduling;
mod storage;

pub use self::core::service::validation::cluster_addresses as validate_service_addresses;
pub use admissionregistration::{expression_scope, validate_review_versions, validate_webhook_client};
use coracle_api::Resource;
pub use defaults::apply_defaults;
pub use field::{Field, Findings};
pub use hooks::{Conversion, Hooks, Part};
pub use scheduling::SYSTEM_PRIORITY_CLASSES;

/// One API group's share of the kind table.
struct Group {
    name: &'static str,
    /// By `version/plural`.
    kinds: &'static [(&'static str, &'static Hooks)],
    /// By the name of the type in the schema table, wherever that type occurs.
    defaults: &'static [(&'static str, defaults::Defaulter)],
}

const GROUPS: &[Group] = &[
    admissionregistration::GROUP,
    apiextensions::GROUP,
    apiregistration::GROUP,
    apps::GROUP,
    autoscaling::GROUP,
    batch::GROUP,
    certificates::GROUP,
    coordination::GROUP,
    core::GROUP,
    discovery::GROUP,
    events::GROUP,
    flowcontrol::GROUP,
    networking::GROUP,
    node::GROUP,
    policy::GROUP,
    rbac::GROUP,
    resource::GROUP,
    scheduling::GROUP,
    storage::GROUP,
];

pub fn hooks(resource: &Resource) -> &'static Hooks {
    let id = format!("{}/{}", resource.version, resource.plural);
    let kinds = GROUPS.iter().filter(|group| group.name == resource.group).flat_map(|group| group.kinds);
    kinds.into_iter().find(|(own, _)| *own == id).map_or(&Hooks::PLAIN, |(_, hooks)| hooks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_names_a_kind_that_exists() {
        for group in GROUPS {
            for (id, _) in group.kinds {
                let is_it = |resource: &Resource| {
                    resource.group == group.name && format!("{}/{}", resource.version, resource.plural) == *id
                };
                assert!(Resource::builtin().iter().any(|resource| is_it(resource)), "{id}");
            }
        }
    }
}
