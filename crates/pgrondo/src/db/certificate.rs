//! Checks a server's certificate as libpq does.
//!
//! webpki builds and verifies the chain, by the rules of the web. Database servers often have a
//! certificate that breaks those rules and that libpq accepts: one of version 1, one that calls
//! itself an authority, or one that has its name in the Common Name. So webpki is shown a
//! [`StandIn`] without those flaws, and the host's name is matched here.

use std::net::IpAddr;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, DnsName, InvalidSignature, ServerName,
    SignatureVerificationAlgorithm, TrustAnchor, UnixTime,
};
use rustls::{CertificateError, DigitallySignedStruct, Error, OtherError, SignatureScheme};
use webpki::{CertRevocationList, EndEntityCert, ExpirationPolicy, RevocationOptionsBuilder};
use x509_cert::der::asn1::Ia5String;
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{self, Decode, Encode};
use x509_cert::ext::AsExtension;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, KeyUsage, SubjectAltName};
use x509_cert::{Certificate, Version};

/// The authorities that a server's certificate must come from.
#[derive(Debug)]
pub(super) struct Trust {
    /// In parallel.
    roots: Vec<Certificate>,
    anchors: Vec<TrustAnchor<'static>>,
}

impl Trust {
    pub(super) fn new(roots: &[CertificateDer<'_>]) -> Self {
        let read = |root: &CertificateDer<'_>| {
            let anchor = webpki::anchor_from_trusted_cert(root).ok()?;
            Some((parse(root).ok()?, anchor.to_owned()))
        };
        let (roots, anchors) = roots.iter().filter_map(read).unzip();
        Self { roots, anchors }
    }

    /// What libpq asks of the issuers in a chain, and webpki does not.
    fn check_issuers(
        &self,
        path: &webpki::VerifiedPath<'_>,
        now: UnixTime,
    ) -> Result<(), webpki::Error> {
        let index = (self.anchors.iter()).position(|anchor| std::ptr::eq(anchor, path.anchor()));
        let root = &self.roots[index.ok_or(webpki::Error::UnknownIssuer)?];
        check_dates(root, now)?;
        let mut between = path.intermediate_certificates();
        if may_issue(root) && between.all(|one| parse(&one.der()).is_ok_and(|one| may_issue(&one)))
        {
            return Ok(());
        }
        Err(webpki::Error::EndEntityUsedAsCa)
    }
}

#[derive(Debug)]
pub(super) struct Verifier {
    /// With none, the link is encrypted but the server is not identified.
    pub(super) trust: Option<Arc<Trust>>,
    /// If there are any, every issuer in the chain needs a list that is in date.
    pub(super) revoked: Vec<CertRevocationList<'static>>,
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
        let may_be_revoked = !self.revoked.is_empty() && !is_self_issued(&certificate);
        if trust.roots.contains(&certificate) && !may_be_revoked {
            check_dates(&certificate, now)
        } else {
            self.check_chain(trust, &certificate, intermediates, now)
        }
        .map_err(objection)?;
        if self.check_name && !is_named(&certificate, &host.to_str()) {
            return Err(CertificateError::NotValidForName.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        presented: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let stand_in =
            StandIn::of(&parse(presented)?).map_err(|_| CertificateError::BadEncoding)?;
        rustls::crypto::verify_tls12_signature(message, &stand_in.der, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        presented: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let stand_in =
            StandIn::of(&parse(presented)?).map_err(|_| CertificateError::BadEncoding)?;
        rustls::crypto::verify_tls13_signature(message, &stand_in.der, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Verifier {
    fn check_chain(
        &self,
        trust: &Trust,
        certificate: &Certificate,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), webpki::Error> {
        let stand_in = StandIn::of(certificate).map_err(|_| webpki::Error::BadDer)?;
        let algorithms: Vec<_> = (self.algorithms.all.iter())
            .map(|algorithm| OverTheOriginal(*algorithm, &stand_in))
            .collect();
        let algorithms: Vec<_> = algorithms.iter().map(|one| one as _).collect();
        let lists: Vec<_> = self.revoked.iter().collect();
        let revocation = RevocationOptionsBuilder::new(&lists).ok();
        EndEntityCert::try_from(&stand_in.der)?
            .verify_for_usage(
                &algorithms,
                &trust.anchors,
                intermediates,
                now,
                webpki::KeyUsage::server_auth(),
                revocation.map(|lists| {
                    lists
                        .with_expiration_policy(ExpirationPolicy::Enforce)
                        .build()
                }),
                Some(&|path| trust.check_issuers(path, now)),
            )
            .map(drop)
    }
}

/// A server's certificate as the web would have it: of version 3, with no claim to be an
/// authority, and with its Common Name among its names if libpq would take it for one, so that an
/// issuer's name constraints apply to it. All else is the same, the signature included.
#[derive(Debug)]
struct StandIn {
    der: CertificateDer<'static>,
    body: Vec<u8>,
    original_body: Vec<u8>,
}

impl StandIn {
    fn of(original: &Certificate) -> der::Result<Self> {
        let mut names = other_names(original);
        if !(names.iter()).any(|name| matches!(name, GeneralName::DnsName(_)))
            && let Some(name) = common_name(original).filter(|name| looks_like_a_host(name))
        {
            names.push(GeneralName::DnsName(Ia5String::new(name)?));
        }
        let mut copy = original.clone();
        let body = &mut copy.tbs_certificate;
        let mut extensions = body.extensions.take().unwrap_or_default();
        extensions
            .retain(|one| ![BasicConstraints::OID, SubjectAltName::OID].contains(&one.extn_id));
        if !names.is_empty() {
            extensions.push(SubjectAltName(names).to_extension(&body.subject, &[])?);
        }
        body.version = Version::V3;
        body.extensions = Some(extensions).filter(|all| !all.is_empty());
        Ok(Self {
            body: body.to_der()?,
            der: copy.to_der()?.into(),
            original_body: original.tbs_certificate.to_der()?,
        })
    }
}

/// Checks a stand-in's signature over what the issuer really signed.
#[derive(Debug)]
struct OverTheOriginal<'a>(&'a dyn SignatureVerificationAlgorithm, &'a StandIn);

impl SignatureVerificationAlgorithm for OverTheOriginal<'_> {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let Self(algorithm, stand_in) = self;
        if message == stand_in.body {
            return algorithm.verify_signature(key, &stand_in.original_body, signature);
        }
        algorithm.verify_signature(key, message, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.0.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.0.signature_alg_id()
    }
}

/// libpq would raise those that have a name here too. The rest may be for a lack of ours.
fn objection(error: webpki::Error) -> CertificateError {
    match error {
        webpki::Error::UnknownIssuer => CertificateError::UnknownIssuer,
        webpki::Error::InvalidSignatureForPublicKey => CertificateError::BadSignature,
        webpki::Error::CertExpired { .. } => CertificateError::Expired,
        webpki::Error::CertNotValidYet { .. } => CertificateError::NotValidYet,
        webpki::Error::CertRevoked => CertificateError::Revoked,
        other => CertificateError::Other(OtherError(Arc::new(other))),
    }
}

fn parse(der: &CertificateDer<'_>) -> Result<Certificate, Error> {
    Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding.into())
}

fn is_self_issued(certificate: &Certificate) -> bool {
    certificate.tbs_certificate.subject == certificate.tbs_certificate.issuer
}

fn may_issue(certificate: &Certificate) -> bool {
    let body = &certificate.tbs_certificate;
    match (body.get::<BasicConstraints>(), body.get::<KeyUsage>()) {
        (Ok(Some((_, constraints))), Ok(usage)) => {
            constraints.ca && usage.is_none_or(|(_, usage)| usage.key_cert_sign())
        }
        (Ok(None), Ok(Some((_, usage)))) => usage.key_cert_sign(),
        _ => body.version == Version::V1 && is_self_issued(certificate),
    }
}

fn check_dates(certificate: &Certificate, time: UnixTime) -> Result<(), webpki::Error> {
    let validity = certificate.tbs_certificate.validity;
    let [not_before, not_after] = [validity.not_before, validity.not_after]
        .map(|date| UnixTime::since_unix_epoch(date.to_unix_duration()));
    if time < not_before {
        return Err(webpki::Error::CertNotValidYet { time, not_before });
    }
    if time > not_after {
        return Err(webpki::Error::CertExpired { time, not_after });
    }
    Ok(())
}

fn other_names(certificate: &Certificate) -> Vec<GeneralName> {
    let names = certificate.tbs_certificate.get::<SubjectAltName>();
    (names.ok().flatten()).map_or(Vec::new(), |(_, names)| names.0)
}

fn common_name(certificate: &Certificate) -> Option<&str> {
    let parts = certificate.tbs_certificate.subject.0.iter();
    let name = (parts.flat_map(|part| part.0.iter())).find(|field| field.oid == COMMON_NAME)?;
    str::from_utf8(name.value.value()).ok()
}

fn looks_like_a_host(name: &str) -> bool {
    name.contains('.') && DnsName::try_from(name.strip_prefix("*.").unwrap_or(name)).is_ok()
}

/// The Common Name counts unless the certificate has other names of the host's own type, which is
/// an address or a DNS name. Names that cannot be read count as such.
fn is_named(certificate: &Certificate, host: &str) -> bool {
    let address = host.parse().ok().map(|address| match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    });
    let mut has_that_type = certificate.tbs_certificate.get::<SubjectAltName>().is_err();
    for name in other_names(certificate) {
        match name {
            GeneralName::DnsName(name) if matches_host(name.as_str(), host) => return true,
            GeneralName::IpAddress(name) if address.as_deref() == Some(name.as_bytes()) => {
                return true;
            }
            GeneralName::DnsName(_) => has_that_type |= address.is_none(),
            GeneralName::IpAddress(_) => has_that_type |= address.is_some(),
            _ => {}
        }
    }
    !has_that_type && common_name(certificate).is_some_and(|name| matches_host(name, host))
}

/// A leading `*` stands for exactly one label.
fn matches_host(name: &str, host: &str) -> bool {
    match (name.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, hosts_domain))) => domain.eq_ignore_ascii_case(hosts_domain),
        _ => name.eq_ignore_ascii_case(host),
    }
}
