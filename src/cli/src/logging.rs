//! The log: only our own messages and others' errors, as text or as JSON lines.

use std::fmt;
use std::path::PathBuf;

use anyhow::Context;
use coracle_api::time;
use serde_json::{Value, json};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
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
        let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
        let lines = if self.log_format == Format::Json { lines.event_format(JsonLines).boxed() } else { lines.boxed() };
        tracing_subscriber::registry().with(lines).with(targets).init();
        Ok(())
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
