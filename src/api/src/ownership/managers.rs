//! `metadata.managedFields`, read and written.

use serde_json::{Value, json};

use super::set::FieldSet;
use crate::json::Json;

/// Beyond this many, the oldest updaters are folded into one.
const MAX_UPDATERS: usize = 10;
const ANCIENT: &str = "ancient-changes";

/// One manager's fields. An applier is the same in every version; an updater is not.
#[derive(Clone, Default)]
pub struct Entry {
    pub manager: String,
    pub applies: bool,
    pub api_version: String,
    pub subresource: String,
    pub time: Option<String>,
    pub fields: FieldSet,
}

impl Entry {
    pub fn is_same_manager(&self, other: &Self) -> bool {
        (&self.manager, self.applies, &self.subresource) == (&other.manager, other.applies, &other.subresource)
            && (self.applies || self.api_version == other.api_version)
    }

    /// As a conflict names it.
    pub fn describe(&self) -> String {
        let subresource = if self.subresource.is_empty() {
            String::new()
        } else {
            format!(" with subresource {:?}", self.subresource)
        };
        let version = if self.applies { String::new() } else { format!(" using {}", self.api_version) };
        format!("{:?}{subresource}{version}", self.manager)
    }
}

/// `None` if an entry is malformed.
pub fn read(object: &Value) -> Option<Vec<Entry>> {
    let parse = |entry: &Value| {
        let is_sound = matches!(entry["operation"].text(), "Apply" | "Update") && entry["fieldsType"] == "FieldsV1";
        Some(Entry {
            manager: entry["manager"].text().into(),
            applies: entry["operation"] == "Apply",
            api_version: entry["apiVersion"].as_str().filter(|_| is_sound)?.into(),
            subresource: entry["subresource"].text().into(),
            time: entry["time"].as_str().map(Into::into),
            fields: entry.get("fieldsV1").map_or(Some(FieldSet::default()), FieldSet::parse)?,
        })
    };
    object["metadata"]["managedFields"].items().iter().map(parse).collect()
}

pub fn write(object: &mut Value, mut entries: Vec<Entry>) {
    let sort = |entries: &mut Vec<Entry>| {
        entries.sort_by_cached_key(|it| {
            (!it.applies, it.time.clone(), it.manager.clone(), it.api_version.clone(), it.subresource.clone())
        });
    };
    entries.retain(|entry| !entry.fields.is_empty());
    sort(&mut entries);
    let oldest = entries.partition_point(|entry| entry.applies);
    while entries.len() - oldest > MAX_UPDATERS {
        let (next, ancient) = (entries.remove(oldest + 1), &mut entries[oldest]);
        ancient.fields.add(next.fields);
        (ancient.manager, ancient.subresource, ancient.time) = (ANCIENT.into(), String::new(), next.time);
    }
    let encode = |entry: Entry| {
        let mut encoded =
            json!({"operation": if entry.applies { "Apply" } else { "Update" }, "fieldsType": "FieldsV1"});
        let texts = [
            ("manager", entry.manager),
            ("apiVersion", entry.api_version),
            ("subresource", entry.subresource),
            ("time", entry.time.unwrap_or_default()),
        ];
        texts.into_iter().filter(|(_, text)| !text.is_empty()).for_each(|(name, text)| encoded.put(name, text.into()));
        encoded.put("fieldsV1", entry.fields.to_json());
        encoded
    };
    let encoded = (!entries.is_empty()).then(|| entries.into_iter().map(encode).collect::<Value>());
    object["metadata"].put("managedFields", encoded.unwrap_or_default());
}
