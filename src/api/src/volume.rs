//! Which PersistentVolume suits which claim. The binder and the scheduler must agree on this.

use serde_json::{Value, json};

use crate::access::OrEmpty;
use crate::meta::ObjectMeta;
use crate::quota::CLASS_ANNOTATION;
use crate::types::core::v1::{PersistentVolume, PersistentVolumeClaim, Volume};
use crate::types::storage::v1::StorageClass;
use crate::{LabelSelector, Meta, Quantity, View, placement, pod};

/// On a claim whose binding has been completed.
pub const BOUND: &str = "pv.kubernetes.io/bind-completed";
/// On a claim or a volume whose reference to the other was not written by a user.
pub const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
/// On a claim, the node for which its volume is to be made.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// On a claim, who is asked to make its volume.
pub const ASKED_OF: &str = "volume.kubernetes.io/storage-provisioner";
/// On a volume, who made it.
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// The provisioner of a class whose volumes are all made by hand.
pub const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

pub type Claim = View<PersistentVolumeClaim>;

pub fn annotation<'a>(metadata: &'a ObjectMeta, name: &str) -> Option<&'a str> {
    metadata.annotations.or_empty().get(name).map(String::as_str)
}

/// The name of the claim behind one of a pod's volumes.
pub fn claim_name(pod: &str, volume: &Volume) -> Option<String> {
    let named = volume.persistent_volume_claim.as_ref().map(|source| source.claim_name.clone());
    named.or_else(|| volume.ephemeral.as_ref().map(|_| format!("{pod}-{}", volume.name)))
}

pub fn class_name(claim: &PersistentVolumeClaim) -> &str {
    annotation(&claim.metadata, CLASS_ANNOTATION).unwrap_or(claim.spec.or_empty().storage_class_name.or_empty())
}

pub fn waits_for_consumer(class: &StorageClass) -> bool {
    class.volume_binding_mode.or_empty() == "WaitForFirstConsumer"
}

pub fn requested(claim: &PersistentVolumeClaim) -> Quantity {
    pod::amounts(&claim.spec.or_empty().resources.or_empty().requests).remove("storage").unwrap_or_default()
}

pub fn capacity(volume: &PersistentVolume) -> Quantity {
    pod::amounts(&volume.spec.or_empty().capacity).remove("storage").unwrap_or_default()
}

/// Whether the volume names this claim. A reference without a UID is a user's reservation.
pub fn is_kept_for(volume: &PersistentVolume, claim: &Meta) -> bool {
    volume.spec.or_empty().claim_ref.as_ref().is_some_and(|own| {
        (own.namespace.or_empty(), own.name.or_empty()) == (&*claim.key.namespace, &*claim.key.name)
            && ["", &claim.uid].contains(&own.uid.or_empty())
    })
}

pub fn is_reachable(volume: &PersistentVolume, node: &Meta) -> bool {
    let required = volume.spec.or_empty().node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref());
    required.is_none_or(|required| placement::matches_selector(required, node))
}

/// Why the volume cannot serve the claim.
pub fn mismatch(volume: &View<PersistentVolume>, claim: &Claim) -> Option<&'static str> {
    let (offer, wish) = (volume.spec.or_empty(), claim.spec.or_empty());
    let class = annotation(&volume.metadata, CLASS_ANNOTATION).unwrap_or(offer.storage_class_name.or_empty());
    let has_modes = wish.access_modes.or_empty().iter().all(|mode| offer.access_modes.or_empty().contains(mode));
    let problems = [
        (volume.meta().deleted.is_some(), "the volume is marked for deletion"),
        (capacity(volume) < requested(claim), "requested PV is too small"),
        (class != class_name(claim) && !is_kept_for(volume, claim.meta()), "storageClassName does not match"),
        (
            offer.volume_attributes_class_name.or_empty() != wish.volume_attributes_class_name.or_empty(),
            "volumeAttributesClassName does not match",
        ),
        (
            (offer.volume_mode.or_empty() == "Block") != (wish.volume_mode.or_empty() == "Block"),
            "incompatible volumeMode",
        ),
        (!has_modes, "incompatible accessMode"),
    ];
    problems.into_iter().find_map(|(holds, problem)| holds.then_some(problem))
}

/// The volume that is kept for the claim, or else the free ones that suit it, least wasteful first.
pub fn candidates(volumes: &[View<PersistentVolume>], claim: &Claim) -> Vec<View<PersistentVolume>> {
    let suitable = || volumes.iter().filter(|volume| mismatch(volume, claim).is_none());
    if let Some(kept) = suitable().find(|volume| is_kept_for(volume, claim.meta())) {
        return vec![kept.clone()];
    }
    let selector = claim.spec.or_empty().selector.as_ref().map(LabelSelector::from_typed).unwrap_or_default();
    let is_free = |volume: &&View<PersistentVolume>| {
        volume.spec.or_empty().claim_ref.is_none() && selector.matches(&volume.meta().labels)
    };
    let mut free: Vec<_> = suitable().filter(is_free).cloned().collect();
    free.sort_by_cached_key(|volume| (volume.spec.or_empty().access_modes.or_empty().len(), capacity(volume)));
    free
}

/// The merge patch that gives the volume to the claim.
pub fn reservation(volume: &PersistentVolume, claim: &Meta) -> Value {
    let reference = json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": *claim.key.namespace, "name": *claim.key.name,
        "uid": claim.uid, "resourceVersion": claim.revision.to_string(),
    });
    let mut patch = json!({"spec": {"claimRef": reference}});
    if !is_kept_for(volume, claim) {
        patch["metadata"] = json!({"annotations": {BOUND_BY_CONTROLLER: "yes"}});
    }
    patch
}

/// What a Node's status calls a CSI volume.
pub fn attached_name(driver: &str, handle: &str) -> String {
    format!("kubernetes.io/csi/{driver}^{handle}")
}

/// The name of a CSI volume's VolumeAttachment, given SHA-256 in hexadecimal.
pub fn attachment_name(driver: &str, handle: &str, node: &str, sha256: fn(&[u8]) -> String) -> String {
    format!("csi-{}", sha256(format!("{handle}{driver}{node}").as_bytes()))
}
