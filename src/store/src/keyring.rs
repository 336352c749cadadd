//! The keys that encrypt Secrets on disk, with AES-256-GCM.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use base64::prelude::*;
use coracle_host::files::{self, At};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SystemRandom, generate};

use crate::Error;

/// The key id of a record that is not encrypted.
pub const PLAIN: u32 = 0;

/// A key is on stable storage before anything is encrypted with it, and is dropped only after nothing is.
pub struct Keyring {
    path: PathBuf,
    enabled: bool,
    /// The highest id is the one that encrypts.
    keys: BTreeMap<u32, [u8; 32]>,
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N], Error>
where
    [u8; N]: ring::rand::RandomlyConstructable,
{
    generate(&SystemRandom::new())
        .map(|bytes| bytes.expose())
        .map_err(|_| Error::Storage("the kernel gives no random numbers".into()))
}

impl Keyring {
    /// The file has a line `ID BASE64` for each key. When not `enabled`, its keys only decrypt.
    pub fn open(path: &Path, enabled: bool) -> Result<Self, Error> {
        let text = files::optional(fs::read_to_string(path)).at(path)?.unwrap_or_default();
        let parse = |line: &str| {
            line.split_once(' ')
                .and_then(|(id, key)| Some((id.parse().ok()?, BASE64_STANDARD.decode(key).ok()?.try_into().ok()?)))
        };
        let keys = text.lines().map(parse).collect::<Option<_>>();
        let keys =
            keys.ok_or_else(|| Error::Storage(format!("{} is damaged. Restore it from a backup", path.display())))?;
        Ok(Self { path: path.to_owned(), enabled, keys })
    }

    /// For a reader that does not know the server's flags: it encrypts if the file has a key.
    pub fn as_it_is(path: &Path) -> Result<Self, Error> {
        Self::open(path, false).map(|keyring| Self { enabled: !keyring.keys.is_empty(), ..keyring })
    }

    /// The id that new records get.
    pub(crate) fn current(&self) -> u32 {
        self.keys.keys().last().filter(|_| self.enabled).copied().unwrap_or(PLAIN)
    }

    pub(crate) fn lacks_a_key(&self) -> bool {
        self.enabled && self.keys.is_empty()
    }

    /// For a store that is about to be founded.
    pub fn with_a_key(mut self) -> Result<Self, Error> {
        if self.lacks_a_key() { self.add_key().map(|()| self) } else { Ok(self) }
    }

    pub(crate) fn add_key(&mut self) -> Result<(), Error> {
        if !self.enabled {
            return Err(Error::Storage(
                "encryption is off; start the server without --secrets-encryption=false".into(),
            ));
        }
        let mut keys = self.keys.clone();
        keys.insert(self.current() + 1, random()?);
        self.replace(keys)
    }

    pub(crate) fn drop_old_keys(&mut self) -> Result<(), Error> {
        if self.keys.len() > 1 { self.replace(self.keys.clone().pop_last().into_iter().collect()) } else { Ok(()) }
    }

    fn replace(&mut self, keys: BTreeMap<u32, [u8; 32]>) -> Result<(), Error> {
        let text: String = keys.iter().map(|(id, key)| format!("{id} {}\n", BASE64_STANDARD.encode(key))).collect();
        files::replace_durably(&self.path, text, 0o600)?;
        self.keys = keys;
        Ok(())
    }

    fn cipher(&self, id: u32) -> Option<LessSafeKey> {
        UnboundKey::new(&AES_256_GCM, self.keys.get(&id)?).ok().map(LessSafeKey::new)
    }

    /// With the current key. The result is bound to `name`, so it cannot be passed off as another record.
    pub(crate) fn encrypt(&self, name: &[u8], mut content: Vec<u8>) -> Result<Vec<u8>, Error> {
        if let Some(cipher) = self.cipher(self.current()) {
            let nonce = random::<NONCE_LEN>()?;
            let sealed =
                cipher.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(name), &mut content);
            sealed.map_err(|_| Error::Storage("a Secret is too large to encrypt".into()))?;
            content.extend(nonce);
        }
        Ok(content)
    }

    pub(crate) fn decrypt(&self, id: u32, name: &[u8], stored: &[u8]) -> Result<Vec<u8>, Error> {
        let open = || {
            let (sealed, nonce) = stored.split_last_chunk()?;
            Some(
                self.cipher(id)?
                    .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(name), &mut sealed.to_vec())
                    .ok()?
                    .to_vec(),
            )
        };
        let content = if id == PLAIN { Some(stored.to_vec()) } else { open() };
        content.ok_or_else(|| {
            Error::Storage(format!(
                "the Secrets are encrypted with key {id}, which {} lacks. Restore that file from a backup",
                self.path.display()
            ))
        })
    }
}
