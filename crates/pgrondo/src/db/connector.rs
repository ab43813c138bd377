//! Opens sessions: tries each host and address in turn, each under its own deadline.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};

use rustls::{AlertDescription, CertificateError};
use tokio_postgres::NoTls;
use tokio_postgres::config::SslMode;

use super::cancel::Route;
use super::config::{Config, Endpoint, Wanted};
use super::session::{Notifications, Session};
use super::tls::Mode;
use crate::duration;
use crate::error::{Error, ErrorKind, Result};
use crate::schema::Schema;

/// Undoes defaults of the database or the role that were meant for the application's own queries.
/// The user's `options` follow these, and so override them.
const USUAL_SETTINGS: &str =
    "-c statement_timeout=0 -c lock_timeout=0 -c DateStyle=ISO -c IntervalStyle=postgres";

/// These come last, since the queue's SQL is not correct without them.
const FIXED_SETTINGS: &str =
    r"-c standard_conforming_strings=on -c default_transaction_isolation=read\ committed";

/// The fourth column says whether this server process was started by our own start-up packet. A
/// transaction pooler starts its own, and drops a client's settings or repeats them with `SET`.
const PROBE: &str = "SELECT pg_catalog.current_setting('transaction_read_only') = 'on', \
                            pg_catalog.pg_is_in_recovery(), \
                            pg_catalog.current_setting('transaction_isolation') = 'read committed', \
                            EXISTS (SELECT FROM pg_catalog.pg_settings \
                                    WHERE name = 'default_transaction_isolation' AND source = 'client'), \
                            pg_catalog.current_setting('transaction_timeout', true) <> '0'";

/// This cannot be among [`USUAL_SETTINGS`], since a server older than version 17 would refuse it.
const NO_TRANSACTION_TIMEOUT: &str = "SELECT pg_catalog.set_config(name, '0', false) \
                                      FROM pg_catalog.pg_settings \
                                      WHERE name = 'transaction_timeout' AND source <> 'client'";

/// Begins the message of a handshake that libpq would have given up too.
const NOT_TRUSTED: &str = "TLS failed, as a certificate is not trusted";

/// Opens connections to one database. It belongs to no runtime, so any thread may use it.
#[derive(Debug)]
pub struct Connector {
    config: Config,
    schema: Schema,
    /// Set once a pooler has refused our start-up settings, so that we do not fill its log.
    settings_refused: AtomicBool,
    warned_of_plain_text: AtomicBool,
}

struct Opened {
    session: Session,
    notifications: Notifications,
    read_only: bool,
    standby: bool,
}

impl Connector {
    /// A connector whose sessions point their SQL at `schema`.
    pub fn new(config: Config, schema: Schema) -> Self {
        Self {
            config,
            schema,
            settings_refused: AtomicBool::new(false),
            warned_of_plain_text: AtomicBool::new(false),
        }
    }

    /// The schema that its sessions use.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// `user@host:port/database`, for logs.
    pub fn target(&self) -> String {
        self.config.to_string()
    }

    /// Opens a session outside any pool.
    pub async fn connect(&self) -> Result<Session> {
        Ok(self.listen().await?.0)
    }

    /// Opens a session and hands back the notifications that it receives. They queue without
    /// limit, so keep reading. The stream ends when the connection does.
    pub async fn listen(&self) -> Result<(Session, Notifications)> {
        // The handshake's future is large, and would otherwise swell that of every caller. Its type
        // is deep too: to prove it `Send` would take a user's handler past the recursion limit.
        let opened = futures_util::FutureExt::boxed(self.try_endpoints()).await?;
        Ok((opened.session, opened.notifications))
    }

    async fn try_endpoints(&self) -> Result<Opened> {
        let mut second_best = None;
        let mut failures = Vec::new();
        for endpoint in self.in_order(self.config.endpoints.iter().collect()) {
            match self.try_addresses(endpoint).await {
                Ok(opened) => match objection(self.config.wanted, &opened) {
                    None => return Ok(opened),
                    Some(_)
                        if matches!(
                            self.config.wanted,
                            Wanted::PreferStandby | Wanted::PreferReadWrite
                        ) =>
                    {
                        second_best.get_or_insert(opened);
                    }
                    Some(objection) => {
                        failures.push(Error::unavailable(objection).context(endpoint))
                    }
                },
                Err(error) if error.is_transient() => {
                    failures.push(self.advise(error).context(endpoint))
                }
                // As in libpq, a server that turns us down ends the search.
                Err(error) => {
                    let error = self
                        .advise(error)
                        .context(format!("could not connect to {endpoint}"));
                    return second_best.ok_or(error);
                }
            }
        }
        second_best.ok_or_else(|| summarize(failures))
    }

    fn in_order<T>(&self, mut choices: Vec<T>) -> Vec<T> {
        if self.config.shuffle {
            fastrand::shuffle(&mut choices);
        }
        choices
    }

    async fn try_addresses(&self, endpoint: &Endpoint) -> Result<Opened> {
        if endpoint.address.is_some() || endpoint.is_socket() {
            return self
                .in_time(self.try_modes(endpoint, endpoint.address))
                .await;
        }
        let resolve = async {
            let found = tokio::net::lookup_host((endpoint.host.as_str(), endpoint.port)).await;
            found.map_err(|cause| {
                Error::unavailable(format!("the host name was not found: {cause}"))
            })
        };
        let addresses = self
            .in_time(resolve)
            .await?
            .map(|address| address.ip())
            .collect();
        let mut failure = Error::unavailable("the host name has no address");
        for address in self.in_order(addresses) {
            match self.in_time(self.try_modes(endpoint, Some(address))).await {
                Err(error) if error.kind() == ErrorKind::Unavailable => failure = error,
                outcome => return outcome,
            }
        }
        Err(failure)
    }

    /// The driver's own timeout covers only the socket, not TLS or authentication.
    async fn in_time<T>(&self, attempt: impl Future<Output = Result<T>>) -> Result<T> {
        let Some(limit) = self.config.timeout else {
            return attempt.await;
        };
        let late = |_| {
            Error::unavailable(format!(
                "no answer within {} (connect_timeout)",
                duration::format(limit)
            ))
        };
        tokio::time::timeout(limit, attempt).await.map_err(late)?
    }

    /// `allow` and `prefer` try the other way when `pg_hba.conf` has no line for us, or a
    /// certificate is not trusted. TLS that fails for another reason might have worked in libpq, so
    /// that is no ground for going without it.
    async fn try_modes(&self, endpoint: &Endpoint, address: Option<IpAddr>) -> Result<Opened> {
        let (first, second) = match self.config.tls.mode {
            _ if endpoint.is_socket() => (SslMode::Disable, None),
            Mode::Disable => (SslMode::Disable, None),
            Mode::Allow => (SslMode::Disable, Some(SslMode::Require)),
            Mode::Prefer => (SslMode::Prefer, Some(SslMode::Disable)),
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => (SslMode::Require, None),
        };
        let error = match self.try_settings(endpoint, address, first).await {
            Ok(opened) => return Ok(opened),
            Err(error) => error,
        };
        let is_turned_away = |error: &Error| error.sqlstate() == Some("28000");
        let is_distrust = error.message().starts_with(NOT_TRUSTED);
        let Some(mode) = second.filter(|_| is_distrust || is_turned_away(&error)) else {
            return Err(error);
        };
        match self.try_settings(endpoint, address, mode).await {
            Ok(opened) => {
                if is_distrust && !self.warned_of_plain_text.swap(true, Ordering::Relaxed) {
                    log!(
                        WARN,
                        "the link to {endpoint} is not encrypted: {}",
                        error.message()
                    );
                }
                Ok(opened)
            }
            Err(later) if is_turned_away(&later) || later.message().contains("support TLS") => {
                Err(error)
            }
            Err(later) => Err(later),
        }
    }

    /// Settings travel in the start-up packet, because a `SET` behind a transaction pooler would
    /// stay on a server connection that other clients then get. Poolers may refuse that packet.
    async fn try_settings(
        &self,
        endpoint: &Endpoint,
        address: Option<IpAddr>,
        mode: SslMode,
    ) -> Result<Opened> {
        let mut driver = self.config.driver.clone();
        driver
            .host(&endpoint.host)
            .port(endpoint.port)
            .ssl_mode(mode);
        if let Some(address) = address {
            driver.hostaddr(address);
        }
        if let Some(password) = self.config.password_for(endpoint) {
            driver.password(password);
        }
        let users_options = self.config.options.as_deref();
        if !self.settings_refused.load(Ordering::Relaxed) {
            let mut driver = driver.clone();
            driver.options(format!(
                "{USUAL_SETTINGS} {} {FIXED_SETTINGS}",
                users_options.unwrap_or("")
            ));
            match self.open(driver, endpoint, address).await {
                Err(error) if refuses_settings(&error) => {
                    self.settings_refused.store(true, Ordering::Relaxed)
                }
                outcome => return outcome,
            }
        }
        if let Some(options) = users_options {
            driver.options(options);
        }
        self.open(driver, endpoint, address).await
    }

    async fn open(
        &self,
        mut driver: tokio_postgres::Config,
        endpoint: &Endpoint,
        address: Option<IpAddr>,
    ) -> Result<Opened> {
        let schema = self.schema.clone();
        let (mut session, notifications) =
            match address.map(|ip| SocketAddr::new(ip, endpoint.port)) {
                Some(address) if driver.get_ssl_mode() != SslMode::Disable => {
                    driver.ssl_negotiation(self.config.tls.negotiation);
                    let tls = self.config.tls.connector()?;
                    let connected = driver.connect(tls.clone()).await;
                    let route = Route::Tls(address, endpoint.host.clone(), tls);
                    Session::start(connected.map_err(handshake_error)?, schema, route)
                }
                address => {
                    let connected = driver.connect(NoTls).await;
                    let route =
                        address.map_or_else(|| Route::Socket(endpoint.socket_path()), Route::Plain);
                    Session::start(connected.map_err(handshake_error)?, schema, route)
                }
            };
        let facts = session.query_one(PROBE, &[]).await?;
        if !facts.try_get::<_, bool>(2)? {
            session.set_isolation_per_statement();
        }
        if facts.try_get(3)? {
            session.set_direct();
            if facts.try_get::<_, Option<bool>>(4)? == Some(true) {
                session.batch(NO_TRANSACTION_TIMEOUT).await?;
            }
        }
        Ok(Opened {
            session,
            notifications,
            read_only: facts.try_get(0)?,
            standby: facts.try_get(1)?,
        })
    }

    fn advise(&self, error: Error) -> Error {
        let says = |text| error.message().contains(text);
        let hint = match error.sqlstate() {
            Some("28P01") => {
                "check the user and the password; in a URL, write / ? % and @ as %2F %3F %25 and %40"
            }
            Some("28000") => "check the user's name, the sslmode, and the server's pg_hba.conf",
            Some("3D000") => {
                "check the database's name, or create it with createdb; pgrondo creates only its schema"
            }
            Some("53300") => {
                "close other connections, use a smaller pool, or raise max_connections"
            }
            Some(_) => return error,
            None if says("password missing") => {
                let message = format!(
                    "the server wants a password for the user {:?}",
                    self.config.user
                );
                return Error::new(ErrorKind::Authentication, message)
                    .with_hint("put it in the URL, in PGPASSWORD or in ~/.pgpass (with mode 600)");
            }
            None if says("channel binding") => {
                "channel_binding=require needs TLS and a SCRAM password"
            }
            None if says("does not support TLS") => {
                "turn on ssl in the server, or use sslmode=prefer"
            }
            None if says("peer certificate") => {
                "set sslrootcert to the CA that signed the server's certificate; \
                 with verify-full, the host must be a name on that certificate"
            }
            None if says("TLS failed:") => {
                "the server needs TLS 1.2 or 1.3, ECDHE, and a key that is RSA of 2048 bits or more, \
                 ECDSA or Ed25519; sslmode=disable connects without TLS"
            }
            None if error.kind() == ErrorKind::Unavailable => {
                "check the host and the port, and that PostgreSQL runs there; `pgrondo dev` starts a private one"
            }
            None => return error,
        };
        error.with_hint(hint)
    }
}

fn objection(wanted: Wanted, server: &Opened) -> Option<&'static str> {
    match wanted {
        Wanted::ReadWrite | Wanted::PreferReadWrite if server.read_only => {
            Some("the server is read-only")
        }
        Wanted::ReadOnly if !server.read_only => Some("the server is not read-only"),
        Wanted::Primary if server.standby => Some("the server is a standby"),
        Wanted::Standby | Wanted::PreferStandby if !server.standby => {
            Some("the server is not a standby")
        }
        _ => None,
    }
}

/// Poolers use 08P01 for all their errors, so the wording tells this one from an outage.
fn refuses_settings(error: &Error) -> bool {
    let message = error.message().to_lowercase();
    matches!(error.sqlstate(), Some("08P01" | "0A000"))
        && (message.contains("option") || message.contains("startup parameter"))
}

/// A handshake that TLS itself rejected will fail again, unlike one that the network broke.
fn handshake_error(error: tokio_postgres::Error) -> Error {
    let io_error =
        std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<std::io::Error>());
    let rejection = io_error.and_then(|cause| cause.get_ref()?.downcast_ref::<rustls::Error>());
    match (rejection, io_error) {
        (Some(rejection), _) if is_distrust(rejection) => Error::new(
            ErrorKind::Authentication,
            format!("{NOT_TRUSTED}: {rejection}"),
        ),
        (Some(rejection), _) => Error::new(
            ErrorKind::Authentication,
            format!("TLS failed: {rejection}"),
        ),
        (None, Some(cause)) if error.to_string().starts_with("error connecting") => {
            Error::unavailable(cause.to_string())
        }
        _ => match Error::from(error) {
            error if error.message().contains("does not support TLS") => {
                error.with_kind(ErrorKind::Authentication)
            }
            error => error,
        },
    }
}

fn is_distrust(rejection: &rustls::Error) -> bool {
    use AlertDescription::{BadCertificate, CertificateExpired, CertificateRevoked, UnknownCA};
    use CertificateError::{BadSignature, Expired, NotValidYet, Revoked, UnknownIssuer};
    matches!(
        rejection,
        rustls::Error::InvalidCertificate(
            BadSignature | Expired | NotValidYet | Revoked | UnknownIssuer
        ) | rustls::Error::AlertReceived(
            BadCertificate | CertificateExpired | CertificateRevoked | UnknownCA
        )
    )
}

fn summarize(mut failures: Vec<Error>) -> Error {
    let last = failures
        .pop()
        .unwrap_or_else(|| Error::unavailable("no host is given"));
    let earlier: String = failures
        .iter()
        .map(|failure| format!("{}; nor to ", failure.message()))
        .collect();
    last.with_message(|message| format!("could not connect to {earlier}{message}"))
}
