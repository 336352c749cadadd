//! The policy file: how much to record of which requests. The first rule that matches decides.

use anyhow::ensure;
use coracle_api::User;
use serde::{Deserialize, Serialize};

use crate::access::{Attributes, path_matches};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Deserialize, Serialize)]
pub enum Level {
    None,
    Metadata,
    Request,
    RequestResponse,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum Stage {
    RequestReceived,
    ResponseStarted,
    ResponseComplete,
    Panic,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct AuditPolicy {
    api_version: String,
    kind: String,
    #[serde(rename = "metadata")]
    _metadata: serde::de::IgnoredAny,
    rules: Vec<Rule>,
    omit_stages: Vec<Stage>,
    omit_managed_fields: bool,
}

/// An empty list matches everything.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Rule {
    level: Option<Level>,
    users: Vec<String>,
    user_groups: Vec<String>,
    verbs: Vec<String>,
    resources: Vec<Resources>,
    namespaces: Vec<String>,
    #[serde(rename = "nonResourceURLs")]
    paths: Vec<String>,
    omit_stages: Vec<Stage>,
    omit_managed_fields: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Resources {
    group: String,
    resources: Vec<String>,
    resource_names: Vec<String>,
}

/// What to record of one request.
pub struct Verdict {
    pub level: Level,
    pub omit_stages: Vec<Stage>,
    pub omit_managed_fields: bool,
}

impl AuditPolicy {
    pub fn parse(content: &[u8]) -> anyhow::Result<Self> {
        let policy = Self::deserialize(coracle_api::codec::yaml::decode(content).map_err(anyhow::Error::msg)?)?;
        let is_policy = policy.api_version == "audit.k8s.io/v1" && policy.kind == "Policy";
        ensure!(is_policy, "it must begin with `apiVersion: audit.k8s.io/v1` and `kind: Policy`");
        ensure!(!policy.rules.is_empty(), "it has no rules; add one, such as `- level: Metadata`");
        for (index, rule) in policy.rules.iter().enumerate() {
            ensure!(rule.level.is_some(), "rules[{index}] needs a level: None, Metadata, Request or RequestResponse");
            ensure!(
                rule.paths.is_empty() || !rule.is_about_objects(),
                "rules[{index}] has nonResourceURLs beside resources or namespaces; make two rules of it"
            );
            let is_pattern =
                |path: &String| path == "*" || (path.starts_with('/') && !path.trim_end_matches('*').contains('*'));
            ensure!(rule.paths.iter().all(is_pattern), "rules[{index}]: a URL starts with / and has * only at its end");
            let is_whole = |kinds: &Resources| kinds.resource_names.is_empty() || !kinds.resources.is_empty();
            ensure!(rule.resources.iter().all(is_whole), "rules[{index}] has resourceNames without resources");
        }
        Ok(policy)
    }

    /// `None` if nothing is recorded.
    pub(super) fn verdict(&self, user: &User, attributes: &Attributes) -> Option<Verdict> {
        let rule = self.rules.iter().find(|rule| rule.matches(user, attributes))?;
        Some(Verdict {
            level: rule.level.filter(|level| *level != Level::None)?,
            omit_stages: [&self.omit_stages[..], &rule.omit_stages].concat(),
            omit_managed_fields: rule.omit_managed_fields.unwrap_or(self.omit_managed_fields),
        })
    }
}

fn admits<T>(list: &[T], is_match: impl FnMut(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(is_match)
}

impl Rule {
    fn is_about_objects(&self) -> bool {
        !self.resources.is_empty() || !self.namespaces.is_empty()
    }

    fn matches(&self, user: &User, attributes: &Attributes) -> bool {
        let is_target = if attributes.is_about_path() {
            !self.is_about_objects() && admits(&self.paths, |pattern| path_matches(pattern, &attributes.path))
        } else {
            self.paths.is_empty()
                && admits(&self.namespaces, |namespace| *namespace == attributes.namespace)
                && admits(&self.resources, |kinds| kinds.include(attributes))
        };
        is_target
            && admits(&self.users, |name| *name == user.name)
            && admits(&self.user_groups, |group| user.in_group(group))
            && admits(&self.verbs, |verb| *verb == attributes.verb)
    }
}

impl Resources {
    fn include(&self, Attributes { group, resource, subresource, name, .. }: &Attributes) -> bool {
        let is_named = |own: &String| match own.split_once('/') {
            None => own == "*" || (own == resource && subresource.is_empty()),
            Some((whole, "*")) => whole == resource,
            Some((whole, part)) => part == subresource && (whole == "*" || whole == resource),
        };
        self.group == *group && admits(&self.resources, is_named) && admits(&self.resource_names, |own| own == name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(rules: &str) -> anyhow::Result<AuditPolicy> {
        AuditPolicy::parse(format!("{{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{rules}]}}").as_bytes())
    }

    #[test]
    fn a_rule_matches_only_if_each_of_its_lists_does() {
        let log = Attributes {
            subresource: "log".into(),
            namespace: "ns".into(),
            ..Attributes::new("get", "", "pods", "web")
        };
        for (rule, matches) in [
            ("users: [ada], userGroups: [ops], verbs: [get]", true),
            ("users: [bob]", false),
            ("userGroups: [dev]", false),
            ("verbs: [list]", false),
            ("namespaces: ['']", false),
            ("nonResourceURLs: ['*']", false),
            ("resources: [{group: ''}]", true),
            ("resources: [{group: apps}]", false),
            ("resources: [{resources: [pods]}]", false),
            ("resources: [{resources: ['pods/*']}]", true),
            ("resources: [{resources: ['*/log'], resourceNames: [web]}]", true),
            ("resources: [{resources: [pods/log], resourceNames: [db]}]", false),
        ] {
            let policy = parse(&format!("{{level: Metadata, {rule}}}")).unwrap();
            assert_eq!(policy.verdict(&User::new("ada", &["ops"]), &log).is_some(), matches, "{rule}");
        }
    }

    #[test]
    fn mistakes_are_refused() {
        for (rules, complaint) in [
            ("", "no rules"),
            ("{users: [ada]}", "needs a level"),
            ("{level: All}", "unknown variant"),
            ("{level: None, user: [ada]}", "unknown field"),
            ("{level: None, namespaces: [a], nonResourceURLs: [/a]}", "two rules"),
        ] {
            assert!(parse(rules).err().unwrap().to_string().contains(complaint), "{rules}");
        }
    }
}
