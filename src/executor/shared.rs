//! What every thread can reach without the executor's lock.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;

use super::busy::ScriptControl;
use super::shutdown::{Shutdown, ShutdownControl};
use crate::clients::Registry;
use crate::clients::users::Users;
use crate::clock::Clock;
use crate::commit::Watermark;
use crate::config::{Config, ShutdownOptions};
use crate::tls::Tls;

pub struct Shared {
    /// A copy of the executor's settings.
    pub config: RwLock<Config>,
    pub clock: Clock,
    pub watermark: Arc<Watermark>,
    pub clients: Registry,
    pub scripts: ScriptControl,
    pub shutdown: ShutdownControl,
    pub tls: Tls,
}

impl Shared {
    pub(super) fn new(config: Config, users: Users, clock: Clock, hand_off_sockets: fn()) -> Self {
        let watermark = Arc::<Watermark>::default();
        Self {
            config: RwLock::new(config),
            clients: Registry::new(Arc::new(users), watermark.clone(), clock.clone()),
            scripts: ScriptControl::new(hand_off_sockets),
            shutdown: ShutdownControl::default(),
            tls: Tls::default(),
            clock,
            watermark,
        }
    }

    /// Makes the server stop. The first call counts.
    pub fn stop(&self, how: Shutdown) {
        self.scripts.shut_down();
        self.shutdown.decided.send_modify(|decided| _ = decided.get_or_insert(how));
    }

    /// Makes the server stop, unless that would lose data because the last snapshot fails.
    pub fn stop_once_saved(&self, how: Shutdown) {
        let awaits_log = how != Shutdown::NoSave && self.shutdown.is_log_starting.load(Relaxed);
        if !awaits_log && !how.depends_on_snapshot(&self.config.read()) {
            return self.stop(how);
        }
        self.shutdown.proposed.lock().get_or_insert(how);
        self.watermark.attention.notify_one();
    }

    /// Stops as SHUTDOWN with these options does.
    pub fn shut_down(&self, options: ShutdownOptions) {
        let how = match options {
            _ if options.contains(ShutdownOptions::SAVE) => Shutdown::Save,
            _ if options.contains(ShutdownOptions::NOSAVE) => Shutdown::NoSave,
            _ => Shutdown::AsConfigured,
        };
        self.shutdown.skip_replicas(options.contains(ShutdownOptions::NOW));
        if options.contains(ShutdownOptions::FORCE) {
            self.stop(how)
        } else {
            self.stop_once_saved(how)
        }
    }

    /// Waits until a slow script holds up [`Self::stop_once_saved`], and then stops regardless.
    pub async fn stop_if_held_up(&self) {
        let proposed = || *self.shutdown.proposed.lock();
        self.scripts.until(|busy| busy.and(proposed()).is_some()).await;
        self.stop(proposed().unwrap_or(Shutdown::AsConfigured));
    }
}
