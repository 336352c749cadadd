use coracle_api::json::Json;
use coracle_api::{Status, names, time};
use serde_json::{Value, json};

use super::{Call, Effect, Outcome};
use crate::admission::Operation;
use crate::services;

const TRIES_AT_A_GENERATED_NAME: usize = 8;
const BEING_DELETED: &str = "object is being deleted: ";

impl Call<'_> {
    /// `object` is decoded.
    pub(super) async fn create(&self, mut object: Value) -> Result<Outcome, Status> {
        for name in ["uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"] {
            object["metadata"].remove(name);
        }
        let named = |name: &str| Call { key: self.key.sibling(name), ..*self };
        named(object["metadata"]["name"].text()).review(Operation::Create, None).mutate(&mut object).await?;

        let metadata = &object["metadata"];
        let Some(prefix) = metadata["generateName"].as_str().filter(|_| metadata["name"].is_null()) else {
            return named(metadata["name"].text()).create_named(object).await;
        };
        let mut tries = 1;
        loop {
            match named(&names::generate(prefix)).create_named(object.clone()).await {
                Err(error) if error.reason == "AlreadyExists" && tries < TRIES_AT_A_GENERATED_NAME => tries += 1,
                outcome => return outcome,
            }
        }
    }

    async fn create_named(&self, mut object: Value) -> Result<Outcome, Status> {
        let (hooks, resource) = (self.kind.hooks, &self.kind.resource);
        let metadata = &mut object["metadata"];
        metadata.put("name", (*self.key.name).into());
        metadata.put("uid", names::new_uid().into());
        metadata.put("creationTimestamp", time::format(time::now()).into());
        if !hooks.generation.is_empty() || self.kind.custom.is_some() {
            metadata.put("generation", 1.into());
        }
        if resource.subresource("status").is_some() && !hooks.status_on_create {
            object.put("status", resource.schema.map(|_| json!({})).into());
        }
        (hooks.prepare)(&mut object, None);
        self.renormalize(&mut object, resource.schema)?;

        let claims = services::claim(self, &mut object, None).await?;
        let store = async {
            self.validate(&object, None, hooks.validate)?;
            self.review(Operation::Create, None).validate(&object).await?;
            if !matches!(object["metadata"]["resourceVersion"].text(), "" | "0") && !self.caller.dry_run {
                return Err(Status::new(500, "", "resourceVersion should not be set on objects to be created"));
            }
            let _turn = self.review(Operation::Create, None).reserve_quota(&object).await?;
            self.commit(object, None, false).await?.ok_or_else(|| self.name_taken())
        };
        let stored = store.await;
        claims.settle(self, None, stored.as_deref().ok()).await;
        self.outcome(&stored?, Effect::Created).await
    }

    fn name_taken(&self) -> Status {
        let mut status = Status::already_exists(&self.kind.resource, &self.key.name);
        if self.stored().is_some_and(|other| other.meta.deleted.is_some()) {
            status.message.insert_str(0, BEING_DELETED);
        }
        status
    }

    /// The reason alone does not tell, since a webhook may refuse with any.
    pub(super) fn is_name_taken(&self, error: &Status) -> bool {
        let taken = Status::already_exists(&self.kind.resource, &self.key.name);
        error.message.trim_start_matches(BEING_DELETED) == taken.message
    }
}
