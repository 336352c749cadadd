//! The system namespaces and priority classes, and the objects through which others find and trust this server.

use coracle_api::json::Json;
use serde_json::{Value, json};

use super::Required;
use crate::access::authentication::legacy_token;
use crate::{Api, services};

pub fn required(api: &Api) -> Vec<Required> {
    let namespaces = ["default", "kube-system", "kube-public", "kube-node-lease"]
        .map(|name| Required::new("v1", "namespaces", json!({"metadata": {"name": name}})));
    let priorities = [
        ("system-cluster-critical", 2_000_000_000, "For pods that the cluster needs, on whichever node."),
        ("system-node-critical", 2_000_001_000, "For pods that their own node needs."),
    ];
    let priorities = priorities.map(|(name, value, description)| {
        let class = json!({"metadata": {"name": name}, "value": value, "description": description});
        Required::new("scheduling.k8s.io/v1", "priorityclasses", class)
    });
    let range = json!({"metadata": {"name": "kubernetes"}, "spec": {"cidrs": super::configured_ranges(api)}});
    let range = Required {
        condition: Some(
            json!({"type": "Ready", "status": "True", "message": "Kubernetes default Service CIDR is ready"}),
        ),
        ..Required::new("networking.k8s.io/v1", "servicecidrs", range)
    };
    namespaces
        .into_iter()
        .chain(priorities)
        .chain([range, extension_authentication(api), legacy_token_tracking()])
        .chain(own_service(api))
        .collect()
}

fn own_service(api: &Api) -> [Required; 3] {
    let (config, advertised) = (&api.config, api.advertised());
    let metadata = |labels: Value| json!({"name": "kubernetes", "namespace": "default", "labels": labels});
    let (live, ports) =
        (api.server_addresses(), json!([{"name": "https", "port": advertised.port(), "protocol": "TCP"}]));
    let addresses = if live.is_empty() { vec![advertised.ip()] } else { live.clone() };
    let each = |entry: fn(&std::net::IpAddr) -> Value| Value::from_iter(addresses.iter().map(entry));
    let service = json!({
        "metadata": metadata(json!({"component": "apiserver", "provider": "kubernetes"})),
        "spec": {"clusterIP": services::nth_address(config.service_ranges[0], 1), "ports": [{"name": "https", "port": 443, "targetPort": advertised.port()}]},
    });
    let endpoints = json!({
        "metadata": metadata(json!({"endpointslice.kubernetes.io/skip-mirror": "true"})),
        "subsets": [{"addresses": each(|address| json!({"ip": address})), "ports": ports}],
    });
    let slice = json!({
        "metadata": metadata(json!({"kubernetes.io/service-name": "kubernetes"})),
        "addressType": if advertised.is_ipv4() { "IPv4" } else { "IPv6" },
        "endpoints": each(|address| json!({"addresses": [address], "conditions": {"ready": true}})),
        "ports": ports,
    });
    let repair = |stored: &mut Value, required: &Value| {
        ["subsets", "endpoints", "ports"].into_iter().for_each(|field| stored.put(field, required[field].clone()));
    };
    let repair: fn(&mut Value, &Value) = if live.is_empty() { |_, _| {} } else { repair };
    [
        Required::new("v1", "services", service),
        Required { repair, ..Required::new("v1", "endpoints", endpoints) },
        Required { repair, ..Required::new("discovery.k8s.io/v1", "endpointslices", slice) },
    ]
}

/// Tells other servers, such as metrics-server or a scheduler, which certificates name users.
fn extension_authentication(api: &Api) -> Required {
    let list = |item: &str| json!([item]).to_string();
    let data = json!({
        "client-ca-file": api.authorities.client.certificate_pem,
        "requestheader-client-ca-file": api.authorities.front_proxy.certificate_pem,
        "requestheader-allowed-names": list("system:auth-proxy"),
        "requestheader-username-headers": list("X-Remote-User"),
        "requestheader-group-headers": list("X-Remote-Group"),
        "requestheader-extra-headers-prefix": list("X-Remote-Extra-"),
    });
    let map =
        json!({"metadata": {"name": "extension-apiserver-authentication", "namespace": "kube-system"}, "data": data});
    let repair = |stored: &mut Value, required: &Value| {
        // An immutable map refuses the repair, which would be tried for ever.
        if !stored["immutable"].flag() {
            stored.put("data", required["data"].clone());
        }
    };
    Required { repair, ..Required::new("v1", "configmaps", map) }
}

/// Says since when the use of token Secrets has been recorded on them.
fn legacy_token_tracking() -> Required {
    let metadata = json!({"name": "kube-apiserver-legacy-service-account-token-tracking", "namespace": "kube-system"});
    Required::new("v1", "configmaps", json!({"metadata": metadata, "data": {"since": legacy_token::today()}}))
}
