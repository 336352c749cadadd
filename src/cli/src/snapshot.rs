//! `coracle snapshot`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use coracle_api::time;
use coracle_host::files::{self, At};
use coracle_store::snapshot::Snapshot;
use coracle_store::{Keyring, Store};
use indicatif::HumanBytes;

use crate::admin::{self, Place, Request};
use crate::server::snapshots::{self, Snapshots, series_name};
use crate::server::{self, datastore, staged};
use crate::table::{columns, row};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    place: Place,
    /// The folder of snapshots [default: the server's]
    #[arg(long, global = true, aliases = ["snapshot-dir", "etcd-snapshot-dir"], value_name = "FOLDER")]
    dir: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Take one now, and print its path
    Save {
        /// What its file's name begins with
        #[arg(long, default_value = "on-demand", value_parser = series_name)]
        name: String,
    },
    /// Show them, oldest first
    #[command(alias = "ls")]
    List {
        #[arg(short, long, default_value = "table", value_parser = ["table", "json"])]
        output: String,
    },
    /// Put the stopped server back to one; what it replaces is kept
    Restore {
        /// A path, or a name from the list [default: the newest that is whole]
        file: Option<PathBuf>,
    },
    /// Remove all but the newest of those with one name
    Prune {
        #[arg(long, default_value = "on-demand", value_parser = series_name)]
        name: String,
        /// How many to keep [default: as many as of the scheduled ones]
        #[arg(long, aliases = ["snapshot-retention", "etcd-snapshot-retention"])]
        retention: Option<u16>,
    },
    /// Remove these
    Delete {
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
}

pub fn run(Options { place, dir, command }: Options) -> anyhow::Result<()> {
    let (options, dir) = (place.options()?, dir.map(std::path::absolute).transpose()?);
    if let Command::Save { name } = command {
        return crate::print(format!("{}\n", save(options, name, dir)?.display()));
    }
    // The running server may have been given its folder on its command line.
    let running = admin::try_ask::<crate::status::Report>(&options, &Request::Report).ok().flatten();
    let folder = dir.or(running.map(|report| report.snapshot_folder)).unwrap_or(options.snapshot_folder());
    let locate = |file: PathBuf| if file.exists() { file } else { folder.join(file) };
    match command {
        Command::Save { .. } => Ok(()),
        Command::List { output } => list(&folder, output == "json"),
        Command::Restore { file } => restore(&options, &folder, file.map(locate)),
        Command::Prune { name, retention } => {
            let gone =
                snapshots::prune(&folder, &name, retention.unwrap_or(options.snapshots.snapshot_retention).into())?;
            crate::print(String::from_iter(gone.iter().map(|path| format!("Removed {}\n", path.display()))))
        }
        Command::Delete { files } => {
            let paths = Vec::from_iter(files.into_iter().map(locate));
            paths.iter().try_for_each(|path| Snapshot::header_of(path).map(drop))?;
            Ok(paths.iter().try_for_each(|path| std::fs::remove_file(path).at(path))?)
        }
    }
}

fn save(options: server::Options, name: String, folder: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    if let Some(path) = admin::try_ask(&options, &Request::SaveSnapshot { name: name.clone(), folder: folder.clone() })?
    {
        return Ok(path);
    }
    options.existing_authorities()?;
    let _lock = server::lock_data_folder(&options.data_dir)?;
    crate::block_on(async {
        // Opening must not change how the Secrets are kept, whatever flags the server is given.
        let (keyring, own) = (Keyring::as_it_is(&options.server_folder().join(server::KEYS))?, options.store_folder());
        let store = match options.datastore.connect().await? {
            Some(etcd) => etcd.open(keyring, &Default::default()).await?,
            None if own.exists() => Store::embedded(&own, keyring)?,
            None => anyhow::bail!("{} is missing; there is nothing to save", own.display()),
        };
        let saved = Snapshots::new(&Arc::new(options), &store.mirror).save(name, folder).await;
        // A clean close would hide a crash from the next start, which must stamp the leases anew.
        if !store.backend.recovered_from_crash() {
            store.backend.close().await?;
        }
        saved
    })
}

fn list(folder: &Path, as_json: bool) -> anyhow::Result<()> {
    let all = snapshots::list(folder)?;
    let rows = all.iter().map(|it| {
        row(&[
            files::name_of(&it.path),
            &HumanBytes(it.bytes).to_string(),
            &it.revision.to_string(),
            &time::format(it.created),
        ])
    });
    let table = columns([row(&["NAME", "SIZE", "REVISION", "CREATED"])].into_iter().chain(rows));
    crate::print(if as_json { serde_json::to_string_pretty(&all)? + "\n" } else { table })
}

fn newest_whole(folder: &Path) -> anyhow::Result<Snapshot> {
    let read = |entry: snapshots::Entry| {
        Snapshot::read(&entry.path).inspect_err(|why| eprintln!("coracle: warning: {why}")).ok()
    };
    let found = snapshots::list(folder)?.into_iter().rev().find_map(read);
    found.with_context(|| {
        format!("{} has no snapshot that is whole; name a file, or a folder with --dir", folder.display())
    })
}

fn restore(options: &server::Options, folder: &Path, file: Option<PathBuf>) -> anyhow::Result<()> {
    let snapshot = file.map_or_else(|| newest_whole(folder), |path| Ok(Snapshot::read(&path)?))?;
    let (_lock, own) = (server::lock_data_folder(&options.data_dir)?, options.server_folder());
    files::create_folder(&own, 0o700)?;
    staged::prepare(&own, |draft| crate::block_on(fill(options, &snapshot, draft)))?;
    datastore::mark(options)?;
    let kept = staged::install(&own)?.map(|kept| format!(" What they replace is in {}.", kept.display()));
    let (count, created) = (snapshot.header.objects, time::format(snapshot.header.created));
    let store = if options.datastore.is_etcd() { "etcd" } else { "this server's own store" };
    crate::print(format!(
        "Restored {count} objects of {created} into {store}.{} Start the server.\n",
        kept.unwrap_or_default()
    ))
}

/// Puts the server's new files into `draft`, and the objects there or into etcd.
async fn fill(options: &server::Options, snapshot: &Snapshot, draft: &Path) -> anyhow::Result<()> {
    datastore::write_secrets(draft, &snapshot.files, "")?;
    let keyring = Keyring::open(&draft.join(server::KEYS), options.secrets_encryption)?.with_a_key()?;
    let used_here = coracle_store::last_revision(&options.store_folder());
    let Some(etcd) = options.datastore.connect().await? else {
        return Ok(coracle_store::restore(snapshot, snapshot.next_revision(used_here), &draft.join("db"), keyring)?);
    };
    // Only the token of the cluster that is there may replace it.
    let secret = server::cluster_secret(options)?;
    let (is_occupied, used_there) = (etcd.read_shared(&secret).await?.is_some(), etcd.last_revision().await?);
    let cannot_save =
        |why: &_| eprintln!("coracle: warning: what etcd holds cannot be read here, so no copy is kept: {why:#}");
    if is_occupied
        && let Ok(store) = etcd.open(datastore::keyring(options)?, &Default::default()).await.inspect_err(cannot_save)
    {
        let (folder, authorities) = (options.snapshot_folder(), datastore::read_authorities(&options.tls_folder())?);
        files::create_folder(&folder, 0o700)?;
        let path = folder.join(format!("replaced-{}.snapshot", time::now().as_second()));
        Snapshot::take("replaced", &store.mirror, authorities).write(&path)?;
        eprintln!("What etcd held is in {}.", path.display());
    }
    files::replace_durably(&options.server_folder().join("token"), &secret, 0o600)?;
    let floor = snapshot.next_revision(used_here.max(used_there));
    Ok(etcd.restore(snapshot, floor, &keyring, &secret, datastore::in_common(options, draft)?).await?)
}
