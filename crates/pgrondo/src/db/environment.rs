//! Fills in what a connection string leaves out: first from its service, then from `PG*`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::conninfo::{KEYWORDS, Parameters, keyword};
use crate::error::{Error, Result};

/// Looks up a variable. Tests bring their own, since a process has only one real environment.
#[derive(Clone, Copy)]
pub(super) struct Environment<'a>(pub(super) &'a dyn Fn(&str) -> Option<String>);

impl Environment<'_> {
    fn get(self, name: &str) -> Option<String> {
        self.0(name).filter(|value| !value.is_empty())
    }

    /// A path under the user's home directory.
    pub(super) fn in_home(self, path: &str) -> Option<PathBuf> {
        Some(Path::new(&self.get("HOME")?).join(path))
    }

    pub(super) fn complete(self, mut parameters: Parameters) -> Result<Parameters> {
        let service = parameters
            .get("service")
            .cloned()
            .or_else(|| self.get("PGSERVICE"));
        if let Some(service) = service.filter(|name| !name.is_empty()) {
            for (name, value) in self.service(&service)? {
                parameters.entry(name).or_insert(value);
            }
        }
        for (name, variable) in KEYWORDS {
            if let Some(value) = variable.and_then(|variable| self.get(variable)) {
                parameters.entry(name).or_insert(value);
            }
        }
        if (self.get("PGREQUIRESSL")).is_some_and(|value| value.starts_with('1')) {
            parameters.entry("sslmode").or_insert("require".to_owned());
        }
        // An empty value hides the variable, and then means the built-in default.
        parameters.retain(|_, value| !value.is_empty());
        Ok(parameters)
    }

    fn service(self, name: &str) -> Result<Parameters> {
        let personal = self
            .get("PGSERVICEFILE")
            .map(PathBuf::from)
            .or_else(|| self.in_home(".pg_service.conf"));
        let system_dir = self
            .get("PGSYSCONFDIR")
            .unwrap_or_else(|| "/etc/postgresql-common".to_owned());
        let files: Vec<_> = personal
            .into_iter()
            .chain([Path::new(&system_dir).join("pg_service.conf")])
            .collect();
        for file in &files {
            // To pass over a file that is there could lead to a laxer service of the same name.
            let bytes = match std::fs::read(file) {
                Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
                read => read.map_err(|cause| {
                    Error::invalid(format!("could not read {}: {cause}", file.display()))
                })?,
            };
            let text = String::from_utf8_lossy(&bytes);
            if let Some(parameters) =
                read_section(&text, name).map_err(|error| error.context(file.display()))?
            {
                return Ok(parameters);
            }
        }
        let places: Vec<_> = files
            .iter()
            .map(|file| file.display().to_string())
            .collect();
        Err(Error::invalid(format!(
            "the service {name:?} is not defined in {}",
            places.join(" or ")
        )))
    }
}

fn read_section(text: &str, name: &str) -> Result<Option<Parameters>> {
    let heading = format!("[{name}]");
    let mut lines = text.lines().map(str::trim).zip(1..);
    if !lines.any(|(line, _)| line == heading) {
        return Ok(None);
    }
    let mut parameters = Parameters::new();
    for (line, number) in lines.take_while(|(line, _)| !line.starts_with('[')) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (name, value) = line
            .split_once('=')
            .and_then(|(name, value)| {
                Some((keyword(name).filter(|name| *name != "service")?, value))
            })
            .ok_or_else(|| Error::invalid(format!("line {number} is not a known name=value")))?;
        parameters.entry(name).or_insert_with(|| value.to_owned());
    }
    Ok(Some(parameters))
}
