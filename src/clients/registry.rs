//! The connected clients, and their traffic. Any thread can use it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use super::client::{Client, Endpoints, Role};
use super::memory_limit::ClientMemory;
use super::traffic::Traffic;
use super::users::Users;
use crate::clock::Clock;
use crate::commit::Watermark;
use crate::config::OutputLimit;
use crate::store::Millis;

pub struct Registry {
    pub traffic: Arc<Traffic>,
    pub memory: ClientMemory,
    pub users: Arc<Users>,
    by_id: Mutex<BTreeMap<u64, Arc<Client>>>,
    last_id: AtomicU64,
    watermark: Arc<Watermark>,
    clock: Clock,
}

impl Registry {
    pub fn new(users: Arc<Users>, watermark: Arc<Watermark>, clock: Clock) -> Self {
        let (traffic, memory, by_id, last_id) = Default::default();
        Self { traffic, memory, users, by_id, last_id, watermark, clock }
    }

    /// Lists a new client, unless `most` are connected already.
    pub fn add(&self, endpoints: Endpoints, most: usize) -> Option<Arc<Client>> {
        let mut clients = self.by_id.lock();
        if clients.len() >= most {
            return None;
        }
        let client = self.unlisted(self.last_id.fetch_add(1, Relaxed) + 1, endpoints);
        clients.insert(client.id, client.clone());
        Some(client)
    }

    /// The client as which the server runs units of its own. Its id is 0.
    pub fn internal_client(&self) -> Arc<Client> {
        self.unlisted(0, Endpoints::none())
    }

    fn unlisted(&self, id: u64, endpoints: Endpoints) -> Arc<Client> {
        Arc::new(Client::new(
            id,
            endpoints,
            self.users.clone(),
            self.traffic.clone(),
            self.watermark.clone(),
            self.clock.clone(),
        ))
    }

    pub fn remove(&self, id: u64) {
        self.by_id.lock().remove(&id).inspect(|client| self.memory.end(&client.memory));
    }

    /// Sets `maxmemory-clients`. Each connection then says what it holds.
    pub fn limit_memory(&self, limit: Option<usize>) {
        if self.memory.set_limit(limit) && limit.is_some() {
            self.by_id().values().for_each(|client| client.wake());
        }
    }

    /// Notes what a client holds, and closes the largest clients while all together hold too much.
    #[inline(never)]
    pub fn note_memory(&self, client: &Client, bytes: usize) {
        let is_exempt = client.profile.lock().no_evict;
        self.memory.set(&client.memory, if is_exempt { 0 } else { bytes });
        if !self.memory.is_over_limit() {
            return;
        }
        let clients = self.by_id();
        let ordinary = clients.values().filter(|client| client.profile.lock().role == Role::Client);
        for (client, bytes) in self.memory.evict(ordinary.map(|client| (client, &client.memory))) {
            tracing::warn!(
                client = client.id,
                bytes,
                "Closing a client, since all together passed maxmemory-clients"
            );
            client.close();
        }
    }

    pub fn by_id(&self) -> MutexGuard<'_, BTreeMap<u64, Arc<Client>>> {
        self.by_id.lock()
    }

    /// Closes the clients that have been silent since `time`, unless they wait or listen.
    pub fn close_idle_since(&self, time: Millis) {
        for client in self.by_id().values() {
            let profile = client.profile.lock();
            let is_listening = profile.is_waiting || profile.is_monitor || profile.is_subscriber();
            if profile.last_active < time && profile.role == Role::Client && !is_listening {
                client.close();
            }
        }
    }

    /// Applies the class `normal` of `client-output-buffer-limit`.
    pub fn close_slow_readers(&self, limit: OutputLimit) {
        for client in self.by_id().values() {
            let profile = client.profile.lock();
            if profile.role == Role::Client && !profile.is_monitor && !profile.is_subscriber() {
                client.enforce(limit);
            }
        }
    }

    /// Closes every client but the replicas and those that have sent SHUTDOWN.
    pub fn close_for_shutdown(&self) {
        for client in self.by_id().values() {
            let profile = client.profile.lock();
            if profile.role == Role::Client && !profile.awaits_shutdown {
                client.close();
            }
        }
    }
}
