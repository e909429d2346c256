//! The flags with which a tool reaches a `rediss://` URL. They have redis-cli's names.

use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use crate::tls::ToolOptions;
use crate::tools::Endpoint;

#[derive(clap::Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "For a rediss:// URL")]
pub struct TlsFlags {
    /// Trust the CAs in this file [default: the system's]
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Trust the CAs in this folder
    #[arg(long, value_name = "DIR")]
    cacertdir: Option<PathBuf>,
    /// The client certificate to show
    #[arg(long, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// Its private key, if that is in another file. TIDELOCK_KEY_PASS gives its passphrase
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// The name that the server's certificate has, if it is not the URL's host
    #[arg(long, value_name = "NAME")]
    sni: Option<String>,
    /// Accept any certificate from the server
    #[arg(long)]
    insecure: bool,
}

impl TlsFlags {
    /// Reads the only URL of a tool.
    pub fn endpoint(&self, url: &str) -> Result<Endpoint, String> {
        let endpoint = Endpoint::parse_with(url, &self.options());
        let endpoint = endpoint.map_err(|problem| format!("cannot use --url: {problem}"))?;
        self.check_used(std::slice::from_ref(&endpoint)).map(|()| endpoint)
    }

    pub fn options(&self) -> ToolOptions {
        let Self { cacert, cacertdir, cert, key, sni, insecure } = self.clone();
        let passphrase = std::env::var_os(ToolOptions::PASSPHRASE_VARIABLE);
        let passphrase = passphrase.unwrap_or_default().into_vec();
        ToolOptions { cacert, cacertdir, cert, key, passphrase, sni, insecure }
    }

    /// Someone who gives these flags does not expect a password to travel in the clear.
    pub fn check_used(&self, endpoints: &[Endpoint]) -> Result<(), String> {
        if *self == Self::default() || endpoints.iter().any(|endpoint| endpoint.tls.is_some()) {
            return Ok(());
        }
        Err("the flags for TLS need a --url whose scheme is rediss".into())
    }
}
