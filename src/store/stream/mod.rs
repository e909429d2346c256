//! The stream type: entries in packed blocks, consumer groups, and records of idempotent appends.

mod block;
mod entry_edits;
mod group;
mod group_edits;
mod id;
mod idempotency;
mod originals;
mod reader;
mod record_reader;
mod undo;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

pub use block::{Block, Record};
pub use entry_edits::{References, Threshold, Trim};
pub use group::{Consumer, Delivery, Group, Position, STAND_IN};
pub use id::Id;
pub use idempotency::{Idempotency, Retention};
pub(super) use reader::StreamReader;

use super::unaligned::UnalignedBox;
use super::{Collection, UndoBuffer};

/// The name of a group, a consumer or a producer.
pub type Name = Arc<[u8]>;

/// What a stream remembers of its past.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct History {
    /// No entry has or had a greater id.
    pub last_id: Id,
    pub entries_added: u64,
    /// The greatest id that was deleted, other than by trimming.
    pub max_deleted: Id,
}

#[derive(Clone, Default)]
pub struct Stream(UnalignedBox<Parts>);

#[derive(Clone, Default)]
struct Parts {
    /// By their base ids. None is empty.
    blocks: BTreeMap<Id, Block>,
    len: usize,
    history: History,
    groups: BTreeMap<Name, Group>,
    idempotency: Option<Box<Idempotency>>,
}

/// Reading.
impl Stream {
    #[inline]
    pub fn history(&self) -> History {
        self.0.history
    }

    pub fn blocks(&self) -> impl ExactSizeIterator<Item = &Block> {
        self.0.blocks.values()
    }

    #[inline]
    pub fn first(&self) -> Option<Record<'_>> {
        self.0.blocks.first_key_value()?.1.records().next()
    }

    pub fn last(&self) -> Option<Record<'_>> {
        self.0.blocks.last_key_value()?.1.records().last()
    }

    /// The id of the first entry, or 0-0.
    #[inline]
    pub fn first_id(&self) -> Id {
        self.first().map_or(Id::MIN, |record| record.id)
    }

    #[inline]
    pub fn get(&self, id: Id) -> Option<Record<'_>> {
        self.block_of(id)?.find(id)
    }

    pub fn range(&self, ids: RangeInclusive<Id>) -> impl Iterator<Item = Record<'_>> {
        let (start, end) = ids.into_inner();
        let from = self.block_of(start).map_or(start, Block::base);
        let records = self.0.blocks.range(from..).flat_map(|(_, block)| block.records());
        records
            .skip_while(move |record| record.id < start)
            .take_while(move |record| record.id <= end)
    }

    pub fn range_reversed(&self, ids: RangeInclusive<Id>) -> impl Iterator<Item = Record<'_>> {
        let (start, end) = ids.into_inner();
        let blocks = self.0.blocks.range(..=end).rev();
        let records = blocks.flat_map(move |(_, block)| block.records_back_from(end));
        records.take_while(move |record| record.id >= start)
    }

    /// The entries with greater ids.
    pub fn after(&self, id: Id) -> impl Iterator<Item = Record<'_>> {
        let start = id.next().filter(|_| id < self.0.history.last_id);
        start.into_iter().flat_map(|start| self.range(start..=Id::MAX))
    }

    pub fn groups(&self) -> &BTreeMap<Name, Group> {
        &self.0.groups
    }

    #[inline]
    pub fn group(&self, name: &[u8]) -> Option<&Group> {
        self.0.groups.get(name)
    }

    /// `None` if the stream never had an idempotent append or a setting for them.
    #[inline]
    pub fn idempotency(&self) -> Option<&Idempotency> {
        self.0.idempotency.as_deref()
    }

    /// Whether it has too many released entries and idempotency records to encode in one step.
    pub fn has_many_extras(&self) -> bool {
        const FEW: usize = 256;
        let records = self.idempotency().map_or(0, |state| state.records.oldest_first.len());
        records + self.0.groups.values().map(Group::released_count).sum::<usize>() > FEW
    }

    pub fn retention(&self) -> Retention {
        self.idempotency().map(|state| state.retention).unwrap_or_default()
    }

    /// Whether some group has yet to read or to acknowledge this id.
    pub fn is_referenced(&self, id: Id) -> bool {
        let mut groups = self.0.groups.values();
        groups.any(|group| group.position.last_id < id || group.delivery(id).is_some())
    }

    /// How many entries a group at `position` has yet to read, if that can be known.
    pub fn lag(&self, position: Position) -> Option<i64> {
        let (History { entries_added, max_deleted, .. }, first) = (self.0.history, self.first_id());
        if self.is_empty() || position.last_id < first && max_deleted < first {
            return Some(self.len() as i64);
        }
        let counted = position.entries_read.filter(|_| !self.has_gaps_from(position.last_id));
        let read = counted.or_else(|| self.entries_added_up_to(position.last_id))?;
        Some(entries_added.wrapping_sub(read) as i64)
    }

    /// Where a group is after it has read `ids`, which are the entries that follow `position`.
    pub fn advance(&self, mut position: Position, ids: &[Id]) -> Position {
        let first = self.first_id();
        for &id in ids {
            let is_next = position.last_id >= first && !self.has_gaps_from(position.last_id);
            let entries_read = match position.entries_read {
                Some(read) if is_next => Some((read + 1).min(i64::MAX as u64)),
                _ => self.entries_added_up_to(id),
            };
            position = Position { last_id: id, entries_read };
        }
        position
    }

    /// How many entries were ever added with at most this id, if that can be known.
    pub fn entries_added_up_to(&self, id: Id) -> Option<u64> {
        let History { last_id, entries_added, max_deleted } = self.0.history;
        if entries_added == 0 || self.is_empty() && id <= last_id {
            return Some(entries_added);
        }
        if id != Id::MIN && id < max_deleted || id > last_id {
            return None;
        }
        if id == last_id {
            return Some(entries_added);
        }
        let (first, gone) = (self.first_id(), entries_added.saturating_sub(self.len() as u64));
        (max_deleted < first && id <= first).then(|| gone + u64::from(id == first))
    }

    fn has_gaps_from(&self, id: Id) -> bool {
        let max_deleted = self.0.history.max_deleted;
        max_deleted != Id::MIN && id <= max_deleted
    }

    #[inline]
    fn block_of(&self, id: Id) -> Option<&Block> {
        self.0.blocks.range(..=id).next_back().map(|(_, block)| block)
    }
}

/// Building a stream that no key holds yet. The caller has checked what it passes.
impl Stream {
    /// Adds an entry with an id greater than the last. `items` are its fields and values in turn.
    pub fn push(&mut self, id: Id, items: &[&[u8]]) {
        self.0.push(id, items);
    }

    /// Makes the next entry start a block.
    pub fn end_block(&mut self) {
        if let Some(mut block) = self.0.blocks.last_entry() {
            block.get_mut().fill();
        }
    }

    pub fn set_history(&mut self, history: History) {
        self.0.history = history;
    }

    pub fn groups_mut(&mut self) -> &mut BTreeMap<Name, Group> {
        &mut self.0.groups
    }

    pub fn idempotency_mut(&mut self) -> &mut Idempotency {
        self.0.idempotency.get_or_insert_default()
    }
}

impl Collection for Stream {
    type Undo = undo::Undo;

    fn undo(&mut self, step: Self::Undo, _: &UndoBuffer) {
        self.0.undo(step);
    }

    #[inline]
    fn len(&self) -> usize {
        self.0.len
    }

    fn keeps_its_key(&self) -> bool {
        true
    }

    fn encoding(&self) -> &'static str {
        "stream"
    }

    fn memory_usage(&self) -> usize {
        fn estimate(sizes: impl ExactSizeIterator<Item = usize>) -> usize {
            const SAMPLE: usize = 64;
            let count = sizes.len();
            sizes.take(SAMPLE).sum::<usize>() * count / count.clamp(1, SAMPLE)
        }
        size_of::<Parts>()
            + estimate(self.blocks().map(Block::memory_usage))
            + estimate(self.0.groups.values().map(Group::memory_usage))
            + self.idempotency().map_or(0, Idempotency::memory_usage)
    }
}
