//! Turns KubeletConfiguration files into the `NAME=VALUE` settings that they stand for.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use coracle_api::json::Json;
use serde_json::Value;

use super::file;

/// Fields whose flag is not simply their name with dashes.
const RENAMED: [(&str, &str); 16] = [
    ("authentication-anonymous-enabled", "anonymous-auth"),
    ("authentication-webhook-enabled", "authentication-token-webhook"),
    ("cluster-d-n-s", "cluster-dns"),
    ("cpu-c-f-s-quota", "cpu-cfs-quota"),
    ("event-record-q-p-s", "event-qps"),
    ("image-g-c-high-threshold-percent", "image-gc-high-threshold"),
    ("image-g-c-low-threshold-percent", "image-gc-low-threshold"),
    ("image-maximum-g-c-age", "image-maximum-gc-age"),
    ("image-minimum-g-c-age", "image-minimum-gc-age"),
    ("kube-a-p-i-burst", "kube-api-burst"),
    ("kube-a-p-i-q-p-s", "kube-api-qps"),
    ("pod-pids-limit", "pod-max-pids"),
    ("registry-pull-q-p-s", "registry-qps"),
    ("reserved-system-c-p-us", "reserved-cpus"),
    ("static-pod-path", "pod-manifest-path"),
    ("static-pod-u-r-l", "manifest-url"),
];
const NESTED: [&str; 5] =
    ["authentication", "authentication-anonymous", "authentication-webhook", "authorization", "logging"];

/// Replaces `config` and `config-dir` by what their files say. Other settings win over files, as upstream.
pub fn expand(settings: &[String], usual_folder: &Path) -> anyhow::Result<Vec<String>> {
    let (mut main, mut folder, mut others) = (None, usual_folder.to_owned(), Vec::new());
    for setting in settings {
        match setting.trim_start_matches('-').split_once('=') {
            Some(("config", path)) => main = Some(PathBuf::from(path)),
            Some(("config-dir", path)) => folder = path.into(),
            _ => others.push(setting.clone()),
        }
    }
    ensure!(
        folder == usual_folder || folder.is_dir(),
        "--kubelet-arg config-dir: {} is not a folder",
        folder.display()
    );
    // Someone who may not look into the data folder starts no server there either.
    let drop_ins = if folder.is_dir() { file::drop_ins(&folder, &[".conf"])? } else { Vec::new() };
    let mut merged = Value::Null;
    for path in main.into_iter().chain(drop_ins) {
        merge(&mut merged, read(&path).with_context(|| format!("the kubelet's configuration {}", path.display()))?);
    }
    let mut expanded = Vec::new();
    flatten("", &merged, &mut expanded);
    Ok([expanded, others].concat())
}

fn read(path: &Path) -> anyhow::Result<Value> {
    let mut value = coracle_api::codec::yaml::decode(file::read_text(path)?.as_bytes()).map_err(anyhow::Error::msg)?;
    ensure!(value["kind"] == "KubeletConfiguration", "it must have `kind: KubeletConfiguration`");
    ["kind", "apiVersion"].into_iter().for_each(|field| value.put(field, Value::Null));
    Ok(value)
}

fn merge(base: &mut Value, later: Value) {
    match later {
        Value::Object(fields) if base.is_object() => {
            fields.into_iter().for_each(|(name, own)| merge(&mut base[name], own))
        }
        other => *base = other,
    }
}

fn flatten(prefix: &str, object: &Value, out: &mut Vec<String>) {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    for (field, value) in object.entries().filter(|(_, value)| !value.is_null()) {
        let dashed = field.chars().flat_map(|it| it.is_uppercase().then_some('-').into_iter().chain(it.to_lowercase()));
        let name = String::from_iter(prefix.chars().chain(dashed));
        let name = RENAMED.iter().find(|(own, _)| *own == name).map_or(&*name, |(_, flag)| flag);
        let sign = if ["eviction-hard", "eviction-soft"].contains(&name) { '<' } else { '=' };
        let parts = match value {
            Value::Object(_) if NESTED.contains(&name) => {
                flatten(&format!("{name}-"), value, out);
                continue;
            }
            Value::Object(fields) => fields.iter().map(|(key, own)| format!("{key}{sign}{}", text(own))).collect(),
            Value::Array(items) => items.iter().map(text).collect(),
            scalar => vec![text(scalar)],
        };
        out.push(format!("{name}={}", parts.join(",")));
    }
}
