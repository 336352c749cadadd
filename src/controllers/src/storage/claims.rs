//! Binds each claim to a volume: first the volume names the claim, then the claim the volume, and last come the phases.

use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::quota::CLASS_ANNOTATION;
use coracle_api::time::Timestamp;
use coracle_api::types::core::v1::{PersistentVolume, PersistentVolumeClaim};
use coracle_api::types::storage::v1::StorageClass;
use coracle_api::volume::{self, BOUND, BOUND_BY_CONTROLLER, Claim, NO_PROVISIONER, SELECTED_NODE, annotation};
use coracle_api::{Change, Key, Resource, Status, Typed, View};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{Event, Request, Snapshot};
use serde_json::{Value, json};

const PROVISIONER: [&str; 2] = [volume::ASKED_OF, "volume.beta.kubernetes.io/storage-provisioner"];
const DEFAULT_CLASS: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];

pub struct Claims;

impl Controller for Claims {
    fn name(&self) -> &'static str {
        "persistent-volume-binder"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![PersistentVolumeClaim::resource(), PersistentVolume::resource(), StorageClass::resource()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        let key = &change.object.meta.key;
        if resource.namespaced {
            return vec![key.clone()];
        }
        let is_concerned = |claim: &&Claim| ["", &*key.name].contains(&claim.spec.or_empty().volume_name.or_empty());
        snapshot.list("").iter().filter(is_concerned).map(|claim| claim.meta().key.clone()).collect()
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, _: Timestamp) -> Plan {
        let Some(claim) = snapshot.get::<PersistentVolumeClaim>(key) else { return Plan::default() };
        let (name, was_bound) =
            (claim.spec.or_empty().volume_name.or_empty(), annotation(&claim.metadata, BOUND).is_some());
        let Some(volume) = snapshot.get::<PersistentVolume>(&Key::cluster(name)) else {
            return match name {
                _ if was_bound => {
                    lose(&claim, "ClaimLost", "Bound claim has lost its PersistentVolume. Data on the volume is lost!")
                }
                "" if claim.meta().deleted.is_none() => find_volume(&claim, snapshot),
                _ => Plan::default(),
            };
        };
        let is_free = volume.spec.or_empty().claim_ref.is_none();
        if !is_free && !volume::is_kept_for(&volume, claim.meta()) {
            let message = format!("volume {name:?} already bound to a different claim.");
            return if was_bound {
                lose(&claim, "ClaimMisbound", &message)
            } else {
                warn(&claim, "FailedBinding", message)
            };
        }
        match volume::mismatch(&volume, &claim).filter(|_| is_free && !was_bound) {
            Some(why) => warn(&claim, "VolumeMismatch", format!("Cannot bind to requested volume {name:?}: {why}")),
            None => bind(&claim, &volume),
        }
    }
}

fn note(claim: &Claim, reason: &'static str, message: impl Into<String>) -> Plan {
    Plan::default().noting([Event::normal(PersistentVolumeClaim::resource(), claim.meta(), reason, message)])
}

fn warn(claim: &Claim, reason: &'static str, message: String) -> Plan {
    Plan::default().noting([Event::warning(PersistentVolumeClaim::resource(), claim.meta(), reason, message)])
}

fn patch(claim: &Claim, patch: Value) -> Plan {
    Plan::of([Request::patch(PersistentVolumeClaim::resource(), claim.meta(), patch)])
}

fn lose(claim: &Claim, reason: &'static str, message: &str) -> Plan {
    let resource = PersistentVolumeClaim::resource();
    let report = Request::edit_status(resource, &claim.object, |status| *status = json!({"phase": "Lost"}));
    Plan::of(report.map(|report| report.announced(Event::warning(resource, claim.meta(), reason, message))))
}

/// The scheduler chooses for a claim that waits for its first consumer.
fn find_volume(claim: &Claim, snapshot: &Snapshot) -> Plan {
    let class_name = volume::class_name(claim);
    let class = snapshot.get::<StorageClass>(&Key::cluster(class_name));
    let waits = class.as_deref().is_some_and(volume::waits_for_consumer);
    let best = volume::candidates(&snapshot.list(""), claim).into_iter().next();
    if let Some(volume) = best.filter(|volume| !waits || volume::is_kept_for(volume, claim.meta())) {
        return bind(claim, &volume);
    }
    let has_no_class =
        claim.spec.or_empty().storage_class_name.is_none() && annotation(&claim.metadata, CLASS_ANNOTATION).is_none();
    if let Some(default) = default_class(snapshot).filter(|_| has_no_class) {
        return patch(claim, json!({"spec": {"storageClassName": default.metadata.name}}));
    }
    match class.as_ref().map(|class| class.provisioner.as_str()) {
        None if class_name.is_empty() => {
            note(claim, "FailedBinding", "no persistent volumes available for this claim and no storage class is set")
        }
        None => warn(claim, "ProvisioningFailed", Status::not_found(StorageClass::resource(), class_name).message),
        _ if waits && annotation(&claim.metadata, SELECTED_NODE).is_none() => {
            note(claim, "WaitForFirstConsumer", "waiting for first consumer to be created before binding")
        }
        Some(NO_PROVISIONER) => warn(
            claim,
            "ProvisioningFailed",
            format!("the class {class_name} makes no volumes; create a PersistentVolume that suits"),
        ),
        Some(provisioner) if annotation(&claim.metadata, PROVISIONER[0]) == Some(provisioner) => note(
            claim,
            "ExternalProvisioning",
            format!("Waiting for the provisioner {provisioner:?} to create a volume"),
        ),
        Some(name) => patch(claim, json!({"metadata": {"annotations": {PROVISIONER[0]: name, PROVISIONER[1]: name}}})),
    }
}

fn default_class(snapshot: &Snapshot) -> Option<View<StorageClass>> {
    let is_default =
        |class: &View<StorageClass>| DEFAULT_CLASS.iter().any(|it| annotation(&class.metadata, it) == Some("true"));
    snapshot.list("").into_iter().rev().filter(is_default).max_by_key(|class| class.meta().created)
}

/// The next of the steps, each of which wakes the following one.
fn bind(claim: &Claim, volume: &View<PersistentVolume>) -> Plan {
    let offer = volume.spec.or_empty();
    if offer.claim_ref.as_ref().is_none_or(|own| own.uid.or_empty().is_empty()) {
        return Plan::of([Request::patch(
            PersistentVolume::resource(),
            volume.meta(),
            volume::reservation(volume, claim.meta()),
        )]);
    } else if annotation(&claim.metadata, BOUND).is_none() {
        let mut annotations = json!({BOUND: "yes"});
        annotations.put(BOUND_BY_CONTROLLER, claim.spec.or_empty().volume_name.is_none().then_some("yes").into());
        return patch(
            claim,
            json!({"metadata": {"annotations": annotations}, "spec": {"volumeName": volume.metadata.name}}),
        );
    } else if volume.status.or_empty().phase.or_empty() != "Bound" {
        return Plan::default();
    }
    // A CSI volume's new size counts only once its driver has grown the file system, and the driver reports that.
    let has_room = offer.csi.is_none() && volume::capacity(volume) >= volume::requested(claim);
    let mut is_short = false;
    let report = Request::edit_status(PersistentVolumeClaim::resource(), &claim.object, |status| {
        if status["phase"] != "Bound" {
            status["currentVolumeAttributesClassName"] = json!(offer.volume_attributes_class_name);
        }
        let falls_short =
            |status: &Value| status["capacity"]["storage"].text().parse().ok() < Some(volume::requested(claim));
        if status["phase"] != "Bound" || (has_room && falls_short(status)) {
            status["capacity"] = json!(offer.capacity);
        }
        (status["phase"], status["accessModes"], is_short) =
            ("Bound".into(), json!(offer.access_modes), falls_short(status));
    });
    if is_short && report.is_none() {
        let by = if offer.csi.is_some() { "its CSI driver" } else { "a provisioner, or an edit of its capacity" };
        return note(claim, "ExternalExpanding", format!("waiting for the volume to be expanded by {by}"));
    }
    Plan::of(report)
}
