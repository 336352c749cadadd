//! From a pod's spec to the sandbox that the runtime starts.

use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::{ContainerPort, Pod};
use coracle_api::{View, placement};
use coracle_host::pod_network::HostPort;
use coracle_runtime::{SandboxConfig, SandboxDetails};

use super::{containers, etc, files, security, sysctls};
use crate::{Config, qos};

pub fn configure(pod: &View<Pod>, handler: String, node: &Config) -> anyhow::Result<SandboxConfig> {
    let (spec, meta) = (pod.spec.or_empty(), pod.meta());
    let forwarded = |port: &ContainerPort| {
        Some(HostPort {
            address: placement::host_address(port),
            protocol: port.protocol.or_empty().to_lowercase(),
            port: port.host_port?.try_into().ok()?,
            container_port: port.container_port.try_into().ok()?,
        })
    };
    let details = SandboxDetails {
        namespace: meta.key.namespace.to_string(),
        name: meta.key.name.to_string(),
        labels: pod.metadata.labels.or_empty().clone(),
        annotations: pod.metadata.annotations.or_empty().clone(),
        former_addresses: pod.status.or_empty().pod_ips.or_empty().iter().filter_map(|it| it.ip.parse().ok()).collect(),
        log_folder: files::log_folder(node, meta),
        resolv_conf: etc::resolv_conf(pod, node),
        privileged: containers::planned(pod).any(|it| it.security_context.or_empty().privileged == Some(true)),
        selinux: security::selinux(pod, None),
    };
    Ok(SandboxConfig {
        id: meta.uid.clone(),
        hostname: etc::hostname(pod, node)?,
        host_network: spec.host_network == Some(true),
        host_pid: spec.host_pid == Some(true),
        host_ipc: spec.host_ipc == Some(true),
        shared_pid: spec.share_process_namespace == Some(true),
        own_users: spec.host_users == Some(false),
        host_ports: placement::host_ports(spec)
            .filter(|_| spec.host_network != Some(true))
            .filter_map(forwarded)
            .collect(),
        sysctls: sysctls::of(pod, &node.settings.allowed_unsafe_sysctls)?,
        cgroup: qos::cgroup(pod, &node.settings),
        handler,
        details,
    })
}
