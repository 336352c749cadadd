//! Which names a definition gets, and the conditions that say so.

use coracle_api::json::Json;
use coracle_api::{Resource, time};
use coracle_kinds::rules::has_condition;
use serde_json::{Value, json};

pub const APPROVAL: &str = "api-approved.kubernetes.io";

pub fn set_condition(status: &mut Value, kind: &str, holds: bool, reason: &str, message: &str) {
    let mut new =
        json!({"type": kind, "status": if holds { "True" } else { "False" }, "reason": reason, "message": message});
    let old = status.items_mut("conditions").iter_mut().find(|old| old["type"] == kind);
    let since = old.as_ref().filter(|old| old["status"] == new["status"]).map(|old| old["lastTransitionTime"].clone());
    new.put("lastTransitionTime", since.unwrap_or_else(|| time::format(time::now()).into()));
    match old {
        Some(old) => *old = new,
        None => status.push("conditions", new),
    }
}

pub(crate) fn is_protected(group: &str) -> bool {
    ["k8s.io", "kubernetes.io"]
        .iter()
        .any(|domain| group.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.')))
}

/// Its objects would share their place in the store with those of a built-in kind.
pub(crate) fn shadows_builtin(definition: &Value) -> bool {
    Resource::builtin()
        .iter()
        .any(|own| own.is(definition["spec"]["group"].text(), definition["spec"]["names"]["plural"].text()))
}

/// The names in these fields of `names`.
fn listed<'a>(names: &'a Value, fields: &'a [&str]) -> impl Iterator<Item = &'a str> {
    fields.iter().flat_map(|field| names[field].as_str().into_iter().chain(names[field].texts()))
}

/// The status that `definition` should have, given the accepted names of the others in its group.
pub fn next(definition: &Value, others: &[&Value]) -> Value {
    const RESOURCES: &[&str] = &["plural", "singular", "shortNames"];
    const KINDS: &[&str] = &["kind", "listKind"];
    let (wanted, mut status, mut conflict) = (&definition["spec"]["names"], definition["status"].clone(), None);
    for (field, rivals, reason) in [
        ("plural", RESOURCES, "PluralConflict"),
        ("singular", RESOURCES, "SingularConflict"),
        ("shortNames", RESOURCES, "ShortNamesConflict"),
        ("kind", KINDS, "KindConflict"),
        ("listKind", KINDS, "ListKindConflict"),
        ("categories", &[], ""),
    ] {
        let is_taken = |name: &&str| {
            (field == "plural" && shadows_builtin(definition))
                || others.iter().flat_map(|other| listed(other, rivals)).any(|own| own == *name)
        };
        match listed(wanted, &[field]).find(is_taken) {
            Some(name) => conflict = Some((reason, format!("{name:?} is already in use"))),
            None => status["acceptedNames"].put(field, wanted[field].clone()),
        }
    }
    let (reason, message) = conflict.clone().unwrap_or(("NoConflicts", "no conflicts found".into()));
    set_condition(&mut status, "NamesAccepted", conflict.is_none(), reason, &message);
    if conflict.is_none() {
        set_condition(&mut status, "Established", true, "InitialNamesAccepted", "the initial names have been accepted");
    } else if !has_condition(&status, "Established", "True") {
        set_condition(&mut status, "Established", false, "NotAccepted", "not all names are accepted");
    }
    if is_protected(definition["spec"]["group"].text()) {
        let (kind, approval) =
            ("KubernetesAPIApprovalPolicyConformant", definition["metadata"]["annotations"][APPROVAL].text());
        if approval.contains("://") && !approval.starts_with("unapproved") {
            set_condition(&mut status, kind, true, "ApprovedAnnotation", &format!("approved in {approval}"));
        } else {
            set_condition(&mut status, kind, false, "UnapprovedAnnotation", &format!("not approved: {approval:?}"));
        }
    }
    status
}
