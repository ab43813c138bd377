//! The options of the dashboard, and their checks.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use pgrondo_web::{Settings, Token};

use crate::exit::wrong_call;

const DEFAULT_ADDRESS: &str = "127.0.0.1:8470";
const TOKEN_VARIABLE: &str = "PGRONDO_TOKEN";

#[derive(Default, clap::Args)]
pub struct Options {
    /// HOST:PORT, or a port on loopback. Any other address needs a token [default: 127.0.0.1:8470]
    #[arg(long, value_name = "ADDR", env = "PGRONDO_LISTEN")]
    listen: Option<String>,

    /// A file with the secret that visitors must give [default: $PGRONDO_TOKEN]
    #[arg(long, value_name = "PATH")]
    token_file: Option<PathBuf>,

    /// A host name to answer to, besides localhost and IP addresses (repeatable)
    #[arg(
        long,
        value_name = "NAME",
        env = "PGRONDO_ALLOW_HOST",
        value_delimiter = ','
    )]
    allow_host: Vec<String>,

    /// Refuse every change, in the pages and in the API
    #[arg(long)]
    read_only: bool,

    /// Serve under this path, such as /admin/jobs
    #[arg(long, value_name = "PATH")]
    prefix: Option<String>,

    /// How often open pages update, at most [default: 2s]
    #[arg(long, value_name = "DURATION", value_parser = pgrondo::duration::parse)]
    refresh: Option<Duration>,
}

impl Options {
    pub fn listening(address: Option<&str>) -> Self {
        Self {
            listen: address.map(str::to_owned),
            ..Self::default()
        }
    }

    pub fn check(&self) -> Result<Settings> {
        let address = address(self.listen.as_deref().unwrap_or(DEFAULT_ADDRESS))?;
        let token = self.token()?;
        if token.is_none() && !address.ip().to_canonical().is_loopback() {
            return Err(wrong_call(format!(
                "{address} is not a loopback address, so a token is needed\n\
                 hint: set {TOKEN_VARIABLE} or pass --token-file; `openssl rand -hex 24` makes one"
            )));
        }
        let refresh = self.refresh.unwrap_or(Duration::from_secs(2));
        if !(Duration::from_millis(100)..=Duration::from_secs(3600)).contains(&refresh) {
            return Err(wrong_call("--refresh must be from 100ms to 1h"));
        }
        Ok(Settings {
            address,
            token,
            hosts: self
                .allow_host
                .iter()
                .map(|name| host(name))
                .collect::<Result<_>>()?,
            read_only: self.read_only,
            prefix: prefix(self.prefix.as_deref().unwrap_or_default())?,
            refresh,
        })
    }

    fn token(&self) -> Result<Option<Token>> {
        let secret = match &self.token_file {
            Some(path) => Some(
                std::fs::read_to_string(path)
                    .with_context(|| format!("cannot read the token from {}", path.display()))?,
            ),
            None => {
                std::env::var_os(TOKEN_VARIABLE).map(|text| text.to_string_lossy().into_owned())
            }
        };
        secret
            .map(|secret| Token::new(secret.trim()).map_err(|cause| wrong_call(cause.to_string())))
            .transpose()
    }
}

fn address(text: &str) -> Result<SocketAddr> {
    if let Ok(port) = text.trim_start_matches(':').parse::<u16>() {
        return Ok(([127, 0, 0, 1], port).into());
    }
    let found = text
        .to_socket_addrs()
        .ok()
        .and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| {
        wrong_call(format!(
            "{text:?} is not an address; write it like {DEFAULT_ADDRESS}"
        ))
    })
}

fn host(name: &str) -> Result<String> {
    if name.is_empty()
        || !name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    {
        return Err(wrong_call(format!(
            "--allow-host takes a bare name such as jobs.example.com, not {name:?}"
        )));
    }
    Ok(name.trim_end_matches('.').to_ascii_lowercase())
}

fn prefix(path: &str) -> Result<String> {
    let segments: Vec<_> = path
        .split('/')
        .filter(|segment| !segment.is_empty())
        .collect();
    let is_plain = |segment: &&str| {
        !segment.starts_with('.')
            && segment
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-._~".contains(c))
    };
    if !segments.iter().all(is_plain) {
        return Err(wrong_call(format!(
            "--prefix takes a path of letters, digits and dashes, such as /admin/jobs, not {path:?}"
        )));
    }
    Ok(segments
        .iter()
        .map(|segment| format!("/{segment}"))
        .collect())
}
