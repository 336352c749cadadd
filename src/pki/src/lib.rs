//! The cluster's authorities, and the certificates and kubeconfigs that they issue.

mod authority;
mod certificate;
pub mod jwt;
mod keys;
mod kubeconfig;
mod pin;
mod rotation;
mod signing_request;
mod tls;
mod version_one;

use std::path::Path;

pub use authority::{Authority, Credential, Role};
pub use certificate::Summary;
use coracle_host::files;
pub use keys::new_key;
pub use kubeconfig::kubeconfig;
pub use pin::{pin, pinned};
pub use rotation::Rotation;
pub use signing_request::{SigningRequest, expiry};
pub use tls::{ClientVerifier, Presented, install_tls_provider};

/// Of their files, which are k3s's: for servers, for clients and for the front proxy.
pub const AUTHORITY_NAMES: [&str; 3] = ["server-ca", "client-ca", "request-header-ca"];
const TOKEN_KEY: &str = "service.key";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("cannot issue a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error("cannot issue a certificate for the usage {0:?}")]
    Usage(String),
    #[error("cannot set up TLS: {0}")]
    Tls(String),
    #[error("cannot sign a token: the kernel gives no random numbers")]
    NoRandomness,
    #[error(
        "{path} is unusable: {why}. Correct it, or restore it from a snapshot; a new one would lock out every client"
    )]
    Damaged { path: String, why: String },
}

impl Error {
    fn damaged(path: &Path, why: impl std::fmt::Display) -> Self {
        Self::Damaged { path: path.display().to_string(), why: why.to_string() }
    }
}

/// The secrets that a cluster is founded on.
pub struct Authorities {
    /// Signs the certificates of servers.
    pub server: Authority,
    /// Signs the certificates of users and nodes.
    pub client: Authority,
    /// Signs the certificate with which the API server speaks for users to extension servers.
    pub front_proxy: Authority,
    /// Signs service account tokens.
    pub service_account_key: jwt::SigningKey,
}

impl Authorities {
    /// Makes whatever `folder` lacks, and takes the end off those of ours that have one.
    pub fn load_or_create(folder: &Path) -> Result<Self, Error> {
        files::create_folder(folder, 0o700)?;
        for name in AUTHORITY_NAMES {
            Authority::create_if_missing(folder, name)?;
            rotation::extend(folder, name)?;
        }
        keys::create_if_missing(&folder.join(TOKEN_KEY))?;
        folder.parent().map_or(Ok(()), files::sync)?;
        Self::load(folder)
    }

    pub fn load(folder: &Path) -> Result<Self, Error> {
        let [server, client, front_proxy] = AUTHORITY_NAMES.map(|name| Authority::load(folder, name));
        let (server, client, mut front_proxy, path) = (server?, client?, front_proxy?, folder.join(TOKEN_KEY));
        // Its one client's key never leaves the process, so nothing is gained by renewing it.
        front_proxy.leaf_life = std::time::Duration::MAX;
        let (current, former) = keys::load(&path)?;
        let service_account_key = jwt::SigningKey::new(&current, &former).map_err(|why| Error::damaged(&path, why))?;
        Ok(Self { server, client, front_proxy, service_account_key })
    }

    pub fn named(&self) -> [(&'static str, &Authority); 3] {
        let [server, client, front_proxy] = AUTHORITY_NAMES;
        [(server, &self.server), (client, &self.client), (front_proxy, &self.front_proxy)]
    }
}

pub fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(sha256(bytes))
}

/// 256 random bits, in hexadecimal.
pub fn new_secret() -> String {
    sha256_hex(&rand::random::<[u8; 32]>())
}

pub fn sha256(bytes: &[u8]) -> [u8; 32] {
    let mut digest = [0; 32];
    digest.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref());
    digest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_client_authority_names_users() {
        let folder = tempfile::tempdir().unwrap();
        let issued = Authorities::load_or_create(folder.path()).unwrap();
        let verifier =
            ClientVerifier::new(&Authorities::load_or_create(folder.path()).unwrap().client.certificate_pem).unwrap();
        let identify =
            |authority: &Authority| verifier.identify(&authority.issue_client("ada", "ops").unwrap().chain());
        let (user, _) = identify(&issued.client).unwrap();
        assert_eq!((user.name.as_str(), user.groups.join(" ").as_str()), ("ada", "ops system:authenticated"));
        assert!(identify(&issued.server).is_none() && identify(&issued.front_proxy).is_none());
    }

    #[test]
    fn a_damaged_authority_is_reported_and_not_replaced() {
        let folder = tempfile::tempdir().unwrap();
        Authorities::load_or_create(folder.path()).unwrap();
        std::fs::remove_file(folder.path().join("client-ca.key")).unwrap();
        let error = Authorities::load_or_create(folder.path()).err().unwrap().to_string();
        assert!(error.contains("client-ca.key is unusable"), "{error}");
        assert!(!folder.path().join("client-ca.key").exists());
    }
}
