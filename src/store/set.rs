//! The set type. A small one is packed: integers alone in ascending order, others as they came.

use std::ops::Range;
use std::sync::LazyLock;

use super::keyed::{Form, Items, Undo};
use super::pack_limits::MAX_PACKED_BYTES;
use super::packed::{Encoded, Packed};
use super::{Collection, Edit, PackLimits, Text, UndoBuffer, UndoWriter, hash_bytes};

#[derive(Clone, Default)]
pub struct Set(Form);

impl Set {
    /// What a missing key reads as.
    #[inline]
    pub fn empty() -> &'static Self {
        static EMPTY: LazyLock<Set> = LazyLock::new(Set::default);
        &EMPTY
    }

    #[inline]
    pub fn contains(&self, member: Text<'_>) -> bool {
        self.find(member).is_some()
    }

    #[inline]
    pub fn iter(&self) -> Iter<'_> {
        Iter(self.0.items())
    }

    /// The next cursor, and a page of about `count` members.
    pub fn scan(&self, cursor: u64, count: usize) -> (u64, Iter<'_>) {
        let (next, page) = self.0.scan(cursor, count);
        (next, Iter(page))
    }

    pub(super) fn form(&self) -> &Form {
        &self.0
    }

    /// Whether skipping members may take time.
    pub fn is_packed(&self) -> bool {
        matches!(self.0, Form::Packed(_))
    }

    /// Whether it is packed as integers in ascending order.
    pub fn is_sorted(&self) -> bool {
        matches!(&self.0, Form::Packed(packed) if packed.holds_ascending_ints())
    }

    /// Makes the packed form in one step, if the members fit it. They must differ.
    pub fn packed(members: &[Text<'_>], limits: &PackLimits) -> Option<Self> {
        if members.len() <= limits.set_ints
            && let Some(mut numbers) =
                members.iter().map(|it| it.as_int()).collect::<Option<Vec<_>>>()
        {
            numbers.sort_unstable();
            return Some(Self(Form::Packed(Packed::of_ascending(&numbers))));
        }
        let lens = members.iter().map(|member| member.len());
        let fits = members.len() <= limits.set_members
            && lens.clone().all(|len| len <= limits.set_member_len)
            && lens.sum::<usize>() <= MAX_PACKED_BYTES;
        let items = || Vec::from_iter(members.iter().copied().map(Encoded::new));
        fits.then(|| Self(Form::Packed(Packed::of(&items()))))
    }

    /// The set that adding these one by one would make. They must differ.
    pub fn of_distinct(mut members: Vec<Text<'_>>, limits: &PackLimits) -> Self {
        Self::sort_as_added(&mut members, limits);
        Self::packed(&members, limits).unwrap_or_else(|| Self(Form::large(members.into_iter())))
    }

    /// Orders members as a set does that is given them one by one: it keeps integers sorted until
    /// something else comes. True means that nothing else came.
    pub fn sort_as_added(members: &mut [Text<'_>], limits: &PackLimits) -> bool {
        let sortable = members.iter().take(limits.set_ints);
        let mut ints = Vec::from_iter(sortable.map_while(|member| member.as_int()));
        ints.sort_unstable();
        members.iter_mut().zip(&ints).for_each(|(member, &int)| *member = Text::Int(int));
        ints.len() == members.len()
    }

    /// Adds to a set that is not under a key yet, and says whether the member is new.
    pub fn insert(&mut self, member: Text<'_>) -> bool {
        self.add(member, &PackLimits::DEFAULT, &mut UndoWriter::none()).is_some()
    }

    /// The member's bytes in the packed form. In the large form, it starts at the member's position.
    #[inline]
    fn find(&self, member: Text<'_>) -> Option<Range<usize>> {
        match &self.0 {
            Form::Packed(packed) => packed.find::<1>(Encoded::new(member)),
            Form::Large(dense) => dense.position(&member.bytes()).map(|at| at..at + 1),
        }
    }

    #[inline]
    fn add(
        &mut self,
        member: Text<'_>,
        limits: &PackLimits,
        undo_writer: &mut UndoWriter<'_>,
    ) -> Option<Undo> {
        let packed = match &mut self.0 {
            Form::Packed(packed) if packed.find::<1>(Encoded::new(member)).is_some() => {
                return None;
            }
            Form::Packed(packed) => packed,
            Form::Large(dense) => {
                let name = member.bytes();
                let hash = hash_bytes(&name);
                return dense.find(hash, &name).is_none().then(|| {
                    dense.push_hashed(hash, (&*name, &[][..]));
                    Undo::Pushed
                });
            }
        };
        let (member, len, end) = (Encoded::new(member), packed.len(), packed.size());
        let is_ascending = packed.is_empty() || packed.holds_ascending_ints();
        let new = match member.text() {
            Text::Int(number) if is_ascending && len < limits.set_ints => {
                if let Some(splice) = packed.insert_int(number, undo_writer) {
                    return Some(Undo::Spliced(splice));
                }
                Form::Packed(widened(packed, number))
            }
            text if len >= limits.set_members
                || text.len() > limits.set_member_len.min(MAX_PACKED_BYTES.saturating_sub(end)) =>
            {
                Form::large(packed.iter().chain([text]))
            }
            _ if packed.holds_ascending_ints() => {
                let members: Vec<_> = packed.iter().map(Encoded::new).chain([member]).collect();
                Form::Packed(Packed::of(&members))
            }
            _ => return Some(Undo::Spliced(packed.splice(end..end, 0, &[member], undo_writer))),
        };
        Some(self.0.rebuild(new))
    }
}

/// Ascending integers with one more, which is too wide to go among them.
fn widened(packed: &Packed, number: i64) -> Packed {
    if packed.is_empty() {
        return Packed::of_ascending(&[number]);
    }
    let mut numbers: Vec<_> = packed.iter().filter_map(Text::as_int).collect();
    numbers.insert(numbers.partition_point(|&other| other < number), number);
    Packed::of_ascending(&numbers)
}

impl<'a> FromIterator<Text<'a>> for Set {
    fn from_iter<I: IntoIterator<Item = Text<'a>>>(members: I) -> Self {
        let mut set = Self::default();
        members.into_iter().for_each(|member| _ = set.insert(member));
        set
    }
}

impl Edit<'_, Set> {
    /// Adds a member, and says whether it is new.
    #[inline]
    pub fn add(&mut self, member: &[u8]) -> bool {
        self.add_within(member, self.limits)
    }

    /// Adds members, and counts the new ones.
    #[inline]
    pub fn add_all(&mut self, members: &[&[u8]]) -> usize {
        // As in Redis, a new set that is given too many to keep sorted never starts sorting them.
        let is_unsorted = self.is_new() && members.len() > self.limits.set_ints;
        let limits = if is_unsorted { &self.limits.without_sorting() } else { self.limits };
        self.count_named(members, |set, member| set.add_within(member, limits))
    }

    #[inline]
    fn add_within(&mut self, member: &[u8], limits: &PackLimits) -> bool {
        let (key, (set, mut undo_writer)) = (self.key, self.parts());
        let Some(undo) = set.add(Text::Bytes(member), limits, &mut undo_writer) else {
            return false;
        };
        self.record(undo);
        self.count_changes(1);
        if let Some(effects) = self.effects() {
            effects.extend("SADD", key, &[member]);
        }
        true
    }

    /// Removes a member, and says whether it was there.
    #[inline]
    pub fn remove(&mut self, member: &[u8]) -> bool {
        self.find(Text::Bytes(member)).map(|place| self.take(place, |_| {})).is_some()
    }

    /// Removes the member at a position in the order of iteration, and shows it to `taken`.
    #[inline]
    pub fn remove_nth(&mut self, position: usize, taken: impl FnOnce(&[u8])) {
        let place = match self.0.items() {
            Items::Packed(mut items) => {
                items.pass(position);
                items.pass(1)
            }
            Items::Large(_) => position..position + 1,
        };
        self.take(place, taken);
    }

    #[inline]
    fn take(&mut self, place: Range<usize>, taken: impl FnOnce(&[u8])) {
        let (key, (set, effects)) = (self.key, self.with_effects());
        let member = match &set.0 {
            Form::Packed(packed) => packed.get(place.clone()),
            Form::Large(dense) => Text::Bytes(dense.name(place.start)),
        };
        taken(&member.bytes());
        if let Some(effects) = effects {
            effects.extend("SREM", key, &[&member.bytes()]);
        }
        let (set, mut undo_writer) = self.parts();
        let undo = match &mut set.0 {
            Form::Packed(packed) => Undo::Spliced(packed.splice(place, 1, &[], &mut undo_writer)),
            Form::Large(dense) => Undo::Removed(place.start, dense.swap_remove(place.start)),
        };
        self.record(undo);
        self.count_changes(1);
    }
}

impl Collection for Set {
    type Undo = Undo;

    fn undo(&mut self, step: Undo, undo_buffer: &UndoBuffer) {
        self.0.undo(step, undo_buffer);
    }

    #[inline]
    fn len(&self) -> usize {
        self.iter().len()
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

pub struct Iter<'a>(Items<'a>);

impl<'a> Iterator for Iter<'a> {
    type Item = Text<'a>;

    #[inline]
    fn next(&mut self) -> Option<Text<'a>> {
        self.nth(0)
    }

    #[inline]
    fn nth(&mut self, skipped: usize) -> Option<Text<'a>> {
        match &mut self.0 {
            Items::Packed(items) => items.nth(skipped),
            Items::Large(pairs) => pairs.nth(skipped).map(|(name, _)| Text::Bytes(name)),
        }
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        match &self.0 {
            Items::Packed(items) => items.size_hint(),
            Items::Large(pairs) => pairs.size_hint(),
        }
    }
}

impl ExactSizeIterator for Iter<'_> {}
