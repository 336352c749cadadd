//! Giving authorities more time, and replacing them.

use std::fs;
use std::path::Path;

use coracle_api::time::{self, Timestamp};
use coracle_host::files::{self, At};

use crate::authority::{OWN_PREFIX, authority_parameters, date, never, new_common_name, paths};
use crate::certificate::{certificates, is_root, to_pem};
use crate::{AUTHORITY_NAMES, Authorities, Authority, Error, Summary, TOKEN_KEY, keys};

fn unexpired(pem: &str, now: Timestamp) -> Vec<String> {
    let is_unexpired = |der: &[u8]| Summary::of(der).is_some_and(|summary| summary.not_after > now);
    certificates(pem).iter().filter(|der| is_unexpired(der)).map(|der| to_pem(der)).collect()
}

/// Signs an authority of ours anew if it has an end, as those of release 0.1.0 do. Its name and key stay, so all that it
/// has issued stays valid.
pub(crate) fn extend(folder: &Path, name: &str) -> Result<(), Error> {
    let authority = Authority::load(folder, name)?;
    let all = certificates(&authority.certificate_pem);
    let Some(((own, others), old)) = all.split_first().zip(Summary::of_pem(&authority.certificate_pem)) else {
        return Ok(());
    };
    if date(old.not_after) >= never() || !old.common_name.starts_with(OWN_PREFIX) || !is_root(own) {
        return Ok(());
    }
    let parameters = authority_parameters(&old.common_name)?;
    let pem = others.iter().fold(parameters.self_signed(authority.issuer.key())?.pem(), |pem, der| pem + &to_pem(der));
    Ok(files::replace_durably(&paths(folder, name)[0], pem, 0o644)?)
}

/// Where the new authorities come from, and what becomes of the old.
pub struct Rotation<'a> {
    /// A folder of the user's own. Those that it lacks stay. With none, all three are made anew.
    pub source: Option<&'a Path>,
    /// Whether what the old ones issued stays valid.
    pub trusts_old: bool,
}

impl Rotation<'_> {
    /// Fills the empty folder `next` with the successors of what is in `current`. Returns the names of what changes.
    pub fn prepare(&self, current: &Path, next: &Path) -> Result<Vec<&'static str>, Error> {
        let mut changed = Vec::new();
        for name in AUTHORITY_NAMES {
            let (old, [certificate_path, key_path]) = (Authority::load(current, name)?, paths(next, name));
            let successor = self.successor(&old, name)?;
            changed.extend(successor.is_some().then_some(name));
            let (pem, key) =
                successor.unwrap_or_else(|| (old.certificate_pem.clone(), old.issuer.key().serialize_pem()));
            files::replace_durably(&key_path, key, 0o600)?;
            files::replace_durably(&certificate_path, pem, 0o644)?;
        }
        let read = |path: &Path| fs::read_to_string(path).at(path);
        let mut keys = read(&current.join(TOKEN_KEY))?;
        if let Some(given) = self.source.map(|folder| folder.join(TOKEN_KEY)).filter(|path| path.exists()) {
            keys = format!("{}\n{}", read(&given)?, if self.trusts_old { &keys } else { "" });
            changed.push(TOKEN_KEY);
        }
        files::replace_durably(&next.join(TOKEN_KEY), keys, 0o600)?;
        Authorities::load(next).map(|_| changed)
    }

    /// Its certificates and its key, in PEM.
    fn successor(&self, old: &Authority, name: &str) -> Result<Option<(String, String)>, Error> {
        let (mut bundle, key) = match self.source {
            Some(folder) if !paths(folder, name).iter().any(|path| path.exists()) => return Ok(None),
            Some(folder) => {
                let given = Authority::load(folder, name)?;
                if Summary::of_pem(&given.certificate_pem).is_none_or(|own| own.not_after <= time::now()) {
                    return Err(Error::damaged(&paths(folder, name)[0], "it has expired"));
                }
                (unexpired(&given.certificate_pem, time::now()), given.issuer.key().serialize_pem())
            }
            None => {
                let (mut parameters, key) = (authority_parameters(&new_common_name(name))?, keys::generate()?);
                let mut bundle = vec![parameters.self_signed(&key)?.pem()];
                // Through this, a peer that knows only the old authority accepts what the new one issues.
                if self.trusts_old {
                    parameters.use_authority_key_identifier_extension = true;
                    bundle.push(parameters.signed_by(&key, &old.issuer)?.pem());
                }
                (bundle, key.serialize_pem())
            }
        };
        for former in unexpired(&old.certificate_pem, time::now()).into_iter().filter(|_| self.trusts_old) {
            bundle.extend((!bundle.contains(&former)).then_some(former));
        }
        Ok(Some((bundle.concat(), key)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ClientVerifier;

    #[test]
    fn an_authority_that_expired_while_the_machine_was_off_is_extended_and_its_leaves_stay_valid() {
        let folder = tempfile::tempdir().unwrap();
        let before = Authorities::load_or_create(folder.path()).unwrap().client;
        let name = Summary::of_pem(&before.certificate_pem).unwrap().common_name;
        let mut expired = authority_parameters(&name).unwrap();
        (expired.not_before, expired.not_after) = (rcgen::date_time_ymd(2001, 1, 1), rcgen::date_time_ymd(2011, 1, 1));
        fs::write(folder.path().join("client-ca.crt"), expired.self_signed(before.issuer.key()).unwrap().pem())
            .unwrap();

        let after = Authorities::load_or_create(folder.path()).unwrap().client;
        let summary = Summary::of_pem(&after.certificate_pem).unwrap();
        assert_eq!([summary.not_before, summary.not_after].map(|it| date(it).year()), [1970, 9999]);
        let leaf = before.issue_client("ada", "ops").unwrap();
        assert!(ClientVerifier::new(&after.certificate_pem).unwrap().identify(&leaf.chain()).is_some());
    }
}
