//! The replication stream: its id, its length and its latest bytes (the backlog).
//!
//! Two servers with the same id and offset hold the same data. Whatever would break that, such as
//! a write that the stream does not carry, must start a new history.

use std::collections::VecDeque;

use crate::commit::UnitEnd;
use crate::durability::history::FollowedStream;
use crate::memory::BufferBytes;
use crate::random_id::random_id;

const BLOCK_BYTES: usize = 64 << 10;
const MAX_FORMER_IDS: usize = 32;

pub struct History {
    pub id: String,
    /// The ids that the stream had before, oldest first, each with the offset at which it changed.
    pub former: Vec<FollowedStream>,
    /// How many bytes the stream has had.
    pub offset: u64,
    /// The database that the stream has selected.
    pub db: usize,
    /// Whether writes go into the stream. Until they do, the id and offset say nothing.
    pub is_recorded: bool,
    /// The offset before the first block.
    start: u64,
    /// All but the last are full.
    blocks: VecDeque<Vec<u8>>,
    buffered: BufferBytes,
}

/// A place in a replication stream.
#[derive(Clone)]
pub struct StreamPoint {
    pub id: String,
    pub offset: u64,
    /// The database that the stream has selected there.
    pub db: usize,
}

impl Default for History {
    fn default() -> Self {
        let id = random_id();
        Self { is_recorded: false, ..Self::starting_at(id, 0, 0) }
    }
}

impl History {
    pub fn starting_at(id: String, offset: u64, db: usize) -> Self {
        let (former, blocks, buffered) = Default::default();
        Self { id, former, offset, db, is_recorded: true, start: offset, blocks, buffered }
    }

    /// Where the stream is now, which is what a snapshot taken now would hold.
    pub fn end(&self) -> StreamPoint {
        StreamPoint { id: self.id.clone(), offset: self.offset, db: self.db }
    }

    /// Goes on under another id. Those who followed the old one up to here can still resume.
    pub fn rename(&mut self, id: String) {
        let old = std::mem::replace(&mut self.id, id);
        if self.former.len() == MAX_FORMER_IDS {
            self.former.remove(usize::from(self.former[0].1 == self.offset));
        }
        self.former.extend(self.is_recorded.then_some((old, self.offset)));
    }

    /// Takes the former ids from a log, oldest first.
    pub fn remember(&mut self, mut streams: Vec<FollowedStream>) {
        streams.retain(|(id, until)| *id != self.id && *until < self.offset);
        self.former = streams.split_off(streams.len().saturating_sub(MAX_FORMER_IDS));
    }

    /// Takes the former ids of data whose tail after `offset` has been dropped.
    pub fn remember_until(&mut self, mut streams: Vec<FollowedStream>, offset: u64) {
        streams.truncate(1 + streams.partition_point(|(_, until)| *until < offset));
        streams.iter_mut().for_each(|(_, until)| *until = offset.min(*until));
        self.former = streams.split_off(streams.len().saturating_sub(MAX_FORMER_IDS));
    }

    /// Moves on to `end` without the bytes before it, so the backlog starts there.
    pub fn skip_to(&mut self, end: UnitEnd) {
        (self.start, self.offset, self.db) = (end.offset, end.offset, end.db);
        self.blocks.clear();
        self.buffered.set(0);
    }

    /// The id that the stream had when it last grew, which every later primary knows.
    #[inline]
    pub fn id_of_last_write(&self) -> &str {
        let unused = self.former.iter().rev().take_while(|(_, until)| *until == self.offset);
        unused.last().map_or(&self.id, |(id, _)| id)
    }

    pub fn memory_usage(&self) -> usize {
        self.buffered.get()
    }

    /// The offset before the oldest byte that is kept.
    pub fn start(&self) -> u64 {
        self.start
    }

    /// Whether all that follows `offset` of the stream `id` is here.
    pub fn continues(&self, id: &[u8], offset: u64) -> bool {
        let shared_until = match self.former.iter().find(|(former, _)| id == former.as_bytes()) {
            _ if id == self.id.as_bytes() => self.offset,
            Some((_, until)) => *until,
            None => return false,
        };
        self.is_recorded && (self.start..=shared_until).contains(&offset)
    }

    /// True means that it took another block, so that it is time to [`Self::trim`].
    #[inline]
    pub fn append(&mut self, mut bytes: &[u8]) -> bool {
        self.offset += bytes.len() as u64;
        let blocks = self.blocks.len();
        loop {
            if let Some(last) = self.blocks.back_mut() {
                let (now, later) = bytes.split_at(bytes.len().min(BLOCK_BYTES - last.len()));
                last.extend_from_slice(now);
                bytes = later;
            }
            if bytes.is_empty() {
                return self.blocks.len() > blocks;
            }
            self.blocks.push_back(Vec::with_capacity(BLOCK_BYTES));
            self.buffered.set(self.blocks.len() * BLOCK_BYTES);
        }
    }

    /// Drops the whole blocks before `offset`.
    pub fn trim(&mut self, offset: u64) {
        while self.start + BLOCK_BYTES as u64 <= offset {
            self.blocks.pop_front();
            self.start += BLOCK_BYTES as u64;
        }
        self.buffered.set(self.blocks.len() * BLOCK_BYTES);
    }

    /// Appends to `out` what follows `offset`, which is kept, until it holds about `most` bytes.
    pub fn read(&self, offset: u64, most: usize, out: &mut Vec<u8>) {
        let at = (offset - self.start) as usize;
        let mut skipped = at % BLOCK_BYTES;
        for block in self.blocks.range(at / BLOCK_BYTES..).take(most.div_ceil(BLOCK_BYTES)) {
            out.extend_from_slice(&block[std::mem::take(&mut skipped)..]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_kept_part_reads_back_as_it_was_appended() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut history, mut all) = (History::starting_at("a".into(), 7, 0), vec![0; 7]);
        for _ in 0..200 {
            let to_the_brim = BLOCK_BYTES - (all.len() - 7) % BLOCK_BYTES;
            let len = rng.choice([0, 1, 900, to_the_brim, 2 * BLOCK_BYTES + 1]).unwrap();
            let bytes = vec![rng.u8(..); len];
            history.append(&bytes);
            all.extend(bytes);
            let from = rng.u64(history.start()..=history.offset);
            history.trim(from);
            for from in [from, history.offset] {
                let mut read = Vec::new();
                history.read(from, usize::MAX, &mut read);
                assert!(read == all[from as usize..]);
            }
        }
    }

    #[test]
    fn data_whose_tail_is_dropped_still_goes_by_the_id_that_it_was_written_under() {
        let mut history = History::starting_at("new".into(), 20, 0);
        history.remember_until(vec![("a".into(), 10), ("b".into(), 25), ("c".into(), 30)], 20);
        assert_eq!(history.former, [("a".into(), 10), ("b".into(), 20)]);
        assert_eq!(history.id_of_last_write(), "b");
    }

    #[test]
    fn a_former_id_continues_only_up_to_where_it_changed() {
        let mut history = History::starting_at("old".into(), 10, 0);
        history.append(b"12345");
        history.rename("new".into());
        history.append(b"678");
        let continued = |id| (0..30).filter(|&at| history.continues(id, at)).collect::<Vec<_>>();
        assert_eq!(continued(b"old"), Vec::from_iter(10..=15));
        assert_eq!(continued(b"new"), Vec::from_iter(10..=18));
        assert_eq!(continued(b"other"), [0u64; 0]);
    }
}
