//! The patch formats of the API.

mod strategic;

use serde::Deserialize;
use serde_json::Value;

use crate::Status;
use crate::codec::MAX_BODY;
use crate::schema::Type;

const MAX_JSON_PATCH_OPERATIONS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatchKind {
    Json,
    Merge,
    Strategic,
}

impl PatchKind {
    pub const ALL: [Self; 3] = [Self::Json, Self::Merge, Self::Strategic];

    pub fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json-patch+json",
            Self::Merge => "application/merge-patch+json",
            Self::Strategic => "application/strategic-merge-patch+json",
        }
    }

    pub fn apply(self, target: &mut Value, patch: &Value, schema: Option<&Type>) -> Result<(), Status> {
        match self {
            Self::Json => return json_patch(target, patch),
            _ if !patch.is_object() => return Err(Status::bad_request("a merge patch must be a JSON object")),
            Self::Merge => json_patch::merge(target, patch),
            Self::Strategic => strategic::apply(target, patch, schema)?,
        }
        Ok(())
    }
}

fn json_patch(target: &mut Value, patch: &Value) -> Result<(), Status> {
    let operations = json_patch::Patch::deserialize(patch)
        .map_err(|error| Status::bad_request(format!("the body is not a JSON patch: {error}")))?;
    if operations.len() > MAX_JSON_PATCH_OPERATIONS {
        let (limit, count) = (MAX_JSON_PATCH_OPERATIONS, operations.len());
        return Err(Status::too_large(format!(
            "The allowed maximum operations in a JSON patch is {limit}, got {count}"
        )));
    }
    let refused = |why: String| Status::new(422, "Invalid", format!("the JSON patch cannot be applied: {why}"));
    let mut copied = 0;
    for operation in operations.iter() {
        use json_patch::PatchOperation::{Add, Copy, Move, Replace, Test};
        // Kubernetes takes an absent field for null, and kube-rs relies on that to add the first finalizer.
        if let Test(test) = operation
            && test.value.is_null()
            && target.pointer(test.path.as_str()).is_none()
            && test
                .path
                .as_str()
                .rsplit_once('/')
                .and_then(|(parent, _)| target.pointer(parent))
                .is_some_and(Value::is_object)
        {
            continue;
        }
        let placed = match operation {
            Add(add) => Some(&add.value),
            Replace(replace) => Some(&replace.value),
            Copy(copy) => target.pointer(copy.from.as_str()),
            Move(moved) => target.pointer(moved.from.as_str()),
            _ => None,
        };
        // A few hundred copies or moves would otherwise exhaust the memory or the stack.
        if let Some(placed) = placed {
            if matches!(operation, Copy(_) | Move(_)) {
                copied += crate::json::to_bytes(placed).len();
            }
            let room = crate::schema::MAX_DEPTH.saturating_sub(operation.path().count());
            if copied > MAX_BODY || crate::json::is_deeper_than(placed, room) {
                return Err(refused("it copies more than 3 MiB or nests too deeply".into()));
            }
        }
        json_patch::patch_unsafe(target, std::slice::from_ref(operation))
            .map_err(|error| refused(format!("{} at {}", error.kind, error.path)))?;
    }
    Ok(())
}
