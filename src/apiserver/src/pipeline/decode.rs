//! From a request's body to an object in normal form, with its defaults.

use coracle_api::Status;
use coracle_api::json::Json;
use coracle_api::schema::{self, Type};
use serde_json::Value;

use super::Call;
use crate::registry::Kind;

/// What to do about unknown and repeated fields.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum FieldValidation {
    Ignore,
    #[default]
    Warn,
    Strict,
}

/// Puts a body into normal form with its defaults, and returns the paths of the unknown fields that it had.
/// One with no `schema` is an object of `kind`, which is custom.
pub fn shape(body: &mut Value, schema: Option<&Type>, kind: &Kind) -> Result<Vec<String>, String> {
    let Some(schema) = schema else { return kind.version().map_or(Ok(Vec::new()), |version| version.shape(body)) };
    let unknown = schema::normalize(body, schema).map_err(|mismatch| mismatch.to_string())?;
    coracle_kinds::apply_defaults(body, schema);
    schema::normalize(body, schema).map(|_| unknown).map_err(|mismatch| mismatch.to_string())
}

impl Call<'_> {
    /// The API version, kind and schema of this request's bodies.
    fn body_type(&self) -> (&str, &str, Option<&'static Type>) {
        let resource = &self.kind.resource;
        match resource.subresource(self.subresource) {
            Some(subresource) => (&subresource.api_version, &subresource.kind, subresource.schema),
            None => (&resource.api_version, &resource.kind, resource.schema),
        }
    }

    pub fn decode(&self, body: Value) -> Result<Value, Status> {
        self.decode_over(body, None)
    }

    /// `applied_to` is the object that server-side apply has made the body from.
    pub(super) fn decode_over(&self, mut body: Value, applied_to: Option<&Value>) -> Result<Value, Status> {
        let (api_version, kind, schema) = self.body_type();
        let unusable = |why: String| {
            let version = api_version.rsplit('/').next().unwrap_or_default();
            Status::bad_request(format!("{kind} in version {version:?} cannot be handled as a {kind}: {why}"))
        };
        if !body.is_object() {
            return Err(unusable("the body is not an object".into()));
        }
        for (name, expected) in [("apiVersion", api_version), ("kind", kind)] {
            match &body[name] {
                given if given.is_null() || given == "" || given == expected => body.put(name, expected.into()),
                given => {
                    return Err(Status::bad_request(format!(
                        "the {name} in the data ({given}) does not match the expected {name} ({expected})"
                    )));
                }
            }
        }
        let unknown = match self.kind.version().zip(applied_to) {
            Some((version, live)) => version.shape_applied(&mut body, live),
            None => shape(&mut body, schema, self.kind),
        }
        .map_err(unusable)?;
        let unknown = unknown.iter().take(schema::MAX_UNKNOWN).map(|path| format!("unknown field {path:?}"));
        let complaints: Vec<_> = unknown.chain(self.caller.body_complaints.iter().cloned()).collect();
        match self.caller.field_validation {
            FieldValidation::Strict if !complaints.is_empty() => {
                return Err(unusable(format!("strict decoding error: {}", complaints.join(", "))));
            }
            FieldValidation::Warn => complaints.into_iter().for_each(|complaint| self.caller.warn(complaint)),
            _ => {}
        }
        self.place(&mut body["metadata"])?;
        Ok(body)
    }

    /// Makes the body's name and namespace agree with the request's.
    fn place(&self, metadata: &mut Value) -> Result<(), Status> {
        let (name, namespace) = (&*self.key.name, &*self.key.namespace);
        if !name.is_empty() && metadata["name"] != name && (self.subresource != "token" || !metadata["name"].is_null())
        {
            let given = metadata["name"].text();
            return Err(Status::bad_request(format!(
                "the name of the object ({given}) does not match the name on the URL ({name})"
            )));
        }
        if self.kind.resource.namespaced && metadata["namespace"].as_str().is_some_and(|given| given != namespace) {
            return Err(Status::bad_request(
                "the namespace of the provided object does not match the namespace sent on the request",
            ));
        }
        metadata.put("namespace", self.kind.resource.namespaced.then_some(namespace).into());
        Ok(())
    }

    /// Restores normal form after hooks or admission have edited the object.
    pub(super) fn renormalize(&self, object: &mut Value, schema: Option<&Type>) -> Result<(), Status> {
        schema.map_or(Ok(()), |schema| schema::normalize(object, schema).map(drop).map_err(Status::internal))
    }
}
