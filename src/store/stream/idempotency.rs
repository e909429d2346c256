//! What lets XADD tell a message that a producer has sent before.
//!
//! A record counts until its entry's id is too old. The stream's next appends then remove it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::undo::Undo;
use super::{Id, Name, Stream};
use crate::resp::number::format_int;
use crate::store::{Audience, Edit, Millis};

/// An append removes at most this many old records.
const MAX_EXPIRED_AT_ONCE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    pub seconds: u64,
    /// The most records kept for one producer.
    pub max_records: usize,
}

impl Retention {
    pub const MAX: Self = Self { seconds: 86_400, max_records: 10_000 };
}

impl Default for Retention {
    fn default() -> Self {
        Self { seconds: 100, max_records: 100 }
    }
}

#[derive(Clone, Default)]
pub struct Idempotency {
    pub retention: Retention,
    /// Records ever made.
    pub added: u64,
    /// Appends ever turned away.
    pub duplicates: u64,
    pub(super) records: Records,
}

#[derive(Clone, Default)]
pub struct Records {
    producers: BTreeMap<Name, Producer>,
    /// Each with its producer and message.
    pub(super) oldest_first: BTreeSet<(Id, Name, Name)>,
}

#[derive(Clone, Default)]
struct Producer {
    ids: HashMap<Name, Id>,
    oldest_first: BTreeSet<(Id, Name)>,
}

pub enum IdempotencyUndo {
    Record { producer: Name, message: Name, old: Option<Id> },
    Counts { added: u64, duplicates: u64 },
    Reset(Retention, Records),
}

impl Records {
    pub(super) fn id_of(&self, producer: &[u8], message: &[u8]) -> Option<Id> {
        self.producers.get(producer)?.ids.get(message).copied()
    }

    pub(super) fn memory_usage(&self) -> usize {
        const EACH_RECORD: usize = 256;
        self.oldest_first.len() * EACH_RECORD
    }
}

impl Idempotency {
    /// The entry that a producer's message became.
    pub fn find(&self, producer: &[u8], message: &[u8], now: Millis) -> Option<Id> {
        self.records.id_of(producer, message).filter(|&id| self.is_current(id, now))
    }

    /// How many producers have records that still count, and how many such records there are.
    pub fn tracked(&self, now: Millis) -> (usize, usize) {
        let Records { producers, oldest_first } = &self.records;
        let (mut idle, mut expired) = (0, 0);
        for (id, producer, message) in oldest_first {
            if self.is_current(*id, now) {
                break;
            }
            let newest = producers[producer].oldest_first.last();
            idle += usize::from(newest.is_some_and(|newest| newest.1 == *message));
            expired += 1;
        }
        (producers.len() - idle, oldest_first.len() - expired)
    }

    /// Each producer with its messages, oldest first.
    pub fn producers(
        &self,
    ) -> impl ExactSizeIterator<Item = (&Name, impl ExactSizeIterator<Item = &(Id, Name)>)> {
        self.records.producers.iter().map(|(name, producer)| (name, producer.oldest_first.iter()))
    }

    /// Makes, changes or removes a record, and gives the id that it had.
    pub fn set(&mut self, producer: &Name, message: &Name, id: Option<Id>) -> Option<Id> {
        let Records { producers, oldest_first } = &mut self.records;
        let own = producers.entry(producer.clone()).or_default();
        let old = own.ids.remove(message);
        if let Some(old) = old {
            own.oldest_first.remove(&(old, message.clone()));
            oldest_first.remove(&(old, producer.clone(), message.clone()));
        }
        if let Some(id) = id {
            own.ids.insert(message.clone(), id);
            own.oldest_first.insert((id, message.clone()));
            oldest_first.insert((id, producer.clone(), message.clone()));
        } else if own.ids.is_empty() {
            producers.remove(producer);
        }
        old
    }

    fn is_current(&self, id: Id, now: Millis) -> bool {
        id.ms.saturating_add(self.retention.seconds * 1000) > now.max(0) as u64
    }

    pub(super) fn undo(&mut self, step: IdempotencyUndo) {
        match step {
            IdempotencyUndo::Record { producer, message, old } => {
                self.set(&producer, &message, old);
            }
            IdempotencyUndo::Counts { added, duplicates } => {
                (self.added, self.duplicates) = (added, duplicates);
            }
            IdempotencyUndo::Reset(retention, records) => {
                (self.retention, self.records) = (retention, records);
            }
        }
    }

    pub(super) fn memory_usage(&self) -> usize {
        size_of::<Self>() + self.records.memory_usage()
    }
}

impl Edit<'_, Stream> {
    /// Records that a producer's message became the entry `id`, which exists.
    pub fn remember(&mut self, producer: &[u8], message: &[u8], id: Id) {
        self.describe_for(
            Audience::Current,
            &[b"XIDMPRECORD", self.key, producer, message, &id.to_text()],
        );
        self.count_appends(1, 0);
        let state = self.started_idempotency();
        let known = state.records.producers.get_key_value(producer);
        let is_full = |own: &&Producer| {
            own.ids.len() >= state.retention.max_records && !own.ids.contains_key(message)
        };
        let oldest =
            known.map(|(_, own)| own).filter(is_full).and_then(|own| own.oldest_first.first());
        let evicted = oldest.map(|(_, message)| message.clone());
        let producer = known.map_or_else(|| producer.into(), |(name, _)| name.clone());
        self.set_record(producer.clone(), message.into(), Some(id));
        if let Some(message) = evicted {
            self.set_record(producer, message, None);
        }
    }

    /// As in Redis, replicas do not hear of this.
    pub fn count_duplicate(&mut self) {
        self.count_appends(0, 1);
    }

    /// Frees a few records that no longer count. No reply changes, so there is no effect.
    #[inline]
    pub fn expire_records(&mut self, now: Millis) {
        for _ in 0..MAX_EXPIRED_AT_ONCE {
            let Some(state) = self.idempotency() else { return };
            let oldest = state.records.oldest_first.first();
            let expired = oldest.filter(|(id, ..)| !state.is_current(*id, now));
            let Some((_, producer, message)) = expired.cloned() else { return };
            self.set_record(producer, message, None);
        }
    }

    /// A change forgets every record.
    pub fn set_retention(&mut self, retention: Retention) {
        if self.retention() == retention {
            return;
        }
        let state = self.started_idempotency();
        let old = std::mem::replace(&mut state.retention, retention);
        let undo = IdempotencyUndo::Reset(old, std::mem::take(&mut state.records));
        self.record_unobserved(Undo::Idempotency(Box::new(undo)));
        let seconds = format_int(retention.seconds as i64);
        let most = format_int(retention.max_records as i64);
        self.describe_for(
            Audience::Current,
            &[b"XCFGSET", self.key, b"IDMP-DURATION", &seconds, b"IDMP-MAXSIZE", &most],
        );
    }

    fn started_idempotency(&mut self) -> &mut Idempotency {
        if self.idempotency().is_none() {
            self.record_unobserved(Undo::StartedIdempotency);
        }
        self.value.idempotency_mut()
    }

    fn count_appends(&mut self, added: u64, duplicates: u64) {
        let state = self.started_idempotency();
        let undo = IdempotencyUndo::Counts { added: state.added, duplicates: state.duplicates };
        state.added = state.added.saturating_add(added);
        state.duplicates = state.duplicates.saturating_add(duplicates);
        self.record_unobserved(Undo::Idempotency(Box::new(undo)));
    }

    fn set_record(&mut self, producer: Name, message: Name, id: Option<Id>) {
        let old = self.started_idempotency().set(&producer, &message, id);
        let undo = IdempotencyUndo::Record { producer, message, old };
        self.record_unobserved(Undo::Idempotency(Box::new(undo)));
    }
}
