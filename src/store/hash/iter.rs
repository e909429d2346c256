//! Going through the fields of a hash.

use super::{Expiries, Field, Hash, expiry};
use crate::store::dense;
use crate::store::keyed::{Form, Items};
use crate::store::pairs::Parts;
use crate::store::{Millis, Text, packed};

/// Each field with its value.
pub struct Iter<'a>(Source<'a>);

enum Source<'a> {
    Pairs(packed::Items<'a>),
    Triples(packed::Items<'a>),
    Large(dense::Iter<'a>),
    /// Passes over the fields that expire before `cutoff`, and gives `left` others.
    Unexpired {
        pairs: dense::Iter<'a>,
        expiries: &'a Expiries,
        cutoff: Millis,
        left: usize,
    },
}

impl Hash {
    #[inline]
    pub fn iter(&self) -> Iter<'_> {
        self.iter_over(self.0.items())
    }

    /// [`Self::iter`] with the expiry times.
    pub fn fields(&self) -> impl Iterator<Item = Field<'_>> {
        let (mut triples, expiries) = match &self.0 {
            Form::Packed(packed) => (packed.holds_triples().then(|| packed.iter()), None),
            Form::Large(large) => (None, large.expiries()),
        };
        self.iter().enumerate().map(move |(at, (name, value))| {
            let expiry = match &mut triples {
                Some(items) => items.nth(2).and_then(expiry::decode),
                None => expiries.and_then(|expiries| expiries.get(at)),
            };
            Field { name, value, expiry }
        })
    }

    /// Those of `items` that do not expire before `cutoff`. They must be all of a packed form.
    #[inline]
    pub(super) fn unexpired<'a>(&'a self, items: Items<'a>, cutoff: Millis) -> Iter<'a> {
        let expired = self.count_expired(cutoff);
        match (&self.0, items) {
            (_, items) if expired == 0 => self.iter_over(items),
            (Form::Large(large), Items::Large(pairs)) if let Some(expiries) = large.expiries() => {
                let hidden = match pairs.len() == large.len() {
                    true => expired,
                    false => expiries.count_expired_among(pairs.positions(), cutoff),
                };
                Iter(Source::Unexpired { left: pairs.len() - hidden, pairs, expiries, cutoff })
            }
            (_, items) => {
                let mut fields = self.iter_over(items);
                fields.nth(expired - 1);
                fields
            }
        }
    }

    #[inline]
    fn iter_over<'a>(&self, items: Items<'a>) -> Iter<'a> {
        Iter(match (&self.0, items) {
            (Form::Packed(packed), Items::Packed(items)) if packed.holds_triples() => {
                Source::Triples(items)
            }
            (_, Items::Packed(items)) => Source::Pairs(items),
            (_, Items::Large(pairs)) => Source::Large(pairs),
        })
    }
}

#[inline]
pub(super) fn texts_of((field, value): Parts<'_>) -> (Text<'_>, Text<'_>) {
    (Text::Bytes(field), Text::Bytes(value))
}

impl<'a> Iterator for Iter<'a> {
    type Item = (Text<'a>, Text<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.nth(0)
    }

    #[inline]
    fn nth(&mut self, skipped: usize) -> Option<Self::Item> {
        match &mut self.0 {
            Source::Pairs(items) => items.nth(skipped.saturating_mul(2)).zip(items.next()),
            Source::Triples(items) => {
                let pair = items.nth(skipped.saturating_mul(3)).zip(items.next());
                items.pass(1);
                pair
            }
            Source::Large(pairs) => pairs.nth(skipped).map(texts_of),
            Source::Unexpired { pairs, expiries, cutoff, left } => {
                let (start, positions) = (pairs.positions().start, pairs.positions());
                let at = positions.filter(|&at| !expiries.has_expired(at, *cutoff)).nth(skipped);
                *left = left.saturating_sub(skipped).saturating_sub(1);
                pairs.nth(at.map_or(usize::MAX, |at| at - start)).map(texts_of)
            }
        }
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = match &self.0 {
            Source::Pairs(items) => items.len() / 2,
            Source::Triples(items) => items.len() / 3,
            Source::Large(pairs) => pairs.len(),
            Source::Unexpired { left, .. } => *left,
        };
        (len, Some(len))
    }
}

impl ExactSizeIterator for Iter<'_> {}
