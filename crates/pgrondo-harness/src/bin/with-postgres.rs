//! `with-postgres COMMAND...` runs a command with `PGRONDO_TEST_URL` naming a fresh test server,
//! and `PGRONDO_PG_BIN` the directory of that server's programs.

use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

fn run() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let mut words = std::env::args_os().skip(1);
    let program = words.next().ok_or("usage: with-postgres COMMAND...")?;
    let server = pgrondo_harness::test_server().start()?;
    let status = Command::new(program)
        .args(words)
        .env("PGRONDO_TEST_URL", server.url())
        .env("PGRONDO_PG_BIN", server.installation().program(""))
        .status()?;
    Ok(ExitCode::from(
        status
            .code()
            .and_then(|code| code.try_into().ok())
            .unwrap_or(1),
    ))
}
