//! Logs, on stderr. `PGRONDO_LOG` filters them, as in `debug` or `warn,pgrondo=info`.

use std::fmt;
use std::io::{self, IsTerminal};

use pgrondo_supervisor::log::Stderr;
use pgrondo_supervisor::protocol::Fields;
use serde_json::value::to_raw_value;
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::format::{self, Writer};
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Leaves out the worker's comings and goings, and each job's failure.
const QUIET_WORKER: &str = "info,pgrondo::worker=warn,pgrondo::worker::executor=error";

pub fn start(format: LogFormat, quiet_worker: bool) {
    let default = if quiet_worker { QUIET_WORKER } else { "" };
    let filter = EnvFilter::builder()
        .with_default_directive(LevelFilter::INFO.into())
        .parse_lossy(std::env::var("PGRONDO_LOG").as_deref().unwrap_or(default));
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(|| Stderr)
        // It would report a closed stderr by writing to stderr, and panic.
        .log_internal_errors(false);
    match format {
        LogFormat::Json => {
            let ours = format::json().flatten_event(true);
            logs.json().event_format(WithChildren(ours, format)).init();
        }
        LogFormat::Text => {
            let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
            let ours = format::format().with_target(false).with_ansi(colour);
            logs.with_ansi(colour)
                .event_format(WithChildren(ours, format))
                .init();
        }
    }
}

/// Formats our own events as they are, and gives children's records what they need besides.
struct WithChildren<F>(F, LogFormat);

impl<S, N, F> FormatEvent<S, N> for WithChildren<F>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
    F: FormatEvent<S, N>,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        if event.metadata().target() != "child" {
            return self.0.format_event(context, out, event);
        }
        let mut text = String::new();
        if self.1 == LogFormat::Text {
            self.0
                .format_event(context, Writer::new(&mut text), event)?;
            // Indented, so that no later line of a record can pass for one of ours.
            return writeln!(
                out,
                "{}",
                text.trim_end_matches('\n').replace('\n', "\n    ")
            );
        }
        let mut record = ChildRecord::default();
        event.record(&mut record);
        SystemTime.format_time(&mut Writer::new(&mut text))?;
        record.put("timestamp", text);
        record.put("level", event.metadata().level().as_str());
        record.put("target", "child");
        let json = serde_json::to_string(&record.0).map_err(|_| fmt::Error)?;
        writeln!(out, "{json}")
    }
}

/// The child's own fields stand beside ours, as JSON. Ours win where the names are the same.
#[derive(Default)]
struct ChildRecord(Fields);

impl ChildRecord {
    fn put(&mut self, name: &str, value: impl serde::Serialize) {
        let value = to_raw_value(&value).expect("a number or a text");
        self.0.insert(name.to_owned(), value);
    }
}

impl Visit for ChildRecord {
    fn record_i64(&mut self, field: &Field, value: i64) {
        self.put(field.name(), value);
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.put(field.name(), value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let text = format!("{value:?}");
        if field.name() != "fields" {
            return self.put(field.name(), text);
        }
        let mut theirs: Fields = serde_json::from_str(&text).unwrap_or_default();
        theirs.append(&mut self.0);
        self.0 = theirs;
    }
}
