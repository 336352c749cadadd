//! The `--kubelet-arg` settings for plug-ins, runtimes and CPU pinning.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use coracle_api::{Quantity, names};
use coracle_kubelet::Settings;
use coracle_plugins::cpus;
use coracle_runtime::Handlers;

use super::arguments::Given;

pub struct RuntimeSettings {
    pub handlers: Handlers,
    pub cni_config: PathBuf,
    pub cni_programs: Vec<PathBuf>,
}

fn absolute(text: &str) -> Option<PathBuf> {
    Some(PathBuf::from(text)).filter(|path| path.is_absolute())
}

impl Given<'_> {
    pub(super) fn runtime(&self) -> anyhow::Result<RuntimeSettings> {
        let handler = |entry: &String| {
            let (name, path) = entry.split_once('=').filter(|(name, _)| names::dns_label(name).is_none())?;
            Some((name.to_owned(), absolute(path)?))
        };
        let handlers = self.list("runtime-handlers").unwrap_or_default().iter().map(handler).collect::<Option<_>>();
        let programs = self.parsed("cni-bin-dir", "whole paths, with commas between", |text| {
            text.split(',').map(absolute).collect()
        })?;
        Ok(RuntimeSettings {
            handlers: Handlers(handlers.context("runtime-handlers must list NAME=/PATH, such as crun=/opt/crun")?),
            cni_config: self.parsed("cni-conf-dir", "a whole path", absolute)?.unwrap_or("/etc/cni/net.d".into()),
            cni_programs: programs.unwrap_or(vec!["/opt/cni/bin".into(), "/usr/lib/cni".into()]),
        })
    }

    fn cpu_options(&self) -> anyhow::Result<cpus::Options> {
        let mut options = cpus::Options::default();
        for entry in self.list("cpu-manager-policy-options").unwrap_or_default() {
            let (name, value) = entry.split_once('=').unwrap_or((&entry, ""));
            let option = match name {
                "full-pcpus-only" => &mut options.whole_cores_only,
                "distribute-cpus-across-cores" => &mut options.across_cores,
                "distribute-cpus-across-numa" => &mut options.across_memory_nodes,
                "prefer-align-cpus-by-uncorecache" => &mut options.align_by_cache,
                "strict-cpu-reservation" => &mut options.strict_reservation,
                _ => bail!("Coracle has no CPU policy option {name:?}; remove it"),
            };
            *option = value.parse().with_context(|| format!("write {name}=true or {name}=false"))?;
        }
        let ways = [options.across_cores, options.across_memory_nodes, options.align_by_cache];
        ensure!(
            ways.iter().filter(|is_on| **is_on).count() <= 1 && !(options.across_cores && options.whole_cores_only),
            "these cpu-manager-policy-options contradict each other; keep one way to distribute CPUs"
        );
        Ok(options)
    }

    pub(super) fn plugins(&self, mut settings: Settings) -> anyhow::Result<Settings> {
        let reserved = self.parsed("reserved-cpus", "a list such as 0-1,4", cpus::parse_set)?.unwrap_or_default();
        if !reserved.is_empty() {
            settings.reserved.insert("cpu".into(), Quantity::from_units(reserved.len() as i64));
        }
        let policy = |text: &str| ["none", "static"].into_iter().find(|name| name.eq_ignore_ascii_case(text));
        if self.parsed("cpu-manager-policy", "none or static", policy)? == Some("static") {
            let reserved_count = settings.reserved.get("cpu").map_or(0, |amount| amount.units()) as usize;
            ensure!(
                reserved_count > 0,
                "the static CPU policy needs a CPU for all else; set reserved-cpus, or cpu in system-reserved"
            );
            settings.pinning = Some(cpus::Settings { reserved, reserved_count, options: self.cpu_options()? });
        } else {
            self.refuse_without("cpu-manager-policy-options", "cpu-manager-policy=static")?;
        }
        settings.plugin_root = self.parsed("root-dir", "a whole path", absolute)?.unwrap_or(settings.plugin_root);
        Ok(settings)
    }
}
