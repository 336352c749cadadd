use std::collections::HashSet;

use coracle_api::json::Json;
use serde_json::{Value, json};

use super::{CONTAINER_LISTS, STATUS_LISTS, image};
use crate::core::resources;
use crate::defaults::{lead_list, round_resources};

/// What a pod gets and a template does not.
pub fn pod(pod: &mut Value) {
    let spec = &mut pod["spec"];
    spec.or_set("enableServiceLinks", true);
    if spec["terminationGracePeriodSeconds"].int() < 0 {
        spec.put("terminationGracePeriodSeconds", 1.into());
    }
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
    if spec.get("resources").is_some() {
        pod_level_resources(spec);
    }
    template(pod);
}

/// What the pod as a whole leaves unsaid comes from its containers, or else from its limits.
fn pod_level_resources(spec: &mut Value) {
    let (requests, limits) = resources::container_totals(spec);
    let own = &mut spec["resources"];
    if own.get("limits").or(own.get("requests")).is_none() {
        return;
    }
    for (name, total) in limits.iter().filter(|(name, _)| resources::is_huge_page(name)) {
        if own["requests"].get(name).is_none() {
            own["limits"].or_set(name, total.to_string());
        }
    }
    let Some(limits) = own.get("limits").cloned() else { return };
    for (name, total) in requests.iter().filter(|(name, _)| *name == "cpu" || *name == "memory") {
        own["requests"].or_set(name, total.to_string());
    }
    for (name, limit) in limits.entries().filter(|(name, _)| resources::is_pod_level(name)) {
        own["requests"].or_set(name, limit.clone());
    }
}

/// Init containers were once annotations, which old kubelets would still obey.
pub fn template(template: &mut Value) {
    if let Some(Value::Object(annotations)) = template["metadata"].get_mut("annotations") {
        annotations.retain(|key, _| {
            let name = key.strip_prefix("pod.alpha.kubernetes.io/").or(key.strip_prefix("pod.beta.kubernetes.io/"));
            !matches!(name, Some("init-containers" | "init-container-statuses"))
        });
    }
}

pub fn status(status: &mut Value) {
    lead_list(status, "podIP", "podIPs", Some("ip"));
    status.remove("extendedResourceClaimStatus");
    for list in STATUS_LISTS {
        status.items_mut(list).iter_mut().for_each(|container| drop(container.remove("allocatedResourcesStatus")));
    }
}

/// Drops the fields of the features that Kubernetes 1.34 has switched off.
fn drop_disabled(spec: &mut Value) {
    spec.remove("hostnameOverride");
    let images = spec["volumes"].items().iter().filter(|volume| volume.get("image").is_some());
    let images: HashSet<_> = images.map(|volume| volume["name"].clone()).collect();
    if let Some(Value::Array(volumes)) = spec.get_mut("volumes") {
        volumes.retain(|volume| volume.get("image").is_none());
        for projected in volumes.iter_mut().filter_map(|volume| volume.get_mut("projected")) {
            projected.items_mut("sources").iter_mut().for_each(|source| drop(source.remove("podCertificate")));
        }
    }
    for list in CONTAINER_LISTS {
        for container in spec.items_mut(list) {
            container.remove("restartPolicyRules");
            if list != "initContainers" || container["restartPolicy"] != "Always" {
                container.remove("restartPolicy");
            }
            if let Some(Value::Array(mounts)) = container.get_mut("volumeMounts") {
                mounts.retain(|mount| !images.contains(&mount["name"]));
            }
            let sources = container.items_mut("env").iter_mut().filter_map(|variable| variable.get_mut("valueFrom"));
            sources.for_each(|source| drop(source.remove("fileKeyRef")));
            let signal = container.get_mut("lifecycle").and_then(|lifecycle| lifecycle.remove("stopSignal"));
            if signal.is_some() && container["lifecycle"] == json!({}) {
                container.remove("lifecycle");
            }
        }
    }
}

pub fn spec(spec: &mut Value) {
    drop_disabled(spec);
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
    let is_latest = image::is_latest(container["image"].text());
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
