use coracle_api::json::Json;
use coracle_api::schedule::{Schedule, time_zone};
use serde_json::Value;

use super::job_spec;
use crate::columns::{self, Column};
use crate::rules::{self, cells};
use crate::{Field, Hooks};

/// Leaves room for the time that each Job's name ends in.
const MAX_NAME: usize = 52;

pub const HOOKS: Hooks = Hooks { generation: &["spec"], validate, columns: COLUMNS, ..Hooks::PLAIN };

pub fn defaults(spec: &mut Value) {
    spec.or_set("concurrencyPolicy", "Allow");
    spec.or_set("suspend", false);
    spec.or_set("successfulJobsHistoryLimit", 3);
    spec.or_set("failedJobsHistoryLimit", 1);
}

fn validate(cron_job: &Field) {
    let (name, spec) = (cron_job.at("metadata.name"), cron_job.at("spec"));
    if name.text().len() > MAX_NAME {
        name.invalid(format_args!("must be no more than {MAX_NAME} characters"));
    }
    rules::advise_label_as_name(cron_job);
    spec.at("schedule").check_needed(|text| text.parse::<Schedule>().err());
    if let Some(zone) = spec.given("timeZone").filter(|zone| zone.old != Some(zone.value)) {
        zone.check(|name| time_zone(name).err());
    }
    spec.at("concurrencyPolicy").one_of(&["Allow", "Forbid", "Replace"]);
    rules::none_negative(&spec, &["startingDeadlineSeconds", "successfulJobsHistoryLimit", "failedJobsHistoryLimit"]);
    let job = spec.at("jobTemplate.spec");
    job_spec::validate(&job);
    rules::when_given(&job, "selector", |selector| selector.invalid("`selector` will be auto-generated"));
    if job["manualSelector"].flag() {
        job.at("manualSelector").unsupported(&["nil", "false"]);
    }
}

fn containers(cron_job: &Value, field: &str) -> Value {
    columns::join_field(&cron_job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"], field).into()
}

const COLUMNS: &[Column] = &[
    columns::NAME,
    Column::text("Schedule", |it, _| it["spec"]["schedule"].clone()),
    Column::text("Timezone", |it, _| columns::or_none(it["spec"]["timeZone"].text())),
    cells::boolean("Suspend", |it, _| if it["spec"]["suspend"].flag() { "True" } else { "False" }.into()),
    Column::integer("Active", |it, _| it["status"]["active"].items().len().into()),
    Column::text("Last Schedule", |it, now| match &it["status"]["lastScheduleTime"] {
        Value::Null => "<none>".into(),
        time => columns::age(time, now).into(),
    }),
    columns::AGE,
    Column::text("Containers", |it, _| containers(it, "name")).wide(),
    Column::text("Images", |it, _| containers(it, "image")).wide(),
    Column::text("Selector", |it, _| columns::selector(&it["spec"]["jobTemplate"]["spec"]["selector"])).wide(),
];
