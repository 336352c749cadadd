//! A pod's volumes, and the sources that only pods have.

use std::collections::{BTreeSet, HashMap, HashSet};

use coracle_api::json::Json;
use coracle_api::names::{self, Problem};
use serde_json::Value;

use super::environment;
use crate::core::claim;
use crate::core::volume::sources::{self, Owner};
use crate::{Field, metadata};

/// Of several sources, the first in this order counts and the rest are refused.
const SOURCES: &[&str] = &[
    "emptyDir",
    "hostPath",
    "gitRepo",
    "gcePersistentDisk",
    "awsElasticBlockStore",
    "secret",
    "nfs",
    "iscsi",
    "glusterfs",
    "flocker",
    "persistentVolumeClaim",
    "rbd",
    "cinder",
    "cephfs",
    "quobyte",
    "downwardAPI",
    "fc",
    "flexVolume",
    "configMap",
    "azureFile",
    "vsphereVolume",
    "photonPersistentDisk",
    "portworxVolume",
    "azureDisk",
    "storageos",
    "projected",
    "scaleIO",
    "csi",
    "ephemeral",
];

/// Returns the volumes that are valid, by name. `pod` is the pod's name, and empty for a template.
pub fn validate<'a>(volumes: &Field<'a>, pod: &str) -> HashMap<&'a str, &'a Value> {
    let claim_name = |volume: &Value| format!("{pod}-{}", volume["name"].text());
    let generated = volumes.items().iter().filter(|volume| !pod.is_empty() && volume.get("ephemeral").is_some());
    let generated: HashSet<_> = generated.map(claim_name).collect();
    let mut valid = HashMap::new();
    for volume in volumes.each() {
        let name = volume.at("name");
        let is_valid = volume.passes(|volume| {
            if let Some((kind, source)) = sources::chosen(volume, SOURCES) {
                validate_source(kind, &source);
            }
            if sources::is_iscsi_name_too_long(name.text(), volume) {
                name.invalid(sources::ISCSI_TOO_LONG);
            }
            if volume.get("ephemeral").is_some() && !pod.is_empty() && !name.is_empty() {
                name.check(|_| names::dns_subdomain(&claim_name(volume)).map(|why| format!("PVC name: {why}")));
            }
            name.check_needed(names::dns_label);
            if valid.contains_key(name.text()) {
                name.duplicate();
            }
        });
        if is_valid {
            valid.insert(name.text(), volume.value);
        }
        if generated.contains(volume["persistentVolumeClaim"]["claimName"].text()) {
            let claim = volume.at("persistentVolumeClaim.claimName");
            claim.invalid("must not reference a PVC that gets created for an ephemeral volume");
        }
    }
    valid
}

fn validate_source(kind: &str, source: &Field) {
    match kind {
        "emptyDir" if source.at("sizeLimit").amount().is_negative() => {
            source.at("sizeLimit").forbidden("must not be negative")
        }
        "gitRepo" => {
            source.at("repository").need();
            source.at("directory").check(names::descending_path);
        }
        "persistentVolumeClaim" => source.need_all(&["claimName"]),
        "secret" | "configMap" | "downwardAPI" => {
            mode(&source.at("defaultMode"));
            let paths = files(kind, source, if kind == "secret" { "secretName" } else { "name" });
            warn_of_overlaps(source, &paths);
        }
        "projected" => projected(source),
        "ephemeral" => _ = source.at("volumeClaimTemplate").need().inspect(|template| claim_template(template)),
        _ => sources::validate(kind, source, Owner::Pod),
    }
}

fn mode(mode: &Field) {
    if !(0..=0o777).contains(&mode.int()) {
        mode.invalid("must be a number between 0 and 0777 (octal), both inclusive");
    }
}

/// The files made from a Secret, a ConfigMap or the pod's own fields. Returns their paths.
fn files<'a>(kind: &str, source: &Field<'a>, name_field: &str) -> Vec<&'a str> {
    if kind == "downwardAPI" {
        source.at("items").each().for_each(|item| downward_file(&item.reported_as(&source.path)));
    } else {
        source.at(name_field).need();
        for item in source.at("items").each() {
            item.at("key").need();
            item.at("path").check_needed(names::volume_file);
            mode(&item.at("mode"));
        }
    }
    source.value["items"].items().iter().map(|item| item["path"].text()).filter(|path| !path.is_empty()).collect()
}

fn downward_file(file: &Field) {
    file.at("path").check_needed(names::volume_file);
    mode(&file.at("mode"));
    match (file.given("fieldRef"), file.given("resourceFieldRef")) {
        (None, None) => file.required("one of fieldRef and resourceFieldRef is required"),
        (None, Some(resource)) => environment::resource_reference(&resource, true),
        (Some(field), resource) => {
            environment::field_reference(&field, environment::VOLUME_FIELDS);
            resource.inspect(|_| file.invalid("fieldRef and resourceFieldRef can not be specified simultaneously"));
        }
    }
}

fn warn_of_overlaps(source: &Field, paths: &[&str]) {
    // Sorted with a slash at its end, a folder comes right before what is in it.
    let mut sorted: Vec<_> = paths.iter().map(|path| format!("{}/", path.trim_end_matches('/'))).collect();
    sorted.sort_unstable();
    for pair in sorted.windows(2).filter(|pair| pair[1].starts_with(&pair[0])) {
        source.warn(format!(
            "overlapping paths: {:?} with {:?}",
            pair[0].trim_end_matches('/'),
            pair[1].trim_end_matches('/')
        ));
    }
}

fn projected(volume: &Field) {
    mode(&volume.at("defaultMode"));
    let (mut paths, mut token_paths) = (Vec::new(), Vec::new());
    for source in volume.at("sources").each() {
        for kind in ["secret", "configMap", "downwardAPI"] {
            paths.extend(source.given(kind).iter().flat_map(|projection| files(kind, projection, "name")));
        }
        if let Some(token) = source.given("serviceAccountToken") {
            token.at("expirationSeconds").in_range(600..=1 << 32);
            token.at("path").reported_as(volume.path_to("path")).check_needed(names::volume_file);
            token_paths.push(token.at("path").text());
        }
        if let Some(bundle) = source.given("clusterTrustBundle") {
            trust_bundle(&bundle);
            paths.push(bundle.at("path").text());
        }
        match source.entries().count() {
            0 => source.warn("has no sources provided"),
            1 => {}
            _ => source.forbidden("may not specify more than 1 volume type per source"),
        }
    }
    if paths.iter().collect::<BTreeSet<_>>().len() < paths.len() {
        volume.invalid("conflicting duplicate paths");
    }
    warn_of_overlaps(volume, &[paths, token_paths].concat());
}

fn signer_name(name: &str) -> Problem {
    let is_valid = name.split_once('/').is_some_and(|(domain, path)| {
        domain.contains('.')
            && domain.split('.').all(|label| names::dns_label(label).is_none())
            && path.split('.').all(|label| names::dns_subdomain(label).is_none())
    });
    (!is_valid).then(|| "must be a fully qualified domain and path of the form 'example.com/signer-name'".into())
}

fn trust_bundle(bundle: &Field) {
    let selector = bundle.at("labelSelector");
    match (bundle.given("name"), bundle.given("signerName")) {
        (None, None) => bundle.required("either name or signerName must be specified"),
        (Some(_), Some(_)) => bundle.invalid("only one of name and signerName may be used"),
        (Some(name), None) => {
            name.need();
            // A signer's bundles are named after it, up to the last colon.
            name.check(|name| {
                names::dns_subdomain(
                    name.rsplit_once(':').filter(|(signer, _)| !signer.is_empty()).map_or(name, |(_, own)| own),
                )
            });
            selector.optional().inspect(|it| it.invalid("labelSelector must be unset if name is specified"));
        }
        (None, Some(signer)) => {
            signer.check_needed(signer_name);
            signer.max_length(571);
            metadata::label_selector(&selector);
        }
    }
    bundle.at("path").check_needed(names::volume_file);
}

fn claim_template(template: &Field) {
    let own = template.at("metadata");
    metadata::labels(&own.at("labels"));
    metadata::annotations(&own.at("annotations"));
    for (name, _) in
        own.entries().filter(|(name, value)| !value.is_null() && *name != "labels" && *name != "annotations")
    {
        own.at_as(name, if name == "uid" { "uID" } else { name }).forbidden("cannot be set");
    }
    claim::validate_spec(&template.at("spec"));
}
