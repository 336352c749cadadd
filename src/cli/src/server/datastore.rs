//! Which store a server has, and what it takes over from the others on an etcd.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use base64::prelude::*;
use coracle_host::files::{self, At};
use coracle_host::tasks::Tasks;
use coracle_host::tls::{Trust, client_config};
use coracle_pki::Authorities;
use coracle_store::snapshot::is_plain_name;
use coracle_store::{Endpoints, Etcd, Keyring, Store};
use hyper::Uri;
use serde::{Deserialize, Serialize};

use super::{KEYS, Options, joining, staged};

/// In the server's folder. It says that the cluster is in etcd, so that a lost flag cannot found a new one.
const MARKER: &str = "on-etcd";
/// Those of the shared options in which servers must agree.
const FIXED: [&str; 5] = ["cluster-cidr", "service-cidr", "cluster-dns", "cluster-domain", "flannel-backend"];

#[derive(clap::Args)]
pub struct DatastoreOptions {
    /// Keep the cluster in this etcd, which several servers can share
    #[arg(long, env = "CORACLE_DATASTORE_ENDPOINT", hide_env_values = true, value_name = "URL[,URL]", value_delimiter = ',', value_parser = endpoint)]
    datastore_endpoint: Vec<Uri>,
    /// The authority of etcd's certificates [default: the machine's authorities]
    #[arg(long, env = "CORACLE_DATASTORE_CAFILE", value_name = "FILE")]
    datastore_cafile: Option<PathBuf>,
    /// The certificate to show to etcd
    #[arg(long, env = "CORACLE_DATASTORE_CERTFILE", value_name = "FILE")]
    datastore_certfile: Option<PathBuf>,
    /// Its key
    #[arg(long, env = "CORACLE_DATASTORE_KEYFILE", value_name = "FILE")]
    datastore_keyfile: Option<PathBuf>,
}

fn endpoint(text: &str) -> Result<Uri, &'static str> {
    let is_plain = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https")) && url.path() == "/" && !text.contains(['@', '?'])
    };
    text.parse().ok().filter(is_plain).ok_or("write https://HOST:2379; etcd is the only kind of datastore")
}

impl DatastoreOptions {
    pub fn is_etcd(&self) -> bool {
        !self.datastore_endpoint.is_empty()
    }

    pub fn endpoints(&self) -> anyhow::Result<Option<Endpoints>> {
        let read = |path: &Option<PathBuf>| path.as_ref().map(|path| fs::read(path).at(path)).transpose();
        let (authority, certificate, key) =
            (read(&self.datastore_cafile)?, read(&self.datastore_certfile)?, read(&self.datastore_keyfile)?);
        ensure!(certificate.is_some() == key.is_some(), "give both --datastore-certfile and --datastore-keyfile");
        let is_secure = self.is_etcd() && self.datastore_endpoint.iter().all(|url| url.scheme_str() == Some("https"));
        ensure!(
            is_secure || (authority.is_none() && key.is_none()),
            "the datastore's TLS files need an https:// --datastore-endpoint"
        );
        let (trust, identity) = (
            authority.as_deref().map_or(Trust::Authorities(None), Trust::Only),
            certificate.as_deref().zip(key.as_deref()),
        );
        let build =
            || anyhow::Ok(Endpoints { urls: self.datastore_endpoint.clone(), tls: client_config(trust, identity)? });
        self.is_etcd().then(build).transpose().context("the datastore's TLS files")
    }

    pub async fn connect(&self) -> anyhow::Result<Option<Etcd>> {
        let Some(endpoints) = self.endpoints()? else { return Ok(None) };
        Etcd::connect(endpoints).await.map(Some).context("cannot use --datastore-endpoint")
    }
}

/// What etcd holds for every server. Files are in base64, by name.
#[derive(Serialize, Deserialize)]
struct InCommon {
    authorities: BTreeMap<String, String>,
    keys: String,
    options: BTreeMap<String, Vec<String>>,
}

fn fixed_options(options: &Options) -> BTreeMap<String, Vec<String>> {
    let mut all = joining::shared_options(options);
    all.retain(|name, _| FIXED.contains(&name.as_str()));
    all.insert("secrets-encryption".into(), vec![options.secrets_encryption.to_string()]);
    all
}

/// The authorities' files in `folder`, by name.
pub fn read_authorities(folder: &Path) -> anyhow::Result<BTreeMap<String, Vec<u8>>> {
    let paths = files::list(folder)?.into_iter().filter(|path| path.is_file() && is_plain_name(files::name_of(path)));
    paths.map(|path| Ok((files::name_of(&path).into(), fs::read(&path).at(&path)?))).collect()
}

/// Makes `tls` and the file of keys in `draft`.
pub fn write_secrets(draft: &Path, authorities: &BTreeMap<String, Vec<u8>>, keys: &str) -> anyhow::Result<()> {
    files::create_folder(&draft.join("tls"), 0o700)?;
    for (name, content) in authorities.iter().filter(|(name, _)| is_plain_name(name)) {
        files::replace_durably(
            &draft.join("tls").join(name),
            content,
            if name.ends_with(".crt") { 0o644 } else { 0o600 },
        )?;
    }
    Authorities::load(&draft.join("tls"))?;
    Ok(files::replace_durably(&draft.join(KEYS), keys, 0o600)?)
}

/// From the files in `folder`, which is the server's or a draft of it.
pub fn in_common(options: &Options, folder: &Path) -> anyhow::Result<Vec<u8>> {
    let authorities =
        read_authorities(&folder.join("tls"))?.into_iter().map(|(name, bytes)| (name, BASE64_STANDARD.encode(bytes)));
    let keys = files::optional(fs::read_to_string(folder.join(KEYS)))?.unwrap_or_default();
    Ok(serde_json::to_vec(&InCommon { authorities: authorities.collect(), keys, options: fixed_options(options) })?)
}

/// Says in the server's folder whether the cluster is in etcd.
pub fn mark(options: &Options) -> anyhow::Result<()> {
    let marker = options.server_folder().join(MARKER);
    Ok(match (options.datastore.is_etcd(), marker.exists()) {
        (true, false) => files::replace_durably(&marker, "", 0o600),
        (false, true) => fs::remove_file(&marker),
        _ => Ok(()),
    }?)
}

pub fn keyring(options: &Options) -> anyhow::Result<Keyring> {
    Ok(Keyring::open(&options.server_folder().join(KEYS), options.secrets_encryption)?)
}

/// Afterwards the server's folder has the cluster's authorities, unless this server is the first on its own store.
/// `has_rotated` says that those in the folder are new, and are for all servers.
pub async fn open(
    options: &Options,
    secret: &str,
    has_rotated: bool,
    tasks: &Tasks,
) -> anyhow::Result<(Store, Option<Etcd>)> {
    let (folder, is_marked) = (options.server_folder(), options.server_folder().join(MARKER).exists());
    files::create_folder(&folder, 0o700)?;
    let Some(etcd) = options.datastore.connect().await? else {
        ensure!(
            !is_marked,
            "this server's cluster is in etcd; give --datastore-endpoint, or bring it here with `coracle snapshot restore`"
        );
        // Only a server that has had a store writes this file.
        ensure!(
            options.store_folder().exists() || !folder.join("node-token").exists(),
            "the store {} is gone. `coracle snapshot restore` goes back to the newest snapshot; to begin a new cluster, remove {}",
            options.store_folder().display(),
            folder.display()
        );
        return Ok((Store::embedded(&options.store_folder(), keyring(options)?)?, None));
    };
    ensure!(
        is_marked || !options.store_folder().exists(),
        "this server has a cluster in its own store. To move it, run `coracle snapshot save`, put datastore-endpoint into config.yaml, and run `coracle snapshot restore`"
    );
    loop {
        if let Some(stored) = etcd.read_shared(secret).await? {
            adopt(options, serde_json::from_slice(&stored)?, has_rotated)?;
            if has_rotated {
                etcd.write_shared(secret, in_common(options, &folder)?, false).await?;
            }
            break;
        }
        ensure!(
            !is_marked,
            "etcd no longer holds this server's cluster; check --datastore-endpoint, or run `coracle snapshot restore`"
        );
        Authorities::load_or_create(&options.tls_folder())?;
        keyring(options)?.with_a_key()?;
        // The token must not be lost once etcd depends on it.
        if !folder.join("token").exists() {
            files::replace_durably(&folder.join("token"), secret, 0o600)?;
        }
        etcd.write_shared(secret, in_common(options, &folder)?, true).await?;
    }
    mark(options)?;
    Ok((etcd.open(keyring(options)?, tasks).await?, Some(etcd)))
}

fn adopt(options: &Options, stored: InCommon, has_rotated: bool) -> anyhow::Result<()> {
    let mut fixed = Vec::from_iter(fixed_options(options));
    // Its default follows from the Service range, which is then the one to name.
    fixed.sort_by_key(|(name, _)| name == "cluster-dns");
    for (name, own) in fixed {
        if let Some(theirs) = stored.options.get(&name).filter(|theirs| **theirs != own) {
            bail!(
                "the cluster's servers have --{name}={}, but this one {}; give it the same",
                theirs.join(","),
                own.join(",")
            );
        }
    }
    let decoded = stored.authorities.into_iter().map(|(name, text)| Ok((name, BASE64_STANDARD.decode(text)?)));
    let (authorities, folder) = (decoded.collect::<anyhow::Result<BTreeMap<_, _>>>()?, options.server_folder());
    // A server extends an authority's dates by itself, so only the keys tell whether it is the same.
    let own = read_authorities(&options.tls_folder())?;
    let is_same =
        authorities.iter().filter(|(name, _)| name.ends_with(".key")).all(|(name, key)| own.get(name) == Some(key))
            && files::optional(fs::read_to_string(folder.join(KEYS)))?.unwrap_or_default() == stored.keys;
    if !is_same && !has_rotated {
        staged::prepare(&folder, |draft| write_secrets(draft, &authorities, &stored.keys))?;
        staged::install(&folder)?;
    }
    Ok(())
}
