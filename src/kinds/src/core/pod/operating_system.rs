//! The fields that only one operating system understands.

use coracle_api::json::Json;
use coracle_api::names::{self, Problem};

use super::all_containers;
use crate::Field;

const LINUX_ONLY: &[&str] = &["appArmorProfile", "seLinuxOptions", "seccompProfile", "runAsUser", "runAsGroup"];
const LINUX_ONLY_IN_POD: &[&str] = &[
    "fsGroup",
    "fsGroupChangePolicy",
    "sysctls",
    "supplementalGroups",
    "supplementalGroupsPolicy",
    "seLinuxChangePolicy",
];
const LINUX_ONLY_IN_CONTAINER: &[&str] =
    &["capabilities", "readOnlyRootFilesystem", "privileged", "allowPrivilegeEscalation", "procMount"];

pub fn validate(spec: &Field) {
    host_processes(spec);
    let Some(os) = spec.given("os") else { return };
    let pod_context = spec.at("securityContext");
    let contexts = || all_containers(spec).map(|container| container.at("securityContext"));
    match os["name"].text() {
        "" => os.at("name").required(""),
        "linux" => {
            for context in contexts().chain([pod_context]) {
                context.forbid_all(&["windowsOptions"], "windows options cannot be set for a linux pod");
            }
        }
        "windows" => {
            const WHY: &str = "cannot be set for a windows pod";
            spec.forbid_all(&["hostUsers", "hostPID", "hostIPC", "shareProcessNamespace", "resources"], WHY);
            pod_context.forbid_all(&[LINUX_ONLY, LINUX_ONLY_IN_POD].concat(), WHY);
            contexts().for_each(|context| context.forbid_all(&[LINUX_ONLY, LINUX_ONLY_IN_CONTAINER].concat(), WHY));
        }
        _ => os.at("name").reported_as(&os.path).unsupported(&["linux", "windows"]),
    }
}

fn host_processes(spec: &Field) {
    let of_pod = spec["securityContext"]["windowsOptions"]["hostProcess"].as_bool();
    let (mut some, mut all) = (false, true);
    for container in all_containers(spec) {
        let own = container["securityContext"]["windowsOptions"]["hostProcess"].as_bool();
        if own.zip(of_pod).is_some_and(|(own, of_pod)| own != of_pod) {
            container.at("securityContext.windowsOptions.hostProcess").invalid("must be the same as the pod's");
        }
        let is_on_host = own.or(of_pod) == Some(true);
        (some, all) = (some || is_on_host, all && is_on_host);
    }
    if some && !all {
        spec.with_value(&"".into()).invalid("if one container is a hostProcess container, all must be");
    }
    if some && !spec["hostNetwork"].flag() {
        spec.at("hostNetwork").invalid("hostNetwork must be true if pod contains any hostProcess containers");
    }
}

pub fn windows_options(options: &Field) {
    options.at("gmsaCredentialSpecName").check_given(names::dns_subdomain);
    options.at("gmsaCredentialSpec").check_given(|text| {
        (!(1..=64 << 10).contains(&text.len())).then(|| "must be between 1 byte and 64 KiB".into())
    });
    options.at("runAsUserName").check_given(user_name);
}

/// `user` or `domain\user`.
fn user_name(text: &str) -> Problem {
    let (domain, user) = text.split_once('\\').map_or((None, text), |(domain, user)| (Some(domain), user));
    let is_domain = |domain: &str| {
        let is_netbios = (1..=15).contains(&domain.chars().count())
            && !domain.starts_with('.')
            && !domain.contains(|next| r#"/:*?"<>|"#.contains(next));
        let is_dns = domain.to_ascii_lowercase().split('.').all(|label| names::dns_label(label).is_none());
        domain.len() < 256 && (is_netbios || is_dns)
    };
    let is_valid = domain.is_none_or(is_domain)
        && !text.contains(|next: char| next.is_ascii_control())
        && user.len() <= 104
        && user.contains(|next| next != '.' && next != ' ')
        && !user.contains(|next| r#""/\:;|=,+*?<>@[]"#.contains(next));
    (!is_valid).then(|| r"must be a Windows user name of up to 104 characters, alone or as DOMAIN\user".into())
}
