//! As much of the grammar of image references as the default pull policy depends on.

use crate::rules::grammar::is_digits;

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_path_step(step: &str) -> bool {
    let is_plain = |next: char| next.is_ascii_lowercase() || next.is_ascii_digit();
    let is_separator = |text: &str| matches!(text, "." | "_" | "__") || text.bytes().all(|byte| byte == b'-');
    step.starts_with(is_plain) && step.ends_with(is_plain) && step.split(is_plain).all(is_separator)
}

fn is_registry(text: &str) -> bool {
    let host = text.rsplit_once(':').filter(|(_, port)| is_digits(port)).map_or(text, |(host, _)| host);
    match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => coracle_api::names::dns_subdomain(&host.to_ascii_lowercase()).is_none(),
    }
}

/// Whether `image` is well formed and means the tag `latest`.
pub fn is_latest(image: &str) -> bool {
    let (rest, digest) = image.split_once('@').map_or((image, None), |(rest, digest)| (rest, Some(digest)));
    let (name, tag) = match rest.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
        _ => (rest, None),
    };
    let (path, implied) = match name.split_once('/') {
        Some((first, path)) if is_registry(first) && (first.contains('.') || !is_path_step(first)) => (path, 0),
        Some(_) => (name, 0),
        None => (name, "library/".len()),
    };
    let is_digest = |digest: &str| {
        let sizes = [("sha256:", 64), ("sha384:", 96), ("sha512:", 128)];
        sizes.iter().any(|(prefix, size)| digest.strip_prefix(prefix).is_some_and(|hex| is_hex(hex, *size)))
    };
    tag.map_or(digest.is_none(), |tag| tag == "latest")
        && digest.is_none_or(is_digest)
        && !is_hex(image, 64)
        && path.len() + implied <= 255
        && path.split('/').all(is_path_step)
}
