//! Reads a container's log files back as the text that it wrote.

use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bytes::Bytes;
use coracle_api::time;
use coracle_client::LogOptions;
use coracle_host::files::{self, At};
use coracle_runtime::{ContainerState, SandboxState};
use futures::StreamExt;
use futures::stream::BoxStream;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::fs::File;
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::{mpsc, watch};

const CHUNK: usize = 32 << 10;

pub async fn stream(
    container: ContainerState,
    sandbox: watch::Receiver<SandboxState>,
    options: LogOptions,
) -> anyhow::Result<BoxStream<'static, Bytes>> {
    // Watching starts before reading, so that no write falls between the two.
    let writes = options.follow.then(|| Writes::of(&container.log)).transpose()?;
    let (sender, mut receiver) = mpsc::channel(2);
    let (tail, room) = (options.tail_lines.map(|_| VecDeque::new()), options.limit_bytes.unwrap_or(usize::MAX));
    let mut reader = Reader { options, sender, tail, room, record: Vec::new(), line: Vec::new(), chunk: Vec::new() };
    tokio::spawn(async move { reader.run(container, sandbox, writes).await });
    Ok(futures::stream::poll_fn(move |context| receiver.poll_recv(context)).boxed())
}

struct Writes(Inotify);

impl AsRawFd for Writes {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}

impl Writes {
    /// Watches the folder, since the file is replaced when it is rotated.
    fn of(log: &Path) -> std::io::Result<AsyncFd<Self>> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)
            .at("inotify (raise fs.inotify.max_user_instances)")?;
        inotify.add_watch(log.parent().unwrap_or(log), AddWatchFlags::IN_MODIFY).at(log)?;
        files::readiness(Self(inotify))
    }
}

struct Reader {
    options: LogOptions,
    sender: mpsc::Sender<Bytes>,
    /// The last lines, while the existing log is read and only its end is wanted.
    tail: Option<VecDeque<Vec<u8>>>,
    room: usize,
    /// What has been read of one record of the file, and of one line of the container's.
    record: Vec<u8>,
    line: Vec<u8>,
    chunk: Vec<u8>,
}

/// The methods return `None` when there is no point in going on.
impl Reader {
    async fn run(
        &mut self,
        container: ContainerState,
        mut sandbox: watch::Receiver<SandboxState>,
        writes: Option<AsyncFd<Writes>>,
    ) -> Option<()> {
        let open = async |path: &Path| {
            files::optional(File::open(path).await).ok().flatten().map(|file| BufReader::with_capacity(CHUNK, file))
        };
        let mut file = open(&container.log).await?;
        if let Some(mut older) = open(&coracle_runtime::rotated_log(&container.log)).await {
            self.read(&mut older).await?;
        }
        loop {
            let is_running =
                sandbox.borrow_and_update().containers.iter().any(|own| own.id == container.id && own.exit.is_none());
            let is_replaced =
                tokio::fs::metadata(&container.log).await.ok()?.ino() != file.get_ref().metadata().await.ok()?.ino();
            self.read(&mut file).await?;
            if is_replaced {
                file = open(&container.log).await?;
                continue;
            }
            self.end_line();
            self.chunk.extend(self.tail.take().into_iter().flatten().flatten());
            self.flush().await?;
            let writes = writes.as_ref().filter(|_| is_running)?;
            tokio::select! {
                ready = writes.readable() => {
                    let mut ready = ready.ok()?;
                    while writes.get_ref().0.read_events().is_ok() {}
                    ready.clear_ready();
                }
                changed = sandbox.changed() => changed.ok()?,
                () = self.sender.closed() => return None,
            }
        }
    }

    async fn read(&mut self, file: &mut BufReader<File>) -> Option<()> {
        while file.read_until(b'\n', &mut self.record).await.ok()? > 0 && self.record.ends_with(b"\n") {
            let record = std::mem::take(&mut self.record);
            self.take(&record);
            if self.chunk.len() >= CHUNK {
                self.flush().await?;
            }
        }
        Some(())
    }

    fn take(&mut self, record: &[u8]) {
        let [stamp, _stream, mark, text] = record.splitn(4, |byte| *byte == b' ').collect::<Vec<_>>()[..] else {
            return;
        };
        if self.options.since.is_some() && time::parse(&String::from_utf8_lossy(stamp)) < self.options.since {
            return;
        }
        if self.options.timestamps && self.line.is_empty() {
            self.line.extend([stamp, b" "].concat());
        }
        self.line.extend(if mark == b"P" { &text[..text.len() - 1] } else { text });
        if mark != b"P" || self.line.len() > 1 << 20 {
            self.end_line();
        }
    }

    fn end_line(&mut self) {
        match &mut self.tail {
            Some(tail) if !self.line.is_empty() => {
                tail.push_back(std::mem::take(&mut self.line));
                if Some(tail.len()) > self.options.tail_lines {
                    tail.pop_front();
                }
            }
            _ => self.chunk.append(&mut self.line),
        }
    }

    async fn flush(&mut self) -> Option<()> {
        self.chunk.truncate(self.room);
        self.room -= self.chunk.len();
        if !self.chunk.is_empty() {
            self.sender.send(std::mem::take(&mut self.chunk).into()).await.ok()?;
        }
        (self.room > 0).then_some(())
    }
}
