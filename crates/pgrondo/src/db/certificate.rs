//! Checks a server's certificate as libpq does.
//!
//! rustls applies the rules of the web. Database servers often have certificates that break those
//! rules and that libpq accepts: self-signed ones that call themselves an authority, version 1
//! certificates, and ones whose only name is their Common Name.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::{BasicConstraints, SubjectAltName};
use x509_cert::{Certificate, Version};

/// The authorities that a server's certificate must come from.
#[derive(Debug)]
pub(super) struct Trust {
    store: RootCertStore,
    /// The user's own roots, for which the rules are libpq's. Public ones keep the web's rules.
    private: Vec<Certificate>,
}

impl Trust {
    pub(super) fn public(roots: Vec<CertificateDer<'static>>) -> Self {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots);
        Self {
            store,
            private: Vec::new(),
        }
    }

    pub(super) fn private(roots: Vec<CertificateDer<'static>>) -> Self {
        let private = roots.iter().filter_map(|root| parse(root).ok()).collect();
        Self {
            private,
            ..Self::public(roots)
        }
    }
}

#[derive(Debug)]
pub(super) struct Verifier {
    /// With none, the link is encrypted but the server is not identified.
    pub(super) trust: Option<Arc<Trust>>,
    pub(super) check_name: bool,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trust) = &self.trust else {
            return Ok(ServerCertVerified::assertion());
        };
        let certificate = parse(presented)?;
        if trust
            .private
            .iter()
            .any(|root| *root == certificate || self.issued_version_1(root, &certificate))
        {
            check_dates(&certificate, now)?;
        } else {
            let parsed = ParsedCertificate::try_from(presented)?;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &trust.store,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        if self.check_name {
            let has_other_names = !matches!(
                certificate.tbs_certificate.get::<SubjectAltName>(),
                Ok(None)
            );
            if has_other_names || trust.private.is_empty() {
                verify_server_name(&ParsedCertificate::try_from(presented)?, host)?;
            } else if !common_name_matches(&certificate, &host.to_str()) {
                return Err(CertificateError::NotValidForName.into());
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        presented: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let certificate = parse(presented)?;
        let mut schemes = self.algorithms.mapping.iter();
        let algorithms = schemes
            .find(|(scheme, _)| *scheme == signed.scheme)
            .map_or(&[][..], |(_, all)| all);
        if is_signed_by(&certificate, algorithms, message, signed.signature()) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        presented: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse(presented)?
            .tbs_certificate
            .subject_public_key_info
            .to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?;
        rustls::crypto::verify_tls13_signature_with_raw_key(
            message,
            &key.into(),
            signed,
            &self.algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Verifier {
    /// `openssl x509 -req` long made version 1 certificates, which rustls will not even parse.
    /// They have no extensions to check, and we accept them only straight from a root.
    fn issued_version_1(&self, root: &Certificate, certificate: &Certificate) -> bool {
        let (issuer, body) = (&root.tbs_certificate, &certificate.tbs_certificate);
        let is_authority = match issuer.get::<BasicConstraints>() {
            Ok(Some((_, constraints))) => constraints.ca,
            _ => issuer.version == Version::V1 && issuer.subject == issuer.issuer,
        };
        is_authority
            && body.version == Version::V1
            && body.issuer == issuer.subject
            && body.to_der().is_ok_and(|signed| {
                is_signed_by(
                    root,
                    self.algorithms.all,
                    &signed,
                    certificate.signature.raw_bytes(),
                )
            })
    }
}

fn parse(der: &CertificateDer<'_>) -> Result<Certificate, Error> {
    Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding.into())
}

fn is_signed_by(
    signer: &Certificate,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = &signer.tbs_certificate.subject_public_key_info;
    let key_type = key.algorithm.to_der().unwrap_or_default();
    algorithms
        .iter()
        .filter(|algorithm| key_type.ends_with(&algorithm.public_key_alg_id()))
        .any(|algorithm| {
            algorithm
                .verify_signature(key.subject_public_key.raw_bytes(), message, signature)
                .is_ok()
        })
}

fn check_dates(certificate: &Certificate, now: UnixTime) -> Result<(), CertificateError> {
    let validity = certificate.tbs_certificate.validity;
    if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
        return Err(CertificateError::NotValidYet);
    }
    if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
        return Err(CertificateError::Expired);
    }
    Ok(())
}

/// A leading `*` stands for exactly one label.
fn common_name_matches(certificate: &Certificate, host: &str) -> bool {
    let mut attributes = certificate
        .tbs_certificate
        .subject
        .0
        .iter()
        .flat_map(|part| part.0.iter());
    let Some(name) = attributes.find(|attribute| attribute.oid == COMMON_NAME) else {
        return false;
    };
    let name = name.value.value();
    match (name.strip_prefix(b"*."), host.split_once('.')) {
        (Some(domain), Some((_, hosts_domain))) => {
            domain.eq_ignore_ascii_case(hosts_domain.as_bytes())
        }
        _ => name.eq_ignore_ascii_case(host.as_bytes()),
    }
}
