//! What a HelmChart asks of the helm program.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use coracle_api::codec::decode_base64;
use coracle_api::json::Json;
use coracle_api::time::SignedDuration;
use coracle_api::{Key, Object, Resource, names};
use coracle_client::{Client, Request, Verb};
use serde_json::{Value, json};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

/// The arguments of `helm upgrade`, and the files that they name.
#[derive(Default)]
pub struct Invocation {
    pub arguments: Vec<String>,
    pub files: Vec<(String, Vec<u8>)>,
    pub timeout: Duration,
    /// All whose change calls for an upgrade.
    inputs: Vec<u8>,
}

pub struct Sources<'a> {
    pub client: &'a dyn Client,
    pub chart: &'a Key,
}

impl Sources<'_> {
    async fn fetch(&self, plural: &str, reference: &Value) -> anyhow::Result<Option<Arc<Object>>> {
        let Some(name) = reference["name"].as_str() else { return Ok(None) };
        Ok(Some(
            self.client.call(Request::new(Resource::named("v1", plural), &self.chart.sibling(name), Verb::Get)).await?,
        ))
    }
}

fn entry(secret: &Object, key: &str) -> anyhow::Result<Vec<u8>> {
    secret.value()["data"][key]
        .as_str()
        .and_then(decode_base64)
        .with_context(|| format!("the Secret {} has no key {key:?}", secret.meta.key))
}

impl Invocation {
    /// `config` is the spec of the HelmChartConfig, or null.
    pub async fn new(sources: &Sources<'_>, spec: &Value, config: &Value) -> anyhow::Result<Self> {
        let asked = spec["timeout"]
            .as_str()
            .map(str::parse::<SignedDuration>)
            .transpose()
            .context("timeout must be such as 300s")?;
        let timeout = asked.map_or(DEFAULT_TIMEOUT, SignedDuration::unsigned_abs).min(MAX_TIMEOUT);
        let mut this = Self { timeout, inputs: format!("{spec}{config}").into(), ..Self::default() };
        this.arguments.push(format!("--timeout={}s", timeout.as_secs()));
        let switches = [
            ("createNamespace", "--create-namespace"),
            ("insecureSkipTLSVerify", "--insecure-skip-tls-verify"),
            ("plainHTTP", "--plain-http"),
            ("authPassCredentials", "--pass-credentials"),
            ("takeOwnership", "--take-ownership"),
        ];
        this.arguments
            .extend(switches.into_iter().filter(|(field, _)| spec[field].flag()).map(|(_, flag)| flag.into()));
        for layer in [spec, config] {
            this.add_values(sources, layer).await?;
        }
        this.arguments.extend(spec["set"].entries().map(|(key, value)| set_flag(key, value)));
        this.add_trust(sources, spec).await?;
        this.add_chart(sources, spec).await?;
        Ok(this)
    }

    pub fn fingerprint(&self) -> String {
        names::short_hash(&self.inputs)
    }

    fn add_file(&mut self, flag: &str, content: Vec<u8>, counts: bool) {
        let name = format!("input-{}", self.files.len());
        self.inputs.extend(content.iter().filter(|_| counts));
        self.arguments.push(format!("--{flag}={name}"));
        self.files.push((name, content));
    }

    async fn add_values(&mut self, sources: &Sources<'_>, layer: &Value) -> anyhow::Result<()> {
        if let Some(content) = layer["valuesContent"].as_str() {
            self.add_file("values", content.into(), false);
        }
        for reference in layer["valuesSecrets"].items() {
            let is_optional = reference["ignoreUpdates"].flag();
            let secret = sources
                .fetch("secrets", reference)
                .await
                .or_else(|why| if is_optional { Ok(None) } else { Err(why) })?;
            for (secret, key) in
                secret.iter().flat_map(|secret| reference["keys"].texts().map(move |key| (secret, key)))
            {
                self.add_file("values", entry(secret, key)?, !is_optional);
            }
        }
        Ok(())
    }

    async fn add_trust(&mut self, sources: &Sources<'_>, spec: &Value) -> anyhow::Result<()> {
        let map =
            sources.fetch("configmaps", &spec["repoCAConfigMap"]).await?.map(|map| map.value()).unwrap_or_default();
        let authorities: Vec<_> =
            spec["repoCA"].as_str().into_iter().chain(map["data"].entries().map(|(_, pem)| pem.text())).collect();
        if !authorities.is_empty() {
            self.add_file("ca-file", authorities.join("\n").into(), true);
        }
        if let Some(secret) = sources.fetch("secrets", &spec["dockerRegistrySecret"]).await? {
            // Anything else in such a file can name a program to run.
            let given: Value =
                serde_json::from_slice(&entry(&secret, ".dockerconfigjson")?).context("dockerRegistrySecret")?;
            self.add_file("registry-config", json!({"auths": given["auths"]}).to_string().into(), true);
        }
        Ok(())
    }

    /// The chart is never a path, which would read the server's files.
    async fn add_chart(&mut self, sources: &Sources<'_>, spec: &Value) -> anyhow::Result<()> {
        let is_url = |text: &str| ["https://", "http://", "oci://"].iter().any(|scheme| text.starts_with(scheme));
        let (chart, repo) = (spec["chart"].text(), spec["repo"].text());
        self.arguments.extend(spec["version"].as_str().map(|version| format!("--version={version}")));
        if let Some(secret) = sources.fetch("secrets", &spec["authSecret"]).await? {
            for key in ["username", "password"] {
                let given = entry(&secret, key)?;
                self.arguments.push(format!("--{key}={}", String::from_utf8_lossy(&given)));
                self.inputs.extend(given);
            }
        }
        let source = match spec["chartContent"].as_str().filter(|content| !content.is_empty()) {
            Some(content) => {
                let archive = decode_base64(&content.replace(char::is_whitespace, ""))
                    .context("chartContent must be a .tgz in base64")?;
                self.files.push(("chart.tgz".into(), archive));
                "./chart.tgz".into()
            }
            None if is_url(chart) => chart.into(),
            None if is_url(repo) => {
                ensure!(
                    chart.starts_with(char::is_alphanumeric) && !chart.contains('/'),
                    "with repo, chart must be a plain name"
                );
                // A registry has no index for helm to look the name up in.
                if repo.starts_with("oci://") {
                    format!("{}/{chart}", repo.trim_end_matches('/'))
                } else {
                    self.arguments.push(format!("--repo={repo}"));
                    chart.into()
                }
            }
            None => bail!("give chartContent, a URL as chart, or the URL of a repo and a name as chart"),
        };
        self.arguments.extend(["--", &sources.chart.name, &source].map(String::from));
        Ok(())
    }
}

/// Helm splits a setting at commas, unless they are escaped or make a list.
fn set_flag(key: &str, value: &Value) -> String {
    match value.as_str() {
        None => format!("--set={key}={value}"),
        Some(word @ ("true" | "false" | "null")) => format!("--set={key}={word}"),
        Some(list) if list.starts_with('{') && list.ends_with('}') => format!("--set-string={key}={list}"),
        Some(text) => {
            format!("--set-string={key}={}", text.replace("\\,", ",").replace('\\', "\\\\").replace(',', "\\,"))
        }
    }
}
