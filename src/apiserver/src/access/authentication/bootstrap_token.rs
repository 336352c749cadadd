//! Tokens of the form `abcdef.0123456789abcdef`, each kept in a Secret, with which machines join.

use coracle_api::{Key, User, time};

use super::{is_same_secret, secret_text};
use crate::Api;

const GROUP: &str = "system:bootstrappers";

pub fn user(api: &Api, token: &str) -> Option<User> {
    let is_part = |part: &str, length| part.len() == length && part.bytes().all(is_lower_alphanumeric);
    let (id, key) = token.split_once('.').filter(|(id, key)| is_part(id, 6) && is_part(key, 16))?;
    let stored = api.store.mirror.get("secrets", &Key::new("kube-system", &format!("bootstrap-token-{id}")))?;
    let secret = stored.value();
    let (expiry, extra_groups) = (secret_text(&secret, "expiration"), secret_text(&secret, "auth-extra-groups"));
    let mut groups: Vec<_> = extra_groups.split(',').filter(|group| !group.is_empty()).collect();
    let is_valid = api.config.access.bootstrap_tokens
        && stored.meta.deleted.is_none()
        && secret["type"] == "bootstrap.kubernetes.io/token"
        && secret_text(&secret, "token-id") == id
        && is_same_secret(&secret_text(&secret, "token-secret"), key)
        && secret_text(&secret, "usage-bootstrap-authentication") == "true"
        && (expiry.is_empty() || time::parse(&expiry).is_some_and(|expiry| time::now() < expiry))
        && groups.iter().all(|group| is_extra_group(group));
    groups.push(GROUP);
    groups.sort_unstable();
    groups.dedup();
    is_valid.then(|| User::new(format!("system:bootstrap:{id}"), &groups))
}

fn is_lower_alphanumeric(byte: u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit()
}

fn is_extra_group(group: &str) -> bool {
    let rest = group.strip_prefix(GROUP).and_then(|rest| rest.strip_prefix(':')).unwrap_or_default();
    rest.len() <= 256
        && rest.bytes().last().is_some_and(is_lower_alphanumeric)
        && rest.bytes().all(|byte| is_lower_alphanumeric(byte) || b":-".contains(&byte))
}
