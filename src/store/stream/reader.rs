//! Reads a large stream for a snapshot: its blocks, and then each group's pending entries and
//! consumers.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Bound::{self, Excluded, Unbounded};

use super::originals::Originals;
use super::record_reader::RecordReader;
use super::undo::Undo;
use super::{Block, Consumer, Delivery, Group, Id, Name, STAND_IN, Stream};
use crate::store::pieces::{
    EncodedQueue, MAX_WHOLE_BYTES, Output, Piece, Reader, SAME_TYPE, SnapshotEncoder,
};
use crate::store::value::Step;
use crate::store::{Collection, Millis, UndoBuffer, ValueRef, Variant, reclaim};

/// Finding the next key of a map takes about as long as passing over this many items in an array.
const SEARCH_COST: usize = 4;

pub(in crate::store) struct StreamReader {
    /// If the stream has many extras: its unread records, and the groups with unread released entries.
    records: Option<RecordReader>,
    groups_with_released: Vec<Name>,
    blocks: Originals<Id, Block>,
    /// Encoded, until they have been written.
    counters: Vec<u8>,
    /// The original groups that have not been written to their end.
    groups: BTreeMap<Name, GroupReader>,
    group_bytes: usize,
}

struct GroupReader {
    /// Encoded, until it has been written.
    head: Vec<u8>,
    /// The released entries, by their place in the group's queue.
    released: Originals<(Millis, u64), Id>,
    pending: Originals<Id, Delivery>,
    /// The number of consumers, until it has been written.
    consumer_count: Option<usize>,
    /// Each with its seen and active times.
    consumers: Originals<Name, (Millis, Millis)>,
    /// The count and the ids of each consumer's pending entries, collected while those are written.
    owned: BTreeMap<Name, (usize, EncodedQueue)>,
    /// The ids of the consumer that is being written.
    current_ids: EncodedQueue,
    /// The group as it was when it was destroyed. A later group of its name is another one.
    destroyed: Option<Box<Group>>,
    /// The memory of `owned` and `destroyed`.
    other_bytes: usize,
}

fn encoded(encode: SnapshotEncoder, piece: Piece<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(&mut bytes, piece);
    bytes
}

impl StreamReader {
    pub fn of(stream: &Stream, encode: SnapshotEncoder) -> Option<Self> {
        if stream.memory_usage() <= MAX_WHOLE_BYTES {
            return None;
        }
        let (blocks, groups) = (&stream.0.blocks, stream.groups().iter());
        let groups: BTreeMap<_, _> =
            groups.map(|(name, group)| (name.clone(), GroupReader::of(group, encode))).collect();
        let has_many_extras = stream.has_many_extras();
        let with_released =
            groups.iter().filter(|(_, it)| has_many_extras && !it.released.is_done());
        Some(Self {
            records: RecordReader::of(stream).filter(|_| has_many_extras),
            groups_with_released: with_released.map(|(name, _)| name.clone()).collect(),
            blocks: Originals::new(
                blocks.len(),
                blocks.keys().next_back().copied(),
                Block::memory_usage,
            ),
            counters: encoded(encode, Piece::StreamCounters(stream)),
            group_bytes: groups.values().map(GroupReader::held_bytes).sum(),
            groups,
        })
    }

    /// Lets `change` at the reader of an original group that is still in the stream.
    fn with_group(&mut self, name: &[u8], change: impl FnOnce(&mut GroupReader)) {
        if let Some(group) = self.groups.get_mut(name).filter(|group| group.destroyed.is_none()) {
            self.group_bytes -= group.held_bytes();
            change(group);
            self.group_bytes += group.held_bytes();
        }
    }
}

impl Reader for StreamReader {
    fn read_before_head(&mut self, value: ValueRef<'_>, out: &mut Output<'_>) -> bool {
        let stream = Stream::of(value).expect(SAME_TYPE);
        while !out.is_full() {
            if let Some(records) = &mut self.records {
                if !records.advance(stream, out) {
                    self.records
                        .take()
                        .into_iter()
                        .for_each(|it| reclaim::free_held(it.held_bytes(), it));
                }
            } else if let Some(name) = self.groups_with_released.last() {
                let reader = self.groups.get_mut(name).expect("groups are read after the head");
                self.group_bytes -= reader.held_bytes();
                reader.advance_released(stream.group(name), out);
                self.group_bytes += reader.held_bytes();
                self.groups_with_released.pop_if(|_| reader.released.is_done());
            } else {
                return true;
            }
            out.skip(SEARCH_COST);
        }
        false
    }

    fn read_on(&mut self, value: ValueRef<'_>, out: &mut Output<'_>) -> bool {
        let stream = Stream::of(value).expect(SAME_TYPE);
        while !out.is_full() {
            if !self.blocks.is_done() {
                if let Some((_, block)) = self.blocks.advance_in(&stream.0.blocks, Cow::Borrowed) {
                    out.put(Piece::Block(&block));
                }
                out.skip(SEARCH_COST);
            } else if !self.counters.is_empty() {
                out.put_raw(&std::mem::take(&mut self.counters));
            } else if let Some(mut first) = self.groups.first_entry() {
                let (group, reader) = (stream.group(first.key()), first.get_mut());
                self.group_bytes -= reader.held_bytes();
                match reader.read_on(group, out) {
                    true => reclaim::free_held(reader.held_bytes(), first.remove()),
                    false => self.group_bytes += reader.held_bytes(),
                }
            } else {
                return true;
            }
        }
        false
    }

    fn keep_originals(&mut self, value: ValueRef<'_>, steps: Vec<Step>, _: &UndoBuffer) {
        let stream = Stream::of(value).expect(SAME_TYPE);
        let (mut block_steps, mut record_steps) = (Vec::new(), Vec::new());
        for step in steps {
            let Step::Stream(undo) = step else { unreachable!("{SAME_TYPE}") };
            match undo {
                Undo::Pending { group, id, old } => self.with_group(&group, |group| {
                    // An entry that is released later takes a place after all the original ones.
                    if let Some(old) = old.as_ref().filter(|old| old.delivery.owner.is_none()) {
                        group.released.keep(old.place(), Some(id));
                    }
                    group.pending.keep(id, old.map(|old| old.delivery));
                }),
                Undo::CreatedConsumer { group, consumer } => {
                    self.with_group(&group, |group| group.consumers.keep(consumer, None));
                }
                Undo::DeletedConsumer { group, consumer, old } => {
                    self.with_group(&group, |group| {
                        group.consumers.keep(consumer, Some(old.times()))
                    });
                }
                Undo::Seen { group, consumer, times } => {
                    self.with_group(&group, |group| group.consumers.keep(consumer, Some(*times)));
                }
                Undo::DestroyedGroup(old) => self.with_group(&old.name().clone(), |group| {
                    group.other_bytes += old.memory_usage();
                    group.destroyed = Some(old);
                }),
                Undo::Appended { .. }
                | Undo::OpenedBlock { .. }
                | Undo::RemovedBlock(_)
                | Undo::Deleted { .. } => block_steps.push(undo),
                Undo::Idempotency(step) => record_steps.push(*step),
                // What these change was encoded when the reader was made.
                Undo::History(_)
                | Undo::CreatedGroup(_)
                | Undo::Moved { .. }
                | Undo::StartedIdempotency => {}
            }
        }
        if let Some(records) = &mut self.records {
            records.keep_originals(stream, record_steps);
        }
        if !self.blocks.is_done() {
            let mut before = BlocksBefore::new(&stream.0.blocks);
            block_steps.into_iter().rev().for_each(|step| before.undo(step));
            before.restored.into_iter().for_each(|(base, old)| self.blocks.keep(base, Some(old)));
            before.opened.into_iter().for_each(|base| self.blocks.keep(base, None));
        }
    }

    fn held_bytes(&self) -> usize {
        self.blocks.held_bytes()
            + self.group_bytes
            + self.records.as_ref().map_or(0, RecordReader::held_bytes)
    }
}

/// A stream's blocks as they were before a commit, made by undoing its steps on copies.
struct BlocksBefore<'a> {
    live: &'a BTreeMap<Id, Block>,
    /// The live blocks beyond this were opened by the commit.
    live_end: Bound<Id>,
    /// The blocks that it changed or removed, which stand in for any live ones.
    restored: BTreeMap<Id, Block>,
    opened: Vec<Id>,
}

impl<'a> BlocksBefore<'a> {
    fn new(live: &'a BTreeMap<Id, Block>) -> Self {
        Self { live, live_end: Unbounded, restored: BTreeMap::new(), opened: Vec::new() }
    }

    fn last_base(&self) -> Id {
        let live = self.live.range((Unbounded, self.live_end)).next_back().map(|(base, _)| base);
        *live.max(self.restored.keys().next_back()).expect("an append leaves a block")
    }

    fn block_mut(&mut self, base: Id) -> &mut Block {
        self.restored.entry(base).or_insert_with(|| self.live[&base].clone())
    }

    fn undo(&mut self, step: Undo) {
        match step {
            Undo::Appended { tail, offset, .. } => {
                self.block_mut(self.last_base()).pop(tail, offset.into());
            }
            Undo::OpenedBlock { .. } => {
                let base = self.last_base();
                self.restored.remove(&base);
                self.opened.push(base);
                if !matches!(self.live_end, Excluded(end) if end < base) {
                    self.live_end = Excluded(base);
                }
            }
            Undo::RemovedBlock(block) => _ = self.restored.insert(block.base(), *block),
            Undo::Deleted { base, offset, front } => self.block_mut(base).undelete(offset, front),
            _ => unreachable!("only steps about blocks are given"),
        }
    }
}

impl GroupReader {
    fn of(group: &Group, encode: SnapshotEncoder) -> Self {
        let stand_in = group.needs_stand_in().then(|| Name::from(STAND_IN));
        let count = group.consumers.len() + stand_in.iter().len();
        let last = group.consumers.keys().next_back().or(stand_in.as_ref());
        let mut consumers = Originals::new(count, last.cloned(), |_| 0);
        if let Some(name) = stand_in {
            consumers.keep(name, Some(Consumer::stand_in().times()));
        }
        let last = group.pending.keys().next_back().copied();
        let last_released = group.queue.range(..(Millis::MIN + 1, 0)).next_back().map(|it| *it.0);
        Self {
            released: Originals::new(group.released_count(), last_released, |_| 0),
            head: encoded(encode, Piece::Group(group)),
            pending: Originals::new(group.pending.len(), last, |_| 0),
            consumer_count: Some(count),
            consumers,
            owned: BTreeMap::new(),
            current_ids: EncodedQueue::default(),
            destroyed: None,
            other_bytes: 0,
        }
    }

    fn advance_released(&mut self, live: Option<&Group>, out: &mut Output<'_>) {
        let group = self.destroyed.as_deref().or(live).expect("a group is live or destroyed");
        if let Some((_, id)) = self.released.advance_in(&group.queue, Cow::Borrowed) {
            out.put(Piece::Released(group.name(), *id));
        }
    }

    /// `live` is the stream's group of this name. True means that the group is complete.
    fn read_on(&mut self, live: Option<&Group>, out: &mut Output<'_>) -> bool {
        let group = self.destroyed.as_deref().or(live).expect("a group is live or destroyed");
        out.put_raw(&std::mem::take(&mut self.head));
        while !out.is_full() {
            if !self.pending.is_done() {
                let next =
                    self.pending.advance_in(&group.pending, |it| Cow::Borrowed(&it.delivery));
                if let Some((id, delivery)) = next {
                    out.put(Piece::Pending(id, &delivery));
                    let owner = delivery.owner.clone().unwrap_or_else(|| STAND_IN.into());
                    let (count, ids) = self.owned.entry(owner).or_default();
                    self.other_bytes -= ids.held_bytes();
                    ids.push(out.encode, Piece::OwnedId(id));
                    self.other_bytes += ids.held_bytes();
                    *count += 1;
                }
            } else if let Some(count) = self.consumer_count.take() {
                out.put(Piece::Length(count));
            } else if !self.current_ids.is_empty() {
                self.current_ids.write_block(out);
            } else if !self.consumers.is_done() {
                let next = self.consumers.advance_in(&group.consumers, |it| Cow::Owned(it.times()));
                if let Some((name, times)) = next {
                    let (count, ids) = self.owned.remove(&name).unwrap_or_default();
                    out.put(Piece::Consumer(&name, *times, count));
                    self.other_bytes -= ids.held_bytes();
                    self.current_ids = ids;
                }
            } else {
                return true;
            }
            out.skip(SEARCH_COST);
        }
        false
    }

    fn held_bytes(&self) -> usize {
        let maps =
            self.released.held_bytes() + self.pending.held_bytes() + self.consumers.held_bytes();
        size_of::<Self>() + maps + self.current_ids.held_bytes() + self.other_bytes
    }
}
