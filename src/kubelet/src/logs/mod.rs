//! Reads a container's log files back as the text that it wrote.

mod files;

use std::collections::VecDeque;
use std::io::{Seek, SeekFrom};

use bytes::Bytes;
use coracle_api::time;
use coracle_client::LogOptions;
use coracle_host::folder_watch::FolderWatch;
use coracle_runtime::{ContainerState, SandboxState};
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Take};
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;

use self::files::LogFile;

const CHUNK: usize = 32 << 10;

pub async fn stream(
    container: ContainerState,
    sandbox: watch::Receiver<SandboxState>,
    options: LogOptions,
) -> anyhow::Result<BoxStream<'static, Bytes>> {
    // Watching starts before reading, so that no write falls between the two. Rotation replaces the file.
    let (log, tail) = (container.log.clone(), options.tail_lines);
    let folder = log.parent().filter(|_| options.follow);
    let writes = folder.map(FolderWatch::of_writes).transpose()?;
    let open = move || {
        let mut files = files::open(&log, None)?;
        tail.map_or(Ok(()), |lines| files::keep_tail(&mut files, lines)).map(|()| files)
    };
    let (files, (sender, mut receiver)) = (spawn_blocking(open).await??, mpsc::channel(2));
    let room = options.limit_bytes.unwrap_or(usize::MAX);
    let mut reader = Reader { options, sender, room, record: Vec::new(), is_mid_line: false, chunk: Vec::new() };
    tokio::spawn(async move { reader.run(files, container, sandbox, writes).await });
    Ok(futures::stream::poll_fn(move |context| receiver.poll_recv(context)).boxed())
}

struct Reader {
    options: LogOptions,
    sender: mpsc::Sender<Bytes>,
    room: usize,
    /// What has been read of one record of the file.
    record: Vec<u8>,
    is_mid_line: bool,
    chunk: Vec<u8>,
}

/// The methods return `None` when there is no point in going on.
impl Reader {
    async fn run(
        &mut self,
        mut newer: VecDeque<LogFile>,
        container: ContainerState,
        mut sandbox: watch::Receiver<SandboxState>,
        writes: Option<FolderWatch>,
    ) -> Option<()> {
        loop {
            let LogFile { mut file, inode, part } = newer.pop_front()?;
            file.seek(SeekFrom::Start(part.start)).ok()?;
            // What is written meanwhile would make a tail longer than was asked for.
            let length = if writes.is_some() { u64::MAX } else { part.end - part.start };
            let mut file = BufReader::with_capacity(CHUNK, tokio::fs::File::from(file).take(length));
            loop {
                // Both are looked at first: then reading to the end leaves nothing of the file unread.
                let is_running = sandbox.borrow_and_update().runs(&container.id);
                if newer.is_empty() && writes.is_some() {
                    newer = files::open(&container.log, Some(inode)).ok()?;
                }
                self.read(&mut file).await?;
                if !newer.is_empty() {
                    break;
                }
                let writes = writes.as_ref().filter(|_| is_running)?;
                tokio::select! {
                    changed = writes.changed() => changed.ok()?,
                    changed = sandbox.changed() => changed.ok()?,
                    () = self.sender.closed() => return None,
                }
            }
            // A full disk may have cut the last record short.
            self.record.clear();
        }
    }

    async fn read(&mut self, file: &mut BufReader<Take<tokio::fs::File>>) -> Option<()> {
        while file.read_until(b'\n', &mut self.record).await.ok()? > 0 && self.record.ends_with(b"\n") {
            self.take_record();
            self.record.clear();
            if self.chunk.len() >= CHUNK {
                self.flush().await?;
            }
        }
        self.flush().await
    }

    fn take_record(&mut self) -> Option<()> {
        let mut fields = self.record.splitn(4, |byte| *byte == b' ');
        let (stamp, is_partial, text) = (fields.next()?, fields.nth(1)? == b"P", fields.next()?);
        if self.options.since.is_some() && time::parse(&String::from_utf8_lossy(stamp)) < self.options.since {
            return None;
        }
        if !std::mem::replace(&mut self.is_mid_line, is_partial) && self.options.timestamps {
            self.chunk.extend([stamp, b" "].concat());
        }
        self.chunk.extend_from_slice(&text[..text.len() - usize::from(is_partial)]);
        Some(())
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
