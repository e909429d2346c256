//! A hash as commands read it: without the fields that have expired.

use super::iter::texts_of;
use super::{Field, Hash, Iter};
use crate::store::keyed::Form;
use crate::store::{Collection, Millis, Text, Tx, Variant, WrongType};

#[derive(Clone, Copy)]
pub struct Live<'a> {
    tx: &'a Tx,
    key: &'a [u8],
    hash: &'a Hash,
}

impl Tx {
    /// The hash at `key`. A missing key reads as an empty one.
    #[inline]
    pub fn hash(&self, key: &[u8]) -> Result<Live<'_>, WrongType> {
        let Some(entry) = self.entry(key) else {
            return Ok(Live { tx: self, key: &[], hash: Hash::empty() });
        };
        Ok(Live { tx: self, key: entry.key(), hash: Hash::of(entry.value()).ok_or(WrongType)? })
    }
}

impl<'a> Live<'a> {
    /// An expired field that this comes across is removed after the command.
    #[inline]
    pub fn field<'f>(self, name: &'f [u8]) -> Option<Field<'f>>
    where
        'a: 'f,
    {
        let field = self.hash.field(&self.hash.slot(name))?;
        self.is_live(field.expiry).then_some(field)
    }

    /// [`Self::field`] for the value alone.
    #[inline]
    pub fn get(self, name: &[u8]) -> Option<Text<'a>> {
        let slot = self.hash.slot(name);
        self.hash.value(&slot).filter(|_| self.is_live(self.hash.expiry(&slot)))
    }

    #[inline]
    fn is_live(self, expiry: Option<Millis>) -> bool {
        let has_expired = expiry.is_some_and(|time| time < self.tx.expiry_cutoff);
        if has_expired {
            self.tx.note_expired(self.tx.selected, self.key);
        }
        !has_expired
    }

    #[inline]
    pub fn len(self) -> usize {
        self.hash.len() - self.hash.count_expired(self.tx.expiry_cutoff)
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn iter(self) -> Iter<'a> {
        self.hash.unexpired(self.hash.0.items(), self.tx.expiry_cutoff)
    }

    /// The next cursor, and a page of about `count` fields.
    pub fn scan(self, cursor: u64, count: usize) -> (u64, Iter<'a>) {
        let (next, page) = self.hash.0.scan(cursor, count);
        (next, self.hash.unexpired(page, self.tx.expiry_cutoff))
    }

    /// Whether skipping fields takes a step for each.
    pub fn is_slow_to_skip(self) -> bool {
        self.hash.is_packed() || self.hash.has_expired_fields(self.tx.expiry_cutoff)
    }

    pub fn is_packed(self) -> bool {
        self.hash.is_packed()
    }

    /// A random field and its value, with a number that no other has. There must be one.
    #[inline]
    pub fn draw(self, rng: &mut fastrand::Rng) -> (usize, (Text<'a>, Text<'a>)) {
        let Form::Large(large) = &self.hash.0 else {
            let mut fields = self.iter();
            let at = rng.usize(..fields.len());
            return (at, fields.nth(at).expect("the position is below the length"));
        };
        loop {
            let at = rng.usize(..large.len());
            if !large.expiries().is_some_and(|all| all.has_expired(at, self.tx.expiry_cutoff)) {
                return (at, texts_of(large.get(at)));
            }
        }
    }
}
