use coracle_host::files::DiskUsage;
use coracle_protocols::cri;
use coracle_runtime::{ContainerUsage, SandboxUsage, Usage, cgroups};

use crate::{CALL_LIMIT, Cri};

fn count(value: Option<cri::Uint64>) -> u64 {
    value.map_or(0, |it| it.value)
}

impl Cri {
    /// The containers' figures are the runtime's; the pod's come from its cgroup and its network.
    pub(crate) async fn measure(&self, uid: &str) -> anyhow::Result<SandboxUsage> {
        let (sandbox, states) = (self.live(uid).await?, self.pod(uid).state.borrow().containers.clone());
        let request = cri::ListStatsRequest { filter: Some(cri::StatsFilter { pod_sandbox_id: sandbox.id }) };
        let answer: cri::Stats = self.runtime.call("ListContainerStats", &request, CALL_LIMIT).await?;
        let of_container = |stats: cri::ContainerStats| {
            let (id, memory, layer) = (stats.attributes?.id, stats.memory?, stats.writable_layer.unwrap_or_default());
            let usage = Usage {
                cpu_nanos: count(stats.cpu?.usage_core_nano_seconds),
                memory_bytes: count(memory.usage_bytes),
                working_set_bytes: count(memory.working_set_bytes),
                rss_bytes: count(memory.rss_bytes),
                page_faults: count(memory.page_faults),
                major_page_faults: count(memory.major_page_faults),
                ..Usage::default()
            };
            let state = states.iter().find(|state| state.id == id && state.exit.is_none())?.clone();
            Some(ContainerUsage {
                state,
                usage,
                layer: DiskUsage { bytes: count(layer.used_bytes), inodes: count(layer.inodes_used) },
            })
        };
        Ok(SandboxUsage {
            pod: cgroups::usage(&sandbox.cgroup)?,
            interfaces: sandbox.pid.and_then(|pid| coracle_runtime::interfaces(pid as u32).ok()).unwrap_or_default(),
            containers: answer.stats.into_iter().filter_map(of_container).collect(),
        })
    }
}
