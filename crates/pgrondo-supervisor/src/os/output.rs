//! Drains a child's stdout or stderr into the log, a line at a time, in flat memory.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::net::unix::pipe::Receiver;

use crate::protocol::Level;
use crate::state::JobId;

/// A longer line is logged in pieces.
const LONGEST_LINE: usize = 16 << 10;
/// The most that a pipe can hold. A writer that never pauses cannot make a flush last longer.
const PIPE_CAPACITY: usize = 1 << 20;

/// Where a line came from.
#[derive(Clone)]
pub struct Tag {
    pub pool: Arc<str>,
    pub pid: i32,
    pub job: Option<JobId>,
}

impl Tag {
    pub fn log(&self, level: Level, stream: Option<&str>, text: &str) {
        let (pool, pid, job) = (&*self.pool, self.pid, self.job);
        for line in text.lines() {
            // A child's text must not pass for a line of ours, or drive the terminal.
            let line = line.replace(|c: char| c.is_control() && c != '\t', "\u{fffd}");
            macro_rules! log {
                ($level:ident) => {
                    tracing::$level!(target: "child", pool, pid, job, stream, "{line}")
                };
            }
            match level {
                Level::Error => log!(error),
                Level::Warn => log!(warn),
                Level::Info => log!(info),
                Level::Debug => log!(debug),
            }
        }
    }
}

/// How many bytes to remember besides.
#[derive(Clone, Copy)]
pub enum Keep {
    First(usize),
    Last(usize),
}

/// Dropping this does not end the draining, since a background process may still write.
pub struct Output(Arc<Stream>);

struct Stream {
    pipe: Receiver,
    drain: Mutex<Drain>,
}

struct Drain {
    name: &'static str,
    tag: Tag,
    line: Vec<u8>,
    keep: Keep,
    kept: Vec<u8>,
}

impl Output {
    pub fn drain(pipe: OwnedFd, name: &'static str, tag: Tag, keep: Keep) -> io::Result<Self> {
        let stream = Arc::new(Stream {
            pipe: Receiver::from_owned_fd(pipe)?,
            drain: Mutex::new(Drain {
                name,
                tag,
                line: Vec::new(),
                keep,
                kept: Vec::new(),
            }),
        });
        tokio::spawn(Arc::clone(&stream).run());
        Ok(Self(stream))
    }

    /// What was written until now keeps the old tag, and is no part of the new job's story.
    pub fn retag(&self, job: Option<JobId>) {
        self.0.flush();
        let mut drain = self.0.lock();
        drain.tag.job = job;
        if job.is_some() {
            drain.kept.clear();
        }
    }

    /// Logs what is left, and gives up what was kept.
    pub fn finish(self) -> String {
        self.0.flush();
        let mut drain = self.0.lock();
        let kept = std::mem::take(&mut drain.kept);
        drain.keep = Keep::First(0);
        String::from_utf8_lossy(&kept).replace('\0', "\u{fffd}")
    }
}

impl Stream {
    fn lock(&self) -> MutexGuard<'_, Drain> {
        self.drain.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn run(self: Arc<Self>) {
        while self.pipe.readable().await.is_ok() {
            match self.pipe.try_io(|| self.read()) {
                Ok(0) => break,
                Ok(_) => tokio::task::yield_now().await,
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                Err(_) => break,
            }
        }
        self.lock().end_line();
    }

    fn read(&self) -> io::Result<usize> {
        let mut chunk = [0; 4096];
        let count = nix::unistd::read(&self.pipe, &mut chunk)?;
        self.lock().take(&chunk[..count]);
        Ok(count)
    }

    /// Asks the kernel, since the runtime may not have noticed the last write yet.
    fn flush(&self) {
        let mut total = 0;
        while total < PIPE_CAPACITY
            && let Ok(count @ 1..) = self.read()
        {
            total += count;
        }
        self.lock().end_line();
    }
}

impl Drain {
    fn take(&mut self, bytes: &[u8]) {
        match self.keep {
            Keep::First(limit) => {
                let room = limit.saturating_sub(self.kept.len());
                self.kept.extend_from_slice(&bytes[..bytes.len().min(room)]);
            }
            Keep::Last(limit) => {
                self.kept.extend_from_slice(bytes);
                self.kept.drain(..self.kept.len().saturating_sub(limit));
            }
        }
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            // Cut only before the first byte of a character.
            let cut = (piece.iter().take(3).take_while(|byte| *byte >> 6 == 0b10)).count();
            self.line.extend_from_slice(&piece[..cut]);
            if self.line.len() >= LONGEST_LINE {
                self.end_line();
            }
            self.line.extend_from_slice(&piece[cut..]);
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        if !self.line.is_empty() {
            let text = String::from_utf8_lossy(&self.line);
            self.tag.log(Level::Info, Some(self.name), &text);
            self.line.clear();
        }
    }
}
