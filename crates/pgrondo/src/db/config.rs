//! Checked connection settings.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_postgres::config::ChannelBinding;

use super::conninfo::{self, Parameters, choice};
use super::environment::Environment;
use super::passfile;
use super::tls::Tls;
use crate::error::{Error, Result};

const DEFAULT_PORT: u16 = 5432;

/// Where builds of libpq look for the server's socket when no host is given.
const SOCKET_DIRS: &[&str] = &["/var/run/postgresql", "/run/postgresql", "/tmp"];

/// Parameters that promise a check or a mode that we lack. To ignore them would be unsafe.
const UNSUPPORTED: &[&str] = &[
    "replication",
    "require_auth",
    "requirepeer",
    "scram_client_key",
    "scram_server_key",
    "sslpassword",
];

/// Where and how to connect.
#[derive(Clone)]
pub struct Config {
    pub(super) endpoints: Vec<Endpoint>,
    pub(super) shuffle: bool,
    pub(super) wanted: Wanted,
    pub(super) tls: Tls,
    pub(super) options: Option<String>,
    /// For each address, from the first packet to the first answer.
    pub(super) timeout: Option<Duration>,
    /// The settings that are the same for every endpoint.
    pub(super) driver: tokio_postgres::Config,
    pub(super) user: String,
    pub(super) dbname: String,
    password: Option<String>,
    passfile: Option<PathBuf>,
}

/// One server of those that the settings list.
#[derive(Clone)]
pub(super) struct Endpoint {
    /// A name, an address, or the directory of a socket.
    pub(super) host: String,
    pub(super) address: Option<IpAddr>,
    pub(super) port: u16,
}

/// The kind of server to settle on: `target_session_attrs`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
    /// Our default. A queue is of little use on a standby, so one is the last resort.
    PreferReadWrite,
}

impl Config {
    /// Reads a URL or a `key=value` string, and fills it in from the environment.
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_with(text, &|name| match name {
            // A service often has no HOME. libpq then asks the system, and so finds its root file.
            "HOME" => std::env::home_dir()?.into_os_string().into_string().ok(),
            _ => std::env::var(name).ok(),
        })
    }

    /// Like [`Self::parse`], with other environment variables than the process's.
    pub fn parse_with(text: &str, variables: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        let environment = Environment(variables);
        let given = environment.complete(conninfo::parse(text)?)?;
        if let Some(name) = UNSUPPORTED.iter().find(|name| given.contains_key(*name)) {
            return Err(Error::invalid(format!(
                "the connection parameter {name} is not supported"
            )));
        }
        choice(&given, "gssencmode", &[("disable", ()), ("prefer", ())])?;

        let user = match given.get("user") {
            Some(user) => user.clone(),
            None => {
                whoami::username().map_err(|_| Error::invalid("no user is given; set PGUSER"))?
            }
        };
        let dbname = given.get("dbname").unwrap_or(&user).clone();
        let mut driver = driver_settings(&given)?;
        driver.user(&user).dbname(&dbname);
        let wanted = [
            ("any", Wanted::Any),
            ("read-write", Wanted::ReadWrite),
            ("read-only", Wanted::ReadOnly),
            ("primary", Wanted::Primary),
            ("standby", Wanted::Standby),
            ("prefer-standby", Wanted::PreferStandby),
        ];
        Ok(Self {
            endpoints: endpoints(&given)?,
            shuffle: choice(
                &given,
                "load_balance_hosts",
                &[("disable", false), ("random", true)],
            )?
            .unwrap_or(false),
            wanted: choice(&given, "target_session_attrs", &wanted)?
                .unwrap_or(Wanted::PreferReadWrite),
            tls: Tls::new(&given, environment)?,
            options: given.get("options").cloned(),
            timeout: positive(&given, "connect_timeout", 10)?
                .map(|seconds| Duration::from_secs(seconds.into())),
            driver,
            user,
            dbname,
            password: given.get("password").cloned(),
            passfile: given
                .get("passfile")
                .map(PathBuf::from)
                .or_else(|| environment.in_home(".pgpass")),
        })
    }

    pub(super) fn password_for(&self, endpoint: &Endpoint) -> Option<String> {
        self.password.clone().or_else(|| {
            let port = endpoint.port.to_string();
            let look_up = |host| {
                passfile::look_up(
                    self.passfile.as_ref()?,
                    [host, &port, &self.dbname, &self.user],
                )
            };
            let is_default_socket = SOCKET_DIRS.contains(&endpoint.host.as_str());
            is_default_socket
                .then(|| look_up("localhost"))
                .flatten()
                .or_else(|| look_up(&endpoint.host))
        })
    }
}

/// `user@host:port/database`, and never the password.
impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let endpoints: Vec<_> = self.endpoints.iter().map(Endpoint::to_string).collect();
        write!(f, "{}@{}/{}", self.user, endpoints.join(","), self.dbname)
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Config({self})")
    }
}

impl Endpoint {
    pub(super) fn is_socket(&self) -> bool {
        self.address.is_none() && self.host.starts_with('/')
    }

    pub(super) fn socket_path(&self) -> PathBuf {
        Path::new(&self.host).join(format!(".s.PGSQL.{}", self.port))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if self.is_socket() {
            self.socket_path().display().fmt(f)
        } else if host.contains(':') {
            write!(f, "[{host}]:{port}")
        } else {
            write!(f, "{host}:{port}")
        }
    }
}

fn driver_settings(given: &Parameters) -> Result<tokio_postgres::Config> {
    let mut driver = tokio_postgres::Config::new();
    let name = given
        .get("application_name")
        .or(given.get("fallback_application_name"));
    driver.application_name(name.map_or("pgrondo", String::as_str));
    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    driver.channel_binding(
        choice(given, "channel_binding", &bindings)?.unwrap_or(ChannelBinding::Prefer),
    );

    // The system's defaults would leave a dead peer unnoticed for two hours.
    driver.keepalives(positive(given, "keepalives", 1)?.is_some());
    if let Some(seconds) = positive(given, "keepalives_idle", 15)? {
        driver.keepalives_idle(Duration::from_secs(seconds.into()));
    }
    if let Some(seconds) = positive(given, "keepalives_interval", 5)? {
        driver.keepalives_interval(Duration::from_secs(seconds.into()));
    }
    if let Some(count) = positive(given, "keepalives_count", 3)? {
        driver.keepalives_retries(count);
    }
    if let Some(milliseconds) = positive(given, "tcp_user_timeout", 30_000)? {
        driver.tcp_user_timeout(Duration::from_millis(milliseconds.into()));
    }
    Ok(driver)
}

fn endpoints(given: &Parameters) -> Result<Vec<Endpoint>> {
    let list = |name| {
        given
            .get(name)
            .map_or(Vec::new(), |list| list.split(',').map(str::trim).collect())
    };
    let (hosts, addresses, ports): (Vec<&str>, _, _) =
        (list("host"), list("hostaddr"), list("port"));
    let count = hosts.len().max(addresses.len()).max(1);
    if !hosts.is_empty() && !addresses.is_empty() && hosts.len() != addresses.len() {
        return Err(Error::invalid(format!(
            "there are {} hosts, but {} in hostaddr",
            hosts.len(),
            addresses.len()
        )));
    }
    if ports.len() > 1 && ports.len() != count {
        return Err(Error::invalid(format!(
            "there are {} ports for {count} hosts",
            ports.len()
        )));
    }
    let endpoint = |index: usize| {
        let port = match ports.get(index).or(ports.first()) {
            None | Some(&"") => DEFAULT_PORT,
            Some(port) => port
                .parse()
                .ok()
                .filter(|port| *port != 0)
                .ok_or_else(|| Error::invalid("the port must be a number from 1 to 65535"))?,
        };
        let address: Option<IpAddr> = match addresses.get(index) {
            None | Some(&"") => None,
            Some(address) => Some(
                address
                    .parse()
                    .map_err(|_| Error::invalid("hostaddr must be an IP address"))?,
            ),
        };
        let host = match hosts.get(index) {
            None | Some(&"") => {
                address.map_or_else(|| default_host(port), |address| address.to_string())
            }
            Some(host) => (*host).to_owned(),
        };
        Ok(Endpoint {
            host,
            address,
            port,
        })
    };
    (0..count).map(endpoint).collect()
}

fn default_host(port: u16) -> String {
    let has_socket = |dir: &&str| Path::new(dir).join(format!(".s.PGSQL.{port}")).exists();
    SOCKET_DIRS
        .iter()
        .copied()
        .find(has_socket)
        .unwrap_or("localhost")
        .to_owned()
}

/// A whole number, where zero or less turns the thing off.
fn positive(given: &Parameters, name: &str, default: i32) -> Result<Option<u32>> {
    let number = given
        .get(name)
        .map_or(Ok(default), |value| value.trim().parse());
    let number = number.map_err(|_| Error::invalid(format!("{name} must be a whole number")))?;
    Ok((number > 0).then_some(number.unsigned_abs()))
}
