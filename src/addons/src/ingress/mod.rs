//! The default IngressClass. It holds ports 80 and 443 only while it has an Ingress.

mod backends;
mod forward;
mod listener;
mod routes;
mod tls;

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::types::core::v1::{Secret, Service};
use coracle_api::types::discovery::v1::EndpointSlice;
use coracle_api::{Key, Object, Resource, Typed};
use coracle_client::{Caches, Client, Event, Recorder, Request, Snapshot};
use coracle_host::tasks::Tasks;
use coracle_keeper::Keeper;
use forward::Forwarder;
use routes::Routes;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;

/// k3s's name, which its users' manifests have.
const CLASS: &str = "traefik";
const CONTROLLER: &str = "coracle.localhost/ingress";
pub const PORTS: [u16; 2] = [80, 443];
/// No event tells that a program has let go of a port.
const RETRY: Duration = Duration::from_secs(10);

pub struct Ingress {
    pub bind_address: IpAddr,
    pub keeper: &'static Keeper,
    /// For each Ingress's status.
    pub node_addresses: watch::Receiver<Vec<IpAddr>>,
    /// With several servers, the status has these instead. They are known to the leader alone, which writes it.
    pub servers: Option<watch::Receiver<Vec<IpAddr>>>,
    /// A certificate chain and its key, for names that no Ingress has one for.
    pub fallback_pem: [String; 2],
    pub client: Arc<dyn Client>,
    pub caches: Caches,
}

fn ingresses() -> &'static Arc<Resource> {
    Resource::named("networking.k8s.io/v1", "ingresses")
}

fn classes() -> &'static Arc<Resource> {
    Resource::named("networking.k8s.io/v1", "ingressclasses")
}

pub async fn settle_class(client: &dyn Client, is_on: bool) -> anyhow::Result<()> {
    let metadata = json!({"name": CLASS, "annotations": {"ingressclass.kubernetes.io/is-default-class": "true"}});
    crate::settle(client, classes(), json!({"metadata": metadata, "spec": {"controller": CONTROLLER}}), is_on).await
}

fn is_ours(ingress: &Object, snapshot: &Snapshot) -> bool {
    let object = ingress.value();
    let named = object["spec"]["ingressClassName"]
        .as_str()
        .or(object["metadata"]["annotations"]["kubernetes.io/ingress.class"].as_str());
    let class = snapshot.cache(classes()).get(&Key::cluster(named.unwrap_or(CLASS)));
    class.is_some_and(|class| class.value()["spec"]["controller"] == CONTROLLER)
}

impl Ingress {
    pub fn start(self, tasks: &Tasks) {
        let (recorder, own) = (Recorder::start(self.client.clone(), "ingress", "", tasks), Arc::new(self));
        tasks.spawn("ingress", move || own.clone().run(recorder.clone()));
    }

    async fn run(self: Arc<Self>, recorder: Recorder) -> anyhow::Result<()> {
        loop {
            let all = self.caches.of(ingresses());
            let (changed, _subscription) = crate::on_change(&[&all]);
            all.synced().await;
            while all.count() == 0 {
                self.keeper.release(&PORTS);
                changed.notified().await;
            }
            self.serve(&recorder).await?;
        }
    }

    /// Returns once there is no Ingress.
    async fn serve(&self, recorder: &Recorder) -> anyhow::Result<()> {
        let resources = [ingresses(), classes(), Service::resource(), EndpointSlice::resource(), Secret::resource()];
        let inputs = resources.map(|resource| self.caches.of(resource));
        let ((changed, _subscriptions), routes) =
            (crate::on_change(&inputs.each_ref()), watch::Sender::<Routes>::default());
        let (forwarder, [chain, key]) = (Arc::new(Forwarder::new(routes.subscribe())?), &self.fallback_pem);
        let tls = tls::acceptor(routes.subscribe(), tls::certified(chain.as_bytes(), key.as_bytes())?)?;
        let (mut listeners, mut reported) = ([JoinSet::new(), JoinSet::new()], HashSet::new());
        let mut addresses = self.published().clone();
        while inputs[0].count() > 0 {
            let snapshot = self.caches.caught_up(&inputs.to_vec().into()).await?;
            let (mut own, mut table) = (inputs[0].list(""), Routes::default());
            own.retain(|ingress| is_ours(ingress, &snapshot));
            own.sort_by_key(|ingress| ingress.meta.created);
            let problems: Vec<_> = own.iter().map(|ingress| table.add(ingress, &snapshot)).collect();
            routes.send_replace(table);

            let mut obstacles = Vec::new();
            for ((port, task), tls) in PORTS.into_iter().zip(&mut listeners).zip([None, Some(tls.clone())]) {
                obstacles.extend(self.balancer_on(port, &snapshot));
                if own.is_empty() {
                    task.shutdown().await;
                    self.keeper.release(&[port]);
                } else if task.is_empty() {
                    match self.keeper.tcp((self.bind_address, port).into()) {
                        Ok(bound) => _ = task.spawn(listener::serve(bound, tls, forwarder.clone())),
                        Err(error) => obstacles
                            .push(format!("cannot listen on port {port} ({error}); stop the program that has it")),
                    }
                }
            }
            let mut warnings = HashSet::new();
            for (ingress, problems) in own.iter().zip(problems) {
                warnings.extend(
                    problems
                        .iter()
                        .chain(&obstacles)
                        .map(|why| Event::warning(ingresses(), &ingress.meta, "NotServedInFull", why)),
                );
                self.report(ingress, obstacles.len() < PORTS.len()).await;
            }
            warnings.difference(&reported).for_each(|event| recorder.record(event.clone()));
            reported = warnings;
            tokio::select! {
                () = changed.notified() => {}
                Ok(()) = addresses.changed() => {}
                () = tokio::time::sleep(RETRY), if !obstacles.is_empty() => {}
            }
        }
        Ok(())
    }

    /// The proxy sends a load balancer's port elsewhere before any listener sees it.
    fn balancer_on(&self, port: u16, snapshot: &Snapshot) -> Option<String> {
        let takes_it = |service: &Service| {
            crate::load_balancer::granted(service).iter().any(|address| self.node_addresses.borrow().contains(address))
                && service
                    .spec
                    .or_empty()
                    .ports
                    .or_empty()
                    .iter()
                    .any(|own| own.port == i32::from(port) && own.protocol.or_empty() == "TCP")
        };
        let service = snapshot.list::<Service>("").into_iter().find(|service| takes_it(service))?;
        Some(format!("port {port} belongs to the Service {}; give that another port", service.meta().key))
    }

    fn published(&self) -> &watch::Receiver<Vec<IpAddr>> {
        self.servers.as_ref().unwrap_or(&self.node_addresses)
    }

    async fn report(&self, ingress: &Object, is_reachable: bool) {
        let addresses = self.published().borrow().clone();
        if self.servers.is_some() && addresses.is_empty() {
            return;
        }
        let points: Vec<Value> = addresses.iter().filter(|_| is_reachable).map(|it| json!({"ip": it})).collect();
        if ingress.value()["status"]["loadBalancer"]["ingress"].items() != points {
            let patch =
                Request::patch(ingresses(), &ingress.meta, json!({"status": {"loadBalancer": {"ingress": points}}}));
            match self.client.call(patch.at("status")).await {
                Err(error) if !error.is_conflict() && !error.is_not_found() => {
                    tracing::warn!("cannot report on the Ingress {}: {error}", ingress.meta.key)
                }
                _ => {}
            }
        }
    }
}
