//! From the runtime-neutral configurations to CRI's messages.

use std::collections::BTreeMap;
use std::path::Path;

use coracle_host::pod_network::HostPort;
use coracle_protocols::cri;
use coracle_runtime::{
    ContainerConfig, ContainerLabels, Limits, MASKED_PATHS, Profile, READ_ONLY_PATHS, Rotation, SandboxConfig, SeLinux,
    cgroups,
};
use serde::{Deserialize, Serialize};

/// Kubernetes' own, by which crictl and monitoring tools find a pod's parts.
pub const UID_LABEL: &str = "io.kubernetes.pod.uid";
/// On a sandbox it holds the pod's cgroup, and on a container a [`Note`].
pub const ANNOTATION: &str = "coracle/state";
const NAMESPACE_OF_POD: i32 = 0;
const NAMESPACE_OF_CONTAINER: i32 = 1;
const NAMESPACE_OF_NODE: i32 = 2;
const NAMESPACE_OF_TARGET: i32 = 3;

/// What must be known of a container after a restart.
#[derive(Serialize, Deserialize)]
pub struct Note {
    pub labels: ContainerLabels,
    pub rotation: Rotation,
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

fn identity(pod: &SandboxConfig) -> BTreeMap<String, String> {
    let all = [
        (UID_LABEL, &pod.id),
        ("io.kubernetes.pod.name", &pod.details.name),
        ("io.kubernetes.pod.namespace", &pod.details.namespace),
    ];
    all.map(|(name, value)| (name.to_owned(), value.clone())).into()
}

fn namespaces(pod: &SandboxConfig, target: Option<&String>) -> Option<cri::Namespaces> {
    let or_own = |is_hosts| if is_hosts { NAMESPACE_OF_NODE } else { NAMESPACE_OF_POD };
    let pid = match target {
        _ if pod.host_pid || pod.shared_pid => or_own(pod.host_pid),
        Some(_) => NAMESPACE_OF_TARGET,
        None => NAMESPACE_OF_CONTAINER,
    };
    let target_id = target.filter(|_| pid == NAMESPACE_OF_TARGET).cloned().unwrap_or_default();
    Some(cri::Namespaces { network: or_own(pod.host_network), ipc: or_own(pod.host_ipc), pid, target_id })
}

fn selinux(label: &Option<SeLinux>) -> Option<cri::SeLinux> {
    label.clone().map(|SeLinux { user, role, kind, level }| cri::SeLinux { user, role, r#type: kind, level })
}

fn profile(profile: &Profile) -> Option<cri::Profile> {
    let (profile_type, name) = match profile {
        Profile::RuntimeDefault => (0, ""),
        Profile::Unconfined => (1, ""),
        Profile::Local(name) => (2, &**name),
    };
    Some(cri::Profile { profile_type, localhost_ref: name.into() })
}

pub fn sandbox(pod: &SandboxConfig, attempt: u32) -> cri::SandboxConfig {
    let details = &pod.details;
    let words = |keyword: &str| {
        let lines = details.resolv_conf.lines().filter_map(|line| line.strip_prefix(keyword));
        lines.flat_map(str::split_whitespace).map(String::from).collect()
    };
    let mapping = |it: &HostPort| cri::PortMapping {
        protocol: ["tcp", "udp", "sctp"].iter().position(|name| *name == it.protocol).unwrap_or(0) as i32,
        container_port: it.container_port.into(),
        host_port: it.port.into(),
        host_ip: it.address.map(|address| address.to_string()).unwrap_or_default(),
    };
    // With slashes, unless a part of the name has a dot of its own.
    let sysctl = |path: &Path| if text(path).contains('.') { text(path) } else { text(path).replace('/', ".") };
    let security = cri::SandboxSecurity {
        namespace_options: namespaces(pod, None),
        selinux_options: selinux(&details.selinux),
        privileged: details.privileged,
        seccomp: profile(&Profile::RuntimeDefault),
    };
    cri::SandboxConfig {
        metadata: Some(cri::SandboxMetadata {
            name: details.name.clone(),
            uid: pod.id.clone(),
            namespace: details.namespace.clone(),
            attempt,
        }),
        hostname: if pod.host_network { String::new() } else { pod.hostname.clone() },
        log_directory: text(&details.log_folder),
        dns_config: Some(cri::Dns {
            servers: words("nameserver"),
            searches: words("search"),
            options: words("options"),
        }),
        port_mappings: pod.host_ports.iter().map(mapping).collect(),
        labels: details.labels.clone().into_iter().chain(identity(pod)).collect(),
        annotations: details.annotations.clone().into_iter().chain([(ANNOTATION.into(), pod.cgroup.clone())]).collect(),
        linux: Some(cri::LinuxSandbox {
            cgroup_parent: format!("/{}", pod.cgroup),
            security_context: Some(security),
            sysctls: pod.sysctls.iter().map(|(name, value)| (sysctl(name), value.clone())).collect(),
        }),
    }
}

pub fn resources(limits: &Limits, oom_score_adjust: i32) -> cri::Resources {
    let sizes = cgroups::huge_page_pools().into_keys().filter(|_| {
        cgroups::folders("")
            .is_ok_and(|all| all.iter().any(|root| root.ends_with("hugetlb") || cgroups::offers(root, "hugetlb")))
    });
    let granted = |size| limits.huge_pages.as_ref().and_then(|all| all.get(&size)).map_or(0, |bytes| *bytes as u64);
    cri::Resources {
        cpu_period: cgroups::CPU_PERIOD_MICROS,
        cpu_quota: limits.cpu_limit_millis.map_or(0, cgroups::cpu_quota_micros),
        cpu_shares: cgroups::cpu_shares(limits) as i64,
        memory_limit_in_bytes: limits.memory_bytes.unwrap_or(0),
        // The sum of memory and swap, so that swap does not stretch the limit.
        memory_swap_limit_in_bytes: limits.memory_bytes.unwrap_or(0),
        oom_score_adj: oom_score_adjust.into(),
        cpuset_cpus: limits.cpus.clone().unwrap_or_default(),
        hugepage_limits: sizes
            .map(|size| cri::HugepageLimit { page_size: cgroups::page_size_name(size), limit: granted(size) })
            .collect(),
        unified: cgroups::is_v2().then(|| ("memory.oom.group".into(), "1".into())).into_iter().collect(),
    }
}

fn security(pod: &SandboxConfig, config: &ContainerConfig) -> cri::ContainerSecurity {
    let (own, of_image) = (&config.security, config.image.run.user.as_deref().unwrap_or("0"));
    // A group counts only beside a user.
    let user = own.user.or(own.group.and(of_image.parse().ok()));
    let paths = |all: &[&str]| all.iter().filter(|_| !own.unmasked_proc).map(|path| (*path).to_owned()).collect();
    cri::ContainerSecurity {
        capabilities: Some(cri::Capabilities {
            add_capabilities: own.add_capabilities.clone(),
            drop_capabilities: own.drop_capabilities.clone(),
        }),
        privileged: own.privileged,
        namespace_options: namespaces(pod, config.target.as_ref()),
        selinux_options: selinux(&own.selinux),
        run_as_user: user.map(|id| cri::Int64 { value: id.into() }),
        run_as_username: if user.is_none() && own.group.is_some() { of_image.into() } else { String::new() },
        run_as_group: own.group.map(|id| cri::Int64 { value: id.into() }),
        readonly_rootfs: own.read_only_root,
        supplemental_groups: own.extra_groups.iter().map(|id| i64::from(*id)).collect(),
        supplemental_groups_policy: own.only_given_groups.into(),
        no_new_privs: own.no_new_privileges,
        masked_paths: paths(&MASKED_PATHS),
        readonly_paths: paths(&READ_ONLY_PATHS),
        seccomp: profile(&own.seccomp),
        apparmor: profile(&own.apparmor),
    }
}

pub fn container(pod: &SandboxConfig, config: ContainerConfig) -> anyhow::Result<cri::ContainerConfig> {
    let linux = cri::LinuxContainer {
        resources: Some(resources(&config.limits, config.oom_score_adjust)),
        security_context: Some(security(pod, &config)),
    };
    let mounts = config.mounts.iter().map(|mount| cri::Mount {
        container_path: text(&Path::new("/").join(&mount.container)),
        host_path: text(&mount.host),
        readonly: mount.read_only,
        selinux_relabel: mount.relabel,
        propagation: mount.propagation as i32,
        recursive_read_only: mount.all_read_only,
    });
    let devices = config.devices.iter().map(|device| cri::Device {
        container_path: text(&device.container),
        host_path: text(&device.host),
        permissions: if device.read_only { "r" } else { "mrw" }.into(),
    });
    let ContainerLabels { name, attempt, image, .. } = config.labels.clone();
    let note = serde_json::to_string(&Note { labels: config.labels, rotation: config.rotation })?;
    Ok(cri::ContainerConfig {
        image: Some(cri::ImageSpec {
            image: config.image.record.id,
            user_specified_image: image,
            runtime_handler: pod.handler.clone(),
        }),
        command: config.command,
        args: config.args,
        working_dir: config.working_dir,
        envs: config.env.into_iter().map(|(key, value)| cri::Variable { key, value }).collect(),
        mounts: mounts.collect(),
        devices: devices.collect(),
        cdi_devices: config.cdi_devices.into_iter().map(|name| cri::CdiDevice { name }).collect(),
        labels: identity(pod).into_iter().chain([("io.kubernetes.container.name".into(), name.clone())]).collect(),
        annotations: config.annotations.into_iter().chain([(ANNOTATION.into(), note)]).collect(),
        log_path: text(config.log.strip_prefix(&pod.details.log_folder)?),
        stdin: config.stdin,
        stdin_once: config.stdin_once,
        tty: config.tty,
        linux: Some(linux),
        metadata: Some(cri::ContainerMetadata { name, attempt }),
    })
}
