//! The files that the kubelet makes for a pod.

use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;

use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::Pod;
use coracle_host::files::{self, At};
use coracle_runtime::{ContainerLabels, Mount};

use crate::Config;

/// Upstream's limit.
const MAX_TERMINATION_MESSAGE: u64 = 4096;

pub struct Files(pub PathBuf);

pub fn hostname(pod: &Pod, config: &Config) -> String {
    let spec = pod.spec.or_empty();
    let name = if spec.host_network == Some(true) {
        &config.node_name
    } else {
        spec.hostname.as_deref().unwrap_or(pod.metadata.name.or_empty())
    };
    name[..name.floor_char_boundary(63)].trim_end_matches(['-', '.']).to_owned()
}

impl Files {
    pub fn root(config: &Config) -> PathBuf {
        config.root.join("pods")
    }

    pub fn of(config: &Config, uid: &str) -> Self {
        Self(Self::root(config).join(uid))
    }

    pub fn log(&self, labels: &ContainerLabels) -> PathBuf {
        self.0.join("logs").join(&labels.name).join(format!("{}.log", labels.attempt))
    }

    /// Each attempt reuses the file of the last but one, which is as far back as statuses go.
    fn termination_file(&self, labels: &ContainerLabels) -> PathBuf {
        self.0.join("termination").join(format!("{}-{}", labels.name, labels.attempt % 2))
    }

    pub fn termination_mount(&self, labels: &ContainerLabels, at: &str) -> std::io::Result<Mount> {
        let host = self.termination_file(labels);
        files::create_folder(&self.0.join("termination"), 0o700)?;
        files::replace(&host, "", 0o666)?;
        Ok(Mount { host, container: at.into(), ..Mount::default() })
    }

    /// With `or_log`, the end of the log stands in for an empty message.
    pub fn termination_message(&self, labels: &ContainerLabels, or_log: bool) -> String {
        let message = end_of(self.termination_file(labels), MAX_TERMINATION_MESSAGE);
        if !message.is_empty() || !or_log {
            return message;
        }
        let log = end_of(self.log(labels), MAX_TERMINATION_MESSAGE);
        let records = log
            .lines()
            .filter_map(|record| record.split_once(" stdout ").or(record.split_once(" stderr "))?.1.split_once(' '));
        records.map(|(mark, text)| format!("{text}{}", if mark == "F" { "\n" } else { "" })).collect()
    }

    /// Writes `hosts`, `hostname` and `resolv.conf`, unless they are as they should be.
    pub fn etc_mounts(
        &self,
        pod: &Pod,
        address: Option<IpAddr>,
        config: &Config,
        read_only: bool,
    ) -> std::io::Result<Vec<Mount>> {
        files::create_folder(&self.0, 0o700)?;
        let contents = [
            ("hosts", hosts(pod, address, config)),
            ("hostname", hostname(pod, config) + "\n"),
            ("resolv.conf", resolv_conf(pod, config)),
        ];
        let write = |(name, content): (&str, String)| {
            let host = self.0.join(name);
            if fs::read_to_string(&host).ok().as_ref() != Some(&content) {
                files::replace(&host, content, 0o644).at(&self.0)?;
            }
            Ok(Mount { host, container: format!("/etc/{name}").into(), read_only, ..Mount::default() })
        };
        contents.into_iter().map(write).collect()
    }
}

fn end_of(path: PathBuf, limit: u64) -> String {
    use std::io::{Read, Seek, SeekFrom};
    let mut bytes = Vec::new();
    if let Ok(mut file) = fs::File::open(path) {
        file.seek(SeekFrom::End(-(limit as i64))).ok();
        file.take(limit).read_to_end(&mut bytes).ok();
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn hosts(pod: &Pod, address: Option<IpAddr>, config: &Config) -> String {
    let (spec, name) = (pod.spec.or_empty(), hostname(pod, config));
    let mut text = match address {
        None => format!(
            "# Kubernetes-managed hosts file (host network).\n{}",
            fs::read_to_string("/etc/hosts").unwrap_or_default()
        ),
        Some(address) => {
            let full_name = spec.subdomain.as_ref().map(|subdomain| {
                format!("{name}.{subdomain}.{}.svc.{}\t", pod.metadata.namespace.or_empty(), config.cluster_domain)
            });
            format!(
                "# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n{address}\t{}{name}\n",
                full_name.unwrap_or_default()
            )
        }
    };
    for alias in spec.host_aliases.or_empty() {
        text += &format!("{}\t{}\n", alias.ip, alias.hostnames.or_empty().join("\t"));
    }
    text
}

fn resolv_conf(pod: &Pod, config: &Config) -> String {
    let (spec, host) = (pod.spec.or_empty(), fs::read_to_string(&config.resolv_conf).unwrap_or_default());
    let of_host = |keyword: &str| -> Vec<String> {
        let lines = host.lines().filter_map(|line| line.strip_prefix(keyword));
        lines.flat_map(str::split_whitespace).filter(|word| *word != ".").map(str::to_owned).collect()
    };
    let (mut servers, mut searches, mut options) = match spec.dns_policy.or_empty() {
        "None" => Default::default(),
        policy if policy == "Default" || (policy == "ClusterFirst" && spec.host_network == Some(true)) => {
            (of_host("nameserver"), of_host("search"), of_host("options"))
        }
        _ => {
            let domain = &config.cluster_domain;
            let own = vec![
                format!("{}.svc.{domain}", pod.metadata.namespace.or_empty()),
                format!("svc.{domain}"),
                domain.clone(),
            ];
            (vec![config.cluster_dns.to_string()], [own, of_host("search")].concat(), vec!["ndots:5".to_owned()])
        }
    };
    if let Some(extra) = &spec.dns_config {
        servers.extend_from_slice(extra.nameservers.or_empty());
        searches.extend_from_slice(extra.searches.or_empty());
        for option in extra.options.or_empty() {
            options.retain(|own: &String| own.split(':').next() != option.name.as_deref());
            // Options are free text, which must not start a line of its own.
            let text = [&option.name, &option.value].into_iter().flatten().cloned().collect::<Vec<_>>().join(":");
            options.push(text.split_whitespace().collect());
        }
    }
    let line = |keyword: &str, words: &[String]| {
        if words.is_empty() { String::new() } else { format!("{keyword} {}\n", words.join(" ")) }
    };
    line("search", &searches)
        + &servers.chunks(1).map(|server| line("nameserver", server)).collect::<String>()
        + &line("options", &options)
}
