use bytes::Bytes;
use coracle_api::Status;
use coracle_api::time::Timestamp;
use coracle_host::session::{Session, Streams};
use futures::stream::BoxStream;

#[derive(Clone, Debug, Default)]
pub struct LogOptions {
    pub follow: bool,
    pub previous: bool,
    pub timestamps: bool,
    pub since: Option<Timestamp>,
    pub tail_lines: Option<usize>,
    pub limit_bytes: Option<usize>,
}

/// What the API server asks of a kubelet. Pods are named by UID.
#[async_trait::async_trait]
pub trait NodeApi: Send + Sync {
    async fn logs(&self, pod: &str, container: &str, options: LogOptions) -> Result<BoxStream<'static, Bytes>, Status>;

    async fn exec(&self, pod: &str, container: &str, command: Vec<String>, streams: Streams)
    -> Result<Session, Status>;

    async fn attach(&self, pod: &str, container: &str, streams: Streams) -> Result<Session, Status>;
}
