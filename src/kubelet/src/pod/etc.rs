//! A pod's host name, and its `hosts` and `resolv.conf`.

use std::collections::HashSet;
use std::fs;
use std::net::IpAddr;

use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::Pod;
use coracle_host::files;
use coracle_runtime::Mount;

use super::Files;
use crate::Config;

const MAX_KERNEL_HOSTNAME: usize = 64;
const USUAL_HOSTS: &str = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\nfe00::0\tip6-localnet\n\
    fe00::0\tip6-mcastprefix\nfe00::1\tip6-allnodes\nfe00::2\tip6-allrouters\n";

fn short_name(pod: &Pod) -> &str {
    let name = pod.spec.or_empty().hostname.as_deref().unwrap_or(pod.metadata.name.or_empty());
    name[..name.floor_char_boundary(63)].trim_end_matches(['-', '.'])
}

fn full_name(pod: &Pod, config: &Config) -> Option<String> {
    let (subdomain, namespace) = (pod.spec.or_empty().subdomain.as_ref()?, pod.metadata.namespace.or_empty());
    Some(format!("{}.{subdomain}.{namespace}.svc.{}", short_name(pod), config.cluster_domain))
}

pub fn hostname(pod: &Pod, config: &Config) -> anyhow::Result<String> {
    let spec = pod.spec.or_empty();
    if spec.host_network == Some(true) {
        return Ok(nix::unistd::gethostname()?.to_string_lossy().into());
    }
    let full = full_name(pod, config).filter(|_| spec.set_hostname_as_fqdn == Some(true));
    let name = full.unwrap_or(short_name(pod).into());
    anyhow::ensure!(
        name.len() <= MAX_KERNEL_HOSTNAME,
        "FQDN {name} is too long ({MAX_KERNEL_HOSTNAME} characters is the max); shorten it, or unset setHostnameAsFQDN"
    );
    Ok(name)
}

/// Writes the three files, unless they are as they should be.
pub fn mounts(pod: &Pod, addresses: Option<&[IpAddr]>, config: &Config, read_only: bool) -> anyhow::Result<Vec<Mount>> {
    let Files(folder) = Files::of(config, pod.metadata.uid.or_empty());
    files::create_folder(&folder, 0o700)?;
    let contents = [
        ("hosts", hosts(pod, addresses, config)),
        ("hostname", hostname(pod, config)? + "\n"),
        ("resolv.conf", resolv_conf(pod, config)),
    ];
    let write = |(name, content): (&str, String)| {
        let host = folder.join(name);
        if fs::read_to_string(&host).ok().as_ref() != Some(&content) {
            files::replace(&host, content, 0o644)?;
        }
        Ok(Mount { host, container: format!("/etc/{name}").into(), read_only, ..Mount::default() })
    };
    contents.into_iter().map(write).collect()
}

fn hosts(pod: &Pod, addresses: Option<&[IpAddr]>, config: &Config) -> String {
    let mut text = match addresses {
        None => format!(
            "# Kubernetes-managed hosts file (host network).\n{}",
            fs::read_to_string("/etc/hosts").unwrap_or_default()
        ),
        Some(addresses) => {
            let full = full_name(pod, config).map(|name| name + "\t").unwrap_or_default();
            let own = addresses.iter().map(|address| format!("{address}\t{full}{}\n", short_name(pod)));
            format!("# Kubernetes-managed hosts file.\n{USUAL_HOSTS}{}", String::from_iter(own))
        }
    };
    let aliases = pod.spec.or_empty().host_aliases.or_empty();
    if !aliases.is_empty() {
        text += "\n# Entries added by HostAliases.\n";
    }
    for alias in aliases {
        text += &format!("{}\t{}\n", alias.ip, alias.hostnames.or_empty().join("\t"));
    }
    text
}

pub fn resolv_conf(pod: &Pod, config: &Config) -> String {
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
    for list in [&mut servers, &mut searches] {
        let mut seen = HashSet::new();
        list.retain(|word| seen.insert(word.clone()));
    }
    let line = |keyword: &str, words: &[String]| {
        if words.is_empty() { String::new() } else { format!("{keyword} {}\n", words.join(" ")) }
    };
    line("search", &searches)
        + &servers.chunks(1).map(|server| line("nameserver", server)).collect::<String>()
        + &line("options", &options)
}
