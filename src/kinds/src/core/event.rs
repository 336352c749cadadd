use coracle_api::json::Json;
use coracle_api::names;
use coracle_api::time::Timestamp;
use serde_json::Value;

use crate::columns::{self, Column};
use crate::{Field, Hooks};

pub const HOOKS: Hooks = Hooks {
    name: names::path_segment,
    create_on_update: true,
    validate: |event| validate(|name| event.at(name)),
    columns: COLUMNS,
    ..Hooks::PLAIN
};

/// The rules of both API groups. `field` finds a field by its name in the core group.
pub fn validate<'a>(field: impl Fn(&str) -> Field<'a>) {
    let (home, subject) = (field("metadata.namespace").text(), field("involvedObject").at("namespace"));
    let is_modern = !field("eventTime").is_null();
    let is_at_home = match subject.text() {
        "" => home == "default" || (is_modern && home == "kube-system"),
        namespace => is_modern || namespace == home,
    };
    if !is_at_home {
        subject.invalid("does not match event.namespace");
    }
    if !is_modern {
        return;
    }
    field("reportingComponent").need();
    field("reportingComponent").check(names::qualified_name);
    for (name, limit) in [("reportingInstance", 128), ("action", 128), ("reason", 128), ("message", 1024)] {
        if name != "message" {
            field(name).need();
        }
        field(name).check(|text| (text.len() > limit).then(|| format!("can have at most {limit} characters")));
    }
}

/// A field of an Event of either API group, by its name in the core group.
fn part<'a>(event: &'a Value, name: &str) -> &'a Value {
    let renamed = crate::events::RENAMED.iter().find(|(_, stored)| *stored == name);
    renamed.and_then(|(own, _)| event.get(own)).unwrap_or(&event[name])
}

const COLUMNS: &[Column] = &[
    Column::text("Last Seen", |event, now| {
        if let Some(series) = event.get("series") {
            return first_age(&[&series["lastObservedTime"]], now);
        }
        first_age(&[part(event, "lastTimestamp"), part(event, "firstTimestamp"), &event["eventTime"]], now)
    }),
    Column::text("Type", |event, _| event["type"].text().into()),
    Column::text("Reason", |event, _| event["reason"].text().into()),
    Column::text("Object", |event, _| {
        let about = part(event, "involvedObject");
        format!("{}/{}", about["kind"].text().to_lowercase(), about["name"].text()).trim_end_matches('/').into()
    }),
    Column::text("Subobject", |event, _| part(event, "involvedObject")["fieldPath"].text().into()).wide(),
    Column::text("Source", |event, _| {
        let either = |old: &str, new: &str| part(event, "source")[old].as_str().unwrap_or(part(event, new).text());
        format!("{}, {}", either("component", "reportingComponent"), either("host", "reportingInstance"))
            .trim_end_matches(", ")
            .into()
    })
    .wide(),
    Column::text("Message", |event, _| part(event, "message").text().trim().into()),
    Column::text("First Seen", |event, now| first_age(&[part(event, "firstTimestamp"), &event["eventTime"]], now))
        .wide(),
    Column::text("Count", |event, _| {
        event["series"]["count"].as_i64().or(part(event, "count").as_i64()).unwrap_or(1).into()
    })
    .wide(),
    columns::NAME.wide(),
];

fn first_age(times: &[&Value], now: Timestamp) -> Value {
    columns::age(times.iter().find(|time| !time.is_null()).unwrap_or(&&Value::Null), now).into()
}
