//! What the servers must have in common before they can read the store, encrypted under the cluster's token.

use std::num::NonZeroU32;

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::pbkdf2;

use super::messages::Transaction;
use super::{Etcd, layout};
use crate::Error;
use crate::keyring::random;

const SALT_LEN: usize = 16;
/// A token that a person chose may be weak.
const ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).expect("it is not zero");

fn cipher(secret: &str, salt: &[u8]) -> Option<LessSafeKey> {
    let mut key = [0; 32];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, salt, secret.as_bytes(), &mut key);
    UnboundKey::new(&AES_256_GCM, &key).ok().map(LessSafeKey::new)
}

pub(super) fn seal(secret: &str, mut content: Vec<u8>) -> Result<Vec<u8>, Error> {
    let (salt, nonce) = (random::<SALT_LEN>()?, random::<NONCE_LEN>()?);
    let mut seal = || {
        cipher(secret, &salt)?
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut content)
            .ok()
    };
    seal().ok_or_else(|| Error::Storage("cannot encrypt the authorities".into()))?;
    Ok([&salt[..], &nonce, &content].concat())
}

fn open(secret: &str, sealed: &[u8]) -> Option<Vec<u8>> {
    let (salt, rest) = sealed.split_first_chunk::<SALT_LEN>()?;
    let (nonce, content) = rest.split_first_chunk()?;
    Some(
        cipher(secret, salt)?
            .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut content.to_vec())
            .ok()?
            .to_vec(),
    )
}

impl Etcd {
    /// `None` if no cluster has been founded here.
    pub async fn read_shared(&self, secret: &str) -> Result<Option<Vec<u8>>, Error> {
        let why = "this etcd holds a cluster with another token; give --token the content of server/token from one of its servers";
        let stored = self.0.get(layout::SHARED).await?.and_then(|pair| pair.value);
        stored.map(|sealed| open(secret, &sealed).ok_or_else(|| Error::Storage(why.into()))).transpose()
    }

    /// Returns whether it was written, which for a founder means that no other came first.
    pub async fn write_shared(&self, secret: &str, content: Vec<u8>, is_founder: bool) -> Result<bool, Error> {
        let mut transaction = Transaction::default();
        if is_founder {
            transaction.require(layout::SHARED, 0);
        }
        Ok(self.0.transact(transaction.put(layout::SHARED, seal(secret, content)?)).await?.is_some())
    }
}
