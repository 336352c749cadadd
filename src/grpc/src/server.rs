use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use coracle_host::files::{self, At};
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::UnixListener;
use tokio::sync::Semaphore;
use tonic::Status;

use crate::raw::Raw;
use crate::{MAX_MESSAGE, authority};

const MAX_CONNECTIONS: usize = 64;

/// From a method's whole path and its request to the encoded answer.
pub type Answer = Arc<dyn Fn(&str, Bytes) -> BoxFuture<'static, Result<Vec<u8>, Status>> + Send + Sync>;

pub fn decode<R: prost::Message + Default>(request: Bytes) -> Result<R, Status> {
    R::decode(request).map_err(|why| Status::invalid_argument(why.to_string()))
}

/// Makes `folder`, for root alone, and replaces a socket that an earlier run left there.
pub fn listen(folder: &Path, name: &str) -> io::Result<UnixListener> {
    files::create_folder(folder, 0o750)?;
    let (_open, path) = files::socket_path(folder, name)?;
    files::optional(std::fs::remove_file(&path))?;
    UnixListener::bind(path).at(folder)
}

/// Serves calls that have one request and one answer.
pub async fn serve(listener: &UnixListener, answer: Answer) -> io::Result<()> {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = room.clone().acquire_owned().await {
        let (socket, answer) = (authority::without(listener.accept().await?.0), answer.clone());
        let service = hyper::service::service_fn(move |request: hyper::Request<hyper::body::Incoming>| {
            let (method, answer) = (request.uri().path().to_owned(), answer.clone());
            let call = tower::service_fn(move |call: tonic::Request<Bytes>| {
                answer(&method, call.into_inner()).map_ok(tonic::Response::new)
            });
            async move {
                Ok::<_, Infallible>(
                    tonic::server::Grpc::new(Raw).max_decoding_message_size(MAX_MESSAGE).unary(call, request).await,
                )
            }
            .boxed()
        });
        tokio::spawn(async move {
            (http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(socket), service).await, permit)
        });
    }
    Ok(())
}
