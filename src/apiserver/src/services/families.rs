//! Which IP families a Service has.

use coracle_api::Cause;
use coracle_api::json::Json;
use coracle_kinds::Field;
use serde_json::{Value, json};

fn check(spec: &Value, rules: impl FnOnce(&Field)) -> Result<(), Vec<Cause>> {
    let causes = Field::inspect(&json!({"spec": spec}), None, None, |service| rules(&service.at("spec"))).causes;
    if causes.is_empty() { Ok(()) } else { Err(causes) }
}

fn family_of(address: &str) -> &'static str {
    if address.contains(':') { "IPv6" } else { "IPv4" }
}

/// Fills in `ipFamilyPolicy` and `ipFamilies`. `configured` are the cluster's, the main one first.
pub(super) fn settle(spec: &mut Value, old: &Value, configured: &[&str]) -> Result<(), Vec<Cause>> {
    // With no address and no endpoints of ours, any family will do.
    let is_unbound = spec["clusterIP"] == "None" && spec.get("selector").is_none();
    let usual = if is_unbound { "RequireDualStack" } else { "SingleStack" };
    spec.or_set("ipFamilyPolicy", old["ipFamilyPolicy"].as_str().unwrap_or(usual));
    check(spec, coracle_kinds::validate_service_addresses)?;

    let is_single = spec["ipFamilyPolicy"] == "SingleStack";
    if is_single && spec.get("ipFamilies").is_some_and(|families| *families == old["ipFamilies"]) {
        spec.put("ipFamilies", json!([old["ipFamilies"][0]]));
    }
    if is_single && spec.get("clusterIPs").is_some_and(|addresses| *addresses == old["clusterIPs"]) {
        spec.put("clusterIPs", json!([old["clusterIPs"][0]]));
    }
    check(spec, |spec| {
        let counts = |spec: &Value| ["clusterIPs", "ipFamilies"].map(|list| spec[list].items().len());
        if is_single && counts(spec).contains(&2) {
            spec.at("ipFamilyPolicy").invalid("must be 'RequireDualStack' or 'PreferDualStack' for two IP families");
        } else if !is_single && counts(old)[1] == 2 && counts(spec)[1] == 1 {
            spec.at("ipFamilyPolicy").invalid("must be 'SingleStack' to release the secondary IP family");
        }
        for address in spec.at("clusterIPs").each().skip(counts(spec)[1]).filter(|address| address.text() != "None") {
            if !configured.contains(&family_of(address.text())) {
                address.invalid("its family is not configured on this cluster");
            }
        }
    })?;

    let named = spec["clusterIPs"].texts().skip(spec["ipFamilies"].items().len()).filter(|address| *address != "None");
    Vec::from_iter(named.map(family_of)).into_iter().for_each(|family| spec.push("ipFamilies", family));
    spec.or_set("ipFamilies", &configured[..1]);
    if !is_single && (is_unbound || configured.len() == 2) && spec["ipFamilies"].items().len() == 1 {
        spec.push("ipFamilies", if spec["ipFamilies"][0] == "IPv4" { "IPv6" } else { "IPv4" });
    }
    if is_unbound {
        return Ok(());
    }
    check(spec, |spec| {
        if spec["ipFamilyPolicy"] == "RequireDualStack" && configured.len() < 2 {
            spec.at("ipFamilyPolicy").invalid("this cluster is not configured for dual-stack services");
        }
        let others = spec.at("ipFamilies").each().filter(|named| !configured.contains(&named.text()));
        others.for_each(|other| other.invalid("not configured on this cluster"));
    })
}
