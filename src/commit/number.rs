//! Commit numbers.

/// Orders the units that changed stored data. The first is 1, and there may be gaps.
pub type CommitNumber = u64;
