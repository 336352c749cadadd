//! JSON, YAML and protobuf, to and from JSON values.

mod duplicates;
pub mod protobuf;
#[cfg(test)]
mod tests;
pub mod wire;
pub mod yaml;

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use serde_json::Value;

use crate::schema::Type;

/// The largest request body.
pub const MAX_BODY: usize = 3 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Json,
    Yaml,
    Protobuf,
}

impl Encoding {
    pub fn from_media_type(media_type: &str) -> Option<Self> {
        [Self::Json, Self::Yaml, Self::Protobuf].into_iter().find(|encoding| encoding.media_type() == media_type)
    }

    pub fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Yaml => "application/yaml",
            Self::Protobuf => "application/vnd.kubernetes.protobuf",
        }
    }

    /// A complaint for each key that a document, which decodes, repeats.
    pub fn repeated_keys(self, bytes: &[u8]) -> Vec<String> {
        match self {
            Self::Yaml if !bytes.starts_with(b"{") => Vec::from_iter(yaml::repeated_key(bytes)),
            Self::Json | Self::Yaml => {
                duplicates::in_json(bytes).iter().map(|path| format!("duplicate field {path:?}")).collect()
            }
            Self::Protobuf => Vec::new(),
        }
    }

    /// Only protobuf needs the schema.
    pub fn decode(self, bytes: &[u8], schema: Option<&Type>) -> Result<Value, String> {
        match (self, schema) {
            (Self::Json, _) => serde_json::from_slice(bytes).map_err(|error| format!("the body is not JSON: {error}")),
            (Self::Yaml, _) => yaml::decode(bytes),
            (Self::Protobuf, Some(schema)) => protobuf::decode(bytes, schema),
            (Self::Protobuf, None) => Err("this kind has no protobuf form; send JSON".into()),
        }
    }
}

/// Decodes as Go does, which ignores stray bits in the last character.
pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
    );
    LENIENT.decode(text).ok()
}
