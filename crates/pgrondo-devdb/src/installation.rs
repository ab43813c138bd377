//! Finds PostgreSQL's programs on this machine.

use std::cmp::Reverse;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::account;
use crate::download::Download;
use crate::error::{Error, failed_to};

/// The oldest major version of PostgreSQL that pgrondo runs on.
pub const OLDEST_MAJOR: u32 = 14;

/// Directories that hold one installation per version, and how those entries' names begin.
const VERSIONED_PLACES: &[(&str, &str)] = &[
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/usr/lib", "postgresql"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
    ("/home/linuxbrew/.linuxbrew/opt", "postgresql"),
    ("/Applications/Postgres.app/Contents/Versions", ""),
    ("/usr/local", "pgsql"),
];

/// A directory with `postgres`, `initdb` and `pg_ctl` that the server's user can run.
#[derive(Debug, Clone)]
pub struct Installation {
    bin: PathBuf,
    major: u32,
}

impl Installation {
    /// The installation in `PGRONDO_PG_BIN`, else the first that is found on `PATH`, through
    /// `pg_config`, in the active conda environment, where package managers put it, or in the
    /// cache of an earlier [`Download`]. With `major`, only that version will do.
    pub fn find(major: Option<u32>) -> Result<Self, Error> {
        if let Some(bin) = env::var_os("PGRONDO_PG_BIN").filter(|bin| !bin.is_empty()) {
            return Self::at(bin).map_err(|cause| {
                Error::Failed(format!(
                    "PGRONDO_PG_BIN does not name a usable server: {cause}"
                ))
            });
        }
        candidates()
            .filter(|bin| bin.join("postgres").is_file())
            .filter_map(|bin| {
                Self::at(bin)
                    .inspect_err(|cause| tracing::debug!("passing over an installation: {cause}"))
                    .ok()
            })
            .chain(std::iter::once_with(|| Download::from_env().cached()).flatten())
            .find(|found| major.is_none_or(|major| major == found.major))
            .ok_or(Error::NotInstalled { major })
    }

    /// The installation whose programs are in `bin`.
    pub fn at(bin: impl AsRef<Path>) -> Result<Self, Error> {
        let bin = bin.as_ref();
        // A `postgres` on PATH is often a link, and its sibling programs lie beside its target.
        let link = bin.join("postgres");
        let postgres = link.canonicalize().map_err(failed_to("find", &link))?;
        let bin = postgres.parent().unwrap_or(bin).to_owned();
        for program in ["initdb", "pg_ctl"].map(|name| bin.join(name)) {
            program.metadata().map_err(failed_to("find", &program))?;
        }
        let version = account::run(account::command(&postgres).arg("--version"))?;
        match first_number(&version) {
            Some(major) if major >= OLDEST_MAJOR => Ok(Self { bin, major }),
            _ => Err(Error::Failed(format!(
                "{} is {}, but version {OLDEST_MAJOR} or newer is needed",
                postgres.display(),
                version.trim()
            ))),
        }
    }

    /// The major version, such as 17.
    pub fn major(&self) -> u32 {
        self.major
    }

    /// The path of one of its programs, such as `psql` or `pg_dump`.
    pub fn program(&self, name: &str) -> PathBuf {
        self.bin.join(name)
    }
}

fn candidates() -> impl Iterator<Item = PathBuf> {
    let path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let pg_config =
        std::iter::once_with(|| account::run(Command::new("pg_config").arg("--bindir")))
            .filter_map(|output| Some(PathBuf::from(output.ok()?.trim())));
    let conda = env::var_os("CONDA_PREFIX").map(|prefix| Path::new(&prefix).join("bin"));
    let packaged = VERSIONED_PLACES
        .iter()
        .flat_map(|(parent, prefix)| newest_first(parent, prefix));
    path.into_iter()
        .chain(pg_config)
        .chain(conda)
        .chain(packaged)
}

fn newest_first(parent: &str, prefix: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(parent).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| name.starts_with(prefix))
        .collect();
    names.sort_by_key(|name| Reverse(first_number(name)));
    names
        .iter()
        .map(|name| Path::new(parent).join(name).join("bin"))
        .collect()
}

fn first_number(text: &str) -> Option<u32> {
    text.split(|c: char| !c.is_ascii_digit())
        .find_map(|digits| digits.parse().ok())
}

/// The one shell command that installs a PostgreSQL server on this machine.
pub fn install_command() -> String {
    const BY_PACKAGE_TOOL: &[(&str, &str)] = &[
        ("apt-get", "apt-get install -y postgresql"),
        ("dnf", "dnf install -y postgresql-server"),
        ("zypper", "zypper install -y postgresql-server"),
        ("pacman", "pacman -S postgresql"),
        ("apk", "apk add postgresql"),
    ];
    if cfg!(target_os = "macos") {
        return "brew install postgresql@17".to_owned();
    }
    let is_root = nix::unistd::Uid::effective().is_root();
    let sudo = if is_root { "" } else { "sudo " };
    let is_present = |tool| {
        ["/usr/bin", "/sbin"]
            .iter()
            .any(|dir| Path::new(dir).join(tool).exists())
    };
    match BY_PACKAGE_TOOL.iter().find(|(tool, _)| is_present(tool)) {
        Some((_, command)) => format!("{sudo}{command}"),
        None => "conda install -c conda-forge postgresql".to_owned(),
    }
}
