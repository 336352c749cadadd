//! Tells monitoring agents which container has which devices and CPUs.

use std::sync::Arc;

use coracle_api::View;
use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::{Container, Pod};
use coracle_grpc::{Message, Status};
use coracle_protocols::{device_plugin, pod_resources as wire};
use futures::FutureExt;

use crate::cpus::CpuSet;
use crate::{Plugins, claims};

fn cpu_ids(set: Option<CpuSet>) -> Vec<i64> {
    set.into_iter().flatten().map(i64::from).collect()
}

fn device(resource: &str, id: &str, listed: Option<&device_plugin::Device>) -> wire::Devices {
    let nodes =
        listed.and_then(|it| it.topology.as_ref()).map(|it| it.nodes.iter().map(|node| wire::NumaNode { id: node.id }));
    let topology = nodes.map(|nodes| wire::Topology { nodes: nodes.collect() });
    wire::Devices { resource_name: resource.into(), device_ids: vec![id.into()], topology }
}

fn claim(claim: claims::Claim) -> wire::DynamicResource {
    let resource = |it: claims::Device| wire::ClaimResource {
        cdi_devices: it.cdi.into_iter().map(|name| wire::CdiDevice { name }).collect(),
        driver_name: it.driver,
        pool_name: it.pool,
        device_name: it.name,
    };
    let claim_resources = claim.devices.into_iter().map(resource).collect();
    wire::DynamicResource { claim_name: claim.name, claim_namespace: claim.namespace, claim_resources }
}

impl Plugins {
    fn describe(&self, pod: &View<Pod>) -> wire::Pod {
        let (meta, spec, healthy) = (pod.meta(), pod.spec.or_empty(), self.devices.healthy());
        let container = |container: &Container| {
            let mut devices = Vec::new();
            for grant in self.devices.of_container(&meta.uid, &container.name) {
                let listed = |id: &str| healthy.get(&grant.resource)?.iter().find(|device| device.id == id);
                devices.extend(grant.ids.iter().map(|id| device(&grant.resource, id, listed(id))));
            }
            wire::Container {
                name: container.name.clone(),
                devices,
                cpu_ids: cpu_ids(self.cpus.as_ref().and_then(|cpus| cpus.pinned(&meta.uid, &container.name))),
                dynamic_resources: self.claims.of_container(&meta.uid, container).into_iter().map(claim).collect(),
            }
        };
        let sidecars = spec.init_containers.or_empty().iter().filter(|it| coracle_api::pod::is_sidecar(it));
        let containers = sidecars.chain(&spec.containers).map(container).collect();
        wire::Pod { name: meta.key.name.to_string(), namespace: meta.key.namespace.to_string(), containers }
    }

    fn allocatable(&self) -> wire::Allocatable {
        let healthy = self.devices.healthy();
        let devices =
            healthy.iter().flat_map(|(resource, all)| all.iter().map(|it| device(resource, &it.id, Some(it))));
        wire::Allocatable { devices: devices.collect(), cpu_ids: cpu_ids(self.cpus.as_ref().map(|it| it.assignable())) }
    }

    pub(crate) fn serve_pod_resources(
        self: &Arc<Self>,
        pods: Arc<dyn Fn() -> Vec<View<Pod>> + Send + Sync>,
    ) -> std::io::Result<()> {
        let own = self.clone();
        let answer: coracle_grpc::Answer = Arc::new(move |method, request| {
            let outcome = match method.strip_prefix("/v1.PodResourcesLister/") {
                Some("List") => {
                    Ok(wire::ListResponse { pods: pods().iter().map(|it| own.describe(it)).collect() }.encode_to_vec())
                }
                Some("GetAllocatableResources") => Ok(own.allocatable().encode_to_vec()),
                Some("Get") => {
                    coracle_grpc::decode(request).and_then(|wire::GetRequest { pod_name, pod_namespace }| {
                        let key = coracle_api::Key::new(&pod_namespace, &pod_name);
                        let found = pods().into_iter().find(|pod| pod.meta().key == key);
                        let found = found.ok_or_else(|| {
                            Status::not_found(format!("pod {pod_name} in namespace {pod_namespace} not found"))
                        })?;
                        Ok(wire::GetResponse { pod: Some(own.describe(&found)) }.encode_to_vec())
                    })
                }
                _ => Err(Status::unimplemented(method)),
            };
            std::future::ready(outcome).boxed()
        });
        self.serve_socket("pod-resources", answer)
    }
}
