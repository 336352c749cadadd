use std::time::Duration;

use bytes::Bytes;
use coracle_host::session::Socket;
use hyper::Uri;
use hyper::client::conn::http2;
use hyper::http::uri::PathAndQuery;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio_util::sync::CancellationToken;
use tonic::client::Grpc;
use tonic::{Request, Status, Streaming};
use tower::util::BoxCloneService;

use crate::raw::Raw;

type Service = BoxCloneService<hyper::Request<tonic::body::Body>, hyper::Response<hyper::body::Incoming>, hyper::Error>;

/// One connection to a server.
#[derive(Clone)]
pub struct Link {
    pub origin: Uri,
    /// Cancelled when the connection fails, and to give it up.
    pub ended: CancellationToken,
    sender: http2::SendRequest<tonic::body::Body>,
    max_message: usize,
}

impl Link {
    /// With `ping_every`, a server that falls silent ends the connection.
    pub async fn open(
        socket: Socket,
        origin: Uri,
        max_message: usize,
        ping_every: Option<Duration>,
    ) -> hyper::Result<Self> {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .keep_alive_interval(ping_every)
            .keep_alive_timeout(ping_every.unwrap_or_default() / 2);
        let ((sender, work), ended) = (builder.handshake(TokioIo::new(socket)).await?, CancellationToken::new());
        let guard = ended.clone().drop_guard();
        tokio::spawn(ended.clone().run_until_cancelled_owned(async move { (work.await, guard) }));
        Ok(Self { origin, ended, sender, max_message })
    }

    async fn ready(&self) -> Result<Grpc<Service>, Status> {
        let mut sender = self.sender.clone();
        let service = BoxCloneService::new(tower::service_fn(move |request| sender.send_request(request)));
        let mut grpc = Grpc::with_origin(service, self.origin.clone()).max_decoding_message_size(self.max_message);
        grpc.ready().await.map_err(|why| Status::unavailable(why.to_string())).map(|()| grpc)
    }

    pub async fn call(&self, method: &str, request: Request<Vec<u8>>) -> Result<Bytes, Status> {
        Ok(self.ready().await?.unary(request, path(method)?, Raw).await?.into_inner())
    }

    /// With `stays_open`, the server is not told that no more requests will come.
    pub async fn stream(
        &self,
        method: &str,
        request: Request<Vec<u8>>,
        stays_open: bool,
    ) -> Result<Streaming<Bytes>, Status> {
        use futures::stream::{StreamExt, iter, pending};
        let requests = request.map(|first| iter([first]).chain(pending().take(stays_open.into())));
        Ok(self.ready().await?.streaming(requests, path(method)?, Raw).await?.into_inner())
    }
}

fn path(method: &str) -> Result<PathAndQuery, Status> {
    method.parse().map_err(|_| Status::internal(format!("{method:?} is no method")))
}
