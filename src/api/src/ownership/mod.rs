//! Who owns which field: the bookkeeping of every write, and server-side apply.

mod managers;
mod set;
mod structure;
#[cfg(test)]
mod tests;

use managers::Entry;
use serde_json::{Value, json};
use set::FieldSet;
use structure::Structure;
pub use structure::{Division, Layout};

use crate::json::Json;
use crate::schema::{self, Type};
use crate::time::{self, Timestamp};
use crate::{Cause, Status};

pub const APPLY_MEDIA_TYPE: &str = "application/apply-patch+yaml";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const UNOWNED_METADATA: [&str; 8] =
    ["name", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "selfLink", "managedFields"];

/// What describes an object.
#[derive(Clone, Copy)]
pub enum Form<'a> {
    Builtin(&'static Type),
    /// The caller checks an applied configuration against the schema.
    Custom(&'a dyn Layout),
}

/// One write by one manager.
pub struct Writer<'a> {
    pub schema: Form<'a>,
    pub api_version: &'a str,
    pub manager: &'a str,
    pub subresource: &'a str,
    /// The dotted paths that this write cannot change, and so cannot come to own.
    pub unowned: &'a [&'a str],
    pub now: Timestamp,
}

impl Writer<'_> {
    fn structure(&self) -> Structure<'_> {
        match self.schema {
            Form::Builtin(of) => Structure::Struct(of),
            Form::Custom(layout) => Structure::Object(layout),
        }
    }

    /// What a create starts from.
    fn blank(&self) -> Value {
        let Form::Builtin(of) = self.schema else { return json!({"metadata": {}}) };
        let mut blank = json!({});
        schema::normalize(&mut blank, of).ok();
        blank
    }

    fn entry(&self, applies: bool) -> Entry {
        let (manager, api_version, subresource) =
            (self.manager.into(), self.api_version.into(), self.subresource.into());
        Entry {
            manager,
            applies,
            api_version,
            subresource,
            time: Some(time::format(self.now)),
            fields: FieldSet::default(),
        }
    }

    fn ownable(&self, mut set: FieldSet) -> FieldSet {
        if set.children.is_empty() {
            return set;
        }
        ["apiVersion", "kind"].iter().chain(self.unowned).for_each(|path| set.remove_field(path));
        if let Some(mut metadata) = set.children.remove("f:metadata") {
            metadata.children.retain(|edge, _| !UNOWNED_METADATA.contains(&&edge[2..]));
            set.add_child("f:metadata".into(), FieldSet { member: false, ..metadata });
        }
        set
    }

    /// What `new` changes and removes.
    fn differences(&self, old: &Value, new: &Value) -> (FieldSet, FieldSet) {
        let (changed, removed) = self.structure().compare(Some(old), Some(new));
        (self.ownable(changed), self.ownable(removed))
    }

    /// Gives the writer every field that `new` changes. Both objects are in normal form.
    pub fn track(&self, old: Option<&Value>, new: &mut Value) {
        let sent = new["metadata"]["managedFields"].items();
        let is_reset = self.subresource.is_empty() && matches!(sent, [only] if *only == json!({}));
        let edited = managers::read(new).filter(|_| self.subresource.is_empty() && !sent.is_empty());
        let mut entries =
            if is_reset { Vec::new() } else { edited.or_else(|| managers::read(old?)).unwrap_or_default() };
        // An object whose record was cleared stays untracked until someone applies to it.
        if old.is_none() || !entries.is_empty() {
            let (changed, removed) = match old {
                Some(old) => self.differences(old, new),
                None => self.differences(&self.blank(), new),
            };
            for entry in &mut entries {
                entry.fields.subtract(&changed);
                entry.fields.subtract(&removed);
            }
            if !changed.is_empty() {
                let mut own = Entry { fields: changed, ..self.entry(false) };
                let earlier = entries.extract_if(.., |entry| entry.is_same_manager(&own)).collect::<Vec<_>>();
                earlier.into_iter().for_each(|earlier| own.fields.add(earlier.fields));
                entries.push(own);
            }
        }
        managers::write(new, entries);
    }

    /// The object after `configuration` is applied, without defaults and not in normal form.
    pub fn apply(&self, live: Option<&Value>, configuration: &Value, force: bool) -> Result<Value, Status> {
        if !configuration["metadata"]["managedFields"].is_null() {
            return Err(Status::bad_request("metadata.managedFields must be nil"));
        }
        let wanted = self
            .fields_of(configuration)
            .map_err(|why| Status::new(500, "", format!("failed to create typed patch object: {why}")))?;
        let blank = self.blank();
        let mut entries = live.and_then(managers::read).unwrap_or_default();
        if let Some(untracked) = live.filter(|_| entries.is_empty()) {
            entries.push(Entry {
                manager: "before-first-apply".into(),
                fields: self.differences(&blank, untracked).0,
                ..self.entry(false)
            });
        }
        let (live, mut own) =
            (live.unwrap_or(&blank), Entry { fields: self.ownable(wanted.clone()), ..self.entry(true) });
        let earlier = entries.extract_if(.., |entry| entry.is_same_manager(&own)).last().unwrap_or_default();

        let (mut merged, mut owned) = (live.clone(), wanted);
        self.structure().merge(&mut merged, configuration);
        entries.iter().for_each(|entry| owned.add(entry.fields.clone()));
        owned.add_child("f:metadata".into(), FieldSet::LEAF);
        self.structure().prune(&mut merged, &earlier.fields, &owned);

        let (changed, removed) = self.differences(live, &merged);
        if !force {
            self.check_conflicts(live, &entries, changed.clone())?;
        }
        for entry in &mut entries {
            entry.fields.subtract(&changed);
            entry.fields.subtract(&removed);
        }
        if changed.is_empty() && removed.is_empty() && earlier.time.is_some() {
            own.time = earlier.time;
        }
        entries.push(own);
        managers::write(&mut merged, entries);
        self.update_last_applied(&mut merged, configuration);
        Ok(merged)
    }

    fn fields_of(&self, configuration: &Value) -> Result<FieldSet, String> {
        let Form::Builtin(of) = self.schema else { return self.structure().fields_of(configuration) };
        let unknown = schema::normalize(&mut configuration.clone(), of).map_err(|mismatch| mismatch.to_string())?;
        unknown.first().map_or_else(
            || self.structure().fields_of(configuration),
            |path| Err(format!(".{path}: field not declared in schema")),
        )
    }

    fn check_conflicts(&self, live: &Value, others: &[Entry], mut changed: FieldSet) -> Result<(), Status> {
        changed.subtract(&self.handed_over(live).unwrap_or_default());
        let causes_of = |other: &Entry| {
            let message = format!("conflict with {}", other.describe());
            other.fields.intersection(&changed).paths().into_iter().map(move |field| Cause {
                reason: "FieldManagerConflict",
                field,
                message: message.clone(),
            })
        };
        let causes: Vec<_> = others.iter().flat_map(causes_of).collect();
        let message = match &causes[..] {
            [] => return Ok(()),
            [only] => format!("Apply failed with 1 conflict: {}: {}", only.message, only.field),
            all => {
                let of_manager = |own: &[Cause]| {
                    own.iter().fold(own[0].message.replacen("conflict", "conflicts", 1) + ":", |text, cause| {
                        text + "\n- " + &cause.field
                    })
                };
                format!(
                    "Apply failed with {} conflicts: {}",
                    all.len(),
                    all.chunk_by(|one, next| one.message == next.message)
                        .map(of_manager)
                        .collect::<Vec<_>>()
                        .join("\n")
                )
            }
        };
        Err(Status::new(409, "Conflict", message).with_causes(&causes))
    }

    /// When kubectl moves from client-side apply, it may take over what it last applied and nobody has changed since.
    fn handed_over(&self, live: &Value) -> Option<FieldSet> {
        let text = live["metadata"]["annotations"][LAST_APPLIED].as_str().filter(|_| self.manager == "kubectl")?;
        let last: Value =
            serde_json::from_str(text).ok().filter(|last: &Value| last["apiVersion"] == self.api_version)?;
        let (mut fields, (changed, removed)) = (self.fields_of(&last).ok()?, self.differences(&last, live));
        fields.subtract(&changed);
        fields.subtract(&removed);
        Some(fields)
    }

    /// So that kubectl can go back to client-side apply.
    fn update_last_applied(&self, object: &mut Value, configuration: &Value) {
        const MAX_ANNOTATION: usize = 200 << 10;
        if self.manager == "kubectl" && !object["metadata"]["annotations"][LAST_APPLIED].text().is_empty() {
            let mut recorded = configuration.clone();
            recorded.pointer_mut("/metadata/annotations").map(|annotations| annotations.remove(LAST_APPLIED));
            object["metadata"]["annotations"]
                .put(LAST_APPLIED, Some(format!("{recorded}\n")).filter(|text| text.len() <= MAX_ANNOTATION).into());
        }
    }
}

/// Whether a write would change nothing but the times, and so the order, of the managers' entries.
pub fn is_unchanged(new: &Value, old: &Value) -> bool {
    let same_but = |new: &Value, old: &Value, except: &str| {
        let is_compared = |(name, _): &(&String, &Value)| *name != except;
        new.entries().filter(is_compared).eq(old.entries().filter(is_compared))
    };
    let [entries, earlier] = [new, old].map(|object| object["metadata"]["managedFields"].items());
    same_but(new, old, "metadata")
        && same_but(&new["metadata"], &old["metadata"], "managedFields")
        && entries.len() == earlier.len()
        && entries.iter().zip(earlier).all(|(entry, beside)| {
            same_but(entry, beside, "time") || earlier.iter().any(|other| same_but(entry, other, "time"))
        })
}
