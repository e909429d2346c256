//! The side of a connection that other threads can reach: its description and its mailbox.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use parking_lot::Mutex;

use super::memory_limit::Share;
use super::tracking::TrackingOptions;
use super::traffic::Traffic;
use super::users::{User, Users};
use crate::clock::Clock;
use crate::commit::{LogRange, Watermark};
use crate::config::OutputLimit;
use crate::memory::ClientBufferBytes;
use crate::resp::Protocol;
use crate::store::Millis;

pub struct Endpoints {
    pub remote: String,
    pub local: String,
    pub fd: i32,
    /// Whether the client is on this machine.
    pub is_local: bool,
    /// Asks the socket whether the client has hung up, before its connection would notice.
    pub has_hung_up: Box<dyn Fn() -> bool + Send + Sync>,
}

impl Endpoints {
    /// For a client that stands for the server itself.
    pub fn none() -> Self {
        let has_hung_up = Box::new(|| false);
        Self { remote: String::new(), local: String::new(), fd: -1, is_local: true, has_hung_up }
    }
}

pub struct Client {
    pub id: u64,
    pub endpoints: Endpoints,
    pub connected_at: Millis,
    pub profile: Mutex<Profile>,
    /// All the server's users, and the one that this client acts as.
    pub users: Arc<Users>,
    user: Mutex<Arc<User>>,
    /// Of all clients together.
    pub traffic: Arc<Traffic>,
    pub(super) memory: Share,
    mailbox: Mutex<Mailbox>,
    has_mail: AtomicBool,
    watermark: Arc<Watermark>,
    clock: Clock,
}

/// What CLIENT LIST shows, as of the end of the client's latest batch.
#[derive(Clone, Default)]
pub struct Profile {
    pub name: Box<[u8]>,
    pub library_name: Box<[u8]>,
    pub library_version: Box<[u8]>,
    pub db: usize,
    pub protocol: Protocol,
    pub last_command: &'static str,
    pub last_active: Millis,
    /// The length of its MULTI queue, if it has one.
    pub queued: Option<usize>,
    pub watched: usize,
    /// Channels, patterns and shard channels.
    pub subscriptions: [usize; 3],
    pub is_waiting: bool,
    /// It has sent SHUTDOWN, so its connection stays open until the data is saved.
    pub awaits_shutdown: bool,
    pub role: Role,
    pub is_monitor: bool,
    pub no_evict: bool,
    pub no_touch: bool,
    pub tracking: Option<Arc<TrackingOptions>>,
    /// An invalidation was lost, since the client that it redirects to has gone.
    pub has_broken_redirect: bool,
}

impl Profile {
    pub fn is_subscriber(&self) -> bool {
        self.subscriptions != [0; 3]
    }

    /// The id of the client that gets its invalidations: 0 for itself, and -1 without tracking.
    pub fn redirect(&self) -> i64 {
        self.tracking.as_ref().map_or(-1, |options| options.redirect.unwrap_or(0) as i64)
    }
}

/// What the other end of a connection is to this server.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    #[default]
    Client,
    Replica,
    Primary,
}

/// What has come for a connection from outside its own requests.
#[derive(Default)]
pub struct Mail {
    pub bytes: Vec<u8>,
    /// The client's wait is over.
    pub ends_wait: bool,
    pub closes: bool,
    /// The commits that the bytes could reveal.
    pub reveals: LogRange,
    buffered: ClientBufferBytes,
}

impl Mail {
    fn add(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.buffered.set(self.bytes.capacity());
    }
}

#[derive(Default)]
struct Mailbox {
    mail: Mail,
    waker: Option<Waker>,
    /// Bytes that the connection has taken from here and the socket has not.
    unsent: usize,
    over_soft_limit_since: Option<Instant>,
}

impl Client {
    pub(super) fn new(
        id: u64,
        endpoints: Endpoints,
        users: Arc<Users>,
        traffic: Arc<Traffic>,
        watermark: Arc<Watermark>,
        clock: Clock,
    ) -> Self {
        let now = clock.now_millis();
        Self {
            id,
            endpoints,
            connected_at: now,
            profile: Mutex::new(Profile { last_active: now, ..Profile::default() }),
            user: Mutex::new(users.default_user().clone()),
            users,
            traffic,
            memory: Share::default(),
            mailbox: Mutex::default(),
            has_mail: false.into(),
            watermark,
            clock,
        }
    }

    pub fn user(&self) -> Arc<User> {
        self.user.lock().clone()
    }

    /// Whether its user may read `key`, and so may be told of it.
    #[inline]
    pub(super) fn may_read(&self, key: &[u8]) -> bool {
        let user = self.user.lock();
        user.is_unrestricted() || user.rules().may_read(key)
    }

    pub(super) fn set_user(&self, user: Arc<User>) {
        *self.user.lock() = user;
    }

    pub fn now(&self) -> Millis {
        self.clock.now_millis()
    }

    /// Sends a message that the client did not ask for, and closes it if too many are waiting.
    pub(super) fn deliver(&self, [head, tail]: [&[u8]; 2], limit: OutputLimit) {
        self.post(|mailbox| {
            if mailbox.mail.closes {
                return;
            }
            let waiting = mailbox.unsent + mailbox.mail.bytes.len() + head.len() + tail.len();
            if limit.is_passed(waiting, &mut mailbox.over_soft_limit_since, &self.clock) {
                tracing::warn!(
                    client = self.id,
                    waiting,
                    "Closing a client that passed client-output-buffer-limit"
                );
                self.traffic.note_closed_for_output();
                mailbox.mail = Mail { closes: true, ..Mail::default() };
            } else {
                mailbox.mail.add(head);
                mailbox.mail.add(tail);
            }
        });
    }

    /// Closes the client if too many replies are waiting for it.
    pub(super) fn enforce(&self, limit: OutputLimit) {
        if self.output_backlog() > 0 {
            self.deliver([&[], &[]], limit);
        } else {
            self.mailbox.lock().over_soft_limit_since = None;
        }
    }

    /// Lets a waiting client go on, after sending it `reply`.
    pub(super) fn end_wait(&self, reply: &[u8]) {
        let mut profile = self.profile.lock();
        (profile.is_waiting, profile.awaits_shutdown) = (false, false);
        profile.last_active = self.clock.now_millis();
        drop(profile);
        self.post(|mailbox| {
            mailbox.mail.add(reply);
            mailbox.mail.ends_wait = true;
        });
    }

    /// Makes the connection close without running anything more.
    pub fn close(&self) {
        self.post(|mailbox| mailbox.mail.closes = true);
    }

    /// Makes the connection go round its loop once.
    pub(super) fn wake(&self) {
        self.post(|_| {});
    }

    /// Whether the connection has been told to close, or its client has hung up.
    pub fn is_leaving(&self) -> bool {
        self.has_mail() && self.mailbox.lock().mail.closes || (self.endpoints.has_hung_up)()
    }

    #[inline]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Ordering::Acquire)
    }

    pub fn take_mail(&self) -> Mail {
        let mut mailbox = self.mailbox.lock();
        self.has_mail.store(false, Ordering::Release);
        std::mem::take(&mut mailbox.mail)
    }

    /// Waits for mail, and notes how much output the connection still holds.
    pub fn poll_mail(&self, context: &Context<'_>, unsent: usize) -> Poll<()> {
        let mut mailbox = self.mailbox.lock();
        mailbox.unsent = unsent;
        if self.has_mail() {
            return Poll::Ready(());
        }
        if !mailbox.waker.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
            mailbox.waker = Some(context.waker().clone());
        }
        Poll::Pending
    }

    /// The bytes waiting to be sent to the client.
    pub fn output_backlog(&self) -> usize {
        let mailbox = self.mailbox.lock();
        mailbox.unsent + mailbox.mail.bytes.len()
    }

    fn post(&self, change: impl FnOnce(&mut Mailbox)) {
        let mut mailbox = self.mailbox.lock();
        change(&mut mailbox);
        if !mailbox.mail.bytes.is_empty() {
            let latest = self.watermark.committed();
            mailbox.mail.reveals.add(LogRange::between(latest, latest));
        }
        self.has_mail.store(true, Ordering::Release);
        if let Some(waker) = mailbox.waker.take() {
            waker.wake();
        }
    }
}
