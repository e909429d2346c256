//! Why a TLS connection failed, in an operator's words.

use std::io;

use rustls::{AlertDescription as Alert, CertificateError as Fault, Error};

/// `None` if the error is not one of TLS. "It" is the other side.
pub fn explain(error: &io::Error) -> Option<String> {
    let error = error.get_ref()?.downcast_ref::<Error>()?;
    let reason = match error {
        Error::InvalidMessage(_) => "it does not speak TLS",
        Error::NoCertificatesPresented => "it sent no certificate",
        Error::InvalidCertificate(Fault::UnknownIssuer | Fault::BadSignature) => {
            "its certificate is not signed by a trusted CA"
        }
        Error::InvalidCertificate(Fault::Expired) => {
            "its certificate, or that of its CA, has expired"
        }
        Error::InvalidCertificate(Fault::NotValidYet) => {
            "its certificate, or that of its CA, is not valid yet"
        }
        Error::InvalidCertificate(Fault::InvalidPurpose) => {
            "its certificate's extended key usage does not cover this end of a connection"
        }
        Error::InvalidCertificate(Fault::NotValidForNameContext { expected, .. }) => {
            let host = expected.to_str();
            return Some(format!("its certificate is not for {host} (--sni gives another name)"));
        }
        Error::InvalidCertificate(Fault::Other(other)) => {
            return Some(format!("its certificate cannot be used: {other}"));
        }
        Error::AlertReceived(Alert::CertificateRequired) => "it wants a client certificate",
        Error::AlertReceived(Alert::UnknownCA) => "it does not trust the CA of our certificate",
        Error::AlertReceived(Alert::CertificateExpired) => {
            "it says that our certificate has expired"
        }
        Error::AlertReceived(Alert::ProtocolVersion) => {
            "it has no version of TLS in common with us"
        }
        _ => return Some(error.to_string()),
    };
    Some(reason.into())
}
