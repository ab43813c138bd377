//! Drains a child's stdout or stderr into the log, a record at a time, in flat memory.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use pgrondo::worker::executor::without_secrets;
use tokio::net::unix::pipe::Receiver;
use tokio::time::timeout;

use super::log;
use crate::protocol::{Level, Record};
use crate::state::JobId;

/// A longer line is logged in pieces.
const LONGEST_LINE: usize = 16 << 10;
/// The most that a pipe can hold. A writer that never pauses cannot make a flush last longer.
const PIPE_CAPACITY: usize = 1 << 20;
/// How much of a failed attempt's output goes to its feed.
const LAST_LINES_BYTES: usize = 4 << 10;
/// Python writes a traceback in many pieces. It is logged as far as it got after a pause this long.
const TRACEBACK_PAUSE: Duration = Duration::from_millis(200);
const TRACEBACK: &str = "Traceback (most recent call last):";

/// Where a line came from.
#[derive(Clone)]
pub struct Tag {
    pub pool: Arc<str>,
    pub pid: i32,
    pub job: Option<JobId>,
    pub database: Option<Arc<str>>,
}

impl Tag {
    pub fn log(&self, stream: Option<&str>, record: &Record) {
        let (pool, pid, job) = (&*self.pool, self.pid, self.job);
        let database = self.database.as_deref();
        // A child's text must not drive the terminal. The log's format sets later lines apart.
        let clean = |text: &str| {
            let is_unsafe = |c: char| c.is_control() && !matches!(c, '\t' | '\n');
            let text = without_secrets(text);
            text.replace("\r\n", "\n").replace(is_unsafe, "\u{fffd}")
        };
        let fields = (!record.fields.is_empty())
            .then(|| clean(&serde_json::to_string(&record.fields).expect("texts as keys")));
        let fields = fields.as_ref().map(tracing::field::display);
        let text = clean(record.message.trim_end_matches(['\r', '\n']));
        macro_rules! log {
            ($level:ident) => {
                tracing::$level!(target: "child", pool, pid, database, job, stream, fields, "{text}")
            };
        }
        match record.level {
            Level::Error => log!(error),
            Level::Warn => log!(warn),
            Level::Info => log!(info),
            Level::Debug => log!(debug),
        }
    }
}

/// The end of what a process wrote to both of its streams, while it held just one job.
#[derive(Clone, Default)]
pub struct LastLines(Arc<Mutex<(Option<JobId>, String)>>);

impl LastLines {
    fn add(&self, job: JobId, line: &str) {
        let (owner, text) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if owner.replace(job) != Some(job) {
            text.clear();
        }
        text.push_str(line);
        let excess = text.ceil_char_boundary(text.len().saturating_sub(LAST_LINES_BYTES));
        if excess > 0 {
            // A whole line goes, unless it is the only one.
            let line_end = text[excess..].trim_end().find('\n');
            text.drain(..excess + line_end.map_or(0, |at| at + 1));
        }
    }

    pub fn take(&self, job: JobId) -> Option<String> {
        let (owner, text) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        owner.take_if(|owner| *owner == job)?;
        Some(text.trim_end().to_owned()).filter(|text| !text.is_empty())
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
    /// Whole lines that the next may still belong to.
    record: String,
    /// The record is a Python traceback that lacks its last line.
    in_traceback: bool,
    last_lines: LastLines,
    keep: Keep,
    kept: Vec<u8>,
}

impl Output {
    pub fn drain(
        pipe: OwnedFd,
        name: &'static str,
        tag: Tag,
        keep: Keep,
        last_lines: LastLines,
    ) -> io::Result<Self> {
        let stream = Arc::new(Stream {
            pipe: Receiver::from_owned_fd(pipe)?,
            drain: Mutex::new(Drain {
                name,
                tag,
                line: Vec::new(),
                record: String::new(),
                in_traceback: false,
                last_lines,
                keep,
                kept: Vec::new(),
            }),
        });
        tokio::spawn(Arc::clone(&stream).run());
        Ok(Self(stream))
    }

    /// What was written until now keeps the old tag, and is no part of the new job's story.
    pub fn retag(&self, tag: &Tag) {
        self.0.flush();
        let mut drain = self.0.lock();
        (drain.tag.job, drain.tag.database) = (tag.job, tag.database.clone());
        if tag.job.is_some() {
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
        loop {
            match self.pipe.try_io(|| self.read()) {
                Ok(0) => break,
                Ok(_) => log::room().await,
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                    let expects_more = self.lock().in_traceback;
                    if expects_more && timeout(TRACEBACK_PAUSE, self.pipe.readable()).await.is_ok()
                    {
                        continue;
                    }
                    self.lock().end_record();
                    if self.pipe.readable().await.is_err() {
                        break;
                    }
                }
                Err(_) => break,
            }
        }
        self.lock().end_all();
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
        self.lock().end_all();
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
        if self.line.is_empty() {
            return;
        }
        let line = String::from_utf8_lossy(&self.line).into_owned();
        self.line.clear();
        if let Some(job) = self.tag.job {
            self.last_lines.add(job, &without_secrets(&line));
        }
        // Node and Java indent each frame of a stack, and begin it with "at".
        let is_indented = line.starts_with([' ', '\t']);
        let is_frame = is_indented && line.trim_start().starts_with("at ");
        if !(self.in_traceback || is_frame) || self.record.len() >= LONGEST_LINE {
            self.end_record();
        }
        self.in_traceback = line.starts_with(TRACEBACK) || (self.in_traceback && is_indented);
        self.record.push_str(&line);
    }

    fn end_record(&mut self) {
        self.in_traceback = false;
        let text = std::mem::take(&mut self.record);
        if let Some((record, job)) = Record::from_json(&text) {
            let mut tag = self.tag.clone();
            tag.job = job.or(tag.job);
            tag.log(Some(self.name), &record);
        } else if !text.is_empty() {
            (self.tag).log(Some(self.name), &Record::new(Level::Info, text));
        }
    }

    fn end_all(&mut self) {
        self.end_line();
        self.end_record();
    }
}
