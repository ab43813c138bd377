use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::account;
use crate::cluster::Cluster;
use crate::error::Error;
use crate::installation::Installation;
use crate::postmaster::Postmaster;

/// How long the processes of a crashed server may take to let go of its memory and its port.
const REMAINS_PATIENCE: Duration = Duration::from_secs(30);

/// A private PostgreSQL server. Dropping it stops it.
#[derive(Debug)]
pub struct Server {
    // Declared first, so that it ends before the cluster's files are unlocked or removed.
    postmaster: Option<Postmaster>,
    cluster: Cluster,
    installation: Installation,
    port: u16,
    pub(crate) settings: Vec<(String, String)>,
}

impl Server {
    pub(crate) fn new(
        postmaster: Postmaster,
        cluster: Cluster,
        installation: Installation,
        port: u16,
        settings: Vec<(String, String)>,
    ) -> Self {
        Self {
            postmaster: Some(postmaster),
            cluster,
            installation,
            port,
            settings,
        }
    }

    /// The URL of the database `postgres`, as the superuser `postgres`.
    pub fn url(&self) -> String {
        let password = self
            .password()
            .map(|password| format!(":{password}"))
            .unwrap_or_default();
        format!(
            "postgres://postgres{password}@127.0.0.1:{}/postgres",
            self.port
        )
    }

    pub(crate) fn password(&self) -> Option<String> {
        self.cluster.password()
    }

    /// The port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// PostgreSQL's data directory.
    pub fn data_dir(&self) -> &Path {
        &self.cluster.data
    }

    /// The file that the server logs to.
    pub fn log_file(&self) -> PathBuf {
        self.cluster.log()
    }

    /// The programs that it runs.
    pub fn installation(&self) -> &Installation {
        &self.installation
    }

    /// Whether its main process is alive.
    pub fn is_running(&mut self) -> bool {
        self.postmaster.as_mut().is_some_and(Postmaster::is_running)
    }

    /// Ends every session, writes a checkpoint and waits for the exit.
    pub fn stop(&mut self) -> Result<(), Error> {
        let postmaster = self.postmaster.take();
        if postmaster.is_none_or(|mut postmaster| postmaster.shut_down(Signal::SIGINT)) {
            return Ok(());
        }
        Err(Error::Failed(format!(
            "PostgreSQL did not stop in time and was ended by force; see {}",
            self.log_file().display()
        )))
    }

    /// Kills the server's processes with SIGKILL. The next start recovers from the WAL.
    pub fn crash(&mut self) {
        if let Some(mut postmaster) = self.postmaster.take() {
            postmaster.crash();
        }
    }

    /// Stops the server if it runs, then starts it on the same port.
    pub fn restart(&mut self) -> Result<(), Error> {
        self.stop()?;
        let deadline = Instant::now() + REMAINS_PATIENCE;
        let met_remains =
            |log: &str| log.contains("still in use") || log.contains("could not bind");
        loop {
            match Postmaster::launch(&self.installation, &self.cluster) {
                Err(Error::Failed(log)) if met_remains(&log) && Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(50));
                }
                outcome => {
                    self.postmaster = Some(outcome?);
                    return Ok(());
                }
            }
        }
    }

    /// Turns a standby into a primary, and waits until it takes writes.
    pub fn promote(&self) -> Result<(), Error> {
        let mut pg_ctl = account::command(self.installation.program("pg_ctl"));
        account::run(
            pg_ctl
                .args(["promote", "--wait", "-D"])
                .arg(self.data_dir()),
        )
        .map(drop)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if !self.cluster.temporary
            && let Err(error) = self.stop()
        {
            tracing::warn!("{error}");
        }
    }
}
