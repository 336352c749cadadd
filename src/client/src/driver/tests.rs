use coracle_api::Object;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::*;
use crate::{Changes, Collections, Request};

/// Each collection holds `good`, `bad` and `stuck`. Requests about the last two always fail, and never end.
struct Server {
    served: watch::Sender<Collections>,
    calls: Mutex<Vec<String>>,
}

#[async_trait::async_trait]
impl Client for Server {
    async fn call(&self, request: Request) -> Result<Arc<Object>, Status> {
        self.calls.lock().push(format!("{} {}", request.resource, request.key.name));
        match &*request.key.name {
            "bad" => Err(Status::bad_request("refused")),
            "stuck" => std::future::pending().await,
            _ => Ok(Object::from_value(&json!({}))),
        }
    }

    async fn list(&self, _: &Arc<Resource>, _: &str) -> Result<(Vec<Arc<Object>>, Revision), Status> {
        Ok((["bad", "stuck", "good"].map(|name| Object::from_value(&json!({"metadata": {"name": name}}))).into(), 1))
    }

    async fn watch(&self, _: &Arc<Resource>, _: &str, _: Revision) -> Result<Changes, Status> {
        Ok(futures::stream::pending().boxed())
    }

    async fn last_changes(&self, resources: &[&Arc<Resource>]) -> Result<(Revision, Vec<Revision>), Status> {
        Ok((1, vec![1; resources.len()]))
    }

    fn collections(&self) -> watch::Receiver<Collections> {
        self.served.subscribe()
    }

    async fn get_aggregated(&self, _: &str) -> Result<Value, Status> {
        Err(Status::no_such_path())
    }
}

/// Reads each name in the last of its inputs.
struct Reader;

impl Controller for Reader {
    fn name(&self) -> &'static str {
        "reader"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![Resource::named("v1", "secrets")]
    }

    fn discovers(&self) -> Option<fn(&Resource) -> bool> {
        Some(|_| true)
    }

    fn wakes(&self, _: &Arc<Resource>, change: &Change, _: &Snapshot) -> Vec<Key> {
        vec![change.object.meta.key.clone()]
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, _: Timestamp) -> Plan {
        Plan::of(snapshot.caches().last().map(|cache| Request::new(&cache.resource, key, Verb::Get)))
    }
}

async fn run_for(seconds: u64) -> (Arc<Server>, Tasks) {
    let server = Arc::new(Server { served: watch::Sender::default(), calls: Mutex::default() });
    let tasks = Tasks::default();
    start(Arc::new(Reader), server.clone(), &Caches::new(server.clone(), &tasks), &tasks);
    sleep(Duration::from_secs(seconds)).await;
    (server, tasks)
}

fn calls(server: &Server, prefix: &str) -> usize {
    server.calls.lock().iter().filter(|call| call.starts_with(prefix)).count()
}

#[tokio::test(start_paused = true)]
async fn a_failing_key_backs_off_with_events_and_holds_up_no_other() {
    let (server, _tasks) = run_for(60).await;
    assert_eq!(["secrets good", "secrets bad", "events"].map(|prefix| calls(&server, prefix)), [1, 14, 2]);
}

#[tokio::test(start_paused = true)]
async fn stopping_ends_requests_in_flight_and_back_offs_at_once() {
    let (server, tasks) = run_for(3600).await;
    let (began, before) = (Instant::now(), calls(&server, ""));
    tasks.stop().await;
    assert_eq!(began.elapsed(), Duration::ZERO);
    sleep(Duration::from_secs(3600)).await;
    assert_eq!(calls(&server, ""), before);
}

#[tokio::test(start_paused = true)]
async fn a_kind_that_comes_to_be_served_becomes_an_input() {
    let (server, _tasks) = run_for(1).await;
    let widgets = Resource { group: "example.com".into(), plural: "widgets".into(), ..Resource::default() };
    server.served.send_replace([Arc::new(widgets)].into());
    sleep(Duration::from_secs(1)).await;
    assert_eq!(calls(&server, "widgets.example.com good"), 1);
}
