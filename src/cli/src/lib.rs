//! The command line, and the wiring of components into a server.

mod admin;
mod agent;
mod allocator;
mod appliance;
mod certificate;
mod cni_plugin;
mod demo;
mod dev;
mod image;
mod ipc;
mod kubeconfig;
mod logging;
mod proxy;
mod secrets_encrypt;
mod server;
mod snapshot;
mod status;
mod table;
mod token;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

#[derive(Parser)]
#[command(args_override_self = true, name = "coracle", about = "Kubernetes as one static binary", version = version())]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a cluster on this machine
    Server(server::config::Flags<false>),
    /// Join a cluster as one more node
    Agent(server::config::Flags<true>),
    /// Manage the tokens with which machines join
    Token(token::Options),
    /// Show the running server's components, nodes, certificates, store and last snapshot
    Status(status::Options),
    /// Run the official kubectl on this machine's cluster
    #[command(disable_help_flag = true)]
    Kubectl {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Print a new kubeconfig for the cluster's admin
    Kubeconfig(kubeconfig::Options),
    /// Check and replace certificates and authorities
    Certificate(certificate::Options),
    /// Save and restore the cluster's state
    #[command(alias = "etcd-snapshot")]
    Snapshot(snapshot::Options),
    /// Stop this machine's pods gracefully, before it goes down; they run again when the server next starts
    StopPods(admin::Place),
    /// Print the completions for a shell
    Completion { shell: clap_complete::Shell },
    /// Manage this machine's container images
    Image(image::Options),
    /// Run only the Service proxy, beside a server that has --disable-kube-proxy
    Proxy(proxy::Options),
    /// Manage the encryption of Secrets on disk
    SecretsEncrypt(secrets_encrypt::Options),
    /// Run clusters in private namespaces, for development and tests
    #[command(subcommand)]
    Dev(dev::Command),
    #[command(flatten)]
    Appliance(appliance::Command),
    /// The web server of the demo image
    #[command(hide = true)]
    DemoServer,
}

fn version() -> &'static str {
    format!("{} (Kubernetes {})", env!("CARGO_PKG_VERSION"), coracle_api::KUBERNETES_VERSION).leak()
}

pub fn main() -> ExitCode {
    let program = std::env::args_os().next().unwrap_or_default();
    let name = coracle_host::files::name_of(Path::new(&program));
    let outcome = match coracle_runtime::helper(name)
        .or(dev::helper(name))
        .or(appliance::helper(name))
        .or(cni_plugin::helper(name))
    {
        Some(helper) => {
            coracle_host::helper::set_process_name(name);
            helper()
        }
        None => run(Arguments::parse().command).map(|()| 0),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        eprintln!("coracle: {error:#}");
        1
    }) as u8)
}

fn run(command: Command) -> anyhow::Result<()> {
    coracle_pki::install_tls_provider();
    match command {
        Command::Server(_) => server::run(server::config::load(std::env::args_os().skip(2).collect())?),
        Command::Agent(_) => agent::run(std::env::args_os().skip(2).collect()),
        Command::Token(options) => token::run(options),
        Command::Status(options) => status::run(options),
        Command::Kubectl { arguments } => kubeconfig::kubectl(arguments),
        Command::Kubeconfig(options) => kubeconfig::print(options),
        Command::Certificate(options) => certificate::run(options),
        Command::Snapshot(options) => snapshot::run(options),
        Command::StopPods(place) => admin::ask(&place.options()?, &admin::Request::StopPods),
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "coracle", &mut script);
            print(script)
        }
        Command::Image(options) => image::run(options),
        Command::Proxy(options) => proxy::run(options),
        Command::SecretsEncrypt(options) => secrets_encrypt::run(options),
        Command::Dev(command) => dev::run(command),
        Command::Appliance(command) => appliance::run(command),
        Command::DemoServer => block_on(demo::serve()),
    }
}

/// On this thread alone.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

fn require_root(what: &str) -> anyhow::Result<()> {
    anyhow::ensure!(nix::unistd::geteuid().is_root(), "{what} needs root; run it with sudo");
    Ok(())
}

/// To the hard limit, since the usual soft one is 1024.
fn raise_descriptor_limit() -> nix::Result<()> {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most).ok();
    Ok(())
}

/// Resolves at SIGTERM or SIGINT.
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Unlike `print!`, this does not panic when the reader has gone.
fn print(text: impl AsRef<[u8]>) -> anyhow::Result<()> {
    match std::io::Write::write_all(&mut std::io::stdout(), text.as_ref()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

#[test]
fn the_command_line_is_consistent() {
    Arguments::command().debug_assert();
}
