use std::fmt;
use std::str::FromStr;

use oci_client::Reference;

/// A full reference: `busybox` reads as `docker.io/library/busybox:latest`.
#[derive(Clone, Debug)]
pub struct ImageName(pub(crate) Reference);

impl FromStr for ImageName {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let refusal = |why| {
            anyhow::anyhow!("{text:?} is not an image name ({why}); write [REGISTRY/]NAME[:TAG][@DIGEST] in lower case")
        };
        text.parse().map(Self).map_err(refusal)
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
