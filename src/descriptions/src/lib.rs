//! What `kubectl explain` says about the built-in types. The texts are those of the `k8s-openapi` crate.

use std::collections::HashMap;
use std::io::Read;

const PACKED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptions.deflate"));

/// Takes about a megabyte, so keep it only while a document is being made.
pub struct Descriptions(HashMap<String, String>);

impl Descriptions {
    pub fn unpack() -> Self {
        let mut json = Vec::new();
        flate2::read::DeflateDecoder::new(PACKED).read_to_end(&mut json).expect("the build script's own output");
        Self(serde_json::from_slice(&json).expect("the build script's own output"))
    }

    /// `definition` is an OpenAPI name, such as `io.k8s.api.core.v1.Pod`.
    pub fn of_type(&self, definition: &str) -> Option<&str> {
        self.0.get(definition).map(String::as_str)
    }

    pub fn of_field(&self, definition: &str, field: &str) -> Option<&str> {
        self.of_type(&format!("{definition}/{field}"))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn types_that_kinds_refer_to_are_described() {
        let texts = super::Descriptions::unpack();
        assert!(texts.of_type("io.k8s.api.core.v1.Probe").unwrap().contains("health check"));
        assert!(texts.of_field("io.k8s.api.core.v1.Container", "image").unwrap().contains("image"));
        assert_eq!(texts.of_field("io.k8s.api.core.v1.Container", "colour"), None);
    }
}
