//! A small sorted set in one buffer of exactly its size.
//!
//! ```text
//! (score, member)... | (score's width, member's length)... | count
//! ```
//!
//! With the lengths apart from the bytes, it reads from either end and a search skips items
//! without waiting on memory. A whole score takes as few bytes as it needs, and any other takes 8.

use std::ops::Range;

use super::{Item, Scores, precedes};
use crate::store::packed::int_width;
use crate::store::slab::Bytes;

pub const MAX_ITEMS: usize = 128;
pub const MAX_MEMBER_LEN: usize = 64;
const FLOAT_WIDTH: usize = 8;

type Head = [u8; 2];

#[derive(Clone, Default)]
pub struct Small(Bytes);

impl Small {
    /// `None` if they do not fit. The members must differ.
    pub fn of(items: &mut [Item<'_>]) -> Option<Self> {
        let lens = || items.iter().map(|(member, _)| member.len());
        if items.len() > MAX_ITEMS || lens().any(|len| len > MAX_MEMBER_LEN) {
            return None;
        }
        let most = lens().sum::<usize>() + items.len() * (FLOAT_WIDTH + size_of::<Head>()) + 1;
        let (mut bytes, mut heads) = (Vec::with_capacity(most), [Head::default(); MAX_ITEMS]);
        items.iter_mut().for_each(|(_, score)| *score += 0.0);
        items.sort_unstable_by(|a, b| a.1.total_cmp(&b.1).then_with(|| a.0.cmp(b.0)));
        for (head, (member, score)) in heads.iter_mut().zip(&*items) {
            let (score, width) = write_score(*score);
            bytes.extend_from_slice(&score[..width]);
            bytes.extend_from_slice(member);
            *head = [width as u8, member.len() as u8];
        }
        bytes.extend_from_slice(heads[..items.len()].as_flattened());
        bytes.push(items.len() as u8);
        Some(Self(Bytes::of([&bytes])))
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.last().map_or(0, |&count| count.into())
    }

    #[inline]
    pub fn prefetch(&self) {
        self.0.prefetch();
    }

    pub fn memory_usage(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn has_room_for(&self, member: &[u8]) -> bool {
        member.len() <= MAX_MEMBER_LEN && (self.len() < MAX_ITEMS || self.find(member).is_some())
    }

    #[inline]
    pub fn iter(&self) -> Items<'_> {
        Items::of(&self.0)
    }

    #[inline]
    pub fn range(&self, ranks: Range<usize>) -> Items<'_> {
        let all = self.iter();
        Items { bodies: &all.bodies[all.span(&ranks)], heads: &all.heads[ranks] }
    }

    /// The member's rank and score.
    #[inline]
    pub fn find(&self, member: &[u8]) -> Option<(usize, f64)> {
        let (Items { heads, bodies }, mut end) = (self.iter(), 0);
        for (rank, &[width, len]) in heads.iter().enumerate() {
            let (start, middle) = (end, end + usize::from(width));
            end = middle + usize::from(len);
            // Members tend to share their first bytes, so the last one tells them apart sooner.
            if usize::from(len) == member.len()
                && member.last().is_none_or(|&last| last == bodies[end - 1])
                && bodies[middle..end] == *member
            {
                return Some((rank, read_score(&bodies[start..], width.into())));
            }
        }
        None
    }

    #[inline]
    pub fn update(
        &mut self,
        member: &[u8],
        decide: impl FnOnce(Option<f64>) -> Option<f64>,
    ) -> Scores {
        let (rank, old) = self.find(member).unzip();
        let new = decide(old);
        if let Some(score) = new {
            // A new score is most often as wide as the old one, and then the buffer stays.
            let used = rank.map_or(self.0.len(), |rank| cut(&mut self.0, rank..rank + 1));
            self.add(used, member, score);
        }
        (old, new)
    }

    /// The set is the first `used` bytes of the buffer.
    fn add(&mut self, used: usize, member: &[u8], score: f64) {
        // New scores are most often the highest, as times are.
        let mut before = Items::of(&self.0[..used]);
        let (count, heads_at) = (before.heads.len(), before.bodies.len());
        let (rank, body_at) = loop {
            let place = (before.heads.len(), before.bodies.len());
            if before.next_back().is_none_or(|item| precedes(item, (member, score))) {
                break place;
            }
        };
        let (score, width) = write_score(score);
        let (body_len, head_len) = (width + member.len(), size_of::<Head>());
        let (head_at, end) = (heads_at + head_len * rank, heads_at + head_len * count);
        self.0.resize(end + body_len + head_len + 1);
        let bytes = &mut *self.0;
        bytes.copy_within(head_at..end, head_at + body_len + head_len);
        bytes.copy_within(body_at..head_at, body_at + body_len);
        bytes[body_at..][..width].copy_from_slice(&score[..width]);
        bytes[body_at + width..][..member.len()].copy_from_slice(member);
        bytes[head_at + body_len..][..head_len].copy_from_slice(&[width as u8, member.len() as u8]);
        bytes[end + body_len + head_len] = count as u8 + 1;
    }

    pub fn remove_ranks(&mut self, ranks: Range<usize>) {
        if !ranks.is_empty() {
            let used = cut(&mut self.0, ranks);
            self.0.resize(used);
        }
    }
}

/// Moves what is left of a set without these ranks to the start of its bytes, and gives its size.
fn cut(bytes: &mut [u8], ranks: Range<usize>) -> usize {
    let all = Items::of(bytes);
    let (bodies, count) = (all.span(&ranks), all.heads.len());
    let [start, end, last] =
        [ranks.start, ranks.end, count].map(|rank| all.bodies.len() + size_of::<Head>() * rank);
    bytes.copy_within(bodies.end..start, bodies.start);
    bytes.copy_within(end..last, start - bodies.len());
    let count_at = last - bodies.len() - (end - start);
    bytes[count_at] = (count - ranks.len()) as u8;
    count_at + 1
}

/// The little-endian bytes of a score, and how many of them it needs.
#[inline]
fn write_score(score: f64) -> ([u8; 8], usize) {
    let whole = score as i64;
    match int_width(whole) {
        width @ ..FLOAT_WIDTH if whole as f64 == score => (whole.to_le_bytes(), width),
        _ => (score.to_le_bytes(), FLOAT_WIDTH),
    }
}

/// Reads the score that `body` starts with.
#[inline]
fn read_score(body: &[u8], width: usize) -> f64 {
    let word = match body.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => body.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    };
    if width == FLOAT_WIDTH {
        return f64::from_bits(word);
    }
    let unused = 64 - 8 * width;
    ((word << unused) as i64 >> unused) as f64
}

pub struct Items<'a> {
    heads: &'a [Head],
    bodies: &'a [u8],
}

impl<'a> Items<'a> {
    #[inline]
    fn of(set: &'a [u8]) -> Self {
        let (&count, items) = set.split_last().unwrap_or((&0, &[]));
        let (bodies, heads) = items.split_at(items.len() - size_of::<Head>() * usize::from(count));
        Self { heads: heads.as_chunks().0, bodies }
    }

    #[inline]
    pub fn remaining(&self) -> usize {
        self.heads.len()
    }

    /// Where the bodies of `ranks` lie.
    #[inline]
    fn span(&self, ranks: &Range<usize>) -> Range<usize> {
        let total = |heads: &[Head]| heads.iter().copied().map(body_len).sum::<usize>();
        let start = total(&self.heads[..ranks.start]);
        if ranks.end == self.heads.len() {
            return start..self.bodies.len();
        }
        start..start + total(&self.heads[ranks.clone()])
    }
}

#[inline]
fn body_len([width, len]: Head) -> usize {
    usize::from(width) + usize::from(len)
}

#[inline]
fn item_of([width, _]: Head, body: &[u8]) -> Item<'_> {
    (&body[width.into()..], read_score(body, width.into()))
}

impl<'a> Iterator for Items<'a> {
    type Item = Item<'a>;

    #[inline]
    fn next(&mut self) -> Option<Item<'a>> {
        let head = *self.heads.split_off_first()?;
        Some(item_of(head, self.bodies.split_off(..body_len(head))?))
    }
}

impl DoubleEndedIterator for Items<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        let head = *self.heads.split_off_last()?;
        Some(item_of(head, self.bodies.split_off(self.bodies.len() - body_len(head)..)?))
    }
}
