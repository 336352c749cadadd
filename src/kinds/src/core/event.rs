use coracle_api::json::Json;
use coracle_api::names;
use coracle_api::time::Timestamp;
use serde_json::Value;

use crate::Hooks;
use crate::columns::{self, Column};

pub const HOOKS: Hooks = Hooks { name: names::path_segment, create_on_update: true, columns: COLUMNS, ..Hooks::PLAIN };

const COLUMNS: &[Column] = &[
    Column::text("Last Seen", |event, now| {
        first_age(
            &[
                &event["series"]["lastObservedTime"],
                &event["lastTimestamp"],
                &event["firstTimestamp"],
                &event["eventTime"],
            ],
            now,
        )
    }),
    Column::text("Type", |event, _| event["type"].text().into()),
    Column::text("Reason", |event, _| event["reason"].text().into()),
    Column::text("Object", |event, _| {
        let about = &event["involvedObject"];
        format!("{}/{}", about["kind"].text().to_lowercase(), about["name"].text()).trim_end_matches('/').into()
    }),
    Column::text("Subobject", |event, _| event["involvedObject"]["fieldPath"].text().into()).wide(),
    Column::text("Source", |event, _| {
        let either = |old: &str, new: &str| event["source"][old].as_str().unwrap_or(event[new].text());
        format!("{}, {}", either("component", "reportingComponent"), either("host", "reportingInstance"))
            .trim_end_matches(", ")
            .into()
    })
    .wide(),
    Column::text("Message", |event, _| event["message"].text().trim().into()),
    Column::text("First Seen", |event, now| first_age(&[&event["firstTimestamp"], &event["eventTime"]], now)).wide(),
    Column::text("Count", |event, _| event["series"]["count"].as_i64().or(event["count"].as_i64()).unwrap_or(1).into())
        .wide(),
    columns::NAME.wide(),
];

fn first_age(times: &[&Value], now: Timestamp) -> Value {
    columns::age(times.iter().find(|time| !time.is_null()).unwrap_or(&&Value::Null), now).into()
}
