//! A process that kills the children when the supervisor is frozen past its lease.
//!
//! A stopped process cannot act, and neither can any thread of it. So the supervisor tells this
//! one its children's groups and, with each heartbeat, by when they must be dead. A line on its
//! stdin is `+GROUP`, `-GROUP`, `@MILLISECONDS` on the monotonic clock, or `@` for no deadline.

use std::collections::HashSet;
use std::io::{self, BufRead, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::unistd::Pid;

use super::{ProcessTable, monotonic};

/// The hidden command of our own binary that runs [`serve`].
pub const COMMAND: &str = "watchdog";
const RESTART_AFTER: Duration = Duration::from_secs(5);

/// The supervisor's end. The process starts with the first child, and again if it has died.
#[derive(Default)]
pub struct Watchdog {
    groups: HashSet<Pid>,
    deadline: Option<Duration>,
    process: Option<(Child, PipeWriter)>,
    next_start: Duration,
}

impl Watchdog {
    pub fn watch(&mut self, group: Pid) {
        self.groups.insert(group);
        self.tell(&format!("+{group}\n"));
    }

    pub fn forget(&mut self, group: Pid) {
        self.groups.remove(&group);
        self.tell(&format!("-{group}\n"));
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.deadline
    }

    pub fn set_deadline(&mut self, deadline: Option<Duration>) {
        if std::mem::replace(&mut self.deadline, deadline) != deadline {
            self.tell(&self.deadline_line());
        }
    }

    fn deadline_line(&self) -> String {
        let millis = self.deadline.map(|at| at.as_millis().to_string());
        format!("@{}\n", millis.unwrap_or_default())
    }

    fn tell(&mut self, line: &str) {
        if let Some((process, pipe)) = &mut self.process {
            if pipe.write_all(line.as_bytes()).is_ok() {
                return;
            }
            // It is dead, or so far behind that it would act on old news.
            if matches!(process.try_wait(), Ok(None)) && process.kill().is_ok() {
                let _ = process.wait();
            }
            self.process = None;
        }
        if !self.groups.is_empty() && monotonic() >= self.next_start {
            self.next_start = monotonic() + RESTART_AFTER;
            if let Err(cause) = self.start() {
                tracing::warn!(
                    "cannot start the watchdog, so a freeze would not stop jobs: {cause}"
                );
                self.next_start += 12 * RESTART_AFTER;
            }
        }
    }

    fn start(&mut self) -> io::Result<()> {
        let (reader, mut pipe) = io::pipe()?;
        // Its own group, so that Ctrl-Z does not stop it with us.
        let process = Command::new(std::env::current_exe()?)
            .arg(COMMAND)
            .env_clear()
            .current_dir("/")
            .process_group(0)
            .stdin(reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let groups: String = self.groups.iter().map(|it| format!("+{it}\n")).collect();
        pipe.write_all((groups + &self.deadline_line()).as_bytes())?;
        self.process = Some((process, pipe));
        Ok(())
    }
}

/// The watchdog's own work, until the supervisor is gone. Call this before any thread is started.
pub fn serve() {
    // A service manager signals every process, and the jobs run on through the grace period.
    let _ = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]).thread_block();
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        let mut lines = io::stdin().lock().lines().map_while(Result::ok);
        lines.try_for_each(|line| sender.send(line))
    });
    let (mut groups, mut deadline) = (HashSet::new(), None::<Duration>);
    loop {
        // Even when it is late itself, it first takes the news that may move the deadline.
        let wait = deadline.map(|at| at.saturating_sub(monotonic()).max(Duration::from_millis(5)));
        match lines.recv_timeout(wait.unwrap_or(Duration::MAX)) {
            Ok(line) => {
                let (order, number) = line.split_at_checked(1).unwrap_or_default();
                let group = number.parse().ok().filter(|id| *id > 1).map(Pid::from_raw);
                match order {
                    "+" => groups.extend(group),
                    "-" => _ = group.map(|group| groups.remove(&group)),
                    _ => deadline = number.parse().ok().map(Duration::from_millis),
                }
            }
            Err(RecvTimeoutError::Timeout) => {
                let table = ProcessTable::read();
                for group in groups.iter().copied() {
                    let _ = killpg(group, Signal::SIGKILL);
                    for descendant in table.descendants(group) {
                        let _ = kill(descendant.pid, Signal::SIGKILL);
                    }
                }
                deadline = None;
            }
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
