//! The exit status: 0, 1 for a failure, 2 for a wrong call.

use std::fmt;
use std::io::{self, Write};
use std::process::ExitCode;

use crate::logging::LogFormat;
use crate::output::{self, ReaderGone};

/// A mistake in how the command was called.
#[derive(Debug)]
struct WrongCall(String);

impl fmt::Display for WrongCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for WrongCall {}

/// An error that ends the program with status 2.
pub fn wrong_call(message: impl Into<String>) -> anyhow::Error {
    WrongCall(message.into()).into()
}

/// Prints a command's error, if any, and picks the status.
pub fn report(outcome: anyhow::Result<()>, format: LogFormat) -> ExitCode {
    let error = match outcome {
        Err(error) if !error.is::<ReaderGone>() => error,
        _ => return ExitCode::SUCCESS,
    };
    match format {
        LogFormat::Json => tracing::error!("{error:#}"),
        LogFormat::Text => {
            let lines: Vec<_> = format!("{error:#}").lines().map(output::escape).collect();
            let _ = writeln!(io::stderr(), "error: {}", lines.join("\n"));
        }
    }
    ExitCode::from(if is_wrong_call(&error) { 2 } else { 1 })
}

pub fn is_wrong_call(error: &anyhow::Error) -> bool {
    error.is::<WrongCall>()
        || error.is::<pgrondo_supervisor::BadConfig>()
        || error.downcast_ref().is_some_and(is_bad_input)
}

/// SQLSTATE class 22 is bad data, and class 54 is data past one of the server's limits.
pub fn is_bad_input(error: &pgrondo::Error) -> bool {
    let class = error.sqlstate().and_then(|code| code.get(..2));
    error.kind() == pgrondo::ErrorKind::InvalidInput || matches!(class, Some("22" | "54"))
}
