//! The members of a large sorted set, each under a number that stays while others come and go.

use std::ops::{Index, IndexMut};

use super::Item;

const INLINE_LEN: usize = 22;

/// Slots are allocated this many at most at a time, so that growing never copies them all.
const CHUNK: usize = if cfg!(test) { 64 } else { 1024 };

#[derive(Clone)]
enum Member {
    Vacant,
    Inline { len: u8, bytes: [u8; INLINE_LEN] },
    Long(Box<[u8]>),
}

#[derive(Clone)]
pub struct Slot {
    pub score: f64,
    member: Member,
}

impl Slot {
    #[inline]
    pub fn new(member: &[u8], score: f64) -> Self {
        if member.len() > INLINE_LEN {
            return Self { score, member: Member::Long(member.into()) };
        }
        let mut bytes = [0; INLINE_LEN];
        bytes[..member.len()].copy_from_slice(member);
        Self { score, member: Member::Inline { len: member.len() as u8, bytes } }
    }

    #[inline]
    pub fn member(&self) -> &[u8] {
        match &self.member {
            Member::Inline { len, bytes } => &bytes[..usize::from(*len)],
            Member::Long(bytes) => bytes,
            Member::Vacant => &[],
        }
    }

    #[inline]
    pub fn item(&self) -> Item<'_> {
        (self.member(), self.score)
    }

    pub fn is_vacant(&self) -> bool {
        matches!(self.member, Member::Vacant)
    }

    fn heap_len(&self) -> usize {
        if let Member::Long(bytes) = &self.member { bytes.len() } else { 0 }
    }
}

#[derive(Clone, Default)]
pub struct Slots {
    /// All but the last are full, and none is empty.
    chunks: Vec<Vec<Slot>>,
    /// May also hold numbers from `end` up, of slots that were since trimmed.
    vacant: Vec<u32>,
    end: u32,
    heap_bytes: usize,
}

impl Slots {
    /// Every slot's number is below this.
    #[inline]
    pub fn end(&self) -> u32 {
        self.end
    }

    #[inline]
    pub fn add(&mut self, slot: Slot) -> u32 {
        self.heap_bytes += slot.heap_len();
        while let Some(number) = self.vacant.pop() {
            if number < self.end {
                self[number] = slot;
                return number;
            }
        }
        let index = self.end as usize / CHUNK;
        if index == self.chunks.len() {
            self.chunks.push(Vec::new());
        }
        let chunk = &mut self.chunks[index];
        if chunk.len() == chunk.capacity() {
            chunk.reserve_exact((self.end as usize / 8).max(4).min(CHUNK - chunk.len()));
        }
        chunk.push(slot);
        self.end = self.end.checked_add(1).expect("memory ends before 2^32 members");
        self.end - 1
    }

    #[inline]
    pub fn vacate(&mut self, number: u32) {
        self.heap_bytes -= self[number].heap_len();
        self[number].member = Member::Vacant;
        self.vacant.push(number);
    }

    /// Gives up the last slot, moving its member to a vacant one. Gives that slot's number.
    pub fn trim(&mut self) -> Option<u32> {
        let last = self.chunks.last_mut()?.pop()?;
        self.chunks.pop_if(|chunk| chunk.is_empty());
        self.end -= 1;
        if self.vacant.capacity() > 4 * self.end as usize {
            self.vacant.retain(|&number| number < self.end);
            self.vacant.shrink_to_fit();
            self.chunks.shrink_to_fit();
        }
        self.heap_bytes -= last.heap_len();
        (!last.is_vacant()).then(|| self.add(last))
    }

    pub fn memory_usage(&self) -> usize {
        let spare = self.chunks.last().map_or(0, |chunk| chunk.capacity() - chunk.len());
        (self.end as usize + spare) * size_of::<Slot>()
            + self.chunks.capacity() * size_of::<Vec<Slot>>()
            + self.vacant.capacity() * size_of::<u32>()
            + self.heap_bytes
    }
}

impl Index<u32> for Slots {
    type Output = Slot;

    #[inline]
    fn index(&self, number: u32) -> &Slot {
        &self.chunks[number as usize / CHUNK][number as usize % CHUNK]
    }
}

impl IndexMut<u32> for Slots {
    #[inline]
    fn index_mut(&mut self, number: u32) -> &mut Slot {
        &mut self.chunks[number as usize / CHUNK][number as usize % CHUNK]
    }
}
