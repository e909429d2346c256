//! The part of one key's data that is enough to work out a reply.

use std::collections::BTreeSet;

use crate::store::Kind;

/// A command's name and arguments.
pub type Command = Vec<Vec<u8>>;

pub fn command(words: &[&[u8]]) -> Command {
    words.iter().map(|word| word.to_vec()).collect()
}

/// The members of a sorted set between two scores, which are spelled as for ZRANGEBYSCORE.
#[derive(Clone, PartialEq)]
pub struct ScoreRange {
    pub min: Vec<u8>,
    pub max: Vec<u8>,
    /// Only so many matter, from the top if `descending`.
    pub limit: Option<usize>,
    pub descending: bool,
    /// A write removes them, so that their neighbours may become the first or last members.
    pub is_removed: bool,
}

#[derive(Clone, Default, PartialEq)]
pub struct Need {
    /// The type that the commands expect. `None` if they take any.
    pub kind: Option<Kind>,
    pub whole_value: bool,
    /// Whether the key exists.
    pub existence: bool,
    pub type_name: bool,
    pub expiry: bool,
    /// When the fields in `members` expire.
    pub field_expiry: bool,
    pub length: bool,
    /// Fields of a hash, members of a set or sorted set, elements of a list, or offsets of bits.
    pub members: BTreeSet<Vec<u8>>,
    /// So many items from the start of a list or sorted set, or any so many members of a set.
    pub first: usize,
    /// So many items from the end.
    pub last: usize,
    pub ranges: Vec<ScoreRange>,
    /// A write may remove entries of a stream.
    pub is_trimmed: bool,
}

impl Need {
    pub fn is_nothing(&self) -> bool {
        *self == Self::default()
    }

    /// Whether it asks only about members that it names, so that writes to others do not matter.
    pub fn is_only_members(&self) -> bool {
        !(self.members.is_empty()
            || self.whole_value
            || self.existence
            || self.field_expiry
            || self.length
            || self.depends_on_order())
    }

    fn depends_on_order(&self) -> bool {
        self.first > 0 || self.last > 0 || !self.ranges.is_empty()
    }

    /// Adds what another command needs.
    pub fn add(&mut self, other: &Self) {
        let takes_any_value = |need: &Self| need.whole_value && need.kind.is_none();
        let types_differ = self.kind.zip(other.kind).is_some_and(|(ours, theirs)| ours != theirs);
        if types_differ || takes_any_value(self) || takes_any_value(other) {
            (self.kind, self.whole_value) = (None, true);
        } else {
            self.kind = self.kind.or(other.kind);
        }
        self.whole_value |= other.whole_value;
        self.existence |= other.existence;
        self.type_name |= other.type_name;
        self.expiry |= other.expiry;
        self.field_expiry |= other.field_expiry;
        self.length |= other.length;
        self.is_trimmed |= other.is_trimmed;
        self.members.extend(other.members.iter().cloned());
        // Each pop uncovers one more item, so these add up.
        self.first = self.first.saturating_add(other.first);
        self.last = self.last.saturating_add(other.last);
        self.ranges.extend(other.ranges.iter().cloned());
    }

    /// Falls back on the whole value where parts of it cannot stand in for it. `is_counted` says
    /// that the reply will be corrected for the items that were not fetched.
    pub fn settle(&mut self, is_counted: bool) {
        let has_members = !self.members.is_empty();
        self.whole_value |= match self.kind {
            None => false,
            // A write that depends on the key's existence may delete the items that were left out.
            Some(_) if is_counted && self.existence => true,
            Some(Kind::String) => self.existence || self.length && has_members,
            Some(Kind::List) => has_members && self.depends_on_order(),
            Some(Kind::Stream) => is_counted && self.is_trimmed,
            // The filler that keeps the key in existence would be taken for a member.
            Some(_) => self.existence && self.depends_on_order(),
        };
        if self.whole_value {
            let Self { type_name, expiry, .. } = *self;
            // Only DUMP gives the times of fields whose names are not known yet.
            let kind = self.kind.filter(|_| !self.field_expiry);
            *self = Self { kind, type_name, expiry, whole_value: true, ..Self::default() };
        }
        // A script that pops in a loop then fetches a few times, and not once for each item.
        for count in [&mut self.first, &mut self.last] {
            if *count > 2 {
                *count = (*count).min(1 << 40).next_power_of_two();
            }
        }
    }
}
