//! The grammars that only some groups use.

use coracle_api::names::{self, Problem};

use crate::Field;

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn holds_only(text: &str, marks: &[u8]) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || marks.contains(&byte))
}

pub fn identifier(text: &str) -> Problem {
    let valid = holds_only(text, b"_") && text.starts_with(|first: char| !first.is_ascii_digit());
    (!valid).then(|| "must hold only letters, digits and '_', and not start with a digit".into())
}

pub fn condition_reason(text: &str) -> Problem {
    let valid = holds_only(text, b"_,:")
        && text.starts_with(|first: char| first.is_ascii_alphabetic())
        && !text.ends_with([',', ':']);
    (!valid).then(|| "must start with a letter, hold only letters, digits and '_,:', and not end in ',' or ':'".into())
}

/// A subdomain whose first label may be `*`.
pub fn wildcard_host(text: &str) -> Problem {
    match text.strip_prefix("*.") {
        Some(_) => names::dns_subdomain(&text.replacen('*', "a", 1)),
        None => names::dns_subdomain(text),
    }
}

/// At least two labels, and perhaps a final dot.
pub fn domain_name(text: &str) -> Problem {
    let name = text.strip_suffix('.').unwrap_or(text);
    names::dns_subdomain(name)
        .or_else(|| (!name.contains('.')).then(|| "must be a domain with at least two labels".into()))
        .or_else(|| name.split('.').find_map(names::dns_label))
}

/// Such as `example.com/controller`.
pub fn domain_and_path(text: &str) -> Problem {
    match text.split_once('/') {
        Some((domain, path)) if !path.is_empty() && holds_only(path, b"/-._~%!$&'()*+,;=:") => {
            names::dns_subdomain(domain)
        }
        _ => Some("must be a domain-prefixed path (such as \"example.com/name\")".into()),
    }
}

pub fn semantic_version(text: &str) -> Problem {
    let valid = coracle_cel::Version::parse(text, false).is_some();
    (!valid).then(|| "must be a semantic version, such as 1.2.3 or 1.2.3-rc.1".into())
}

/// Checks `text` as the name of a CSI or device driver, and reports it under `field`.
pub fn driver_name(field: &Field, text: &str) {
    if text.is_empty() {
        field.required("");
    }
    if text.len() > 63 {
        field.too_long(63);
    }
    crate::metadata::check_text(field, &text.to_lowercase(), names::dns_subdomain);
}
