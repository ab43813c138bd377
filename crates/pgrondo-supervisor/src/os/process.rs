//! Starting, killing and reaping process groups.
//!
//! One thread does all three. It outlives its children, which the parent-death signal needs, and
//! it cannot reap a child that it is still starting.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::LazyLock;

use nix::errno::Errno;
use nix::libc;
use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use super::table::{Identity, ProcessTable};

/// Each child costs five descriptors and each request one, so the supervisor takes all that it may.
/// Its children get the limit that it found, since `select` breaks above 1,024.
static OPEN_FILES: LazyLock<Option<(rlim_t, rlim_t)>> = LazyLock::new(|| {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).ok()?;
    Some((soft, hard))
});

pub fn allow_many_files() {
    LazyLock::force(&OPEN_FILES);
}

/// The leader of a process group. On Linux, dropping this kills the group.
pub struct Process {
    pub pid: Pid,
    /// Descendants, noted while the leader lived, since they may have left its group.
    descendants: Vec<Identity>,
    #[cfg(target_os = "linux")]
    tripwire: Tripwire,
}

impl Process {
    pub const SOCKET: RawFd = 3;

    /// The `Child` is only for its pipes.
    pub fn spawn(
        mut command: Command,
        socket: Option<BorrowedFd<'_>>,
    ) -> io::Result<(Self, Child)> {
        let socket = socket.map(|fd| fd.as_raw_fd());
        let open_files = *OPEN_FILES;
        #[cfg(target_os = "linux")]
        let (tripwire, parent) = (Tripwire::new()?, Pid::this());
        #[cfg(target_os = "linux")]
        let ends = tripwire.ends();
        let prepare = move || {
            if let Some(socket) = socket {
                // SAFETY: the socket is borrowed for the whole call, and the fork owns descriptor 3.
                Errno::result(unsafe { libc::dup2(socket, Self::SOCKET) })?;
                // SAFETY: as above. If the socket was 3 already, dup2 left it close-on-exec.
                Errno::result(unsafe { libc::fcntl(Self::SOCKET, libc::F_SETFD, 0) })?;
            }
            if let Some((soft, hard)) = open_files {
                setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
            }
            // The child sets the tripwire itself: the supervisor could die before it got to that,
            // and after the program had started others.
            #[cfg(target_os = "linux")]
            {
                Tripwire::aim(ends, Pid::this());
                nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
                if Pid::parent() != parent {
                    return Err(Errno::ESRCH.into());
                }
            }
            Ok(())
        };
        // SAFETY: `prepare` makes only system calls, and neither allocates nor locks.
        let child = unsafe { command.process_group(0).pre_exec(prepare) }.spawn()?;
        let pid = Pid::from_raw(child.id().cast_signed());
        let process = Self {
            pid,
            descendants: Vec::new(),
            #[cfg(target_os = "linux")]
            tripwire,
        };
        Ok((process, child))
    }

    /// Takes charge of a group that another process forked, and will reap.
    pub fn adopt(pid: Pid) -> io::Result<Self> {
        // To a signal, 0, 1 and our own group would mean far more than one child.
        if pid.as_raw() <= 1 || pid == nix::unistd::getpgrp() {
            return Err(io::Error::other(format!("{pid} is no child's id")));
        }
        #[cfg(target_os = "linux")]
        let tripwire = Tripwire::new()?;
        #[cfg(target_os = "linux")]
        Tripwire::aim(tripwire.ends(), pid);
        Ok(Self {
            pid,
            descendants: Vec::new(),
            #[cfg(target_os = "linux")]
            tripwire,
        })
    }

    pub fn note_descendants(&mut self, table: &ProcessTable) {
        self.descendants.extend(table.descendants(self.pid));
    }

    pub fn terminate(&self) {
        let _ = killpg(self.pid, Signal::SIGTERM);
    }

    pub fn kill(&self) {
        let _ = killpg(self.pid, Signal::SIGKILL);
        for process in self.descendants.iter().filter(|process| process.exists()) {
            let _ = kill(process.pid, Signal::SIGKILL);
        }
    }

    pub fn group_is_gone(&self) -> bool {
        killpg(self.pid, None).is_err()
    }

    pub fn is_all_gone(&self) -> bool {
        self.group_is_gone() && !self.descendants.iter().any(|process| process.exists())
    }

    /// Lets what is left of the group live on.
    pub fn disown(self) {
        #[cfg(target_os = "linux")]
        Tripwire::aim(self.tripwire.ends(), Pid::from_raw(0));
    }
}

/// Makes the kernel kill a whole group when the supervisor dies, even of SIGKILL; the parent-death
/// signal reaches only the leader. The supervisor holds both ends of a pipe, each set to signal
/// the group when the other is closed.
#[cfg(target_os = "linux")]
struct Tripwire([std::os::fd::OwnedFd; 2]);

#[cfg(target_os = "linux")]
impl Tripwire {
    const F_SETSIG: libc::c_int = 10;

    fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let wire = Self([reader.into(), writer.into()]);
        Self::set(wire.ends(), Self::F_SETSIG, libc::SIGKILL);
        Self::set(wire.ends(), libc::F_SETFL, libc::O_ASYNC);
        Ok(wire)
    }

    fn ends(&self) -> [RawFd; 2] {
        self.0.each_ref().map(AsRawFd::as_raw_fd)
    }

    /// Group 0 is nobody.
    fn aim(ends: [RawFd; 2], group: Pid) {
        Self::set(ends, libc::F_SETOWN, -group.as_raw());
    }

    fn set(ends: [RawFd; 2], what: libc::c_int, value: libc::c_int) {
        for end in ends {
            // SAFETY: the descriptor is open, and each of these commands takes an integer.
            unsafe { libc::fcntl(end, what, value) };
        }
    }
}

/// Collects exit statuses.
pub struct Reaper {
    adopts: bool,
}

impl Reaper {
    /// A reaper that `adopts` takes in orphans and collects every child of the process, as PID 1
    /// must. One that does not leaves alone the children that other code waits for.
    pub fn new(adopts: bool) -> Self {
        #[cfg(target_os = "linux")]
        if adopts {
            let _ = nix::sys::prctl::set_child_subreaper(true);
        }
        Self { adopts }
    }

    pub fn reap(&self, own: impl Iterator<Item = Pid>) -> Vec<(Pid, ExitStatus)> {
        if self.adopts {
            std::iter::from_fn(|| try_wait(-1)).collect()
        } else {
            own.filter_map(|pid| try_wait(pid.as_raw())).collect()
        }
    }
}

/// nix's `waitpid` loses the id of a process that died of a real-time signal.
fn try_wait(pid: libc::pid_t) -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let pid = unsafe { libc::waitpid(pid, &raw mut status, libc::WNOHANG) };
    (pid > 0).then(|| (Pid::from_raw(pid), ExitStatus::from_raw(status)))
}

/// Completes "the child ...".
pub fn describe(status: ExitStatus) -> String {
    match (status.code(), status.signal().map(Signal::try_from)) {
        (Some(code), _) => format!("exited with status {code}"),
        (_, Some(Ok(Signal::SIGKILL))) => "was killed by SIGKILL (out of memory?)".to_owned(),
        (_, Some(Ok(signal))) => format!("was killed by {signal}"),
        _ => format!("ended with {status}"),
    }
}
