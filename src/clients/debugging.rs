//! What a connection remembers from SCRIPT DEBUG until its session of the debugger ends.

use crate::script::debug::Debugger;
use crate::store::Millis;

pub struct Debugging {
    /// SCRIPT DEBUG SYNC.
    pub keeps_writes: bool,
    /// SCRIPT DEBUG was refused, so the next script is too.
    pub is_refused: bool,
    /// `None` until the EVAL comes.
    pub run: Option<DebuggedRun>,
}

pub struct DebuggedRun {
    pub debugger: Debugger,
    pub is_read_only: bool,
    pub baseline: Baseline,
}

/// The data as the run found it. The connection also watches the keys that the run has named.
pub struct Baseline {
    pub time: Millis,
    /// How many changes the server had committed.
    pub changes: u64,
    /// The run's writes may rest on keys that are not watched.
    pub has_unwatched_keys: bool,
}
