//! Tells client tracking what the commands of a tracking client have read.

use super::admit::Origin;
use super::state::State;
use crate::clients::{Session, TrackingMode};
use crate::commands::flags::{KEEPS_CACHING, READONLY, RUNS_SCRIPT};
use crate::commands::{Args, Spec};

/// Call it after each command of a client that has tracking on. As in Redis, what counts is the keys
/// that a read-only command names, even if it fails, and for a script those of its calls.
#[inline(never)]
pub fn note_command(
    state: &mut State,
    session: &mut Session,
    origin: Origin,
    spec: &Spec,
    args: Args<'_>,
) {
    let Some(options) = &session.tracking else { return };
    let (tracking, client) = (&mut state.clients.tracking, session.client.id);
    if options.mode == TrackingMode::Broadcast {
        return tracking.note_rules(client, session.login.user().rules());
    }
    // A retry no longer knows whether CLIENT CACHING came before it, and a needless message is harmless.
    let is_wanted = origin == Origin::Retry || options.remembers_reads(session.has_sent_caching);
    if is_wanted && spec.flags & (READONLY | RUNS_SCRIPT) == READONLY {
        let positions = spec.keys.positions(args);
        for &at in &positions {
            tracking.note_read(client, args[at], state.data.tx.change_count());
        }
        // The reply to a retry goes through the mailbox too, so an invalidation would overtake it.
        if origin != Origin::Retry {
            tracking.trim(2 * positions.len());
        }
    }
    if origin == Origin::Client && !spec.flags.contains(KEEPS_CACHING) {
        session.end_caching();
    }
}
