//! Registry logins, and the Docker configuration files in which pull secrets hold them.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow};
use base64::prelude::*;
use serde::{Deserialize, Serialize};

use crate::ImageName;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    pub username: String,
    pub password: String,
    /// An OAuth refresh token, which stands in for both.
    pub identity_token: String,
}

impl Credential {
    /// `auth` is `USER:PASSWORD` in base64. It counts if it is not empty.
    pub(super) fn new(username: String, password: String, auth: &str, identity_token: String) -> anyhow::Result<Self> {
        if auth.is_empty() {
            return Ok(Self { username, password, identity_token });
        }
        let decoded = BASE64_STANDARD_NO_PAD.decode(auth.trim().trim_end_matches('=')).ok();
        let text = decoded.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
        let (username, password) = text.split_once(':').context("`auth` must be USER:PASSWORD in base64")?;
        Ok(Self { username: username.into(), password: password.into(), identity_token })
    }
}

#[derive(Deserialize)]
struct Entry {
    username: Option<String>,
    password: Option<String>,
    auth: Option<String>,
    identitytoken: Option<String>,
}

/// Logins by the images that they are for.
#[derive(Default)]
pub struct Keyring(Vec<(String, Credential)>);

impl Keyring {
    /// Reads Docker's `config.json`, or the older `.dockercfg`, which lacks the `auths` around the entries.
    pub fn add(&mut self, text: &[u8]) -> anyhow::Result<()> {
        // The parser's own words could quote a password.
        let malformed =
            |_| anyhow!("it is not a Docker configuration; make it with `kubectl create secret docker-registry`");
        let mut whole: serde_json::Value = serde_json::from_slice(text).map_err(malformed)?;
        let entries = whole.get_mut("auths").map(serde_json::Value::take).unwrap_or(whole);
        for (key, entry) in BTreeMap::<String, Entry>::deserialize(entries).map_err(malformed)? {
            let [username, password, auth, token] =
                [entry.username, entry.password, entry.auth, entry.identitytoken].map(Option::unwrap_or_default);
            self.0.push((pattern_of(&key), Credential::new(username, password, &auth, token)?));
        }
        Ok(())
    }

    /// The most specific first.
    pub fn lookup(&self, name: &ImageName) -> Vec<Credential> {
        let mut fitting: Vec<_> = self.0.iter().filter(|(pattern, _)| covers(pattern, name)).collect();
        fitting.sort_by(|one, other| other.0.cmp(&one.0));
        fitting.into_iter().map(|(_, credential)| credential.clone()).collect()
    }
}

/// `HOST[:PORT]/PATH`, without a scheme or the API's version.
fn pattern_of(key: &str) -> String {
    let key = key.split_once("://").map_or(key, |(_, rest)| rest);
    let (host, path) = key.split_once('/').unwrap_or((key, ""));
    let path = path.strip_prefix("v1/").or(path.strip_prefix("v2/")).unwrap_or(path);
    format!("{}/{path}", super::registries::canonical(host))
}

fn covers(pattern: &str, name: &ImageName) -> bool {
    fn parts(host: &str) -> (Vec<&str>, &str) {
        let (host, port) = host.rsplit_once(':').unwrap_or((host, ""));
        (host.split('.').collect(), port)
    }
    let (host, path) = pattern.split_once('/').unwrap_or_default();
    let ((wanted, wanted_port), (labels, port)) = (parts(host), parts(name.registry()));
    let fits = |(wanted, label): (&&str, &&str)| match wanted.split_once('*') {
        Some((start, end)) => label.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => wanted == label,
    };
    (wanted.len(), wanted_port) == (labels.len(), port)
        && wanted.iter().zip(&labels).all(fits)
        && name.0.repository().starts_with(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_only_to_its_own_registry() {
        let keys = ["https://index.docker.io/v1/", "*.example.test", "a.example.test/team", "example.test:5000"];
        let entries = keys.map(|key| (key.to_owned(), serde_json::json!({"username": key})));
        let mut keyring = Keyring::default();
        keyring.add(serde_json::Value::from_iter(entries).to_string().as_bytes()).unwrap();
        for (image, expected) in [
            ("busybox", &[keys[0]][..]),
            ("a.example.test/team/app", &[keys[2], keys[1]]),
            ("a.example.test/app", &[keys[1]]),
            ("example.test:5000/app", &[keys[3]]),
            ("example.test/app", &[]),
            ("a.example.test:5000/app", &[]),
            ("a.example.test.other.test/app", &[]),
        ] {
            let found = keyring.lookup(&image.parse().unwrap());
            assert_eq!(Vec::from_iter(found.iter().map(|login| &login.username)), expected, "{image}");
        }
    }

    #[test]
    fn an_error_does_not_quote_the_secret() {
        let error = Keyring::default().add(br#"{"auths": {"example.test": "hunter2"}}"#).unwrap_err();
        assert!(!format!("{error:#}").contains("hunter2"));
    }
}
