use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use coracle_host::files;
use futures::{Stream, StreamExt};
use hyper::Uri;
use prost::Message;
use tokio::sync::Mutex;
use tonic::{Code, Request, Status};

use crate::{Link, MAX_MESSAGE};

#[derive(Debug)]
pub struct Error {
    pub code: Code,
    text: String,
}

impl Error {
    fn of(method: &str, status: &Status) -> Self {
        let cause = std::iter::successors(std::error::Error::source(status), |cause| cause.source()).last();
        let said: String = cause.map_or(status.message().into(), ToString::to_string).chars().take(2000).collect();
        Self { code: status.code(), text: format!("{method}: rpc error: code = {:?} desc = {said}", status.code()) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.text)
    }
}

impl std::error::Error for Error {}

/// One service on a Unix socket. It connects when it is needed, and again after a failure.
#[derive(Clone)]
pub struct Channel {
    socket: PathBuf,
    service: &'static str,
    link: Arc<Mutex<Option<Link>>>,
}

fn parse<A: Message + Default>(method: &str, bytes: Bytes) -> Result<A, Error> {
    A::decode(bytes).map_err(|why| Error::of(method, &Status::internal(format!("the answer makes no sense: {why}"))))
}

impl Channel {
    /// `service` has its package, as in `csi.v1.Node`.
    pub fn new(socket: &Path, service: &'static str) -> Self {
        Self { socket: socket.into(), service, link: Arc::default() }
    }

    async fn link(&self) -> Result<Link, Status> {
        let mut link = self.link.lock().await;
        if let Some(alive) = link.as_ref().filter(|link| !link.ended.is_cancelled()) {
            return Ok(alive.clone());
        }
        let connect = async {
            let folder = self.socket.parent().unwrap_or(Path::new("/"));
            let (_open, short) = files::socket_path(folder, files::name_of(&self.socket))?;
            let socket = Box::new(tokio::net::UnixStream::connect(short).await?);
            Link::open(socket, Uri::from_static("http://localhost"), MAX_MESSAGE, None)
                .await
                .map_err(std::io::Error::other)
        };
        let opened = connect
            .await
            .map_err(|why| Status::unavailable(format!("cannot connect to {}: {why}", self.socket.display())))?;
        Ok(link.insert(opened).clone())
    }

    /// Returns once the server cannot be reached.
    pub async fn lost(&self) {
        while let Ok(link) = self.link().await {
            link.ended.cancelled().await;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn exchange(&self, method: &str, message: Vec<u8>, limit: Duration) -> Result<Bytes, Error> {
        let mut request = Request::new(message);
        request.set_timeout(limit);
        let exchange = async { self.link().await?.call(&format!("/{}/{method}", self.service), request).await };
        let late = |_| Err(Status::deadline_exceeded(format!("no answer within {limit:?}")));
        tokio::time::timeout(limit, Box::pin(exchange))
            .await
            .unwrap_or_else(late)
            .map_err(|status| Error::of(method, &status))
    }

    pub async fn call<A: Message + Default>(
        &self,
        method: &str,
        request: &impl Message,
        limit: Duration,
    ) -> Result<A, Error> {
        parse(method, self.exchange(method, request.encode_to_vec(), limit).await?)
    }

    /// For a method whose request is empty.
    pub async fn follow<A: Message + Default>(
        &self,
        method: &'static str,
    ) -> Result<impl Stream<Item = Result<A, Error>> + use<A>, Error> {
        let opening = async {
            self.link().await?.stream(&format!("/{}/{method}", self.service), Request::new(Vec::new()), false).await
        };
        let answers = opening.await.map_err(|status| Error::of(method, &status))?;
        Ok(answers.map(move |answer| parse(method, answer.map_err(|status| Error::of(method, &status))?)))
    }
}
