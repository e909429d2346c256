//! What a connection remembers between requests. The connection owns it, so it can also be used
//! while a slow script holds the executor.

use std::sync::Arc;
use std::time::Instant;

use super::client::{Client, Profile};
use super::debugging::Debugging;
use super::handshake::Handshake;
use super::pubsub::{PubSub, Subscriptions};
use super::tracking::{Tracking, TrackingOptions};
use super::transaction::Transaction;
use super::users::{Login, User};
use super::waits::{Awaited, Deadline, Waiter};
use super::watches::Watches;
use crate::commit::LogRange;
use crate::resp::{Protocol, Reply};
use crate::store::Millis;

/// What CLIENT REPLY has asked for.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum ReplyMode {
    #[default]
    On,
    Off,
    /// Drops the replies to this many commands, counting the current one.
    Skip(u8),
}

pub struct Session {
    pub client: Arc<Client>,
    pub is_authenticated: bool,
    /// `default` until it has authenticated as another. Change it with [`Self::act_as`].
    pub login: Login,
    /// The connection closes once the replies so far are sent.
    pub is_closing: bool,
    pub db: usize,
    pub transaction: Transaction,
    pub watches: Watches,
    /// [`Turns`](super::Turns) knows of its watches, or has it in line.
    pub watches_hot_key: bool,
    pub subscriptions: Subscriptions,
    /// Change it with [`Self::set_tracking`].
    pub tracking: Option<Arc<TrackingOptions>>,
    /// CLIENT CACHING applies to the current command, or to the next.
    pub has_sent_caching: bool,
    pub reply_mode: ReplyMode,
    pub last_command: &'static str,
    /// CLIENT NO-TOUCH. The profile has a copy, for other threads.
    pub no_touch: bool,
    /// Set by SCRIPT DEBUG.
    pub debugging: Option<Box<Debugging>>,
    /// The commits that the output since the last flush could reveal.
    pub reveals: LogRange,
    /// It has written while the disk was too far behind, and must pause before its next batch.
    pub is_ahead_of_disk: bool,
    pub handshake: Option<Box<Handshake>>,
    wait: Option<Wait>,
    /// Kept during an EXEC whose commands may change the connection.
    saved_settings: Option<Box<Settings>>,
}

struct Wait {
    deadline: Option<Deadline>,
    is_for_turn: bool,
    is_blocking_command: bool,
    /// Here from the command that asks to wait until its unit has ended.
    awaited: Option<Box<Awaited>>,
}

struct Settings {
    is_authenticated: bool,
    user: Arc<User>,
    protocol: Protocol,
    reply_mode: ReplyMode,
    subscriptions: Subscriptions,
    profile: Profile,
}

impl Session {
    pub fn new(client: Arc<Client>, is_authenticated: bool) -> Self {
        Self {
            login: Login::new(client.user()),
            client,
            is_authenticated,
            is_closing: false,
            db: 0,
            transaction: Transaction::default(),
            watches: Watches::default(),
            watches_hot_key: false,
            subscriptions: Subscriptions::default(),
            tracking: None,
            has_sent_caching: false,
            reply_mode: ReplyMode::default(),
            last_command: "NULL",
            no_touch: false,
            debugging: None,
            reveals: LogRange::default(),
            is_ahead_of_disk: false,
            handshake: None,
            wait: None,
            saved_settings: None,
        }
    }

    pub fn act_as(&mut self, user: Arc<User>) {
        self.client.set_user(user.clone());
        self.login = Login::new(user);
    }

    /// `None` turns tracking off.
    pub fn set_tracking(&mut self, options: Option<Arc<TrackingOptions>>, tracking: &mut Tracking) {
        let mut profile = self.client.profile.lock();
        (profile.tracking, profile.has_broken_redirect) = (options.clone(), false);
        drop(profile);
        self.has_sent_caching &= options.is_some();
        self.tracking.clone_from(&options);
        tracking.set(&self.client, options);
    }

    /// CLIENT CACHING lasts for one command, or for the transaction that it opens or is in.
    pub fn end_caching(&mut self) {
        self.has_sent_caching &= self.transaction.is_open();
    }

    /// Whether the next request may run now.
    #[inline]
    pub fn is_ready(&self) -> bool {
        !self.is_closing && self.wait.is_none()
    }

    /// The database, if the connection is in no transaction, subscription or wait.
    #[inline]
    pub fn plain_db(&self) -> Option<usize> {
        let is_plain =
            !self.transaction.is_open() && !self.subscriptions.any() && self.wait.is_none();
        is_plain.then_some(self.db)
    }

    #[inline]
    pub fn end_transaction(&mut self) {
        self.transaction.close();
        self.watches.drop_all();
    }

    /// Moves any mail behind the replies so far. False means that the connection was closed.
    #[inline]
    pub fn collect_mail(&mut self, reply: &mut Reply) -> bool {
        !self.client.has_mail() || self.take_mail(reply)
    }

    #[inline(never)]
    fn take_mail(&mut self, reply: &mut Reply) -> bool {
        let mut mail = self.client.take_mail();
        reply.buffer().append(&mut mail.bytes);
        self.reveals.add(mail.reveals);
        if mail.ends_wait {
            self.wait = None;
        }
        self.is_closing |= mail.closes;
        !mail.closes
    }

    /// About how much memory its transaction, watches and subscriptions take.
    pub fn held_bytes(&self) -> usize {
        const BYTES_FOR_A_NAME: usize = 128;
        let names = self.watches.len() + self.subscriptions.counts().iter().sum::<usize>();
        self.transaction.queued_bytes() + names * BYTES_FOR_A_NAME
    }

    pub fn wants_replies(&self) -> bool {
        self.reply_mode == ReplyMode::On
    }

    /// Counts a command for CLIENT REPLY SKIP, and says whether its reply is to be sent.
    #[inline]
    pub fn takes_reply(&mut self) -> bool {
        self.reply_mode = match self.reply_mode {
            ReplyMode::On => return true,
            ReplyMode::Off => ReplyMode::Off,
            ReplyMode::Skip(..=1) => ReplyMode::On,
            ReplyMode::Skip(left) => ReplyMode::Skip(left - 1),
        };
        false
    }

    pub fn update_profile(&self, protocol: Protocol, now: Millis) {
        let mut profile = self.client.profile.lock();
        profile.db = self.db;
        profile.protocol = protocol;
        profile.last_command = self.last_command;
        profile.last_active = now;
        profile.queued = self.transaction.queued();
        profile.watched = self.watches.len();
        profile.subscriptions = self.subscriptions.counts();
        profile.is_waiting = self.is_blocked();
    }
}

/// Waiting. Every command that waits does it this way.
impl Session {
    /// Runs no more requests until [`Waits`](super::Waits) has answered the current one.
    pub fn wait_for(&mut self, awaited: Awaited, deadline: Option<Deadline>) {
        self.wait = Some(Wait {
            deadline,
            is_for_turn: matches!(awaited, Awaited::Turn),
            is_blocking_command: awaited.is_blocking_command(),
            awaited: Some(Box::new(awaited)),
        });
    }

    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.wait.is_some()
    }

    /// Whether it waits in a command, and not just for its turn to run one.
    pub fn is_blocked(&self) -> bool {
        self.wait.as_ref().is_some_and(|wait| !wait.is_for_turn)
    }

    /// Whether it waits in BLPOP, WAIT or the like, which may never end by itself.
    pub fn is_in_blocking_command(&self) -> bool {
        self.wait.as_ref().is_some_and(|wait| wait.is_blocking_command)
    }

    /// When the connection must end the wait.
    pub fn wait_deadline(&self) -> Option<Instant> {
        match self.wait.as_ref()?.deadline? {
            Deadline::At(instant) => Some(instant),
            Deadline::OnTestClock(_) => None,
        }
    }

    /// The wait that the last command asked for, once.
    #[inline]
    pub fn take_new_wait(&mut self, command: usize, protocol: Protocol) -> Option<Waiter> {
        let wait = self.wait.as_mut()?;
        let (awaited, deadline) = (*wait.awaited.take()?, wait.deadline);
        let (client, wants_reply) = (self.client.clone(), self.wants_replies());
        Some(Waiter { client, command, deadline, protocol, wants_reply, awaited })
    }
}

/// Taking back what a unit did to its own connection.
impl Session {
    #[cold]
    pub fn save_settings(&mut self, protocol: Protocol) {
        self.saved_settings = Some(Box::new(Settings {
            is_authenticated: self.is_authenticated,
            user: self.login.user().clone(),
            protocol,
            reply_mode: self.reply_mode,
            subscriptions: self.subscriptions.clone(),
            profile: self.client.profile.lock().clone(),
        }));
    }

    #[cold]
    pub fn restore_settings(
        &mut self,
        pubsub: &mut PubSub,
        tracking: &mut Tracking,
        reply: &mut Reply,
    ) {
        let Some(saved) = self.saved_settings.take() else { return };
        (self.is_authenticated, self.reply_mode) = (saved.is_authenticated, saved.reply_mode);
        self.act_as(saved.user);
        reply.set_protocol(saved.protocol);
        let old_tracking = saved.profile.tracking.clone();
        self.no_touch = saved.profile.no_touch;
        *self.client.profile.lock() = saved.profile;
        if self.tracking != old_tracking {
            self.set_tracking(old_tracking, tracking);
            // Messages may have gone astray under the options that were taken back.
            tracking.invalidate_all_of(self.client.id);
        }
        pubsub.replace_all(&self.client, &mut self.subscriptions, saved.subscriptions);
    }

    #[inline]
    pub fn keep_settings(&mut self) {
        self.saved_settings = None;
    }
}
