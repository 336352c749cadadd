//! From a manifest's text to pods that are fit to run, with no API server asked.

use anyhow::{Context, anyhow, bail, ensure};
use coracle_api::json::Json;
use coracle_api::types::core::v1::Pod;
use coracle_api::{Object, Status, Typed, View, codec, schema};
use coracle_kinds::{Field, pod_references};
use serde_json::{Value, json};

use super::{HASH, SOURCE};

/// `text` holds a Pod or a list of them. `source` is `file` or `http`, and `origin` the path or the URL.
pub fn parse(text: &[u8], source: &str, origin: &str, node: &str) -> anyhow::Result<Vec<View<Pod>>> {
    let mut document = codec::Encoding::Yaml.decode(text, None).map_err(|why| anyhow!(why))?;
    let manifests = match document["kind"].text() {
        "PodList" | "List" => document.items_mut("items").to_vec(),
        "Pod" => vec![document],
        other => bail!("its kind is {other:?}, but must be Pod or PodList"),
    };
    manifests.into_iter().map(|manifest| complete(manifest, source, origin, node)).collect()
}

fn complete(mut pod: Value, source: &str, origin: &str, node: &str) -> anyhow::Result<View<Pod>> {
    ensure!(pod.is_object() && ["", "Pod"].contains(&pod["kind"].text()), "an item of the list is not a Pod");
    // Defaults may change with a release, and that must not restart the pod.
    let uid = coracle_pki::sha256_hex(json!([pod, origin, node]).to_string().as_bytes())[..32].to_owned();

    let (resource, hooks) = (Pod::resource(), coracle_kinds::hooks(Pod::resource()));
    let of = resource.schema.context("pods have no schema")?;
    let normalize = |pod: &mut Value| schema::normalize(pod, of).map_err(|it| anyhow!("{}: {}", it.path, it.problem));
    let unknown = normalize(&mut pod)?;
    ensure!(unknown.is_empty(), "it has unknown fields: {}", unknown.join(", "));
    let (own, mut spec) = (pod["metadata"].take(), pod["spec"].take());
    ensure!(!own["name"].text().is_empty(), "it has no metadata.name");
    let account = spec.get("serviceAccountName").or(spec.get("serviceAccount")).map(|_| "serviceaccounts");
    if let Some(plural) = account.or(pod_references::within(&spec).first().map(|reference| reference.plural)) {
        bail!("static pods may not reference {plural}");
    }

    let name = format!("{}-{node}", own["name"].text());
    let mut metadata = json!({
        "name": name, "namespace": own["namespace"].as_str().unwrap_or("default"), "uid": uid,
        "labels": own["labels"], "annotations": own["annotations"],
    });
    (metadata["annotations"][SOURCE], metadata["annotations"][HASH]) = (source.into(), uid.into());
    spec["nodeName"] = node.into();
    if source == "file" {
        spec.push("tolerations", json!({"operator": "Exists", "effect": "NoExecute"}));
    }
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
    normalize(&mut pod)?;
    coracle_kinds::apply_defaults(&mut pod, of);
    (hooks.prepare)(&mut pod, None);
    let findings = Field::inspect(&pod, None, Some(of), |object| {
        coracle_kinds::metadata::validate(&object.at("metadata"), hooks.name, true);
        (hooks.validate)(object);
    });
    ensure!(findings.causes.is_empty(), Status::invalid("", "Pod", &name, &findings.causes));
    View::of(&Object::from_value(&pod)).context("it is not a pod")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(spec: &str) -> anyhow::Result<View<Pod>> {
        let text = format!("{{kind: Pod, metadata: {{name: web}}, spec: {spec}}}");
        Ok(parse(text.as_bytes(), "file", "/web.yaml", "edge")?.remove(0))
    }

    #[test]
    fn a_pod_is_named_after_its_node_and_identified_by_its_content() {
        let [one, same, other] =
            ["a", "a", "b"].map(|image| read(&format!("{{containers: [{{name: c, image: {image}}}]}}")).unwrap());
        assert_eq!(one.meta().key.to_string(), "default/web-edge");
        assert_eq!((one.meta().uid == same.meta().uid, one.meta().uid == other.meta().uid), (true, false));
    }

    #[test]
    fn a_bad_manifest_is_refused_with_its_cause() {
        let cases = [
            ("{containers: [{name: c}]}", "spec.containers[0].image: Required value"),
            ("{containers: [{name: c, image: i, comand: [x]}]}", "unknown fields: spec.containers[0].comand"),
            (
                "{containers: [{name: c, image: i}], volumes: [{name: v, secret: {secretName: s}}]}",
                "may not reference secrets",
            ),
            ("7", "spec"),
            ("null", "spec.containers: Required value"),
        ];
        for (spec, cause) in cases {
            let error = read(spec).err().unwrap().to_string();
            assert!(error.contains(cause), "{spec}: {error}");
        }
    }
}
