//! Nobody grants what they do not hold, unless they may `escalate` that role or `bind` it.

use coracle_api::json::Json;
use coracle_api::{Key, Resource, Status};
use serde_json::Value;

use super::{Rule, is_unrestricted};
use crate::access::Attributes;
use crate::admission::{Operation, Plugin, Review};

const GROUP: &str = "rbac.authorization.k8s.io";
/// Each combination of verb, group, resource and name is checked, and a small role can have billions.
const MAX_ACTIONS: usize = 100_000;
const MAX_SHOWN: usize = 200;

pub struct NoEscalation;

#[async_trait::async_trait]
impl Plugin for NoEscalation {
    fn applies(&self, review: &Review) -> bool {
        review.resource.group == GROUP
            && matches!(review.operation, Operation::Create | Operation::Update)
            && !is_unrestricted(&review.caller.user)
    }

    async fn validate(&self, review: &Review, object: &Value) -> Result<(), Status> {
        if review.changes_only_ownership(object) {
            Ok(())
        } else if review.resource.kind.ends_with("Binding") {
            check_binding(review, &object["roleRef"])
        } else {
            check_role(review, object)
        }
    }
}

fn may(review: &Review, verb: &str, plural: &str, name: &str) -> bool {
    let namespace = review.key.namespace.to_string();
    review.api.allows(&review.caller.user, &Attributes { namespace, ..Attributes::new(verb, GROUP, plural, name) })
}

fn check_role(review: &Review, role: &Value) -> Result<(), Status> {
    if may(review, "escalate", &review.resource.plural, &review.key.name) {
        return Ok(());
    }
    check_held(review, &Rule::all_of(role))?;
    // Selectors can gather any role at all.
    if review.old.into_iter().chain([role]).any(|role| !role["aggregationRule"].is_null()) {
        let refusal = |_| review.forbid("must have cluster-admin privileges to use the aggregationRule");
        check_held(review, &Rule::everything()).map_err(refusal)?;
    }
    Ok(())
}

fn check_binding(review: &Review, reference: &Value) -> Result<(), Status> {
    let name = reference["name"].text();
    let (plural, key) = if reference["kind"] == "Role" {
        ("roles", review.key.sibling(name))
    } else {
        ("clusterroles", Key::cluster(name))
    };
    if may(review, "bind", plural, name) {
        return Ok(());
    }
    let rules = review.api.access.rbac.role(&review.api.store.mirror, &key);
    check_held(review, &rules.ok_or_else(|| Status::not_found(Resource::named(&format!("{GROUP}/v1"), plural), name))?)
}

fn check_held(review: &Review, granted: &[Rule]) -> Result<(), Status> {
    if granted.iter().map(Rule::breadth).fold(0, usize::saturating_add) > MAX_ACTIONS {
        return Err(review.forbid(format!(
            "the rules grant more than {MAX_ACTIONS} combinations of verb, group, resource and name; split the role"
        )));
    }
    let user = &review.caller.user;
    let (held, _) = review.api.access.rbac.rules(&review.api.store.mirror, user, &review.key.namespace);
    let mut lacking = std::collections::BTreeMap::<String, Vec<String>>::new();
    for action in granted.iter().flat_map(|rule| rule.beyond(&held)).take(MAX_SHOWN) {
        lacking.entry(action.to_string()).or_default().push(format!("{:?}", action.verb()));
    }
    if lacking.is_empty() {
        return Ok(());
    }
    let groups: Vec<_> = user.groups.iter().map(|group| format!("{group:?}")).collect();
    let lines = lacking.iter().map(|(target, verbs)| format!("\n{{{target}, Verbs:[{}]}}", verbs.join(" ")));
    Err(review.forbid(format!(
        "user {:?} (groups=[{}]) is attempting to grant RBAC permissions not currently held:{}",
        user.name,
        groups.join(" "),
        lines.collect::<String>()
    )))
}
