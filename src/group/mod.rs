//! A failover group: which member is the primary, and when its writes may be acknowledged.
//!
//! `protocol` has the rules, and [`Node`] applies them with timeouts. Neither does I/O. The sockets
//! are in `server::group` and `server::links`, and the executor carries out each [`Duty`].

mod duty;
mod entry;
mod etcd;
mod identity;
mod leadership;
mod marks;
mod messages;
#[cfg(test)]
mod model;
mod node;
mod operator;
mod policy;
mod position;
mod protocol;
mod report;
mod settings;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

pub use duty::{Access, Duty, Role};
pub use entry::Address;
pub use etcd::Etcd;
pub use identity::{forget_member, member_id};
pub use messages::{
    HeartbeatReply, MemberStatus, Status, Ticket, confirmation, parse_confirmation,
};
pub use node::Node;
pub use position::{Position, stream_id};
pub use protocol::MemberId;
pub use settings::Settings;

use crate::commit::{CommitNumber, Watermark, uptime_millis};

/// This server's [`Node`], for every thread. Its lock is never held during I/O, and is taken after
/// the executor's.
pub struct Group {
    node: Mutex<Node>,
    watermark: Arc<Watermark>,
    duty: watch::Sender<Duty>,
    has_etcd_request: Condvar,
}

impl Group {
    /// From here on, the watermark holds back whatever the group has not confirmed.
    pub fn new(id: MemberId, settings: Settings, watermark: Arc<Watermark>) -> Self {
        let node = Node::new(id, settings, uptime_millis());
        let duty = watch::Sender::new(duty::duty(&node));
        watermark.set_gate(duty::gate(&node, &duty.borrow()));
        Self { node: Mutex::new(node), watermark, duty, has_etcd_request: Condvar::new() }
    }

    /// Reads or changes the node, and puts what follows from that into effect.
    pub fn update<T>(&self, change: impl FnOnce(&mut Node) -> T) -> T {
        let mut node = self.node.lock();
        node.advance_to(uptime_millis());
        let outcome = change(&mut node);
        self.publish(&mut node);
        if std::mem::take(&mut node.wakes_etcd_thread) {
            self.has_etcd_request.notify_one();
        }
        outcome
    }

    pub fn inspect<T>(&self, look: impl FnOnce(&Node) -> T) -> T {
        look(&self.node.lock())
    }

    /// Tells what this member is to do, now and at each change.
    pub fn duty(&self) -> watch::Receiver<Duty> {
        self.duty.subscribe()
    }

    /// The data stands at `position`, and `commit` is its latest.
    pub fn note_position(&self, position: Position, commit: CommitNumber) {
        self.confirm_after(|node| node.note_position(position, commit));
    }

    /// The member on this replica's connection has stored the stream up to `offset`.
    pub fn note_stored(&self, ticket: Ticket, offset: u64) {
        let mut is_first = false;
        self.confirm_after(|node| is_first = node.note_stored(ticket, offset));
        if is_first {
            self.update(|node| node.wakes_etcd_thread = true);
        }
    }

    /// The primary has confirmed the stream up to `offset`.
    pub fn note_confirmed(&self, offset: u64) {
        self.confirm_after(|node| node.marks.confirm(offset, node.running_time));
    }

    /// A cheaper [`Self::update`] for the path that every write takes. It only moves the watermark.
    fn confirm_after(&self, change: impl FnOnce(&mut Node)) {
        let mut node = self.node.lock();
        let before = node.marks.confirmed_commit();
        change(&mut node);
        node.confirm();
        if node.marks.confirmed_commit() != before {
            self.watermark.set_gate(duty::gate(&node, &self.duty.borrow()));
        }
    }

    fn publish(&self, node: &mut Node) {
        node.confirm();
        let duty = duty::duty(node);
        self.watermark.set_gate(duty::gate(node, &duty));
        node.last_advertised = duty.advertised.clone().or(node.last_advertised.take());
        self.duty.send_if_modified(|old| {
            report::log_change(old, &duty);
            std::mem::replace(old, duty) != *old
        });
    }

    /// Reads and changes the record until the node has stopped. It blocks.
    pub fn talk_to_etcd(&self, mut etcd: Etcd) {
        let mut node = self.node.lock();
        while !node.has_stopped {
            node.advance_to(uptime_millis());
            node.executor.has_stored_all = self.watermark.released() >= self.watermark.committed();
            let request = policy::next_request(&mut node);
            self.publish(&mut node);
            let Some(request) = request else {
                let pause = Duration::from_millis(policy::pause(&node));
                self.has_etcd_request.wait_for(&mut node, pause);
                continue;
            };
            let asked_at = node.now;
            drop(node);
            let answer = etcd.send(&request);
            node = self.node.lock();
            node.advance_to(uptime_millis());
            node.note_answer(answer, asked_at);
        }
    }
}
