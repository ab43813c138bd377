//! The `pgrondo` command. Results go to stdout and logs to stderr.

mod arguments;
mod bench;
mod cmd;
mod confirm;
mod demo;
mod dev_record;
mod exit;
mod globals;
mod id;
mod job_options;
mod logging;
mod many;
mod output;
mod progress;
mod selection;
mod signals;
mod values;
mod words;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use pgrondo_supervisor::watchdog;

/// A transactional job queue on PostgreSQL
#[derive(Parser)]
#[command(name = "pgrondo", version, max_term_width = 100)]
#[command(after_help = r#"Examples:
  pgrondo dev --demo
  pgrondo enqueue greet '{"name": "Ada"}'
  pgrondo run -- python tasks.py
  pgrondo explain 42"#)]
struct Cli {
    #[command(subcommand)]
    command: cmd::Command,
    #[command(flatten)]
    globals: globals::Globals,
}

fn main() -> ExitCode {
    // It is the supervisor's helper and no command for users, and needs no runtime.
    if std::env::args_os().skip(1).eq([watchdog::COMMAND]) {
        watchdog::serve();
        return ExitCode::SUCCESS;
    }
    let matches = arguments::read(Cli::command);
    let Cli { command, globals } = Cli::from_arg_matches(&matches).unwrap_or_else(|it| it.exit());
    let log_format = globals.log_format;
    logging::start(log_format, command.has_own_workload());
    let outcome = tokio::runtime::Runtime::new()
        .map_err(Into::into)
        .and_then(|runtime| {
            let outcome = runtime.block_on(many::run(&matches, globals));
            runtime.block_on(pgrondo::db::finish_cancels());
            // A read of stdin or a name lookup may never return, and must not hold up the exit.
            runtime.shutdown_background();
            outcome
        });
    exit::report(outcome, log_format)
}
