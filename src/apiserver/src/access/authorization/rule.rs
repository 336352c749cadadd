//! RBAC's rules: what they allow, and whether some include others.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::access::Attributes;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    pub verbs: Vec<String>,
    pub api_groups: Vec<String>,
    pub resources: Vec<String>,
    pub resource_names: Vec<String>,
    #[serde(rename = "nonResourceURLs")]
    pub paths: Vec<String>,
}

/// One verb on one thing.
#[derive(Clone, Copy)]
pub enum Action<'a> {
    /// Without a name, it is about every object.
    OnObjects {
        verb: &'a str,
        group: &'a str,
        resource: &'a str,
        subresource: &'a str,
        name: Option<&'a str>,
    },
    OnPath {
        verb: &'a str,
        path: &'a str,
    },
}

impl<'a> From<&'a Attributes> for Action<'a> {
    fn from(attributes: &'a Attributes) -> Self {
        let Attributes { verb, path, group, resource, subresource, name, .. } = attributes;
        if attributes.is_about_path() {
            Self::OnPath { verb, path }
        } else {
            Self::OnObjects { verb, group, resource, subresource, name: Some(name) }
        }
    }
}

/// A pattern that ends in `*` matches by prefix.
pub fn path_matches(pattern: &str, path: &str) -> bool {
    pattern == path || (pattern.ends_with('*') && path.starts_with(pattern.trim_end_matches('*')))
}

impl Rule {
    pub fn all_of(role: &Value) -> Vec<Self> {
        role["rules"].as_array().into_iter().flatten().flat_map(Self::deserialize).collect()
    }

    /// What `cluster-admin` has.
    pub fn everything() -> [Self; 2] {
        let any = || vec!["*".to_owned()];
        [
            Self { verbs: any(), api_groups: any(), resources: any(), ..Self::default() },
            Self { verbs: any(), paths: any(), ..Self::default() },
        ]
    }

    pub fn allows(&self, action: Action) -> bool {
        let has = |list: &[String], wanted: &str| list.iter().any(|own| own == "*" || own == wanted);
        match action {
            Action::OnPath { verb, path } => {
                has(&self.verbs, verb) && self.paths.iter().any(|pattern| path_matches(pattern, path))
            }
            Action::OnObjects { verb, group, resource, subresource, name } => {
                let is_named = |own: &String| match own.split_once('/') {
                    None => own == "*" || (own == resource && subresource.is_empty()),
                    Some((whole, part)) => {
                        !part.is_empty() && part == subresource && (whole == "*" || whole == resource)
                    }
                };
                self.resources.iter().any(is_named)
                    && has(&self.verbs, verb)
                    && has(&self.api_groups, group)
                    && (self.resource_names.is_empty() || self.resource_names.iter().any(|own| Some(&**own) == name))
            }
        }
    }

    /// How many [`Self::actions`] there are.
    pub fn breadth(&self) -> usize {
        let objects = self.api_groups.len().saturating_mul(self.resources.len());
        let objects = objects.saturating_mul(self.resource_names.len().max(1));
        objects.saturating_add(self.paths.len()).saturating_mul(self.verbs.len())
    }

    /// Each thing that the rule grants. A wildcard stays a wildcard, which only another one allows.
    pub fn actions(&self) -> impl Iterator<Item = Action<'_>> {
        let names = self.resource_names.iter().map(|name| Some(name.as_str()));
        let names = names.chain(self.resource_names.is_empty().then_some(None));
        let kinds = self.api_groups.iter().flat_map(|group| self.resources.iter().map(move |full| (group, full)));
        self.verbs.iter().flat_map(move |verb| {
            let names = names.clone();
            let on_objects = kinds.clone().flat_map(move |(group, full)| {
                let (resource, subresource) = full.split_once('/').unwrap_or((full, ""));
                names.clone().map(move |name| Action::OnObjects { verb, group, resource, subresource, name })
            });
            on_objects.chain(self.paths.iter().map(move |path| Action::OnPath { verb, path }))
        })
    }

    /// Those of its actions that none of `held` allows.
    pub fn beyond<'a>(&'a self, held: &'a [Self]) -> impl Iterator<Item = Action<'a>> {
        self.actions().filter(|action| !held.iter().any(|own| own.allows(*action)))
    }
}

impl Action<'_> {
    pub fn verb(&self) -> &str {
        let (Self::OnObjects { verb, .. } | Self::OnPath { verb, .. }) = self;
        verb
    }
}

/// What it is done to, as upstream's refusals show it.
impl fmt::Display for Action<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::OnPath { path, .. } => write!(out, "NonResourceURLs:[{path:?}]"),
            Self::OnObjects { group, resource, subresource, name, .. } => {
                let full = format!("{resource}/{subresource}");
                write!(out, "APIGroups:[{group:?}], Resources:[{:?}]", full.trim_end_matches('/'))?;
                name.map_or(Ok(()), |name| write!(out, ", ResourceNames:[{name:?}]"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::default_roles::rule;

    #[test]
    fn a_rule_includes_another_only_if_it_allows_all_of_it() {
        for (held, wanted, included) in [
            ("allow get,list core pods,secrets", "allow get core pods", true),
            ("allow get core pods", "allow get,list core pods", false),
            ("allow get core pods", "allow get core pods/log", false),
            ("allow get core pods/log", "allow get core pods", false),
            ("allow get core pods", "allow get apps pods", false),
            ("allow get * */scale", "allow get apps deployments/scale", true),
            ("allow get * */scale", "allow get apps deployments", false),
            ("allow get core pods/*", "allow get core pods/log", false),
            ("allow * * *", "allow get core pods/log one", true),
            ("allow * * *", "paths get /metrics", false),
            ("allow get core pods", "allow * core pods", false),
            ("allow get core pods one,two", "allow get core pods one", true),
            ("allow get core pods one,", "allow get core pods", false),
            ("paths get /logs/*", "paths get /logs/a,/logs/*", true),
            ("paths get /logs/*", "paths get /logs", false),
            ("paths * *", "allow get core pods", false),
        ] {
            let (own, other) = ([rule(held).unwrap()], rule(wanted).unwrap());
            assert_eq!(other.beyond(&own).next().is_none(), included, "{held} against {wanted}");
            assert_eq!(other.actions().count(), other.breadth());
        }
    }
}
