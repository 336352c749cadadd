//! FlowSchemas: which requests belong to a priority level, and to which flow within it.

use std::hash::{DefaultHasher, Hash, Hasher};

use coracle_api::json::Json;
use coracle_api::{Object, User};
use serde_json::Value;

use crate::access::authentication::service_account;
use crate::access::{Attributes, path_matches};

pub struct Schema {
    pub uid: String,
    pub level_uid: String,
    pub is_exempt: bool,
    pub precedence: i64,
    distinguisher: String,
    rules: Vec<(Vec<Subject>, Value)>,
}

enum Subject {
    Anyone,
    User(String),
    Group(String),
    /// Every service account whose user name starts so.
    Accounts(String),
}

impl Schema {
    pub fn new(schema: &Object, level: &Object) -> Self {
        let spec = &schema.value()["spec"];
        let rule = |rule: &Value| (rule["subjects"].items().iter().map(Subject::new).collect(), rule.clone());
        Self {
            uid: schema.meta.uid.clone(),
            level_uid: level.meta.uid.clone(),
            is_exempt: level.value()["spec"]["type"] == "Exempt",
            precedence: spec["matchingPrecedence"].int(),
            distinguisher: spec["distinguisherMethod"]["type"].text().to_owned(),
            rules: spec["rules"].items().iter().map(rule).collect(),
        }
    }

    pub fn matches(&self, user: &User, attributes: &Attributes) -> bool {
        let is_about = |subjects: &[Subject]| subjects.iter().any(|subject| subject.includes(user));
        self.rules.iter().any(|(subjects, rule)| is_about(subjects) && is_target(rule, attributes))
    }

    /// The same for all requests of one flow.
    pub fn flow(&self, user: &User, attributes: &Attributes) -> u64 {
        let distinction = match self.distinguisher.as_str() {
            "ByUser" => user.name.as_str(),
            "ByNamespace" => &attributes.namespace,
            _ => "",
        };
        let mut hasher = DefaultHasher::new();
        (&self.uid, distinction).hash(&mut hasher);
        hasher.finish()
    }
}

impl Subject {
    fn new(subject: &Value) -> Self {
        let (user, group, account) = (&subject["user"]["name"], &subject["group"]["name"], &subject["serviceAccount"]);
        let account_name = |name| service_account::user_name(account["namespace"].text(), name);
        match subject["kind"].text() {
            _ if user == "*" || group == "*" => Self::Anyone,
            "User" => Self::User(user.text().into()),
            "Group" => Self::Group(group.text().into()),
            _ if account["name"] == "*" => Self::Accounts(account_name("")),
            _ => Self::User(account_name(account["name"].text())),
        }
    }

    fn includes(&self, user: &User) -> bool {
        match self {
            Self::Anyone => true,
            Self::User(name) => user.name == *name,
            Self::Group(name) => user.in_group(name),
            Self::Accounts(prefix) => user.name.starts_with(prefix),
        }
    }
}

fn is_target(rule: &Value, attributes: &Attributes) -> bool {
    let has = |list: &Value, wanted: &str| list.texts().any(|own| own == "*" || own == wanted);
    let Attributes { verb, path, group, namespace, .. } = attributes;
    if attributes.is_about_path() {
        // Unlike in RBAC, a plain path takes in those beneath it.
        let is_beneath =
            |own: &str| path.strip_prefix(own.trim_end_matches('/')).is_some_and(|rest| rest.starts_with('/'));
        return rule["nonResourceRules"].items().iter().any(|target| {
            has(&target["verbs"], verb)
                && target["nonResourceURLs"].texts().any(|own| path_matches(own, path) || is_beneath(own))
        });
    }
    rule["resourceRules"].items().iter().any(|target| {
        has(&target["verbs"], verb)
            && has(&target["apiGroups"], group)
            && has(&target["resources"], &attributes.full_resource())
            && if namespace.is_empty() { target["clusterScope"].flag() } else { has(&target["namespaces"], namespace) }
    })
}
