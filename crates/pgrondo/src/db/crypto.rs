//! The cryptography behind TLS: ring's, and the curve P-521, which ring lacks and libpq has.
//!
//! aws-lc-rs has both, but takes far longer to build.

use std::sync::{Arc, LazyLock};

use p521::ecdh::EphemeralSecret;
use p521::ecdsa::signature::Signer as _;
use p521::ecdsa::signature::hazmat::PrehashVerifier;
use p521::ecdsa::{DerSignature, Signature, VerifyingKey};
use p521::elliptic_curve::Generate;
use p521::pkcs8::DecodePrivateKey;
use p521::{PublicKey, Sec1Point, SecretKey};
use rustls::crypto::{
    ActiveKeyExchange, CryptoProvider, SharedSecret, SupportedKxGroup, WebPkiSupportedAlgorithms,
};
use rustls::pki_types::{
    AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm, alg_id,
};
use rustls::sign::{Signer, SigningKey};
use rustls::{Error, NamedGroup, PeerMisbehaved, SignatureAlgorithm, SignatureScheme};
use sha2::{Digest, Sha256, Sha384, Sha512};

const SCHEME: SignatureScheme = SignatureScheme::ECDSA_NISTP521_SHA512;

/// The first is the one that TLS 1.3 uses. Certificates may be signed with any.
static SIGNATURES: &[&dyn SignatureVerificationAlgorithm] = &[
    &Ecdsa(alg_id::ECDSA_SHA512, |text| Sha512::digest(text).to_vec()),
    &Ecdsa(alg_id::ECDSA_SHA384, |text| Sha384::digest(text).to_vec()),
    &Ecdsa(alg_id::ECDSA_SHA256, |text| Sha256::digest(text).to_vec()),
];

pub(super) static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    // rustls frowns on ring for lacking post-quantum key exchange.
    #[allow(deprecated)]
    let mut provider = rustls::crypto::ring::default_provider();
    let rings = provider.signature_verification_algorithms;
    let mut mapping = rings.mapping.to_vec();
    for (scheme, algorithms) in &mut mapping {
        // In TLS 1.2 a scheme names only the hash, and the key may be on any curve.
        match scheme {
            SignatureScheme::ECDSA_NISTP384_SHA384 => {
                *algorithms = [algorithms, &SIGNATURES[1..2]].concat().leak();
            }
            SignatureScheme::ECDSA_NISTP256_SHA256 => {
                *algorithms = [algorithms, &SIGNATURES[2..]].concat().leak();
            }
            _ => {}
        }
    }
    mapping.push((SCHEME, &SIGNATURES[..1]));
    provider.signature_verification_algorithms = WebPkiSupportedAlgorithms {
        all: [rings.all, SIGNATURES].concat().leak(),
        mapping: mapping.leak(),
    };
    provider.kx_groups.push(&Curve);
    Arc::new(provider)
});

/// Makes it the default for the program's other uses of TLS, unless that is chosen already.
pub fn install_cryptography() {
    let _ = CryptoProvider::clone(&PROVIDER).install_default();
}

/// A client's private key.
pub(super) fn signing_key(key: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, Error> {
    let der = key.secret_der();
    match (SecretKey::from_pkcs8_der(der).ok()).or_else(|| SecretKey::from_sec1_der(der).ok()) {
        Some(secret) => Ok(Arc::new(Key(secret.into()))),
        None => PROVIDER.key_provider.load_private_key(key),
    }
}

/// A kind of signature, and its hash.
#[derive(Debug)]
struct Ecdsa(AlgorithmIdentifier, fn(&[u8]) -> Vec<u8>);

impl SignatureVerificationAlgorithm for Ecdsa {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let signature = Signature::from_der(signature).map_err(|_| InvalidSignature)?;
        let key = VerifyingKey::from_sec1_bytes(key).map_err(|_| InvalidSignature)?;
        key.verify_prehash(&self.1(message), &signature)
            .map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_P521
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.0
    }
}

#[derive(Debug, Clone)]
struct Key(p521::ecdsa::SigningKey);

impl SigningKey for Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        (offered.contains(&SCHEME)).then(|| Box::new(self.clone()) as _)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let signature: DerSignature = self.0.sign(message);
        Ok(signature.as_bytes().to_vec())
    }

    fn scheme(&self) -> SignatureScheme {
        SCHEME
    }
}

#[derive(Debug)]
struct Curve;

impl SupportedKxGroup for Curve {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let secret = EphemeralSecret::try_generate().map_err(|_| Error::FailedToGetRandomBytes)?;
        let public = Sec1Point::from(secret.public_key());
        Ok(Box::new(Exchange { secret, public }))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}

struct Exchange {
    secret: EphemeralSecret,
    public: Sec1Point,
}

impl ActiveKeyExchange for Exchange {
    fn complete(self: Box<Self>, peer: &[u8]) -> Result<SharedSecret, Error> {
        let peer = PublicKey::from_sec1_bytes(peer).map_err(|_| PeerMisbehaved::InvalidKeyShare)?;
        Ok((&self.secret.diffie_hellman(&peer).raw_secret_bytes()[..]).into())
    }

    fn pub_key(&self) -> &[u8] {
        self.public.as_bytes()
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}
