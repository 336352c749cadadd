//! Calls to one member of etcd, and to the next when that one fails.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use coracle_api::Revision;
use coracle_host::resolver::resolve;
use coracle_host::session::Socket;
use futures::StreamExt;
use hyper::Uri;
use hyper::client::conn::http2;
use hyper::http::uri::PathAndQuery;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tonic::client::Grpc;
use tonic::{Code, Streaming};
use tower::util::BoxCloneService;

use super::messages::{self, Pair, Raw, Transaction};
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

type Service = BoxCloneService<hyper::Request<tonic::body::Body>, hyper::Response<hyper::body::Incoming>, hyper::Error>;

#[derive(Clone)]
struct Member {
    url: Uri,
    sender: http2::SendRequest<tonic::body::Body>,
    /// Cancelled when the connection fails, and to give it up.
    ended: CancellationToken,
}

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
        let mut builder = http2::Builder::new(TokioExecutor::new());
        // etcd hangs up on those who ping more often than every five seconds.
        builder.timer(TokioTimer::new()).keep_alive_interval(Duration::from_secs(10)).keep_alive_timeout(CALL_LIMIT);
        let ((sender, work), ended) = (builder.handshake(TokioIo::new(socket)).await?, CancellationToken::new());
        let guard = ended.clone().drop_guard();
        tokio::spawn(ended.clone().run_until_cancelled_owned(async move { (work.await, guard) }));
        Ok(Self { url: url.clone(), sender, ended })
    }

    async fn grpc(&self) -> Result<Grpc<Service>, tonic::Status> {
        let mut sender = self.sender.clone();
        let service = BoxCloneService::new(tower::service_fn(move |request| sender.send_request(request)));
        let mut grpc = Grpc::with_origin(service, self.url.clone()).max_decoding_message_size(MAX_MESSAGE);
        grpc.ready().await.map_err(|why| tonic::Status::unavailable(why.to_string())).map(|()| grpc)
    }

    async fn call(&self, method: &'static str, message: Vec<u8>) -> Result<Bytes, Error> {
        let exchange =
            async { self.grpc().await?.unary(request(message), PathAndQuery::from_static(method), Raw).await };
        let outcome =
            timeout(CALL_LIMIT, exchange).await.unwrap_or_else(|_| Err(tonic::Status::unavailable("no answer")));
        outcome.map(tonic::Response::into_inner).map_err(|status| self.judge(&status))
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
                self.ended.cancel();
                let cause = std::iter::successors(std::error::Error::source(status), |cause| cause.source()).last();
                return Error::Unavailable(format!("{}: {}", self.url, cause.map_or(said.into(), ToString::to_string)));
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
        if let Some(member) = member.as_ref().filter(|member| !member.ended.is_cancelled()) {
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
        let (member, method) = (self.member().await?, PathAndQuery::from_static("/etcdserverpb.Watch/Watch"));
        let requests = futures::stream::iter([messages::watch(prefix, from)]).chain(futures::stream::pending());
        let opening = async { member.grpc().await?.streaming(request(requests), method, Raw).await };
        let opened =
            timeout(CALL_LIMIT, opening).await.unwrap_or_else(|_| Err(tonic::Status::unavailable("no answer")));
        Ok(Watch { answers: opened.map_err(|status| member.judge(&status))?.into_inner(), member })
    }
}

pub struct Watch {
    member: Member,
    answers: Streaming<Bytes>,
}

impl Watch {
    pub async fn next(&mut self) -> Result<Bytes, Error> {
        let answer = self.member.ended.run_until_cancelled(self.answers.message()).await.unwrap_or(Ok(None));
        answer
            .and_then(|it| it.ok_or_else(|| tonic::Status::unavailable("the watch has ended")))
            .map_err(|it| self.member.judge(&it))
    }
}
