use coracle_api::Cause;
use coracle_kinds::Field;
use serde_json::{Value, json};

use super::{HOOKS, rules::RULES};
use crate::constraints;
use crate::schema::Schema;

fn definition(spec: &Value) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    json!({
        "metadata": {"name": "things.example.com"},
        "spec": {
            "group": "example.com", "scope": "Cluster", "conversion": {"strategy": "None"},
            "names": {"plural": "things", "singular": "thing", "kind": "Thing", "listKind": "ThingList"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
        "status": {"storedVersions": ["v1"]},
    })
}

fn complaints(causes: Vec<Cause>) -> String {
    causes.iter().map(|cause| format!("{}: {}\n", cause.field, cause.message)).collect()
}

fn judged(spec: &Value) -> String {
    complaints(Field::inspect(&definition(spec), None, None, HOOKS.validate).causes)
}

fn ruled(mut schema: Value, rule: &str) -> Value {
    schema[RULES] = json!([{"rule": rule}]);
    schema
}

fn words(most: Option<u64>, longest: u64) -> Value {
    json!({"type": "array", "maxItems": most, "items": {"type": "string", "maxLength": longest}})
}

/// The bounds are the largest that Kubernetes 1.34 accepts.
#[test]
fn a_rule_is_refused_from_the_size_at_which_kubernetes_refuses_it() {
    for (rule, most) in [
        ("self.all(a, self.exists_one(b, a == b))", 577),
        ("self.all(a, a.matches('^[a-z]+$'))", 178_571),
        ("self.map(a, a + '.').filter(a, a.contains('..')).size() == 0", 9737),
        ("self.join(',').split(',').size() > 0 && self.isSorted()", 97_181),
    ] {
        assert_eq!(judged(&ruled(words(Some(most), 63), rule)), "", "{rule}");
        assert!(judged(&ruled(words(Some(most + 1), 63), rule)).contains("rule cost exceeds budget"), "{rule}");
    }
}

#[test]
fn a_rule_is_paid_for_once_for_each_item_and_all_rules_together() {
    let inside = |most: Option<u64>| json!({"type": "array", "maxItems": most, "items": ruled(words(Some(9), 9), "'a' in self")});
    assert_eq!(judged(&inside(Some(1000))), "");
    assert!(judged(&inside(None)).contains("items.x-kubernetes-validations[0].rule: Forbidden"));
    let mut many = words(None, 9);
    many[RULES] = vec![json!({"rule": "self.all(a, a != '')"}); 30].into();
    assert!(judged(&many).contains("openAPIV3Schema: Forbidden: estimated rule cost total"), "{}", judged(&many));
}

#[test]
fn a_stored_schema_that_would_now_be_refused_stays_editable() {
    let old = definition(&ruled(words(None, 63), "self.all(a, self.all(b, a == b)) && 1 == 1.0"));
    let mut new = old.clone();
    new["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    assert_eq!(complaints(Field::inspect(&new, Some(&old), None, HOOKS.validate).causes), "");
    assert_ne!(complaints(Field::inspect(&new, None, None, HOOKS.validate).causes), "");
}

#[test]
fn a_schema_runs_out_of_steps() {
    // Each is paid for in full, and is then found to be faulty without being compiled.
    let patterns = (0..40).map(|index| json!({"pattern": format!(r"\p{{None{index}}}{{200}}")}));
    let branches = vec![json!({"maxItems": 9999}); 2000];
    for spec in [
        json!({"type": "string", "allOf": Value::from_iter(patterns)}),
        json!({"type": "array", "items": {"type": "integer"}, "allOf": branches, "default": vec![0; 9000]}),
    ] {
        assert!(judged(&spec).starts_with("<nil>: Forbidden: checking it takes more than 10000000 steps"));
    }
}

#[test]
fn an_object_runs_out_of_steps_on_a_dear_schema() {
    let judged = |length| {
        let schema = Schema::new(&json!({"type": "string", "pattern": "(a?){1000}b"}));
        complaints(Field::inspect(&"a".repeat(length).into(), None, None, |it| constraints::check(it, &schema)).causes)
    };
    assert!(judged(10).contains("should match") && judged(1 << 20).contains("10000000 steps"));
}
