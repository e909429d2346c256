//! The data as a session of the debugger may see it.
//!
//! The server goes on while the user steps. A call is run only if its reply is sure to be the one
//! that it would have got when the session began: either nobody has written since, or the call is
//! about keys that the run has named, none of which has changed.

use std::collections::HashSet;

use super::dry_run;
use crate::clients::Baseline;
use crate::commands::flags::{MAY_REPLICATE, READONLY, WRITE};
use crate::commands::{Acl, Args, Spec};
use crate::executor::script_calls;
use crate::executor::script_host::ScriptHost;
use crate::executor::unit::Unit;
use crate::resp::Reply;
use crate::script::debug::{Call, Data, Refusal, Traits};
use crate::script::{Host, Program};

const MAX_WATCHED_KEYS: usize = 10_000;

const KEYS_CHANGED: Refusal = "The data is no longer as it was at this step: a key of the script \
    has changed or expired since the session began.";
const MAY_HAVE_CHANGED: Refusal = "The data may no longer be as it was at this step: there have \
    been writes since the session began, and only the script's own keys, other than streams, are \
    known to be unchanged.";

pub struct SessionData<'a, 'b> {
    host: &'a mut ScriptHost<'b>,
    baseline: &'a mut Baseline,
    /// Whether anything has been committed since the session began.
    has_moved_on: bool,
    has_changed_keys: bool,
    /// The keys to watch once the run has been rolled back, each with its database.
    named: HashSet<(usize, Vec<u8>)>,
}

impl<'a, 'b> SessionData<'a, 'b> {
    pub fn new(host: &'a mut ScriptHost<'b>, baseline: &'a mut Baseline) -> Self {
        let Unit { state, session, .. } = &mut host.unit;
        state.data.tx.set_clock(baseline.time);
        let has_moved_on = state.data.committed_changes().all != baseline.changes;
        let has_changed_keys = session.watches.changed(&state.data.tx).next().is_some();
        Self { host, baseline, has_moved_on, has_changed_keys, named: HashSet::new() }
    }

    /// Notes a key of the selected database.
    pub fn name(&mut self, key: &[u8]) {
        let Unit { state, session, .. } = &self.host.unit;
        if session.watches.len() + self.named.len() < MAX_WATCHED_KEYS {
            self.named.insert((state.data.tx.selected(), key.into()));
        } else {
            self.baseline.has_unwatched_keys = true;
        }
    }

    /// Watches the keys that calls have named.
    pub fn finish(self) {
        let Unit { state, session, .. } = &mut self.host.unit;
        for (db, key) in self.named {
            session.watches.add_as_it_is(&mut state.data.tx.observed, db, &key);
        }
    }

    /// Makes the recorded calls for good. If each gets the reply that it got before, the script would
    /// do the same if it ran now.
    pub fn keep<'c>(
        &mut self,
        program: &Program,
        mut calls: impl Iterator<Item = &'c Call>,
    ) -> bool {
        script_calls::start_run(self.host.unit.state, program);
        calls.all(|call| self.again(call, |host, args, reply| host.call(args.0, reply)))
    }

    fn again(
        &mut self,
        call: &Call,
        make: impl FnOnce(&mut ScriptHost<'_>, Args<'_>, &mut Reply),
    ) -> bool {
        let mut reply = Reply::for_script();
        reply.set_protocol(call.reply.protocol());
        // A longer reply is another one, and need not be built.
        reply.set_limit(2 * call.reply.size() + 4096);
        self.seeded(call.traits.seed, |host| make(host, Args(&call.args()), &mut reply));
        let start = Reply::for_script().mark();
        if call.traits.reads_data {
            (reply.tokens(), reply.bytes()) == (call.reply.tokens(), call.reply.bytes())
        } else {
            reply.error_at(start).is_none()
        }
    }

    fn seeded(&mut self, seed: u64, run: impl FnOnce(&mut ScriptHost<'_>)) {
        let own = self.host.unit.state.data.tx.replace_seeds(fastrand::Rng::with_seed(seed));
        run(self.host);
        self.host.unit.state.data.tx.replace_seeds(own);
    }

    fn check_unchanged(
        &self,
        spec: &Spec,
        args: Args<'_>,
        is_by_user: bool,
    ) -> Result<(), Refusal> {
        let Unit { state, session, .. } = &self.host.unit;
        let (tx, positions) = (&state.data.tx, spec.keys.positions(args));
        let is_watched = |&at: &usize| {
            tx.observed.find(tx.selected(), args[at]).is_some_and(|key| session.watches.has(key))
        };
        // A change to a consumer group does not trip a watch.
        let is_known = || {
            names_all_its_keys(spec, args)
                && positions.iter().all(is_watched)
                && !spec.categories().contains(Acl::STREAM)
        };
        if self.has_changed_keys {
            Err(KEYS_CHANGED)
        } else if self.has_moved_on
            && (self.baseline.has_unwatched_keys || is_by_user && !is_known())
        {
            Err(MAY_HAVE_CHANGED)
        } else {
            Ok(())
        }
    }
}

fn names_all_its_keys(spec: &Spec, args: Args<'_>) -> bool {
    !spec.keys.positions(args).is_empty() && spec.option_reading_any_key(args).is_none()
}

impl Data for SessionData<'_, '_> {
    fn call(
        &mut self,
        args: &[&[u8]],
        is_by_user: bool,
        reply: &mut Reply,
    ) -> Result<Traits, Refusal> {
        let (args, start) = (Args(args), reply.mark());
        let Some(command) = dry_run::admit(&mut self.host.unit, args, reply) else {
            return Ok(Traits { is_refused: true, ..Traits::default() });
        };
        let (spec, seed) = (&command.spec, fastrand::u64(..));
        let reads_data = spec.flags.intersects(WRITE | READONLY);
        if reads_data {
            self.check_unchanged(spec, args, is_by_user)?;
            spec.keys.positions(args).into_iter().for_each(|at| self.name(args[at]));
            self.baseline.has_unwatched_keys |=
                spec.flags.contains(WRITE) && !names_all_its_keys(spec, args);
        }
        let db = self.host.unit.state.data.tx.selected();
        self.seeded(seed, |host| host.unit.call_handler(command, args, reply));
        let has_effect = db != self.host.unit.state.data.tx.selected()
            || spec.flags.intersects(WRITE | MAY_REPLICATE) && reply.error_at(start).is_none();
        Ok(Traits { is_refused: false, reads_data, has_effect, seed })
    }

    fn repeat(&mut self, call: &Call) -> Result<(), Refusal> {
        let is_same = self.again(call, |host, args, reply| {
            if let Some(command) = dry_run::admit(&mut host.unit, args, reply) {
                host.unit.call_handler(command, args, reply);
            }
        });
        match is_same {
            true => Ok(()),
            false if self.has_changed_keys => Err(KEYS_CHANGED),
            false => Err("The script's writes so far can no longer be made as they were."),
        }
    }

    fn host(&mut self) -> &mut dyn Host {
        self.host
    }
}
