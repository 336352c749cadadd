//! YAML 1.1 as Kubernetes reads it: `yes` is true and `0644` is octal.

use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

use crate::schema::MAX_DEPTH;

/// How many parser events aliases may replay, which bounds what a small document expands to.
const MAX_ALIAS_EXPANSION: usize = 200_000;

pub fn decode(bytes: &[u8]) -> Result<Value, String> {
    // Most YAML that reaches the API is JSON, whose parser is much faster.
    if let Ok(value) = serde_json::from_slice(bytes) {
        return Ok(value);
    }
    parse(bytes, DuplicateKeyPolicy::LastWins).map_err(|error| format!("error converting YAML to JSON: {error}"))
}

pub(super) fn repeated_key(bytes: &[u8]) -> Option<String> {
    Some(match parse(bytes, DuplicateKeyPolicy::Error).err()? {
        serde_saphyr::Error::DuplicateMappingKey { key: Some(key), location } => {
            format!("line {}: key {key:?} already set in map", location.line())
        }
        other => format!("key already set in map: {other}"),
    })
}

fn parse(bytes: &[u8], duplicate_keys: DuplicateKeyPolicy) -> Result<Value, serde_saphyr::Error> {
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        duplicate_keys: duplicate_keys,
        with_snippet: false,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIAS_EXPANSION },
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_total_scalar_bytes: 4 * super::MAX_BODY,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_slice_with_options(bytes, options)
}

pub fn encode(value: &Value) -> String {
    // JSON is YAML too, should the emitter refuse a value.
    serde_saphyr::to_string(value).unwrap_or_else(|_| value.to_string())
}
