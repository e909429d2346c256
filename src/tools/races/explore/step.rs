//! Carries out one step, and finds out what it touched.

use std::collections::BTreeSet;
use std::time::Duration;

use super::backend::Expiring;
use super::footprint::{ALL_KEYS, Footprint, Use, WHOLE};
use super::link::is_missing_script;
use super::schedule::Fault;
use super::session::{Call, Unit};
use super::stage::{End, Stage};
use super::trace::Event;
use crate::resp::Frame;

/// A pause also passes the expiry times that follow this closely, so that chance does not part them.
const PAUSE_OVERSHOOT_MILLIS: i64 = 20;
/// Time moves a little with each step, so that a client that spins until an expiry gets there.
const TIME_PER_STEP: Duration = Duration::from_micros(100);

pub struct Step {
    pub event: Event,
    /// The connection's name, or a number. The clock has none.
    pub client: Option<String>,
    pub effects: Effects,
}

#[derive(Default)]
pub struct Effects {
    /// The request's commands, and then the calls of its script. For a pause, a DEL for each key.
    pub calls: Vec<Call>,
    pub footprint: Footprint,
    pub reply: Option<Frame>,
    pub has_blocked: bool,
    pub jump: Duration,
}

impl Stage<'_> {
    /// Lets the link's held request go. `None` means that it was refused for a missing script.
    pub fn take_step(
        &mut self,
        at: usize,
        unit: Unit,
        fault: Option<Fault>,
    ) -> Result<Option<Effects>, End> {
        self.backend.clock.jump(TIME_PER_STEP);
        self.progress.has_been_idle = false;
        self.progress.steps += 1;
        if fault == Some(Fault::Disconnect) {
            self.proxy.links[at].close();
            return Ok(Some(Effects { calls: unit.calls, ..Effects::default() }));
        }
        let runs_script = unit.any(|command| command.runs_script());
        if runs_script {
            self.backend.script_calls()?;
        }
        let is_watching = self.backend.watch_writes(&unit)?;
        let may_wake = self.proxy.links.iter().any(|link| link.is_blocked);

        self.proxy.links[at].reply = None;
        self.proxy.links[at].release(fault == Some(Fault::LostReply));
        self.await_reply(at)?;
        let link = &mut self.proxy.links[at];
        let (reply, has_blocked) = (link.reply.take(), link.is_blocked);
        // A client that blocks joins a queue, whose order matters.
        let has_changed = is_watching && self.backend.has_changed()? || has_blocked;
        if reply.as_ref().is_some_and(is_missing_script) {
            self.progress.steps -= 1;
            return Ok(None);
        }
        let mut effects = Effects { reply, has_blocked, ..Effects::default() };
        self.find_footprint(unit, has_changed, &mut effects)?;
        self.proxy.links[at].blocked_on =
            if has_blocked { effects.footprint.clone() } else { Footprint::default() };
        if may_wake && effects.footprint.writes() {
            self.await_woken(&mut effects.footprint)?;
        }
        if effects.footprint.publishes() {
            self.proxy.links.iter_mut().for_each(|link| link.await_messages());
            self.tick_until(|proxy| !proxy.expects_reply())?;
        }
        Ok(Some(effects))
    }

    fn await_reply(&mut self, at: usize) -> Result<(), End> {
        let is_answered = |stage: &Self| {
            let link = &stage.proxy.links[at];
            link.reply.is_some() || !link.is_waiting_for_server()
        };
        while !is_answered(self) {
            self.tick(Duration::from_millis(1))?;
            if !is_answered(self) && self.proxy.links[at].may_block() {
                let link = &mut self.proxy.links[at];
                link.is_blocked = self.backend.blocked()?.contains(&link.address);
                if link.is_blocked {
                    break;
                }
            }
        }
        Ok(())
    }

    fn find_footprint(
        &mut self,
        unit: Unit,
        has_changed: bool,
        effects: &mut Effects,
    ) -> Result<(), End> {
        let is_aborted = unit.calls.len() > 1 && effects.reply.as_ref().is_some_and(Frame::is_null);
        if is_aborted {
            (effects.footprint, effects.calls) = (Footprint(unit.watched), unit.calls);
            return Ok(());
        }
        let runs_script = unit.any(|command| command.runs_script());
        let inner = if runs_script { self.backend.script_calls()? } else { Some(Vec::new()) };
        // MONITOR does not show the calls of a script that was rolled back.
        let is_known = !matches!(effects.reply, Some(Frame::Error(_)));
        let declared = unit.footprint(true);
        let mut footprint = Footprint(unit.watched);
        for call in unit.calls.iter().chain(inner.iter().flatten()) {
            call.with(|command| {
                let is_watched = |key| declared.0.contains(&Use::of_key(call.db, key, true));
                let is_unwatched = call.is_from_script
                    && !command.touches().iter().all(|touch| is_watched(touch.key));
                if !command.runs_script() || !is_known {
                    footprint.add(call.db, command, has_changed || is_unwatched);
                }
            });
        }
        if inner.is_none() {
            footprint.0.push(Use { key: ALL_KEYS, part: WHOLE, writes: true });
        }
        effects.footprint = footprint;
        effects.calls = unit.calls.into_iter().chain(inner.into_iter().flatten()).collect();
        Ok(())
    }

    /// Blocked commands that the step has let through run as part of it.
    fn await_woken(&mut self, footprint: &mut Footprint) -> Result<(), End> {
        let still_blocked = self.backend.blocked()?;
        self.tick_until(|proxy| {
            proxy.links.iter().all(|link| !link.is_blocked || still_blocked.contains(&link.address))
        })?;
        for link in self.proxy.links.iter_mut().filter(|link| !link.is_blocked) {
            footprint.0.append(&mut link.blocked_on.0);
        }
        Ok(())
    }

    pub fn expiring(&mut self) -> Result<Vec<Expiring>, End> {
        let databases = BTreeSet::from_iter(self.proxy.links.iter().map(|link| link.session.db));
        Ok(self.backend.expiring(&databases)?)
    }

    /// Moves the clock on until this many keys have expired. `None` if no key has an expiry time.
    pub fn pause(&mut self, expiries: usize) -> Result<Option<Effects>, End> {
        let expiring = self.expiring()?;
        let Some(last) = expiring.iter().take(expiries).next_back() else { return Ok(None) };
        let until = last.at_millis.saturating_add(PAUSE_OVERSHOOT_MILLIS);
        // A jump of centuries would overflow the clock.
        let millis = (until - self.backend.clock.now_millis()).clamp(0, 1 << 40);
        let mut effects =
            Effects { jump: Duration::from_millis(millis as u64), ..Effects::default() };
        self.progress.has_been_idle = false;
        self.progress.steps += 1;
        self.backend.clock.jump(effects.jump);
        let expired = expiring.into_iter().filter(|key| key.at_millis < until);
        for Expiring { db, key, field, .. } in expired {
            effects.footprint.0.push(Use::of_key(db, &key, true));
            let words = match field {
                None => vec![b"DEL".to_vec(), key],
                Some(field) => vec![b"HDEL".to_vec(), key, field],
            };
            effects.calls.push(Call { db, words, is_from_script: false });
        }
        Ok(Some(effects))
    }
}
