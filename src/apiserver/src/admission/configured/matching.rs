//! Which requests a webhook, policy or binding is about.

use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::{Key, LabelSelector, Resource};
use serde_json::Value;

use crate::admission::{Operation, Review};
use crate::registry::Kind;

/// The version in which a request was matched.
pub enum Matched {
    AsSent,
    Equivalent(Arc<Kind>),
}

impl Operation {
    pub(super) fn name(self) -> String {
        format!("{self:?}").to_uppercase()
    }
}

impl Review<'_> {
    fn fits_rule(&self, rule: &Value, resource: &Resource) -> bool {
        let lists = |list: &str, name: &str| rule[list].texts().any(|own| own == "*" || own == name);
        let names_resource = |entry: &str| {
            let (plural, part) = entry.split_once('/').unwrap_or((entry, ""));
            (plural == "*" || plural == resource.plural) && (part == "*" || part == self.subresource)
        };
        lists("apiGroups", &resource.group)
            && lists("apiVersions", &resource.version)
            && rule["resources"].texts().any(names_resource)
            && lists("operations", &self.operation.name())
            && rule["scope"] != if resource.namespaced { "Cluster" } else { "Namespaced" }
            && rule.get("resourceNames").is_none_or(|names| names.texts().any(|name| *name == *self.key.name))
    }

    /// `criteria` holds the match policy.
    pub(super) fn match_rules(&self, rules: &Value, criteria: &Value) -> Option<Matched> {
        let fits = |resource: &Resource| rules.items().iter().any(|rule| self.fits_rule(rule, resource));
        if fits(self.resource) {
            return Some(Matched::AsSent);
        } else if criteria["matchPolicy"] == "Exact" || rules.items().is_empty() {
            return None;
        }
        let has_part =
            |kind: &Kind| self.subresource.is_empty() || kind.resource.subresource(self.subresource).is_some();
        self.api
            .registry
            .versions_of(self.kind)
            .into_iter()
            .find(|kind| has_part(kind) && fits(&kind.resource))
            .map(Matched::Equivalent)
    }

    /// Whether both selectors of `criteria` match.
    pub(super) fn is_selected(&self, criteria: &Value, object: &Value) -> bool {
        let selector = |name: &str| LabelSelector::from_json(&criteria[name]);
        let (of_namespace, of_object) = (selector("namespaceSelector"), selector("objectSelector"));
        let mut versions = [object].into_iter().chain(self.old).filter_map(|version| version.get("metadata"));
        let in_namespace = if self.resource.is("", "namespaces") {
            let own = self.old.filter(|_| object.is_null() || !self.subresource.is_empty()).unwrap_or(object);
            of_namespace.matches_json(&own["metadata"]["labels"])
        } else {
            let namespace = self.api.store.mirror.get("namespaces", &Key::cluster(&self.key.namespace));
            namespace.is_none_or(|namespace| of_namespace.matches(&namespace.meta.labels))
        };
        in_namespace && (of_object.is_empty() || versions.any(|metadata| of_object.matches_json(&metadata["labels"])))
    }

    /// For a policy's `matchConstraints` and a binding's `matchResources`.
    pub(super) fn match_resources(&self, criteria: &Value, object: &Value) -> Option<Matched> {
        if criteria.is_null() {
            return Some(Matched::AsSent);
        }
        let matched =
            criteria.get("resourceRules").map_or(Some(Matched::AsSent), |rules| self.match_rules(rules, criteria))?;
        (self.match_rules(&criteria["excludeResourceRules"], criteria).is_none() && self.is_selected(criteria, object))
            .then_some(matched)
    }
}
