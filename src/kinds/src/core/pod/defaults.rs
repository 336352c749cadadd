use coracle_api::json::Json;
use serde_json::{Value, json};

use crate::defaults::round_resources;

/// What a pod gets and a template does not.
pub fn pod(pod: &mut Value) {
    let spec = &mut pod["spec"];
    spec.or_set("enableServiceLinks", true);
    let host_network = spec["hostNetwork"].flag();
    for list in ["containers", "initContainers"] {
        for container in spec.items_mut(list) {
            let limits = container["resources"]["limits"].clone();
            limits.entries().for_each(|(name, limit)| container["resources"]["requests"].or_set(name, limit.clone()));
            for port in container.items_mut("ports").iter_mut().filter(|_| host_network) {
                port.or_set("hostPort", port["containerPort"].clone());
            }
        }
    }
}

pub fn spec(spec: &mut Value) {
    spec.or_set("dnsPolicy", "ClusterFirst");
    spec.or_set("restartPolicy", "Always");
    spec.or_set("securityContext", json!({}));
    spec.or_set("terminationGracePeriodSeconds", 30);
    spec.or_set("schedulerName", "default-scheduler");
    // `serviceAccount` is the old name of the field, and always shows the same.
    spec.or_set("serviceAccountName", spec["serviceAccount"].clone());
    spec.put("serviceAccount", spec["serviceAccountName"].clone());
    round_resources(spec, &["overhead"]);
}

pub fn container(container: &mut Value) {
    let image = container["image"].text();
    let (name, digest) = image.split_once('@').unwrap_or((image, ""));
    let tag = name.rsplit('/').next().and_then(|last| last.split_once(':')).map(|(_, tag)| tag);
    let is_latest = tag.map_or(digest.is_empty() && !name.is_empty(), |tag| tag == "latest");
    container.or_set("imagePullPolicy", if is_latest { "Always" } else { "IfNotPresent" });
    container.or_set("terminationMessagePath", "/dev/termination-log");
    container.or_set("terminationMessagePolicy", "File");
}

pub fn resources(resources: &mut Value) {
    round_resources(resources, &["limits", "requests"]);
}

pub fn probe(probe: &mut Value) {
    for (name, default) in
        [("timeoutSeconds", 1), ("periodSeconds", 10), ("successThreshold", 1), ("failureThreshold", 3)]
    {
        probe.or_set(name, default);
    }
}

pub fn http_get(action: &mut Value) {
    action.or_set("path", "/");
    action.or_set("scheme", "HTTP");
}

pub fn volume(volume: &mut Value) {
    if volume.entries().all(|(name, _)| name == "name") {
        volume.put("emptyDir", json!({}));
    }
}

pub fn file_mode(source: &mut Value) {
    source.or_set("defaultMode", 0o644);
}

pub fn host_path(source: &mut Value) {
    source.or_set("type", "");
}

pub fn token_projection(projection: &mut Value) {
    projection.or_set("expirationSeconds", 3600);
}

pub fn field_selector(selector: &mut Value) {
    selector.or_set("apiVersion", "v1");
}
