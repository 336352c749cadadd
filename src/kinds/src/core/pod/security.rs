//! Security contexts, and the namespaces that a pod shares with its host.

use coracle_api::json::Json;
use coracle_api::names::{self, Problem};
use serde_json::Value;

use super::{all_containers, operating_system};
use crate::Field;

const IPC_SYSCTLS: [&str; 10] =
    ["sem", "shm", "shmall", "shmmax", "shmmni", "shm_rmid_forced", "msg", "msgmax", "msgmnb", "msgmni"];

/// A user or group ID.
pub fn id(field: &Field) {
    field.in_range(0..=i32::MAX.into());
}

/// What the contexts of pods and of containers have in common.
fn shared(context: &Field) {
    id(&context.at("runAsUser"));
    id(&context.at("runAsGroup"));
    context.given("seccompProfile").inspect(|seccomp| profile(seccomp, |path| path.check(names::descending_path)));
    context.given("appArmorProfile").inspect(|app_armor| profile(app_armor, app_armor_name));
    context.given("windowsOptions").inspect(operating_system::windows_options);
}

fn profile(profile: &Field, check_local: fn(&Field)) {
    profile.at("type").one_of_needed(&["Localhost", "RuntimeDefault", "Unconfined"]);
    match (profile["type"] == "Localhost", profile.at("localhostProfile")) {
        (true, local) if local.is_null() => local.required("must be set when the type is Localhost"),
        (true, local) => check_local(&local),
        (false, local) if local.is_null() => {}
        // AppArmor says nothing more about a profile whose type is wrong.
        _ if profile.path.ends_with("appArmorProfile")
            && !matches!(profile["type"].text(), "RuntimeDefault" | "Unconfined") => {}
        (false, local) => local.invalid("can only be set when the type is Localhost"),
    }
}

fn app_armor_name(name: &Field) {
    if name.need().is_some() && name.text().trim() != name.text() {
        name.invalid("must not be padded with whitespace");
    }
    name.max_length(4095);
}

pub fn container(context: &Field, spec: &Value) {
    shared(context);
    context.at("procMount").one_of_given(&["Default", "Unmasked"]);
    if context["procMount"] == "Unmasked" && spec["hostUsers"] != false {
        context.at("procMount").invalid("`hostUsers` must be false to use `Unmasked`");
    }
    let is_mighty =
        context["privileged"].flag() || context["capabilities"]["add"].texts().any(|name| name == "CAP_SYS_ADMIN");
    if is_mighty && context["allowPrivilegeEscalation"] == false {
        context.invalid("cannot set `allowPrivilegeEscalation` to false with `privileged` or CAP_SYS_ADMIN");
    }
}

pub fn pod(spec: &Field) {
    let context = spec.at("securityContext");
    shared(&context);
    id(&context.at("fsGroup"));
    context.at("supplementalGroups").each().for_each(|group| id(&group));
    context.at("fsGroupChangePolicy").one_of_given(&["Always", "OnRootMismatch"]);
    context.at("supplementalGroupsPolicy").one_of_given(&["Merge", "Strict"]);
    context.at("seLinuxChangePolicy").one_of_given(&["Recursive"]);
    sysctls(&context.at("sysctls"), spec);
    if spec["hostPID"].flag() && spec["shareProcessNamespace"].flag() {
        let sharing = spec.at_as("shareProcessNamespace", "securityContext.shareProcessNamespace");
        sharing.invalid("ShareProcessNamespace and HostPID cannot both be enabled");
    }
    if spec["hostUsers"] == false {
        const WHY: &str = "when `hostUsers` is false";
        for (name, shown) in [("hostNetwork", "hostNetwork"), ("hostPID", "HostPID"), ("hostIPC", "HostIPC")] {
            spec.at_as(name, shown).optional().inspect(|shared| shared.forbidden(WHY));
        }
        all_containers(spec).for_each(|container| container.forbid_all(&["volumeDevices"], WHY));
    }
}

fn sysctl_name(name: &str) -> Problem {
    let is_step = |step: &str| {
        !step.starts_with('_') && !step.ends_with('_') && names::dns_subdomain(&step.replace('_', "-")).is_none()
    };
    let is_valid = name.len() <= 253 && name.split(['.', '/']).all(is_step);
    (!is_valid).then(|| "must be at most 253 characters: words of a-z, 0-9, '-' and '_', joined by '.' or '/'".into())
}

fn sysctls(list: &Field, spec: &Value) {
    for name in list.each().map(|sysctl| sysctl.at("name")) {
        name.check_needed(sysctl_name);
        let dotted = name.text().replace('/', ".");
        let is_ipc = dotted.starts_with("fs.mqueue.")
            || dotted.strip_prefix("kernel.").is_some_and(|rest| IPC_SYSCTLS.contains(&rest));
        for (shared, applies) in [("hostNetwork", dotted.starts_with("net.")), ("hostIPC", is_ipc)] {
            if applies && spec[shared].flag() {
                name.invalid(format!("may not be specified when '{shared}' is true"));
            }
        }
    }
    Field::all_distinct(list.each().map(|sysctl| sysctl.at("name")).filter(|name| sysctl_name(name.text()).is_none()));
}
