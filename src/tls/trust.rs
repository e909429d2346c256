//! Which peers' certificates are accepted, as a server and as a client.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, ServerName,
    SignatureVerificationAlgorithm, TrustAnchor, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, SignatureScheme,
};
use webpki::{EndEntityCert, KeyUsage, VerifiedPath};

use super::certificate::{Certificate, Rewritten};

/// The certificates that a peer's chain must lead to.
#[derive(Debug, Default)]
pub struct Authorities {
    certificates: Vec<CertificateDer<'static>>,
    /// One for each of `certificates`.
    anchors: Vec<TrustAnchor<'static>>,
}

impl Authorities {
    /// Leaves out those that are malformed, as a system's bundle may have one.
    pub fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        let with_anchor = |der: CertificateDer<'static>| {
            let anchor = webpki::anchor_from_trusted_cert(&der).ok()?.to_owned();
            Certificate::parse(&der).is_some().then_some((der, anchor))
        };
        let (certificates, anchors) = certificates.into_iter().filter_map(with_anchor).unzip();
        Self { certificates, anchors }
    }

    pub fn is_empty(&self) -> bool {
        self.anchors.is_empty()
    }

    /// The intermediate authority that `der` names as its issuer, if that is one of these.
    pub fn intermediate_above(&self, der: &[u8]) -> Option<&CertificateDer<'static>> {
        let issuer = Certificate::parse(der)?.issuer();
        self.certificates.iter().find(|candidate| {
            Certificate::parse(candidate)
                .is_some_and(|it| it.subject() == issuer && !it.is_self_issued())
        })
    }

    /// webpki trusts an anchor whatever its certificate says. As in OpenSSL, it must also be in date,
    /// and must be an authority unless it is the peer's own certificate.
    fn check_anchor(
        &self,
        anchor: &TrustAnchor<'_>,
        leaf: &[u8],
        now: UnixTime,
    ) -> Result<(), webpki::Error> {
        let mut outcome = Err(webpki::Error::UnknownIssuer);
        for (der, _) in self.certificates.iter().zip(&self.anchors).filter(|it| it.1 == anchor) {
            let certificate = Certificate::parse(der).ok_or(webpki::Error::BadDer)?;
            let Certificate { not_before, not_after, .. } = certificate;
            if now > not_after {
                outcome = Err(webpki::Error::CertExpired { time: now, not_after });
            } else if now < not_before {
                outcome = Err(webpki::Error::CertNotValidYet { time: now, not_before });
            } else if certificate.is_authority() || **der == *leaf {
                return Ok(());
            }
        }
        outcome
    }
}

/// What a client asks of a server's certificate. A server asks for [`Self::Chain`] or nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Check {
    /// Any certificate will do.
    Nothing,
    /// It leads to an authority. This is all that Redis asks.
    Chain,
    /// And if it lists alternative names, the host is among them.
    NameIfListed,
    /// And it lists the host.
    Name,
}

#[derive(Debug)]
pub struct Verifier {
    pub authorities: Arc<Authorities>,
    pub algorithms: WebPkiSupportedAlgorithms,
    pub check: Check,
    /// Whether a client may come without a certificate.
    pub is_optional: bool,
}

impl Verifier {
    fn verify_chain(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        usage: KeyUsage,
        now: UnixTime,
    ) -> Result<(), Error> {
        let leaf = rewritten(der)?;
        let algorithms =
            self.algorithms.all.iter().map(|&inner| OverOriginal { inner, leaf: &leaf });
        let algorithms: Vec<_> = algorithms.collect();
        let algorithms: Vec<&dyn SignatureVerificationAlgorithm> =
            algorithms.iter().map(|algorithm| algorithm as _).collect();
        let (anchors, authorities) = (&self.authorities.anchors, &self.authorities);
        let check = |path: &VerifiedPath<'_>| authorities.check_anchor(path.anchor(), der, now);
        EndEntityCert::try_from(&leaf.der)
            .and_then(|it| {
                it.verify_for_usage(
                    &algorithms,
                    anchors,
                    intermediates,
                    now,
                    usage,
                    None,
                    Some(&check),
                )
                .map(drop)
            })
            .map_err(refusal)
    }
}

fn rewritten(der: &[u8]) -> Result<Rewritten, Error> {
    let leaf = Certificate::parse(der).and_then(|it| it.as_version_3_leaf());
    leaf.ok_or(CertificateError::BadEncoding.into())
}

/// It decides which alert the peer gets.
fn refusal(error: webpki::Error) -> Error {
    use webpki::Error::*;
    Error::InvalidCertificate(match error {
        CertExpired { .. } | InvalidCertValidity => CertificateError::Expired,
        CertNotValidYet { .. } => CertificateError::NotValidYet,
        UnknownIssuer => CertificateError::UnknownIssuer,
        InvalidSignatureForPublicKey => CertificateError::BadSignature,
        RequiredEkuNotFoundContext(_) => CertificateError::InvalidPurpose,
        UnsupportedSignatureAlgorithmContext(_)
        | UnsupportedSignatureAlgorithmForPublicKeyContext(_) => {
            let reason: Box<dyn std::error::Error + Send + Sync> =
                "it is signed with an algorithm that is not supported, such as SHA-1".into();
            CertificateError::Other(OtherError(reason.into()))
        }
        other => CertificateError::Other(OtherError(Arc::new(other))),
    })
}

/// Checks the signature of a rewritten certificate against the bytes that were really signed.
#[derive(Debug)]
struct OverOriginal<'a> {
    inner: &'static dyn SignatureVerificationAlgorithm,
    leaf: &'a Rewritten,
}

impl SignatureVerificationAlgorithm for OverOriginal<'_> {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let is_leaf = message == self.leaf.signed_part;
        let signed = if is_leaf { &self.leaf.original_signed_part } else { message };
        self.inner.verify_signature(key, signed, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.inner.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.inner.signature_alg_id()
    }
}

/// The methods by which a peer proves that it holds its key. rustls declares them in both traits.
macro_rules! verify_handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            der: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12_signature(message, &rewritten(der)?.der, signature, &self.algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            der: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, &rewritten(der)?.der, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ClientCertVerifier for Verifier {
    fn client_auth_mandatory(&self) -> bool {
        !self.is_optional
    }

    /// With no hint, a client sends whichever certificate it has.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify_chain(der, intermediates, KeyUsage::client_auth(), now)?;
        Ok(ClientCertVerified::assertion())
    }

    verify_handshake_signatures!();
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.check != Check::Nothing {
            self.verify_chain(der, intermediates, KeyUsage::server_auth(), now)?;
        }
        let lists_names = || Certificate::parse(der).is_none_or(|it| it.has_alternative_names());
        if self.check == Check::Name || self.check == Check::NameIfListed && lists_names() {
            let leaf = rewritten(der)?.der;
            rustls::client::verify_server_name(&ParsedCertificate::try_from(&leaf)?, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    verify_handshake_signatures!();
}
