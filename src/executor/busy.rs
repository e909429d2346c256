//! What other threads know of a script that has run past `busy-reply-threshold`.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::clock::Nanos;
use crate::commands::{CommandError, CommandResult};
use crate::script::Interrupter;

/// The kind of script that keeps the server busy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Busy {
    Script,
    Function,
}

impl Busy {
    pub fn error(self) -> CommandError {
        CommandError::Fixed(match self {
            Self::Script => {
                "BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE."
            }
            Self::Function => {
                "BUSY Redis is busy running a script. You can only call FUNCTION KILL or SHUTDOWN NOSAVE."
            }
        })
    }
}

pub(super) struct BusyFunction {
    pub name: String,
    pub command: Vec<Vec<u8>>,
    pub started: Nanos,
}

pub struct ScriptControl {
    busy: watch::Sender<Option<Busy>>,
    /// Called on the script's thread, so that another thread serves the clients.
    hand_off_sockets: fn(),
    pub(super) interrupter: OnceLock<Interrupter>,
    /// These three are for FUNCTION STATS, which also answers while the server is busy.
    pub(super) busy_function: Mutex<Option<BusyFunction>>,
    pub(super) library_count: AtomicUsize,
    pub(super) function_count: AtomicUsize,
}

impl ScriptControl {
    pub(super) fn new(hand_off_sockets: fn()) -> Self {
        let (busy, interrupter, busy_function, library_count, function_count) = Default::default();
        Self { busy, hand_off_sockets, interrupter, busy_function, library_count, function_count }
    }

    pub fn busy(&self) -> Option<Busy> {
        *self.busy.borrow()
    }

    pub async fn until(&self, is_met: impl FnMut(&Option<Busy>) -> bool) {
        let _ = self.busy.subscribe().wait_for(is_met).await;
    }

    pub(super) fn set_busy(&self, busy: Option<Busy>) {
        if self.busy.send_replace(busy).is_none() && busy.is_some() {
            (self.hand_off_sockets)();
        }
    }

    /// SCRIPT KILL or FUNCTION KILL.
    pub(super) fn kill(&self, kind: Busy) -> CommandResult {
        match self.busy() {
            Some(busy) if busy != kind => Err(busy.error()),
            Some(_) if self.interrupter.get().is_some_and(Interrupter::kill) => Ok(()),
            _ => Err(CommandError::Fixed("NOTBUSY No scripts in execution right now.")),
        }
    }

    /// Stops the running script, and any slow one after it.
    pub(super) fn shut_down(&self) {
        self.interrupter.get().inspect(|interrupter| interrupter.shut_down());
    }
}
