//! As much of the grammar of image references as the default pull policy depends on.

use coracle_api::image_name::{MAX_REPOSITORY_BYTES, is_digest, is_path_part, split};

use crate::rules::grammar::is_digits;

fn is_lower_hex(byte: &u8) -> bool {
    matches!(byte, b'0'..=b'9' | b'a'..=b'f')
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
    let (name, tag, digest) = split(image);
    let (path, implied) = match name.split_once('/') {
        Some((first, path)) if is_registry(first) && (first.contains('.') || !is_path_part(first)) => (path, 0),
        Some(_) => (name, 0),
        None => (name, "library/".len()),
    };
    let is_image_id = image.len() == 64 && image.as_bytes().iter().all(is_lower_hex);
    tag.map_or(digest.is_none(), |tag| tag == "latest")
        && digest.is_none_or(|digest| is_digest(digest, is_lower_hex))
        && !is_image_id
        && path.len() + implied <= MAX_REPOSITORY_BYTES
        && path.split('/').all(is_path_part)
}
