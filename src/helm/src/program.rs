//! Runs helm, in a private folder that is also its home.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail};

const MAX_COMPLAINT: usize = 4096;
/// Beyond helm's own timeout, for fetching the chart.
const GRACE: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub struct Missing;

impl std::fmt::Display for Missing {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("the program helm is not on the server's PATH; install it there")
    }
}

pub struct Helm<'a> {
    pub kubeconfig: &'a Path,
    pub namespace: &'a str,
    pub timeout: Duration,
}

impl Helm<'_> {
    /// Returns what it printed.
    pub async fn run(
        &self,
        verb: &[&str],
        arguments: &[String],
        files: &[(String, Vec<u8>)],
    ) -> anyhow::Result<String> {
        use std::os::unix::fs::PermissionsExt;
        let home = tempfile::Builder::new()
            .prefix("coracle-helm")
            .permissions(std::fs::Permissions::from_mode(0o700))
            .tempdir()?;
        for (name, content) in files {
            tokio::fs::write(home.path().join(name), content).await?;
        }
        let is_passed_on =
            |name: &str| name == "PATH" || name.starts_with("SSL_CERT_") || name.to_uppercase().ends_with("_PROXY");
        let mut command = tokio::process::Command::new("helm");
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_passed_on)));
        command.env("HOME", home.path()).env("KUBECONFIG", self.kubeconfig).current_dir(home.path());
        command
            .args(verb)
            .arg(format!("--namespace={}", self.namespace))
            .args(arguments)
            .stdin(Stdio::null())
            .kill_on_drop(true);
        let output =
            match tokio::time::timeout(self.timeout + GRACE, command.output()).await.context("helm took too long")? {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => bail!(Missing),
                outcome => outcome.context("cannot run helm")?,
            };
        if !output.status.success() {
            let complaint = &output.stderr[output.stderr.len().saturating_sub(MAX_COMPLAINT)..];
            bail!("{}", String::from_utf8_lossy(complaint).trim());
        }
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }
}
