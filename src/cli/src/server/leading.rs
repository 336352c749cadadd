//! Of several servers, one runs the controllers and the scheduler. It holds a Lease, and steps down when it cannot renew it.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::json::Json;
use coracle_api::types::coordination::v1::Lease;
use coracle_api::{Key, Revision, Status, Typed, time};
use coracle_client::{Client, Request, Verb};
use coracle_host::tasks::Tasks;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

/// How long the others wait for a Lease that is not renewed. These three are Kubernetes' own.
const LIFE: Duration = Duration::from_secs(15);
/// The leader gives up sooner than that, so that two never lead at once.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);

fn key() -> Key {
    Key::new("kube-system", "coracle-leader")
}

/// A server with its own store always leads.
#[derive(Clone)]
pub struct Leadership {
    tasks: Tasks,
    /// The tasks of the present term, while this server leads.
    term: Option<watch::Sender<Option<Tasks>>>,
}

impl Leadership {
    pub fn new(is_contested: bool, tasks: &Tasks) -> Self {
        Self { tasks: tasks.clone(), term: is_contested.then(watch::Sender::default) }
    }

    /// Calls `start` at the beginning of each term. What it spawns ends with the term.
    pub fn while_leading(
        &self,
        start: impl Fn(&Tasks) -> anyhow::Result<()> + Clone + Send + 'static,
    ) -> anyhow::Result<()> {
        let Some(terms) = self.term.clone() else { return start(&self.tasks) };
        self.tasks.spawn("leader", move || {
            let (mut terms, start) = (terms.subscribe(), start.clone());
            async move {
                loop {
                    let term = terms.borrow_and_update().clone();
                    term.as_ref().map_or(Ok(()), &start)?;
                    terms.changed().await?;
                }
            }
        });
        Ok(())
    }

    /// `name` tells this server from the others, and is the same after its restart.
    pub fn stand(&self, name: String, client: Arc<dyn Client>) {
        let Some(terms) = self.term.clone() else { return };
        self.tasks.spawn("election", move || {
            let (terms, mut candidate) =
                (terms.clone(), Candidate { name: name.clone(), client: client.clone(), seen: None });
            async move {
                loop {
                    let mut renewed = candidate.win().await;
                    let term = Tasks::default();
                    let _ends_with_this_task = term.stopping().clone().drop_guard();
                    tracing::info!("this server leads");
                    terms.send_replace(Some(term.clone()));
                    while let Ok(Some(began)) = timeout_at(renewed + RENEW_DEADLINE, candidate.renew()).await {
                        renewed = began;
                    }
                    tracing::warn!("this server has lost the lead, and goes on serving");
                    terms.send_replace(None);
                    term.stop().await;
                }
            }
        });
    }

    /// Once the server's tasks have stopped: lets another take over at once.
    pub async fn resign(&self, name: &str, client: &dyn Client) -> Result<(), Status> {
        let Some(term) = self.term.as_ref().and_then(|terms| terms.send_replace(None)) else { return Ok(()) };
        term.stop().await;
        let lease = client.call(Request::new(Lease::resource(), &key(), Verb::Get)).await?;
        if lease.value()["spec"]["holderIdentity"] == name {
            client
                .call(Request::patch(Lease::resource(), &lease.meta, json!({"spec": {"holderIdentity": ""}})))
                .await?;
        }
        Ok(())
    }
}

struct Candidate {
    name: String,
    client: Arc<dyn Client>,
    /// The Lease's revision, and since when by this machine's own clock. Others' clocks count for nothing.
    seen: Option<(Revision, Instant)>,
}

impl Candidate {
    /// Returns when the winning try began.
    async fn win(&mut self) -> Instant {
        loop {
            let began = Instant::now();
            if let Ok(Ok(true)) = timeout(RENEW_DEADLINE / 2, self.try_to_hold()).await {
                return began;
            }
            tokio::time::sleep(RETRY / 4).await;
        }
    }

    /// The same, or `None` if another server has the Lease.
    async fn renew(&mut self) -> Option<Instant> {
        loop {
            tokio::time::sleep(RETRY).await;
            let began = Instant::now();
            if let Ok(holds) = self.try_to_hold().await {
                return holds.then_some(began);
            }
        }
    }

    async fn try_to_hold(&mut self) -> Result<bool, Status> {
        let (key, now) = (key(), time::format_micro(time::now()));
        let mut spec = json!({"holderIdentity": self.name, "leaseDurationSeconds": LIFE.as_secs(), "renewTime": now, "acquireTime": now});
        let request = match self.client.call(Request::new(Lease::resource(), &key, Verb::Get)).await {
            Err(error) if error.is_not_found() => Request::create(
                Lease::resource(),
                json!({"metadata": {"name": *key.name, "namespace": *key.namespace}, "spec": spec}),
            ),
            found => {
                let (lease, stored) = found.map(|lease| (lease.clone(), lease.value()["spec"].take()))?;
                self.seen = self.seen.filter(|(revision, _)| *revision == lease.meta.revision);
                let (_, since) = *self.seen.get_or_insert((lease.meta.revision, Instant::now()));
                match stored["holderIdentity"].text() {
                    holder if holder == self.name => spec["acquireTime"] = stored["acquireTime"].clone(),
                    holder if !holder.is_empty() && since.elapsed() < LIFE => return Ok(false),
                    _ => spec["leaseTransitions"] = (stored["leaseTransitions"].int() + 1).into(),
                }
                Request::patch(Lease::resource(), &lease.meta, json!({"spec": spec}))
            }
        };
        self.client.call(request).await.map(|_| true)
    }
}
