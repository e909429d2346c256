//! Reading and changing the expiry times of a hash's fields.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::SmallVec;

use super::{Field, Hash, Slot, Undo};
use crate::resp::number::format_int;
use crate::store::hashing::{Prehash, finish_all};
use crate::store::keyed::{self, Form, Large};
use crate::store::packed::{Encoded, MAX_ITEMS, Packed};
use crate::store::{Audience, Collection, Edit, Effects, Millis, Text, hash_bytes};

/// The latest time that Redis 8.8 takes for a field, which is in the year 4199.
pub const LATEST_EXPIRY: Millis = (1 << 46) - 1;

/// Other servers run an effect about expiry in a script, which limits its arguments.
const MAX_FIELDS_IN_EFFECT: usize = 1024;

/// Valkey takes later times, and a file or a primary's stream can hold any.
pub(super) fn clamp(time: Millis) -> Millis {
    time.clamp(1, LATEST_EXPIRY)
}

#[inline]
pub(super) fn encode(expiry: Option<Millis>) -> Encoded<'static> {
    Encoded::new(Text::Int(expiry.map_or(0, clamp)))
}

#[inline]
pub(super) fn decode(item: Text<'_>) -> Option<Millis> {
    item.as_int().filter(|&time| time != 0)
}

/// The packed form with times, of fields in their order. `None` if they are too many.
pub(super) fn pack<'a>(fields: impl Iterator<Item = Field<'a>>) -> Option<Packed> {
    let items =
        |Field { name, value, expiry }| [Encoded::new(name), Encoded::new(value), encode(expiry)];
    let items: SmallVec<[_; 48]> = fields.flat_map(items).collect();
    (items.len() <= MAX_ITEMS).then(|| Packed::of_triples(&items))
}

/// The place and the expiry time of each field in a packed form with times.
#[inline]
fn triples(packed: &Packed) -> impl Iterator<Item = (Range<usize>, Option<Millis>)> {
    let mut items = packed.iter();
    std::iter::from_fn(move || {
        let start = items.pass(2).start;
        items.next().map(|time| (start..items.place().start, decode(time)))
    })
}

impl Hash {
    #[inline]
    pub fn expiry(&self, slot: &Slot<'_>) -> Option<Millis> {
        let found = slot.found.as_ref()?;
        match &self.0 {
            Form::Packed(packed) if packed.holds_triples() => {
                decode(packed.get(packed.place_at(found.end)))
            }
            Form::Packed(_) => None,
            Form::Large(large) => large.expiries()?.get(found.start),
        }
    }

    #[inline]
    pub fn field<'a>(&'a self, slot: &Slot<'a>) -> Option<Field<'a>> {
        let (name, value) = (Text::Bytes(slot.field), self.value(slot)?);
        Some(Field { name, value, expiry: self.expiry(slot) })
    }

    /// The time of the field that expires after `rank` others.
    pub(in crate::store) fn nth_expiry(&self, rank: usize) -> Option<Millis> {
        match &self.0 {
            Form::Packed(packed) if packed.holds_triples() => triples(packed).nth(rank)?.1,
            Form::Packed(_) => None,
            Form::Large(large) => large.expiries()?.nth(rank).map(|(time, _)| time),
        }
    }

    #[inline]
    pub(in crate::store) fn has_expired_fields(&self, cutoff: Millis) -> bool {
        self.soonest_expiry().is_some_and(|time| time < cutoff)
    }

    #[inline]
    pub(in crate::store) fn count_expired(&self, cutoff: Millis) -> usize {
        match &self.0 {
            _ if !self.has_expired_fields(cutoff) => 0,
            Form::Packed(packed) => {
                triples(packed).take_while(|(_, time)| time.is_some_and(|it| it < cutoff)).count()
            }
            Form::Large(large) => large.expiries().map_or(0, |all| all.count_expired(cutoff)),
        }
    }

    /// Adds the effects that give a copy of this hash, without times, its times and its order.
    pub fn describe_expiry(&self, key: &[u8], effects: &mut Effects) {
        if self.soonest_expiry().is_none() {
            return;
        }
        let mut fields = Vec::from_iter(self.fields().filter(|field| field.expiry.is_some()));
        // A packed field goes in front of those that have the same time.
        fields.reverse();
        fields.sort_by_key(|field| field.expiry);
        for run in fields.chunk_by(|a, b| a.expiry == b.expiry) {
            let names = Vec::from_iter(run.iter().map(|field| field.name.bytes()));
            describe(effects, key, &Vec::from_iter(names.iter().map(|it| &**it)), run[0].expiry);
        }
    }
}

fn describe(effects: &mut Effects, key: &[u8], fields: &[&[u8]], expiry: Option<Millis>) {
    let time = expiry.map(format_int);
    for fields in fields.chunks(MAX_FIELDS_IN_EFFECT) {
        let count = format_int(fields.len() as i64);
        let mut effect = match &time {
            Some(time) => {
                Audience::FieldExpiry.wrap(&[b"HPEXPIREAT", key, time, b"FIELDS", &count])
            }
            None => Audience::FieldExpiry.wrap(&[b"HPERSIST", key, b"FIELDS", &count]),
        };
        effect.extend_from_slice(fields);
        effects.command(&effect);
    }
}

impl Edit<'_, Hash> {
    /// Shows `decide` each named field in turn, and gives it this expiry time if the answer is yes.
    /// A time in the past deletes the field. It raises the events too.
    #[inline]
    pub fn set_expiry<'f>(
        &mut self,
        fields: impl IntoIterator<Item = &'f [u8]>,
        expiry: Option<Millis>,
        mut decide: impl FnMut(Option<Field<'_>>) -> bool,
    ) {
        let is_past = expiry.is_some_and(|time| time <= self.expiry_cutoff);
        let (expiry, mut changed) = (expiry.map(clamp), SmallVec::<[&[u8]; 8]>::new());
        for field in fields {
            let slot = self.slot(field);
            if !decide(self.field(&slot)) || slot.found.is_none() {
            } else if is_past {
                self.remove(slot);
                self.notify_field("hdel", field);
            } else if expiry.is_some() || self.expiry(&slot).is_some() {
                self.retime(&slot, expiry);
                self.notify_field(if expiry.is_some() { "hexpire" } else { "hpersist" }, field);
                changed.push(field);
                self.count_changes(1);
            }
        }
        self.describe_expiry(&changed, expiry);
    }

    /// Sets fields, all with this expiry time.
    #[inline]
    pub fn set_expiring(&mut self, pairs: &[[&[u8]; 2]], time: Millis) {
        let before = self.dirty_count();
        for [field, value] in pairs {
            self.write(&self.slot(field), Text::Bytes(value));
        }
        self.set_expiry(pairs.iter().map(|[field, _]| *field), Some(time), |_| true);
        self.set_dirty_count(before + pairs.len());
    }

    pub(super) fn describe_expiry(&mut self, fields: &[&[u8]], expiry: Option<Millis>) {
        let key = self.key;
        if !fields.is_empty()
            && let Some(effects) = self.effects()
        {
            describe(effects, key, fields, expiry);
        }
    }

    /// Changes the expiry time of a field that exists, with no effect.
    pub(super) fn retime(&mut self, slot: &Slot<'_>, expiry: Option<Millis>) {
        let (old, found) = (self.expiry(slot), slot.found.clone().expect("the field exists"));
        let (hash, mut undo_writer) = self.parts();
        match &mut hash.0 {
            Form::Large(large) => {
                large.set_expiry(found.start, expiry);
                self.record(Undo::HadExpiry(found.start, old));
            }
            Form::Packed(packed) if packed.holds_triples() => {
                let time = packed.place_at(found.end);
                let splice = packed.splice(time, 1, &[encode(expiry)], &mut undo_writer);
                let rotation = move_into_order(packed, slot.place_in(packed), expiry);
                self.record(Undo::Keyed(keyed::Undo::Spliced(splice)));
                rotation.into_iter().for_each(|step| self.record(step));
            }
            Form::Packed(_) => {
                let with_times =
                    pack(hash.fields()).map_or_else(|| hash.to_large().0, Form::Packed);
                let undo = hash.0.rebuild(with_times);
                self.record(Undo::Keyed(undo));
                self.retime(&self.slot(slot.field), expiry);
            }
        }
    }

    fn remove_uncounted(&mut self, slot: Slot<'_>) {
        let before = self.dirty_count();
        self.remove(slot);
        self.set_dirty_count(before);
    }

    /// Removes a field if it has expired, and says whether it had.
    pub(in crate::store) fn remove_if_expired(&mut self, field: &[u8]) -> bool {
        let slot = self.slot(field);
        let has_expired = self.expiry(&slot).is_some_and(|time| time < self.expiry_cutoff);
        if has_expired {
            self.remove_uncounted(slot);
            self.notify_field("hexpired", field);
        }
        has_expired
    }

    /// Removes `count` of the fields that have expired, which are `expired` in all.
    pub(in crate::store) fn remove_expired(&mut self, count: usize, expired: usize) {
        let mut name = Vec::new();
        let Form::Large(large) = &mut self.value.0 else {
            for _ in 0..count {
                let soonest = self.fields().next().expect("so many have expired");
                (*soonest.name.bytes()).clone_into(&mut name);
                self.remove_uncounted(self.slot(&name));
                self.notify_field("hexpired", &name);
            }
            return;
        };
        // The latest tend to be the last in the array, so that no others have to move.
        let soonest_first = large.take_expiries(expired - count..expired);
        // From the last position down, none of them moves before its turn.
        let mut last_first = soonest_first.clone();
        last_first.sort_unstable_by_key(|&(at, _)| Reverse(at));
        prefetch_removals(large, &last_first);
        for (at, time) in soonest_first {
            self.record(Undo::HadExpiry(at, Some(time)));
            self.copy_name(at, &mut name);
            self.notify_field("hexpired", &name);
        }
        for (at, _) in last_first {
            self.copy_name(at, &mut name);
            let slot = Slot { field: &name, hash: hash_bytes(&name), found: Some(at..at + 1) };
            self.remove_uncounted(slot);
        }
    }

    fn copy_name(&self, at: usize, name: &mut Vec<u8>) {
        let Form::Large(large) = &self.0 else { unreachable!("a large form stays large") };
        large.name(at).clone_into(name);
    }
}

/// Overlaps the cache misses of removing these fields, and of moving the last ones into their gaps.
fn prefetch_removals(large: &Large, fields: &[(usize, Millis)]) {
    let gaps = fields.iter().map(|&(at, _)| at);
    let moves = (0..large.len()).rev().zip(gaps.clone()).filter(|(last, gap)| last != gap);
    let positions = gaps.chain(moves.clone().map(|(last, _)| last));
    let names = Vec::from_iter(positions.map(|at| Prehash::of(large.name(at))));
    let mut hashes = Vec::with_capacity(names.len());
    finish_all(&names, |hash| hashes.push(hash));
    hashes.into_iter().for_each(|hash| _ = large.prefetch_item(hash));
    if let Some(expiries) = large.expiries() {
        moves.for_each(|(last, gap)| expiries.prefetch_move(last, gap));
    }
}

/// Moves the field at `place` in front of the first other one that does not expire sooner. A field
/// that does not expire goes to the end.
fn move_into_order(
    packed: &mut Packed,
    place: Range<usize>,
    expiry: Option<Millis>,
) -> Option<Undo> {
    let follower = expiry.and_then(|time| {
        let mut others = triples(packed).filter(|(other, _)| *other != place);
        others.find(|(_, other)| other.is_none_or(|other| other >= time))
    });
    let (range, by) = match follower.map_or(packed.size(), |(follower, _)| follower.start) {
        to if to == place.end => return None,
        to if to > place.end => (place.start..to, place.len()),
        to => (to..place.end, place.start - to),
    };
    packed.rotate_left(range.clone(), by);
    Some(Undo::Rotated(range, by))
}
