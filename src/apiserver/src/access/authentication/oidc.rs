//! ID tokens of an OpenID Connect provider. Its keys are fetched when a token needs them, never at the start.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use coracle_api::json::Json;
use coracle_api::{User, time};
use coracle_pki::jwt::{self, Token};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;
/// Tokens with unknown keys cannot make the server ask the provider more often than this.
const FETCH_INTERVAL: Duration = Duration::from_secs(5);
/// A key that the provider has withdrawn is trusted for at most this long, if the provider can be reached.
const KEY_LIFE: Duration = Duration::from_secs(3600);

#[derive(Clone, Default)]
pub struct OidcSettings {
    pub issuer: String,
    pub client_id: String,
    /// In PEM. Without them, the machine's own are trusted.
    pub authorities: Option<Vec<u8>>,
    pub username_claim: String,
    pub username_prefix: String,
    pub groups_claim: String,
    pub groups_prefix: String,
    pub required_claims: Vec<(String, String)>,
    pub algorithms: Vec<String>,
}

#[derive(Default)]
pub struct Keys {
    /// The key set, and when it came.
    known: Mutex<Option<(Arc<Value>, Instant)>>,
    /// Held during a fetch.
    last_attempt: tokio::sync::Mutex<Option<Instant>>,
}

impl Keys {
    fn have_signed(&self, token: &Token, max_age: Duration) -> bool {
        let known = self.known.lock().clone().filter(|(_, fetched)| fetched.elapsed() < max_age);
        let is_named = |key: &&Value| token.header["kid"].is_null() || token.header["kid"] == key["kid"];
        known.is_some_and(|(set, _)| set["keys"].items().iter().filter(is_named).any(|key| token.is_signed_by(key)))
    }

    async fn refresh(&self, settings: &OidcSettings) {
        let mut last_attempt = self.last_attempt.lock().await;
        if last_attempt.is_some_and(|at| at.elapsed() < FETCH_INTERVAL) {
            return;
        }
        *last_attempt = Some(Instant::now());
        match settings.fetch_keys().await {
            Ok(set) => *self.known.lock() = Some((set.into(), Instant::now())),
            Err(error) => tracing::warn!("cannot fetch the keys of the OIDC issuer {}: {error:#}", settings.issuer),
        }
        *last_attempt = Some(Instant::now());
    }
}

impl OidcSettings {
    pub(super) async fn user(&self, token: &Token<'_>, keys: &Keys) -> Result<User, String> {
        if !self.algorithms.iter().any(|algorithm| token.header["alg"] == **algorithm) {
            return Err(format!("oidc: the token must be signed with one of {:?}", self.algorithms));
        }
        let user = self.user_of(&token.claims, time::now().as_second()).map_err(|why| format!("oidc: {why}"))?;
        if !keys.have_signed(token, KEY_LIFE) {
            keys.refresh(self).await;
            if !keys.have_signed(token, Duration::MAX) {
                return Err("oidc: no key of the issuer has signed the token".into());
            }
        }
        Ok(user)
    }

    fn user_of(&self, claims: &Value, now: i64) -> anyhow::Result<User> {
        jwt::check_lifetime(claims, now).map_err(anyhow::Error::msg)?;
        let is_addressed = jwt::one_or_many(&claims["aud"]).any(|audience| audience == self.client_id);
        ensure!(is_addressed, "the token is not for the client {:?}", self.client_id);
        for (name, value) in &self.required_claims {
            ensure!(claims[name] == **value, "the required claim {name} is absent or differs");
        }
        let name = claims[&self.username_claim].text();
        ensure!(!name.is_empty(), "the claim {} names no user", self.username_claim);
        let is_verified = claims.get("email_verified").is_none_or(Json::flag);
        ensure!(self.username_claim != "email" || is_verified, "the email address is not verified");
        let groups = jwt::one_or_many(&claims[&self.groups_claim]).filter(|_| !self.groups_claim.is_empty());
        let groups: Vec<_> = groups.map(|group| format!("{}{group}", self.groups_prefix)).collect();
        let groups: Vec<_> = groups.iter().map(String::as_str).collect();
        let mut user = User::new(format!("{}{name}", self.username_prefix), &groups);
        user.extra.extend(claims["jti"].as_str().map(|id| (User::CREDENTIAL_ID.into(), vec![format!("JTI={id}")])));
        Ok(user)
    }

    /// Fails if the settings cannot work, without asking the provider.
    pub fn check(&self) -> anyhow::Result<()> {
        let is_plain = |url: reqwest::Url| url.scheme() == "https" && url.query().or(url.fragment()).is_none();
        ensure!(self.issuer.parse().is_ok_and(is_plain), "oidc-issuer-url must be an https:// URL without a query");
        ensure!(!self.client_id.is_empty(), "oidc-issuer-url needs oidc-client-id as well");
        for algorithm in &self.algorithms {
            let known = jwt::ALGORITHMS;
            ensure!(
                known.contains(&algorithm.as_str()),
                "oidc-signing-algs: use {}, not {algorithm:?}",
                known.join(", ")
            );
        }
        if self.authorities.is_some() {
            self.client().context("oidc-ca-file must hold certificates in PEM")?;
        }
        Ok(())
    }

    fn client(&self) -> anyhow::Result<reqwest::Client> {
        let mut builder = reqwest::Client::builder()
            .dns_resolver(coracle_host::resolver::ForHttp)
            .https_only(true)
            .timeout(FETCH_TIMEOUT);
        if let Some(pem) = &self.authorities {
            let roots = reqwest::Certificate::from_pem_bundle(pem)?;
            ensure!(!roots.is_empty(), "it has none");
            builder = builder.tls_certs_only(roots);
        }
        Ok(builder.build()?)
    }

    async fn fetch_keys(&self) -> anyhow::Result<Value> {
        let client = self.client()?;
        let url = format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
        let provider = fetch_document(&client, &url).await?;
        ensure!(
            provider["issuer"] == *self.issuer,
            "it calls itself {}; use that as oidc-issuer-url",
            provider["issuer"]
        );
        fetch_document(&client, provider["jwks_uri"].text()).await
    }
}

async fn fetch_document(client: &reqwest::Client, url: &str) -> anyhow::Result<Value> {
    let (mut response, mut body) = (client.get(url).send().await?.error_for_status()?, Vec::new());
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= MAX_DOCUMENT_BYTES, "{url} is larger than {MAX_DOCUMENT_BYTES} bytes");
    }
    serde_json::from_slice(&body).with_context(|| format!("{url} is not JSON"))
}
