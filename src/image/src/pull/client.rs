//! Requests to one endpoint, by the OCI distribution protocol.
//!
//! oci-client is not used for these: it has no client certificates, no path for an endpoint, no bound on a manifest,
//! and hides why a login failed.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use base64::prelude::*;
use coracle_host::files::At;
use coracle_host::tasks::back_off;
use coracle_host::tls::{Trust, client_config};
use futures::TryFutureExt;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue, RANGE, WWW_AUTHENTICATE};
use reqwest::{Response, StatusCode};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::sync::Mutex;

use super::Credential;
use super::registries::{Endpoint, is_loopback};
use crate::digest::{self, Hash};
use crate::manifest::{Descriptor, MAX_DOCUMENT};

const CONNECT_LIMIT: Duration = Duration::from_secs(30);
const SILENCE_LIMIT: Duration = Duration::from_secs(120);
/// In a row, without getting further.
const MAX_FAILURES: u32 = 4;
const MAX_QUOTED: usize = 200;
const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";

/// An answer that is not a success.
#[derive(Debug)]
pub struct Refusal {
    status: StatusCode,
    message: String,
}

impl Refusal {
    pub fn is_of_login(&self) -> bool {
        matches!(self.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
    }
}

impl std::error::Error for Refusal {}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}{}", self.status, if self.message.is_empty() { "" } else { ": " }, self.message)
    }
}

pub struct Client<'a> {
    http: reqwest::Client,
    endpoint: &'a Endpoint,
    login: Option<&'a Credential>,
    authorization: Mutex<Option<HeaderValue>>,
}

/// How much of a blob has come.
struct Download {
    file: tokio::fs::File,
    size: u64,
    hash: Hash,
}

impl<'a> Client<'a> {
    pub fn new(endpoint: &'a Endpoint, login: Option<&'a Credential>) -> anyhow::Result<Self> {
        let read = |path: &Option<PathBuf>| path.as_ref().map(|path| std::fs::read(path).at(path)).transpose();
        let tls = &endpoint.tls;
        let (authority, chain, key) = (read(&tls.ca_file)?, read(&tls.cert_file)?, read(&tls.key_file)?);
        let trust = if tls.insecure_skip_verify { Trust::Anyone } else { Trust::Authorities(authority.as_deref()) };
        let builder = reqwest::Client::builder()
            .tls_backend_preconfigured(client_config(trust, chain.as_deref().zip(key.as_deref()))?)
            .dns_resolver(coracle_host::resolver::ForHttp)
            .connect_timeout(CONNECT_LIMIT)
            .read_timeout(SILENCE_LIMIT)
            .user_agent(concat!("coracle/", env!("CARGO_PKG_VERSION")));
        let http = if is_loopback(&endpoint.root) { builder.no_proxy() } else { builder }.build()?;
        Ok(Self { http, endpoint, login, authorization: Mutex::default() })
    }

    pub async fn manifest(&self, tag_or_digest: &str) -> anyhow::Result<Vec<u8>> {
        document(self.get("manifests", tag_or_digest, 0).await?).await
    }

    /// Resumes after a broken connection, and checks the digest.
    pub async fn download(&self, blob: &Descriptor, path: &Path) -> anyhow::Result<()> {
        digest::hex(&blob.digest)?;
        let mut download = Download { file: tokio::fs::File::create(path).await?, size: 0, hash: Hash::default() };
        let mut failures = 0;
        loop {
            let before = download.size;
            let Err(error) = self.resume(blob, &mut download).await else { break };
            failures = if download.size > before { 1 } else { failures + 1 };
            if failures >= MAX_FAILURES || !is_passing(&error) {
                return Err(error);
            }
            tracing::debug!("trying {} again: {error:#}", blob.digest);
            tokio::time::sleep(back_off(failures, Duration::from_secs(1), CONNECT_LIMIT)).await;
        }
        download.file.flush().await?;
        digest::verify(&blob.digest, &download.hash.finish())
    }

    async fn resume(&self, blob: &Descriptor, download: &mut Download) -> anyhow::Result<()> {
        let mut response = self.get("blobs", &blob.digest, download.size).await?;
        // A server that knows no ranges starts over.
        let mut repeated = if response.status() == StatusCode::PARTIAL_CONTENT { 0 } else { download.size };
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            let (old, new) = chunk.split_at(repeated.min(chunk.len() as u64) as usize);
            repeated -= old.len() as u64;
            download.size += new.len() as u64;
            ensure!(download.size <= blob.size, "it is larger than the {} bytes that its manifest states", blob.size);
            download.hash.update(new);
            download.file.write_all(new).await?;
        }
        Ok(())
    }

    async fn get(&self, kind: &str, name: &str, offset: u64) -> anyhow::Result<Response> {
        let Endpoint { root, repository, mirrored, .. } = self.endpoint;
        let mut url = root.clone();
        url.set_path(&format!("{}/{repository}/{kind}/{name}", root.path()));
        mirrored.iter().for_each(|registry| _ = url.query_pairs_mut().append_pair("ns", registry));
        let send = |authorization: &Option<HeaderValue>| {
            let mut request = self.http.get(url.clone()).header(ACCEPT, MANIFEST_TYPES).header(ACCEPT, "*/*");
            if offset > 0 {
                request = request.header(RANGE, format!("bytes={offset}-"));
            }
            let headers = authorization.iter().map(|value| (AUTHORIZATION, value.clone())).collect();
            request.headers(headers).send().map_err(reqwest::Error::without_url)
        };
        let known = self.authorization.lock().await.clone();
        let mut response = send(&known).await?;
        // Tokens expire, so this may happen at any request. A host that a redirect led to gets no login.
        if response.status() == StatusCode::UNAUTHORIZED && response.url().origin() == url.origin() {
            let mut current = self.authorization.lock().await;
            if *current == known {
                *current = self.answer_challenge(&response).await?;
            }
            let fresh = current.clone();
            drop(current);
            if fresh != known {
                response = send(&fresh).await?;
            }
        }
        successful(response).await
    }

    fn basic(&self) -> Option<String> {
        let login = self.login.filter(|login| !login.username.is_empty() || !login.password.is_empty())?;
        Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{}", login.username, login.password))))
    }

    async fn answer_challenge(&self, response: &Response) -> anyhow::Result<Option<HeaderValue>> {
        let answer = match bearer_challenge(response) {
            Some(mut parameters) => {
                let mut parameter = |name: &str| parameters.remove(name);
                let realm = parameter("realm").context("it asks for a token, and does not say where to get one")?;
                let token = self.token(&realm, parameter("service"), parameter("scope")).await;
                Some(format!("Bearer {}", token.with_context(|| format!("no token from {realm:.MAX_QUOTED$}"))?))
            }
            None => self.basic(),
        };
        Ok(answer.map(HeaderValue::try_from).transpose()?)
    }

    async fn token(&self, realm: &str, service: Option<String>, scope: Option<String>) -> anyhow::Result<String> {
        let scope = scope.unwrap_or_else(|| format!("repository:{}:pull", self.endpoint.repository));
        let mut fields: Vec<_> = scope.split(' ').map(|scope| ("scope", scope)).collect();
        fields.extend(service.as_deref().map(|service| ("service", service)));
        let request = match (self.login.filter(|login| !login.identity_token.is_empty()), self.basic()) {
            (Some(login), _) => {
                fields.extend([("grant_type", "refresh_token"), ("client_id", "coracle")]);
                fields.push(("refresh_token", &login.identity_token));
                let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
                self.http.post(realm).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form)
            }
            (None, Some(basic)) => self.http.get(realm).query(&fields).header(AUTHORIZATION, basic),
            (None, None) => self.http.get(realm).query(&fields),
        };
        let response = successful(request.send().await.map_err(reqwest::Error::without_url)?).await?;
        let answer: Value = serde_json::from_slice(&document(response).await?).unwrap_or_default();
        let token = ["token", "access_token"].iter().find_map(|key| answer[key].as_str().filter(|it| !it.is_empty()));
        token.map(String::from).ok_or_else(|| anyhow!("its answer holds none"))
    }
}

/// Its parameters, by their names in lower case.
fn bearer_challenge(response: &Response) -> Option<HashMap<String, String>> {
    let headers = response.headers().get_all(WWW_AUTHENTICATE).iter();
    let mut challenges = headers.filter_map(|value| http_auth::parse_challenges(value.to_str().ok()?).ok()).flatten();
    let bearer = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))?;
    Some(bearer.params.iter().map(|(name, value)| (name.to_lowercase(), value.to_unescaped())).collect())
}

fn is_passing(error: &anyhow::Error) -> bool {
    let is_busy = |refusal: &Refusal| refusal.status.is_server_error() || matches!(refusal.status.as_u16(), 408 | 429);
    error.is::<reqwest::Error>() || error.downcast_ref().is_some_and(is_busy)
}

async fn document(mut response: Response) -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend(chunk);
        ensure!(body.len() as u64 <= MAX_DOCUMENT, "its answer is larger than {MAX_DOCUMENT} bytes");
    }
    Ok(body)
}

async fn successful(response: Response) -> anyhow::Result<Response> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let body = document(response).await.unwrap_or_default();
    let stated = serde_json::from_slice::<Value>(&body).unwrap_or_default();
    let text = String::from_utf8_lossy(&body);
    let text = stated["errors"][0]["message"].as_str().unwrap_or(text.lines().next().unwrap_or_default());
    bail!(Refusal { status, message: text.chars().filter(|letter| !letter.is_control()).take(MAX_QUOTED).collect() })
}
