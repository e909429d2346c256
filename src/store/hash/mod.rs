//! The hash type. A small one is packed, each field before its value, in the order of insertion.
//!
//! Once a field of a packed hash gets an expiry time, every value there is followed by its time or
//! by 0. As in Redis, the fields that expire then come first, the soonest at the front.
//! A large hash keeps its times beside its fields, in [`Expiries`].
//!
//! The methods of [`Hash`] see expired fields too, until they are removed. [`Live`] hides them.

mod builder;
mod expiries;
mod expiry;
mod iter;
mod live;

use std::ops::Range;
use std::sync::LazyLock;

pub use builder::Builder;
pub(super) use expiries::Expiries;
pub use expiry::LATEST_EXPIRY;
pub use iter::Iter;
pub use live::Live;

use super::keyed::{self, Form};
use super::pack_limits::MAX_PACKED_BYTES;
use super::packed::{Encoded, MAX_ITEMS, Packed};
use super::unaligned::UnalignedBox;
use super::{Collection, Edit, Millis, PackLimits, Text, UndoBuffer, UndoWriter, hash_bytes};

/// A string that is over the limit for packing still fits while the buffer stays this small, which
/// suits records with a little JSON.
const SMALL_BUFFER: usize = 2048;

#[derive(Clone, Default)]
pub struct Hash(Form);

#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub name: Text<'a>,
    pub value: Text<'a>,
    pub expiry: Option<Millis>,
}

/// A field that was looked for, so that reading and then writing it takes one search.
/// It is valid until the hash changes.
pub struct Slot<'a> {
    field: &'a [u8],
    /// The field's hash, if it was looked for in the large form.
    hash: u64,
    /// The value's bytes in the packed form. In the large form, it starts at the field's position.
    found: Option<Range<usize>>,
}

pub enum Undo {
    Keyed(keyed::Undo),
    /// These bytes of the packed form were rotated left by so many.
    Rotated(Range<usize>, usize),
    /// The field at this position of the large form had this expiry time. Such a step comes before
    /// every change to a field that expires, so that a snapshot learns its time.
    HadExpiry(usize, Option<Millis>),
}

impl Hash {
    /// What a missing key reads as.
    #[inline]
    pub fn empty() -> &'static Self {
        static EMPTY: LazyLock<Hash> = LazyLock::new(Hash::default);
        &EMPTY
    }

    #[inline]
    pub fn slot<'a>(&self, field: &'a [u8]) -> Slot<'a> {
        match &self.0 {
            Form::Packed(packed) => {
                let name = match packed.holds_triples() {
                    false => packed.find::<2>(Encoded::of(field)),
                    true => packed.find::<3>(Encoded::of(field)),
                };
                Slot { field, hash: 0, found: name.map(|name| packed.place_at(name.end)) }
            }
            Form::Large(dense) => {
                let hash = hash_bytes(field);
                Slot { field, hash, found: dense.find(hash, field).map(|at| at..at + 1) }
            }
        }
    }

    #[inline]
    pub fn value(&self, slot: &Slot<'_>) -> Option<Text<'_>> {
        let found = slot.found.clone()?;
        Some(match &self.0 {
            Form::Packed(packed) => packed.get(found),
            Form::Large(dense) => Text::Bytes(dense.get(found.start).1),
        })
    }

    #[inline]
    pub fn get(&self, field: &[u8]) -> Option<Text<'_>> {
        self.value(&self.slot(field))
    }

    pub(super) fn form(&self) -> &Form {
        &self.0
    }

    pub fn is_packed(&self) -> bool {
        matches!(self.0, Form::Packed(_))
    }

    /// Sets a field, which keeps any expiry time that it has.
    #[inline]
    fn write(
        &mut self,
        slot: &Slot<'_>,
        value: Text<'_>,
        limits: &PackLimits,
        undo_writer: &mut UndoWriter<'_>,
    ) -> keyed::Undo {
        match (&mut self.0, slot.found.clone()) {
            (Form::Packed(packed), found) if has_room(packed, slot, value, limits) => {
                let (value, end) = (Encoded::new(value), packed.size());
                keyed::Undo::Spliced(match found {
                    Some(place) => packed.splice(place, 1, &[value], undo_writer),
                    None => {
                        let items = [Encoded::of(slot.field), value, expiry::encode(None)];
                        packed.splice(end..end, 0, &items[..items_per_field(packed)], undo_writer)
                    }
                })
            }
            (Form::Packed(_), _) => self.outgrow(slot.field, value),
            (Form::Large(dense), Some(Range { start: at, .. })) => {
                keyed::Undo::Replaced(at, dense.replace(at, (slot.field, &*value.bytes())))
            }
            (Form::Large(dense), None) => {
                dense.push_hashed(slot.hash, (slot.field, &*value.bytes()));
                keyed::Undo::Pushed
            }
        }
    }

    /// Sets a field of a hash that is not under a key yet, and says whether it is new.
    fn insert(&mut self, field: &[u8], value: &[u8]) -> bool {
        let slot = self.slot(field);
        self.write(&slot, Text::Bytes(value), &PackLimits::DEFAULT, &mut UndoWriter::none());
        slot.found.is_none()
    }

    #[cold]
    fn outgrow(&mut self, field: &[u8], value: Text<'_>) -> keyed::Undo {
        let mut large = self.to_large();
        large.insert(field, &value.bytes());
        self.0.rebuild(large.0)
    }

    fn to_large(&self) -> Self {
        let mut large = UnalignedBox::<keyed::Large>::default();
        for (at, Field { name, value, expiry }) in self.fields().enumerate() {
            large.push((&*name.bytes(), &*value.bytes()));
            large.set_expiry(at, expiry);
        }
        Self(Form::Large(large))
    }
}

#[inline]
fn items_per_field(packed: &Packed) -> usize {
    2 + usize::from(packed.holds_triples())
}

#[inline]
fn has_room(packed: &Packed, slot: &Slot<'_>, value: Text<'_>, limits: &PackLimits) -> bool {
    let (field_len, replaced) = (slot.field.len(), slot.found.as_ref().map_or(0, Range::len));
    let value_len = if let Text::Bytes(bytes) = value { bytes.len() } else { 0 };
    let is_short = field_len.max(value_len) <= limits.hash_string_len;
    let max_size = if is_short { MAX_PACKED_BYTES } else { SMALL_BUFFER };
    let max_items = (items_per_field(packed) * limits.hash_fields).min(MAX_ITEMS);
    (slot.found.is_some() || packed.len() < max_items)
        && packed.size() - replaced + field_len + value_len <= max_size
}

/// These take an expired field for one that exists, so commands come here through
/// [`Tx::edit_fields`](super::Tx::edit_fields).
impl Edit<'_, Hash> {
    /// Sets a field, which loses any expiry time, and says whether it is new.
    #[inline]
    pub fn set(&mut self, slot: Slot<'_>, value: Text<'_>) -> bool {
        if self.write(&slot, value).is_some() {
            self.retime(&self.slot(slot.field), None);
        }
        slot.found.is_none()
    }

    /// Sets a field, which keeps any expiry time.
    #[inline]
    pub fn update(&mut self, slot: Slot<'_>, value: Text<'_>) {
        if let Some(time) = self.write(&slot, value) {
            self.describe_expiry(&[slot.field], Some(time));
        }
    }

    /// Sets a field and gives its expiry time. The field keeps that, but loses it in a replay.
    #[inline]
    fn write(&mut self, slot: &Slot<'_>, value: Text<'_>) -> Option<Millis> {
        let expiry = self.expiry(slot);
        if expiry.is_some()
            && let (Form::Large(_), Some(found)) = (&self.0, &slot.found)
        {
            self.record(Undo::HadExpiry(found.start, expiry));
        }
        let (key, limits, (hash, mut undo_writer)) = (self.key, self.limits, self.parts());
        let undo = hash.write(slot, value, limits, &mut undo_writer);
        self.record(Undo::Keyed(undo));
        self.count_changes(1);
        if let Some(effects) = self.effects() {
            effects.extend("HSET", key, &[slot.field, &value.bytes()]);
        }
        expiry
    }

    /// Removes a field, and says whether it was there.
    #[inline]
    pub fn remove(&mut self, slot: Slot<'_>) -> bool {
        let Some(found) = slot.found.clone() else { return false };
        if !self.is_packed() && self.expiry(&slot).is_some() {
            self.retime(&slot, None);
        }
        let (key, (hash, mut undo_writer)) = (self.key, self.parts());
        let undo = match &mut hash.0 {
            Form::Packed(packed) => {
                let (place, items) = (slot.place_in(packed), items_per_field(packed));
                keyed::Undo::Spliced(packed.splice(place, items, &[], &mut undo_writer))
            }
            Form::Large(large) => {
                keyed::Undo::Removed(found.start, large.remove(slot.hash, found.start))
            }
        };
        self.record(Undo::Keyed(undo));
        self.count_changes(1);
        if let Some(effects) = self.effects() {
            effects.extend("HDEL", key, &[slot.field]);
        }
        true
    }
}

impl Slot<'_> {
    /// The bytes that a field which was found takes in the packed form, with its value and time.
    #[inline]
    fn place_in(&self, packed: &Packed) -> Range<usize> {
        let value = self.found.clone().expect("the field was found");
        let end = if packed.holds_triples() { packed.place_at(value.end).end } else { value.end };
        value.start - Encoded::of(self.field).size::<false>()..end
    }
}

impl Collection for Hash {
    type Undo = Undo;

    fn undo(&mut self, step: Undo, undo_buffer: &UndoBuffer) {
        match (&mut self.0, step) {
            (form, Undo::Keyed(step)) => form.undo(step, undo_buffer),
            (Form::Packed(packed), Undo::Rotated(place, by)) => {
                packed.rotate_left(place.clone(), place.len() - by);
            }
            (Form::Large(large), Undo::HadExpiry(at, expiry)) => large.set_expiry(at, expiry),
            _ => unreachable!("a change is undone on the form that it was made to"),
        }
    }

    #[inline]
    fn len(&self) -> usize {
        self.iter().len()
    }

    #[inline]
    fn soonest_expiry(&self) -> Option<Millis> {
        match &self.0 {
            Form::Packed(packed) if packed.holds_triples() => self.nth_expiry(0),
            Form::Packed(_) => None,
            Form::Large(large) => large.expiries()?.nth(0).map(|(time, _)| time),
        }
    }

    #[inline]
    fn prefetch_buffer(&self) -> bool {
        self.0.prefetch_buffer()
    }

    #[inline]
    fn prefetch_item(&self, hash: u64) {
        self.0.prefetch_item(hash);
    }

    fn encoding(&self) -> &'static str {
        self.0.encoding()
    }

    fn memory_usage(&self) -> usize {
        self.0.memory_usage()
    }
}
