//! Field ownership in the pipeline: every write is tracked, and server-side apply builds on that.

use coracle_api::json::Json;
use coracle_api::ownership::{Form, Writer};
use coracle_api::{Status, time};
use serde_json::Value;

use super::{Call, Outcome};
use crate::access::Attributes;

impl Call<'_> {
    fn writer(&self) -> Option<Writer<'_>> {
        let resource = &self.kind.resource;
        let unowned = coracle_kinds::ownership::unowned_fields(resource, self.subresource);
        let manager = if self.caller.field_manager.is_empty() { "unknown" } else { &self.caller.field_manager };
        Some(Writer {
            schema: resource
                .schema
                .map(Form::Builtin)
                .or(self.kind.version().map(|version| Form::Custom(version.layout())))?,
            api_version: &resource.api_version,
            manager,
            subresource: self.subresource,
            unowned,
            now: time::now(),
        })
    }

    /// Records what `new` changes as the caller's.
    pub(super) fn tracked(&self, old: Option<&Value>, mut new: Value) -> Value {
        self.writer().inspect(|writer| writer.track(old, &mut new));
        new
    }

    /// The object, not yet decoded, that applying `configuration` to `live` gives.
    pub(super) fn applied(&self, live: Option<&Value>, configuration: &Value, force: bool) -> Result<Value, Status> {
        self.writer().ok_or_else(Status::method_not_allowed)?.apply(live, configuration, force)
    }

    pub(super) async fn apply(&self, configuration: &Value, force: bool) -> Result<Outcome, Status> {
        let resource = &self.kind.resource;
        if configuration["apiVersion"] != *resource.api_version || configuration["kind"] != *resource.kind {
            let (api_version, kind) = (&resource.api_version, &resource.kind);
            return Err(Status::bad_request(format!(
                "invalid object type: an applied configuration must state apiVersion: {api_version} and kind: {kind}"
            )));
        }
        if let Some(why) = self.kind.version().and_then(|version| version.unreadable(configuration)) {
            let (key, api_version, kind) = (&self.key, &resource.api_version, &resource.kind);
            return Err(Status::new(
                500,
                "",
                format!("failed to create typed patch object ({key}; {api_version}, Kind={kind}): {why}"),
            ));
        }
        loop {
            if self.stored().is_none() && self.subresource.is_empty() {
                let object = self.decode_over(self.applied(None, configuration, force)?, Some(&Value::Null))?;
                match self.create_in_place_of_update(object).await {
                    Err(error) if self.is_name_taken(&error) => {}
                    outcome => return outcome,
                }
            }
            match self
                .update(|live| self.decode_over(self.applied(Some(live), configuration, force)?, Some(live)))
                .await
            {
                Err(error) if error == self.not_found() && self.subresource.is_empty() => {}
                outcome => return outcome,
            }
        }
    }

    /// The caller was authorised to change the object, which is not the right to create it.
    pub(super) async fn create_in_place_of_update(&self, mut object: Value) -> Result<Outcome, Status> {
        let resource = &self.kind.resource;
        let attributes = Attributes::new("create", &resource.group, &resource.plural, &self.key.name);
        self.api
            .authorize(&self.caller.user, &Attributes { namespace: self.key.namespace.to_string(), ..attributes })?;
        if let Some(uid) = object["metadata"]["uid"].as_str() {
            return Err(self
                .conflict(format!("Precondition failed: UID in precondition: {uid}, but the object does not exist")));
        }
        object["metadata"].remove("resourceVersion");
        self.create(object).await
    }
}
