//! The `Impersonate-*` headers. Each part of the assumed identity needs a permission of its own.

use axum::http::HeaderMap;
use coracle_api::{Status, User};

use super::{ANONYMOUS, UNAUTHENTICATED, service_account};
use crate::Api;
use crate::access::Attributes;

/// Whom `caller` asks to be, if anyone.
pub fn assumed(api: &Api, caller: &User, headers: &HeaderMap) -> Result<Option<User>, Status> {
    let mut user = User::default();
    for (name, value) in headers {
        let Some(part) = name.as_str().strip_prefix("impersonate-") else { continue };
        let value = String::from_utf8_lossy(value.as_bytes()).into_owned();
        match (part, part.strip_prefix("extra-")) {
            ("user", _) if user.name.is_empty() => user.name = value,
            ("uid", _) if user.uid.is_empty() => user.uid = value,
            ("group", _) => user.groups.push(value),
            (_, Some(key)) => {
                let key = percent_encoding::percent_decode_str(key).decode_utf8_lossy();
                user.extra.entry(key.into_owned()).or_default().push(value);
            }
            _ => return Err(Status::bad_request(format!("the header {name} is unknown or repeated"))),
        }
    }
    if user == User::default() {
        return Ok(None);
    } else if user.name.is_empty() {
        return Err(Status::bad_request("requested a group, UID or extra without impersonating a user"));
    }
    permissions(&user).try_for_each(|permission| api.authorize(caller, &permission).map(drop))?;

    if let Some((namespace, name)) = service_account::split_user_name(&user.name).filter(|_| user.groups.is_empty()) {
        user.groups = service_account::account(namespace, name, "").groups;
    }
    let is_anonymous = user.name == ANONYMOUS;
    if !user.in_group(UNAUTHENTICATED) && (is_anonymous || !user.in_group(User::AUTHENTICATED)) {
        user.groups.push(if is_anonymous { UNAUTHENTICATED } else { User::AUTHENTICATED }.into());
    }
    Ok(Some(user))
}

fn permissions(user: &User) -> impl Iterator<Item = Attributes> {
    const GROUP: &str = "authentication.k8s.io";
    let impersonate = |group, resource, name| Attributes::new("impersonate", group, resource, name);
    let own = match service_account::split_user_name(&user.name) {
        Some((namespace, name)) => {
            Attributes { namespace: namespace.into(), ..impersonate("", "serviceaccounts", name) }
        }
        None => impersonate("", "users", &user.name),
    };
    let extras = user.extra.iter().flat_map(move |(key, values)| {
        values
            .iter()
            .map(move |value| Attributes { subresource: key.clone(), ..impersonate(GROUP, "userextras", value) })
    });
    let groups = user.groups.iter().map(move |group| impersonate("", "groups", group));
    let uid = (!user.uid.is_empty()).then(|| impersonate(GROUP, "uids", &user.uid));
    [own].into_iter().chain(groups).chain(extras).chain(uid)
}
