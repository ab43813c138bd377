//! libpq's TLS parameters, as a rustls configuration. Files are read for every new connection, so
//! certificates can be renewed while a worker runs.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, SupportedProtocolVersion};
use tokio_postgres::config::SslNegotiation;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::certificate::{Trust, Verifier};
use super::conninfo::{Parameters, choice};
use super::environment::Environment;
use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone)]
pub(super) struct Tls {
    pub(super) mode: Mode,
    pub(super) negotiation: SslNegotiation,
    system_roots: bool,
    root_file: Option<File>,
    certificate_file: Option<File>,
    key_file: Option<File>,
    send_host_name: bool,
    versions: Vec<&'static SupportedProtocolVersion>,
}

/// A file that was named, and so must exist, or one in `~/.postgresql` that counts if it does.
#[derive(Clone)]
struct File {
    path: PathBuf,
    was_named: bool,
}

impl Tls {
    pub(super) fn new(given: &Parameters, environment: Environment<'_>) -> Result<Self> {
        let modes = [
            ("disable", Mode::Disable),
            ("allow", Mode::Allow),
            ("prefer", Mode::Prefer),
            ("require", Mode::Require),
            ("verify-ca", Mode::VerifyCa),
            ("verify-full", Mode::VerifyFull),
        ];
        let system_roots = given
            .get("sslrootcert")
            .is_some_and(|value| value == "system");
        let default_mode = if system_roots {
            Mode::VerifyFull
        } else {
            Mode::Prefer
        };
        let mode = choice(given, "sslmode", &modes)?.unwrap_or(default_mode);
        if system_roots && mode != Mode::VerifyFull {
            return Err(Error::invalid(
                "sslrootcert=system needs sslmode=verify-full, since anyone can get a public certificate",
            ));
        }
        let negotiations = [
            ("postgres", SslNegotiation::Postgres),
            ("direct", SslNegotiation::Direct),
        ];
        let negotiation =
            choice(given, "sslnegotiation", &negotiations)?.unwrap_or(SslNegotiation::Postgres);
        if negotiation == SslNegotiation::Direct && mode < Mode::Require {
            return Err(Error::invalid(
                "sslnegotiation=direct needs sslmode=require or stronger",
            ));
        }
        let file = |name: &str, default: &str| match given.get(name) {
            Some(path) => Some(File {
                path: path.into(),
                was_named: true,
            }),
            None => Some(File {
                path: environment.in_home(default)?,
                was_named: false,
            }),
        };
        let send_certificate =
            choice(given, "sslcertmode", &[("disable", false), ("allow", true)])?;
        Ok(Self {
            mode,
            negotiation,
            system_roots,
            root_file: file("sslrootcert", ".postgresql/root.crt"),
            certificate_file: file("sslcert", ".postgresql/postgresql.crt")
                .filter(|_| send_certificate != Some(false)),
            key_file: file("sslkey", ".postgresql/postgresql.key"),
            send_host_name: choice(given, "sslsni", &[("0", false), ("1", true)])?.unwrap_or(true),
            versions: versions(given)?,
        })
    }

    pub(super) fn connector(&self) -> Result<MakeRustlsConnect> {
        // rustls frowns on ring for lacking post-quantum key exchange, but it builds far faster.
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = Verifier {
            trust: self.trust()?,
            check_name: self.mode == Mode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&self.versions)
            .map_err(|cause| Error::invalid(format!("no TLS version can be used: {cause}")))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match in_use(&self.certificate_file) {
            Some(path) => builder
                .with_client_auth_cert(read_certificates("sslcert", path)?, self.read_key()?)
                .map_err(|cause| {
                    Error::invalid(format!("sslcert and sslkey cannot be used: {cause}"))
                })?,
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = self.send_host_name;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }

    /// As in libpq, a root certificate that is there is checked against in every mode.
    fn trust(&self) -> Result<Option<Arc<Trust>>> {
        static SYSTEM: OnceLock<Arc<Trust>> = OnceLock::new();
        if self.system_roots {
            let load = || {
                Arc::new(Trust::public(
                    rustls_native_certs::load_native_certs().certs,
                ))
            };
            return Ok(Some(Arc::clone(SYSTEM.get_or_init(load))));
        }
        match in_use(&self.root_file) {
            Some(path) => Ok(Some(Arc::new(Trust::private(read_certificates(
                "sslrootcert",
                path,
            )?)))),
            None if self.mode < Mode::VerifyCa => Ok(None),
            None => Err(Error::invalid(
                "this sslmode verifies the server, but there is no root certificate",
            )
            .with_hint(
                "set sslrootcert to your provider's CA file, or to `system` for a public authority",
            )),
        }
    }

    fn read_key(&self) -> Result<PrivateKeyDer<'static>> {
        let path = in_use(&self.key_file)
            .ok_or_else(|| Error::invalid("there is a client certificate, but no sslkey"))?;
        let bytes = read("sslkey", path)?;
        PrivateKeyDer::from_pem_slice(&bytes)
            .or_else(|_| PrivateKeyDer::try_from(bytes))
            .map_err(|_| {
                Error::invalid(format!(
                    "sslkey {} holds no unencrypted private key",
                    path.display()
                ))
            })
    }
}

fn in_use(file: &Option<File>) -> Option<&Path> {
    file.as_ref()
        .filter(|file| file.was_named || file.path.exists())
        .map(|file| file.path.as_path())
}

fn read(parameter: &str, path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|cause| {
        Error::invalid(format!(
            "could not read {parameter} {}: {cause}",
            path.display()
        ))
    })
}

fn read_certificates(parameter: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(&read(parameter, path)?)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|certificates| !certificates.is_empty())
        .ok_or_else(|| {
            Error::invalid(format!(
                "{parameter} {} holds no PEM certificate",
                path.display()
            ))
        })
}

fn versions(given: &Parameters) -> Result<Vec<&'static SupportedProtocolVersion>> {
    let names = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let oldest = choice(given, "ssl_min_protocol_version", &names)?.unwrap_or(2);
    let newest = choice(given, "ssl_max_protocol_version", &names)?.unwrap_or(3);
    let known = [(2, &rustls::version::TLS12), (3, &rustls::version::TLS13)];
    Ok(known
        .into_iter()
        .filter(|(minor, _)| (oldest..=newest).contains(minor))
        .map(|(_, version)| version)
        .collect())
}
