//! Finds PostgreSQL's programs on this machine.

use std::cmp::Reverse;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::account;
use crate::download::Download;
use crate::error::Error;
use crate::installation::{Installation, first_number};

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
            .find(|found| major.is_none_or(|major| major == found.major()))
            .ok_or(Error::NotInstalled { major })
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
