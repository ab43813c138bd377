use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::path::PathBuf;

use crate::account;
use crate::cluster::{self, Cluster};
use crate::error::Error;
use crate::installation::Installation;
use crate::postmaster::Postmaster;
use crate::random;
use crate::server::Server;

/// Below the ports that systems give to outgoing connections, one of which could otherwise take
/// the server's port while it is down.
const PORTS: Range<u16> = 20_000..32_000;
const PORT_TRIES: usize = 50;

/// Says where and how to run a [`Server`].
#[derive(Debug, Clone)]
#[must_use]
pub struct Builder {
    dir: Option<PathBuf>,
    installation: Option<Installation>,
    port: Option<u16>,
    with_password: bool,
    pub(crate) settings: Vec<(String, String)>,
    files: Vec<(String, Vec<u8>)>,
}

impl Builder {
    /// A server whose data is removed when it is dropped.
    pub fn temporary() -> Self {
        Self {
            dir: None,
            installation: None,
            port: None,
            with_password: false,
            settings: Vec::new(),
            files: Vec::new(),
        }
    }

    /// A server whose data lasts between runs, in `dir`.
    pub fn in_dir(dir: impl Into<PathBuf>) -> Self {
        Self {
            dir: Some(dir.into()),
            ..Self::temporary()
        }
    }

    /// Uses these programs in place of those that [`Installation::find`] gives.
    pub fn installation(mut self, installation: Installation) -> Self {
        self.installation = Some(installation);
        self
    }

    /// Listens on this port. The default is the last run's port if it is free, else any free one.
    pub fn port(mut self, port: u16) -> Self {
        self.port = Some(port);
        self
    }

    /// Gives a new server a random password, which its URL carries. Without one, it trusts every
    /// user of this machine.
    pub fn with_password(mut self) -> Self {
        self.with_password = true;
        self
    }

    /// Sets one of PostgreSQL's settings. The last value for a name wins.
    pub fn setting(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.settings.push((name.into(), value.to_string()));
        self
    }

    /// Puts a file, such as `pg_hba.conf` or `server.key`, in the data directory before the start.
    pub fn file(mut self, name: impl Into<String>, contents: impl Into<Vec<u8>>) -> Self {
        self.files.push((name.into(), contents.into()));
        self
    }

    /// Creates the data if there is none, starts the server and waits until it takes connections.
    pub fn start(self) -> Result<Server, Error> {
        let cluster = self.open_cluster()?;
        let installation = match &self.installation {
            Some(chosen) => chosen.clone(),
            None => Installation::find(cluster.major())?,
        };
        match cluster.major() {
            Some(major) if major == installation.major() => {}
            Some(major) => {
                return Err(Error::Failed(format!(
                    "the data in {} needs PostgreSQL {major}, but {} is version {}",
                    cluster.dir.display(),
                    installation.program("postgres").display(),
                    installation.major()
                )));
            }
            None => {
                if self.with_password {
                    cluster.keep_password(&random::name::<12>()?)?;
                }
                cluster.initialize(&installation)?;
            }
        }
        self.launch(cluster, installation)
    }

    fn start_as_standby_of(self, primary: &Server) -> Result<Server, Error> {
        let cluster = self.open_cluster()?;
        let installation = primary.installation().clone();
        let mut backup = account::command(installation.program("pg_basebackup"));
        backup
            .args(["--write-recovery-conf", "--checkpoint=fast", "--no-sync"])
            .args(["--no-password", "--username=postgres", "--host=127.0.0.1"])
            .arg(format!("--port={}", primary.port()))
            .arg("--pgdata")
            .arg(&cluster.data)
            .env("PGSSLMODE", "disable")
            .env("PGPASSFILE", cluster.data.join("no-passfile"));
        if let Some(password) = primary.password() {
            cluster.keep_password(&password)?;
            backup.env("PGPASSWORD", password);
        }
        account::run(&mut backup)?;
        self.launch(cluster, installation)
    }

    fn open_cluster(&self) -> Result<Cluster, Error> {
        match &self.dir {
            Some(dir) => Cluster::lasting(dir),
            None => Cluster::temporary(),
        }
    }

    fn launch(self, cluster: Cluster, installation: Installation) -> Result<Server, Error> {
        for (name, contents) in &self.files {
            cluster::write_owned(&cluster.data.join(name), contents)?;
        }
        let mut preferred = self.port.or(cluster.last_port());
        let mut port = 0;
        for _ in 0..PORT_TRIES {
            port = preferred.take().map_or_else(random_port, Ok)?;
            if TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() {
                cluster.configure(port, &self.settings)?;
                match Postmaster::launch(&installation, &cluster) {
                    Ok(postmaster) => {
                        cluster.keep_port(port)?;
                        return Ok(Server::new(
                            postmaster,
                            cluster,
                            installation,
                            port,
                            self.settings,
                        ));
                    }
                    // Someone took the port between our test and the server's own bind.
                    Err(Error::Failed(log)) if log.contains("could not bind IPv4") => {}
                    Err(other) => return Err(other),
                }
            }
            if self.port.is_some() {
                break;
            }
        }
        Err(Error::PortTaken(port))
    }
}

fn random_port() -> Result<u16, Error> {
    let random = u16::from_le_bytes(random::bytes()?);
    Ok(PORTS.start + random % (PORTS.end - PORTS.start))
}

impl Server {
    /// Starts a temporary standby with the same settings that streams from this server.
    /// Set `synchronous_standby_names` to `*` here to make it synchronous.
    pub fn standby(&self) -> Result<Server, Error> {
        let mut builder = Builder::temporary();
        builder.settings.clone_from(&self.settings);
        builder.start_as_standby_of(self)
    }
}
