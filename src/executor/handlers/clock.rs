//! CLOCK, which moves the test clock.

use std::time::Duration;

use crate::clients::Awaited;
use crate::commands::{Args, CommandError, CommandResult, EveryKey::UnlessNamed, Flags, flags::*};
use crate::executor::unit::{Handler, Row, Unit};
use crate::resp::Reply;
use crate::test_clock::{ClockError, ClockMove};

/// A unit sees one time from start to end, so a script or a transaction cannot move the clock.
const FLAGS: &[Flags] = &[ADMIN, NO_SCRIPT, NO_MULTI, LOADING, STALE];

#[rustfmt::skip]
pub const COMMANDS: &[Row] = &[
    Row::new("clock|advance", Handler::Server(advance)).arity(3).flags(FLAGS).every_key(UnlessNamed)
        .doc("milliseconds", "Moves the test clock forward."),
    Row::new("clock|set", Handler::Server(set)).arity(3).flags(FLAGS).every_key(UnlessNamed)
        .doc("unix-time-milliseconds", "Moves the test clock to this time."),
];

impl From<ClockError> for CommandError {
    fn from(error: ClockError) -> Self {
        Self::new(format!("ERR {error}"))
    }
}

fn advance(unit: &mut Unit<'_>, args: Args<'_>, _: &mut Reply) -> CommandResult {
    ask_for_move(unit, args, ClockMove::Advance)
}

fn set(unit: &mut Unit<'_>, args: Args<'_>, _: &mut Reply) -> CommandResult {
    ask_for_move(unit, args, ClockMove::Set)
}

/// The move takes many units of its own, so the client waits until it has been made.
fn ask_for_move(
    unit: &mut Unit<'_>,
    args: Args<'_>,
    kind: fn(Duration) -> ClockMove,
) -> CommandResult {
    const NEGATIVE: CommandError = CommandError::Fixed("ERR the time must not be negative");
    unit.state.timer.test_clock.ok_or(ClockError::NoTestClock)?;
    let millis = args.int(2)?.try_into().map_err(|_| NEGATIVE)?;
    unit.session.wait_for(Awaited::ClockMove(kind(Duration::from_millis(millis))), None);
    unit.state.has_clock_moves.notify_one();
    Ok(())
}
