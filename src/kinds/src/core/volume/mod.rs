//! PersistentVolumes.

pub mod sources;

use coracle_api::json::Json;
use coracle_api::{names, quota, time};
use serde_json::{Value, json};
use sources::Owner;

use super::pod::{RENAMED_LABELS, node_selector};
use super::resources;
use crate::columns::{self, Column};
use crate::defaults::round_resources;
use crate::{Field, Hooks, Part};

pub const HOOKS: Hooks = Hooks {
    prepare,
    validate,
    parts: &[Part { prepare: prepare_status, ..Part::STATUS }],
    returns_deleted: true,
    columns: COLUMNS,
    ..Hooks::PLAIN
};

pub const VOLUME_MODES: &[&str] = &["Block", "Filesystem"];
const ACCESS_MODES: [(&str, &str); 4] =
    [("ReadWriteOnce", "RWO"), ("ReadOnlyMany", "ROX"), ("ReadWriteMany", "RWX"), ("ReadWriteOncePod", "RWOP")];
const MOUNT_OPTIONS: &str = "volume.beta.kubernetes.io/mount-options";

/// Of several sources, the first in this order counts and the rest are refused.
const SOURCES: &[&str] = &[
    "hostPath",
    "gcePersistentDisk",
    "awsElasticBlockStore",
    "glusterfs",
    "flocker",
    "nfs",
    "rbd",
    "quobyte",
    "cephfs",
    "iscsi",
    "cinder",
    "fc",
    "flexVolume",
    "azureFile",
    "vsphereVolume",
    "photonPersistentDisk",
    "portworxVolume",
    "azureDisk",
    "scaleIO",
    "local",
    "storageos",
    "csi",
];
const WITHOUT_MOUNT_OPTIONS: &[&str] =
    &["hostPath", "flocker", "fc", "flexVolume", "portworxVolume", "scaleIO", "local", "storageos", "csi"];

pub fn defaults(volume: &mut Value) {
    volume["status"].or_set("phase", "Pending");
    volume["spec"].or_set("persistentVolumeReclaimPolicy", "Retain");
    volume["spec"].or_set("volumeMode", "Filesystem");
    round_resources(&mut volume["spec"], &["capacity"]);
}

fn prepare(new: &mut Value, old: Option<&Value>) {
    if old.is_none() {
        new["status"] = json!({"phase": "Pending", "lastPhaseTransitionTime": time::format(time::now())});
    }
}

fn prepare_status(new: &mut Value, old: &Value) {
    const CHANGED_AT: &str = "lastPhaseTransitionTime";
    Part::keep_all_but_status(new, old);
    let (status, before) = (&mut new["status"], &old["status"]);
    status.or_set(CHANGED_AT, before[CHANGED_AT].clone());
    if status["phase"] != before["phase"] && status.get(CHANGED_AT) == before.get(CHANGED_AT) {
        status.put(CHANGED_AT, time::format(time::now()).into());
    }
}

pub fn access_modes(modes: &Field) {
    let known = ACCESS_MODES.map(|(name, _)| name);
    modes.need();
    modes.each_unnumbered().for_each(|mode| mode.one_of(&known));
    if modes.texts().any(|mode| mode == "ReadWriteOncePod") && modes.texts().any(|mode| known[..3].contains(&mode)) {
        modes.forbidden("may not use ReadWriteOncePod with other access modes");
    }
}

/// The rules that hold for a PersistentVolumeSpec wherever it is.
fn validate_anywhere(spec: &Field) {
    access_modes(&spec.at("accessModes"));
    if let Some((kind, source)) = sources::chosen(spec, SOURCES) {
        sources::validate(kind, &source, Owner::Volume);
        if kind == "local" && spec["nodeAffinity"].is_null() {
            spec.at("nodeAffinity").required("Local volume requires node affinity");
        }
    }
    if let Some(class) = spec.given("volumeAttributesClassName") {
        class.check_needed(names::dns_subdomain);
        spec.at("csi").need();
    }
}

/// A PersistentVolumeSpec that is part of another object: the inline volume of a VolumeAttachment.
pub fn validate_spec(spec: &Field) {
    const WHY: &str = "may not be specified in the context of inline volumes";
    validate_anywhere(spec);
    spec.forbid_all(&["claimRef", "capacity", "nodeAffinity", "storageClassName"], WHY);
    spec.at("csi").need();
    for (name, only) in [("persistentVolumeReclaimPolicy", "Retain"), ("volumeMode", "Filesystem")] {
        if let Some(other) = spec.given(name).filter(|field| field.text() != only) {
            other.forbidden(format!("may only be {only} in the context of inline volumes"));
        }
    }
}

fn validate(volume: &Field) {
    let (spec, annotations) = (volume.at("spec"), volume.at("metadata.annotations"));
    validate_anywhere(&spec);
    let capacity = spec.at("capacity");
    capacity.need();
    if !capacity.entries().map(|(name, _)| name).eq(["storage"]) {
        capacity.unsupported(&["storage"]);
    }
    capacity.each_entry().for_each(|(_, amount)| resources::positive_amount(&amount));
    let policy = spec.at("persistentVolumeReclaimPolicy");
    policy.one_of_given(&["Delete", "Recycle", "Retain"]);
    if policy.text() == "Recycle" {
        policy.warn("The Recycle reclaim policy is deprecated; use dynamic provisioning");
        let path = spec["hostPath"]["path"].text();
        if path.starts_with('/') && path.split('/').all(|step| matches!(step, "" | "." | "..")) {
            policy.forbidden("may not be 'recycle' for a hostPath mount of '/'");
        }
    }
    spec.given("nodeAffinity").inspect(|affinity| _ = affinity.at("required").need().inspect(|it| node_selector(it)));
    spec.at("storageClassName").check_optional(names::dns_subdomain);
    spec.at("volumeMode").one_of_given(VOLUME_MODES);
    if sources::is_iscsi_name_too_long(volume["metadata"]["name"].text(), &spec) {
        spec.at_as("iscsi.targetPortal", "iscsi.targetportal").invalid(sources::ISCSI_TOO_LONG);
    }
    warn_of_class_annotation(&annotations);
    if annotations.get(MOUNT_OPTIONS).is_some() {
        annotations.key(MOUNT_OPTIONS).warn("deprecated; use the \"mountOptions\" field");
        if WITHOUT_MOUNT_OPTIONS.iter().any(|kind| spec.get(kind).is_some()) {
            let place = annotations.reported_as(annotations.path_to(MOUNT_OPTIONS));
            place.forbidden("may not specify mount options for this volume type");
        }
    }
    if spec.changed() {
        validate_update(&spec);
    }
}

pub fn warn_of_class_annotation(annotations: &Field) {
    if annotations.get(quota::CLASS_ANNOTATION).is_some() {
        annotations.key(quota::CLASS_ANNOTATION).warn("deprecated; use the \"storageClassName\" field");
    }
}

fn validate_update(spec: &Field) {
    let (mut new, old) = (spec.value.clone(), spec.before());
    if let Some(csi) = new.get_mut("csi").filter(|_| old["csi"]["controllerExpandSecretRef"].is_null()) {
        csi.remove("controllerExpandSecretRef");
    }
    if SOURCES.iter().any(|kind| new[kind] != old[kind]) {
        let source = spec.reported_as("spec.persistentvolumesource");
        source.forbidden("spec.persistentvolumesource is immutable after creation");
    }
    spec.at("volumeMode").reported_as("volumeMode").immutable();
    if !old["nodeAffinity"].is_null() && !is_same_but_renamed(&new["nodeAffinity"], &old["nodeAffinity"]) {
        let affinity = spec.at("nodeAffinity").reported_as("nodeAffinity");
        affinity.invalid("field is immutable, except for updating from beta label to GA");
    }
    let class = spec.at("volumeAttributesClassName");
    if class.changed() && class.is_null() {
        class.forbidden("update from non-nil value to nil is forbidden");
    }
}

fn is_same_but_renamed(new: &Value, old: &Value) -> bool {
    let mut old = old.clone();
    for (index, term) in old["required"].items_mut("nodeSelectorTerms").iter_mut().enumerate() {
        let rules = new["required"]["nodeSelectorTerms"][index]["matchExpressions"].items();
        for (before, after) in term.items_mut("matchExpressions").iter_mut().zip(rules) {
            // A missing key is reported as such, not as a change.
            if after["key"] == "" || RENAMED_LABELS.contains(&(before["key"].text(), after["key"].text())) {
                before["key"] = after["key"].clone();
            }
        }
    }
    *new == old
}

pub fn short_modes(modes: &Value) -> Value {
    let held = ACCESS_MODES.iter().filter(|(name, _)| modes.texts().any(|mode| mode == *name));
    columns::join(held.map(|(_, short)| *short)).into()
}

pub const STATUS: Column = Column::text("Status", |it, _| {
    if it["metadata"]["deletionTimestamp"].is_null() { it["status"]["phase"].text() } else { "Terminating" }.into()
});
pub const CLASS: Column = Column::text("StorageClass", |it, _| quota::storage_class(it).into());
pub const ATTRIBUTES_CLASS: Column = Column::text("VolumeAttributesClass", |it, _| {
    it["spec"]["volumeAttributesClassName"].as_str().unwrap_or("<unset>").into()
});
pub const MODE: Column = Column::text("VolumeMode", |it, _| it["spec"]["volumeMode"].text().into()).wide();

const COLUMNS: &[Column] = &[
    columns::NAME,
    Column::text("Capacity", |it, _| it["spec"]["capacity"]["storage"].text().into()),
    Column::text("Access Modes", |it, _| short_modes(&it["spec"]["accessModes"])),
    Column::text("Reclaim Policy", |it, _| it["spec"]["persistentVolumeReclaimPolicy"].text().into()),
    STATUS,
    Column::text("Claim", |it, _| {
        let shown = |claim: &Value| format!("{}/{}", claim["namespace"].text(), claim["name"].text());
        it["spec"].get("claimRef").map(shown).unwrap_or_default().into()
    }),
    CLASS,
    ATTRIBUTES_CLASS,
    Column::text("Reason", |it, _| it["status"]["reason"].text().into()),
    columns::AGE,
    MODE,
];
