//! Objects between the version that the store holds and the one that a request names.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::json::Json;
use coracle_api::{Change, Filter, Object, Status};
use coracle_custom::Version;
use coracle_kinds::{Field, metadata};
use serde_json::{Value, json};

use crate::Api;
use crate::registry::{Defined, Kind};

const TIMEOUT: Duration = Duration::from_secs(30);
/// Objects in one call of a webhook.
const BATCH: usize = 100;

fn is_in(version: &Version, stored: &Object) -> bool {
    let rest = stored.json().strip_prefix(b"{\"apiVersion\":\"");
    rest.and_then(|rest| rest.strip_prefix(version.resource.api_version.as_bytes()))
        .is_some_and(|rest| rest.starts_with(b"\""))
}

impl Kind {
    /// Whether the stored bytes are the answer. Those of a custom resource may lack defaults that came later.
    fn serves_as_stored(&self, stored: &Object) -> bool {
        match (&self.custom, self.version()) {
            (Some((definition, _)), Some(version)) => {
                stored.meta.revision > definition.meta().revision && is_in(version, stored)
            }
            _ => self.hooks.conversion.is_none(),
        }
    }

    /// Whether writing the object again, even unchanged, would move it to another version.
    pub fn awaits_migration(&self, stored: &Object) -> bool {
        self.custom.as_ref().is_some_and(|(definition, _)| !is_in(&definition.versions[definition.storage], stored))
    }

    /// Splits a filter into one for stored objects and, if need be, one that only served objects can be put to.
    pub fn stages(&self, filter: &Filter) -> (Filter, Option<Filter>) {
        if self.resource.selectable_paths.is_empty() || filter.fields.is_empty() {
            return (filter.clone(), None);
        }
        (Filter { fields: Default::default(), ..filter.clone() }, Some(filter.clone()))
    }
}

impl Api {
    pub(crate) async fn served_all(
        &self,
        kind: &Kind,
        mut objects: Vec<Arc<Object>>,
    ) -> Result<Vec<Arc<Object>>, Status> {
        let mut stale: Vec<_> = objects.iter_mut().filter(|object| !kind.serves_as_stored(object)).collect();
        for batch in stale.chunks_mut(BATCH) {
            let mut values: Vec<_> = batch.iter().map(|object| object.value()).collect();
            self.convert_from_stored(kind, &mut values).await?;
            batch.iter_mut().zip(values).for_each(|(object, value)| **object = Object::from_value(&value));
        }
        Ok(objects)
    }

    pub(crate) async fn served(&self, kind: &Kind, stored: &Arc<Object>) -> Result<Arc<Object>, Status> {
        if kind.serves_as_stored(stored) {
            Ok(stored.clone())
        } else {
            Ok(Object::from_value(&self.served_value(kind, stored).await?))
        }
    }

    pub(crate) async fn served_value(&self, kind: &Kind, stored: &Object) -> Result<Value, Status> {
        let mut value = stored.value();
        if !kind.serves_as_stored(stored) {
            self.convert_from_stored(kind, std::slice::from_mut(&mut value)).await?;
        }
        Ok(value)
    }

    /// The changes as a watcher with this filter sees them.
    pub(crate) async fn served_changes(
        &self,
        kind: &Kind,
        filter: &Filter,
        changes: &[Change],
    ) -> Result<Vec<Change>, Status> {
        let ((early, late), mut seen) = (kind.stages(filter), Vec::new());
        for mut change in changes.iter().filter_map(|change| early.narrow(change)).collect::<Vec<_>>() {
            change.object = self.served(kind, &change.object).await?;
            if let Some(before) = change.before.as_mut().filter(|_| late.is_some()) {
                *before = self.served(kind, before).await?;
            }
            seen.extend(if let Some(late) = &late { late.narrow(&change) } else { Some(change) });
        }
        Ok(seen)
    }

    async fn convert_from_stored(&self, kind: &Kind, values: &mut [Value]) -> Result<(), Status> {
        let Some((definition, index)) = &kind.custom else {
            values.iter_mut().for_each(|value| kind.rearrange_from_stored(value));
            return Ok(());
        };
        for value in values.iter_mut() {
            let own = definition.versions.iter().find(|version| value["apiVersion"] == *version.resource.api_version);
            // An object that a newer schema finds malformed must still be readable, so that it can be mended.
            own.map(|own| own.shape(value));
        }
        self.convert_custom(definition, &definition.versions[*index], values).await
    }

    pub(crate) async fn stored_value(&self, kind: &Kind, mut value: Value) -> Result<Value, Status> {
        match &kind.custom {
            Some((definition, index)) if *index != definition.storage => {
                let storage = &definition.versions[definition.storage];
                self.convert_custom(definition, storage, std::slice::from_mut(&mut value)).await?;
                storage.shape(&mut value).map_err(Status::internal)?;
            }
            Some((definition, index)) => drop(definition.versions[*index].shape(&mut value)),
            None => kind.rearrange_to_stored(&mut value),
        }
        Ok(value)
    }

    /// `from` and `to` are versions of one kind.
    pub(crate) async fn convert(&self, from: &Kind, to: &Kind, value: &mut Value) -> Result<(), Status> {
        if let Some((definition, index)) = &to.custom {
            return self.convert_custom(definition, &definition.versions[*index], std::slice::from_mut(value)).await;
        }
        from.rearrange_to_stored(value);
        to.rearrange_from_stored(value);
        Ok(())
    }

    async fn convert_custom(&self, definition: &Defined, to: &Version, values: &mut [Value]) -> Result<(), Status> {
        let wanted = to.resource.api_version.as_str();
        let mut others: Vec<_> = values.iter_mut().filter(|value| value["apiVersion"] != wanted).collect();
        if !others.is_empty() {
            let failed = |why| {
                Status::internal(format!("conversion webhook for {wanted}, Kind={} failed: {why}", to.resource.kind))
            };
            self.ask_converter(definition, wanted, &mut others).await.map_err(failed)?;
        }
        for value in others {
            value.put("apiVersion", wanted.into());
            to.prune(value);
        }
        Ok(())
    }

    async fn ask_converter(&self, definition: &Defined, wanted: &str, values: &mut [&mut Value]) -> Result<(), String> {
        let Some(webhook) = &definition.converter else { return Ok(()) };
        let request = json!({"desiredAPIVersion": wanted, "objects": values});
        let versions = &definition.webhook["conversionReviewVersions"];
        let mut response =
            webhook.review(self, ("apiextensions.k8s.io", versions, "ConversionReview"), request, TIMEOUT).await?;
        if response["result"]["status"] != "Success" {
            return Err(response["result"]["message"]
                .as_str()
                .unwrap_or("response.result.status was not Success")
                .into());
        }
        let converted = response.items_mut("convertedObjects");
        if converted.len() != values.len() {
            return Err(format!("returned {} objects, expected {}", converted.len(), values.len()));
        }
        values.iter_mut().zip(converted).try_for_each(|(value, converted)| accept(value, converted.take(), wanted))
    }
}

/// Of the metadata, a webhook may change only the labels and annotations.
fn accept(original: &mut Value, mut converted: Value, wanted: &str) -> Result<(), String> {
    if converted["apiVersion"] != wanted || converted["kind"] != original["kind"] {
        return Err(format!(
            "returned {} of {}, expected {} of {wanted:?}",
            converted["kind"], converted["apiVersion"], original["kind"]
        ));
    }
    let given = converted.remove("metadata").unwrap_or_default();
    if let Some(name) = ["name", "namespace", "uid"].into_iter().find(|name| given[name] != original["metadata"][name])
    {
        return Err(format!("it must not change metadata.{name}"));
    }
    let findings = Field::inspect(&given, None, None, |given| {
        metadata::labels(&given.at("labels"));
        metadata::annotations(&given.at("annotations"));
    });
    if let Some(cause) = findings.causes.first() {
        return Err(format!("metadata.{}: {}", cause.field, cause.message));
    }
    converted.put("metadata", original["metadata"].take());
    ["labels", "annotations"].into_iter().for_each(|name| converted["metadata"].put(name, given[name].clone()));
    *original = converted;
    Ok(())
}
