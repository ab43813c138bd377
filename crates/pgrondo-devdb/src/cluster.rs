//! A server's files.
//!
//! ```text
//! DIR/lock            held for as long as the server may run
//! DIR/port            the last port, so that the URL stays the same between runs
//! DIR/password        the superuser's, if it has one
//! DIR/postgres.log
//! DIR/postgres/       the server user's; a link to elsewhere if that user cannot reach DIR
//! DIR/postgres/data/
//! ```

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::account;
use crate::error::{Error, failed_to};
use crate::installation::Installation;
use crate::random;

/// How long to wait for the server of an owner that was just killed to stop.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

const SETTINGS_FILE: &str = "pgrondo.conf";

#[derive(Debug)]
pub(crate) struct Cluster {
    pub(crate) dir: PathBuf,
    pub(crate) data: PathBuf,
    pub(crate) lock: File,
    pub(crate) temporary: bool,
    home: PathBuf,
}

impl Cluster {
    pub(crate) fn temporary() -> Result<Self, Error> {
        let parent = Some(std::env::temp_dir())
            .filter(|dir| account::can_reach(dir))
            .unwrap_or_else(|| "/tmp".into());
        let dir = parent.join(format!("pgrondo-{}", random::name::<8>()?));
        create_owned_dir(&dir)?;
        Self::open(&dir, true)
    }

    pub(crate) fn lasting(dir: &Path) -> Result<Self, Error> {
        fs::create_dir_all(dir).map_err(failed_to("create", dir))?;
        Self::open(dir, false)
    }

    fn open(dir: &Path, temporary: bool) -> Result<Self, Error> {
        let dir = dir.canonicalize().map_err(failed_to("find", dir))?;
        let lock = take_lock(&dir)?;
        let home = server_home(&dir)?;
        Ok(Self {
            data: home.join("data"),
            dir,
            lock,
            temporary,
            home,
        })
    }

    pub(crate) fn log(&self) -> PathBuf {
        self.dir.join("postgres.log")
    }

    /// The version that made the data, if there is any.
    pub(crate) fn major(&self) -> Option<u32> {
        read_trimmed(&self.data.join("PG_VERSION"))?.parse().ok()
    }

    pub(crate) fn password(&self) -> Option<String> {
        read_trimmed(&self.dir.join("password"))
    }

    pub(crate) fn keep_password(&self, password: &str) -> Result<(), Error> {
        write_private(&self.dir.join("password"), password.as_bytes())
    }

    pub(crate) fn last_port(&self) -> Option<u16> {
        read_trimmed(&self.dir.join("port"))?.parse().ok()
    }

    pub(crate) fn keep_port(&self, port: u16) -> Result<(), Error> {
        write_private(&self.dir.join("port"), port.to_string().as_bytes())
    }

    pub(crate) fn initialize(&self, installation: &Installation) -> Result<(), Error> {
        // The data gets its name only when it is whole, so an interrupted first run leaves none.
        let draft = self.home.join("data.new");
        let password_file = self.home.join("password.new");
        let initdb = |locale: &str| {
            let _ = fs::remove_dir_all(&draft);
            let mut command = account::command(installation.program("initdb"));
            command.args(["--username=postgres", "--encoding=UTF8", "--locale", locale]);
            command.arg("--pgdata").arg(&draft);
            if self.temporary {
                command.arg("--no-sync");
            }
            if let Some(password) = self.password() {
                write_owned(&password_file, password.as_bytes())?;
                command
                    .args(["--auth=scram-sha-256", "--pwfile"])
                    .arg(&password_file);
            } else {
                command.arg("--auth=trust");
            }
            account::run(&mut command)
        };
        // Linux has the first, macOS the second, and everything the third.
        let outcome = initdb("C.UTF-8")
            .or_else(|_| initdb("en_US.UTF-8"))
            .or_else(|_| initdb("C"));
        let _ = fs::remove_file(&password_file);
        outcome?;

        let main_settings = draft.join("postgresql.conf");
        OpenOptions::new()
            .append(true)
            .open(&main_settings)
            .and_then(|mut file| writeln!(file, "include '{SETTINGS_FILE}'"))
            .map_err(failed_to("write", &main_settings))?;
        fs::rename(&draft, &self.data).map_err(failed_to("create", &self.data))
    }

    /// Settings go in a file, not on the command line, so that `ALTER SYSTEM` overrides them.
    pub(crate) fn configure(&self, port: u16, settings: &[(String, String)]) -> Result<(), Error> {
        let mut text = format!(
            "# Rewritten at every start. Use ALTER SYSTEM for changes that should last.\n\
             listen_addresses = '127.0.0.1'\nport = {port}\nunix_socket_directories = ''\n\
             logging_collector = off\n"
        );
        for (name, value) in settings {
            let value = value
                .replace('\\', "\\\\")
                .replace('\'', "''")
                .replace('\n', "\\n");
            text += &format!("{name} = '{value}'\n");
        }
        write_owned(&self.data.join(SETTINGS_FILE), text.as_bytes())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.temporary {
            let _ = fs::remove_dir_all(&self.dir);
        }
    }
}

fn take_lock(dir: &Path) -> Result<File, Error> {
    let path = dir.join("lock");
    let file = File::create(&path).map_err(failed_to("create", &path))?;
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(50));
            }
            Err(TryLockError::WouldBlock) => return Err(Error::InUse(dir.to_owned())),
            Err(TryLockError::Error(cause)) => return Err(failed_to("lock", &path)(cause)),
        }
    }
}

fn server_home(dir: &Path) -> Result<PathBuf, Error> {
    let home = dir.join("postgres");
    if let Ok(existing) = home.canonicalize() {
        return Ok(existing);
    }
    if home.is_symlink() {
        return Err(Error::Failed(format!(
            "{} links to data that is gone; remove the link to start afresh",
            home.display()
        )));
    }
    if account::can_reach(dir) {
        create_owned_dir(&home)?;
        return Ok(home);
    }
    let name = format!("pgrondo-dev-{}", random::name::<8>()?);
    let create_in = |parent: &str| {
        let elsewhere = Path::new(parent).join(&name);
        create_owned_dir(&elsewhere).map(|()| elsewhere)
    };
    let elsewhere = create_in("/var/lib").or_else(|_| create_in("/var/tmp"))?;
    std::os::unix::fs::symlink(&elsewhere, &home).map_err(failed_to("create", &home))?;
    tracing::info!(
        "PostgreSQL runs as nobody, who cannot reach {}, so its data is in {}",
        dir.display(),
        elsewhere.display()
    );
    Ok(elsewhere)
}

fn create_owned_dir(path: &Path) -> Result<(), Error> {
    DirBuilder::new()
        .mode(0o700)
        .create(path)
        .map_err(failed_to("create", path))?;
    account::hand_over(path)
}

fn read_trimmed(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

/// Replaces a file by a new one. It never follows a link, since root writes here in directories
/// that belong to the server's user.
fn write_private(path: &Path, contents: &[u8]) -> Result<(), Error> {
    let _ = fs::remove_file(path);
    OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)
        .and_then(|mut file| file.write_all(contents))
        .map_err(failed_to("write", path))
}

pub(crate) fn write_owned(path: &Path, contents: &[u8]) -> Result<(), Error> {
    write_private(path, contents)?;
    account::hand_over(path)
}
