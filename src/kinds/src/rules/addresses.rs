//! The newer fields of the API take addresses and ranges only in their canonical spelling.

use coracle_api::names::Problem;

use crate::core::network::{parse_cidr, parse_ip};

fn respelling(text: &str, canonical: impl ToString) -> Problem {
    let canonical = canonical.to_string();
    (text != canonical).then(|| format!("must be in canonical form ({canonical:?})"))
}

pub fn canonical_ip(text: &str) -> Problem {
    match parse_ip(text) {
        Some(address) => respelling(text, address.to_canonical()),
        None => Some("must be a valid IP address (such as 10.9.8.7 or 2001:db8::ffff)".into()),
    }
}

/// An address with the length of its network's prefix.
pub fn canonical_interface(text: &str) -> Problem {
    match parse_cidr(text) {
        Some(range) if range.addr() != range.addr().to_canonical() => Some("must not be IPv4-mapped".into()),
        Some(range) => respelling(text, range),
        None => Some("must be a valid CIDR value (such as 10.9.8.0/24 or 2001:db8::/64)".into()),
    }
}

pub fn canonical_range(text: &str) -> Problem {
    canonical_interface(text).or_else(|| respelling(text, parse_cidr(text)?.trunc()))
}
