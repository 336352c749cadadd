//! Group versions that another server provides, or another component of this process.

mod availability;
mod following;
mod requests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use availability::{inputs, reconcile};
use coracle_api::json::Json;
use coracle_api::{Object, Resource, Status};
pub use following::follow;
use parking_lot::{Mutex, RwLock};
use serde_json::Value;

use super::remote::Message;
use super::{Derived, Remote};
use crate::Api;
use crate::openapi::Foreign;

pub const API_SERVICES: &str = "apiservices.apiregistration.k8s.io";
const TIMEOUT: Duration = Duration::from_secs(30);
const DESCRIPTION_TIMEOUT: Duration = Duration::from_secs(5);
const DESCRIPTION_LIFE: Duration = Duration::from_secs(60);

/// A read-only group version that is served from within this process.
#[async_trait::async_trait]
pub trait Provider: Send + Sync {
    /// Its APIResourceList.
    fn discovery(&self) -> Value;

    /// Answers a GET, which is authorised already. `path` is what follows the group's version.
    async fn answer(&self, path: &str, query: &str) -> Result<Value, Status>;
}

pub struct Aggregation {
    services: Derived<ApiService>,
    providers: RwLock<BTreeMap<String, Arc<dyn Provider>>>,
    /// What each remote group version listed when it last answered.
    pub discovered: RwLock<BTreeMap<String, Vec<Arc<Resource>>>>,
}

pub struct ApiService {
    stored: Arc<Object>,
    pub group: String,
    pub version: String,
    pub api_version: String,
    /// Of the group, and of the version.
    pub priority: (i64, i64),
    pub is_available: bool,
    /// Absent if this server provides the version.
    pub remote: Option<Remote>,
    /// The backends that passed the last check. They are not asked again until they change.
    checked: Mutex<Vec<(String, u16)>>,
    /// Its part of OpenAPI v2, and when that was fetched.
    description: Mutex<Option<(Instant, Arc<Foreign>)>>,
}

impl ApiService {
    fn new(stored: &Arc<Object>) -> Self {
        let written = stored.value();
        let spec = &written["spec"];
        let (group, version) = (spec["group"].text().to_owned(), spec["version"].text().to_owned());
        let api_version = format!("{group}/{version}");
        let is_builtin = group.is_empty() || Resource::builtin().iter().any(|own| own.api_version == api_version);
        Self {
            stored: stored.clone(),
            priority: (spec["groupPriorityMinimum"].int(), spec["versionPriority"].int()),
            is_available: coracle_kinds::rules::has_condition(&written["status"], "Available", "True"),
            remote: (spec.get("service").is_some() && !is_builtin).then(|| Remote::api_service(spec)),
            checked: Mutex::default(),
            description: Mutex::default(),
            group,
            version,
            api_version,
        }
    }

    /// Empty if its server has none. Nothing is fetched until a client asks.
    pub async fn description(&self, api: &Api) -> Arc<Foreign> {
        if let Some((_, kept)) =
            self.description.lock().as_ref().filter(|(since, _)| since.elapsed() < DESCRIPTION_LIFE)
        {
            return kept.clone();
        }
        let Ok(remote) = self.available() else { return Arc::default() };
        let document = remote.send(api, &Message::get("/openapi/v2"), DESCRIPTION_TIMEOUT).await;
        let part = document.map_err(|why| why.message).and_then(|document| Foreign::new(&self.api_version, &document));
        let part = part.inspect_err(|why| tracing::info!("{} is left out of OpenAPI v2: {why}", self.api_version));
        self.description.lock().insert((Instant::now(), part.unwrap_or_default().into())).1.clone()
    }

    /// The server to ask, unless it is known to be down.
    pub fn available(&self) -> Result<&Remote, Status> {
        self.remote.as_ref().filter(|_| self.is_available).ok_or_else(|| {
            Status::unavailable(format!("the APIService {} is unavailable; its status says why", self.stored.meta.key))
        })
    }
}

impl Default for Aggregation {
    fn default() -> Self {
        Self {
            services: Derived::new(API_SERVICES, ApiService::new),
            providers: RwLock::default(),
            discovered: RwLock::default(),
        }
    }
}

impl Api {
    /// Serves `provider`'s group version for as long as no APIService sends it elsewhere.
    pub fn provide(&self, provider: Arc<dyn Provider>) {
        self.aggregation.providers.write().insert(provider.discovery()["groupVersion"].text().into(), provider);
    }

    /// The provider of `/apis/GROUP/VERSION/…`, and the rest of the path.
    pub(crate) fn provider_for<'p>(&self, path: &'p str) -> Option<(Arc<dyn Provider>, &'p str)> {
        self.aggregation.providers.read().iter().find_map(|(api_version, provider)| {
            let rest = path.strip_prefix("/apis/")?.strip_prefix(api_version)?;
            (rest.is_empty() || rest.starts_with('/')).then(|| (provider.clone(), rest))
        })
    }

    pub(crate) fn provided_resources(&self) -> Vec<Arc<Resource>> {
        self.aggregation
            .providers
            .read()
            .iter()
            .flat_map(|(api_version, provider)| availability::resources(api_version, &provider.discovery()))
            .collect()
    }

    pub(crate) fn api_services(&self) -> Arc<[Arc<ApiService>]> {
        self.aggregation.services.all(&self.store.mirror)
    }

    /// The APIService that sends `/apis/GROUP/VERSION/…` to another server.
    pub(crate) fn remote_for(&self, path: &str) -> Option<Arc<ApiService>> {
        let mut segments = path.strip_prefix("/apis/")?.split('/');
        let (group, version) = (segments.next()?, segments.next()?);
        self.api_services().iter().find(|it| it.remote.is_some() && it.group == group && it.version == version).cloned()
    }

    /// The APIService that sends the requests for `resource` to another server.
    pub(crate) fn remote_of(&self, resource: &Resource) -> Option<Arc<ApiService>> {
        resource.schema.is_none().then(|| self.remote_for(&format!("/apis/{}", resource.api_version)))?
    }

    /// What other servers have listed, with the preferred versions first.
    pub(crate) fn remote_resources(&self) -> Vec<Arc<Resource>> {
        let mut services = self.api_services().to_vec();
        services.sort_by_key(|it| (std::cmp::Reverse(it.priority.1), coracle_custom::version_rank(&it.version)));
        let discovered = self.aggregation.discovered.read();
        services.iter().filter_map(|service| discovered.get(&service.api_version)).flatten().cloned().collect()
    }

    /// A GET by a component of this process.
    pub(crate) async fn get_aggregated(&self, path_and_query: &str) -> Result<Value, Status> {
        let (path, query) = path_and_query.split_once('?').unwrap_or((path_and_query, ""));
        if let Some(service) = self.remote_for(path) {
            return service.available()?.send(self, &Message::get(path_and_query), TIMEOUT).await;
        }
        let (provider, rest) = self.provider_for(path).ok_or_else(Status::no_such_path)?;
        provider.answer(rest, query).await
    }
}
