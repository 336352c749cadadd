//! Starts the controllers and the scheduler.

use std::sync::Arc;

use anyhow::{Context, ensure};
use coracle_api::User;
use coracle_api::schedule::TimeZone;
use coracle_client::{Caches, driver};
use coracle_controllers::{Autoscalers, PodRanges, Settings};
use coracle_host::tasks::Tasks;
use ipnet::IpNet;

use super::arguments::{Given, seconds};
use super::{Options, Running};

const NAMES: &[&str] = &[
    "cluster-cidr",
    "cluster-signing-duration",
    "horizontal-pod-autoscaler-downscale-stabilization",
    "horizontal-pod-autoscaler-sync-period",
    "node-cidr-mask-size",
    "node-cidr-mask-size-ipv4",
    "node-cidr-mask-size-ipv6",
    "node-monitor-grace-period",
    "terminated-pod-gc-threshold",
];

#[derive(clap::Args)]
pub struct ControlOptions {
    /// A setting of the controllers, under kube-controller-manager's name for it; may be repeated
    #[arg(long, value_name = "NAME=VALUE", allow_hyphen_values = true)]
    pub(super) kube_controller_manager_arg: Vec<String>,
}

pub fn local_zone() -> TimeZone {
    std::fs::read("/etc/localtime").ok().and_then(|rules| TimeZone::tzif("Local", &rules).ok()).unwrap_or(TimeZone::UTC)
}

pub fn settings(options: &Options) -> anyhow::Result<Settings> {
    let host_name = options.resolve_node_name()?;
    read_settings(options, host_name).context("--kube-controller-manager-arg")
}

fn read_settings(options: &Options, host_name: String) -> anyhow::Result<Settings> {
    let given = Given::new(&options.control.kube_controller_manager_arg, NAMES)?;
    let duration = |name, least: i64, default| {
        let form = format!("a duration of at least {least}s, such as 1h30m");
        anyhow::Ok(given.parsed(name, &form, |text| seconds(text).filter(|it| *it >= least))?.unwrap_or(default))
    };
    let prefix = |name, most: u8| {
        given.parsed(name, &format!("a prefix length up to {most}"), |text| text.parse().ok().filter(|it| *it <= most))
    };
    let mut ranges = options.network.cluster_cidr.clone();
    for text in given.list("cluster-cidr").unwrap_or_default() {
        let range = text
            .parse::<IpNet>()
            .with_context(|| format!("cluster-cidr must list ranges such as 10.50.0.0/16, not {text:?}"))?;
        let overlaps = |other: &IpNet| range.contains(other) || other.contains(&range);
        if !options.network.cluster_cidr.contains(&range.trunc()) {
            ensure!(!ranges.iter().any(overlaps), "cluster-cidr {range} overlaps another pod range; remove it");
            ranges.push(range.trunc());
        }
    }
    Ok(Settings {
        autoscalers: Autoscalers {
            period_seconds: duration("horizontal-pod-autoscaler-sync-period", 1, 15)?,
            stabilization_seconds: duration("horizontal-pod-autoscaler-downscale-stabilization", 0, 300)?,
        },
        pod_ranges: PodRanges {
            ranges,
            ipv4_block_prefix: prefix("node-cidr-mask-size-ipv4", 30)?
                .or(prefix("node-cidr-mask-size", 30)?)
                .unwrap_or(24),
            ipv6_block_prefix: prefix("node-cidr-mask-size-ipv6", 126)?.unwrap_or(64),
            // The server's own node brings its block with it.
            reserved: [options.network.pod_ranges().node, options.network.service_cidr.clone()].concat(),
        },
        node_grace_seconds: duration("node-monitor-grace-period", 1, 50)?,
        most_finished_pods: given.number("terminated-pod-gc-threshold")?.unwrap_or(12_500) as usize,
        longest_certificate_seconds: duration("cluster-signing-duration", 600, 365 * 86_400)?,
        local_zone: local_zone(),
        host_name,
    })
}

pub fn start(server: &Arc<Running>, caches: &Caches) -> anyhow::Result<()> {
    // Each server keeps the Lease of its own identity.
    let is_for_all = |name: &str| name == "apiserver-lease-controller";
    start_controllers(server, caches, &server.tasks, is_for_all)?;
    let (own, caches) = (server.clone(), caches.clone());
    server.leadership.while_leading(move |tasks| {
        if !own.options.disable_scheduler {
            let client = own.api.client(User::new("system:kube-scheduler", &[]), "kube-scheduler");
            driver::start(Arc::new(coracle_scheduler::Scheduler), client, &caches, tasks);
        }
        start_controllers(&own, &caches, tasks, |name| !is_for_all(name))?;
        super::addons::start_helm(&own.options, &own.api, tasks)
    })
}

fn start_controllers(
    server: &Running,
    caches: &Caches,
    tasks: &Tasks,
    is_wanted: impl Fn(&str) -> bool,
) -> anyhow::Result<()> {
    let Running { options, api, .. } = server;
    let controllers =
        coracle_controllers::all(settings(options)?, api.authorities()).into_iter().chain(api.controllers());
    for controller in controllers.filter(|it| !options.disable_controller_manager && is_wanted(it.name())) {
        let user = User::new(
            format!("system:serviceaccount:kube-system:{}", controller.name()),
            &["system:serviceaccounts", "system:serviceaccounts:kube-system"],
        );
        driver::start(controller, api.client(user, "kube-controller-manager"), caches, tasks);
    }
    Ok(())
}
