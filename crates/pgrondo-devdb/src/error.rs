use std::io;
use std::path::{Path, PathBuf};

use crate::requirement::{OLDEST_MAJOR, install_command};

/// Why a private server could not be found, started or stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No usable PostgreSQL is installed.
    #[error("{}", not_installed(*major))]
    NotInstalled {
        /// The major version that existing data needs, if there is any data.
        major: Option<u32>,
    },
    /// PostgreSQL's programs need this shared library, which the system lacks.
    #[error("{}", lacks_library(.0))]
    MissingLibrary(String),
    /// Another process runs a server from this directory.
    #[error("another process already runs a PostgreSQL server from {}", .0.display())]
    InUse(PathBuf),
    /// The port that was asked for is taken.
    #[error("port {0} is taken; choose another, or stop what listens there")]
    PortTaken(u16),
    /// Anything else, with its cause.
    #[error("{0}")]
    Failed(String),
}

fn not_installed(major: Option<u32>) -> String {
    match major {
        Some(major) => format!(
            "the data was made by PostgreSQL {major}, which is not installed; install it, \
             set PGRONDO_PG_BIN to its bin directory, or start afresh in another directory"
        ),
        None => format!(
            "no PostgreSQL server ({OLDEST_MAJOR} or newer) is installed; install one with:\n\n    {}",
            install_command()
        ),
    }
}

fn lacks_library(library: &str) -> String {
    // The newest Ubuntu and Arch have only a later libxml2, under another name.
    let package = match library {
        "libxml2.so.2" => "the package that has it (libxml2, or libxml2-legacy on Arch)",
        _ => "the package that has it",
    };
    format!(
        "this build of PostgreSQL needs {library}, which is not installed; install {package}, \
         or else the system's own PostgreSQL:\n\n    {}",
        install_command()
    )
}

/// Makes an I/O error say what was being done, and to which path.
pub(crate) fn failed_to(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Failed(format!("could not {verb} {}: {cause}", path.display()))
}
