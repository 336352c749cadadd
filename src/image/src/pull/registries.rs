//! `registries.yaml`, in k3s's format: where each registry's images are fetched, and how.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use coracle_host::files::{self, At};
use regex::Regex;
use reqwest::Url;
use serde::Deserialize;

use super::Credential;
use crate::ImageName;

const DOCKER_HUB: &str = "docker.io";
const DOCKER_HUB_API: &str = "registry-1.docker.io";

/// A key with nothing after it is YAML's null, so every level is optional.
type Section<T> = Option<BTreeMap<String, Option<T>>>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Registries {
    mirrors: Section<Mirror>,
    configs: Section<Access>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Mirror {
    endpoint: Option<Vec<Address>>,
    rewrite: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Access {
    auth: Option<Login>,
    tls: Option<Tls>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Login {
    username: Option<String>,
    password: Option<String>,
    auth: Option<String>,
    identity_token: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tls {
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub insecure_skip_verify: bool,
}

/// The root of a registry's API, with no slash at its end.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
struct Address(Url);

impl TryFrom<String> for Address {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = Url::parse(&if text.contains("://") { text } else { format!("https://{text}") }).ok();
        let is_plain = |url: &Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
        let mut url = url
            .filter(|url| matches!(url.scheme(), "http" | "https") && is_plain(url))
            .ok_or("write an endpoint as [http://|https://]HOST[:PORT][/PATH], and put its login under `configs`")?;
        let path = Some(url.path().trim_end_matches('/')).filter(|path| !path.is_empty()).unwrap_or("/v2").to_owned();
        url.set_path(&path);
        Ok(Self(url))
    }
}

/// One place to ask for an image.
pub struct Endpoint {
    pub root: Url,
    pub repository: String,
    /// The registry that a mirror stands for.
    pub mirrored: Option<String>,
    pub login: Option<Credential>,
    pub tls: Tls,
}

pub fn canonical(registry: &str) -> &str {
    if matches!(registry, "index.docker.io" | DOCKER_HUB_API) { DOCKER_HUB } else { registry }
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// The first of `names` that is listed, or else `*`.
fn entry<T: Clone + Default>(section: &Section<T>, names: &[&str]) -> Option<T> {
    let listed = |name: &&str| section.iter().flatten().find(|(own, _)| canonical(own) == canonical(name));
    Some(names.iter().chain(&["*"]).find_map(listed)?.1.clone().unwrap_or_default())
}

impl Login {
    fn credential(self) -> anyhow::Result<Credential> {
        let [username, password, auth, token] =
            [self.username, self.password, self.auth, self.identity_token].map(Option::unwrap_or_default);
        Credential::new(username, password, &auth, token)
    }
}

impl Registries {
    /// A missing file is an empty one.
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let text = files::optional(std::fs::read(path)).at(path)?.unwrap_or_default();
        Self::parse(&text).with_context(|| format!("correct {}, which needs no restart", path.display()))
    }

    fn parse(text: &[u8]) -> anyhow::Result<Self> {
        // A snippet would put passwords into events.
        let parsed = serde_saphyr::from_slice_with_options(text, serde_saphyr::options! { with_snippet: false });
        let all: Self = parsed.map(Option::unwrap_or_default).map_err(|error| anyhow!("{error}"))?;
        let mirrors = all.mirrors.iter().flatten().filter_map(|(_, mirror)| mirror.as_ref());
        for pattern in mirrors.flat_map(|mirror| mirror.rewrite.iter().flat_map(BTreeMap::keys)) {
            Regex::new(pattern).with_context(|| format!("the rewrite {pattern:?} is no regular expression"))?;
        }
        for (host, access) in all.configs.iter().flatten() {
            let Access { auth, tls } = access.clone().unwrap_or_default();
            auth.map(Login::credential).transpose().with_context(|| format!("configs.{host}"))?;
            if tls.is_some_and(|tls| tls.cert_file.is_some() != tls.key_file.is_some()) {
                bail!("configs.{host}: give both cert_file and key_file, or neither");
            }
        }
        Ok(all)
    }

    /// The mirrors in order, then the registry itself. `only_mirrors` spares a registry that has some.
    pub fn endpoints(&self, name: &ImageName, only_mirrors: bool) -> anyhow::Result<Vec<Endpoint>> {
        let (registry, repository) = (name.registry(), name.0.repository());
        let mirror = entry(&self.mirrors, &[registry]).unwrap_or_default();
        let rewrite = |(pattern, replacement): (&String, &String)| {
            let pattern = Regex::new(pattern).ok().filter(|pattern| pattern.is_match(repository))?;
            Some(pattern.replace_all(repository, replacement).into_owned())
        };
        let rewritten = mirror.rewrite.iter().flatten().find_map(rewrite).unwrap_or(repository.into());
        let mirrors = mirror.endpoint.unwrap_or_default().into_iter();
        let mut all =
            mirrors.map(|Address(root)| self.endpoint(root, &rewritten, registry)).collect::<Result<Vec<_>, _>>()?;
        if all.is_empty() || !only_mirrors {
            let host = if registry == DOCKER_HUB { DOCKER_HUB_API } else { registry };
            let mut own = self.endpoint(Url::parse(&format!("https://{host}/v2"))?, repository, registry)?;
            let Tls { ca_file, cert_file, insecure_skip_verify, .. } = &own.tls;
            if is_loopback(&own.root) && ca_file.is_none() && cert_file.is_none() && !insecure_skip_verify {
                own.root = Url::parse(&format!("http://{host}/v2"))?;
            }
            if !all.iter().any(|other| (&other.root, &other.repository) == (&own.root, &own.repository)) {
                all.push(own);
            }
        }
        Ok(all)
    }

    fn endpoint(&self, root: Url, repository: &str, registry: &str) -> anyhow::Result<Endpoint> {
        let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "._-/".contains(letter);
        ensure!(repository.chars().all(is_allowed), "a rewrite gives {repository:?}, which names no repository");
        // The URL leaves out a port that is its scheme's default, and the file may not.
        let with_port =
            format!("{}:{}", root.host_str().unwrap_or_default(), root.port_or_known_default().unwrap_or_default());
        let hosts = [root.authority(), &with_port];
        let Access { auth, tls } = entry(&self.configs, &hosts).unwrap_or_default();
        Ok(Endpoint {
            mirrored: (!hosts.map(canonical).contains(&registry)).then(|| registry.into()),
            login: auth.map(Login::credential).transpose()?,
            tls: tls.unwrap_or_default(),
            repository: repository.into(),
            root,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = r#"
mirrors:
  docker.io:
    endpoint: [bare.test, "http://plain.test:81/v2/cache/"]
    rewrite: {"^library/(.*)": "hub/$1"}
  exempt.test:
  "*":
    endpoint: ["https://any.test"]
configs:
  "bare.test:443":
    auth: {username: user, password: 1234}
  docker.io:
    auth: {auth: "aHViOng="}
"#;

    fn places(text: &str, image: &str, only_mirrors: bool) -> Vec<String> {
        let endpoints = Registries::parse(text.as_bytes()).unwrap().endpoints(&image.parse().unwrap(), only_mirrors);
        let describe = |Endpoint { root, repository, mirrored, login, .. }| {
            let login = login.map(|login| format!(" {}:{}", login.username, login.password)).unwrap_or_default();
            format!("{root}/{repository}{}{login}", mirrored.map(|name| format!("?{name}")).unwrap_or_default())
        };
        endpoints.unwrap().into_iter().map(describe).collect()
    }

    #[test]
    fn mirrors_come_first_and_only_they_see_rewrites() {
        let all = [
            "https://bare.test/v2/hub/app?docker.io user:1234",
            "http://plain.test:81/v2/cache/hub/app?docker.io",
            "https://registry-1.docker.io/v2/library/app hub:x",
        ];
        assert_eq!(places(FILE, "app", false), all);
        assert_eq!(places(FILE, "app", true), all[..2]);
        assert_eq!(places(FILE, "other.test/app", true), ["https://any.test/v2/app?other.test"]);
        assert_eq!(places(FILE, "any.test/app", false), ["https://any.test/v2/app"]);
        assert_eq!(places(FILE, "exempt.test/app", true), ["https://exempt.test/v2/app"]);
        assert_eq!(places("# nothing\n", "localhost:5000/app", true), ["http://localhost:5000/v2/app"]);
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, expected) in [
            ("mirrors:\n  a.test:\n    endpoints: []", &["endpoints", "line 3"][..]),
            ("mirrors: {a.test: {endpoint: ['ftp://b']}}", &["write an endpoint"]),
            ("mirrors: {a.test: {rewrite: {'(': x}}}", &["no regular expression"]),
            ("configs: {a.test: {auth: {auth: x}}}", &["configs.a.test", "base64"]),
            ("configs: {a.test: {tls: {key_file: x}}}", &["cert_file"]),
        ] {
            let message = format!("{:#}", Registries::parse(text.as_bytes()).err().unwrap());
            assert!(expected.iter().all(|part| message.contains(part)), "{message}");
        }
    }
}
