use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::time::Timestamp;
use coracle_api::{Change, Key, LabelSelector, Object, Resource};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{Request, Snapshot};
use serde_json::{Value, json};

/// A ClusterRole with an `aggregationRule` has the rules of the roles that it selects.
pub struct RoleAggregation;

fn cluster_roles() -> &'static Arc<Resource> {
    Resource::named("rbac.authorization.k8s.io/v1", "clusterroles")
}

impl Controller for RoleAggregation {
    fn name(&self) -> &'static str {
        "clusterrole-aggregation-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![cluster_roles()]
    }

    /// Any role may feed any other, so all are planned together.
    fn wakes(&self, _: &Arc<Resource>, _: &Change, _: &Snapshot) -> Vec<Key> {
        vec![Key::cluster("all")]
    }

    fn plan(&self, _: &Key, snapshot: &Snapshot, _: Timestamp) -> Plan {
        let roles = snapshot.cache(cluster_roles()).list("");
        let roles: Roles = roles.iter().map(|role| (&*role.meta.key.name, (&**role, role.value()))).collect();
        let aggregates = roles.iter().filter(|(_, (_, role))| !role["aggregationRule"].is_null());
        Plan::of(aggregates.filter_map(|(name, (object, role))| {
            let mut rules = Vec::new();
            gather(role, &roles, &mut vec![name], &mut rules);
            let is_stale = !role["rules"].items().iter().eq(rules.iter().copied());
            is_stale.then(|| Request::patch(cluster_roles(), &object.meta, json!({"rules": rules})))
        }))
    }
}

type Roles<'a> = BTreeMap<&'a str, (&'a Object, Value)>;

/// Goes through other aggregates to their sources, so that a chain settles at once and a cycle keeps no stale rule.
fn gather<'a>(aggregate: &'a Value, roles: &'a Roles, visited: &mut Vec<&'a str>, rules: &mut Vec<&'a Value>) {
    let selected = |aggregate: &'a Value| {
        let selectors =
            aggregate["aggregationRule"]["clusterRoleSelectors"].items().iter().map(LabelSelector::from_json);
        let matching =
            |selector: LabelSelector| roles.iter().filter(move |(_, (role, _))| selector.matches(&role.meta.labels));
        selectors.flat_map(matching).collect::<Vec<_>>().into_iter().rev()
    };
    let mut pending: Vec<_> = selected(aggregate).collect();
    while let Some((name, (_, role))) = pending.pop() {
        if visited.contains(name) {
            continue;
        }
        visited.push(name);
        if !role["aggregationRule"].is_null() {
            pending.extend(selected(role));
            continue;
        }
        for rule in role["rules"].items() {
            if !rules.contains(&rule) {
                rules.push(rule);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, object, plan, summary, written};

    fn role(name: &str, part_of: &str, gathers: bool, verbs: &[&str]) -> Value {
        let rules: Vec<_> = verbs.iter().map(|verb| json!({"verbs": [verb]})).collect();
        let aggregation = gathers.then(|| json!({"clusterRoleSelectors": [{"matchLabels": {"part-of": name}}]}));
        let rest =
            json!({"metadata": {"labels": {"part-of": part_of}}, "rules": rules, "aggregationRule": aggregation});
        object(&format!("rbac.authorization.k8s.io/v1/ClusterRole/{name}"), rest)
    }

    #[test]
    fn a_chain_settles_in_one_plan_without_duplicates() {
        let roles = [
            role("edit", "", true, &[]),
            role("view", "edit", true, &["get"]),
            role("readers", "view", false, &["get"]),
            role("writers", "edit", false, &["update", "get"]),
        ];
        let plan = plan(&RoleAggregation, &Key::default(), &roles, at(0));
        assert_eq!(summary(&plan), ["patch clusterroles/edit"]);
        assert_eq!(written(&plan, "clusterroles")[0]["rules"], json!([{"verbs": ["get"]}, {"verbs": ["update"]}]));
    }

    #[test]
    fn a_cycle_loses_a_rule_whose_source_is_gone() {
        let plan = plan(
            &RoleAggregation,
            &Key::default(),
            &[role("a", "b", true, &["get"]), role("b", "a", true, &["get"])],
            at(0),
        );
        let rules: Vec<_> = written(&plan, "clusterroles").iter().map(|patch| patch["rules"].items().len()).collect();
        assert_eq!(rules, [0, 0]);
    }
}
