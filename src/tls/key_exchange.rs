//! Which curve a handshake's key exchange uses.
//!
//! A rustls server takes P-384 whenever a client allows it, as nearly all do. That is far more
//! work than X25519, and a further round trip for a client that sent no key for it. So P-384 is
//! offered only to the clients that put it before the other curves.

use std::sync::Arc;

use rustls::crypto::SupportedKxGroup;
use rustls::crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519};
use rustls::server::ClientHello;
use rustls::{NamedGroup, ServerConfig};

/// In the order in which the server's own links and the tools prefer them.
pub static ALL_CURVES: &[&dyn SupportedKxGroup] = &[X25519, SECP256R1, SECP384R1];
pub static FAST_CURVES: &[&dyn SupportedKxGroup] = &[X25519, SECP256R1];

/// Two configurations that differ only in their curves.
#[derive(Clone)]
pub struct ServerConfigs {
    pub(super) with_all_curves: Arc<ServerConfig>,
    pub(super) with_fast_curves: Arc<ServerConfig>,
}

impl ServerConfigs {
    pub fn for_client(&self, hello: &ClientHello<'_>) -> Arc<ServerConfig> {
        let is_supported = |name: &&NamedGroup| ALL_CURVES.iter().any(|it| it.name() == **name);
        match hello.named_groups().unwrap_or_default().iter().find(is_supported) {
            Some(NamedGroup::secp384r1) => self.with_all_curves.clone(),
            _ => self.with_fast_curves.clone(),
        }
    }
}
