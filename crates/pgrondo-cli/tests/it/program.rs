//! Runs the binary in a directory of its own, cut off from the developer's settings.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use nix::sys::signal::{SigHandler, Signal, kill};
use nix::unistd::Pid;
use pgrondo_harness::within;
use tempfile::TempDir;
use tokio::process::{Child, Command};

/// A working directory that is also the home directory.
pub struct Sandbox(TempDir);

/// How a run ended.
#[derive(Debug)]
pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// `pgrondo ARGS`, with its output piped. It is killed if the test drops it.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pgrondo"));
        for (name, _) in std::env::vars() {
            let is_setting =
                name.starts_with("PG") || name.starts_with("XDG_") || name == "DATABASE_URL";
            if is_setting && name != "PGRONDO_PG_BIN" {
                command.env_remove(name);
            }
        }
        command
            .args(args)
            .env("HOME", self.path())
            .current_dir(self.path());
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        // A shell starts its background commands with SIGINT ignored, and their children inherit that.
        // SAFETY: `signal` may be called between fork and exec, and installs no handler here.
        unsafe {
            command.pre_exec(|| {
                nix::sys::signal::signal(Signal::SIGINT, SigHandler::SigDfl)?;
                Ok(())
            });
        }
        command
    }

    pub async fn run(&self, args: &[&str]) -> Finished {
        run(&mut self.command(args)).await
    }
}

pub async fn run(command: &mut Command) -> Finished {
    finish(command.spawn().unwrap()).await
}

/// Runs it with a terminal for its stdin, at which `answer` has been typed.
pub async fn answer_at_terminal(command: &mut Command, answer: &str) -> Finished {
    let terminal = nix::pty::openpty(None, None).unwrap();
    // It stays open until the end, since closing it hangs up on what has not been read.
    let mut keyboard = File::from(terminal.master);
    keyboard.write_all(answer.as_bytes()).unwrap();
    run(command.stdin(terminal.slave)).await
}

pub async fn finish(child: Child) -> Finished {
    let output = within("pgrondo to exit", child.wait_with_output())
        .await
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished {
        status: output.status.code(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

pub fn signal(child: &Child, signal: Signal) {
    kill(Pid::from_raw(child.id().unwrap().cast_signed()), signal).unwrap();
}

impl Finished {
    /// Asserts success, and gives stdout.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, Some(0), "{self:#?}");
        self.stdout
    }

    /// Asserts the status, and that stderr says `text`.
    #[track_caller]
    pub fn fails(&self, status: i32, text: &str) {
        assert!(
            self.status == Some(status) && self.stderr.contains(text),
            "wanted {status} and {text:?}: {self:#?}"
        );
    }
}
