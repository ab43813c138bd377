//! The socket to a lasting child. Nothing here waits: `wake` is called when it is worth trying again.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use crate::protocol::{Decoder, FRAME_LIMIT, Frame};

const KEPT_CAPACITY: usize = 128 << 10;

pub struct Link {
    socket: Arc<AsyncFd<UnixStream>>,
    decoder: Decoder,
    outbox: Vec<u8>,
    written: usize,
    full: Arc<Notify>,
    watcher: AbortHandle,
    /// The child's end was closed before it had read all that was sent.
    left_unread: bool,
}

#[derive(PartialEq, Eq)]
pub enum Reading {
    More,
    Drained,
    Ended,
}

impl Link {
    pub fn new(socket: UnixStream, wake: impl Fn() + Send + Sync + 'static) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        // SAFETY: a `UnixStream` owns its one descriptor until it is dropped.
        let socket = Arc::new(unsafe { AsyncFd::register(socket) }?);
        let full = Arc::new(Notify::new());
        let watcher = tokio::spawn(watch(Arc::clone(&socket), Arc::clone(&full), wake));
        Ok(Self {
            socket,
            decoder: Decoder::new(FRAME_LIMIT),
            outbox: Vec::new(),
            written: 0,
            full,
            watcher: watcher.abort_handle(),
            left_unread: false,
        })
    }

    /// Frames gather here, so that a turn's worth goes in one write.
    pub fn outbox(&mut self) -> &mut Vec<u8> {
        &mut self.outbox
    }

    pub fn flush(&mut self) {
        while self.written < self.outbox.len() {
            match self.socket.get_ref().write(&self.outbox[self.written..]) {
                Ok(count) => self.written += count,
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                    return self.full.notify_one();
                }
                Err(_) => {
                    self.left_unread = true;
                    break;
                }
            }
        }
        self.written = 0;
        self.outbox.clear();
        self.outbox.shrink_to(KEPT_CAPACITY);
    }

    /// Reads once.
    pub fn read(&mut self, buffer: &mut [u8], frames: &mut Vec<Frame>) -> Reading {
        match self.socket.get_ref().read(buffer) {
            Ok(0) => Reading::Ended,
            Ok(count) => {
                self.decoder.feed(&buffer[..count], frames);
                if count == buffer.len() {
                    Reading::More
                } else {
                    Reading::Drained
                }
            }
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => Reading::Drained,
            Err(cause) => {
                self.left_unread |= cause.kind() == ErrorKind::ConnectionReset;
                Reading::Ended
            }
        }
    }

    /// Whether something sent never reached the child.
    pub fn lost_a_frame(&self) -> bool {
        self.left_unread || !self.outbox.is_empty()
    }

    pub fn end(&mut self) {
        self.flush();
        let _ = self.socket.get_ref().shutdown(Shutdown::Write);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.watcher.abort();
    }
}

async fn watch(socket: Arc<AsyncFd<UnixStream>>, full: Arc<Notify>, wake: impl Fn()) {
    let mut interest = Interest::READABLE;
    loop {
        let mut guard = tokio::select! {
            Ok(guard) = socket.ready(interest) => guard,
            () = full.notified() => {
                interest |= Interest::WRITABLE;
                continue;
            }
        };
        // Cleared before the loop tries, so that whatever happens after its try wakes it again.
        let ready = guard.ready();
        guard.clear_ready();
        wake();
        if ready.is_read_closed() || ready.is_write_closed() {
            // One read for the last frames, and one to meet the end.
            return wake();
        }
        if ready.is_writable() {
            interest = Interest::READABLE;
        }
    }
}
