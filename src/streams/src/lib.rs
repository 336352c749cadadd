//! Carries a [`Session`] over a WebSocket, in the channel protocol of `kubectl exec` and `attach`.

use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::response::Response;
use coracle_api::Status;
use coracle_host::session::{Input, Output, Session, Streams};
use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};

const PROTOCOLS: [&str; 2] = ["v5.channel.k8s.io", "v4.channel.k8s.io"];
const MAX_MESSAGE: usize = 4 << 20;

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const RESIZE: u8 = 4;
const CLOSE: u8 = 255;

/// An upgrade request whose subprotocol is agreed.
pub struct Channels(WebSocketUpgrade);

impl Channels {
    pub fn negotiate(upgrade: WebSocketUpgrade) -> Result<Self, Status> {
        let upgrade = upgrade.protocols(PROTOCOLS).max_message_size(MAX_MESSAGE).read_buffer_size(16 << 10);
        match upgrade.selected_protocol() {
            Some(_) => Ok(Self(upgrade)),
            None => {
                Err(Status::bad_request(format!("offer one of the WebSocket subprotocols {}", PROTOCOLS.join(", "))))
            }
        }
    }

    pub fn serve(self, session: Session, streams: Streams) -> Response {
        self.0.on_upgrade(move |socket| relay(socket, session, streams))
    }
}

fn frame(channel: u8, payload: &[u8]) -> Message {
    Message::binary([&[channel], payload].concat())
}

fn input_of(message: Message) -> Option<Input> {
    let Message::Binary(data) = message else { return None };
    match *data {
        [STDIN, _, ..] => Some(Input::Stdin(data.slice(1..))),
        [CLOSE, STDIN] => Some(Input::CloseStdin),
        [RESIZE, ref size @ ..] => {
            let size: Value = serde_json::from_slice(size).ok()?;
            let side = |name: &str| u16::try_from(size[name].as_u64()?).ok();
            Some(Input::Resize { columns: side("Width")?, rows: side("Height")? })
        }
        _ => None,
    }
}

fn final_status(end: Result<i32, String>) -> Value {
    match end {
        Ok(0) => json!({"metadata": {}, "status": "Success"}),
        Ok(code) => json!({
            "metadata": {}, "status": "Failure", "reason": "NonZeroExitCode",
            "message": format!("command terminated with non-zero exit code: {code}"),
            "details": {"causes": [{"reason": "ExitCode", "message": code.to_string()}]},
        }),
        Err(why) => Status::internal(why).to_json(),
    }
}

async fn relay(socket: WebSocket, Session { input, mut output }: Session, streams: Streams) {
    let (mut sink, mut source) = socket.split();
    let inbound = async {
        while let Some(Ok(message)) = source.next().await {
            if let Some(next) = input_of(message) {
                // A process that has stopped reading may still have output to give.
                input.send(next).await.ok();
            }
        }
    };
    let outbound = async {
        // Clients take an empty first message as the sign that the streams are open.
        sink.send(frame(
            if streams.stdout {
                STDOUT
            } else if streams.stderr {
                STDERR
            } else {
                STATUS
            },
            &[],
        ))
        .await?;
        while let Some(next) = output.recv().await {
            match next {
                Output::Stdout(data) if streams.stdout => sink.send(frame(STDOUT, &data)).await?,
                Output::Stderr(data) if streams.stderr => sink.send(frame(STDERR, &data)).await?,
                Output::End(end) => sink.send(frame(STATUS, final_status(end).to_string().as_bytes())).await?,
                _ => {}
            }
        }
        sink.send(Message::Close(Some(axum::extract::ws::CloseFrame { code: 1000, reason: "".into() }))).await?;
        // Closing with input unread would reset the connection, and the client could lose the end of the output.
        tokio::time::sleep(std::time::Duration::from_secs(10)).await;
        Ok::<_, axum::Error>(())
    };
    tokio::select! {
        () = inbound => {}
        _ = outbound => {}
    }
}
