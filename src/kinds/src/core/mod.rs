pub(crate) mod claim;
mod event;
mod namespace;
mod node;
pub(crate) mod pod;
mod service;
pub(crate) mod volume;

use crate::Group;

pub const GROUP: Group = Group {
    name: "",
    kinds: &[
        ("v1/events", &event::HOOKS),
        ("v1/namespaces", &namespace::HOOKS),
        ("v1/nodes", &node::HOOKS),
        ("v1/pods", &pod::HOOKS),
        ("v1/services", &service::HOOKS),
    ],
    defaults: &[
        ("core.v1.ConfigMapVolumeSource", pod::defaults::file_mode),
        ("core.v1.Container", pod::defaults::container),
        ("core.v1.DownwardAPIVolumeSource", pod::defaults::file_mode),
        ("core.v1.EphemeralContainer", pod::defaults::container),
        ("core.v1.HTTPGetAction", pod::defaults::http_get),
        ("core.v1.HostPathVolumeSource", pod::defaults::host_path),
        ("core.v1.Namespace", namespace::defaults),
        ("core.v1.NodeStatus", node::status_defaults),
        ("core.v1.ObjectFieldSelector", pod::defaults::field_selector),
        ("core.v1.Pod", pod::defaults::pod),
        ("core.v1.PodSpec", pod::defaults::spec),
        ("core.v1.Probe", pod::defaults::probe),
        ("core.v1.ProjectedVolumeSource", pod::defaults::file_mode),
        ("core.v1.ResourceRequirements", pod::defaults::resources),
        ("core.v1.SecretVolumeSource", pod::defaults::file_mode),
        ("core.v1.Service", service::defaults),
        ("core.v1.ServiceAccountTokenProjection", pod::defaults::token_projection),
        ("core.v1.Volume", pod::defaults::volume),
    ],
};
