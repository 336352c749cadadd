//! What a node in a user namespace cannot do for a pod. The pod runs, and gets these as events.

use coracle_api::json::Json;
use coracle_image::ids::{self, GROUPS, USERS};
use coracle_runtime::{User, cgroups};
use serde_json::Value;

use super::support::CONTAINER_LISTS;
use crate::Settings;

pub const REASON: &str = "NotEnforced";
/// The kernel looks for these in the host's user namespace.
const HOST_CAPABILITIES: &str = "AUDIT_CONTROL AUDIT_READ BLOCK_SUSPEND BPF IPC_LOCK LINUX_IMMUTABLE MAC_ADMIN \
    MAC_OVERRIDE MKNOD PERFMON SYSLOG SYS_MODULE SYS_NICE SYS_PACCT SYS_RAWIO SYS_RESOURCE SYS_TIME WAKE_ALARM";

/// Why the pod must not run at all: it counts on a wall that is not there.
pub fn refusal(spec: &Value) -> Option<&'static str> {
    (ids::in_user_namespace() && spec["hostUsers"] == false).then_some(
        "a node without root cannot give a pod users of its own; remove spec.hostUsers, or start the cluster as root",
    )
}

/// One message for each cause.
pub fn of_spec(spec: &Value, settings: &Settings) -> Vec<String> {
    if !ids::in_user_namespace() {
        return Vec::new();
    }
    let mut limits = unlimited("spec", spec);
    limits.extend((settings.pod_max_pids.is_some() && !cgroups::can_limit("pids")).then(|| "pod-max-pids".into()));
    let mut powers = Vec::new();
    for list in CONTAINER_LISTS {
        for (index, container) in spec[list].items().iter().enumerate() {
            let path = format!("spec.{list}[{index}]");
            limits.extend(unlimited(&path, container));
            powers.extend(host_powers(&format!("{path}.securityContext"), &container["securityContext"]));
        }
    }
    let causes = [
        (limits, "not enforced, since no cgroup with that controller was delegated to this node"),
        (powers, "no power over the host or its devices, since this node runs without root"),
    ];
    let found = causes.into_iter().filter(|(paths, _)| !paths.is_empty());
    found.map(|(paths, why)| format!("{}: {why}", paths.join(", "))).collect()
}

/// A request for memory is only the scheduler's business.
fn unlimited(path: &str, owner: &Value) -> Vec<String> {
    let controller = |kind: &str, resource: &str| match (kind, resource) {
        (_, "cpu") => Some("cpu"),
        ("limits", "memory") => Some("memory"),
        ("limits", pages) if pages.starts_with("hugepages-") => Some("hugetlb"),
        _ => None,
    };
    let asked = ["requests", "limits"]
        .into_iter()
        .flat_map(|kind| owner["resources"][kind].entries().map(move |(resource, _)| (kind, resource)));
    asked
        .filter(|(kind, resource)| controller(kind, resource).is_some_and(|name| !cgroups::can_limit(name)))
        .map(|(kind, resource)| format!("{path}.resources.{kind}.{resource}"))
        .collect()
}

fn host_powers(path: &str, security: &Value) -> Vec<String> {
    let is_the_hosts = |name: &&str| {
        let name = name.to_uppercase();
        name == "ALL" || HOST_CAPABILITIES.split(' ').any(|own| own == name.trim_start_matches("CAP_"))
    };
    let added = security["capabilities"]["add"].texts().filter(is_the_hosts);
    let privileged = security["privileged"].flag().then(|| format!("{path}.privileged"));
    privileged.into_iter().chain(added.map(|name| format!("{path}.capabilities.add {name}"))).collect()
}

/// For a container's ids, whether the pod or the image named them.
pub fn of_user(user: &User) -> Option<String> {
    let own = (!USERS.has(user.uid)).then(|| format!("user {}", user.uid));
    let groups = user.groups.iter().filter(|group| !GROUPS.has(**group)).map(|group| format!("group {group}"));
    let missing: Vec<_> = own.into_iter().chain(groups).collect();
    (!missing.is_empty()).then(|| {
        format!(
            "this node has no {}; its root stands in, so file permissions do not set the container apart. \
             Give the cluster's owner ids in /etc/subuid and /etc/subgid that reach that far",
            missing.join(", ")
        )
    })
}
