//! Who is asking. Client certificates are judged once for each connection, in the listener; the rest is here.

mod bootstrap_token;
pub mod impersonation;
pub mod legacy_token;
mod oidc;
pub mod service_account;
mod token_file;

use std::sync::{Arc, OnceLock};

use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL};
use base64::prelude::*;
use coracle_api::User;
use coracle_api::json::Json;
use coracle_pki::jwt::Token;
use foldhash::HashMap;
pub use oidc::OidcSettings;
use parking_lot::Mutex;
use serde_json::{Value, json};
pub use token_file::TokenFile;

use crate::Api;

pub const ANONYMOUS: &str = "system:anonymous";
const UNAUTHENTICATED: &str = "system:unauthenticated";
const MAX_TOKEN_BYTES: usize = 64 << 10;
const MAX_REMEMBERED_TOKENS: usize = 1024;

#[derive(Default)]
pub struct Authenticator {
    /// By the token's digest.
    signed: Mutex<HashMap<[u8; 32], Arc<Signed>>>,
    oidc_keys: oidc::Keys,
}

/// A token that this cluster is known to have signed.
struct Signed {
    claims: Value,
    /// Whom they name, if they are a service account's.
    account: OnceLock<Arc<User>>,
}

/// What a token proves.
pub struct Bearer {
    pub user: Arc<User>,
    /// Those of the wanted audiences that the token is for.
    pub audiences: Vec<String>,
}

impl Api {
    /// The error says why the token is refused; only a TokenReview shows it.
    pub(crate) async fn authenticate_token(&self, text: &str, wanted: &[String]) -> Result<Bearer, String> {
        let settings = &self.config.access;
        // Tokens that name no audience are for this API.
        let for_this_api = |user| addressed(Arc::new(user), settings.audiences.iter().map(String::as_str), wanted);
        if text.len() > MAX_TOKEN_BYTES {
            return Err(format!("the token is longer than {MAX_TOKEN_BYTES} bytes"));
        }
        let digest = coracle_pki::sha256(text.as_bytes());
        if let Some(user) = settings.token_file.user(&digest) {
            return for_this_api(user.clone());
        } else if let Some(user) = bootstrap_token::user(self, text) {
            return for_this_api(user);
        }
        let remembered = self.access.authenticator.signed.lock().get(&digest).cloned();
        let signed = match remembered {
            Some(signed) => signed,
            None => {
                let token = Token::parse(text).ok_or("invalid bearer token")?;
                if let Some(oidc) = settings.oidc.as_ref().filter(|oidc| token.claims["iss"] == *oidc.issuer) {
                    return for_this_api(Box::pin(oidc.user(&token, &self.access.authenticator.oidc_keys)).await?);
                }
                self.check_signature(token, digest)?
            }
        };
        let Signed { claims, account } = &*signed;
        if claims["iss"] == legacy_token::ISSUER {
            return for_this_api(Box::pin(legacy_token::user(self, claims, text)).await?);
        }
        service_account::check(self, claims)?;
        addressed(account.get_or_init(|| service_account::user(claims).into()).clone(), claims["aud"].texts(), wanted)
    }

    fn check_signature(&self, token: Token, digest: [u8; 32]) -> Result<Arc<Signed>, &'static str> {
        if !self.authorities.service_account_key.trusted.iter().any(|key| token.is_signed_by(key)) {
            return Err("invalid bearer token");
        }
        let signed = Arc::new(Signed { claims: token.claims, account: OnceLock::new() });
        let mut remembered = self.access.authenticator.signed.lock();
        if remembered.len() >= MAX_REMEMBERED_TOKENS {
            remembered.clear();
        }
        remembered.insert(digest, signed.clone());
        Ok(signed)
    }
}

fn addressed<'a>(user: Arc<User>, named: impl Iterator<Item = &'a str>, wanted: &[String]) -> Result<Bearer, String> {
    let named: Vec<_> = named.collect();
    let audiences: Vec<_> = wanted.iter().filter(|audience| named.contains(&audience.as_str())).cloned().collect();
    if audiences.is_empty() {
        return Err(format!("token audiences {named:?} is invalid for the target audiences {wanted:?}"));
    }
    Ok(Bearer { user, audiences })
}

/// Removes the bearer token from `headers`, so that nothing later can log it or pass it on.
/// Browsers cannot set a WebSocket's headers, so they send it as a subprotocol.
pub fn take_bearer_token(headers: &mut HeaderMap) -> Option<String> {
    const PREFIX: &str = "base64url.bearer.authorization.k8s.io.";
    let in_header = headers.remove(AUTHORIZATION).and_then(|value| {
        let bytes = value.as_bytes();
        let value = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into);
        let (scheme, token) = value.trim().split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then(|| token.to_owned())
    });
    let offered =
        headers.get_all(SEC_WEBSOCKET_PROTOCOL).iter().flat_map(|value| value.to_str().unwrap_or_default().split(','));
    let (tokens, others): (Vec<_>, Vec<_>) = offered.map(str::trim).partition(|offer| offer.starts_with(PREFIX));
    let in_protocol = match tokens[..] {
        [] => return in_header,
        [one] => BASE64_URL_SAFE_NO_PAD.decode(&one[PREFIX.len()..]).unwrap_or_default(),
        _ => Vec::new(),
    };
    headers.insert(SEC_WEBSOCKET_PROTOCOL, others.join(", ").try_into().ok()?);
    in_header.or(Some(String::from_utf8(in_protocol).unwrap_or_default()))
}

pub fn anonymous() -> User {
    User { name: ANONYMOUS.into(), groups: vec![UNAUTHENTICATED.into()], ..User::default() }
}

/// `UserInfo`, as reviews and the audit log show it.
pub fn user_info(user: &User) -> Value {
    let mut info = json!({"username": user.name, "groups": user.groups});
    info.put("uid", (!user.uid.is_empty()).then_some(user.uid.as_str()).into());
    user.extra.iter().for_each(|(key, values)| info["extra"].put(key, values.as_slice().into()));
    info
}

/// One value of a Secret, or nothing if it is absent or not text.
fn secret_text(secret: &Value, key: &str) -> String {
    let bytes = coracle_api::codec::decode_base64(secret["data"][key].text());
    bytes.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default()
}

/// Compares digests, so that the time taken says nothing of the secret.
fn is_same_secret(one: &str, other: &str) -> bool {
    coracle_pki::sha256(one.as_bytes()) == coracle_pki::sha256(other.as_bytes())
}
