//! Logs, on stderr. `PGRONDO_LOG` filters them, as in `debug` or `warn,pgrondo=info`.

use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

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
        .with_writer(io::stderr)
        // It would report a closed stderr by writing to stderr, and panic.
        .log_internal_errors(false);
    match format {
        LogFormat::Json => logs.json().flatten_event(true).init(),
        LogFormat::Text => {
            let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
            logs.with_target(false).with_ansi(colour).init();
        }
    }
}
