//! Keeps a flood of requests from one client from starving the others: API Priority and Fairness,
//! or with that turned off, two plain limits.

mod dispatcher;
mod follow;
mod schema;

use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use coracle_api::{Status, User};
use dispatcher::{Dispatcher, Ticket};
pub use follow::{LEVELS, start};
use parking_lot::RwLock;
use schema::Schema;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::access::Attributes;

/// A quarter of the time that a request may take.
const MAX_WAIT: Duration = Duration::from_secs(15);
const SCHEMA_HEADER: HeaderName = HeaderName::from_static("x-kubernetes-pf-flowschema-uid");
const LEVEL_HEADER: HeaderName = HeaderName::from_static("x-kubernetes-pf-prioritylevel-uid");

#[derive(Clone, Copy)]
pub struct FlowSettings {
    pub priority_and_fairness: bool,
    /// With priority and fairness only the sum of the two counts. Without it, 0 is no limit.
    pub max_reads: u32,
    pub max_writes: u32,
}

impl Default for FlowSettings {
    fn default() -> Self {
        Self { priority_and_fairness: true, max_reads: 400, max_writes: 200 }
    }
}

pub struct FlowControl {
    settings: FlowSettings,
    /// Those whose priority level exists, in the order of their precedence.
    schemas: RwLock<Vec<Schema>>,
    dispatcher: Dispatcher,
    reads: Arc<Semaphore>,
    writes: Arc<Semaphore>,
}

/// A request's right to run, until this is dropped.
#[derive(Default)]
pub struct Seat {
    _ticket: Option<Ticket>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl FlowControl {
    pub fn new(settings: FlowSettings) -> Self {
        let [reads, writes] =
            [settings.max_reads, settings.max_writes].map(|limit| Semaphore::new(limit as usize).into());
        Self { settings, schemas: RwLock::default(), dispatcher: Dispatcher::default(), reads, writes }
    }

    /// Waits for the request's turn. `headers` are for the response, whether it is refused or not.
    pub async fn admit(&self, user: &User, attributes: &Attributes, headers: &mut HeaderMap) -> Result<Seat, Status> {
        if !self.settings.priority_and_fairness {
            return self.admit_in_flight(user, attributes);
        }
        let (ticket, turn) = {
            let schemas = self.schemas.read();
            // The catch-all schema is missing only between someone deleting it and its return.
            let Some(schema) = schemas.iter().find(|schema| schema.matches(user, attributes)) else {
                return if user.in_group(User::MASTERS) { Ok(Seat::default()) } else { Err(too_many_requests()) };
            };
            for (name, uid) in [(SCHEMA_HEADER, &schema.uid), (LEVEL_HEADER, &schema.level_uid)] {
                HeaderValue::try_from(uid).map(|uid| headers.insert(name, uid)).ok();
            }
            if schema.is_exempt {
                return Ok(Seat::default());
            }
            self.dispatcher.enter(&schema.level_uid, schema.flow(user, attributes)).ok_or_else(too_many_requests)?
        };
        match tokio::time::timeout(MAX_WAIT, turn).await {
            Ok(Ok(())) => Ok(Seat { _ticket: Some(ticket), _permit: None }),
            _ => Err(too_many_requests()),
        }
    }

    /// See [`Dispatcher::load`].
    pub fn load(&self, level_uid: &str) -> Option<[u64; 3]> {
        self.dispatcher.load(level_uid)
    }

    fn admit_in_flight(&self, user: &User, attributes: &Attributes) -> Result<Seat, Status> {
        let (limit, room) = match attributes.verb.as_str() {
            "watch" => return Ok(Seat::default()),
            "get" | "list" => (self.settings.max_reads, &self.reads),
            _ => (self.settings.max_writes, &self.writes),
        };
        match room.clone().try_acquire_owned() {
            Err(_) if limit > 0 && !user.in_group(User::MASTERS) => Err(too_many_requests()),
            permit => Ok(Seat { _ticket: None, _permit: permit.ok() }),
        }
    }
}

pub fn too_many_requests() -> Status {
    let status = Status::new(429, "TooManyRequests", "Too many requests, please try again later.");
    Status { details: serde_json::json!({"retryAfterSeconds": 1}).into(), ..status }
}
