//! The `tls-*` settings.

use std::path::PathBuf;

use super::format::{Format, OneOf, Parsed};

/// Each field is named after its directive.
#[derive(Clone, Debug, PartialEq)]
pub struct TlsSettings {
    /// 0 for none.
    pub port: u16,
    pub replication: bool,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub key_file_pass: Vec<u8>,
    pub client_cert_file: Option<PathBuf>,
    pub client_key_file: Option<PathBuf>,
    pub client_key_file_pass: Vec<u8>,
    pub ca_cert_file: Option<PathBuf>,
    pub ca_cert_dir: Option<PathBuf>,
    pub auth_clients: AuthClients,
    /// Whether a client is logged in as the user that its certificate's common name names.
    pub auth_clients_user: bool,
    pub protocols: String,
    pub ciphers: String,
    pub ciphersuites: String,
    pub prefer_server_ciphers: bool,
    pub session_caching: bool,
    pub session_cache_size: usize,
    /// Seconds.
    pub session_cache_timeout: u32,
    /// Seconds; 0 for never.
    pub auto_reload_interval: u64,
    /// What the relative paths above count from. Empty for the working folder.
    pub base: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AuthClients {
    No,
    Yes,
    Optional,
}

pub(super) const AUTH_CLIENTS: OneOf<AuthClients> = OneOf(&[
    ("no", AuthClients::No),
    ("yes", AuthClients::Yes),
    ("optional", AuthClients::Optional),
]);

impl Default for TlsSettings {
    fn default() -> Self {
        Self {
            port: 0,
            replication: false,
            cert_file: None,
            key_file: None,
            key_file_pass: Vec::new(),
            client_cert_file: None,
            client_key_file: None,
            client_key_file_pass: Vec::new(),
            ca_cert_file: None,
            ca_cert_dir: None,
            auth_clients: AuthClients::Yes,
            auth_clients_user: false,
            protocols: String::new(),
            ciphers: String::new(),
            ciphersuites: String::new(),
            prefer_server_ciphers: false,
            session_caching: true,
            session_cache_size: 20 * 1024,
            session_cache_timeout: 300,
            auto_reload_interval: 0,
            base: PathBuf::new(),
        }
    }
}

/// Names of protocols or ciphers. What they select is worked out when TLS is set up.
pub struct NameList;

impl Format<String> for NameList {
    const MANY_WORDS: bool = true;

    fn parse(&self, text: &[u8], _: &String) -> Parsed<String> {
        let is_line = text.len() <= 8192 && text.iter().all(|byte| (b' '..=b'~').contains(byte));
        let line = is_line.then(|| String::from_utf8_lossy(text).into());
        line.ok_or("argument must be at most 8192 characters of ASCII".into())
    }

    fn show(&self, value: &String) -> Vec<u8> {
        value.clone().into()
    }
}
