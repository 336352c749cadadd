//! Addresses and ports, as the older fields of the API accept them.

use std::net::{IpAddr, Ipv4Addr};

use coracle_api::json::Json;
use coracle_api::names;
use ipnet::IpNet;

use crate::Field;

pub const PROTOCOLS: &[&str] = &["SCTP", "TCP", "UDP"];

fn decimal(text: &str) -> Option<u8> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok()).flatten()
}

/// Allows leading zeros, and reads an IPv4-mapped address as IPv4.
pub fn parse_ip(text: &str) -> Option<IpAddr> {
    if text.contains(':') {
        return text.parse::<IpAddr>().ok().map(|address| address.to_canonical());
    }
    let octets: [u8; 4] = text.split('.').map(decimal).collect::<Option<Vec<_>>>()?.try_into().ok()?;
    Some(Ipv4Addr::from(octets).into())
}

pub fn not_an_address(text: &str) -> names::Problem {
    parse_ip(text).map(|_| "must be a DNS name, not an IP address".into())
}

pub fn parse_cidr(text: &str) -> Option<IpNet> {
    let (address, length) = text.split_once('/')?;
    let address = if address.contains(':') { address.parse().ok()? } else { parse_ip(address)? };
    IpNet::new(address, decimal(length)?).ok()
}

pub fn ip(field: &Field) -> Option<IpAddr> {
    let (text, parsed) = (field.text(), parse_ip(field.text()));
    match parsed.map(|address| address.to_string()) {
        None => field.invalid("must be a valid IP address, (e.g. 10.9.8.7 or 2001:db8::ffff)"),
        Some(canonical) if canonical == text => {}
        Some(canonical) => field.warn(format!("non-standard IP address {text:?}: use {canonical:?}")),
    }
    parsed
}

/// Spaces around the value are allowed only where `padded`.
pub fn cidr(field: &Field, padded: bool) -> Option<IpNet> {
    let text = if padded { field.text().trim() } else { field.text() };
    let parsed = parse_cidr(text);
    match parsed.map(|range| range.trunc().to_string()) {
        None => field.invalid("must be a valid CIDR value, (e.g. 10.9.8.0/24 or 2001:db8::/64)"),
        Some(canonical) if canonical == text => {}
        Some(canonical) => field.warn(format!("non-standard or ambiguous CIDR value {text:?}: use {canonical:?}")),
    }
    parsed
}

/// An address that traffic may be sent to, so none that would reach the node itself.
pub fn endpoint_ip(field: &Field) {
    let Some(address) = ip(field) else { return };
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local() || address.octets()[..3] == [224, 0, 0],
        IpAddr::V6(address) => address.is_unicast_link_local() || address.segments()[0] & 0xff0f == 0xff02,
    };
    if address.is_unspecified() || address.is_loopback() || is_link_local {
        field.invalid("may not be unspecified, or in the loopback or link-local range");
    }
}

/// `addresses` are those of `list` that could be parsed.
pub fn one_per_family(list: &Field, addresses: &[IpAddr]) {
    let is_dual = matches!(addresses, [first, second] if first.is_ipv4() != second.is_ipv4());
    if list.items().len() > addresses.len().max(1) {
        list.undecidable("the IP families cannot be told while an address is invalid");
    }
    if list.items().len() > 2 || (list.items().len() == 2 && !is_dual) {
        list.invalid("may specify no more than one IP for each IP family");
    }
}

pub fn port_number(port: &Field) {
    port.in_range(1..=65535);
}

pub fn port_number_or_name(port: &Field) {
    if port.is_string() { port.check(names::port_name) } else { port_number(port) }
}

/// What the ports of Services and Endpoints have in common.
pub fn named_ports(ports: &Field) {
    for port in ports.each() {
        if ports.items().len() > 1 {
            port.at("name").need();
        }
        port.at("name").check_optional(names::dns_label);
        port_number(&port.at("port"));
        port.at("protocol").one_of_needed(PROTOCOLS);
        port.at("appProtocol").check_given(names::qualified_name);
    }
}
