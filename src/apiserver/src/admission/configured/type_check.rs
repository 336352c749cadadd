//! Tells in a policy's status which expressions do not fit the kinds that it names.

use coracle_api::json::Json;
use coracle_api::schema::Shape;
use coracle_api::{Resource, Status};
use coracle_cel::{Declared, Effort, Sort};
use coracle_client::Request;
use serde_json::{Value, json};

use crate::Api;
use crate::registry::Kind;

const MAX_KINDS: usize = 10;

pub async fn type_check(api: &Api) -> Result<(), Status> {
    let policies = Resource::named("admissionregistration.k8s.io/v1", "validatingadmissionpolicies");
    for policy in api.configured.policies.all(&api.store.mirror).iter() {
        let generation = policy.written["metadata"]["generation"].int();
        if policy.written["status"]["observedGeneration"].int() < generation {
            let mut written = policy.written.clone();
            written["status"].put("observedGeneration", generation.into());
            written["status"]
                .put("typeChecking", json!({"expressionWarnings": warnings(api, &policy.written["spec"])}));
            api.write_as_server(Request::update(policies, written).at("status")).await?;
        }
    }
    Ok(())
}

fn warnings(api: &Api, spec: &Value) -> Vec<Value> {
    let is_named = |resource: &Resource| {
        let parts =
            [("apiGroups", &resource.group), ("apiVersions", &resource.version), ("resources", &resource.plural)];
        let rules = spec["matchConstraints"]["resourceRules"].items();
        rules.iter().any(|rule| parts.iter().all(|(list, name)| rule[list].texts().any(|own| own == *name)))
    };
    let kinds: Vec<_> =
        api.registry.all().into_iter().filter(|kind| is_named(&kind.resource)).take(MAX_KINDS).collect();
    let (mut warnings, effort) = (Vec::new(), Effort::default());
    for (index, validation) in spec["validations"].items().iter().enumerate() {
        for (field, source) in
            ["expression", "messageExpression"].into_iter().filter_map(|it| Some((it, validation[it].as_str()?)))
        {
            let problems: Vec<_> = kinds.iter().filter_map(|kind| problem(kind, source, &effort)).collect();
            if !problems.is_empty() {
                warnings.push(
                    json!({"fieldRef": format!("spec.validations[{index}].{field}"), "warning": problems.join("\n")}),
                );
            }
        }
    }
    warnings
}

fn problem(kind: &Kind, source: &str, effort: &Effort) -> Option<String> {
    let shape = kind.resource.schema.map(|of| Shape::Struct(of.id));
    let declared =
        shape.as_ref().map(|shape| shape as &dyn Declared).or(kind.version().map(|version| version.declared()))?;
    let mut scope = coracle_kinds::expression_scope(true);
    scope.variables.extend([
        ("object", Sort::of(declared)),
        ("oldObject", Sort::of(declared)),
        ("variables", Sort::Unknown),
    ]);
    let why = coracle_cel::check(source, &scope, effort).err().filter(|_| !effort.is_exhausted())?;
    Some(format!("{}, Kind={}: ERROR: {why}", kind.resource.api_version, kind.resource.kind))
}
