//! How other commands find a running `pgrondo dev`.
//!
//! Each one keeps a file in the user's state directory and holds a lock on it. The lock ends with
//! the process, so a file that a kill left behind is never taken for a live server.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::exit::wrong_call;

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub url: String,
    pub schema: String,
    /// Where its data is.
    pub dir: PathBuf,
    /// Where it was started.
    pub project: PathBuf,
}

/// Keeps a record visible until it is dropped.
pub struct Published {
    path: PathBuf,
    _lock: File,
}

impl Record {
    pub fn publish(&self) -> Result<Published> {
        let dir = records_dir().context("there is no home directory")?;
        DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        // It gets its name only once it is locked and whole, or a reader would clear it away.
        let draft = dir.join(format!("{:016x}.new", fastrand::u64(..)));
        let file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&draft)?;
        file.lock()?;
        serde_json::to_writer(&file, self)?;
        let path = draft.with_extension("json");
        fs::rename(&draft, &path)?;
        Ok(Published { path, _lock: file })
    }
}

impl Drop for Published {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// The `pgrondo dev` that was started here or in the nearest directory above, else the only one.
pub fn find() -> Result<Option<Record>> {
    let entries = records_dir().and_then(|dir| fs::read_dir(dir).ok());
    let mut running: Vec<_> = entries
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| read_live(&entry.path()))
        .collect();
    let here = std::env::current_dir().unwrap_or_default();
    if let Some(nearest) = here
        .ancestors()
        .find(|dir| running.iter().any(|record| record.project == *dir))
    {
        running.retain(|record| record.project == nearest);
    }
    if running.len() > 1 {
        let dirs: Vec<_> = running
            .iter()
            .map(|record| record.dir.display().to_string())
            .collect();
        return Err(wrong_call(format!(
            "several `pgrondo dev` are running, with data in {}\nhint: choose one with --database-url",
            dirs.join(" and ")
        )));
    }
    Ok(running.pop())
}

fn read_live(path: &Path) -> Option<Record> {
    if path.extension()? != "json" {
        return None;
    }
    let file = File::open(path).ok()?;
    if file.try_lock_shared().is_ok() {
        let _ = fs::remove_file(path);
        return None;
    }
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

fn records_dir() -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_STATE_HOME").filter(|dir| !dir.is_empty());
    let state = chosen
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".local/state")))?;
    Some(state.join("pgrondo/dev"))
}
