//! The `eviction` subresource: a delete that a PodDisruptionBudget can refuse.

use coracle_api::json::Json;
use coracle_api::{Cause, LabelSelector, Object, Status, time};
use coracle_client::{DeleteOptions, Propagation};
use coracle_kinds::rules::{has_condition, replace_condition};
use serde_json::Value;

use super::{Call, Caller, Effect, Outcome};
use crate::admission::Operation;

/// How many evictions a budget may list that its controller has not yet seen carried out.
const MAX_UNCONFIRMED: usize = 2000;

impl Call<'_> {
    pub(super) async fn evict(&self, mut body: Value) -> Result<Outcome, Status> {
        // Older clients send the same object under its beta version.
        if body["apiVersion"] == "policy/v1beta1" {
            body.remove("apiVersion");
        }
        let mut eviction = self.decode(body)?;
        self.review(Operation::Create, None).admit(&mut eviction).await?;
        let (options, dry_run) = delete_options(&eviction["deleteOptions"])?;
        let caller = Caller {
            user: self.caller.user.clone(),
            dry_run: dry_run || self.caller.dry_run,
            is_beyond_review: true,
            ..Caller::default()
        };
        let call = Call { caller: &caller, key: self.key.clone(), subresource: "", ..*self };
        let marked = loop {
            let stored = call.read().await?;
            call.check_preconditions(&stored, options.uid.as_deref(), options.revision)?;
            let mut pod = stored.value();
            if !call.spend_budget(&stored, &pod).await? {
                continue;
            }
            mark_as_target(&mut pod["status"]);
            // Budgets remember the pods that they have paid for, so trying again costs nothing more.
            if let Some(marked) = call.commit(pod, Some(&stored), false).await? {
                break marked;
            }
        };
        let deleted =
            call.delete(&DeleteOptions { uid: Some(marked.meta.uid.clone()), revision: None, ..options }).await?;
        Ok(Outcome { effect: Effect::Acted, ..deleted })
    }

    /// Takes one disruption from the pod's budget, if that is due. False means that another write came first.
    async fn spend_budget(&self, stored: &Object, pod: &Value) -> Result<bool, Status> {
        if stored.meta.deleted.is_some() || matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed" | "Pending")
        {
            return Ok(true);
        }
        let kind = self.api.registry.find("policy/v1", "poddisruptionbudgets")?;
        let mut budgets = self.api.store.mirror.all(&kind.collection, &self.key.namespace);
        budgets.retain(|budget| {
            budget.value()["spec"]
                .get("selector")
                .is_some_and(|it| LabelSelector::from_json(it).matches(&stored.meta.labels))
        });
        let current = match budgets.as_slice() {
            [] => return Ok(true),
            [only] => only,
            _ => {
                let why =
                    "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.";
                return Err(Status::new(500, "", why));
            }
        };
        let mut budget = current.value();
        if is_free_to_go(pod, &budget) {
            return Ok(true);
        }
        let (name, status) = (&current.meta.key.name, &mut budget["status"]);
        let allowed = status["disruptionsAllowed"].int();
        if status["observedGeneration"].int() < current.meta.generation {
            let mut refusal = refusal(format!("The disruption budget {name} is still being processed by the server."));
            refusal.details.put("retryAfterSeconds", 10.into());
            return Err(refusal);
        } else if status["disruptedPods"].entries().count() > MAX_UNCONFIRMED {
            return Err(Status::forbidden(&kind.resource, name, "too many evictions are not yet confirmed"));
        } else if allowed <= 0 {
            let (desired, healthy) = (status["desiredHealthy"].int(), status["currentHealthy"].int());
            return Err(refusal(format!(
                "The disruption budget {name} needs {desired} healthy pods and has {healthy} currently"
            )));
        }
        let now = time::format(time::now());
        status.put("disruptionsAllowed", (allowed - 1).into());
        status["disruptedPods"].put(&self.key.name, now.as_str().into());
        for condition in
            status.items_mut("conditions").iter_mut().filter(|it| allowed == 1 && it["type"] == "DisruptionAllowed")
        {
            for (name, value) in [("status", "False"), ("reason", "InsufficientPods"), ("lastTransitionTime", &now)] {
                condition.put(name, value.into());
            }
        }
        let call = Call { kind: &kind, key: current.meta.key.clone(), ..*self };
        Ok(call.commit(budget, Some(current), false).await?.is_some())
    }
}

fn delete_options(given: &Value) -> Result<(DeleteOptions, bool), Status> {
    let propagation = match (given["propagationPolicy"].as_str(), given["orphanDependents"].as_bool()) {
        (None, orphan) => orphan.map(|orphan| if orphan { Propagation::Orphan } else { Propagation::Background }),
        (Some("Orphan"), None) => Some(Propagation::Orphan),
        (Some("Background"), None) => Some(Propagation::Background),
        (Some("Foreground"), None) => Some(Propagation::Foreground),
        _ => {
            let why =
                "deleteOptions takes orphanDependents, or a propagationPolicy of Foreground, Background or Orphan";
            return Err(Status::bad_request(why));
        }
    };
    if given["dryRun"].texts().any(|stage| stage != "All") {
        return Err(Status::bad_request("the only value of deleteOptions.dryRun is \"All\""));
    }
    let options = DeleteOptions {
        grace_seconds: given["gracePeriodSeconds"].as_i64(),
        propagation,
        uid: given["preconditions"]["uid"].as_str().map(str::to_owned),
        revision: super::parse_revision(given["preconditions"]["resourceVersion"].text())?,
    };
    Ok((options, !given["dryRun"].is_null()))
}

/// A pod that the budget has paid for already, or one that is not Ready and that it can do without.
fn is_free_to_go(pod: &Value, budget: &Value) -> bool {
    let status = &budget["status"];
    // An entry from before this pod existed was for an earlier one of the same name.
    let paid_at = status["disruptedPods"][pod["metadata"]["name"].text()].as_str();
    let is_paid_for = paid_at.is_some_and(|at| at >= pod["metadata"]["creationTimestamp"].text());
    let is_ready = has_condition(&pod["status"], "Ready", "True");
    let is_healthy = (1..=status["currentHealthy"].int()).contains(&status["desiredHealthy"].int());
    is_paid_for || (!is_ready && (is_healthy || budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow"))
}

fn refusal(message: String) -> Status {
    Status::new(429, "TooManyRequests", "Cannot evict pod as it would violate the pod's disruption budget.")
        .with_causes(&[Cause { reason: "DisruptionBudget", field: String::new(), message }])
}

fn mark_as_target(status: &mut Value) {
    let mut target = coracle_api::pod::disruption("EvictionByEvictionAPI", "Eviction API: evicting", time::now());
    target["lastProbeTime"] = Value::Null;
    replace_condition(status, target);
}
