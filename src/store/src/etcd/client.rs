//! Calls to one member of etcd, and to the next when that one fails.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use coracle_api::Revision;
use coracle_grpc::Link;
use coracle_host::resolver::resolve;
use coracle_host::session::Socket;
use hyper::Uri;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tonic::{Code, Streaming};

use super::messages::{self, Pair, Transaction};
use crate::Error;

const CONNECT_LIMIT: Duration = Duration::from_secs(2);
const CALL_LIMIT: Duration = Duration::from_secs(5);
/// Longer than etcd takes to elect a leader.
pub const PATIENCE: Duration = Duration::from_secs(7);
const MAX_MESSAGE: usize = 1 << 30;

pub struct Endpoints {
    pub urls: Vec<Uri>,
    /// For those that are `https`.
    pub tls: rustls::ClientConfig,
}

#[derive(Clone)]
struct Member(Link);

impl Member {
    async fn connect(url: &Uri, mut tls: rustls::ClientConfig) -> anyhow::Result<Self> {
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let plain = tokio::net::TcpStream::connect((resolve(&host).await?, url.port_u16().unwrap_or(2379))).await?;
        plain.set_nodelay(true)?;
        tls.alpn_protocols = vec!["h2".into()];
        let socket: Socket = match url.scheme_str() {
            Some("https") => {
                let secured = tokio_rustls::TlsConnector::from(Arc::new(tls)).connect(host.try_into()?, plain).await;
                Box::new(secured.context("TLS failed; check --datastore-cafile")?)
            }
            _ => Box::new(plain),
        };
        // etcd hangs up on those who ping more often than every five seconds.
        Ok(Self(Link::open(socket, url.clone(), MAX_MESSAGE, Some(Duration::from_secs(10))).await?))
    }

    async fn within_limit<T>(&self, exchange: impl Future<Output = Result<T, tonic::Status>>) -> Result<T, Error> {
        let outcome = timeout(CALL_LIMIT, exchange).await;
        outcome.unwrap_or_else(|_| Err(tonic::Status::unavailable("no answer"))).map_err(|status| self.judge(&status))
    }

    async fn call(&self, method: &str, message: Vec<u8>) -> Result<Bytes, Error> {
        self.within_limit(self.0.call(method, request(message))).await
    }

    fn judge(&self, status: &tonic::Status) -> Error {
        let said = status.message();
        Error::Storage(match status.code() {
            _ if said.contains("database space exceeded") => {
                "etcd is full. Compact and defragment it, or raise its --quota-backend-bytes, and then run `etcdctl alarm disarm`".into()
            }
            _ if said.contains("too large") || said.contains("larger than max") => {
                "the object is too large for etcd; make it smaller, or raise etcd's --max-request-bytes".into()
            }
            Code::InvalidArgument | Code::OutOfRange | Code::PermissionDenied | Code::Unauthenticated => format!("etcd refuses: {said}"),
            _ => {
                self.0.ended.cancel();
                let cause = std::iter::successors(std::error::Error::source(status), |cause| cause.source()).last();
                return Error::Unavailable(format!("{}: {}", self.0.origin, cause.map_or(said.into(), ToString::to_string)));
            }
        })
    }
}

/// A member that is cut off from the others then refuses at once, and ends its watches.
fn request<T>(message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.metadata_mut().insert("hasleader", tonic::metadata::MetadataValue::from_static("true"));
    request
}

pub fn garbled(why: &str) -> Error {
    Error::Storage(format!("cannot read etcd's answer: {why}"))
}

pub struct Client {
    endpoints: Endpoints,
    /// With the index of the next to try.
    current: Mutex<(Option<Member>, usize)>,
}

impl Client {
    /// Fails unless a member answers, and is of a version that will do.
    pub async fn connect(endpoints: Endpoints) -> Result<Arc<Self>, Error> {
        let client = Self { endpoints, current: Mutex::default() };
        let version =
            messages::version(&client.read("/etcdserverpb.Maintenance/Status", Vec::new()).await?).map_err(garbled)?;
        let numbers = Vec::from_iter(version.split('.').map(|part| part.parse().unwrap_or(0_u32)));
        if numbers < vec![3, 5] {
            return Err(Error::Storage(format!("etcd {version} is too old; upgrade it to 3.5 or later")));
        }
        Ok(client.into())
    }

    async fn member(&self) -> Result<Member, Error> {
        let ((member, next), urls, mut problems) = (&mut *self.current.lock().await, &self.endpoints.urls, Vec::new());
        if let Some(member) = member.as_ref().filter(|member| !member.0.ended.is_cancelled()) {
            return Ok(member.clone());
        }
        for _ in urls {
            let url = &urls[*next % urls.len()];
            *next += 1;
            match timeout(CONNECT_LIMIT, Member::connect(url, self.endpoints.tls.clone())).await {
                Ok(Ok(connected)) => return Ok(member.insert(connected).clone()),
                Ok(Err(why)) => problems.push(format!("{url}: {why:#}")),
                Err(_) => problems.push(format!("{url}: no answer")),
            }
        }
        Err(Error::Unavailable(problems.join("; ")))
    }

    /// Tries `attempt` again while etcd is unavailable, for a limited time.
    async fn persist<T, F: Future<Output = Result<T, Error>>>(
        &self,
        attempt: impl Fn(Member) -> F,
    ) -> Result<T, Error> {
        let (deadline, mut last) = (Instant::now() + PATIENCE, "no answer".to_owned());
        while let Ok(outcome) = tokio::time::timeout_at(deadline, async { attempt(self.member().await?).await }).await {
            match outcome {
                Err(Error::Unavailable(why)) if Instant::now() < deadline => last = why,
                other => return other,
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        Err(Error::Unavailable(last))
    }

    /// For calls that may be repeated.
    pub async fn read(&self, method: &'static str, message: Vec<u8>) -> Result<Bytes, Error> {
        let message = &message;
        self.persist(|member| async move { member.call(method, message.clone()).await }).await
    }

    /// Linearizable. Also returns etcd's revision.
    pub async fn range(&self, message: Vec<u8>) -> Result<(Vec<Pair>, Revision), Error> {
        let answer = self.read("/etcdserverpb.KV/Range", message).await?;
        Ok((messages::pairs(&answer).map_err(garbled)?, messages::revision(&answer).map_err(garbled)?))
    }

    pub async fn get(&self, key: &str) -> Result<Option<Pair>, Error> {
        Ok(self.range(messages::get(key)).await?.0.pop())
    }

    /// Returns its revision, unless a requirement has failed. It is sent once, since a lost answer says nothing.
    pub async fn transact(&self, transaction: &mut Transaction) -> Result<Option<Revision>, Error> {
        let member = self.persist(|member| std::future::ready(Ok(member))).await?;
        let answer = member.call("/etcdserverpb.KV/Txn", std::mem::take(&mut transaction.0.0)).await.map_err(
            |error| match error {
                Error::Unavailable(why) => {
                    Error::Unavailable(format!("{why}. The write may or may not have been made"))
                }
                other => other,
            },
        )?;
        Ok(messages::has_succeeded(&answer).map_err(garbled)?.then_some(messages::revision(&answer).map_err(garbled)?))
    }

    pub async fn watch(&self, prefix: &str, from: Revision) -> Result<Watch, Error> {
        let member = self.member().await?;
        let opening = member.0.stream("/etcdserverpb.Watch/Watch", request(messages::watch(prefix, from)), true);
        Ok(Watch { answers: member.within_limit(opening).await?, member })
    }
}

pub struct Watch {
    member: Member,
    answers: Streaming<Bytes>,
}

impl Watch {
    pub async fn next(&mut self) -> Result<Bytes, Error> {
        let answer = self.member.0.ended.run_until_cancelled(self.answers.message()).await.unwrap_or(Ok(None));
        answer
            .and_then(|it| it.ok_or_else(|| tonic::Status::unavailable("the watch has ended")))
            .map_err(|it| self.member.judge(&it))
    }
}
