//! Certificates, keys and rustls's configurations, for the server and the tools. It opens no socket.

mod certificate;
mod ciphers;
mod contexts;
mod errors;
mod files;
mod key_exchange;
mod sessions;
mod trust;

pub use certificate::Certificate;
pub use contexts::{Contexts, ToolOptions, server_name};
pub use errors::explain;
pub use key_exchange::ServerConfigs;

use std::sync::Arc;

use parking_lot::RwLock;
use rustix::process::{Resource, getrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::config::TlsSettings;

const MAX_HANDSHAKES: u64 = 512;
const MAX_HANDSHAKE_THREADS: usize = 8;

/// Held for as long as a client's handshake takes.
pub type HandshakeSlot = OwnedSemaphorePermit;

/// A server's TLS, as every thread sees it.
pub struct Tls {
    contexts: RwLock<Arc<Contexts>>,
    /// A permit for each client whose handshake is under way.
    handshakes: Arc<Semaphore>,
    /// A permit for each thread that is computing a handshake. One core is left to the executor.
    pub handshake_threads: Semaphore,
}

impl Default for Tls {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            contexts: RwLock::default(),
            handshakes: Arc::new(Semaphore::new(max_handshakes() as usize)),
            handshake_threads: Semaphore::new((cores / 2).clamp(1, MAX_HANDSHAKE_THREADS)),
        }
    }
}

impl Tls {
    /// What a new connection uses. Those that are open keep what they began with.
    pub fn contexts(&self) -> Arc<Contexts> {
        self.contexts.read().clone()
    }

    /// Waits until fewer than [`max_handshakes`] are under way.
    pub async fn wait_for_handshake_slot(&self) -> HandshakeSlot {
        self.handshakes.clone().acquire_owned().await.expect("it is never closed")
    }

    pub fn has_handshake_slot(&self) -> bool {
        self.handshakes.available_permits() > 0
    }

    pub fn install(&self, contexts: Contexts) {
        contexts.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        *self.contexts.write() = Arc::new(contexts);
    }

    /// Reads the files again. After an error, which is logged, the old certificates stay in use.
    pub fn reload(&self, settings: &TlsSettings) {
        match Contexts::load(settings) {
            Ok(contexts) if contexts.is_off() => self.install(contexts),
            Ok(contexts) => {
                self.install(contexts);
                tracing::info!("Reloaded the TLS certificates");
            }
            Err(error) => tracing::warn!("Keeping the old TLS certificates: {error}"),
        }
    }
}

/// How many handshakes may be under way. Each holds a file descriptor that `maxclients` does not count.
pub fn max_handshakes() -> u64 {
    (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 8).clamp(1, MAX_HANDSHAKES)
}
