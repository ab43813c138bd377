//! Fetches a build of PostgreSQL for machines that have none.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, thread};

use flate2::read::GzDecoder;
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::blocking::Client;
use reqwest::redirect::Policy;
use sha2::{Digest, Sha256};

use crate::error::{Error, failed_to};
use crate::installation::Installation;
use crate::random::{self, hex};

const RELEASES: &str = "https://github.com/theseus-rs/postgresql-binaries/releases/download";
const VERSION: &str = "17.10.0";
/// For the answer, and then for each piece of its body.
const PATIENCE: Duration = Duration::from_secs(30);
const MOST_REDIRECTS: usize = 10;

/// A build of PostgreSQL that is fetched once and kept in the user's cache.
#[derive(Debug, Clone)]
pub struct Download {
    url: String,
    cache: PathBuf,
    name: String,
}

impl Download {
    /// The build for this platform. `PGRONDO_PG_MIRROR` replaces the address of the releases,
    /// `PGRONDO_PG_VERSION` the version, and `PGRONDO_PG_CACHE` the directory that keeps it.
    pub fn from_env() -> Self {
        let version = variable("PGRONDO_PG_VERSION").unwrap_or_else(|| VERSION.to_owned());
        let releases = variable("PGRONDO_PG_MIRROR").unwrap_or_else(|| RELEASES.to_owned());
        let name = format!("postgresql-{version}-{}", platform());
        Self {
            url: format!("{}/{version}/{name}.tar.gz", releases.trim_end_matches('/')),
            cache: variable("PGRONDO_PG_CACHE").map_or_else(default_cache, PathBuf::from),
            name,
        }
    }

    /// The build, if it was fetched before and runs.
    pub fn cached(&self) -> Option<Installation> {
        Installation::at(self.cache.join(&self.name).join("bin")).ok()
    }

    /// Returns the cached build, or fetches it, checks its SHA-256 and unpacks it. On a terminal,
    /// progress is drawn on stderr.
    pub fn install(&self) -> Result<Installation, Error> {
        if let Some(installation) = self.cached() {
            return Ok(installation);
        }
        // The build gets its name only when it is whole and known to run.
        let draft = self.cache.join(format!("partial-{}", random::name::<8>()?));
        let home = self.cache.join(&self.name);
        fs::create_dir_all(&draft).map_err(failed_to("create", &self.cache))?;
        let outcome = self.fetch(&draft).and_then(|unpacked| {
            match fs::rename(&unpacked, &home) {
                // Another process may have won the race, which is as good.
                Err(cause) if self.cached().is_none() => Err(failed_to("create", &home)(cause)),
                _ => Installation::at(home.join("bin")),
            }
        });
        let _ = fs::remove_dir_all(&draft);
        outcome
    }

    /// Returns the archive's one directory, unpacked under `into`.
    fn fetch(&self, into: &Path) -> Result<PathBuf, Error> {
        tracing::info!("downloading {} to {}", self.name, self.cache.display());
        let published = self.get(".sha256", ProgressBar::hidden())?;
        let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}");
        let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
        let archive = self.get("", bar)?;

        let actual = hex(&Sha256::digest(&archive));
        if !String::from_utf8_lossy(&published)
            .split_whitespace()
            .any(|word| word.eq_ignore_ascii_case(&actual))
        {
            return Err(Error::Failed(format!(
                "the download of {} does not match its published checksum, and was removed",
                self.name
            )));
        }
        tracing::info!("the download matches its checksum, {actual}");
        let unpacked = tar::Archive::new(GzDecoder::new(&archive[..])).unpack(into);
        let entries = unpacked
            .and_then(|()| fs::read_dir(into))
            .map_err(failed_to("unpack the download in", into))?;
        let top = entries
            .flatten()
            .map(|entry| entry.path())
            .find(|path| path.is_dir());
        let top = top.unwrap_or_else(|| into.join(&self.name));
        Installation::at(top.join("bin"))?;
        Ok(top)
    }

    fn get(&self, suffix: &str, bar: ProgressBar) -> Result<Vec<u8>, Error> {
        let url = format!("{}{suffix}", self.url);
        // The blocking client refuses to run on a thread of the caller's async runtime.
        let body = thread::scope(|scope| scope.spawn(|| read_all(&url, &bar)).join());
        bar.finish_and_clear();
        body.expect("the download does not panic").map_err(|error| {
            let causes =
                std::iter::successors(Some(&*error as &dyn std::error::Error), |e| e.source());
            let causes: String = causes.map(|cause| format!(": {cause}")).collect();
            Error::Failed(format!(
                "could not download {}.tar.gz{suffix}{causes}",
                self.name
            ))
        })
    }
}

fn read_all(
    url: &str,
    bar: &ProgressBar,
) -> Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>> {
    let url = reqwest::Url::parse(url)?;
    if let ("file", Ok(path)) = (url.scheme(), url.to_file_path()) {
        return Ok(fs::read(path)?);
    }
    // This fails only if the program has chosen its cryptography already.
    // rustls frowns on ring for lacking post-quantum key exchange, but it builds far faster.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let redirects = Policy::custom(|attempt| match attempt.url().scheme() {
        "https" => Policy::limited(MOST_REDIRECTS).redirect(attempt),
        _ => attempt.error("it leads to an address without TLS"),
    });
    let client = Client::builder()
        .redirect(redirects)
        .timeout(PATIENCE)
        .build()?;
    let response = client.get(url).send()?.error_for_status()?;
    bar.set_length(response.content_length().unwrap_or(0));
    let mut body = Vec::new();
    bar.wrap_read(response).read_to_end(&mut body)?;
    Ok(body)
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn default_cache() -> PathBuf {
    // Root's home is closed to the user that runs the server.
    if nix::unistd::Uid::effective().is_root() {
        return "/var/cache/pgrondo".into();
    }
    let in_home = || env::home_dir().unwrap_or_default().join(".cache");
    variable("XDG_CACHE_HOME")
        .map_or_else(in_home, PathBuf::from)
        .join("pgrondo")
}

fn platform() -> String {
    let system = if cfg!(target_os = "macos") {
        "apple-darwin"
    } else if Path::new("/etc/alpine-release").exists() {
        "unknown-linux-musl"
    } else {
        "unknown-linux-gnu"
    };
    format!("{}-{system}", env::consts::ARCH)
}
