//! The socket to a lasting child. Nothing here waits: `wake` is called when it is worth trying again.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::mem::ManuallyDrop;
use std::net::Shutdown;
use std::os::fd::{FromRawFd, RawFd};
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
    /// What goes out before the outbox. Each piece is freed as soon as it is written.
    pieces: VecDeque<Box<dyn AsRef<[u8]>>>,
    outbox: Vec<u8>,
    /// How much of the first piece, or else of the outbox, has been written.
    written: usize,
    full: Arc<Notify>,
    watcher: AbortHandle,
    /// The child's end was closed before it had read all that was sent.
    left_unread: bool,
    has_ended: bool,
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
            pieces: VecDeque::new(),
            outbox: Vec::new(),
            written: 0,
            full,
            watcher: watcher.abort_handle(),
            left_unread: false,
            has_ended: false,
        })
    }

    /// Goes on from what was read before the link was made.
    pub fn resuming(mut self, decoder: Decoder) -> Self {
        self.decoder = decoder;
        self
    }

    /// Frames gather here, so that a turn's worth goes in one write.
    pub fn outbox(&mut self) -> &mut Vec<u8> {
        &mut self.outbox
    }

    /// Sends these bytes after those in the outbox, without a copy.
    pub fn append(&mut self, piece: impl AsRef<[u8]> + 'static) {
        let before = std::mem::take(&mut self.outbox);
        self.pieces.push_back(Box::new(before));
        self.pieces.push_back(Box::new(piece));
    }

    pub fn flush(&mut self) {
        loop {
            let bytes = (self.pieces.front()).map_or(&self.outbox[..], |piece| (**piece).as_ref());
            if self.written == bytes.len() {
                self.written = 0;
                match self.pieces.pop_front() {
                    Some(_) => continue,
                    None => break,
                }
            }
            match self.socket.get_ref().write(&bytes[self.written..]) {
                Ok(count) => self.written += count,
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                    return self.full.notify_one();
                }
                Err(_) => {
                    self.left_unread = true;
                    self.written = bytes.len();
                }
            }
        }
        self.outbox.clear();
        self.outbox.shrink_to(KEPT_CAPACITY);
    }

    pub fn partial_frame_bytes(&self) -> usize {
        self.decoder.partial_bytes()
    }

    /// Reads once.
    pub fn read(&mut self, buffer: &mut [u8], frames: &mut Vec<Frame>) -> Reading {
        let reading = match self.socket.get_ref().read(buffer) {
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
        };
        self.has_ended = reading == Reading::Ended;
        reading
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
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

/// Takes over a Unix socket that this process was started with.
pub fn inherited_socket(fd: RawFd) -> io::Result<UnixStream> {
    // SAFETY: this only reads the flags of a number. Every descriptor that the process opens for
    // itself is close-on-exec, so one with no flags was inherited, and has no other owner.
    if unsafe { nix::libc::fcntl(fd, nix::libc::F_GETFD) } != 0 {
        return Err(io::Error::other("no such descriptor was inherited"));
    }
    // SAFETY: as above. It is never closed unless it proves to be a socket, as it may be stderr.
    let socket = ManuallyDrop::new(unsafe { UnixStream::from_raw_fd(fd) });
    socket.local_addr()?;
    Ok(ManuallyDrop::into_inner(socket))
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
