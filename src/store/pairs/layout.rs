//! How the pairs of a chunk lie in its slots.

use std::ops::Range;

use super::{BLOCK_COST, CHUNK, Parts, Storable};
use crate::store::slab::block_bytes;

/// The length of the name, and that of name and value together.
const HEAD: usize = 2;
/// A pair of more bytes than this always has a block of its own.
pub const MAX_IN_SLOT: usize = 128;
/// Longer pairs seldom differ so little that slots would suit them for long.
const MAX_WITH_HEAD: usize = 64 - HEAD;

/// The default has room for nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    width: u8,
    /// Set if all names are this long and all pairs fill their slots, as ids and tokens do.
    /// Otherwise each slot starts with a [`HEAD`].
    name_len: Option<u8>,
}

impl Layout {
    /// The layout for these pairs and `new`, unless blocks would be leaner.
    pub fn of<'a>(pairs: impl Iterator<Item = Parts<'a>>, new: Parts<'_>) -> Option<Self> {
        let size = new.size();
        let (mut len, mut filled, mut longest, mut are_alike) = (0, 0, size, true);
        for pair in pairs {
            (len, filled, longest) = (len + 1, filled + pair.size(), longest.max(pair.size()));
            are_alike &= (pair.0.len(), pair.size()) == (new.0.len(), size);
        }
        if are_alike {
            (size <= MAX_IN_SLOT && block_bytes(CHUNK * size) <= CHUNK * (size + BLOCK_COST))
                .then_some(Self { width: size as u8, name_len: Some(new.0.len() as u8) })
        } else {
            let width = HEAD + longest;
            (longest <= MAX_WITH_HEAD && width * len <= filled + BLOCK_COST * len)
                .then_some(Self { width: width as u8, name_len: None })
        }
    }

    /// Whether `new` can join `len` pairs of `filled` bytes. It cannot if the slots have become far
    /// too wide for those.
    #[inline]
    pub fn admits(self, new: Parts<'_>, len: usize, filled: usize) -> bool {
        let width = self.width();
        match self.name_len {
            Some(name_len) => new.0.len() == usize::from(name_len) && new.size() == width,
            None => HEAD + new.size() <= width && width * len <= filled + 2 * BLOCK_COST * len,
        }
    }

    #[inline]
    pub fn width(self) -> usize {
        self.width.into()
    }

    /// Where a pair lies, and how long its name is.
    #[inline(always)]
    fn find(self, slots: &[u8], at: usize) -> (Range<usize>, usize) {
        let start = at * self.width();
        match self.name_len {
            Some(name_len) => (start..start + self.width(), name_len.into()),
            None => {
                let size = usize::from(slots[start + 1]);
                (start + HEAD..start + HEAD + size, slots[start].into())
            }
        }
    }

    #[inline(always)]
    pub fn read(self, slots: &[u8], at: usize) -> Parts<'_> {
        let (place, name_len) = self.find(slots, at);
        slots[place].split_at(name_len)
    }

    /// The name and the value in one piece, and the name's length.
    #[inline]
    pub fn joined_mut(self, slots: &mut [u8], at: usize) -> (&mut [u8], usize) {
        let (place, name_len) = self.find(slots, at);
        (&mut slots[place], name_len)
    }

    /// The pair must have been admitted.
    #[inline]
    pub fn write(self, slots: &mut [u8], at: usize, (name, value): Parts<'_>) {
        let mut slot = &mut slots[at * self.width()..];
        if self.name_len.is_none() {
            (slot[0], slot[1]) = (name.len() as u8, (name.len() + value.len()) as u8);
            slot = &mut slot[HEAD..];
        }
        slot[..name.len()].copy_from_slice(name);
        slot[name.len()..][..value.len()].copy_from_slice(value);
    }
}
