//! The current context of a kubeconfig, as far as a component needs it.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use coracle_api::codec::{Encoding, decode_base64};
use coracle_api::json::Json;
use coracle_host::files::At;
use serde_json::Value;

const USER_FIELDS: [&str; 6] =
    ["client-certificate", "client-certificate-data", "client-key", "client-key-data", "token", "tokenFile"];
const CLUSTER_FIELDS: [&str; 4] = ["server", "certificate-authority", "certificate-authority-data", "extensions"];

pub enum Token {
    Given(String),
    /// It is read for each request, since it may be replaced.
    File(PathBuf),
}

pub struct Kubeconfig {
    pub server: String,
    pub authority: Option<Vec<u8>>,
    /// A certificate chain and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    pub token: Option<Token>,
}

pub fn read(path: &Path) -> anyhow::Result<Kubeconfig> {
    let config = Encoding::Yaml.decode(&std::fs::read(path).at(path)?, None).map_err(|why| anyhow!(why))?;
    let find = |kind: &str, name: &Value| {
        let entry = config[format!("{kind}s")].items().iter().find(|entry| entry["name"] == *name);
        entry.map(|entry| &entry[kind]).with_context(|| format!("it has no {kind} named {name}"))
    };
    let context = find("context", &config["current-context"])?;
    let (cluster, user) = (find("cluster", &context["cluster"])?, find("user", &context["user"])?);
    for (part, known) in [(cluster, &CLUSTER_FIELDS[..]), (user, &USER_FIELDS)] {
        if let Some((name, _)) = part.entries().find(|(name, _)| !known.contains(&name.as_str())) {
            bail!("{name} is not supported; use only {}", known.join(", "));
        }
    }
    let beside = |name: &str| path.with_file_name(name);
    let content = |part: &Value, name: &str| match (part[format!("{name}-data")].as_str(), part[name].as_str()) {
        (Some(encoded), _) => decode_base64(encoded).with_context(|| format!("{name}-data is not base64")).map(Some),
        (None, file) => Ok(file.map(|file| std::fs::read(beside(file)).at(file)).transpose()?),
    };
    let server = cluster["server"].text().trim_end_matches('/');
    anyhow::ensure!(server.starts_with("https://"), "its server must be an https:// URL");
    let from_file = user["tokenFile"].as_str().map(|file| Token::File(beside(file)));
    Ok(Kubeconfig {
        server: server.to_owned(),
        authority: content(cluster, "certificate-authority")?,
        identity: content(user, "client-certificate")?.zip(content(user, "client-key")?),
        token: from_file.or(user["token"].as_str().map(|token| Token::Given(token.to_owned()))),
    })
}
