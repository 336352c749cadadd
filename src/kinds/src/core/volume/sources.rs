//! The sources of storage that both pods and PersistentVolumes can name.

use coracle_api::json::Json;
use coracle_api::names::{self, Problem};
use serde_json::Value;

use crate::Field;

#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    Pod,
    Volume,
}

pub const ISCSI_TOO_LONG: &str = "with an initiatorName, <volume name>:<targetPortal> must be at most 64 characters";

/// The fields that a source must have.
const NEEDED: &[(&str, &[&str])] = &[
    ("awsElasticBlockStore", &["volumeID"]),
    ("azureDisk", &["diskName", "diskURI"]),
    ("azureFile", &["secretName", "shareName"]),
    ("cephfs", &["monitors"]),
    ("cinder", &["volumeID"]),
    ("flexVolume", &["driver"]),
    ("gcePersistentDisk", &["pdName"]),
    ("glusterfs", &["endpoints", "path"]),
    ("iscsi", &["targetPortal"]),
    ("nfs", &["server", "path"]),
    ("photonPersistentDisk", &["pdID"]),
    ("portworxVolume", &["volumeID"]),
    ("quobyte", &["registry", "volume"]),
    ("rbd", &["monitors", "image"]),
    ("scaleIO", &["gateway", "system", "volumeName"]),
    ("vsphereVolume", &["volumePath"]),
];
const RETIRED: &[&str] =
    &["cephfs", "flocker", "gitRepo", "glusterfs", "photonPersistentDisk", "quobyte", "rbd", "scaleIO", "storageos"];
const HOST_PATH_TYPES: &[&str] =
    &["", "BlockDevice", "CharDevice", "Directory", "DirectoryOrCreate", "File", "FileOrCreate", "Socket"];

/// The first of `kinds` that `owner` has. Reports it if there is none, or more.
pub fn chosen<'a>(owner: &Field<'a>, kinds: &[&'static str]) -> Option<(&'static str, Field<'a>)> {
    let mut present = kinds.iter().copied().filter(|kind| owner.get(kind).is_some());
    let first = present.next();
    for extra in present {
        let shown = match extra {
            "cephfs" => "cephFS",
            "downwardAPI" => "downwarAPI",
            other => other,
        };
        owner.at_as(extra, shown).forbidden("may not specify more than 1 volume type");
    }
    let Some(kind) = first else {
        owner.required("must specify a volume type");
        return None;
    };
    if RETIRED.contains(&kind) {
        owner.at(kind).warn("deprecated and non-functional");
    }
    Some((kind, owner.at_as(kind, if kind == "gcePersistentDisk" { "persistentDisk" } else { kind })))
}

pub fn validate(kind: &str, source: &Field, owner: Owner) {
    NEEDED.iter().filter(|(own, _)| *own == kind).for_each(|(_, needed)| source.need_all(needed));
    match (kind, owner) {
        ("awsElasticBlockStore" | "gcePersistentDisk", _) => source.at("partition").in_range(0..=255),
        ("azureDisk", _) => azure_disk(source),
        ("azureFile", Owner::Volume) => _ = source.given("secretNamespace").as_ref().map(Field::need),
        ("cinder", _) => secret_reference(source, owner),
        ("csi", _) => csi(source, owner),
        ("fc", _) => fibre_channel(source),
        ("flexVolume", _) => flex_options(&source.at("options")),
        ("flocker", _) => flocker(source),
        ("glusterfs", Owner::Volume) => source.at("endpointsNamespace").check_given(names::dns_label),
        ("hostPath" | "local", _) => {
            source.at("path").check_needed(names::no_backsteps);
            if kind == "hostPath" && !source["path"].text().is_empty() {
                source.at("type").one_of(HOST_PATH_TYPES);
            }
        }
        ("iscsi", _) => iscsi(source, owner),
        ("nfs", _) if !source["path"].text().starts_with('/') => source.at("path").invalid("must be an absolute path"),
        ("quobyte", _) => quobyte(source),
        ("storageos", _) => {
            source.at("volumeName").check_needed(names::dns_label);
            source.at("volumeNamespace").check_optional(names::dns_label);
            secret_reference(source, owner);
        }
        _ => {}
    }
}

/// A pod's secrets are in its own namespace; a PersistentVolume has none.
fn secret_reference(source: &Field, owner: Owner) {
    let needed: &[&str] = if owner == Owner::Pod { &["name"] } else { &["name", "namespace"] };
    source.given("secretRef").inspect(|secret| secret.need_all(needed));
}

fn azure_disk(disk: &Field) {
    disk.at("cachingMode").one_of_given(&["None", "ReadOnly", "ReadWrite"]);
    disk.at("kind").one_of_given(&["Dedicated", "Managed", "Shared"]);
    let prefix = if disk["kind"] == "Managed" { "/subscriptions/" } else { "https://" };
    if !disk["diskURI"].text().starts_with(prefix) {
        disk.at("diskURI").unsupported(&[&format!("{prefix}...")]);
    }
}

fn csi(source: &Field, owner: Owner) {
    let driver = source.at("driver");
    driver.need();
    driver.check(|name| names::dns_subdomain(&name.to_lowercase()));
    driver.max_length(63);
    if owner == Owner::Pod {
        if let Some(name) = source.given("nodePublishSecretRef").map(|secret| secret.at("name")) {
            name.need().inspect(|name| name.reported_as(source.path_to("name")).check(names::dns_subdomain));
        }
        return;
    }
    source.at("volumeHandle").need();
    let stages = ["controllerPublish", "controllerExpand", "nodePublish", "nodeExpand"];
    for secret in stages.iter().filter_map(|stage| source.given(&format!("{stage}SecretRef"))) {
        secret.at("name").check_needed(names::dns_subdomain);
        secret.at("namespace").check_needed(names::dns_label);
    }
}

fn fibre_channel(source: &Field) {
    const EITHER: &str = "must specify either targetWWNs or wwids, but not both";
    let targets = source.at("targetWWNs");
    match (targets.is_empty(), source["wwids"].is_null()) {
        (true, true) => targets.required(EITHER),
        (false, false) => targets.invalid(EITHER),
        _ => {}
    }
    if !targets.is_empty() {
        source.at("lun").need().inspect(|lun| lun.in_range(0..=255));
    }
}

fn flex_options(options: &Field) {
    for (key, option) in options.each_entry() {
        let domain = format!(".{}", key.split('/').next().unwrap_or_default().to_lowercase());
        if domain.ends_with(".kubernetes.io") || domain.ends_with(".k8s.io") {
            option.invalid("kubernetes.io and k8s.io namespaces are reserved");
        }
    }
}

fn flocker(source: &Field) {
    match source.entries().count() {
        0 => source.required("one of datasetName and datasetUUID is required"),
        1 => {}
        _ => source.invalid("datasetName and datasetUUID can not be specified simultaneously"),
    }
    if source["datasetName"].text().contains('/') {
        source.at("datasetName").invalid("must not contain '/'");
    }
}

pub fn is_iscsi_name_too_long(name: &str, volume: &Value) -> bool {
    let source = &volume["iscsi"];
    source.get("initiatorName").is_some() && name.len() + 1 + source["targetPortal"].text().len() > 64
}

/// `iqn.2001-04.com.example:name`, or `eui.` or `naa.` and an identifier.
fn iscsi_name(text: &str) -> Problem {
    let is_identifier =
        |length: usize| text.len() == 4 + length && text.bytes().skip(4).all(|byte| byte.is_ascii_alphanumeric());
    let is_qualified = || {
        let (date, rest) = text.strip_prefix("iqn.")?.split_at_checked(8)?;
        let (domain, name) = rest.split_once(':')?;
        let is_date = date
            .bytes()
            .zip(*b"0000-00.")
            .all(|(byte, like)| if like == b'0' { byte.is_ascii_digit() } else { byte == like });
        let is_domain =
            !domain.is_empty() && domain.chars().all(|next| next.is_ascii_alphanumeric() || "-.".contains(next));
        let is_name =
            !name.is_empty() && !name.contains(|next: char| next.is_ascii_whitespace() || ",;*&$|".contains(next));
        Some(is_date && is_domain && is_name)
    };
    let is_valid = match text.get(..3) {
        Some("eui") => is_identifier(16),
        Some("naa") => is_identifier(32),
        _ => is_qualified() == Some(true),
    };
    (!is_valid).then(|| "must be valid format starting with iqn, eui, or naa".into())
}

fn iscsi(source: &Field, owner: Owner) {
    source.at("iqn").check_needed(iscsi_name);
    source.at_as("initiatorName", "initiatorname").check_given(iscsi_name);
    source.at("lun").in_range(0..=255);
    if source["chapAuthDiscovery"].flag() || source["chapAuthSession"].flag() {
        source.at("secretRef").need();
    }
    if owner == Owner::Volume {
        source.given("secretRef").inspect(|secret| secret.need_all(&["name"]));
    }
}

fn quobyte(source: &Field) {
    let is_host_and_port = |text: &str| {
        text.rsplit_once(':')
            .is_some_and(|(host, _)| !host.contains([':', '[', ']']) || (host.starts_with('[') && host.ends_with(']')))
    };
    let Some(registry) = source.at("registry").optional().cloned() else { return };
    if source["tenant"].text().len() > 64 {
        source.at("tenant").required("must be a UUID of at most 64 characters");
    } else if !registry.text().split(',').all(is_host_and_port) {
        registry.invalid("must be a host:port pair or multiple pairs separated by commas");
    }
}
