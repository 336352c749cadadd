//! What sets each built-in kind apart: defaults, validation, update rules and columns. All of it is pure.

mod apps;
#[cfg(test)]
mod cases;
pub mod columns;
mod core;
mod defaults;
mod discovery;
mod events;
mod field;
mod hooks;
pub mod metadata;
pub mod ownership;

pub use self::core::service::validation::cluster_addresses as validate_service_addresses;
use coracle_api::Resource;
pub use defaults::apply_defaults;
pub use field::{Field, Findings};
pub use hooks::{Conversion, Hooks, Part};

/// One API group's share of the kind table.
struct Group {
    name: &'static str,
    /// By `version/plural`.
    kinds: &'static [(&'static str, &'static Hooks)],
    /// By the name of the type in the schema table, wherever that type occurs.
    defaults: &'static [(&'static str, defaults::Defaulter)],
}

const GROUPS: &[Group] = &[apps::GROUP, core::GROUP, discovery::GROUP, events::GROUP];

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
