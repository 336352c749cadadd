//! The keys and values that a cluster has in etcd. `docs/etcd.md` describes them.

use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::{Key, Object, Revision};

use super::messages::Pair;
use crate::keyring::PLAIN;
use crate::mirror::Filed;
use crate::{Error, Keyring};

pub const ROOT: &str = "/coracle/";
pub const OBJECTS: &str = "/coracle/objects/";
pub const PORTS: &str = "/coracle/node-ports/";
/// Every write of an object touches it, so its revision tells how far a mirror must have come.
pub const LAST: &str = "/coracle/last";
/// The format, and what is added to etcd's revisions.
pub const FORMAT: &str = "/coracle/format";
pub const SHARED: &str = "/coracle/shared";
pub const RESTORING: &str = "restoring";

pub fn format(offset: Revision) -> String {
    format!("1 {offset}")
}

pub fn offset_in(format: &Pair) -> Result<Revision, Error> {
    let text = String::from_utf8_lossy(format.value.as_deref().unwrap_or_default());
    text.strip_prefix("1 ").and_then(|offset| offset.parse().ok()).ok_or_else(|| {
        Error::Storage(match text.starts_with(RESTORING) {
            true => "a restore into this etcd was cut short; run `coracle snapshot restore` again".into(),
            false => format!(
                "etcd holds the format {text:?}, but this build reads format 1. Run the newer build that wrote it"
            ),
        })
    })
}

pub fn key(collection: &str, key: &Key) -> String {
    format!("{OBJECTS}{collection}/{}/{}", key.namespace, key.name)
}

pub fn split(key: &str) -> Option<(Arc<str>, Key)> {
    let (collection, rest) = key.strip_prefix(OBJECTS)?.split_once('/')?;
    rest.split_once('/').map(|(namespace, name)| (collection.into(), Key::new(namespace, name)))
}

pub fn seal(keyring: &Keyring, collection: &str, object: &Object) -> Result<Vec<u8>, Error> {
    let (id, payload) = match collection {
        "secrets" => {
            (keyring.current(), keyring.encrypt(key(collection, &object.meta.key).as_bytes(), object.json().to_vec())?)
        }
        _ => (PLAIN, object.json().to_vec()),
    };
    Ok([&id.to_be_bytes()[..], &payload].concat())
}

pub fn open(keyring: &Keyring, pair: &Pair, revision: Revision) -> Result<Filed, Error> {
    let damaged = || Error::Storage(format!("{} in etcd is damaged; delete that key, or restore a snapshot", pair.key));
    let (id, payload) = pair.value.as_deref().and_then(<[u8]>::split_first_chunk).ok_or_else(damaged)?;
    let json = keyring.decrypt(u32::from_be_bytes(*id), pair.key.as_bytes(), payload)?;
    let object = Object::parse(json.into()).map_err(|_| damaged())?;
    Ok((split(&pair.key).ok_or_else(damaged)?.0, object.restamped(revision)))
}

/// The keys by which a Service holds its node ports, so that two servers cannot hand out the same one.
pub fn port_keys(collection: &str, object: &Object) -> Vec<String> {
    let spec = if collection == "services" { object.value()["spec"].take() } else { Default::default() };
    let ports =
        spec["ports"].items().iter().map(|port| port["nodePort"].int()).chain([spec["healthCheckNodePort"].int()]);
    let distinct = std::collections::BTreeSet::from_iter(ports.filter(|port| *port > 0));
    distinct.into_iter().map(|port| format!("{PORTS}{port}")).collect()
}
