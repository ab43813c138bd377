//! libpq's TLS parameters, as a rustls configuration. Files are read for every new connection, so
//! certificates can be renewed while a worker runs.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once, OnceLock};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, SupportedProtocolVersion};
use tokio_postgres::config::SslNegotiation;
use tokio_postgres_rustls::MakeRustlsConnect;
use webpki::{CertRevocationList, OwnedCertRevocationList};

use super::certificate::{Trust, Verifier};
use super::conninfo::{Parameters, choice};
use super::crypto::{self, PROVIDER};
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
    revocation_file: Option<File>,
    revocation_dir: Option<PathBuf>,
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
            revocation_file: file("sslcrl", ".postgresql/root.crl")
                .filter(|file| file.was_named || !given.contains_key("sslcrldir")),
            revocation_dir: given.get("sslcrldir").map(PathBuf::from),
            certificate_file: file("sslcert", ".postgresql/postgresql.crt")
                .filter(|_| send_certificate != Some(false)),
            key_file: file("sslkey", ".postgresql/postgresql.key"),
            send_host_name: choice(given, "sslsni", &[("0", false), ("1", true)])?.unwrap_or(true),
            versions: versions(given)?,
        })
    }

    pub(super) fn connector(&self) -> Result<MakeRustlsConnect> {
        let trust = self.trust()?;
        let verifier = Verifier {
            revoked: (trust.as_ref()).map_or(Ok(Vec::new()), |_| self.revocation_lists())?,
            trust,
            check_name: self.mode == Mode::VerifyFull,
            algorithms: PROVIDER.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(Arc::clone(&PROVIDER))
            .with_protocol_versions(&self.versions)
            .map_err(|cause| Error::invalid(format!("no TLS version can be used: {cause}")))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match in_use(&self.certificate_file) {
            Some(path) => {
                let key = crypto::signing_key(self.read_key()?)
                    .map_err(|cause| Error::invalid(format!("sslkey cannot be used: {cause}")))?;
                let pair = CertifiedKey::new(read_certificates("sslcert", path)?, key);
                // Any other error says that rustls cannot read the certificate, as with one of
                // version 1. That is for the server to judge.
                if pair.keys_match() == Err(rustls::InconsistentKeys::KeyMismatch.into()) {
                    return Err(Error::invalid("sslkey is not the key of sslcert"));
                }
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(pair)))
            }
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
            let load = || Arc::new(Trust::new(&rustls_native_certs::load_native_certs().certs));
            return Ok(Some(Arc::clone(SYSTEM.get_or_init(load))));
        }
        match in_use(&self.root_file) {
            Some(path) => Ok(Some(Arc::new(Trust::new(&read_certificates(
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

    fn revocation_lists(&self) -> Result<Vec<CertRevocationList<'static>>> {
        let mut paths = Vec::from_iter(in_use(&self.revocation_file).map(Path::to_owned));
        if let Some(dir) = &self.revocation_dir {
            // `openssl rehash` names the lists HASH.r0, HASH.r1 and so on.
            let is_list = |path: &PathBuf| {
                let ending = path.extension().and_then(|ending| ending.to_str());
                ending.is_some_and(|ending| {
                    (ending.strip_prefix('r')).is_some_and(|nth| nth.parse::<u8>().is_ok())
                })
            };
            let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
            paths.extend(entries.map(|entry| entry.path()).filter(is_list));
            if paths.is_empty() {
                let fault = format!("sslcrldir {} holds no revocation list", dir.display());
                return Err(Error::invalid(fault).with_hint("run `openssl rehash` on it"));
            }
        }
        let lists: Result<Vec<_>> = paths.iter().map(|path| read_revocations(path)).collect();
        Ok(lists?.into_iter().flatten().collect())
    }

    fn read_key(&self) -> Result<PrivateKeyDer<'static>> {
        let path = in_use(&self.key_file)
            .ok_or_else(|| Error::invalid("there is a client certificate, but no sslkey"))?;
        let bytes = read("sslkey", path)?;
        warn_if_exposed(path);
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

/// libpq refuses such a key. A refusal would not make it secret again, and would stop workers
/// that run today.
fn warn_if_exposed(key: &Path) {
    static ONCE: Once = Once::new();
    let open_to_others = |file: std::fs::Metadata| match file.uid() {
        0 => file.mode() & 0o037 != 0,
        _ => file.mode() & 0o077 != 0,
    };
    if key.metadata().is_ok_and(open_to_others) {
        ONCE.call_once(|| {
            log!(
                WARN,
                "other users can access sslkey {}; give it mode 600",
                key.display()
            )
        });
    }
}

fn read_revocations(path: &Path) -> Result<Vec<CertRevocationList<'static>>> {
    let bytes = read("sslcrl", path)?;
    CertificateRevocationListDer::pem_slice_iter(&bytes)
        .map(|list| Some(OwnedCertRevocationList::from_der(&list.ok()?).ok()?.into()))
        .collect::<Option<Vec<_>>>()
        .filter(|lists| !lists.is_empty())
        .ok_or_else(|| {
            let path = path.display();
            Error::invalid(format!(
                "sslcrl {path} holds no PEM revocation list of version 2"
            ))
        })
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
