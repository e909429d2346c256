//! The clients that have sent MONITOR. Their lines go through the outbox, so a unit that is rolled
//! back shows nothing.

use std::sync::Arc;

use super::client::Client;
use super::outbox::{Outbox, OutboxMark};
use crate::clock::Nanos;
use crate::commands::{Args, Spec};
use crate::resp::words;

/// Past this much text for one unit, the monitors are closed and the unit goes on.
const MAX_UNIT_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Monitors {
    clients: Vec<Arc<Client>>,
    unit_bytes: usize,
}

pub struct MonitorLine<'a> {
    pub time: Nanos,
    pub db: usize,
    /// The client's address, or `lua`.
    pub source: &'a str,
    pub spec: &'a Spec,
    pub args: &'a [&'a [u8]],
    pub has_failed: bool,
}

impl Monitors {
    #[inline]
    pub fn any(&self) -> bool {
        !self.clients.is_empty()
    }

    pub fn add(&mut self, client: &Arc<Client>) {
        if !std::mem::replace(&mut client.profile.lock().is_monitor, true) {
            self.clients.push(client.clone());
        }
    }

    pub(super) fn remove(&mut self, client: &Client) {
        if std::mem::take(&mut client.profile.lock().is_monitor) {
            self.clients.retain(|monitor| monitor.id != client.id);
        }
    }

    /// Puts a line in the outbox, ahead of all that was added since `place`.
    pub fn show(&mut self, line: MonitorLine<'_>, place: OutboxMark, outbox: &mut Outbox) {
        let MonitorLine { time, db, source, spec, args, has_failed } = line;
        if outbox.is_empty() {
            self.unit_bytes = 0;
        }
        if self.unit_bytes + args.iter().map(|arg| arg.len()).sum::<usize>() > MAX_UNIT_BYTES {
            tracing::warn!("Closing the monitors: one unit's commands are too large to show");
            self.clients.drain(..).for_each(|client| client.close());
            return;
        }
        let micros = time / 1000;
        let mut text = format!("+{}.{:06} [{db} {source}]", micros / 1_000_000, micros % 1_000_000);
        args.iter().for_each(|arg| text.extend([" ", &words::quote(arg)]));
        text.push_str("\r\n");
        self.unit_bytes += text.len();
        let may_see =
            |client: &&Arc<Client>| client.user().rules().may_see(spec, Args(args), has_failed);
        outbox.insert(place, text.into(), self.clients.iter().filter(may_see).cloned().collect());
    }
}
