//! What agents and servers say to each other beside the Kubernetes API. Both may be of different releases, so fields
//! are only ever added, with defaults.

use std::collections::BTreeMap;
use std::net::IpAddr;

use coracle_api::Labels;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The server's authority, for anyone.
pub const AUTHORITY: &str = "/cacerts";
pub const PREFIX: &str = "/v1-coracle/";
pub const JOIN: &str = "/v1-coracle/join";
pub const TUNNEL: &str = "/v1-coracle/tunnel";
pub const LAST_CHANGES: &str = "/v1-coracle/last-changes";
/// Followed by one of [`VIEWS`]. With `?after=REVISION` it is a watch.
pub const VIEW: &str = "/v1-coracle/view/";
/// What the pod network needs to know of the whole cluster. Of pods and nodes a view shows only that much.
pub const VIEWS: [&str; 6] = [
    "endpointslices.discovery.k8s.io",
    "namespaces",
    "networkpolicies.networking.k8s.io",
    "nodes",
    "pods",
    "servicecidrs.networking.k8s.io",
];

pub const TUNNEL_PROTOCOL: &str = "coracle-tunnel/1";
pub const INSTANCE_HEADER: &str = "x-coracle-instance";
pub const PASSWORD_HEADER: &str = "x-coracle-password";

/// An agent sends this each time that it connects.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Application {
    pub name: String,
    /// Made by the node and kept on its disk. The first join binds the name to it, and later ones need no token.
    pub password: String,
    pub token: String,
    /// Differs for each run of the agent.
    pub instance: String,
    pub boot_id: String,
    /// DER, in base64.
    pub public_key: String,
    pub addresses: Vec<IpAddr>,
    pub labels: Labels,
    pub taints: Vec<Value>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Admission {
    pub client_certificate: String,
    pub serving_certificate: String,
    /// The answering server's URL among the `kubernetes` endpoints.
    pub advertised: String,
    pub cluster: Cluster,
}

/// What an agent needs in order to run, even when no server answers.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cluster {
    pub server_authority: String,
    pub client_authority: String,
    /// The options that all nodes share, by the name of their flag.
    pub options: BTreeMap<String, Vec<String>>,
    /// The node's own.
    pub pod_ranges: Vec<String>,
}
