//! Lists, and the tokens that page through them.

use std::sync::Arc;

use base64::prelude::*;
use coracle_api::{Filter, Key, Object, Revision, Status, time};
use coracle_store::{HISTORY_AGE, Range};
use serde::{Deserialize, Serialize};

use super::store_error;
use crate::Api;
use crate::registry::Kind;

#[derive(Default)]
pub struct ListOptions {
    pub revision: Option<Revision>,
    /// List as of `revision`, instead of at any time since.
    pub exact: bool,
    pub limit: Option<usize>,
    pub continue_token: String,
}

/// Both "" and "0" name no revision.
pub fn parse_revision(text: &str) -> Result<Option<Revision>, Status> {
    let refusal = |_| Status::bad_request(format!("invalid resource version {text:?}: use one that the server gave"));
    if matches!(text, "" | "0") { Ok(None) } else { text.parse().map(Some).map_err(refusal) }
}

pub struct Listing {
    pub objects: Vec<Arc<Object>>,
    pub revision: Revision,
    pub continue_token: Option<String>,
    pub remaining: Option<usize>,
}

#[derive(Serialize, Deserialize)]
struct Token {
    /// Absent in a token that goes on from the present.
    revision: Option<Revision>,
    /// When the first page was read, in seconds.
    begun: i64,
    namespace: String,
    name: String,
}

impl Token {
    fn encode(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(self).unwrap_or_default())
    }

    fn decode(text: &str) -> Result<Self, Status> {
        let token = BASE64_URL_SAFE_NO_PAD.decode(text).ok().and_then(|json| serde_json::from_slice(&json).ok());
        token.ok_or_else(|| {
            Status::bad_request("invalid continue token: pass on the one from the previous page unchanged")
        })
    }

    fn has_expired(&self, now: i64) -> bool {
        self.revision.is_some() && now.saturating_sub(self.begun) > HISTORY_AGE.as_secs() as i64
    }

    fn expiry(self) -> Status {
        let message = "The provided continue parameter is too old to display a consistent list result. Start a new list \
                       without it, or use the token in this answer to go on with objects as they are now.";
        Status { continue_token: Some(Self { revision: None, ..self }.encode().into()), ..Status::expired(message) }
    }
}

impl Api {
    pub(crate) async fn list(&self, kind: &Kind, filter: &Filter, options: &ListOptions) -> Result<Listing, Status> {
        self.store.backend.catch_up().await.map_err(store_error)?;
        let (mirror, now) = (&self.store.mirror, time::now().as_second());
        let token = (!options.continue_token.is_empty()).then(|| Token::decode(&options.continue_token)).transpose()?;
        let revision = match (&token, options.revision) {
            (Some(_), Some(_)) => {
                return Err(Status::bad_request("specifying resource version is not allowed when using continue"));
            }
            (Some(token), None) => token.revision,
            // Asking for the future makes the store say so.
            (None, asked) => asked.filter(|asked| options.exact || *asked > mirror.revision()),
        };
        let (early, late) = kind.stages(filter);
        let after = token.as_ref().map(|token| Key::new(&token.namespace, &token.name));
        let (page, begun) =
            match (mirror.list(&kind.collection, &early, &Range { revision, after, limit: options.limit }), token) {
                (Err(coracle_store::Error::Expired { .. }), Some(token)) => return Err(token.expiry()),
                (_, Some(token)) if token.has_expired(now) => return Err(token.expiry()),
                (page, token) => (
                    page.map_err(store_error)?,
                    token.filter(|token| token.revision.is_some()).map_or(now, |token| token.begun),
                ),
            };
        let last = page.objects.last().filter(|_| page.remaining > 0).map(|last| &last.meta.key);
        let next = last.map(|key| Token {
            revision: Some(page.revision),
            begun,
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
        });
        let mut objects = self.served_all(kind, page.objects).await?;
        objects.retain(|object| late.as_ref().is_none_or(|late| late.matches(object)));
        Ok(Listing {
            objects,
            revision: page.revision,
            remaining: (next.is_some() && filter.labels.is_empty() && filter.fields.is_empty())
                .then_some(page.remaining),
            continue_token: next.as_ref().map(Token::encode),
        })
    }
}

#[test]
fn a_token_expires_after_five_minutes_and_leaves_one_that_goes_on() {
    let token = Token { revision: Some(7), begun: 1000, namespace: "ns".into(), name: "last".into() };
    assert!(!token.has_expired(1300) && token.has_expired(1301));
    let next = Token::decode(&token.expiry().continue_token.unwrap()).unwrap();
    assert_eq!((next.revision, next.name.as_str(), next.has_expired(9999)), (None, "last", false));
}
