//! The sizes up to which hashes and sets stay packed. They decide the order of the items, as the
//! settings of the same meaning do in Redis.

use super::packed::MAX_ITEMS;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PackLimits {
    pub hash_fields: usize,
    /// The longest field or value.
    pub hash_string_len: usize,
    /// The most members of a set that has only integers, and keeps them sorted.
    pub set_ints: usize,
    pub set_members: usize,
    pub set_member_len: usize,
}

/// Whatever the limits say, a packed hash or set is no larger, since a write may move all of it.
pub(super) const MAX_PACKED_BYTES: usize = 1 << 20;

impl PackLimits {
    /// Redis's defaults.
    pub const DEFAULT: Self = Self {
        hash_fields: 512,
        hash_string_len: 64,
        set_ints: 512,
        set_members: 128,
        set_member_len: 64,
    };

    /// The most that the packed form can hold.
    pub const MAX: Self = Self {
        hash_fields: MAX_ITEMS / 2,
        hash_string_len: MAX_PACKED_BYTES,
        set_ints: MAX_ITEMS,
        set_members: MAX_ITEMS,
        set_member_len: MAX_PACKED_BYTES,
    };

    /// These limits, cut down to [`Self::MAX`].
    pub(super) fn clamped(self) -> Self {
        Self {
            hash_fields: self.hash_fields.min(Self::MAX.hash_fields),
            set_ints: self.set_ints.min(Self::MAX.set_ints),
            set_members: self.set_members.min(Self::MAX.set_members),
            ..self
        }
    }

    /// A set of more members than this is never packed.
    pub fn most_set_members(&self) -> usize {
        self.set_ints.max(self.set_members)
    }

    /// Limits under which a new set keeps even integers in the order in which they come.
    pub fn without_sorting(self) -> Self {
        Self { set_ints: 0, ..self }
    }
}
