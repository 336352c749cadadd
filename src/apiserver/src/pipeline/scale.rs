//! The `scale` subresource: a view of a workload's replica count.

use coracle_api::json::Json;
use coracle_api::patch::PatchKind;
use coracle_api::{Cause, LabelSelector, Object, Status};
use coracle_client::Verb;
use serde_json::{Value, json};

use super::{Call, Effect, Outcome};
use crate::admission::Operation;

impl Call<'_> {
    pub(super) async fn scale(&self, verb: Verb) -> Result<Outcome, Status> {
        loop {
            let stored = self.read().await?;
            let old = stored.value();
            let old_scale = self.scale_of(&old)?;
            let mut scale = match &verb {
                Verb::Update(body) => self.decode(body.clone())?,
                Verb::Patch(format, patch) => self.patched(old_scale.clone(), *format, patch)?,
                Verb::Apply { configuration, .. } => {
                    self.patched(old_scale.clone(), PatchKind::Merge, configuration)?
                }
                _ => return Ok(Outcome { object: Object::from_value(&old_scale), effect: Effect::Found }),
            };
            self.review(Operation::Update, Some(&old_scale)).admit(&mut scale).await?;
            let replicas = scale["spec"]["replicas"].int();
            if replicas < 0 {
                let message = format!("Invalid value: {replicas}: must be greater than or equal to 0");
                let cause = Cause { reason: "FieldValueInvalid", field: "spec.replicas".into(), message };
                return Err(Status::invalid("autoscaling", "Scale", &self.key.name, &[cause]));
            }
            let mut new = old.clone();
            new["spec"].put("replicas", replicas.into());
            let mut new = match &verb {
                Verb::Apply { configuration, force } if !configuration["spec"]["replicas"].is_null() => {
                    self.applied(Some(&old), &json!({"spec": {"replicas": replicas}}), *force)?
                }
                _ => self.tracked(Some(&old), new),
            };
            for precondition in ["resourceVersion", "uid"] {
                new["metadata"].put(precondition, scale["metadata"][precondition].clone());
            }
            if let Some(updated) = self.try_update(new, &old, &stored).await? {
                return Ok(Outcome {
                    object: Object::from_value(&self.scale_of(&updated.value())?),
                    effect: Effect::Found,
                });
            }
        }
    }

    fn scale_of(&self, workload: &Value) -> Result<Value, Status> {
        let selector = match &workload["spec"]["selector"] {
            labels if self.kind.resource.group.is_empty() => LabelSelector::from_json(&json!({"matchLabels": labels})),
            selector => LabelSelector::from_json(selector),
        };
        let mut scale = json!({
            "apiVersion": "autoscaling/v1", "kind": "Scale",
            "spec": {"replicas": workload["spec"]["replicas"]},
            "status": {"replicas": workload["status"]["replicas"], "selector": selector.to_string()},
        });
        for name in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"] {
            scale["metadata"].put(name, workload["metadata"][name].clone());
        }
        self.renormalize(&mut scale, self.kind.resource.subresource("scale").and_then(|scale| scale.schema))?;
        Ok(scale)
    }
}
