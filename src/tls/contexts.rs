//! Turns settings, or a tool's flags, into rustls's configurations.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, SupportedKxGroup, ring};
use rustls::pki_types::{ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ALL_VERSIONS, ClientConfig, ServerConfig};

use super::certificate::Certificate;
use super::files::Source;
use super::key_exchange::{ALL_CURVES, FAST_CURVES, ServerConfigs};
use super::trust::{Authorities, Check, Verifier};
use super::{ciphers, sessions};
use crate::config::{AuthClients, TlsSettings};

const MAX_CHAIN_LEN: usize = 8;
const UNSUPPORTED_KEY: &str =
    "its key must be RSA of 2048 to 4096 bits, ECDSA on the curve P-256 or P-384, or Ed25519";

/// All that a server's TLS connections are made from. The default has TLS off.
#[derive(Default)]
pub struct Contexts {
    /// There is one if there is a `tls-port`.
    pub server: Option<ServerConfigs>,
    /// There is one with `tls-replication yes`.
    pub links: Option<Arc<ClientConfig>>,
    /// When the first of the server's own certificates expires, in Unix seconds.
    pub expires_at: Option<u64>,
    /// What an operator should hear of, although the server can run.
    pub warnings: Vec<String>,
}

impl Contexts {
    /// Reads and checks every file. As in Redis, nothing is looked at while TLS is off.
    pub fn load(settings: &TlsSettings) -> Result<Self, String> {
        let mut contexts = Self::default();
        if settings.port == 0 && !settings.replication {
            return Ok(contexts);
        }
        let source = |setting, path: &Option<PathBuf>| {
            path.as_ref().map(|path| Source { setting, path: settings.base.join(path) })
        };
        let provider = provider(settings, &mut contexts.warnings)?;
        let authorities = authorities(
            source("tls-ca-cert-file", &settings.ca_cert_file),
            source("tls-ca-cert-dir", &settings.ca_cert_dir),
        )?;
        if authorities.is_empty()
            && (settings.replication || settings.auth_clients != AuthClients::No)
        {
            let need = if settings.replication { "tls-replication" } else { "tls-auth-clients" };
            return Err(format!(
                "tls-ca-cert-file or tls-ca-cert-dir must give a CA's certificate, unless {need} is no"
            ));
        }
        let own = source("tls-cert-file", &settings.cert_file)
            .zip(source("tls-key-file", &settings.key_file))
            .map(|(chain, key)| (chain, key, &settings.key_file_pass, "tls-key-file-pass"));
        let as_client = source("tls-client-cert-file", &settings.client_cert_file)
            .zip(source("tls-client-key-file", &settings.client_key_file))
            .map(|(chain, key)| {
                (chain, key, &settings.client_key_file_pass, "tls-client-key-file-pass")
            });
        if own.is_none() && (settings.port != 0 || settings.cert_file != settings.key_file) {
            return Err("tls-cert-file and tls-key-file must both be given".into());
        }
        if as_client.is_none() && settings.client_cert_file != settings.client_key_file {
            let warning =
                "tls-client-cert-file and tls-client-key-file are not used until both are given";
            contexts.warnings.push(warning.into());
        }
        let [own, as_client] = [own, as_client].map(|files| {
            let Some((chain, key, passphrase, passphrase_setting)) = files else { return Ok(None) };
            let identity = identity(&chain, &key, (passphrase, passphrase_setting), &authorities)?;
            contexts.note_dates(&chain, &identity);
            Ok::<_, String>(Some(identity))
        });
        let (own, as_client) = (own?, as_client?);
        let verifier = |is_optional| {
            let algorithms = provider.signature_verification_algorithms;
            Verifier {
                authorities: authorities.clone(),
                algorithms,
                check: Check::Chain,
                is_optional,
            }
        };
        if let Some(own) = own.clone().filter(|_| settings.port != 0) {
            let verifier = verifier(settings.auth_clients == AuthClients::Optional);
            contexts.server = Some(server_configs(settings, &provider, verifier, own)?);
        }
        if settings.replication {
            contexts.links = Some(client_config(&provider, verifier(false), as_client.or(own))?);
        }
        Ok(contexts)
    }

    pub fn is_off(&self) -> bool {
        self.server.is_none() && self.links.is_none()
    }

    /// Redis too starts with a certificate that is out of date, and leaves it to clients to refuse it.
    fn note_dates(&mut self, source: &Source, identity: &CertifiedKey) {
        let Some(leaf) = Certificate::parse(&identity.cert[0]) else { return };
        let end = leaf.not_after.as_secs();
        self.expires_at = Some(self.expires_at.map_or(end, |other| other.min(end)));
        if UnixTime::now() > leaf.not_after {
            self.warnings.push(source.fault("the certificate has expired"));
        } else if UnixTime::now() < leaf.not_before {
            self.warnings.push(source.fault("the certificate is not valid yet"));
        }
    }
}

/// How a tool connects to a `rediss://` URL. The names are those of its flags.
#[derive(Clone, Default)]
pub struct ToolOptions {
    pub cacert: Option<PathBuf>,
    pub cacertdir: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    /// `None` if the key is in `cert`.
    pub key: Option<PathBuf>,
    pub passphrase: Vec<u8>,
    pub sni: Option<String>,
    pub insecure: bool,
}

impl ToolOptions {
    /// The environment variable that gives [`Self::passphrase`], since anyone can read a command line.
    pub const PASSPHRASE_VARIABLE: &str = "TIDELOCK_KEY_PASS";

    pub fn load(&self) -> Result<Arc<ClientConfig>, String> {
        let source =
            |setting, path: &Option<PathBuf>| path.clone().map(|path| Source { setting, path });
        let (file, folder) =
            (source("--cacert", &self.cacert), source("--cacertdir", &self.cacertdir));
        let (check, authorities) = if self.insecure {
            (Check::Nothing, Arc::default())
        } else if file.is_some() || folder.is_some() {
            (Check::NameIfListed, authorities(file, folder)?)
        } else {
            // A public CA signs anyone's certificate, so only the name tells who the server is.
            (Check::Name, Authorities::new(rustls_native_certs::load_native_certs().certs).into())
        };
        let key = source("--key", &self.key).or(source("--cert", &self.cert));
        let passphrase = (&self.passphrase[..], Self::PASSPHRASE_VARIABLE);
        let identity = source("--cert", &self.cert)
            .zip(key)
            .map(|(chain, key)| identity(&chain, &key, passphrase, &authorities));
        let provider = provider(&TlsSettings::default(), &mut Vec::new())?;
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier { authorities, algorithms, check, is_optional: false };
        client_config(&provider, verifier, identity.transpose()?)
    }
}

/// A host's name or address, as rustls wants it.
pub fn server_name(host: &str) -> io::Result<ServerName<'static>> {
    let without_zone = host.split('%').next().unwrap_or(host);
    ServerName::try_from(without_zone.to_owned()).map_err(io::Error::other)
}

fn provider(
    settings: &TlsSettings,
    warnings: &mut Vec<String>,
) -> Result<Arc<CryptoProvider>, String> {
    #[expect(deprecated, reason = "the other provider needs cmake to build")]
    let ring = ring::default_provider();
    let cipher_suites = ciphers::select(settings, warnings)?;
    Ok(Arc::new(CryptoProvider { cipher_suites, kx_groups: ALL_CURVES.to_vec(), ..ring }))
}

fn authorities(file: Option<Source>, folder: Option<Source>) -> Result<Arc<Authorities>, String> {
    let mut certificates = file.map_or(Ok(Vec::new()), |file| file.certificates())?;
    certificates.extend(folder.map_or(Ok(Vec::new()), |it| it.certificates_in_folder())?);
    Ok(Arc::new(Authorities::new(certificates)))
}

/// A chain with its key. `passphrase` comes with the name of the setting that gives it.
fn identity(
    chain: &Source,
    key: &Source,
    passphrase: (&[u8], &str),
    authorities: &Authorities,
) -> Result<Arc<CertifiedKey>, String> {
    let mut certificates = chain.certificates()?;
    let public_key = Certificate::parse(&certificates[0]).and_then(|leaf| leaf.public_key());
    let public_key = public_key.ok_or_else(|| chain.fault("its certificate is malformed"))?;
    let signer = ring::sign::any_supported_type(&key.private_key(passphrase.0, passphrase.1)?)
        .map_err(|_| key.fault(UNSUPPORTED_KEY))?;
    if signer.public_key().is_none_or(|own| *own != *public_key) {
        let path = chain.path.display();
        return Err(key.fault(format!("it is not the key of the first certificate in {path}")));
    }
    // As OpenSSL does, a lone certificate is sent with the intermediates that the CA files have.
    if certificates.len() == 1 {
        let first = authorities.intermediate_above(&certificates[0]);
        let above = std::iter::successors(first, |below| authorities.intermediate_above(below));
        certificates.extend(above.take(MAX_CHAIN_LEN).cloned());
    }
    Ok(Arc::new(CertifiedKey::new(certificates, signer)))
}

fn server_configs(
    settings: &TlsSettings,
    provider: &Arc<CryptoProvider>,
    verifier: Verifier,
    identity: Arc<CertifiedKey>,
) -> Result<ServerConfigs, String> {
    let algorithm = identity.key.algorithm();
    if !provider.cipher_suites.iter().any(|suite| suite.usable_for_signature_algorithm(algorithm)) {
        return Err(format!("tls-ciphers: it selects no cipher for an {algorithm:?} key"));
    }
    let (verifier, identity) = (Arc::new(verifier), Arc::new(SingleCertAndKey::from(identity)));
    let with_curves = |curves: &[&'static dyn SupportedKxGroup]| {
        let provider = CryptoProvider { kx_groups: curves.to_vec(), ..(**provider).clone() };
        let builder = ServerConfig::builder_with_provider(Arc::new(provider))
            .with_protocol_versions(ALL_VERSIONS)?;
        let builder = match settings.auth_clients {
            AuthClients::No => builder.with_no_client_auth(),
            _ => builder.with_client_cert_verifier(verifier.clone()),
        };
        let mut config = builder.with_cert_resolver(identity.clone());
        config.ignore_client_order = settings.prefer_server_ciphers;
        Ok(config)
    };
    let explained = |error: rustls::Error| error.to_string();
    let mut all = with_curves(ALL_CURVES).map_err(explained)?;
    let mut fast = with_curves(FAST_CURVES).map_err(explained)?;
    sessions::configure([&mut all, &mut fast], settings).map_err(explained)?;
    Ok(ServerConfigs { with_all_curves: Arc::new(all), with_fast_curves: Arc::new(fast) })
}

fn client_config(
    provider: &Arc<CryptoProvider>,
    verifier: Verifier,
    identity: Option<Arc<CertifiedKey>>,
) -> Result<Arc<ClientConfig>, String> {
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(ALL_VERSIONS)
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match identity {
        Some(it) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(it))),
        None => builder.with_no_client_auth(),
    };
    // rustls files sessions by host alone, and servers that share a host do not share sessions.
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config))
}
