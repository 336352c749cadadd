//! Small pieces of table cells.

use coracle_api::json::Json;
use coracle_api::time::Timestamp;
use serde_json::Value;

use crate::columns::Column;

pub const fn boolean(name: &'static str, cell: fn(&Value, Timestamp) -> Value) -> Column {
    Column { kind: "boolean", ..Column::text(name, cell) }
}

/// A string or number as text.
pub fn shown(value: &Value, absent: &str) -> String {
    match value {
        Value::Null => absent.into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Two fields of `parent`, joined by a slash.
pub fn pair(parent: &Value, [first, second]: [&str; 2], absent: &str) -> Value {
    if parent.is_null() { absent.into() } else { format!("{}/{}", parent[first].text(), parent[second].text()).into() }
}

/// `name.group`, or just the name in the core group.
pub fn in_group(name: &str, group: &str) -> String {
    if group.is_empty() { name.into() } else { format!("{name}.{group}") }
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    object["status"]["conditions"].items().iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}
