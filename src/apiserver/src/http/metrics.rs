//! `/metrics`, under the names that dashboards know from upstream.

use std::collections::BTreeMap;

use axum::response::Response;
use coracle_api::Status;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use super::{render, request_counts};
use crate::{Api, flow};

type Labels = Vec<(&'static str, String)>;

fn register_flow_control(api: &Api, registry: &mut Registry) {
    let families: [Family<Labels, Gauge>; 3] = Default::default();
    for level in api.store.mirror.all(flow::LEVELS, "") {
        let labels = vec![("priority_level", level.meta.key.name.to_string())];
        for (family, value) in families.iter().zip(api.flow.load(&level.meta.uid).into_iter().flatten()) {
            family.get_or_create(&labels).set(value as i64);
        }
    }
    let [seats, running, waiting] = families;
    registry.register("apiserver_flowcontrol_nominal_limit_seats", "A priority level's share of the seats", seats);
    registry.register("apiserver_flowcontrol_current_executing_requests", "Requests that have a seat", running);
    registry.register("apiserver_flowcontrol_current_inqueue_requests", "Requests that wait for a seat", waiting);
}

pub(super) fn report(api: &Api) -> Result<Response, Status> {
    let [objects, checks, build]: [Family<Labels, Gauge>; 3] = Default::default();
    for kind in api.registry.all().iter().filter(|kind| kind.resource.allows("watch")) {
        objects
            .get_or_create(&vec![("resource", kind.collection.to_string())])
            .set(api.store.mirror.count(&kind.collection) as i64);
    }
    for (name, problem) in api.tasks.health() {
        checks.get_or_create(&vec![("name", name), ("type", "readyz".into())]).set(problem.is_none().into());
    }
    build
        .get_or_create(&vec![
            ("git_version", coracle_api::full_version()),
            ("platform", format!("linux/{}", coracle_api::architecture())),
        ])
        .set(1);

    let mut registry = Registry::default();
    request_counts::register(&mut registry);
    registry.register("apiserver_storage_objects", "Stored objects", objects);
    registry.register("kubernetes_healthcheck", "Whether a component is ready", checks);
    registry.register("kubernetes_build_info", "The version, in the labels", build);
    register_flow_control(api, &mut registry);
    if let Some(usage) = coracle_host::usage::Usage::of_this_process() {
        registry.register("process_cpu_seconds", "Processor time", ConstCounter::new(usage.cpu_seconds));
        registry.register("process_resident_memory_bytes", "Resident memory", ConstGauge::new(usage.resident_bytes));
        registry.register("process_open_fds", "Open descriptors", ConstGauge::new(usage.open_descriptors));
    }
    let mut steps = BTreeMap::<_, Family<Labels, Counter>>::new();
    for ((series, status), count) in coracle_client::driver::step_counts() {
        let labels = vec![("reason", series.reason.into()), ("status", status.into())];
        steps.entry((series.metric, series.help)).or_default().get_or_create(&labels).inc_by(count);
    }
    steps.into_iter().for_each(|((name, help), family)| registry.register(name, help, family));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).map_err(Status::internal)?;
    Ok(render::response(200, "application/openmetrics-text; version=1.0.0; charset=utf-8", text.into()))
}
