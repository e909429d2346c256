//! Lets a client resume a session, and so skip the costly part of a handshake.
//!
//! Nearly all clients take a ticket, which holds the session and costs the server no memory. The
//! cache is for clients of TLS 1.2. Either way a session is stored with the time at which it ends.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use rustls::ServerConfig;
use rustls::crypto::ring::Ticketer;
use rustls::server::{
    NoServerSessionStorage, ProducesTickets, ServerSessionMemoryCache, StoresServerSessions,
};

use crate::config::TlsSettings;

/// The cache reserves room for all its entries at once.
const MAX_CACHED: usize = 100_000;
/// What OpenSSL makes of a timeout of 0.
const DEFAULT_SECONDS: u32 = 2 * 3600;

/// The configurations share their sessions.
pub fn configure(
    configs: [&mut ServerConfig; 2],
    settings: &TlsSettings,
) -> Result<(), rustls::Error> {
    if !settings.session_caching {
        for config in configs {
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.send_tls13_tickets = 0;
        }
        return Ok(());
    }
    let tickets = Ticketer::new()?;
    let seconds = Some(settings.session_cache_timeout).filter(|&seconds| seconds > 0);
    let size = Some(settings.session_cache_size).filter(|&size| size > 0);
    let sessions = Arc::new(Sessions {
        started: Instant::now(),
        seconds: seconds.unwrap_or(DEFAULT_SECONDS).min(tickets.lifetime()),
        tickets,
        cache: OnceLock::new(),
        cache_size: size.unwrap_or(MAX_CACHED).min(MAX_CACHED),
    });
    for config in configs {
        (config.ticketer, config.session_storage) = (sessions.clone(), sessions.clone());
    }
    Ok(())
}

#[derive(Debug)]
struct Sessions {
    started: Instant,
    seconds: u32,
    tickets: Arc<dyn ProducesTickets>,
    cache: OnceLock<Arc<ServerSessionMemoryCache>>,
    cache_size: usize,
}

impl Sessions {
    fn with_end(&self, session: &[u8]) -> Vec<u8> {
        let end = self.started.elapsed().as_secs() + u64::from(self.seconds);
        [&end.to_le_bytes(), session].concat()
    }

    fn unless_ended(&self, stored: Vec<u8>) -> Option<Vec<u8>> {
        let (end, session) = stored.split_first_chunk()?;
        (self.started.elapsed().as_secs() <= u64::from_le_bytes(*end)).then(|| session.into())
    }
}

impl ProducesTickets for Sessions {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        self.seconds
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        self.tickets.encrypt(&self.with_end(session))
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        self.unless_ended(self.tickets.decrypt(ticket)?)
    }
}

impl StoresServerSessions for Sessions {
    fn put(&self, id: Vec<u8>, session: Vec<u8>) -> bool {
        // It keeps one entry fewer than it is given room for.
        let cache = self.cache.get_or_init(|| ServerSessionMemoryCache::new(self.cache_size + 1));
        cache.put(id, self.with_end(&session))
    }

    fn get(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.unless_ended(self.cache.get()?.get(id)?)
    }

    fn take(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.unless_ended(self.cache.get()?.take(id)?)
    }

    fn can_cache(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_session_ends_after_its_timeout() {
        let (started, tickets, cache) = (Instant::now(), Ticketer::new().unwrap(), OnceLock::new());
        let mut sessions = Sessions { started, seconds: 5, tickets, cache, cache_size: 1 };
        let ticket = sessions.encrypt(b"session").unwrap();
        sessions.put(b"id".into(), b"session".into());
        assert_eq!(sessions.decrypt(&ticket).unwrap(), b"session");
        assert_eq!(sessions.get(b"id").unwrap(), b"session");
        sessions.started -= Duration::from_secs(10);
        assert_eq!((sessions.decrypt(&ticket), sessions.get(b"id")), (None, None));
    }
}
