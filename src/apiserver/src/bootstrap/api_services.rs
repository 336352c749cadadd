//! An APIService for each built-in version of a group.

use coracle_api::Resource;
use serde_json::json;

use super::Required;

/// Upstream's priorities of groups, by the first label of their names.
const GROUPS: [(&str, u32); 20] = [
    ("", 18000),
    ("apps", 17800),
    ("events", 17750),
    ("authentication", 17700),
    ("authorization", 17600),
    ("autoscaling", 17500),
    ("batch", 17400),
    ("certificates", 17300),
    ("networking", 17200),
    ("policy", 17100),
    ("rbac", 17000),
    ("storage", 16800),
    ("admissionregistration", 16700),
    ("apiextensions", 16700),
    ("scheduling", 16600),
    ("coordination", 16500),
    ("node", 16300),
    ("discovery", 16200),
    ("resource", 16200),
    ("flowcontrol", 16100),
];

pub fn required() -> impl Iterator<Item = Required> {
    let versions = Resource::builtin().chunk_by(|one, next| one.api_version == next.api_version);
    versions.filter_map(|resources| {
        let Resource { group, version, .. } = &*resources[0];
        let &(label, group_priority) = GROUPS.iter().find(|(label, _)| group.split('.').next() == Some(label))?;
        let version_priority = match (label, version.as_str()) {
            ("", _) => 1,
            (_, "v1beta1") => 9,
            (_, "v2") => 30,
            ("flowcontrol" | "resource", _) => 21,
            _ => 15,
        };
        let service = json!({
            "metadata": {"name": format!("{version}.{group}"), "labels": {"kube-aggregator.kubernetes.io/automanaged": "onstart"}},
            "spec": {"group": group, "version": version, "groupPriorityMinimum": group_priority, "versionPriority": version_priority},
        });
        Some(Required::new("apiregistration.k8s.io/v1", "apiservices", service))
    })
}
