//! The `scale` subresource: a view of a workload's replica count.

use coracle_api::json::{Json, lookup};
use coracle_api::patch::PatchKind;
use coracle_api::{Cause, LabelSelector, Object, Status};
use coracle_client::Verb;
use coracle_custom::ScalePaths;
use serde_json::{Value, json};

use super::{Call, Effect, Outcome};
use crate::admission::Operation;

impl Call<'_> {
    pub(super) async fn scale(&self, verb: Verb) -> Result<Outcome, Status> {
        loop {
            let stored = self.read().await?;
            let old = self.api.served_value(self.kind, &stored).await?;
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
            self.set_replicas(&mut new, replicas);
            let mut new = match &verb {
                Verb::Apply { configuration, force } if !configuration["spec"]["replicas"].is_null() => {
                    let mut wanted = json!({});
                    self.set_replicas(&mut wanted, replicas);
                    self.applied(Some(&old), &wanted, *force)?
                }
                _ => self.tracked(Some(&old), new),
            };
            for precondition in ["resourceVersion", "uid"] {
                new["metadata"].put(precondition, scale["metadata"][precondition].clone());
            }
            if let Some(updated) = self.try_update(new, &old, &stored).await? {
                return Ok(Outcome {
                    object: Object::from_value(&self.scale_of(&self.api.served_value(self.kind, &updated).await?)?),
                    effect: Effect::Found,
                });
            }
        }
    }

    fn scale_paths(&self) -> Option<&ScalePaths> {
        self.kind.version()?.scale.as_ref()
    }

    fn set_replicas(&self, workload: &mut Value, replicas: i64) {
        let path = self.scale_paths().map_or("spec.replicas", |paths| &paths.wanted);
        let place = path.split('.').take(coracle_api::schema::MAX_DEPTH - 1).fold(workload, |parent, name| {
            parent.or_set(name, json!({}));
            &mut parent[name]
        });
        *place = replicas.into();
    }

    fn scale_of(&self, workload: &Value) -> Result<Value, Status> {
        let selector = match (self.scale_paths(), &workload["spec"]["selector"]) {
            (Some(paths), _) => paths.selector.as_ref().map_or("", |path| lookup(workload, path).text()).to_owned(),
            (_, labels) if self.kind.resource.group.is_empty() => {
                LabelSelector::from_json(&json!({"matchLabels": labels})).to_string()
            }
            (_, selector) => LabelSelector::from_json(selector).to_string(),
        };
        let (wanted, actual) =
            self.scale_paths().map_or(("spec.replicas", "status.replicas"), |paths| (&paths.wanted, &paths.actual));
        let mut scale = json!({
            "apiVersion": "autoscaling/v1", "kind": "Scale",
            "spec": {"replicas": lookup(workload, wanted)},
            "status": {"replicas": lookup(workload, actual), "selector": selector},
        });
        for name in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"] {
            scale["metadata"].put(name, workload["metadata"][name].clone());
        }
        self.renormalize(&mut scale, self.kind.resource.subresource("scale").and_then(|scale| scale.schema))?;
        Ok(scale)
    }
}
