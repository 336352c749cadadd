//! Reads the table of default roles and bindings, whose head explains its format.

use coracle_api::json::Json;
use serde_json::{Value, json};

use super::Rule;

const TABLE: &str = include_str!("../../../../../config/default-roles.txt");
const GROUP: &str = "rbac.authorization.k8s.io";
/// Set to `false` on an object, it keeps the server from restoring that object's defaults.
pub const AUTOUPDATE: &str = "rbac.authorization.kubernetes.io/autoupdate";

/// Each role's name and the lines beneath it.
fn sections() -> impl Iterator<Item = (&'static str, impl Iterator<Item = &'static str>)> {
    let sections = TABLE.split("\nrole ").skip(1).map(|section| section.split_once('\n').unwrap_or((section, "")));
    sections.map(|(name, lines)| (name, lines.lines().map(str::trim)))
}

pub(super) fn rule(line: &str) -> Option<Rule> {
    let list = |word: &str| word.split(',').map(String::from).collect();
    match line.split(' ').collect::<Vec<_>>()[..] {
        ["paths", verbs, paths] => Some(Rule { verbs: list(verbs), paths: list(paths), ..Rule::default() }),
        ["allow", verbs, groups, resources, ref names @ ..] => Some(Rule {
            verbs: list(verbs),
            api_groups: groups.split(',').map(|group| if group == "core" { "" } else { group }.into()).collect(),
            resources: list(resources),
            resource_names: names.first().map_or(Vec::new(), |names| list(names)),
            paths: Vec::new(),
        }),
        _ => None,
    }
}

pub(super) fn rules_of(role: &str) -> Vec<Rule> {
    sections().filter(|(name, _)| *name == role).flat_map(|(_, lines)| lines.filter_map(rule)).collect()
}

fn subject(word: &str) -> Value {
    match (word.split_once(':').unwrap_or_default(), word.split_once('/')) {
        (("account", _), Some((place, name))) => {
            json!({"kind": "ServiceAccount", "namespace": place.trim_start_matches("account:"), "name": name})
        }
        ((kind, name), _) => {
            json!({"apiGroup": GROUP, "kind": if kind == "user" { "User" } else { "Group" }, "name": name})
        }
    }
}

/// Every default role and binding.
pub fn objects() -> Vec<Value> {
    let mut objects = Vec::new();
    for (full_name, lines) in sections() {
        let (namespace, name) =
            full_name.split_once('/').map_or((None, full_name), |(place, name)| (Some(place), name));
        let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
        let new = |kind: &str, name: &str| {
            let labels = json!({"kubernetes.io/bootstrapping": "rbac-defaults"});
            let mut metadata = json!({"name": name, "labels": labels, "annotations": {AUTOUPDATE: "true"}});
            metadata.put("namespace", namespace.into());
            json!({"kind": kind, "metadata": metadata})
        };
        let mut role = new(kind, name);
        let label = |whole: &str| format!("{GROUP}/aggregate-to-{whole}");
        for line in lines {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["gathers", whole] => {
                    role["aggregationRule"]
                        .push("clusterRoleSelectors", json!({"matchLabels": {label(whole): "true"}}));
                }
                ["part-of", whole] => role["metadata"]["labels"].put(&label(whole), "true".into()),
                ["binding", own_name, ref subjects @ ..] => {
                    let mut binding = new(&format!("{kind}Binding"), if own_name == "=" { name } else { own_name });
                    binding.put("roleRef", json!({"apiGroup": GROUP, "kind": kind, "name": name}));
                    subjects.iter().for_each(|word| binding.push("subjects", subject(word)));
                    objects.push(binding);
                }
                _ => role.push("rules", json!(rule(line))),
            }
        }
        objects.push(role);
    }
    objects
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_of_the_table_is_understood() {
        let objects = objects();
        let rules: Vec<_> = objects.iter().flat_map(|object| object["rules"].items()).collect();
        assert!(rules.iter().all(|rule| rule.is_object()));
        let count = |start: &str| TABLE.lines().filter(|line| line.starts_with(start)).count();
        assert_eq!(
            (objects.len(), rules.len()),
            (count("role ") + count(" binding "), count(" allow ") + count(" paths "))
        );
    }
}
