//! `coracle certificate`.

use std::path::PathBuf;

use anyhow::ensure;
use coracle_api::time;
use coracle_host::files;
use coracle_pki::Rotation;

use crate::admin::{self, Place, Request};
use crate::server::certificates::{Dated, Leaf};
use crate::server::{self, staged};
use crate::status::Report;
use crate::table::{columns, relative, row};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    place: Place,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show when each certificate expires; fails if one has
    Check {
        #[arg(short, long, default_value = "table", value_parser = ["table", "text", "json"])]
        output: String,
    },
    /// Give the running server's certificates new keys and dates
    Rotate {
        /// Only these [default: all]
        #[arg(short, long, value_delimiter = ',')]
        service: Vec<Leaf>,
    },
    /// Replace the authorities, from the server's next start on
    RotateCa {
        /// A folder with your own, such as server-ca.crt and server-ca.key [default: make new ones]
        #[arg(long, value_name = "FOLDER")]
        path: Option<PathBuf>,
        /// Stop trusting the old ones, and all that they issued
        #[arg(long)]
        force: bool,
    },
}

pub fn run(Options { place, command }: Options) -> anyhow::Result<()> {
    let options = place.options()?;
    let authorities = options.existing_authorities()?;
    match command {
        Command::Check { output } => {
            let running = admin::try_ask::<Report>(&options, &Request::Report)?;
            check(&running.map_or_else(|| Dated::of_authorities(&authorities), |it| it.certificates), output == "json")
        }
        Command::Rotate { service } => {
            let leaves = if service.is_empty() { Leaf::ALL.into() } else { service };
            crate::print(match admin::try_ask::<()>(&options, &Request::RotateCertificates(leaves))? {
                Some(()) => "The new certificates are in use.\n",
                None => "The server is stopped. It gets new certificates at each start.\n",
            })
        }
        Command::RotateCa { path, force } => {
            rotate_authorities(&options, &Rotation { source: path.as_deref(), trusts_old: !force })
        }
    }
}

fn check(all: &[Dated], as_json: bool) -> anyhow::Result<()> {
    let rows = all.iter().map(|it| row(&[&it.name, &it.subject, &time::format(it.expires), &relative(it.expires)]));
    let table = columns([row(&["NAME", "SUBJECT", "EXPIRES"])].into_iter().chain(rows));
    crate::print(if as_json { serde_json::to_string_pretty(all)? + "\n" } else { table })?;
    all.iter().filter_map(Dated::warning).for_each(|warning| eprintln!("coracle: warning: {warning}"));
    ensure!(all.iter().all(|it| it.expires > time::now()), "a certificate has expired; restart the server");
    Ok(())
}

fn rotate_authorities(options: &server::Options, rotation: &Rotation) -> anyhow::Result<()> {
    let changed = staged::prepare(&options.server_folder(), |draft| {
        files::create_folder(&draft.join("tls"), 0o700)?;
        let changed = rotation.prepare(&options.tls_folder(), &draft.join("tls"))?;
        let names = coracle_pki::AUTHORITY_NAMES.join(", ");
        ensure!(!changed.is_empty(), "--path has no service.key, and no .crt and .key of {names}; check the folder");
        Ok(changed)
    })?;
    let effect = match rotation {
        Rotation { trusts_old: false, .. } => "Every kubeconfig but the server's own must then be made anew.",
        Rotation { source: None, .. } => "Existing kubeconfigs keep working.",
        Rotation { .. } => "A kubeconfig keeps working if it trusts a root of the new server-ca.",
    };
    crate::print(format!("Restart the server to use the new {}. {effect}\n", changed.join(", ")))
}
