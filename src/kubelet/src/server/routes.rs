//! What each path of the kubelet's API gives.

use std::sync::Arc;

use axum::http::request::Parts;
use axum::http::{Method, Uri, header};
use axum::response::{IntoResponse, Response};
use coracle_api::Status;
use serde_json::{Value, json};

use super::stats::{metrics, summary};
use super::{containers, node_logs};
use crate::node_api::failure;
use crate::{Config, Kubelet};

/// As they were sent. Both permissions and routes go by these, so the two cannot disagree.
pub fn segments(uri: &Uri) -> Vec<&str> {
    uri.path().trim_matches('/').split('/').collect()
}

pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn all(&self, name: &str) -> Vec<&str> {
        self.0.iter().filter(|(own, _)| own == name).map(|(_, value)| value.as_str()).collect()
    }

    pub fn first(&self, name: &str) -> Option<&str> {
        self.all(name).first().copied()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.first(name).is_some_and(|value| value == "1" || value.eq_ignore_ascii_case("true"))
    }
}

pub async fn answer(kubelet: &Arc<Kubelet>, head: Parts) -> Result<Response, Status> {
    let uri = head.uri.clone();
    let query = Query(form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect());
    let (reads, may_stream) =
        (matches!(head.method, Method::GET | Method::HEAD), matches!(head.method, Method::GET | Method::POST));
    match segments(&uri)[..] {
        [action @ ("exec" | "attach"), ref pod @ .., container] if may_stream => {
            containers::command(kubelet, head, &query, pod, container, action == "exec").await
        }
        ["portForward", ref pod @ ..] if may_stream => containers::port_forward(kubelet, head, &query, pod).await,
        _ if !reads => Err(Status::method_not_allowed()),
        ["containerLogs", ref pod @ .., container] => containers::logs(kubelet, head, &query, pod, container).await,
        ["healthz"] | ["healthz", "ping" | "log" | "syncloop"] => health(kubelet),
        ["pods"] => {
            let items: Vec<_> = kubelet.pods().iter().map(|pod| pod.object.value()).collect();
            Ok(json(&json!({"kind": "PodList", "apiVersion": "v1", "metadata": {}, "items": items})))
        }
        ["configz"] => Ok(json(&json!({"kubeletconfig": configuration(&kubelet.config)}))),
        ["stats", "summary"] => {
            Ok(json(&summary::summary(kubelet, query.flag("only_cpu_and_memory")).await.map_err(failure)?))
        }
        ["metrics"] => {
            let kubelet = kubelet.clone();
            tokio::task::spawn_blocking(move || metrics::own(&kubelet)).await.map(samples).map_err(Status::internal)
        }
        ["metrics", "resource"] => metrics::resource(kubelet).await.map(samples).map_err(failure),
        ["metrics", "cadvisor"] => metrics::cadvisor(kubelet).await.map(samples).map_err(failure),
        ["logs", ref path @ ..] => node_logs::serve(&kubelet.config.log_root, path, &query).await,
        _ => Err(Status::no_such_path()),
    }
}

fn json(value: &Value) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], value.to_string()).into_response()
}

fn samples(text: String) -> Response {
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response()
}

/// The part of a KubeletConfiguration that has a meaning here.
fn configuration(config: &Config) -> Value {
    let settings = &config.settings;
    json!({
        "port": settings.port, "clusterDomain": config.cluster_domain, "clusterDNS": [config.cluster_dns],
        "authentication": {"anonymous": {"enabled": false}, "webhook": {"enabled": true}},
        "authorization": {"mode": "Webhook"},
        "resolvConf": config.resolv_conf.to_string_lossy(), "staticPodPath": settings.manifest_folder.to_string_lossy(),
        "maxPods": settings.max_pods, "podPidsLimit": settings.pod_max_pids.unwrap_or(-1), "cgroupDriver": settings.cgroup_driver.name(),
        "imageGCHighThresholdPercent": settings.image_gc_high_threshold,
        "imageGCLowThresholdPercent": settings.image_gc_low_threshold, "serializeImagePulls": false,
        "containerLogMaxSize": settings.log_rotation.max_bytes.to_string(),
        "containerLogMaxFiles": settings.log_rotation.max_files,
        "allowedUnsafeSysctls": settings.allowed_unsafe_sysctls, "cpuManagerPolicy": if settings.pinning.is_some() { "static" } else { "none" },
        "seccompDefault": settings.seccomp_default,
    })
}

fn health(kubelet: &Kubelet) -> Result<Response, Status> {
    match kubelet.tasks.health().remove("kubelet").flatten() {
        Some(problem) => Err(Status::internal(problem)),
        None => Ok("ok".into_response()),
    }
}
