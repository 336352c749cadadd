use coracle_api::Key;
use serde_json::{Value, json};

use super::MANAGED_BY;
use super::ranges::ServiceRanges;
use super::repair::AddressRepair;
use crate::testing::{at, cluster_object, object, plan, stamp, summary};

fn range(name: &str, cidr: &str, is_deleted: bool) -> Value {
    let metadata = json!({"finalizers": ["networking.k8s.io/service-cidr-finalizer"], "deletionTimestamp": is_deleted.then(|| stamp(0))});
    cluster_object(
        &format!("networking.k8s.io/v1/ServiceCIDR/{name}"),
        json!({"metadata": metadata, "spec": {"cidrs": [cidr]}}),
    )
}

fn record() -> Value {
    let metadata = json!({"labels": {MANAGED_BY.0: MANAGED_BY.1}, "creationTimestamp": stamp(0)});
    let parent = json!({"resource": "services", "namespace": "ns", "name": "web"});
    cluster_object(
        "networking.k8s.io/v1/IPAddress/10.9.0.5",
        json!({"metadata": metadata, "spec": {"parentRef": parent}}),
    )
}

#[test]
fn a_deleted_range_waits_for_its_grace_and_its_addresses() {
    let done = |more: &[Value], time| {
        summary(&plan(
            &ServiceRanges,
            &Key::cluster("own"),
            &[&[range("own", "10.9.0.0/24", true)], more].concat(),
            at(time),
        ))
    };
    assert_eq!((done(&[], 9), done(&[], 10)), (vec![], vec!["patch servicecidrs/own".into()]));
    assert_eq!(done(&[record()], 99), ["update servicecidrs/own status"]);
    assert_eq!(done(&[record(), range("wider", "10.9.0.0/16", false)], 99), ["patch servicecidrs/own"]);
    assert_eq!(done(&[record(), range("wider", "10.9.0.0/16", true)], 99), ["update servicecidrs/own status"]);
}

#[test]
fn a_lost_record_is_made_again_and_a_stray_one_goes_after_a_minute() {
    let (service, all) =
        (object("v1/Service/web", json!({"spec": {"clusterIPs": ["10.9.0.5"]}})), range("all", "10.9.0.0/24", false));
    let done = |key: Key, objects: &[Value], time| summary(&plan(&AddressRepair, &key, objects, at(time)));
    assert_eq!(done(Key::new("ns", "web"), &[service.clone(), all], 0), ["create ipaddresses/10.9.0.5"]);
    assert_eq!(done(Key::cluster("10.9.0.5"), &[record(), service], 99), [""; 0]);
    assert_eq!(done(Key::cluster("10.9.0.5"), &[record()], 59), [""; 0]);
    assert_eq!(done(Key::cluster("10.9.0.5"), &[record()], 60), ["delete ipaddresses/10.9.0.5"]);
}
