//! The expressions and statements of rules.

use ipnet::IpNet;
use serde_json::{Value, json};

use crate::Family;

fn payload(protocol: &str, field: &str) -> Value {
    json!({"payload": {"protocol": protocol, "field": field}})
}

pub fn source(family: Family) -> Value {
    payload(family.protocol(), "saddr")
}

pub fn destination(family: Family) -> Value {
    payload(family.protocol(), "daddr")
}

pub fn port() -> Value {
    payload("th", "dport")
}

pub fn meta(key: &str) -> Value {
    json!({"meta": {"key": key}})
}

/// The key of a set of addresses with protocols and ports.
pub fn socket(family: Family) -> Value {
    json!({"concat": [destination(family), meta("l4proto"), port()]})
}

pub fn socket_type(family: Family) -> Value {
    json!([family.address_type(), "inet_proto", "inet_service"])
}

fn test(left: Value, operator: &str, right: Value) -> Value {
    json!({"match": {"op": operator, "left": left, "right": right}})
}

pub fn is(left: Value, right: impl Into<Value>) -> Value {
    test(left, "==", right.into())
}

pub fn is_not(left: Value, right: impl Into<Value>) -> Value {
    test(left, "!=", right.into())
}

pub fn is_in(left: Value, set: &str) -> Value {
    is(left, format!("@{set}"))
}

pub fn prefix(range: IpNet) -> Value {
    json!({"prefix": {"addr": range.network(), "len": range.prefix_len()}})
}

/// `end` is `saddr` or `daddr`.
pub fn is_of_node(end: &str) -> Value {
    is(json!({"fib": {"result": "type", "flags": [end]}}), "local")
}

pub fn in_state(states: &[&str]) -> Value {
    test(json!({"ct": {"key": "state"}}), "in", json!(states))
}

pub fn is_marked(mark: u32) -> Value {
    is_not(json!({"&": [meta("mark"), mark]}), 0)
}

/// `operator` is `|` or `^`.
pub fn change_mark(operator: &str, mark: u32) -> Value {
    json!({"mangle": {"key": meta("mark"), "value": {operator: [meta("mark"), mark]}}})
}

pub fn dispatch(key: Value, map: &str) -> Value {
    json!({"vmap": {"key": key, "data": format!("@{map}")}})
}

/// A statement with no arguments, such as `drop` or `masquerade`.
pub fn act(verb: &str) -> Value {
    json!({verb: null})
}

pub fn goto(chain: &str) -> Value {
    json!({"goto": {"target": chain}})
}

pub fn jump(chain: &str) -> Value {
    json!({"jump": {"target": chain}})
}

pub fn translate(to: std::net::SocketAddr) -> Value {
    json!({"dnat": {"addr": to.ip(), "port": to.port()}})
}

/// As nftables names a protocol of the API.
pub fn transport(name: &str) -> Option<&'static str> {
    ["tcp", "udp", "sctp"].into_iter().find(|own| own.eq_ignore_ascii_case(name))
}
