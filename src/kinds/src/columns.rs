//! The columns of `kubectl get`, and the formats that their cells share.

use coracle_api::LabelSelector;
use coracle_api::json::Json;
use coracle_api::time::{self, Timestamp};
use serde_json::Value;

pub struct Column {
    pub name: &'static str,
    /// An OpenAPI type.
    pub kind: &'static str,
    pub format: &'static str,
    /// Shown only with `-o wide`.
    pub wide: bool,
    pub cell: fn(object: &Value, now: Timestamp) -> Value,
}

impl Column {
    pub const fn text(name: &'static str, cell: fn(&Value, Timestamp) -> Value) -> Self {
        Self { name, kind: "string", format: "", wide: false, cell }
    }

    pub const fn integer(name: &'static str, cell: fn(&Value, Timestamp) -> Value) -> Self {
        Self { kind: "integer", ..Self::text(name, cell) }
    }

    pub const fn wide(self) -> Self {
        Self { wide: true, ..self }
    }
}

pub const NAME: Column =
    Column { format: "name", ..Column::text("Name", |object, _| object["metadata"]["name"].clone()) };
pub const AGE: Column = Column::text("Age", |object, now| age(&object["metadata"]["creationTimestamp"], now).into());
pub const CREATED_AT: Column =
    Column { kind: "date", ..Column::text("Created At", |object, _| object["metadata"]["creationTimestamp"].clone()) };

pub fn age(since: &Value, now: Timestamp) -> String {
    time::parse(since.text()).map_or("<unknown>".into(), |since| duration(now.duration_since(since).as_secs()))
}

/// Two or three significant digits: `90s`, `5m30s`, `47h`, `3d4h`.
pub fn duration(seconds: i64) -> String {
    const MINUTE: (i64, char) = (60, 'm');
    const HOUR: (i64, char) = (3600, 'h');
    const DAY: (i64, char) = (24 * 3600, 'd');
    const YEAR: (i64, char) = (365 * DAY.0, 'y');
    let (unit, finer) = match seconds {
        ..-1 => return "<invalid>".into(),
        -1..120 => return format!("{}s", seconds.max(0)),
        120..600 => (MINUTE, Some((1, 's'))),
        _ if seconds < 3 * HOUR.0 => (MINUTE, None),
        _ if seconds < 8 * HOUR.0 => (HOUR, Some(MINUTE)),
        _ if seconds < 2 * DAY.0 => (HOUR, None),
        _ if seconds < 8 * DAY.0 => (DAY, Some(HOUR)),
        _ if seconds < 2 * YEAR.0 => (DAY, None),
        _ if seconds < 8 * YEAR.0 => (YEAR, Some(DAY)),
        _ => (YEAR, None),
    };
    let rest = finer.map(|(size, symbol)| (seconds % unit.0 / size, symbol)).filter(|(count, _)| *count > 0);
    format!(
        "{}{}{}",
        seconds / unit.0,
        unit.1,
        rest.map_or(String::new(), |(count, symbol)| format!("{count}{symbol}"))
    )
}

pub fn or(text: impl AsRef<str>, fallback: &str) -> Value {
    if text.as_ref().is_empty() { fallback.into() } else { text.as_ref().into() }
}

pub fn or_none(text: impl AsRef<str>) -> Value {
    or(text, "<none>")
}

/// Joins with commas.
pub fn join(parts: impl IntoIterator<Item = impl Into<String>>) -> String {
    parts.into_iter().map(Into::into).collect::<Vec<_>>().join(",")
}

/// The field `name` of each item of `list`.
pub fn join_field(list: &Value, name: &str) -> String {
    join(list.items().iter().map(|item| item[name].text()))
}

/// The first three, and how many more there are.
pub fn abridge(parts: &[String]) -> String {
    match parts.split_at_checked(3) {
        Some((shown, more)) if !more.is_empty() => format!("{} + {} more...", shown.join(","), more.len()),
        _ => parts.join(","),
    }
}

pub fn labels(labels: &Value) -> Value {
    or_none(join(labels.entries().map(|(key, value)| format!("{key}={}", value.text()))))
}

pub fn selector(selector: &Value) -> Value {
    or_none(LabelSelector::from_json(selector).to_string())
}

#[cfg(test)]
mod tests {
    #[test]
    fn durations_lose_detail_as_they_grow() {
        let shown = [-5, -1, 119, 330, 600, 3 * 3600 + 60, 47 * 3600, 76 * 3600, 800 * 86400].map(super::duration);
        assert_eq!(shown, ["<invalid>", "0s", "119s", "5m30s", "10m", "3h1m", "47h", "3d4h", "2y70d"]);
    }
}
