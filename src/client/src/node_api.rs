use std::net::SocketAddr;

use bytes::Bytes;
use coracle_api::Status;
use coracle_api::time::{self, Timestamp};
use coracle_host::session::{Session, Socket, Streams};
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

impl LogOptions {
    /// `parameter` looks a name up in a request's query.
    pub fn parse<'a>(parameter: impl Fn(&str) -> Option<&'a str>) -> Result<Self, Status> {
        let flag =
            |name: &str| parameter(name).is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"));
        let given = |name: &str| parameter(name).filter(|text| !text.is_empty());
        let number = |name: &'static str, least: i64| {
            let refusal = || Status::bad_request(format!("{name} must be a whole number of at least {least}"));
            given(name)
                .map(|text| text.parse::<i64>().ok().filter(|number| *number >= least).ok_or_else(refusal))
                .transpose()
        };
        if given("stream").is_some() {
            return Err(Status::bad_request("stream may not be specified: both outputs are always sent"));
        }
        let since = match (number("sinceSeconds", 1)?, given("sinceTime")) {
            (seconds, None) => seconds.map(|seconds| time::after(time::now(), -seconds.min(u32::MAX.into()))),
            (None, Some(text)) => {
                Some(time::parse(text).ok_or_else(|| Status::bad_request("sinceTime must be an RFC 3339 time"))?)
            }
            _ => return Err(Status::bad_request("at most one of `sinceTime` or `sinceSeconds` may be specified")),
        };
        Ok(Self {
            follow: flag("follow"),
            previous: flag("previous"),
            timestamps: flag("timestamps"),
            since,
            tail_lines: number("tailLines", 0)?.map(|lines| lines as usize),
            limit_bytes: number("limitBytes", 1)?.map(|bytes| bytes as usize),
        })
    }
}

/// What the API server asks of a kubelet. Pods are named by UID.
#[async_trait::async_trait]
pub trait NodeApi: Send + Sync {
    async fn logs(&self, pod: &str, container: &str, options: LogOptions) -> Result<BoxStream<'static, Bytes>, Status>;

    async fn exec(&self, pod: &str, container: &str, command: Vec<String>, streams: Streams)
    -> Result<Session, Status>;

    async fn attach(&self, pod: &str, container: &str, streams: Streams) -> Result<Session, Status>;

    /// Connects to a port on the pod's own loopback.
    async fn dial_pod(&self, pod: &str, port: u16) -> Result<Socket, Status>;

    /// Connects from the node's network.
    async fn dial(&self, address: SocketAddr) -> Result<Socket, Status>;

    /// Connects to the kubelet's API, in plain HTTP/1.1 and with every right.
    async fn dial_kubelet(&self) -> Result<Socket, Status>;
}
