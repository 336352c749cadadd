//! `coracle secrets-encrypt`.

use crate::admin::{self, Place, Request};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    place: Place,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show whether Secrets are encrypted on disk, and with which key
    Status,
    /// Encrypt every Secret with a new key, and destroy the old one
    RotateKeys,
}

pub fn run(Options { place, command }: Options) -> anyhow::Result<()> {
    let request = match command {
        Command::Status => Request::Status,
        Command::RotateKeys => Request::RotateKeys,
    };
    crate::print(admin::ask::<String>(&place.options()?, &request)?)
}
