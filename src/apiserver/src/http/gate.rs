//! What every request passes, in this order: authentication, audit, impersonation, flow control, authorisation.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::header::{CACHE_CONTROL, CONTENT_LENGTH, EXPECT};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method};
use axum::response::Response;
use coracle_api::{Status, User, names};

use super::audited::Audited;
use super::listener::{Peer, Proof};
use super::{Exchange, Query, Route, connect, dispatch, render, request_counts};
use crate::Api;
use crate::access::authentication::{self, impersonation};

const AUDIT_ID: HeaderName = HeaderName::from_static("audit-id");

/// What is gathered on the way in for the response, whatever that turns out to be.
struct Passage {
    audit_id: String,
    headers: HeaderMap,
    audited: Option<Audited>,
    labels: Option<request_counts::Labels>,
    /// Still here afterwards if the request was refused.
    body: Body,
}

pub(super) async fn handle(api: Arc<Api>, request: Request) -> Response {
    let ((head, body), began) = (request.into_parts(), Instant::now());
    let (awaits_continue, is_head) = (head.headers.contains_key(EXPECT), head.method == Method::HEAD);
    let given_id =
        head.headers.get(AUDIT_ID).and_then(|id| id.to_str().ok()).filter(|id| (1..=128).contains(&id.len()));
    let audit_id = given_id.map_or_else(names::new_uid, String::from);
    let mut passage = Passage { audit_id, headers: HeaderMap::with_capacity(4), audited: None, labels: None, body };
    let answer = coracle_host::tasks::catch_panic(passage.answer(api, head)).await;
    let panicked = answer.is_err();
    let mut response =
        answer.unwrap_or_else(|panic| Err(Status::internal(panic))).unwrap_or_else(|status| render::failure(&status));
    let headers = response.headers_mut();
    headers.extend(passage.headers);
    HeaderValue::try_from(passage.audit_id).map(|id| headers.insert(AUDIT_ID, id)).ok();
    headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-cache, private"));
    if let Some(audited) = passage.audited {
        response = audited.finish(response, panicked).await;
    }
    if let Some(labels) = passage.labels {
        request_counts::observe(labels, response.status(), began.elapsed());
    }
    if !awaits_continue {
        discard(passage.body).await;
    }
    if is_head { without_body(response) } else { response }
}

/// hyper leaves the body out only over HTTP/1.
fn without_body(response: Response) -> Response {
    let (mut head, body) = response.into_parts();
    if let Some(length) = body.size_hint().exact() {
        head.headers.entry(CONTENT_LENGTH).or_insert(length.into());
    }
    Response::from_parts(head, Body::empty())
}

/// Over HTTP/2 an answer to an unfinished request resets its stream, which curl reports in place of the answer.
async fn discard(body: Body) {
    const PATIENCE: Duration = Duration::from_secs(1);
    const MAX_BYTES: usize = 64 << 10;
    if !body.is_end_stream() {
        tokio::time::timeout(PATIENCE, axum::body::to_bytes(body, MAX_BYTES)).await.ok();
    }
}

impl Passage {
    async fn answer(&mut self, api: Arc<Api>, mut head: Parts) -> Result<Response, Status> {
        let query = Query::parse(head.uri.query().unwrap_or_default());
        let identity = authenticate(&api, &mut head).await;
        let route = Route::parse(&head.method, head.uri.path(), &query);
        self.labels = route.as_ref().ok().and_then(|route| request_counts::labels(&api, &head.method, route, &query));
        let attributes = match &route {
            Ok(route) => route.as_authorized(&api, &query),
            Err(_) => Cow::Owned(Route::plain_attributes(&head.method, head.uri.path())),
        };
        let caller = identity.and_then(|user| match user {
            None if attributes.is_public() && api.config.access.anonymous => Ok(authentication::anonymous().into()),
            user => user.ok_or_else(Status::unauthorized),
        });
        self.audited =
            Audited::begin(&api, caller.as_deref().ok(), &attributes, &self.audit_id, &mut head, &mut self.body);
        if let Some(door) = api.door.get().filter(|door| door.leads_to(head.uri.path())) {
            return door.answer(caller.as_deref().ok(), head, std::mem::take(&mut self.body)).await;
        }
        let caller = caller?;
        route.as_ref().map_err(Status::clone)?;

        let assumed = impersonation::assumed(&api, &caller, &head.headers)?;
        if let Some((audited, assumed)) = self.audited.as_mut().zip(assumed.as_ref()) {
            audited.note_impersonation(assumed);
        }
        let user = assumed.map_or(caller, Arc::new);
        // Streams last for hours and cost little. A watch has its seat only until it has begun.
        let _seat = match connect::is_stream(&attributes.subresource) {
            false => Some(api.flow.admit(&user, &attributes, &mut self.headers).await?),
            true => None,
        };
        let decision = if attributes.is_public() { Ok(None) } else { api.authorize(&user, &attributes) };
        if let Some(audited) = &mut self.audited {
            audited.note_decision(&decision);
        }
        decision?;
        dispatch(Exchange { api, user, route: route?, query, head }, std::mem::take(&mut self.body)).await
    }
}

/// `None` if no credentials were offered. Those that were must prove someone.
async fn authenticate(api: &Api, head: &mut Parts) -> Result<Option<Arc<User>>, Status> {
    let token = authentication::take_bearer_token(&mut head.headers);
    match (head.extensions.get::<Peer>().map_or(Proof::Absent, Peer::proof), token) {
        (Proof::Valid(user, _), _) => Ok(Some(user)),
        (_, Some(token)) => match api.authenticate_token(&token, &api.config.access.audiences).await {
            Ok(bearer) => Ok(Some(bearer.user)),
            Err(why) => {
                tracing::debug!("a bearer token is refused: {why}");
                Err(Status::unauthorized())
            }
        },
        (Proof::Invalid, None) => Err(Status::unauthorized()),
        (Proof::Absent, None) => Ok(None),
    }
}
