//! The private directory that holds the socket path, and the pipes of forked children.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::stat::Mode;
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::net::UnixListener;
use tokio::task::JoinSet;

use crate::protocol::{Decoder, FRAME_LIMIT, Frame};

/// A connection to the socket path, and what has been read from it.
pub struct Caller {
    pub socket: UnixStream,
    pub decoder: Decoder,
    pub frames: Vec<Frame>,
}

pub struct Listener {
    dir: TempDir,
    _accepting: JoinSet<()>,
}

impl Listener {
    /// `arrive` gets each connection once it has written a frame.
    pub fn bind(arrive: impl Fn(Caller) + Clone + Send + 'static) -> io::Result<Self> {
        // A socket's path is short, and a container's root may be read-only.
        let (dir, listener) = bind_under(&std::path::absolute(std::env::temp_dir())?)
            .or_else(|cause| bind_under("/tmp".as_ref()).map_err(|_| cause))
            .or_else(|cause| bind_under("/dev/shm".as_ref()).map_err(|_| cause))?;
        let mut accepting = JoinSet::new();
        accepting.spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((socket, _)) => drop(tokio::spawn(hear(socket, arrive.clone()))),
                    // Descriptors have run out, and may come back.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
        Ok(Self {
            dir,
            _accepting: accepting,
        })
    }

    pub fn path(&self) -> PathBuf {
        self.dir.path().join("socket")
    }

    /// Makes a forked child's stdout and stderr.
    pub fn pipes(&self, slot: &str) -> io::Result<NamedPipes> {
        let dir = self.dir.path().display();
        let mut pipes = NamedPipes {
            paths: ["out", "err"].map(|name| format!("{dir}/{slot}.{name}")),
            readers: Vec::new(),
            writers: Vec::new(),
        };
        for path in &pipes.paths {
            nix::unistd::mkfifo(path.as_str(), Mode::S_IRUSR | Mode::S_IWUSR)?;
            let mut reading = File::options();
            reading.read(true).custom_flags(nix::libc::O_NONBLOCK);
            pipes.readers.push(reading.open(path)?.into());
            pipes.writers.push(File::options().write(true).open(path)?);
        }
        Ok(pipes)
    }
}

fn bind_under(base: &Path) -> io::Result<(TempDir, UnixListener)> {
    let dir = tempfile::Builder::new()
        .prefix("pgrondo-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(base)?;
    let listener = UnixListener::bind(dir.path().join("socket"))?;
    Ok((dir, listener))
}

async fn hear(mut socket: tokio::net::UnixStream, arrive: impl Fn(Caller)) -> io::Result<()> {
    let (mut decoder, mut frames) = (Decoder::new(FRAME_LIMIT), Vec::new());
    let mut buffer = [0; 4096];
    while frames.is_empty() {
        match socket.read(&mut buffer).await? {
            0 => return Ok(()),
            count => decoder.feed(&buffer[..count], &mut frames),
        }
    }
    arrive(Caller {
        socket: socket.into_std()?,
        decoder,
        frames,
    });
    Ok(())
}

/// Kept until the child has opened them. Dropping this removes their names.
pub struct NamedPipes {
    pub paths: [String; 2],
    pub readers: Vec<OwnedFd>,
    /// Without a writer, a pipe would seem to have ended before the child came.
    writers: Vec<File>,
}

impl Drop for NamedPipes {
    fn drop(&mut self) {
        for path in &self.paths {
            let _ = std::fs::remove_file(path);
        }
    }
}
