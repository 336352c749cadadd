//! Chooses the form of an answer from the `Accept` header.

use coracle_api::Status;
use coracle_api::codec::Encoding;

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Whole,
    Metadata,
    Table,
}

#[derive(Clone, Copy)]
pub struct Format {
    pub encoding: Encoding,
    pub form: Form,
    /// Of `meta.k8s.io`, for the other forms.
    pub meta_version: &'static str,
}

/// `has_protobuf` is whether the kind itself has a protobuf form; its metadata always has.
pub fn format(accept: &str, has_protobuf: bool, has_table: bool) -> Result<Format, Status> {
    let offer = |range: &str| {
        let mut parts = range.split(';').map(str::trim);
        let encoding = match parts.next()? {
            "" | "*/*" | "application/*" => Encoding::Json,
            media_type => Encoding::from_media_type(media_type)?,
        };
        let parameter = |name: &str| parts.clone().find_map(|part| part.strip_prefix(name)?.strip_prefix('='));
        let meta_version = if parameter("v") == Some("v1beta1") { "meta.k8s.io/v1beta1" } else { "meta.k8s.io/v1" };
        let form = match (parameter("as"), parameter("g"), parameter("v")) {
            (None, ..) if has_protobuf || encoding != Encoding::Protobuf => Form::Whole,
            (Some("Table"), Some("meta.k8s.io"), Some("v1" | "v1beta1"))
                if has_table && encoding != Encoding::Protobuf =>
            {
                Form::Table
            }
            (
                Some("PartialObjectMetadata" | "PartialObjectMetadataList"),
                Some("meta.k8s.io"),
                Some("v1" | "v1beta1"),
            ) => Form::Metadata,
            _ => return None,
        };
        let quality = parameter("q").and_then(|quality| quality.parse().ok()).unwrap_or(1.0_f32);
        Some((quality, Format { encoding, form, meta_version }))
    };
    let best = accept.split(',').filter_map(offer).reduce(|best, next| if next.0 > best.0 { next } else { best });
    best.map(|(_, format)| format).ok_or_else(|| {
        let message = "only the following media types are accepted: application/json, application/yaml, application/vnd.kubernetes.protobuf";
        Status::new(406, "NotAcceptable", message)
    })
}

pub fn unsupported_media_type(accepted: &[&str]) -> Status {
    let message = format!(
        "the body of the request was in an unknown format - accepted media types include: {}",
        accepted.join(", ")
    );
    Status::new(415, "UnsupportedMediaType", message)
}
