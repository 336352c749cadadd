//! Seeded properties, over random objects of every built-in kind.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::json;

use super::*;
use crate::json::{self, Json};
use crate::patch::PatchKind;
use crate::schema::{self, Shape};
use crate::{Object, Resource};

/// Texts that YAML would read as something else, were they not quoted.
const TEXTS: [&str; 14] =
    ["", "a", "yes", "No", "null", "~", "0644", "1e3", "1_000", "a: b", "two\nlines\n", " é\t", "<<", "2020-01-01"];

fn arbitrary(shape: &Shape, depth: usize, random: &mut StdRng) -> Value {
    let mut pick = |texts: &[&str]| Value::from(*texts.choose(random).unwrap());
    match shape {
        Shape::String => pick(&TEXTS),
        Shape::Bytes => pick(&["AA==", "aGVsbG8="]),
        Shape::Time | Shape::MicroTime => pick(&["1969-07-20T20:17:40Z", "2024-02-29T12:00:00.123456+01:00"]),
        Shape::Quantity => pick(&["0", "0.5", "1024Mi", "1e3"]),
        Shape::IntOrString => [json!(0), json!(-7), json!("25%")].choose(random).unwrap().clone(),
        Shape::Bool => random.random::<bool>().into(),
        Shape::Int32 => (*[0, 1, -1, i32::MAX].choose(random).unwrap()).into(),
        Shape::Int64 => (*[0, 1, i64::MIN].choose(random).unwrap()).into(),
        Shape::Double => (*[0.5, -2.25].choose(random).unwrap()).into(),
        Shape::Raw => json!({"any": [1, "thing"]}),
        Shape::Strings => json!(["a", ""]),
        Shape::SchemaOr(_) => arbitrary(&schema::json_schema_props(), depth + 1, random),
        Shape::List(item) => (0..random.random_range(0..3)).map(|_| arbitrary(item, depth, random)).collect(),
        Shape::Map(item) => (0..random.random_range(0..3))
            .map(|_| (*TEXTS[1..12].choose(random).unwrap(), arbitrary(item, depth, random)))
            .collect(),
        Shape::Struct(id) => {
            let fields = &id.get().fields;
            let chosen: Vec<_> = fields.choose_multiple(random, if depth < 7 { 4 } else { 0 }).collect();
            chosen.into_iter().map(|field| (field.name, arbitrary(&field.shape, depth + 1, random))).collect()
        }
    }
}

fn normalized(mut value: Value, of: &Type) -> Value {
    assert_eq!(schema::normalize(&mut value, of).unwrap(), [""; 0]);
    value
}

fn for_objects(seed: u64, mut check: impl FnMut(Value, &'static Type, &mut StdRng)) {
    let mut random = StdRng::seed_from_u64(seed);
    for resource in Resource::builtin().iter().cycle().take(600) {
        let of = resource.schema.unwrap();
        let mut object = arbitrary(&Shape::Struct(of.id), 0, &mut random);
        object.put("apiVersion", resource.api_version.as_str().into());
        object.put("kind", resource.kind.as_str().into());
        object["metadata"].remove("resourceVersion");
        check(normalized(object, of), of, &mut random);
    }
}

#[test]
fn every_encoding_keeps_an_object() {
    for_objects(3, |object, of, _| {
        let encoded = [
            (Encoding::Protobuf, protobuf::encode(&object, of)),
            (Encoding::Yaml, yaml::encode(&object).into()),
            (Encoding::Json, Object::from_value(&object).json().to_vec()),
        ];
        for (encoding, bytes) in encoded {
            assert_eq!(normalized(encoding.decode(&bytes, Some(of)).unwrap(), of), object, "{encoding:?}");
        }
    });
}

#[test]
fn damaged_protobuf_is_refused_or_gives_a_sound_object() {
    for_objects(4, |object, of, random| {
        let mut bytes = protobuf::encode(&object, of);
        let place = random.random_range(4..bytes.len());
        bytes[place] = random.random();
        if let Ok(mut decoded) = protobuf::decode(&bytes, of)
            && schema::normalize(&mut decoded, of).is_ok()
        {
            assert_eq!(normalized(decoded.clone(), of), decoded);
        }
    });
}

#[test]
fn repeating_a_merge_patch_changes_nothing_more() {
    for_objects(5, |object, of, random| {
        let patch = arbitrary(&Shape::Struct(of.id), 0, random);
        for format in [PatchKind::Merge, PatchKind::Strategic] {
            let mut once = object.clone();
            if format.apply(&mut once, &patch, Some(of)).is_ok() {
                // Items that share a merge key stay apart in a list that is new, and merge only the next time.
                if format == PatchKind::Strategic {
                    format.apply(&mut once, &patch, Some(of)).unwrap();
                }
                let mut twice = once.clone();
                format.apply(&mut twice, &patch, Some(of)).unwrap();
                assert_eq!(once, twice, "{format:?} {patch}");
            }
        }
    });
}

#[test]
fn a_json_patch_cannot_grow_without_bound() {
    for from in ["", "/a"] {
        let doubling: Value =
            (0..500).map(|index| json!({"op": "copy", "from": from, "path": format!("/a/{index}")})).collect();
        assert_eq!(PatchKind::Json.apply(&mut json!({"a": {}}), &doubling, None).unwrap_err().code, 422);
    }
}

#[test]
fn repeated_keys_are_found() {
    let document = json::to_bytes(&json!({"a": [{"b": 1, "c": 2}]}));
    assert!(Encoding::Json.repeated_keys(&document).is_empty());
    assert_eq!(Encoding::Json.repeated_keys(br#"{"a": [{"b": 1, "b": 2}]}"#), ["duplicate field \"a[0].b\""]);
    assert_eq!(Encoding::Yaml.repeated_keys(b"a: 1\na: 2\n").len(), 1);
}
