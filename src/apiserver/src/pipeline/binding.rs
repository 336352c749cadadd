//! The `binding` subresource, by which a scheduler gives a pod its node.

use coracle_api::json::Json;
use coracle_api::{Status, time};
use coracle_kinds::{Field, metadata, rules};
use serde_json::{Value, json};

use super::{Call, Effect, Outcome};
use crate::admission::Operation;

impl Call<'_> {
    pub(super) async fn bind(&self, body: Value) -> Result<Outcome, Status> {
        let mut binding = self.decode(body)?;
        self.review(Operation::Create, None).admit(&mut binding).await?;
        let findings = Field::inspect(&binding, None, None, |binding| {
            binding.at("target.kind").optional().inspect(|kind| kind.one_of(&["Node"]));
            binding.at("target.name").need();
            metadata::annotations(&binding.at("metadata.annotations"));
        });
        if !findings.causes.is_empty() {
            return Err(Status::invalid("", "Binding", &self.key.name, &findings.causes));
        }
        let revision = super::parse_revision(binding["metadata"]["resourceVersion"].text())?;
        loop {
            let stored = self.read().await?;
            self.check_preconditions(&stored, binding["metadata"]["uid"].as_str(), revision)?;
            let mut pod = stored.value();
            assign(&mut pod, &binding).map_err(|why| self.conflict(format!("pod {} {why}", self.key.name)))?;
            if let Some(bound) = self.commit(pod, Some(&stored), false).await? {
                return self.outcome(&bound, Effect::Acted).await;
            }
        }
    }
}

fn assign(pod: &mut Value, binding: &Value) -> Result<(), String> {
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        return Err("is being deleted, cannot be assigned to a host".into());
    } else if let Some(node) = pod["spec"].get("nodeName") {
        return Err(format!("is already assigned to node {node}"));
    } else if pod["spec"].get("schedulingGates").is_some() {
        return Err("has non-empty .spec.schedulingGates".into());
    }
    pod["spec"].put("nodeName", binding["target"]["name"].clone());
    for (key, value) in binding["metadata"]["annotations"].entries() {
        pod["metadata"]["annotations"].put(key, value.clone());
    }
    let scheduled = json!({"type": "PodScheduled", "status": "True", "lastProbeTime": null, "lastTransitionTime": time::format(time::now())});
    rules::replace_condition(&mut pod["status"], scheduled);
    Ok(())
}
