//! The grammar of image names that the API's defaults and a node's pulls share.

pub const MAX_REPOSITORY_BYTES: usize = 255;
const DIGEST_DIGITS: [(&str, usize); 3] = [("sha256:", 64), ("sha384:", 96), ("sha512:", 128)];

/// The name, the tag and the digest, none of them checked.
pub fn split(text: &str) -> (&str, Option<&str>, Option<&str>) {
    let (rest, digest) = text.split_once('@').map_or((text, None), |(rest, digest)| (rest, Some(digest)));
    match rest.rsplit_once(':') {
        // A colon before a slash belongs to a port.
        Some((name, tag)) if !tag.contains('/') => (name, Some(tag), digest),
        _ => (rest, None, digest),
    }
}

pub fn is_path_part(text: &str) -> bool {
    is_joined(text, |next| next.is_ascii_lowercase() || next.is_ascii_digit(), &[".", "_", "__"])
}

/// Whether `text` is words, with dashes or one of `joints` between them.
pub fn is_joined(text: &str, in_word: fn(char) -> bool, joints: &[&str]) -> bool {
    let is_joint = |gap: &str| joints.contains(&gap) || gap.bytes().all(|next| next == b'-');
    text.starts_with(in_word) && text.ends_with(in_word) && text.split(in_word).all(is_joint)
}

/// Whether `text` is a known algorithm and a whole sum.
pub fn is_digest(text: &str, is_digit: fn(&u8) -> bool) -> bool {
    DIGEST_DIGITS.into_iter().any(|(algorithm, digits)| {
        text.strip_prefix(algorithm).is_some_and(|sum| sum.len() == digits && sum.as_bytes().iter().all(is_digit))
    })
}
