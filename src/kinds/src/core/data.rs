//! ConfigMaps and Secrets.

use base64::prelude::*;
use coracle_api::codec::decode_base64;
use coracle_api::json::Json;
use coracle_api::names;
use serde_json::Value;

use crate::columns::{self, Column};
use crate::metadata::check_text;
use crate::{Field, Hooks};

const MAX_BYTES: usize = 1 << 20;

const COUNT: Column =
    Column::text("Data", |it, _| (it["data"].entries().count() + it["binaryData"].entries().count()).into());

pub const CONFIG_MAP: Hooks =
    Hooks { validate: validate_config_map, columns: &[columns::NAME, COUNT, columns::AGE], ..Hooks::PLAIN };

pub const SECRET: Hooks = Hooks {
    validate: validate_secret,
    columns: &[columns::NAME, Column::text("Type", |it, _| it["type"].clone()), COUNT, columns::AGE],
    ..Hooks::PLAIN
};

pub fn secret_defaults(secret: &mut Value) {
    secret.or_set("type", "Opaque");
    for (key, text) in secret.remove("stringData").unwrap_or_default().entries() {
        secret["data"].put(key, BASE64_STANDARD.encode(text.text()).into());
    }
}

/// Checks the keys, and returns the size of the values.
fn entries(map: &Field, encoded: bool) -> usize {
    map.each_entry().for_each(|(key, entry)| check_text(&entry, key, names::config_key));
    let size = |text: &str| if encoded { text.trim_end_matches('=').len() * 3 / 4 } else { text.len() };
    map.entries().map(|(_, value)| size(value.text())).sum()
}

fn frozen(object: &Field, fields: &[&str]) {
    if object.before()["immutable"].flag() {
        for field in fields.iter().map(|name| object.at(name)).filter(Field::changed) {
            field.forbidden("field is immutable when `immutable` is set");
        }
    }
}

fn validate_config_map(map: &Field) {
    let (texts, binaries) = (map.at("data"), map.at("binaryData"));
    frozen(map, &["immutable", "data", "binaryData"]);
    if entries(&texts, false) + entries(&binaries, true) > MAX_BYTES {
        map.reported_as("[]").too_long(MAX_BYTES);
    }
    for (key, entry) in texts.each_entry().filter(|(key, _)| binaries.get(key).is_some()) {
        entry.with_value(&key.into()).invalid("duplicate of key present in binaryData");
    }
}

fn validate_secret(secret: &Field) {
    let data = secret.at("data");
    secret.at("type").immutable();
    frozen(secret, &["immutable", "data"]);
    if entries(&data, true) > MAX_BYTES {
        data.too_long(MAX_BYTES);
    }
    let lacks = |key: &&str| data.get(key).is_none();
    let need_keys = |keys: &[&str]| keys.iter().copied().filter(lacks).for_each(|key| data.key(key).required(""));
    match secret["type"].text().strip_prefix("kubernetes.io/").unwrap_or_default() {
        "service-account-token" => {
            _ = secret.at("metadata.annotations").key("kubernetes.io/service-account.name").need()
        }
        kind @ ("dockercfg" | "dockerconfigjson") => {
            let entry = data.key(&format!(".{kind}"));
            match serde_json::from_slice(&decode_base64(entry.text()).unwrap_or_default()) {
                _ if entry.is_null() => entry.required(""),
                Ok(Value::Object(_) | Value::Null) => {}
                _ => entry.with_value(&"<secret contents redacted>".into()).invalid("must be a JSON object"),
            }
        }
        "basic-auth" if ["username", "password"].iter().all(lacks) => need_keys(&["username", "password"]),
        "ssh-auth" => _ = data.key("ssh-privatekey").need(),
        "tls" => {
            need_keys(&["tls.crt", "tls.key"]);
            for (key, label) in [("tls.crt", "CERTIFICATE-----"), ("tls.key", "PRIVATE KEY-----")] {
                if !String::from_utf8_lossy(&decode_base64(data[key].text()).unwrap_or_default()).contains(label) {
                    data.key(key).warn("failed to find any PEM data");
                }
            }
        }
        _ => {}
    }
}
