//! A stderr that never makes the supervisor wait.
//!
//! While a supervisor runs, a thread of its own writes the log. Children's output is read no faster
//! than that thread writes, so a slow reader loses nothing. A reader that has stalled holds nobody
//! up: records are then dropped, and counted. A plain non-blocking appender would instead drop
//! lines whenever a child prints faster than the reader reads.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::libc;

/// Above this backlog children's output waits, and above the next records are dropped.
const BEHIND: usize = 256 << 10;
const FULL: usize = 8 << 20;
const STALLED_AFTER: Duration = Duration::from_secs(1);
/// While stderr has room, it is the thread or the disk that is late, which is worth a longer wait.
const LATE_FOR: Duration = Duration::from_secs(10);
/// A pipe takes this much in one piece, so an application that shares it cannot split a line.
const WHOLE_WRITE: usize = 4096;

struct Backlog {
    has_thread: bool,
    is_on: bool,
    waiting: Vec<u8>,
    /// These, and what the thread has taken and not yet written.
    unwritten: usize,
    moved_at: Option<Instant>,
    dropped: u64,
}

static BACKLOG: Mutex<Backlog> = Mutex::new(Backlog {
    has_thread: false,
    is_on: false,
    waiting: Vec::new(),
    unwritten: 0,
    moved_at: None,
    dropped: 0,
});
static ADDED: Condvar = Condvar::new();

fn backlog() -> MutexGuard<'static, Backlog> {
    BACKLOG.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The writer for a subscriber, which writes each record in one call.
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        let mut backlog = backlog();
        if !backlog.is_on {
            drop(backlog);
            return io::stderr().write(record);
        }
        if backlog.unwritten >= FULL {
            backlog.dropped += 1;
            return Ok(record.len());
        }
        if backlog.unwritten == 0 {
            backlog.moved_at = Some(Instant::now());
            ADDED.notify_one();
        }
        backlog.unwritten += record.len();
        backlog.waiting.extend_from_slice(record);
        Ok(record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// From now on, writing a record never waits.
pub fn detach() -> io::Result<()> {
    let mut backlog = backlog();
    if !backlog.has_thread {
        // A copy, so that a write that hangs does not hold the lock of `io::stderr`.
        let stderr = File::from(io::stderr().as_fd().try_clone_to_owned()?);
        let thread = std::thread::Builder::new().name("log".to_owned());
        thread.spawn(move || write_backlog(stderr))?;
    }
    (backlog.has_thread, backlog.is_on) = (true, true);
    Ok(())
}

/// Waits until all is written, and goes back to writing directly. A stalled reader is given up on.
pub async fn rejoin() {
    catch_up(0).await;
    let mut backlog = backlog();
    backlog.is_on = backlog.unwritten > 0;
}

/// Lets other tasks run, and waits while the log is behind.
pub async fn room() {
    tokio::task::yield_now().await;
    catch_up(BEHIND).await;
}

async fn catch_up(most: usize) {
    let is_behind = || {
        let backlog = backlog();
        let may_move = |still| still < STALLED_AFTER || (still < LATE_FOR && stderr_has_room());
        backlog.unwritten > most && (backlog.moved_at).is_some_and(|at| may_move(at.elapsed()))
    };
    while is_behind() {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

fn stderr_has_room() -> bool {
    let mut stderr = libc::pollfd {
        fd: libc::STDERR_FILENO,
        events: libc::POLLOUT,
        revents: 0,
    };
    // SAFETY: it is given one entry, which outlives the call.
    unsafe { libc::poll(&raw mut stderr, 1, 0) == 1 }
}

fn write_backlog(mut stderr: File) {
    loop {
        let found = ADDED.wait_while(backlog(), |backlog| backlog.waiting.is_empty());
        let taken = std::mem::take(&mut found.unwrap_or_else(PoisonError::into_inner).waiting);
        let mut rest = &taken[..];
        while !rest.is_empty() {
            let most = &rest[..rest.len().min(WHOLE_WRITE)];
            let line_end = most.iter().rposition(|byte| *byte == b'\n');
            let count = match stderr.write(line_end.map_or(most, |at| &most[..=at])) {
                Ok(count) => count,
                // Node makes a pipe that it shares with us non-blocking.
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                    std::thread::sleep(Duration::from_millis(10));
                    continue;
                }
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                Err(_) => rest.len(),
            };
            rest = &rest[count..];
            let mut backlog = backlog();
            backlog.unwritten -= count;
            backlog.moved_at = Some(Instant::now());
        }
        let dropped = {
            let mut backlog = backlog();
            // The count itself must find room.
            match backlog.unwritten < FULL / 2 {
                true => std::mem::take(&mut backlog.dropped),
                false => 0,
            }
        };
        if dropped > 0 {
            tracing::warn!("{dropped} records of the log were dropped, as stderr was not read");
        }
    }
}
