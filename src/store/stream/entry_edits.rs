//! The primitives that add and remove entries.

use std::ops::Bound::{Excluded, Unbounded};

use smallvec::SmallVec;

use super::group_edits::MAX_IDS_IN_EFFECT;
use super::undo::Undo;
use super::{Block, History, Id, Parts, Stream};
use crate::resp::number::format_int;
use crate::store::{Audience, Collection, Edit};

/// What removing an entry does about the groups that still need it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum References {
    /// Its id stays pending.
    #[default]
    Keep,
    /// Its id stops being pending.
    Delete,
    /// The entry stays.
    Respect,
}

#[derive(Clone, Copy, Debug)]
pub enum Threshold {
    MaxLen(usize),
    MinId(Id),
}

#[derive(Clone, Copy, Debug)]
pub struct Trim {
    pub threshold: Threshold,
    /// Whether to leave a block of which only a part is past the threshold.
    pub is_approximate: bool,
    /// No block is begun that could take the number removed past this.
    pub limit: usize,
    pub references: References,
}

impl Parts {
    #[inline]
    pub(super) fn push(&mut self, id: Id, items: &[&[u8]]) -> Undo {
        let last_id = std::mem::replace(&mut self.history.last_id, id);
        self.history.entries_added += 1;
        self.len += 1;
        if let Some(block) = self.blocks.last_entry().map(|entry| entry.into_mut()) {
            // XSETID can go back behind deleted entries, which still have their place.
            if block.has_room_for(items) && block.last() < id {
                let (tail, offset) = block.push(id, items);
                return Undo::Appended { last_id, tail, offset: offset as u16 };
            }
            block.close();
        }
        self.blocks.insert(id, Block::new(id, items));
        Undo::OpenedBlock { last_id }
    }
}

impl Edit<'_, Stream> {
    /// Adds an entry with an id greater than the last. `items` are its fields and values in turn.
    #[inline]
    pub fn append(&mut self, id: Id, items: &[&[u8]]) {
        let (undo, key) = (self.value.0.push(id, items), self.key);
        self.record(undo);
        if let Some(effects) = self.effects() {
            let id = id.to_text();
            let mut args = SmallVec::<[&[u8]; 24]>::from_slice(&[b"XADD", key, &id]);
            args.extend_from_slice(items);
            effects.command(&args);
        }
    }

    /// Deletes an entry, and says whether it existed.
    pub fn delete(&mut self, id: Id) -> bool {
        let found =
            self.block_of(id).and_then(|block| Some((block.base(), block.find(id)?.offset)));
        let Some((base, offset)) = found else { return false };
        self.remove_entry(base, offset);
        self.count_changes(1);
        let (history, key) = (self.history(), self.key);
        if id > history.max_deleted {
            self.value.0.history.max_deleted = id;
            self.record(Undo::History(history));
        }
        if let Some(effects) = self.effects() {
            effects.extend("XDEL", key, &[&id.to_text()]);
        }
        true
    }

    /// Removes the oldest entries, and counts them.
    #[inline]
    pub fn trim(&mut self, trim: &Trim) -> usize {
        let (old_len, key) = (self.len(), self.key);
        let (mut from, mut is_done) = (Unbounded, false);
        // The entries that were not removed as part of a whole block.
        let mut singly = SmallVec::<[Id; 4]>::new();
        let is_past = |len: usize, id: Id| match trim.threshold {
            Threshold::MaxLen(max) => len > max,
            Threshold::MinId(min) => id < min,
        };
        while !is_done
            && is_past(self.len(), Id::MIN)
            && let Some((&base, block)) = self.0.blocks.range((from, Unbounded)).next()
            && old_len - self.len() + block.count() <= trim.limit
        {
            from = Excluded(base);
            let is_all_past = is_past(self.len() - block.count() + 1, block.last());
            if trim.references == References::Keep && is_all_past {
                self.remove_block(base);
                continue;
            }
            if trim.references == References::Keep && trim.is_approximate {
                break;
            }
            let (mut len, mut chosen) = (self.len(), SmallVec::<[(Id, usize); 4]>::new());
            for record in block.records() {
                is_done = !is_past(len, record.id);
                if is_done {
                    break;
                }
                if trim.references != References::Respect || !self.is_referenced(record.id) {
                    chosen.push((record.id, record.offset));
                    len -= 1;
                }
            }
            for (id, offset) in chosen {
                self.remove_entry(base, offset);
                if trim.references == References::Delete {
                    self.delete_references(id);
                }
                singly.push(id);
            }
        }
        let (len, removed) = (self.len(), old_len - self.len());
        self.set_dirty_count(removed);
        if removed == 0 {
            return 0;
        }
        // A replica's blocks may end elsewhere, so the effect must not depend on them.
        if self.first().is_some_and(|first| singly.last().is_some_and(|&last| first.id < last)) {
            self.describe_trim_with_gaps(&singly);
        } else {
            self.describe(&[b"XTRIM", key, b"MAXLEN", &format_int(len as i64)]);
        }
        removed
    }

    /// Describes a trim that removed `ids` and left older entries, which groups still need.
    fn describe_trim_with_gaps(&mut self, ids: &[Id]) {
        let (key, History { last_id, max_deleted, .. }) = (self.key, self.history());
        match ids.last().and_then(|last| last.next()) {
            Some(min) => self.describe_for(
                Audience::Current,
                &[b"XTRIM", key, b"MINID", &min.to_text(), b"ACKED"],
            ),
            None => {
                self.describe_for(Audience::Current, &[b"XTRIM", key, b"MAXLEN", b"0", b"ACKED"])
            }
        }
        for ids in ids.chunks(MAX_IDS_IN_EFFECT) {
            self.describe_ids(Some(Audience::Older), &[b"XDEL", key], ids, &[]);
        }
        // Unlike a trim, XDEL raises the greatest deleted id. XSETID cannot lower that to 0-0.
        let max_deleted = max_deleted.max(Id { ms: 0, seq: 1 }).to_text();
        self.describe_for(
            Audience::Older,
            &[b"XSETID", key, &last_id.to_text(), b"MAXDELETEDID", &max_deleted],
        );
    }

    /// The caller has checked `history` against the entries.
    pub fn rewrite_history(&mut self, history: History) {
        let old = std::mem::replace(&mut self.value.0.history, history);
        self.record_quietly(Undo::History(old));
        let key = self.key;
        if let Some(effects) = self.effects() {
            let (last_id, added) =
                (history.last_id.to_text(), format_int(history.entries_added as i64));
            // Leaving the option out keeps the old id, which may be too great to be given.
            let max_deleted = history.max_deleted.to_text();
            let args: [&[u8]; 7] =
                [b"XSETID", key, &last_id, b"ENTRIESADDED", &added, b"MAXDELETEDID", &max_deleted];
            effects.command(&args[..if history.max_deleted == old.max_deleted { 5 } else { 7 }]);
        }
    }

    fn remove_entry(&mut self, base: Id, offset: usize) {
        let parts = &mut *self.value.0;
        match parts.blocks.get_mut(&base).filter(|block| block.count() > 1) {
            Some(block) => {
                let front = block.front();
                block.delete(offset);
                parts.len -= 1;
                self.record(Undo::Deleted { base, offset, front });
            }
            None => self.remove_block(base),
        }
    }

    fn remove_block(&mut self, base: Id) {
        if let Some(block) = self.value.0.blocks.remove(&base) {
            self.value.0.len -= block.count();
            self.record(Undo::RemovedBlock(Box::new(block)));
        }
    }
}
