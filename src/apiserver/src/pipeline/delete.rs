use coracle_api::Status;
use coracle_api::json::Json;
use coracle_api::time::{self, Timestamp};
use coracle_client::{DeleteOptions, Propagation};
use serde_json::Value;

use super::{Call, Effect, Outcome};
use crate::admission::Operation;
use crate::services;

impl Call<'_> {
    pub(super) async fn delete(&self, options: &DeleteOptions) -> Result<Outcome, Status> {
        let hooks = self.kind.hooks;
        loop {
            let stored = self.read().await?;
            let old = self.api.served_value(self.kind, &stored).await?;
            self.review(Operation::Delete, Some(&old)).admit(&mut Value::Null).await?;
            self.check_preconditions(&stored, options.uid.as_deref(), options.revision)?;

            let mut new = old.clone();
            let is_first = stored.meta.deleted.is_none();
            let chosen = [Propagation::ORPHAN_FINALIZER, Propagation::FOREGROUND_FINALIZER]
                .map(|name| stored.meta.has_finalizer(name));
            let by_default =
                (is_first && hooks.orphans_by_default && chosen == [false; 2]).then_some(Propagation::Orphan);
            // The garbage collector does not follow events, so it would never take its finalizer off one.
            if let Some(propagation) = options.propagation.or(by_default).filter(|_| *self.kind.collection != *"events")
            {
                set_propagation(&mut new["metadata"], propagation);
            }
            let asked = options.grace_seconds.map(|seconds| if seconds < 0 { 1 } else { seconds });
            if is_first {
                begin(&mut new["metadata"], hooks.grace.map_or(0, |grace| grace(&old, asked)), time::now());
                (hooks.begin_deletion)(&mut new);
            } else if let Some(seconds) = asked {
                shorten(&mut new["metadata"], seconds, time::now());
            }

            let gone = self.is_released(&new);
            if !gone && new == old {
                return self.outcome(&stored, Effect::Found).await;
            }
            let last_content = if gone && hooks.grace.is_none() { old } else { new };
            if let Some(written) = self.commit(last_content, Some(&stored), gone).await? {
                if gone {
                    services::release(self, &stored).await;
                }
                return self.outcome(&written, if gone { Effect::Deleted } else { Effect::Found }).await;
            }
        }
    }
}

fn set_propagation(metadata: &mut Value, propagation: Propagation) {
    let mut finalizers = metadata["finalizers"].items().to_vec();
    for (policy, name) in [
        (Propagation::Orphan, Propagation::ORPHAN_FINALIZER),
        (Propagation::Foreground, Propagation::FOREGROUND_FINALIZER),
    ] {
        if policy != propagation {
            finalizers.retain(|finalizer| finalizer != name);
        } else if !finalizers.iter().any(|finalizer| finalizer == name) {
            finalizers.push(name.into());
        }
    }
    metadata.put("finalizers", (!finalizers.is_empty()).then_some(finalizers).into());
}

fn set_deadline(metadata: &mut Value, deadline: Timestamp, grace: i64) {
    metadata.put("deletionTimestamp", time::format(deadline).into());
    metadata.put("deletionGracePeriodSeconds", grace.into());
}

fn begin(metadata: &mut Value, grace: i64, now: Timestamp) {
    let grace = if grace < 0 { 1 } else { grace };
    set_deadline(metadata, time::after(now, grace), grace);
    if let Some(generation) = metadata["generation"].as_i64() {
        metadata.put("generation", generation.saturating_add(1).into());
    }
}

/// A later request can only shorten the wait, which still counts from the first.
fn shorten(metadata: &mut Value, grace: i64, now: Timestamp) {
    let before = metadata["deletionGracePeriodSeconds"].int();
    if let Some(deadline) = time::parse(metadata["deletionTimestamp"].text()).filter(|_| grace < before) {
        match time::after(deadline, grace - before) {
            passed if passed < now => set_deadline(metadata, now, grace.min(1)),
            deadline => set_deadline(metadata, deadline, grace),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_second_delete_only_shortens_the_wait() {
        let at = |seconds| time::after(Timestamp::UNIX_EPOCH, seconds);
        let mut metadata = json!({});
        begin(&mut metadata, 30, at(0));
        for (grace, now, deadline, period) in [(60, 1, 30, 30), (20, 5, 20, 20), (5, 10, 10, 1), (0, 10, 10, 0)] {
            shorten(&mut metadata, grace, at(now));
            assert_eq!(
                metadata,
                json!({"deletionTimestamp": time::format(at(deadline)), "deletionGracePeriodSeconds": period})
            );
        }
    }
}
