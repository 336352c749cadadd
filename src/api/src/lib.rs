//! Kubernetes' data: its types, its schema and its encodings. Nothing here does I/O.

pub mod access;
pub mod codec;
#[cfg(test)]
mod fuzz;
pub mod image_name;
pub mod json;
pub mod names;
mod object;
pub mod ownership;
pub mod patch;
pub mod placement;
pub mod pod;
mod quantity;
pub mod quota;
mod resource;
pub mod schedule;
pub mod schema;
mod selector;
mod status;
pub mod time;
mod typed;
mod user;
pub mod volume;

pub use k8s_openapi::ByteString;
pub use k8s_openapi::api as types;
pub use k8s_openapi::apimachinery::pkg::api::resource::Quantity as QuantityText;
pub use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
pub use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
pub use object::{Change, Draft, Key, Labels, Meta, Object, Owner, Revision};
pub use quantity::{Quantity, QuantityError};
pub use resource::{Resource, Subresource};
pub use selector::{FieldSelector, Filter, LabelSelector};
pub use status::{Cause, Status};
pub use typed::{Typed, View};
pub use user::User;

/// The release whose API is served.
pub const KUBERNETES_VERSION: &str = "v1.34.3";

/// What `kubectl version` and a Node's status show.
pub fn full_version() -> String {
    format!("{KUBERNETES_VERSION}+coracle.{}", env!("CARGO_PKG_VERSION"))
}

/// This machine's architecture, as Go and OCI name it.
pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}
