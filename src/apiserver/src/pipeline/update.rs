use std::sync::Arc;

use coracle_api::json::{self, Json};
use coracle_api::patch::PatchKind;
use coracle_api::{Cause, Object, Revision, Status, ownership};
use serde_json::Value;

use super::{Call, Effect, Outcome};
use crate::admission::Operation;
use crate::services;

impl Call<'_> {
    pub(super) async fn replace(&self, body: Value) -> Result<Outcome, Status> {
        let object = self.decode(body)?;
        let (hooks, resource) = (self.kind.hooks, &self.kind.resource);
        if hooks.create_on_update && self.subresource.is_empty() && self.stored().is_none() {
            return self.create_in_place_of_update(self.tracked(None, object)).await;
        }
        let unconditional = matches!(object["metadata"]["resourceVersion"].text(), "" | "0");
        if unconditional && !hooks.unconditional_update && self.stored().is_some() {
            let message = "Invalid value: 0: must be specified for an update".into();
            let cause = Cause { reason: "FieldValueInvalid", field: "metadata.resourceVersion".into(), message };
            return Err(Status::invalid(&resource.group, &resource.plural, &self.key.name, &[cause]));
        }
        self.update(|old| Ok(self.tracked(Some(old), object.clone()))).await
    }

    pub(super) async fn patch(&self, format: PatchKind, patch: &Value) -> Result<Outcome, Status> {
        self.update(|old| Ok(self.tracked(Some(old), self.patched(old.clone(), format, patch)?))).await
    }

    pub(super) fn patched(&self, mut object: Value, format: PatchKind, patch: &Value) -> Result<Value, Status> {
        let resource = &self.kind.resource;
        format.apply(&mut object, patch, resource.schema_at(self.subresource))?;
        self.decode(object).map_err(|error| match error.message.split_once(": ") {
            // A result that cannot be decoded is the patch's fault; one that is misplaced is the request's.
            Some((_, why)) => {
                let cause = Cause {
                    reason: "FieldValueInvalid",
                    field: "patch".into(),
                    message: format!("Invalid value: {why}"),
                };
                Status::invalid(&resource.group, &resource.kind, &self.key.name, &[cause])
            }
            None => error,
        })
    }

    /// Replaces the object with what `edit` makes of it, anew each time that another write comes first.
    pub(super) async fn update(&self, edit: impl Fn(&Value) -> Result<Value, Status>) -> Result<Outcome, Status> {
        loop {
            let stored = self.read().await?;
            let old = self.api.served_value(self.kind, &stored).await?;
            let mut new = edit(&old)?;
            self.review(Operation::Update, Some(&old)).mutate(&mut new).await?;
            if let Some(updated) = self.try_update(new, &old, &stored).await? {
                return self.outcome(&updated, Effect::Found).await;
            }
        }
    }

    pub(super) fn check_preconditions(
        &self,
        stored: &Object,
        uid: Option<&str>,
        revision: Option<Revision>,
    ) -> Result<(), Status> {
        if let Some(uid) = uid.filter(|uid| *uid != stored.meta.uid) {
            let actual = &stored.meta.uid;
            return Err(
                self.conflict(format!("Precondition failed: UID in precondition: {uid}, UID in object meta: {actual}"))
            );
        }
        if revision.is_some_and(|revision| revision != stored.meta.revision) {
            return Err(self.conflict(
                "the object has been modified; please apply your changes to the latest version and try again",
            ));
        }
        Ok(())
    }

    pub(super) async fn try_update(
        &self,
        mut new: Value,
        old: &Value,
        stored: &Arc<Object>,
    ) -> Result<Option<Arc<Object>>, Status> {
        let revision = super::parse_revision(new["metadata"]["resourceVersion"].text())?;
        self.check_preconditions(stored, new["metadata"]["uid"].as_str(), revision)?;
        let rules = self.prepare_update(&mut new, old)?;

        let claims = services::claim(self, &mut new, Some(old)).await?;
        let store = async {
            self.validate(&new, Some(old), rules)?;
            // Admission has seen the Scale, and must not see the same request as two kinds.
            if self.subresource != "scale" {
                self.review(Operation::Update, Some(old)).validate(&new).await?;
            }
            let delete = self.is_released(&new);
            if ownership::is_unchanged(&new, old) && !delete && !self.kind.awaits_migration(stored) {
                return Ok(Some(stored.clone()));
            }
            let _turn = self.review(Operation::Update, Some(old)).reserve_quota(&new).await?;
            let written = self.commit(new, Some(stored), delete).await?;
            if delete && written.is_some() {
                services::release(self, stored).await;
            }
            Ok::<_, Status>(written)
        };
        let written = store.await;
        claims.settle(self, Some(stored), written.as_ref().ok().and_then(Option::as_deref)).await;
        written
    }

    /// Puts back what this request may not change. Returns the rules for what it may.
    fn prepare_update(&self, new: &mut Value, old: &Value) -> Result<fn(&coracle_kinds::Field), Status> {
        let (hooks, resource) = (self.kind.hooks, &self.kind.resource);
        let part = hooks.part(self.subresource);
        if let Some(part) = part {
            let managers = new["metadata"]["managedFields"].clone();
            (part.prepare)(new, old);
            if self.kind.custom.is_some() {
                new.put("metadata", old["metadata"].clone());
            }
            new["metadata"].put("managedFields", managers);
        } else {
            if resource.subresource("status").is_some() {
                new.put("status", old["status"].clone());
            }
            (hooks.prepare)(new, Some(old));
        }
        let (metadata, before) = (&mut new["metadata"], &old["metadata"]);
        for name in ["uid", "resourceVersion", "creationTimestamp", "generation", "selfLink"] {
            metadata.put(name, before[name].clone());
        }
        if !before["deletionTimestamp"].is_null() {
            metadata.put("deletionTimestamp", before["deletionTimestamp"].clone());
            metadata.or_set("deletionGracePeriodSeconds", before["deletionGracePeriodSeconds"].clone());
        }
        self.renormalize(new, resource.schema)?;
        let is_content = |(name, _): &(&String, &Value)| *name != "metadata";
        let is_changed = match self.kind.custom {
            Some(_) => new.entries().filter(is_content).ne(old.entries().filter(is_content)),
            None => hooks.generation.iter().any(|path| json::lookup(new, path) != json::lookup(old, path)),
        };
        if self.subresource != "status" && is_changed {
            new["metadata"].put("generation", (before["generation"].int() + 1).into());
        }
        Ok(part.map_or(hooks.validate, |part| part.validate))
    }

    /// Whether the object is being deleted and nothing holds it any longer.
    pub(super) fn is_released(&self, object: &Value) -> bool {
        let metadata = &object["metadata"];
        !metadata["deletionTimestamp"].is_null()
            && metadata["deletionGracePeriodSeconds"].int() == 0
            && metadata["finalizers"].items().is_empty()
            && !(self.kind.hooks.is_held)(object)
    }
}
