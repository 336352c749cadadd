//! Image names. They are read here since oci-client's parser compiles a pattern that costs a node 13 MiB for good.

use std::fmt;
use std::str::FromStr;

use coracle_api::image_name::{MAX_REPOSITORY_BYTES, is_digest, is_joined, is_path_part, split};
use oci_client::Reference;

const DOCKER_HUB: &str = "docker.io";
const MAX_TAG_CHARACTERS: usize = 128;

/// A full reference: `busybox` reads as `docker.io/library/busybox:latest`.
#[derive(Clone, Debug)]
pub struct ImageName(pub(crate) Reference);

impl FromStr for ImageName {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let refusal = |why| {
            anyhow::anyhow!("{text:?} is not an image name ({why}); write [REGISTRY/]NAME[:TAG][@DIGEST] in lower case")
        };
        parse(text).map(Self).map_err(refusal)
    }
}

impl ImageName {
    pub fn registry(&self) -> &str {
        self.0.registry()
    }

    pub(crate) fn with_digest(&self, digest: &str) -> String {
        format!("{}/{}@{digest}", self.0.registry(), self.0.repository())
    }
}

/// A digest makes the tag meaningless, so it is left out then.
impl fmt::Display for ImageName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.0.digest() {
            Some(digest) => out.write_str(&self.with_digest(digest)),
            None => write!(out, "{}/{}:{}", self.0.registry(), self.0.repository(), self.0.tag().unwrap_or("latest")),
        }
    }
}

fn parse(text: &str) -> Result<Reference, &'static str> {
    let (name, tag, digest) = split(text);
    let path = name.split_once('/').filter(|(first, _)| is_address(first)).map_or(name, |(_, path)| path);
    let (registry, repository) = locate(name);
    let is_digest = |digest| is_digest(digest, u8::is_ascii_hexdigit);
    let rules = [
        (path.split('/').all(is_path_part), "invalid reference format"),
        (repository.len() <= MAX_REPOSITORY_BYTES, "repository name must not be more than 255 characters"),
        (tag.is_none_or(is_tag), "invalid reference format: a tag is up to 128 letters, digits, '_', '.' and '-'"),
        (digest.is_none_or(is_digest), "invalid reference format: a digest is a whole sha256, sha384 or sha512 sum"),
    ];
    if let Some((_, why)) = rules.into_iter().find(|(is_kept, _)| !is_kept) {
        return Err(why);
    }
    Ok(match (tag, digest) {
        (Some(tag), Some(digest)) => Reference::with_tag_and_digest(registry, repository, tag.into(), digest.into()),
        (None, Some(digest)) => Reference::with_digest(registry, repository, digest.into()),
        (tag, None) => Reference::with_tag(registry, repository, tag.unwrap_or("latest").into()),
    })
}

/// The registry and the repository in it.
fn locate(name: &str) -> (String, String) {
    let on_hub = match name.split_once('/') {
        Some((DOCKER_HUB | "index.docker.io", path)) => path,
        Some((host, path)) if host == "localhost" || host.contains(['.', ':']) => return (host.into(), path.into()),
        _ => name,
    };
    (DOCKER_HUB.into(), if on_hub.contains('/') { on_hub.into() } else { format!("library/{on_hub}") })
}

fn is_address(text: &str) -> bool {
    let (host, port) = text.split_once(':').unwrap_or((text, "0"));
    let is_label = |label| is_joined(label, |next| next.is_ascii_alphanumeric(), &[]);
    host.split('.').all(is_label) && !port.is_empty() && port.bytes().all(|next| next.is_ascii_digit())
}

fn is_tag(text: &str) -> bool {
    text.starts_with(regex_syntax::is_word_character)
        && text.chars().all(|next| regex_syntax::is_word_character(next) || next == '.' || next == '-')
        && text.chars().count() <= MAX_TAG_CHARACTERS
}

#[test]
fn names_are_read_as_the_registry_client_reads_them() {
    let sum = |algorithm, digit: &str, count| format!("@{algorithm}:{}", digit.repeat(count));
    let digests = [sum("sha256", "a", 64), sum("sha384", "F", 96), sum("sha512", "0", 128)];
    let bad_digests = [sum("sha256", "a", 63), sum("sha256", "g", 64), sum("md5", "a", 32)];
    let long = [127, 247, 254].map(|count| "a".repeat(count));
    let short = "a A 5 é . _ __ - / : @ \n a.b/ a:5/ localhost/ docker.io/ index.docker.io/".split(' ');
    let pieces = Vec::from_iter(short.chain(digests.iter().chain(&bad_digests).chain(&long).map(String::as_str)));
    let (mut texts, mut accepted) = (vec![String::new()], 0);
    for _ in 0..3 {
        texts = texts.iter().flat_map(|text| pieces.iter().map(move |piece| format!("{text}{piece}"))).collect();
        texts.retain(|text| text.len() < 260);
        for (before, after) in [("", ""), ("a", "a"), ("a", "/a"), ("a:", "")] {
            for text in texts.iter().map(|text| format!("{before}{text}{after}")) {
                let ours = parse(&text).ok();
                assert_eq!(ours, text.parse().ok(), "{text:?}");
                accepted += usize::from(ours.is_some());
            }
        }
    }
    assert!(accepted > 1000 && parse("").is_err(), "{accepted}");
}
