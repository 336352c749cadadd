//! `coracle kubeconfig` and `coracle kubectl`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use anyhow::Context;
use coracle_api::User;

use crate::admin::Place;
use crate::server;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    place: Place,
    /// The API's address as the client will reach it [default: as in the server's own kubeconfig]
    #[arg(short, long, value_name = "URL", value_parser = https_url)]
    server: Option<String>,
    /// How long its certificate lasts
    #[arg(long, default_value = "8760h", value_parser = server::lifetime)]
    lifetime: Duration,
}

pub fn https_url(text: &str) -> Result<String, &'static str> {
    let is_plain =
        |rest: &&str| !rest.is_empty() && rest.chars().all(|it| it.is_ascii_alphanumeric() || "-._:[]".contains(it));
    let rest = text.trim_end_matches('/').strip_prefix("https://").filter(is_plain);
    rest.map(|rest| format!("https://{rest}")).ok_or("write https://HOST:PORT")
}

pub fn print(Options { place, server, lifetime }: Options) -> anyhow::Result<()> {
    let options = place.options()?;
    let mut authorities = options.existing_authorities()?;
    authorities.client.leaf_life = lifetime;
    let running = crate::admin::try_ask::<crate::status::Report>(&options, &crate::admin::Request::Report)?;
    let url = server.or(running.map(|report| report.url)).unwrap_or_else(|| options.local_url());
    let admin = authorities.client.issue_client("admin", User::MASTERS)?;
    crate::print(coracle_pki::kubeconfig(&url, &authorities.server, &admin))
}

/// The server's kubeconfig comes after `KUBECONFIG` and, if this user can read it, before `~/.kube/config`.
pub fn kubectl(arguments: Vec<OsString>) -> anyhow::Result<()> {
    let program = coracle_host::helper::find_program("kubectl")
        .filter(|path| path.canonicalize().ok() != std::env::current_exe().ok());
    let mut command = std::process::Command::new(program.context(
        "kubectl is missing; run Coracle's installer again, or install it from https://kubernetes.io/docs/tasks/tools/",
    )?);
    if std::env::var_os("KUBECONFIG").is_none_or(|path| path.is_empty()) {
        let own = server::config::load(Vec::new()).map_or(server::DEFAULT_KUBECONFIG.into(), |it| it.write_kubeconfig);
        command.envs(std::fs::File::open(&own).ok().map(|_| ("KUBECONFIG", own)));
    }
    Err(command.args(arguments).exec()).context("cannot run kubectl")
}
