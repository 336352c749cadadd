//! Runs the cases in `cases/*.yaml`, which are read when the test runs, so that a new one needs no compile.
//!
//! A file is a list of suites. A suite has a valid `object` and its `cases`. A case is a create unless it says otherwise:
//!
//! | key | meaning |
//! |---|---|
//! | `set` | dotted paths (`spec.ports.0.name`) and their values; null removes |
//! | `update` | like `set`, but applied to the stored object as an update |
//! | `stored` | like `set`, applied to the stored object beforehand, unchecked (for a status, say) |
//! | `via` | the subresource of the update |
//! | `causes` | every expected `path: Reason`, such as `spec.type: NotSupported`; none by default |
//! | `says` | texts that some cause must contain |
//! | `warns` | texts that some warning must contain |
//! | `has` | dotted paths and their values in the result |
//! | `cells` | column names and their cells |

use std::collections::BTreeSet;

use coracle_api::json::Json;
use coracle_api::{Resource, codec, schema, time};
use serde_json::{Value, json};

use crate::{Field, Findings, Hooks, apply_defaults, hooks, metadata};

const KEYS: [&str; 9] = ["set", "update", "stored", "via", "causes", "says", "warns", "has", "cells"];

fn place<'a>(value: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('.').fold(value, |value, step| match step.parse::<usize>() {
        Ok(index) => &mut value[index],
        Err(_) => &mut value[step],
    })
}

struct Subject {
    resource: &'static Resource,
    hooks: &'static Hooks,
}

impl Subject {
    fn normal(&self, mut object: Value) -> Value {
        let unknown = schema::normalize(&mut object, self.resource.schema.unwrap()).unwrap();
        assert_eq!(unknown, [""; 0], "unknown fields");
        object
    }

    fn edited(&self, object: &Value, edits: &Value) -> Value {
        let mut object = object.clone();
        edits.entries().for_each(|(path, value)| *place(&mut object, path) = value.clone());
        let mut object = self.normal(object);
        apply_defaults(&mut object, self.resource.schema.unwrap());
        self.normal(object)
    }

    fn inspect(&self, new: &Value, old: Option<&Value>, rules: fn(&Field)) -> Findings {
        Field::inspect(new, old, self.resource.schema, |object| {
            metadata::validate(&object.at("metadata"), self.hooks.name, self.resource.namespaced);
            rules(object);
        })
    }

    fn run(&self, base: &Value, case: &Value) -> (Value, Findings) {
        let has_status = self.resource.subresource("status").is_some();
        let mut object = self.edited(base, &case["set"]);
        object["metadata"].or_set("name", "example");
        object["metadata"].or_set("namespace", self.resource.namespaced.then_some("default"));
        if has_status && !self.hooks.status_on_create {
            object.put("status", json!({}));
        }
        (self.hooks.prepare)(&mut object, None);
        let object = self.normal(object);
        let created = self.inspect(&object, None, self.hooks.validate);
        let old = if case["stored"].is_null() { object } else { self.edited(&object, &case["stored"]) };
        if case["update"].is_null() {
            return (old, created);
        }
        assert_eq!(created.causes, [], "the object to update is not valid: {case}");
        let mut new = self.edited(&old, &case["update"]);
        let part = case["via"].as_str().map(|name| self.hooks.part(name).unwrap());
        match part {
            Some(part) => (part.prepare)(&mut new, &old),
            None => {
                new.put("status", old["status"].clone());
                (self.hooks.prepare)(&mut new, Some(&old));
            }
        }
        let new = self.normal(new);
        let findings = self.inspect(&new, Some(&old), part.map_or(self.hooks.validate, |part| part.validate));
        (new, findings)
    }

    fn faults(&self, base: &Value, case: &Value) -> Vec<String> {
        assert!(case.entries().all(|(key, _)| KEYS.contains(&key.as_str())), "unknown key in {case}");
        let (mut object, Findings { causes, warnings }) = self.run(base, case);
        let mut faults = Vec::new();
        let found: BTreeSet<_> =
            causes.iter().map(|cause| format!("{}: {}", cause.field, cause.reason.replace("FieldValue", ""))).collect();
        if found != case["causes"].texts().map(str::to_owned).collect() {
            faults.push(format!("the causes are {found:?}"));
        }
        if !case["says"].texts().all(|text| causes.iter().any(|cause| cause.message.contains(text))) {
            faults.push(format!("the causes say {:?}", Vec::from_iter(causes.iter().map(|cause| &cause.message))));
        }
        if !case["warns"].texts().all(|text| warnings.iter().any(|warning| warning.contains(text))) {
            faults.push(format!("the warnings are {warnings:?}"));
        }
        for (name, expected) in case["cells"].entries() {
            let column = self.hooks.columns.iter().find(|column| column.name == name);
            let cell = column.map(|column| (column.cell)(&object, time::now()));
            faults.extend((cell.as_ref() != Some(expected)).then(|| format!("the cell {name} is {cell:?}")));
        }
        for (path, expected) in case["has"].entries() {
            let found = place(&mut object, path);
            faults.extend((found != expected).then(|| format!("{path} is {found}")));
        }
        faults
    }
}

#[test]
fn every_case_holds() {
    let mut faults = Vec::new();
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/cases")).unwrap() {
        let path = entry.unwrap().path();
        let suites = codec::yaml::decode(&std::fs::read(&path).unwrap()).unwrap();
        assert!(!suites.items().is_empty(), "{path:?} holds no list of suites");
        for suite in suites.items() {
            let base = &suite["object"];
            let is_it = |it: &Resource| base["apiVersion"] == it.api_version && base["kind"] == it.kind;
            let resource = Resource::builtin().iter().find(|it| is_it(it)).expect("a built-in kind");
            let subject = Subject { resource, hooks: hooks(resource) };
            for case in [&json!({})].into_iter().chain(suite["cases"].items()) {
                let found = subject.faults(base, case).into_iter();
                faults.extend(found.map(|fault| format!("{} {case}\n    {fault}", resource.kind)));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
