pub(crate) mod claim;
mod data;
mod endpoints;
pub(crate) mod event;
mod limit_range;
mod namespace;
pub(crate) mod network;
mod node;
pub(crate) mod pod;
mod resource_quota;
pub(crate) mod resources;
pub(crate) mod service;
mod service_account;
mod templates;
pub(crate) mod volume;

use coracle_api::json::Json;
use serde_json::Value;

use crate::{Field, Group};

pub const GROUP: Group = Group {
    name: "",
    kinds: &[
        ("v1/configmaps", &data::CONFIG_MAP),
        ("v1/endpoints", &endpoints::HOOKS),
        ("v1/events", &event::HOOKS),
        ("v1/limitranges", &limit_range::HOOKS),
        ("v1/namespaces", &namespace::HOOKS),
        ("v1/nodes", &node::HOOKS),
        ("v1/persistentvolumeclaims", &claim::HOOKS),
        ("v1/persistentvolumes", &volume::HOOKS),
        ("v1/pods", &pod::HOOKS),
        ("v1/podtemplates", &templates::POD_TEMPLATE),
        ("v1/replicationcontrollers", &templates::REPLICATION_CONTROLLER),
        ("v1/resourcequotas", &resource_quota::HOOKS),
        ("v1/secrets", &data::SECRET),
        ("v1/serviceaccounts", &service_account::HOOKS),
        ("v1/services", &service::HOOKS),
    ],
    defaults: &[
        ("core.v1.ConfigMapVolumeSource", pod::defaults::file_mode),
        ("core.v1.Container", pod::defaults::container),
        ("core.v1.DownwardAPIVolumeSource", pod::defaults::file_mode),
        ("core.v1.EndpointPort", |port| port.or_set("protocol", "TCP")),
        ("core.v1.EphemeralContainer", pod::defaults::container),
        ("core.v1.HTTPGetAction", pod::defaults::http_get),
        ("core.v1.HostPathVolumeSource", pod::defaults::host_path),
        ("core.v1.LimitRangeItem", limit_range::defaults),
        ("core.v1.Namespace", namespace::defaults),
        ("core.v1.NodeSpec", node::spec_defaults),
        ("core.v1.NodeStatus", node::status_defaults),
        ("core.v1.ObjectFieldSelector", pod::defaults::field_selector),
        ("core.v1.PersistentVolume", volume::defaults),
        ("core.v1.PersistentVolumeClaim", claim::defaults),
        ("core.v1.PersistentVolumeClaimSpec", |spec| spec.or_set("volumeMode", "Filesystem")),
        ("core.v1.Pod", pod::defaults::pod),
        ("core.v1.PodSpec", pod::defaults::spec),
        ("core.v1.PodStatus", pod::defaults::status),
        ("core.v1.PodTemplateSpec", pod::defaults::template),
        ("core.v1.Probe", pod::defaults::probe),
        ("core.v1.ProjectedVolumeSource", pod::defaults::file_mode),
        ("core.v1.ReplicationController", templates::controller_defaults),
        ("core.v1.ResourceQuota", resource_quota::defaults),
        ("core.v1.ResourceRequirements", pod::defaults::resources),
        ("core.v1.Secret", data::secret_defaults),
        ("core.v1.SecretVolumeSource", pod::defaults::file_mode),
        ("core.v1.Service", service::defaults),
        ("core.v1.ServiceAccountTokenProjection", pod::defaults::token_projection),
        ("core.v1.Volume", pod::defaults::volume),
        ("core.v1.VolumeResourceRequirements", pod::defaults::resources),
        ("meta.v1.ObjectMeta", crate::metadata::defaults),
    ],
};

/// Checks the annotation `key`, which holds in JSON a list that has since become a field.
fn embedded_list(annotations: &Field, key: &str, validate: fn(&Field)) {
    match serde_json::from_str::<Value>(annotations[key].text()) {
        _ if annotations[key] == "" => {}
        Ok(list) if list.is_null() || (list.is_array() && list.items().iter().all(Value::is_object)) => {
            validate(&annotations.with_value(&list).reported_as(annotations.path_to(key)));
        }
        _ => annotations.with_value(&key.into()).invalid("must be a list of objects in JSON"),
    }
}
