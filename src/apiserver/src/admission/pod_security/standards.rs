//! The rules of the baseline and restricted Pod Security Standards, in each version of Kubernetes.

use std::collections::BTreeSet;
use std::fmt;

use coracle_api::json::{Json, lookup};
use serde_json::Value;

const DEFAULT_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
const HARMLESS_VOLUMES: [&str; 9] = [
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];

/// Allowed values, each with the minor version since which it is.
type Allowed = &'static [(&'static str, u32)];
const SELINUX_TYPES: Allowed =
    &[("", 0), ("container_t", 0), ("container_init_t", 0), ("container_kvm_t", 0), ("container_engine_t", 31)];
const SYSCTLS: Allowed = &[
    ("kernel.shm_rmid_forced", 0),
    ("net.ipv4.ip_local_port_range", 0),
    ("net.ipv4.tcp_syncookies", 0),
    ("net.ipv4.ping_group_range", 0),
    ("net.ipv4.ip_unprivileged_port_start", 0),
    ("net.ipv4.ip_local_reserved_ports", 27),
    ("net.ipv4.tcp_keepalive_time", 29),
    ("net.ipv4.tcp_fin_timeout", 29),
    ("net.ipv4.tcp_keepalive_intvl", 29),
    ("net.ipv4.tcp_keepalive_probes", 29),
    ("net.ipv4.tcp_rmem", 32),
    ("net.ipv4.tcp_wmem", 32),
];

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Level {
    Privileged,
    Baseline,
    Restricted,
}

impl Level {
    const NAMES: [(Self, &str); 3] =
        [(Self::Privileged, "privileged"), (Self::Baseline, "baseline"), (Self::Restricted, "restricted")];

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES.into_iter().find(|(_, own)| *own == name).map(|(level, _)| level)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Standard {
    pub level: Level,
    /// `None` is the latest.
    pub minor: Option<u32>,
}

impl fmt::Display for Standard {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let version = self.minor.map_or("latest".into(), |minor| format!("v1.{minor}"));
        write!(out, "{}:{version}", Level::NAMES[self.level as usize].1)
    }
}

impl Standard {
    /// The rules that a pod or a template breaks, each with how to mend it.
    pub fn violations(self, pod: &Value) -> Vec<(&'static str, String)> {
        let mut audit = Inspection { standard: self, pod, spec: &pod["spec"], found: Vec::new() };
        if self.level >= Level::Baseline {
            audit.baseline();
        }
        if self.level == Level::Restricted {
            audit.restricted();
        }
        audit.found
    }
}

pub fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    ["initContainers", "containers", "ephemeralContainers"].into_iter().flat_map(|list| spec[list].items())
}

/// Such as `containers "a", "b"`.
fn listed<'a>(noun: &str, items: impl Iterator<Item = &'a Value>) -> Option<String> {
    let names: Vec<_> = items.map(|item| item["name"].to_string()).collect();
    (!names.is_empty()).then(|| format!("{noun}{} {}", if names.len() == 1 { "" } else { "s" }, names.join(", ")))
}

fn is_unconfined(profile: &Value) -> bool {
    !profile.is_null() && !matches!(profile["type"].text(), "RuntimeDefault" | "Localhost")
}

struct Inspection<'a> {
    standard: Standard,
    pod: &'a Value,
    spec: &'a Value,
    found: Vec<(&'static str, String)>,
}

impl Inspection<'_> {
    fn since(&self, minor: u32) -> bool {
        self.standard.minor.is_none_or(|own| own >= minor)
    }

    fn allows(&self, allowed: Allowed, value: &str) -> bool {
        allowed.iter().any(|(name, minor)| *name == value && self.since(*minor))
    }

    /// Whether a rule of the restricted level that exists since `minor`, and only makes sense on Linux, is in force.
    fn restricts_linux(&self, minor: u32) -> bool {
        let is_exempt = self.since(25) && self.spec["os"]["name"] == "windows";
        self.standard.level == Level::Restricted && self.since(minor) && !is_exempt
    }

    /// Details under the same rule are joined.
    fn report(&mut self, rule: &'static str, detail: Option<String>) {
        match (self.found.last_mut(), detail.filter(|detail| !detail.is_empty())) {
            (Some((last, known)), Some(detail)) if *last == rule => *known = format!("{known}; {detail}"),
            (_, detail) => self.found.extend(detail.map(|detail| (rule, detail))),
        }
    }

    fn containers_where(&self, is_bad: impl Fn(&Value) -> bool) -> Option<String> {
        listed("container", containers(self.spec).filter(|container| is_bad(container)))
    }

    /// A rule about one field of the containers' security contexts.
    fn in_containers(&mut self, rule: &'static str, path: &str, is_bad: impl Fn(&Value) -> bool, cure: &str) {
        let who = self.containers_where(|container| is_bad(lookup(&container["securityContext"], path)));
        self.report(rule, who.map(|who| format!("{who} {cure}")));
    }

    /// The same, for a field that the pod's own context has too.
    fn in_contexts(&mut self, rule: &'static str, path: &str, is_bad: impl Fn(&Value) -> bool, cure: &str) {
        let is_bad = |owner: &Value| is_bad(lookup(&owner["securityContext"], path));
        let who: Vec<_> =
            is_bad(self.spec).then(|| "pod".into()).into_iter().chain(self.containers_where(is_bad)).collect();
        self.report(rule, (!who.is_empty()).then(|| format!("{} {cure}", who.join(" and "))));
    }

    /// A field that each container must set, unless the pod does.
    fn inherited(&mut self, rule: &'static str, name: &str, cure: &str) {
        if self.spec["securityContext"][name].is_null() {
            let who = self.containers_where(|container| container["securityContext"][name].is_null());
            self.report(rule, who.map(|who| format!("pod or {who} {cure}")));
        }
    }

    fn added_capabilities(&mut self, rule: &'static str, allowed: &[&str]) {
        let added =
            containers(self.spec).flat_map(|container| container["securityContext"]["capabilities"]["add"].items());
        let extra: BTreeSet<_> = added.filter(|name| !allowed.contains(&name.text())).map(Value::to_string).collect();
        let cure = format!("must not include {} in securityContext.capabilities.add", Vec::from_iter(extra).join(", "));
        self.in_containers(rule, "capabilities.add", |added| added.texts().any(|name| !allowed.contains(&name)), &cure);
    }

    /// The annotations under `prefix` that turn confinement off.
    fn unconfined_annotations(&self, prefixes: &[&str]) -> Option<String> {
        let annotations = self.pod["metadata"]["annotations"].entries();
        let found =
            annotations.filter(|(key, value)| *value == "unconfined" && prefixes.iter().any(|it| key.starts_with(it)));
        Some(found.map(|(key, value)| format!("forbidden annotation {key}={value}")).collect::<Vec<_>>().join(", "))
    }

    fn baseline(&mut self) {
        const APP_ARMOR: &str = "forbidden AppArmor profile";
        let spec = self.spec;
        self.in_contexts(
            APP_ARMOR,
            "appArmorProfile",
            is_unconfined,
            "must not set AppArmor profile type to \"Unconfined\"",
        );
        self.report(APP_ARMOR, self.unconfined_annotations(&["container.apparmor.security.beta.kubernetes.io/"]));
        if !self.restricts_linux(22) {
            self.added_capabilities("non-default capabilities", &DEFAULT_CAPABILITIES);
        }
        self.host_access();
        self.in_containers("privileged", "privileged", Json::flag, "must not set securityContext.privileged=true");
        let is_unmasked = |mount: &Value| !mount.is_null() && mount != "Default";
        self.in_containers(
            "procMount",
            "procMount",
            is_unmasked,
            "must not set securityContext.procMount to \"Unmasked\"",
        );
        let types: Vec<_> =
            SELINUX_TYPES.iter().filter(|(_, minor)| self.since(*minor)).map(|(name, _)| *name).collect();
        let is_custom = |it: &Value| !types.contains(&it["type"].text()) || it.get("user").or(it.get("role")).is_some();
        let cure =
            "set forbidden securityContext.seLinuxOptions: no user or role, and only a container type, may be set";
        self.in_contexts("seLinuxOptions", "seLinuxOptions", is_custom, cure);
        if !self.since(19) {
            let prefixes =
                ["seccomp.security.alpha.kubernetes.io/pod", "container.seccomp.security.alpha.kubernetes.io/"];
            self.report("seccompProfile", self.unconfined_annotations(&prefixes));
        } else if !self.restricts_linux(19) {
            self.confined_by_seccomp();
        }
        let sysctls = spec["securityContext"]["sysctls"].items().iter().map(|sysctl| sysctl["name"].text());
        let unsafe_sysctls: Vec<_> = sysctls.filter(|name| !self.allows(SYSCTLS, name)).collect();
        self.report("forbidden sysctls", Some(unsafe_sysctls.join(", ")));
        let cure = "must not set securityContext.windowsOptions.hostProcess=true";
        self.in_contexts("hostProcess", "windowsOptions.hostProcess", Json::flag, cure);
    }

    fn confined_by_seccomp(&mut self) {
        let cure = "must not set securityContext.seccompProfile.type to \"Unconfined\"";
        self.in_contexts("seccompProfile", "seccompProfile", is_unconfined, cure);
    }

    fn host_access(&mut self) {
        let spec = self.spec;
        let shared = ["hostNetwork", "hostPID", "hostIPC"].into_iter().filter(|name| spec[name].flag());
        self.report("host namespaces", Some(shared.map(|name| format!("{name}=true")).collect::<Vec<_>>().join(", ")));
        if self.standard.level == Level::Baseline {
            let on_host = spec["volumes"].items().iter().filter(|volume| volume.get("hostPath").is_some());
            self.report("hostPath volumes", listed("volume", on_host));
        }
        let who = self.containers_where(|it| it["ports"].items().iter().any(|port| port.get("hostPort").is_some()));
        self.report("hostPort", who.map(|who| format!("{who} must not set a hostPort")));
        let names_host = |container: &Value| {
            let handlers =
                ["livenessProbe", "readinessProbe", "startupProbe", "lifecycle.postStart", "lifecycle.preStop"];
            let mut actions = handlers.iter().flat_map(|path| lookup(container, path).entries());
            actions.any(|(_, action)| action.get("host").is_some())
        };
        let who = self.containers_where(names_host).filter(|_| self.since(34));
        self.report(
            "probe or lifecycle host",
            who.map(|who| format!("{who} must not set the host of a probe or hook")),
        );
    }

    fn restricted(&mut self) {
        if self.restricts_linux(8) {
            let cure = "must set securityContext.allowPrivilegeEscalation=false";
            self.in_containers("allowPrivilegeEscalation != false", "allowPrivilegeEscalation", |it| it != false, cure);
        }
        if self.restricts_linux(22) {
            const RULE: &str = "unrestricted capabilities";
            let keeps_some = |dropped: &Value| dropped.texts().all(|name| name != "ALL");
            self.in_containers(
                RULE,
                "capabilities.drop",
                keeps_some,
                "must set securityContext.capabilities.drop=[\"ALL\"]",
            );
            self.added_capabilities(RULE, &["NET_BIND_SERVICE"]);
        }
        let others =
            self.spec["volumes"].items().iter().filter(|it| HARMLESS_VOLUMES.iter().all(|kind| it.get(kind).is_none()));
        let cure = |who: String| format!("{who} must be of one of the types {}", HARMLESS_VOLUMES.join(", "));
        self.report("restricted volume types", listed("volume", others).map(cure));
        const NON_ROOT: &str = "runAsNonRoot != true";
        self.in_contexts(NON_ROOT, "runAsNonRoot", |it| it == false, "must not set securityContext.runAsNonRoot=false");
        self.inherited(NON_ROOT, "runAsNonRoot", "must set securityContext.runAsNonRoot=true");
        if self.since(23) {
            self.in_contexts("runAsUser=0", "runAsUser", |user| user == 0, "must not set runAsUser=0");
        }
        if self.restricts_linux(19) {
            self.confined_by_seccomp();
            let cure = "must set securityContext.seccompProfile.type to \"RuntimeDefault\" or \"Localhost\"";
            self.inherited("seccompProfile", "seccompProfile", cure);
        }
    }
}

#[cfg(test)]
mod tests {
    use coracle_api::patch::PatchKind;
    use serde_json::json;

    use super::*;

    /// The rules broken by a pod that meets every standard, once `change` is merged into its spec and its container.
    fn broken(level: Level, minor: Option<u32>, spec: Value, container: Value) -> Vec<&'static str> {
        let merged = |mut base: Value, change: Value| {
            PatchKind::Merge.apply(&mut base, &change, None).unwrap();
            base
        };
        let context = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
        let containers = [merged(json!({"name": "app", "securityContext": context}), container)];
        let context = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
        let pod = json!({"spec": merged(json!({"securityContext": context, "containers": containers}), spec)});
        Standard { level, minor }.violations(&pod).into_iter().map(|(rule, _)| rule).collect()
    }

    #[test]
    fn each_setting_of_a_container_breaks_its_own_rule() {
        let cases = [
            (json!({"privileged": true}), Some("privileged"), "privileged"),
            (json!({"procMount": "Unmasked"}), Some("procMount"), "procMount"),
            (json!({"seLinuxOptions": {"role": "r"}}), Some("seLinuxOptions"), "seLinuxOptions"),
            (json!({"seccompProfile": {"type": "Unconfined"}}), Some("seccompProfile"), "seccompProfile"),
            (
                json!({"appArmorProfile": {"type": "Unconfined"}}),
                Some("forbidden AppArmor profile"),
                "forbidden AppArmor profile",
            ),
            (json!({"windowsOptions": {"hostProcess": true}}), Some("hostProcess"), "hostProcess"),
            (
                json!({"capabilities": {"add": ["NET_ADMIN"]}}),
                Some("non-default capabilities"),
                "unrestricted capabilities",
            ),
            (json!({"capabilities": {"add": ["CHOWN"]}}), None, "unrestricted capabilities"),
            (json!({"capabilities": null}), None, "unrestricted capabilities"),
            (json!({"allowPrivilegeEscalation": null}), None, "allowPrivilegeEscalation != false"),
            (json!({"runAsNonRoot": false}), None, "runAsNonRoot != true"),
            (json!({"runAsUser": 0}), None, "runAsUser=0"),
        ];
        for (context, baseline, restricted) in cases {
            let under = |level| broken(level, None, json!({}), json!({"securityContext": context}));
            assert_eq!(under(Level::Privileged), [""; 0]);
            assert_eq!(under(Level::Baseline), Vec::from_iter(baseline), "{context}");
            assert_eq!(under(Level::Restricted), [restricted], "{context}");
        }
    }

    #[test]
    fn baseline_keeps_pods_off_the_host() {
        let spec = json!({"hostPID": true, "volumes": [{"name": "v", "hostPath": {"path": "/"}}]});
        let container = json!({"ports": [{"hostPort": 80}], "livenessProbe": {"tcpSocket": {"host": "a"}}});
        let expected = ["host namespaces", "hostPath volumes", "hostPort", "probe or lifecycle host"];
        assert_eq!(broken(Level::Baseline, None, spec.clone(), container.clone()), expected);
        assert_eq!(broken(Level::Baseline, Some(33), spec, container), expected[..3]);
    }

    #[test]
    fn a_pinned_version_keeps_its_own_rules() {
        let spec = json!({"securityContext": {"sysctls": [{"name": "net.ipv4.tcp_rmem"}], "seccompProfile": null}});
        let under = |minor| broken(Level::Restricted, minor, spec.clone(), json!({}));
        assert_eq!(under(None), ["seccompProfile"]);
        assert_eq!(under(Some(18)), ["forbidden sysctls"]);
    }
}
