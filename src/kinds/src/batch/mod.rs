mod cron_job;
mod indexes;
mod job;
mod job_spec;
mod job_status;

use crate::{Group, rules};

pub const GROUP: Group = Group {
    name: "batch",
    kinds: &[("v1/cronjobs", &cron_job::HOOKS), ("v1/jobs", &job::HOOKS)],
    defaults: &[
        ("batch.v1.CronJobSpec", cron_job::defaults),
        ("batch.v1.Job", job::defaults),
        ("batch.v1.PodFailurePolicyOnPodConditionsPattern", |pattern| rules::fill_zero(pattern, "status", "True")),
    ],
};
