//! Custom resources, webhooks, policies and aggregated APIs.

mod aggregation;
mod definitions;
mod helm;
mod policies;
mod webhooks;

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use base64::prelude::*;
use serde_json::{Value, json};

use crate::support::{Background, Cluster, Outcome, run};

const WIDGETS: &str = include_str!("widgets.yaml");

fn define(cluster: &Cluster, definition: &str) {
    cluster.apply(definition);
    cluster.kubectl("wait --for=condition=Established crd/widgets.example.com --timeout=100s");
}

fn widget(name: &str, spec: &Value) -> String {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}, "spec": spec}).to_string()
}

fn merge(cluster: &Cluster, what: &str, patch: &Value) -> Outcome {
    cluster.try_kubectl(&format!("patch {what} --type=merge --patch-file=/dev/stdin"), &patch.to_string())
}

/// `server.py` behind the Service `default/far`. Its certificate is its own authority, as `openssl req` makes them.
struct Server {
    _process: Background,
    bundle: String,
}

impl Server {
    fn start(cluster: &Cluster) -> Self {
        let files = ["far.crt", "far.key", "proxy.crt"].map(|name| cluster.scratch(name));
        let request =
            "req -x509 -nodes -newkey rsa:2048 -subj /CN=far -addext subjectAltName=DNS:far.default.svc,IP:127.0.0.1";
        run(
            Command::new("openssl").args(request.split(' ')).arg("-out").arg(&files[0]).arg("-keyout").arg(&files[1]),
            b"",
        )
        .ok();
        let published = cluster.get("configmap -n kube-system extension-apiserver-authentication");
        std::fs::write(&files[2], published["data"]["requestheader-client-ca-file"].as_str().unwrap()).unwrap();
        let mut command = cluster.command("python3");
        command.args(["-B", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/extensions/server.py")]).args(&files);
        let mut process = Background(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        assert_eq!(BufReader::new(process.0.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "listening");
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "far"}, "spec": {"ports": [{"port": 443}]}});
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"name": "far", "labels": {"kubernetes.io/service-name": "far"}},
            "ports": [{"port": 8443}], "endpoints": [{"addresses": [Cluster::NODE_ADDRESS]}],
        });
        cluster.apply(&format!("{service}\n---\n{slice}"));
        Self { _process: process, bundle: BASE64_STANDARD.encode(std::fs::read(&files[0]).unwrap()) }
    }

    fn client_config(&self, path: &str) -> Value {
        json!({"caBundle": self.bundle, "service": {"namespace": "default", "name": "far", "path": path}})
    }
}
