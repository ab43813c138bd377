//! The operating system's user that runs PostgreSQL: the caller, or `nobody` in place of root,
//! which PostgreSQL refuses.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::unistd::{Uid, User};

use crate::error::{Error, failed_to};

const USUAL_NOBODY: u32 = 65534;

/// The user and group to switch to, if we are root.
fn stand_in() -> Option<(u32, u32)> {
    Uid::effective()
        .is_root()
        .then(|| match User::from_name("nobody") {
            Ok(Some(user)) => (user.uid.as_raw(), user.gid.as_raw()),
            _ => (USUAL_NOBODY, USUAL_NOBODY),
        })
}

/// A command that runs as the server's user, out of reach of the terminal's Ctrl-C and of the
/// caller's `PG*` variables.
pub(crate) fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"PG") {
            command.env_remove(name);
        }
    }
    command
        .env("LC_ALL", "C")
        .current_dir("/")
        .stdin(Stdio::null())
        .process_group(0);
    if let Some((user, group)) = stand_in() {
        command.uid(user).gid(group);
    }
    command
}

/// Runs a command to its end and returns what it printed.
pub(crate) fn run(command: &mut Command) -> Result<String, Error> {
    let program = Path::new(command.get_program()).to_owned();
    let output = command.output().map_err(failed_to("run", &program))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        if let Some(library) = missing_library(&said) {
            return Err(Error::MissingLibrary(library.to_owned()));
        }
        let (program, status, said) = (program.display(), output.status, said.trim());
        return Err(Error::Failed(format!(
            "{program} failed ({status}): {said}"
        )));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The library that the loader of glibc or of musl says it could not find.
fn missing_library(said: &str) -> Option<&str> {
    let (_, rest) = (said.split_once("error while loading shared libraries: "))
        .or_else(|| said.split_once("Error loading shared library "))?;
    rest.split(':').next()
}

/// Whether the server's user may enter a directory.
pub(crate) fn can_reach(dir: &Path) -> bool {
    stand_in().is_none() || run(command("/bin/sh").args(["-c", "cd \"$0\""]).arg(dir)).is_ok()
}

/// Makes the server's user the owner of a path.
pub(crate) fn hand_over(path: &Path) -> Result<(), Error> {
    let Some((user, group)) = stand_in() else {
        return Ok(());
    };
    std::os::unix::fs::lchown(path, Some(user), Some(group))
        .map_err(failed_to("change the owner of", path))
}
