//! The grammars of names, labels and addresses. Each check returns what is wrong, or `None`.

use rand::Rng;

pub type Problem = Option<String>;

fn unless(valid: bool, problem: &str) -> Problem {
    (!valid).then(|| problem.to_owned())
}

fn longer_than(text: &str, limit: usize) -> Problem {
    (text.len() > limit).then(|| format!("must be no more than {limit} characters"))
}

/// Whether `text` has `edge` characters at both ends, and those or `inner` ones between.
fn is_word(text: &str, edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(edge)
        && bytes.last().is_some_and(edge)
        && bytes.iter().all(|byte| edge(byte) || inner.contains(byte))
}

fn is_lower_word(text: &str) -> bool {
    is_word(text, |byte| byte.is_ascii_lowercase() || byte.is_ascii_digit(), b"-")
}

pub fn dns_label(text: &str) -> Problem {
    let rule = "a lowercase RFC 1123 label must hold only a-z, 0-9 and '-', and start and end with a letter or digit";
    longer_than(text, 63).or_else(|| unless(is_lower_word(text), rule))
}

pub fn dns_1035_label(text: &str) -> Problem {
    let rule = "a DNS-1035 label must hold only a-z, 0-9 and '-', start with a letter and end with a letter or digit";
    let valid = is_lower_word(text) && text.starts_with(|first: char| first.is_ascii_lowercase());
    longer_than(text, 63).or_else(|| unless(valid, rule))
}

pub fn dns_subdomain(text: &str) -> Problem {
    let rule = "a lowercase RFC 1123 subdomain must hold only a-z, 0-9, '-' and '.', \
                and each part must start and end with a letter or digit";
    longer_than(text, 253).or_else(|| unless(text.split('.').all(is_lower_word), rule))
}

/// A label or annotation key: `name` or `domain/name`.
pub fn qualified_name(text: &str) -> Problem {
    let name = match text.split_once('/') {
        Some((prefix, name)) => match dns_subdomain(prefix) {
            Some(problem) => return Some(format!("prefix part: {problem}")),
            None => name,
        },
        None => text,
    };
    let rule = "name part must hold only letters, digits, '-', '_' and '.', and start and end with a letter or digit";
    longer_than(name, 63).or_else(|| unless(is_word(name, u8::is_ascii_alphanumeric, b"-_."), rule))
}

pub fn label_value(text: &str) -> Problem {
    let rule = "a valid label must be empty, or hold only letters, digits, '-', '_' and '.', \
                and start and end with a letter or digit";
    longer_than(text, 63).or_else(|| unless(text.is_empty() || is_word(text, u8::is_ascii_alphanumeric, b"-_."), rule))
}

/// The loosest rule for an object's name: that it fits in a URL.
pub fn path_segment(text: &str) -> Problem {
    unless(text != "." && text != "..", "may not be '.' or '..'")
        .or_else(|| unless(!text.contains(['/', '%']), "may not contain '/' or '%'"))
}

pub fn port_name(text: &str) -> Problem {
    let valid = is_lower_word(text) && !text.contains("--") && text.bytes().any(|byte| byte.is_ascii_lowercase());
    let rule = "must hold only a-z, 0-9 and single inner hyphens, with at least one letter";
    longer_than(text, 15).or_else(|| unless(valid, rule))
}

/// A key of a ConfigMap or Secret, which may become a file name.
pub fn config_key(text: &str) -> Problem {
    let valid = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    longer_than(text, 253)
        .or_else(|| unless(valid, "a valid config key must hold only letters, digits, '-', '_' and '.'"))
        .or_else(|| unless(text != "." && !text.starts_with(".."), "must not be '.' or start with '..'"))
}

pub fn env_name(text: &str) -> Problem {
    let valid = !text.is_empty() && text.bytes().all(|byte| (b' '..=b'~').contains(&byte) && byte != b'=');
    unless(valid, "a valid environment variable name must hold only printable ASCII characters other than '='")
}

/// A `generateName` prefix as it is checked: it may end in a hyphen, since more follows.
pub fn as_prefix(text: &str) -> String {
    text.strip_suffix('-').filter(|stem| !stem.is_empty()).map_or(text.to_owned(), |stem| format!("{stem}a"))
}

pub fn no_backsteps(path: &str) -> Problem {
    unless(path.split('/').all(|step| step != ".."), "must not contain '..'")
}

/// A path that stays beneath its base.
pub fn descending_path(path: &str) -> Problem {
    unless(!path.starts_with('/'), "must be a relative path").or_else(|| no_backsteps(path))
}

/// A file in a volume, where names that start with `..` are the kubelet's.
pub fn volume_file(path: &str) -> Problem {
    descending_path(path).or_else(|| unless(!path.starts_with(".."), "must not start with '..'"))
}

/// Has no vowels, so that generated names spell no words.
const SUFFIX_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

/// Completes a `generateName` prefix.
pub fn generate(prefix: &str) -> String {
    let mut random = rand::rng();
    let suffix = (0..5).map(|_| char::from(SUFFIX_ALPHABET[random.random_range(0..SUFFIX_ALPHABET.len())]));
    prefix[..prefix.floor_char_boundary(58)].chars().chain(suffix).collect()
}

/// A short digest for use in names. It is stored in objects, so it must never change.
pub fn short_hash(bytes: &[u8]) -> String {
    let mut hash = bytes
        .iter()
        .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3));
    let base = SUFFIX_ALPHABET.len() as u64;
    let mut next = || {
        let digit = hash % base;
        hash /= base;
        char::from(SUFFIX_ALPHABET[digit as usize])
    };
    (0..10).map(|_| next()).collect()
}

/// A version 4 UUID.
pub fn new_uid() -> String {
    let bits = (rand::random::<u128>() & !(0xf << 76 | 0x3 << 62)) | 0x4 << 76 | 0x2 << 62;
    let hex = format!("{bits:032x}");
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
