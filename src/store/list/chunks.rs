//! A list's chunks, each numbered by the position of its first element.
//!
//! Only differences between those numbers matter. So a change renumbers just the chunks on its
//! shorter side, none at the ends, and an element is found by binary search.

use std::collections::VecDeque;

use crate::store::packed::two_way::TwoWay;
use crate::store::unaligned::UnalignedBox;

pub type Chunk = TwoWay;

/// No chunk is empty, except that `One` with an empty chunk stands for none.
#[derive(Clone)]
pub enum Chunks {
    One(Chunk),
    Many(UnalignedBox<Many>),
}

#[derive(Clone, Default)]
pub struct Many {
    numbered: VecDeque<(i64, Chunk)>,
    elements: usize,
}

impl Many {
    /// Notes that the chunk at `at` has gained or lost elements.
    #[inline]
    fn renumber(&mut self, at: usize, gain: i64) {
        self.elements = self.elements.wrapping_add_signed(gain as isize);
        if gain == 0 {
        } else if at < self.numbered.len() / 2 {
            self.numbered.range_mut(..=at).for_each(|(start, _)| *start -= gain);
        } else {
            self.numbered.range_mut(at + 1..).for_each(|(start, _)| *start += gain);
        }
    }

    #[inline]
    fn origin(&self) -> i64 {
        self.numbered.front().map_or(0, |(start, _)| *start)
    }

    fn insert(&mut self, at: usize, chunk: Chunk) {
        let (end, gain) = (self.origin() + self.elements as i64, chunk.len() as i64);
        let start = self.numbered.get(at).map_or(end, |(start, _)| *start);
        self.numbered.insert(at, (start, chunk));
        self.renumber(at, gain);
    }
}

impl Default for Chunks {
    fn default() -> Self {
        Self::One(Chunk::default())
    }
}

impl Chunks {
    #[inline]
    pub fn count(&self) -> usize {
        match self {
            Self::One(chunk) => usize::from(!chunk.is_empty()),
            Self::Many(many) => many.numbered.len(),
        }
    }

    #[inline]
    pub fn elements(&self) -> usize {
        match self {
            Self::One(chunk) => chunk.len(),
            Self::Many(many) => many.elements,
        }
    }

    #[inline]
    pub fn get(&self, at: usize) -> &Chunk {
        match self {
            Self::One(chunk) => chunk,
            Self::Many(many) => &many.numbered[at].1,
        }
    }

    /// The chunk that holds an element, and the element's position within it.
    #[inline]
    pub fn locate(&self, index: usize) -> (usize, usize) {
        let Self::Many(many) = self else { return (0, index) };
        let number = many.origin() + index as i64;
        let at = many.numbered.partition_point(|(start, _)| *start <= number) - 1;
        (at, (number - many.numbered[at].0) as usize)
    }

    /// Changes a chunk, which must not end up empty.
    #[inline]
    pub fn change<R>(&mut self, at: usize, change: impl FnOnce(&mut Chunk) -> R) -> R {
        let many = match self {
            Self::One(chunk) => return change(chunk),
            Self::Many(many) => many,
        };
        let chunk = &mut many.numbered[at].1;
        let (old_len, result) = (chunk.len(), change(chunk));
        let gain = chunk.len() as i64 - old_len as i64;
        many.renumber(at, gain);
        result
    }

    #[inline]
    pub fn insert(&mut self, at: usize, chunk: Chunk) {
        match self {
            Self::One(only) if only.is_empty() => *only = chunk,
            Self::One(only) => {
                let mut many = Many::default();
                many.insert(0, std::mem::take(only));
                many.insert(at, chunk);
                *self = Self::Many(UnalignedBox::new(many));
            }
            Self::Many(many) => many.insert(at, chunk),
        }
    }

    #[inline]
    pub fn remove(&mut self, at: usize) -> Chunk {
        let chunk = self.change(at, std::mem::take);
        if let Self::Many(many) = self {
            let numbered = &mut many.numbered;
            numbered.remove(at);
            if numbered.len() < numbered.capacity() / 8 {
                numbered.shrink_to(numbered.len() * 2);
            }
        }
        chunk
    }

    pub fn memory_usage(&self) -> usize {
        const SAMPLES: usize = 64;
        let Self::Many(many) = self else { return self.get(0).memory_usage() };
        let sampled = many.numbered.iter().step_by(self.count().div_ceil(SAMPLES).max(1));
        let held: usize = sampled.clone().map(|(_, chunk)| chunk.memory_usage()).sum();
        size_of::<Many>()
            + many.numbered.capacity() * size_of::<(i64, Chunk)>()
            + held * self.count() / sampled.len().max(1)
    }
}
