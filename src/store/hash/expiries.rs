//! The expiry times of a large hash's fields, by position in its dense array and in order of time.

use std::ops::Range;

use crate::store::Millis;
use crate::store::cache_lines::prefetch;
use crate::store::sorted_set::tree::{Key, Node};

/// Room for times is made for this many positions at once, and only where one is set.
const CHUNK: usize = 256;

/// Every time is exact as a score, since none is after [`LATEST_EXPIRY`](super::LATEST_EXPIRY).
#[derive(Clone, Default)]
pub struct Expiries {
    /// 0 stands for no time, and so does a position beyond the end of its chunk.
    by_position: Vec<Vec<Millis>>,
    /// Positions with equal times are in ascending order.
    by_time: Node,
    /// How many fields expire.
    len: usize,
    /// How many times have ever been set.
    uses: usize,
}

fn key_of(time: Millis, at: usize) -> Key {
    Key { score: time as f64, slot: at as u32 }
}

fn is_before(key: Key) -> impl Fn(Key) -> bool {
    // Positive scores are in the order of their bits, and one wide comparison needs no branch.
    let order = |key: Key| u128::from({ key.score }.to_bits()) << 64 | u128::from(key.slot);
    move |other| order(other) < order(key)
}

impl Expiries {
    #[inline]
    pub fn get(&self, at: usize) -> Option<Millis> {
        self.by_position.get(at / CHUNK)?.get(at % CHUNK).copied().filter(|&time| time != 0)
    }

    #[inline]
    pub fn prefetch(&self, at: usize) {
        let times = self.by_position.get(at / CHUNK).and_then(|chunk| chunk.get(at % CHUNK..));
        prefetch(times.unwrap_or_default(), 1);
    }

    /// The time and position of the field that expires after `rank` others.
    #[inline]
    pub fn nth(&self, rank: usize) -> Option<(Millis, usize)> {
        let (keys, at) = (rank < self.len).then(|| self.by_time.leaf_at(rank))?;
        Some((keys[at].score as Millis, keys[at].slot as usize))
    }

    pub fn count_expired(&self, cutoff: Millis) -> usize {
        self.by_time.count_before(|key| key.score < cutoff as f64)
    }

    pub fn count_expired_among(&self, positions: Range<usize>, cutoff: Millis) -> usize {
        positions.filter(|&at| self.has_expired(at, cutoff)).count()
    }

    #[inline]
    pub fn has_expired(&self, at: usize, cutoff: Millis) -> bool {
        self.get(at).is_some_and(|time| time < cutoff)
    }

    pub fn set(&mut self, at: usize, expiry: Option<Millis>) {
        let old = self.get(at);
        if old == expiry {
            return;
        }
        if let Some(time) = old {
            self.by_time.remove(at as u32, is_before(key_of(time, at)));
            self.len -= 1;
        }
        if let Some(time) = expiry {
            self.by_time.insert(key_of(time, at), is_before(key_of(time, at)));
            (self.len, self.uses) = (self.len + 1, self.uses + 1);
        }
        if self.by_position.len() <= at / CHUNK {
            self.by_position.resize_with(at / CHUNK + 1, Vec::new);
        }
        let chunk = &mut self.by_position[at / CHUNK];
        if chunk.len() <= at % CHUNK {
            let len = (at % CHUNK + 1).next_power_of_two();
            chunk.reserve_exact(len - chunk.len());
            chunk.resize(len, 0);
        }
        chunk[at % CHUNK] = expiry.unwrap_or(0);
    }

    /// Takes away the times of the fields at these ranks, and gives each after its position.
    pub fn take(&mut self, ranks: Range<usize>) -> Vec<(usize, Millis)> {
        let mut taken = Vec::with_capacity(ranks.len());
        self.by_time.remove_ranks(ranks, |keys| {
            taken.extend(keys.iter().map(|key| (key.slot as usize, key.score as Millis)))
        });
        taken.iter().for_each(|(at, _)| self.by_position[at / CHUNK][at % CHUNK] = 0);
        self.len -= taken.len();
        taken
    }

    /// Starts loading what [`Self::renumber`] changes.
    pub fn prefetch_move(&self, from: usize, to: usize) {
        if let Some(time) = self.get(from) {
            self.by_time.prefetch_leaf(is_before(key_of(time, from)));
            self.by_time.prefetch_leaf(is_before(key_of(time, to)));
        }
    }

    /// Follows a field that has moved to a position without a time.
    pub fn renumber(&mut self, from: usize, to: usize) {
        let expiry = self.get(from);
        self.set(from, None);
        self.set(to, expiry);
    }

    /// Frees the room for positions from `len` on, which have no times.
    pub fn truncate(&mut self, len: usize) {
        // A spare chunk keeps a hash that hovers around one size from making it again and again.
        self.by_position.truncate(len / CHUNK + 2);
    }

    /// Whether it is empty, and has been used enough to pay for making it again.
    pub fn is_spent(&self) -> bool {
        self.len == 0 && self.uses >= self.by_position.len()
    }

    /// About how many bytes are allocated.
    pub fn memory_usage(&self) -> usize {
        let times = match &self.by_position[..] {
            [only] => only.len(),
            chunks => chunks.len().min(self.uses) * CHUNK,
        };
        size_of::<Self>()
            + size_of_val(&self.by_position[..])
            + times * size_of::<Millis>()
            + self.by_time.memory_usage()
    }
}
