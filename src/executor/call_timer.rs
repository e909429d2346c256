//! What the timing of a script's calls remembers. `script_calls` has the method.

use crate::script::Tick;

#[derive(Default)]
pub struct CallTimer {
    /// Raised while calls need a closer look.
    pub tick: Tick,
    /// How many runs this one stands for. `None` if its calls are timed as a client's are.
    pub runs: Option<u64>,
    /// How many calls the current one stands for, if the clock was read as it began.
    pub weight: Option<u64>,
}

impl CallTimer {
    pub fn new(tick: Tick) -> Self {
        Self { tick, ..Self::default() }
    }

    /// Whether `start_call` or `finish_call` is due.
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.tick.is_raised()
    }
}
