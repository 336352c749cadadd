use coracle_api::access::OrEmpty;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::apps::v1::{Deployment, DeploymentCondition, DeploymentStatus};

use super::sets::{REVISION, Rollout, size};

const COMPLETE: &str = "NewReplicaSetAvailable";
const TIMED_OUT: &str = "ProgressDeadlineExceeded";
const PAUSED: &str = "DeploymentPaused";

/// The Deployment with its status and revision brought up to date, and when its progress deadline falls.
pub fn updated(rollout: &Rollout, now: Timestamp) -> (Deployment, Option<Timestamp>) {
    let (mut deployment, before) = (rollout.deployment.edit(), rollout.deployment.status.or_empty());
    let count = |count: i32| (count > 0).then_some(count);
    let available = rollout.total(|status| status.available_replicas);
    let mut status = DeploymentStatus {
        observed_generation: deployment.metadata.generation,
        replicas: count(rollout.total(|status| Some(status.replicas))),
        updated_replicas: rollout.new.as_ref().and_then(|set| count(set.status.or_empty().replicas)),
        ready_replicas: count(rollout.total(|status| status.ready_replicas)),
        available_replicas: count(available),
        unavailable_replicas: (rollout.all().map(|set| size(set)).sum::<i64>() - i64::from(available))
            .try_into()
            .ok()
            .and_then(count),
        ..before.clone()
    };
    let mut conditions = Conditions { all: status.conditions.take().unwrap_or_default(), now };
    if i64::from(available) >= rollout.replicas() - rollout.leeway().1 {
        conditions.set("Available", "True", "MinimumReplicasAvailable", "Deployment has minimum availability.", false);
    } else {
        conditions.set(
            "Available",
            "False",
            "MinimumReplicasUnavailable",
            "Deployment does not have minimum availability.",
            false,
        );
    }
    let deadline = track_progress(rollout, &status, &mut conditions);
    let mut of_sets = rollout.all().rev().flat_map(|set| set.status.or_empty().conditions.or_empty());
    match of_sets.find(|condition| condition.type_ == "ReplicaFailure") {
        Some(failure) => conditions.set(
            "ReplicaFailure",
            &failure.status,
            failure.reason.or_empty(),
            failure.message.or_empty(),
            false,
        ),
        None => conditions.all.retain(|condition| condition.type_ != "ReplicaFailure"),
    }
    if rollout.new.is_some() {
        deployment.metadata.annotations.get_or_insert_default().insert(REVISION.into(), rollout.revision().to_string());
    }
    (
        Deployment { status: Some(DeploymentStatus { conditions: Some(conditions.all), ..status }), ..deployment },
        deadline,
    )
}

fn track_progress(rollout: &Rollout, status: &DeploymentStatus, conditions: &mut Conditions) -> Option<Timestamp> {
    let Some(patience) = rollout.spec().progress_deadline_seconds.filter(|seconds| *seconds != i32::MAX) else {
        conditions.all.retain(|condition| condition.type_ != "Progressing");
        return None;
    };
    let deadline = |conditions: &Conditions| {
        Some(time::after(conditions.get("Progressing")?.last_update_time.as_ref()?.0, i64::from(patience) + 1))
    };
    let reason = conditions.get("Progressing").map_or("", |condition| condition.reason.or_empty()).to_owned();
    let about = |what: &str| format!("ReplicaSet {:?} {what}.", rollout.new_name());
    let before = rollout.deployment.status.or_empty();
    let old_pods = |status: &DeploymentStatus| status.replicas.unwrap_or(0) - status.updated_replicas.unwrap_or(0);
    let has_advanced = status.updated_replicas > before.updated_replicas
        || status.ready_replicas > before.ready_replicas
        || status.available_replicas > before.available_replicas
        || old_pods(status) < old_pods(before);

    if rollout.is_paused() {
        if reason != TIMED_OUT {
            conditions.set("Progressing", "Unknown", PAUSED, "Deployment is paused", false);
        }
        return None;
    } else if rollout.is_complete() {
        conditions.set("Progressing", "True", COMPLETE, &about("has successfully progressed"), false);
        return None;
    } else if reason == COMPLETE && rollout.new.is_some() && old_pods(status) == 0 {
        // Scaling, or losing a pod, is no rollout.
        return None;
    } else if reason == PAUSED {
        conditions.set("Progressing", "Unknown", "DeploymentResumed", "Deployment is resumed", true);
    } else if rollout.new.is_none() && rollout.is_rolling() && before.observed_generation != status.observed_generation
    {
        conditions.set(
            "Progressing",
            "True",
            "NewReplicaSetCreated",
            &format!("Created new replica set {:?}", rollout.new_name()),
            true,
        );
    } else if has_advanced || matches!(reason.as_str(), "" | COMPLETE) {
        conditions.set("Progressing", "True", "ReplicaSetUpdated", &about("is progressing"), true);
    } else if reason == TIMED_OUT || deadline(conditions).is_some_and(|deadline| deadline <= conditions.now) {
        conditions.set("Progressing", "False", TIMED_OUT, &about("has timed out progressing"), false);
        return None;
    }
    deadline(conditions)
}

struct Conditions {
    all: Vec<DeploymentCondition>,
    now: Timestamp,
}

impl Conditions {
    fn get(&self, kind: &str) -> Option<&DeploymentCondition> {
        self.all.iter().find(|condition| condition.type_ == kind)
    }

    /// With `touch`, the update time moves even if nothing else does.
    fn set(&mut self, kind: &str, status: &str, reason: &str, message: &str, touch: bool) {
        let (unchanged, now) = (self.get(kind).filter(|old| old.status == status), Some(time::whole_seconds(self.now)));
        if !touch && unchanged.is_some_and(|old| old.reason.or_empty() == reason && old.message.or_empty() == message) {
            return;
        }
        let condition = DeploymentCondition {
            type_: kind.into(),
            status: status.into(),
            reason: Some(reason.into()),
            message: Some(message.into()),
            last_transition_time: unchanged.map_or(now.clone(), |old| old.last_transition_time.clone()),
            last_update_time: now,
        };
        self.all.retain(|old| old.type_ != kind);
        self.all.push(condition);
    }
}
