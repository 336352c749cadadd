//! The log: only our own messages and others' errors, as text or as JSON lines.

use std::fmt;
use std::io;
use std::path::PathBuf;

use anyhow::Context;
use coracle_api::time;
use serde_json::{Value, json};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, MakeWriter};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct LogOptions {
    /// Log details
    #[arg(long, env = "CORACLE_DEBUG")]
    debug: bool,
    /// Any level above 0 is the same as --debug
    #[arg(short, long = "v", value_name = "LEVEL", default_value_t = 0)]
    verbosity: u8,
    /// The form of each line of the log
    #[arg(long, env = "CORACLE_LOG_FORMAT", default_value = "text")]
    log_format: Format,
    /// Append the log to this file instead of standard error
    #[arg(short, long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// With --log, write to standard error too
    #[arg(long)]
    alsologtostderr: bool,
}

impl LogOptions {
    pub fn start(&self) -> anyhow::Result<()> {
        let level = if self.debug || self.verbosity > 0 { Level::DEBUG } else { Level::INFO };
        let targets =
            tracing_subscriber::filter::Targets::new().with_default(Level::ERROR).with_target("coracle", level);
        let open = |path: &PathBuf| {
            let file = std::fs::File::options().create(true).append(true).open(path);
            file.with_context(|| format!("cannot write the log to {}; choose another file with --log", path.display()))
        };
        let writer = match self.log.as_ref().map(open).transpose()? {
            Some(file) if self.alsologtostderr => BoxMakeWriter::new(file.and(std::io::stderr)),
            Some(file) => BoxMakeWriter::new(file),
            None => BoxMakeWriter::new(std::io::stderr),
        };
        let lines = tracing_subscriber::fmt::layer().with_writer(OneLine(writer)).with_target(false);
        let lines = if self.log_format == Format::Json { lines.event_format(JsonLines).boxed() } else { lines.boxed() };
        tracing_subscriber::registry().with(lines).with(targets).init();
        Ok(())
    }
}

/// Escapes the control characters in each entry, so that no text from a user can pass for another entry.
struct OneLine<W>(W);

impl<'a, W: MakeWriter<'a>> MakeWriter<'a> for OneLine<W> {
    type Writer = OneLine<W::Writer>;

    fn make_writer(&'a self) -> Self::Writer {
        OneLine(self.0.make_writer())
    }
}

impl<W: io::Write> io::Write for OneLine<W> {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        let mut line = String::new();
        for character in String::from_utf8_lossy(entry.trim_ascii_end()).chars() {
            if character.is_ascii_control() { line.extend(character.escape_default()) } else { line.push(character) }
        }
        self.0.write_all((line + "\n").as_bytes()).map(|()| entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

struct JsonLines;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for JsonLines {
    fn format_event(&self, _: &FmtContext<S, N>, mut out: Writer, event: &Event) -> fmt::Result {
        let (level, source) = (event.metadata().level().as_str().to_lowercase(), event.metadata().target());
        let mut line = json!({"time": time::format_micro(time::now()), "level": level, "source": source});
        event.record(&mut |field: &tracing::field::Field, value: &dyn fmt::Debug| {
            line[field.name()] = Value::from(format!("{value:?}"));
        });
        writeln!(out, "{line}")
    }
}

#[test]
fn an_entry_is_one_line_whatever_it_holds() {
    let mut written = OneLine(Vec::new());
    io::Write::write_all(&mut written, "pod é\r\nERROR forged\x1b[2J\n".as_bytes()).unwrap();
    assert_eq!(String::from_utf8(written.0).unwrap(), "pod é\\r\\nERROR forged\\u{1b}[2J\n");
}
