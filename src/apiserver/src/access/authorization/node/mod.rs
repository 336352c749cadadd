//! A node may read what its own pods use, and little else. What it writes is narrowed further in admission.

mod references;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use coracle_api::json::Json;
use coracle_api::{Key, Object, User};
use coracle_store::Mirror;
use references::{CLAIMS, PODS, Reference, SECRETS, VOLUMES};

use super::index::{Index, Indexed};
use super::{Rule, default_roles};
use crate::access::Attributes;

/// For the kinds that have no rule of their own below. Editing the stored ClusterRole does not change them.
static GENERAL_RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| default_roles::rules_of("system:node"));

pub fn name_of(user: &User) -> Option<&str> {
    user.name.strip_prefix("system:node:").filter(|name| !name.is_empty() && user.in_group("system:nodes"))
}

pub struct NodeGraph {
    pods: Indexed<PodsByNode>,
    volumes: Indexed<VolumesByClaim>,
}

impl Default for NodeGraph {
    fn default() -> Self {
        Self { pods: Indexed::of(PODS), volumes: Indexed::of(VOLUMES) }
    }
}

impl NodeGraph {
    /// The error is the reason, which may be empty.
    pub fn authorize(&self, mirror: &Arc<Mirror>, node: &str, attributes: &Attributes) -> Result<(), String> {
        let Attributes { verb, group, resource, subresource, namespace, name, selected_node, .. } = attributes;
        let need = |is_met: bool, reason: &str| if is_met { Ok(()) } else { Err(reason.to_owned()) };
        let related = |is_related: &dyn Fn(&Key) -> bool| {
            need(!name.is_empty(), "No Object name found")?;
            let unrelated = || format!("no relationship found between node '{node}' and this object");
            is_related(&Key::new(namespace, name)).then_some(()).ok_or_else(unrelated)
        };
        let used = || related(&|key| self.is_used(mirror, node, resource, key));
        let assigned = || {
            let stored = |key: &Key| mirror.get(&format!("{resource}.{group}"), key);
            related(&|key| stored(key).is_some_and(|object| object.value()["spec"]["nodeName"] == node))
        };
        let own = |what| {
            let reason = format!("can only access {what} with the same name as the requesting node");
            need(verb == "create" || name == node, &reason)
        };
        match (group.as_str(), resource.as_str(), subresource.as_str(), verb.as_str()) {
            ("", "secrets" | "configmaps", "", "get" | "list" | "watch")
            | ("", "persistentvolumeclaims" | "persistentvolumes" | "serviceaccounts" | "pods", "", "get")
            | ("", "persistentvolumeclaims", "status", "update" | "patch")
            | ("", "serviceaccounts", "token", "create")
            | ("resource.k8s.io", "resourceclaims", "", "get") => used(),
            ("", "pods", "", "list" | "watch") if selected_node == node => Ok(()),
            ("", "pods", "", "list" | "watch") => {
                need(!name.is_empty(), "can only list/watch pods with spec.nodeName field selector")
                    .and_then(|()| used())
            }
            ("", "nodes", "", "get" | "list" | "watch") => {
                let target = if name.is_empty() { "all nodes" } else { &format!("'{name}'") };
                need(name == node, &format!("node '{node}' cannot read {target}, only its own Node object"))
            }
            ("coordination.k8s.io", "leases", "", "get" | "create" | "update" | "patch" | "delete") => {
                need(
                    namespace == "kube-node-lease",
                    "can only access leases in the \"kube-node-lease\" system namespace",
                )?;
                own("node lease")
            }
            ("storage.k8s.io", "csinodes", "", "get" | "create" | "update" | "patch" | "delete") => own("CSINode"),
            ("storage.k8s.io", "volumeattachments", "", "get")
            | ("resource.k8s.io", "resourceslices", "", "get" | "update" | "patch" | "delete") => assigned(),
            ("resource.k8s.io", "resourceslices", "", "create") => Ok(()),
            ("resource.k8s.io", "resourceslices", "", "list" | "watch" | "deletecollection") => need(
                selected_node == node,
                "can only list/watch/deletecollection resourceslices with nodeName field selector",
            ),
            ("", "secrets" | "configmaps", ..) => need(false, "can only read resources of this type"),
            ("", "persistentvolumeclaims", ..) => need(false, "can only get individual resources of this type"),
            _ => need(GENERAL_RULES.iter().any(|rule| rule.allows(attributes.into())), ""),
        }
    }

    /// Whether a pod of `node` is that object or uses it, itself or through the volume of a claim.
    fn is_used(&self, mirror: &Arc<Mirror>, node: &str, resource: &str, key: &Key) -> bool {
        let is_wanted = |reference: &Reference| reference.0 == resource && reference.1 == *key;
        let pods = self.pods.read(mirror);
        let direct = pods.0.get(node).into_iter().flat_map(HashMap::values).flatten();
        if direct.clone().any(is_wanted) {
            return true;
        }
        [VOLUMES, SECRETS].contains(&resource) && {
            let volumes = self.volumes.read(mirror);
            let bound = direct.filter(|reference| reference.0 == CLAIMS).flat_map(|claim| volumes.0.get(&claim.1));
            bound.flat_map(HashMap::values).flatten().any(is_wanted)
        }
    }
}

/// What each of several objects refers to.
type Referrers = HashMap<Key, Vec<Reference>>;

fn forget<K: Eq + std::hash::Hash>(groups: &mut HashMap<K, Referrers>, group: K, referrer: &Key) {
    if let std::collections::hash_map::Entry::Occupied(mut group) = groups.entry(group) {
        group.get_mut().remove(referrer);
        if group.get().is_empty() {
            group.remove();
        }
    }
}

#[derive(Default)]
struct PodsByNode(HashMap<String, Referrers>);

impl Index for PodsByNode {
    fn add(&mut self, object: &Object) {
        let (pod, key) = (object.value(), &object.meta.key);
        if let Some(node) = pod["spec"]["nodeName"].as_str() {
            self.0.entry(node.to_owned()).or_default().insert(key.clone(), references::of_pod(key, &pod));
        }
    }

    fn remove(&mut self, pod: &Object) {
        forget(&mut self.0, pod.value()["spec"]["nodeName"].text().to_owned(), &pod.meta.key);
    }
}

#[derive(Default)]
struct VolumesByClaim(HashMap<Key, Referrers>);

impl Index for VolumesByClaim {
    fn add(&mut self, object: &Object) {
        let (volume, key) = (object.value(), &object.meta.key);
        let referrers = self.0.entry(references::key_of(&volume["spec"]["claimRef"])).or_default();
        referrers.insert(key.clone(), references::of_volume(key, &volume));
    }

    fn remove(&mut self, volume: &Object) {
        forget(&mut self.0, references::key_of(&volume.value()["spec"]["claimRef"]), &volume.meta.key);
    }
}
