//! A volume's phase, and what becomes of it when its claim has gone.

use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::time::Timestamp;
use coracle_api::types::core::v1::{PersistentVolume, PersistentVolumeClaim};
use coracle_api::volume::{self, BOUND_BY_CONTROLLER, PROVISIONED_BY, annotation};
use coracle_api::{Change, Key, Resource, Typed, View};
use coracle_client::driver::{Controller, Plan, Step};
use coracle_client::{Event, Request, Snapshot};
use serde_json::json;

pub struct Volumes;

impl Controller for Volumes {
    fn name(&self) -> &'static str {
        "persistent-volume-binder"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![PersistentVolume::resource(), PersistentVolumeClaim::resource()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        let meta = &change.object.meta;
        if !resource.namespaced {
            return vec![meta.key.clone()];
        }
        let volumes = snapshot.list::<PersistentVolume>("");
        volumes.iter().filter(|it| volume::is_kept_for(it, meta)).map(|it| it.meta().key.clone()).collect()
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let Some(volume) = snapshot.get::<PersistentVolume>(key) else { return Plan::default() };
        let spec = volume.spec.or_empty();
        let Some(reference) = spec.claim_ref.as_ref().filter(|own| !own.uid.or_empty().is_empty()) else {
            return enter(&volume, "Available", None);
        };
        let claim =
            snapshot.get::<PersistentVolumeClaim>(&Key::new(reference.namespace.or_empty(), reference.name.or_empty()));
        let Some(claim) = claim.filter(|claim| claim.metadata.uid == reference.uid) else {
            // Its claim may not be visible yet.
            let is_early = volume.meta().revision > snapshot.horizon;
            return if is_early { Plan::default().waking_at(Some(now)) } else { release(&volume) };
        };
        let is_disposable = annotation(&volume.metadata, PROVISIONED_BY).is_some()
            && spec.persistent_volume_reclaim_policy.or_empty() == "Delete";
        let unbind = |patch| Plan::of([Request::patch(PersistentVolume::resource(), volume.meta(), patch)]);
        match claim.spec.or_empty().volume_name.or_empty() {
            "" => Plan::default(),
            name if *name == *key.name => enter(&volume, "Bound", None),
            // The claim has taken another.
            _ if is_disposable => release(&volume),
            _ if annotation(&volume.metadata, BOUND_BY_CONTROLLER).is_some() => {
                unbind(json!({"metadata": {"annotations": {BOUND_BY_CONTROLLER: null}}, "spec": {"claimRef": null}}))
            }
            _ => unbind(json!({"spec": {"claimRef": {"uid": null}}})),
        }
    }
}

/// Data is deleted only by the provisioner or the CSI driver that made it, which acts on the phase `Released`.
fn release(volume: &View<PersistentVolume>) -> Plan {
    let spec = volume.spec.or_empty();
    let has_deleter = spec.csi.is_some() || annotation(&volume.metadata, PROVISIONED_BY).is_some();
    let failure = match spec.persistent_volume_reclaim_policy.or_empty() {
        "Delete" if !has_deleter => Some(("VolumeFailedDelete", "no provisioner made this volume, so none deletes it")),
        "Recycle" => Some(("VolumeFailedRecycle", "the reclaim policy Recycle is not supported")),
        _ => None,
    };
    enter(volume, if failure.is_some() { "Failed" } else { "Released" }, failure)
}

fn enter(volume: &View<PersistentVolume>, phase: &str, failure: Option<(&'static str, &str)>) -> Plan {
    let message =
        failure.map(|(_, why)| format!("{why}; remove its data yourself, then delete it or clear its claimRef"));
    let report = Request::edit_status(PersistentVolume::resource(), &volume.object, |status| {
        if status["phase"] != phase {
            status["phase"] = phase.into();
            status.put("message", json!(message));
        }
    });
    let event = failure
        .zip(message)
        .map(|((reason, _), text)| Event::warning(PersistentVolume::resource(), volume.meta(), reason, text));
    Plan::of(report.map(|request| Step { on_success: event, ..request.into() }))
}
