//! One run of the server's main process.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

use crate::account;
use crate::cluster::Cluster;
use crate::error::{Error, failed_to};
use crate::installation::Installation;

const START_PATIENCE: Duration = Duration::from_secs(300);
const STOP_PATIENCE: Duration = Duration::from_secs(60);
const GLANCE: Duration = Duration::from_millis(10);

/// Waits on a pipe from us. If the pipe closes without a line, we died or exited without running
/// destructors, so the script stops the server and removes a temporary directory.
const WATCHDOG: &str =
    r#"read -r _ || { "$0" stop -s -D "$1" -m "$2"; [ -z "$3" ] || rm -rf "$3"; }"#;

#[derive(Debug)]
pub(crate) struct Postmaster {
    process: Child,
    watchdog: Option<Child>,
}

impl Postmaster {
    /// Starts the server and waits until it takes connections. A failure quotes its log.
    pub(crate) fn launch(installation: &Installation, cluster: &Cluster) -> Result<Self, Error> {
        let log_path = cluster.log();
        let open_log = || {
            let log = OpenOptions::new().create(true).append(true).open(&log_path);
            log.map_err(failed_to("open", &log_path))
        };
        let log_start = log_path.metadata().map_or(0, |log| log.len() as usize);
        let postgres = installation.program("postgres");
        let process = account::command(&postgres)
            .arg("-D")
            .arg(&cluster.data)
            .stdout(open_log()?)
            .stderr(open_log()?)
            .spawn()
            .map_err(failed_to("run", &postgres))?;
        let mut postmaster = Self {
            process,
            watchdog: None,
        };
        postmaster.watchdog = Some(start_watchdog(installation, cluster)?);

        let deadline = Instant::now() + START_PATIENCE;
        while !postmaster.is_ready(&cluster.data) {
            if !postmaster.is_running() || Instant::now() > deadline {
                let log = fs::read(&log_path).unwrap_or_default();
                let news = String::from_utf8_lossy(log.get(log_start..).unwrap_or_default());
                return Err(Error::Failed(format!(
                    "PostgreSQL did not start:\n{}",
                    news.trim()
                )));
            }
            sleep(GLANCE);
        }
        Ok(postmaster)
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_raw(self.process.id().cast_signed())
    }

    pub(crate) fn is_running(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }

    /// The pid file's first line is the pid, which tells it from a file that a crash left, and its
    /// eighth is the status.
    fn is_ready(&self, data: &Path) -> bool {
        let text = fs::read_to_string(data.join("postmaster.pid")).unwrap_or_default();
        let mut lines = text.lines().map(str::trim);
        lines.next() == Some(&self.pid().to_string())
            && matches!(lines.nth(6), Some("ready" | "standby"))
    }

    /// Sends a signal that shuts the server down, and says whether it did so in time.
    pub(crate) fn shut_down(&mut self, signal: Signal) -> bool {
        if self.is_running() {
            let _ = kill(self.pid(), signal);
        }
        let deadline = Instant::now() + STOP_PATIENCE;
        while self.is_running() && Instant::now() < deadline {
            sleep(GLANCE);
        }
        !self.is_running()
    }

    /// Kills the server and all its children with no chance to write anything.
    pub(crate) fn crash(&mut self) {
        if !self.is_running() {
            return;
        }
        // While it is frozen it neither forks nor reaps, so the list of its children stays true.
        let _ = kill(self.pid(), Signal::SIGSTOP);
        let _ = waitpid(self.pid(), Some(WaitPidFlag::WUNTRACED));
        for child in children_of(self.pid()) {
            let _ = kill(child, Signal::SIGKILL);
        }
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Drop for Postmaster {
    fn drop(&mut self) {
        if !self.shut_down(Signal::SIGQUIT) {
            self.crash();
        }
        if let Some(mut watchdog) = self.watchdog.take() {
            if let Some(mut pipe) = watchdog.stdin.take() {
                let _ = pipe.write_all(b"\n");
            }
            let _ = watchdog.wait();
        }
    }
}

fn start_watchdog(installation: &Installation, cluster: &Cluster) -> Result<Child, Error> {
    let (mode, remove) = if cluster.temporary {
        ("immediate", cluster.dir.as_path())
    } else {
        ("fast", Path::new(""))
    };
    // It shares our lock, so no successor starts a server that this watchdog would then stop.
    let lock = cluster
        .lock
        .try_clone()
        .map_err(failed_to("lock", &cluster.dir))?;
    let shell = Path::new("/bin/sh");
    account::command(shell)
        .args(["-c", WATCHDOG])
        .arg(installation.program("pg_ctl"))
        .args([&cluster.data, Path::new(mode), remove])
        .stdin(Stdio::piped())
        .stdout(lock)
        .stderr(Stdio::null())
        .spawn()
        .map_err(failed_to("run", shell))
}

/// Backends each lead a session of their own, so no process group reaches them.
fn children_of(parent: Pid) -> Vec<Pid> {
    let listing = fs::read_to_string(format!("/proc/{parent}/task/{parent}/children"))
        .or_else(|_| account::run(Command::new("pgrep").args(["-P", &parent.to_string()])))
        .unwrap_or_default();
    listing
        .split_whitespace()
        .filter_map(|pid| pid.parse().ok().map(Pid::from_raw))
        .collect()
}
