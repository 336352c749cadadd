//! No input makes a parser panic, and what one accepts survives a trip through its printer.

use serde_json::{Value, json};

use crate::codec::{Encoding, protobuf};
use crate::patch::PatchKind;
use crate::schedule::{Schedule, TimeZone};
use crate::schema::{Type, normalize};
use crate::{FieldSelector, LabelSelector, Quantity, Resource, time};

fn pod_type() -> &'static Type {
    Resource::named("v1", "pods").schema.unwrap()
}

fn pod() -> Value {
    let container = json!({
        "name": "a", "image": "app", "args": ["-v"], "ports": [{"containerPort": 80}], "env": [{"name": "A", "value": "1"}],
        "resources": {"limits": {"cpu": "500m", "memory": "1Gi"}}, "livenessProbe": {"httpGet": {"port": "web"}},
    });
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "name": "p", "labels": {"a": "b"}, "finalizers": ["x", "y"], "creationTimestamp": "2025-01-02T03:04:05Z",
            "managedFields": [{"manager": "m", "fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {}}}],
        },
        "spec": {"containers": [container, {"name": "b"}], "hostPID": true, "volumes": [{"name": "v", "emptyDir": {}}]},
    })
}

/// As the pipeline goes on with what it has decoded.
fn is_a_pod(mut value: Value) -> bool {
    if normalize(&mut value, pod_type()).is_err() {
        return false;
    }
    let mut again = value.clone();
    assert!(normalize(&mut again, pod_type()).is_ok() && again == value, "the normal form is not stable: {value}");
    protobuf::encode(&value, pod_type());
    true
}

#[test]
fn protobuf() {
    let examples = vec![protobuf::encode(&pod(), pod_type())];
    coracle_fuzz::bytes(3000, examples, |bytes| protobuf::decode(bytes, pod_type()).is_ok_and(is_a_pod));
}

#[test]
fn yaml_and_json() {
    let anchors = "metadata: &m {name: a, labels: {a: 'b'}}\nspec:\n  <<: *m\n  hostPID: yes\n  priority: 0644\n";
    coracle_fuzz::texts(600, &[&crate::codec::yaml::encode(&pod()), &pod().to_string(), anchors], |text| {
        let decoded = Encoding::Yaml.decode(text.as_bytes(), None);
        decoded.inspect(|_| drop(Encoding::Yaml.repeated_keys(text.as_bytes()))).is_ok_and(is_a_pod)
    });
}

#[test]
fn patches() {
    let examples = vec![
        json!({"spec": {
            "$setElementOrder/containers": [{"name": "c"}, {"name": "a"}],
            "containers": [{"name": "c"}, {"name": "a", "ports": [{"containerPort": 80, "$patch": "delete"}]}],
            "volumes": [{"name": "v", "$retainKeys": ["name", "hostPath"], "hostPath": {"path": "/"}}],
        }}),
        json!({"metadata": {"$deleteFromPrimitiveList/finalizers": ["x"], "labels": {"$patch": "replace", "c": "d"}}}),
        json!([
            {"op": "copy", "from": "/spec/containers/0", "path": "/spec/containers/-"},
            {"op": "test", "path": "/metadata/labels/a", "value": "b"},
            {"op": "move", "from": "/metadata/labels", "path": "/metadata/annotations"},
        ]),
        pod(),
    ];
    coracle_fuzz::values(1000, examples, |patch| {
        let outcomes = PatchKind::ALL.map(|kind| {
            let mut target = pod();
            kind.apply(&mut target, patch, Some(pod_type())).is_ok() && is_a_pod(target)
        });
        outcomes.contains(&true)
    });
}

#[test]
fn selectors() {
    let examples =
        ["a=b,c!=d,e==f", "example.com/a in (b, c),!d,e notin (f),g>1,h", "spec.nodeName=a\\,b,metadata.name!=c"];
    coracle_fuzz::texts(5000, &examples, |text| {
        let labels = text.parse::<LabelSelector>().map(|selector| selector.to_string());
        labels.iter().for_each(|shown| assert_eq!(&shown.parse::<LabelSelector>().unwrap().to_string(), shown));
        FieldSelector::parse(text, Resource::named("v1", "pods")).is_ok() || labels.is_ok()
    });
}

#[test]
fn quantities() {
    coracle_fuzz::texts(20_000, &["100m", "1.5Gi", "-12e6", "+.5E-3", "7Ei", "0.000000001", "999P"], |text| {
        let Ok(amount) = text.parse::<Quantity>() else { return false };
        let shown = amount.to_string();
        assert!(shown.parse::<Quantity>().is_ok_and(|again| again == amount), "{shown} is another amount");
        assert!(amount.units().signum() * amount.millis().signum() >= 0);
        Quantity::canonical(text).is_ok()
    });
}

#[test]
fn schedules() {
    let now = time::parse("2025-03-30T00:30:00Z").unwrap();
    coracle_fuzz::texts(3000, &["*/5 1-3,7 ? JAN-jun mon", "@every 1h30m", "@daily", "0 0 29 2 *"], |text| {
        let Ok(schedule) = text.parse::<Schedule>() else { return false };
        assert!(schedule.next(now, &TimeZone::UTC).is_none_or(|next| next > now));
        true
    });
}
