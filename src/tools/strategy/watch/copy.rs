//! Works out replies that MULTI cannot give in time, on a local copy of the data.
//!
//! To answer a command, it goes backwards through the queued writes and collects those that bear
//! on the reply, with the parts of the keys that they depend on. It fetches those parts, puts them
//! into an empty keyspace, and runs the writes and the command there with the server's own handlers.
//!
//! A reply that counts items, such as a length or a rank, is corrected for the items that were not
//! fetched: the same count is taken on the server and on the copy, before any write.
//!
//! In a long loop over one key, that would go through the same writes again and again. So once it
//! has cost about as much as fetching the key whole, the key is fetched whole and kept up to date.

use std::collections::{BTreeSet, HashMap};
use std::time::{SystemTime, UNIX_EPOCH};

use super::dependencies::{self, Change, Dependency};
use super::fetch;
use super::need::{Command, Need, ScoreRange, command};
use super::plan::Plan;
use super::write::{Write, run, run_command};
use crate::resp::Frame;
use crate::store::{Kind, Millis, Tx};
use crate::tools::calls::Call;
use crate::tools::error::{Error, Result};
use crate::tools::wording::printable;

/// Keys are not fetched whole until the plans of an attempt have covered this many writes.
const WRITES_BEFORE_WHOLE_KEYS: usize = 2000;

/// Sends reads in one round trip, with a WATCH on their keys.
pub type Fetch<'a> = &'a mut dyn FnMut(&[Command]) -> Result<Vec<Frame>>;

/// The keyspace after a plan has been carried out. A script that loops can go on from it.
struct Keyspace {
    tx: Tx,
    plan: Plan,
    /// How many of the counted items were not fetched.
    uncounted: i64,
}

/// Keys that are held whole, so that commands on them need no plan.
struct WholeKeys {
    keys: BTreeSet<Vec<u8>>,
    tx: Tx,
    /// They are as the writes before this index leave them.
    applied: usize,
}

#[derive(Default)]
pub struct LocalCopy {
    pub writes: Vec<Write>,
    /// The script asks for expiry times, so they are fetched along with the values.
    pub prefetches_expiry: bool,
    /// The server's replies so far, by command, with the name in upper case.
    replies: HashMap<Command, Frame>,
    keyspace: Option<Keyspace>,
    whole: Option<WholeKeys>,
    /// How many writes the plans have covered since keys were last fetched whole.
    planned_writes: usize,
}

impl LocalCopy {
    pub fn clear(&mut self) {
        self.writes.clear();
        self.replies.clear();
        (self.keyspace, self.whole, self.planned_writes) = (None, None, 0);
    }

    /// Keeps the reply to one of the script's own reads, which may save fetching it again.
    pub fn remember(&mut self, read: Command, reply: Frame) {
        self.replies.insert(with_upper_name(read), reply);
    }

    /// Queues a write without working out its reply, and gives its index.
    pub fn queue(&mut self, call: &Call) -> usize {
        self.writes.push(Write::new(call));
        self.writes.len() - 1
    }

    /// Gives the reply that the server would give after the queued writes. If the command changes
    /// anything it is queued too, and its index is given.
    pub fn evaluate(&mut self, call: &Call, fetch: Fetch) -> Result<(Frame, Option<usize>)> {
        if let Some(outcome) = self.evaluate_on_whole_keys(call) {
            return Ok(outcome);
        }
        let (mut dependencies, mut counter) = (dependencies::of(call), dependencies::counter(call));
        if let ("zrank" | "zrevrank", [_, key, member, ..]) = (call.lower_name(), call.args)
            && let (Frame::Bulk(score), _) =
                self.evaluate(&Call::new(&[b"ZSCORE", key, member]), fetch)?
        {
            counter = Some(rank_counter(call, &score, &mut dependencies[0].need));
        }
        let plan = self.plan(&dependencies, counter, dependencies::needs_clock(call));
        let mut keyspace = self.carry_out(plan, fetch)?;
        let (mut reply, has_changed) = run(&mut keyspace.tx, call);
        let count = match &mut reply {
            Frame::Array(rank_and_score) => rank_and_score.first_mut(),
            count => Some(count),
        };
        if let Some(Frame::Int(count)) = count {
            *count += keyspace.uncounted;
        }
        // What a write replaces is not always on the copy, so it may change more than it did there.
        let replaces = dependencies.iter().any(|dependency| {
            matches!(dependency.change, Change::Replaces | Change::ReplacesValue)
                && dependency.need.is_nothing()
        });
        let is_needed = has_changed || replaces && !matches!(reply, Frame::Error(_));
        let queued = is_needed.then(|| self.queue(call));
        if let Some(at) = queued {
            self.writes[at].make_deterministic(&reply);
            keyspace.plan.writes.push(at);
        }
        self.keyspace = Some(keyspace);
        if self.planned_writes > WRITES_BEFORE_WHOLE_KEYS
            && self.planned_writes > self.known_size(call)
        {
            self.hold_whole(call, fetch)?;
        }
        Ok((reply, queued))
    }

    /// `None` unless all the call's keys are held whole.
    fn evaluate_on_whole_keys(&mut self, call: &Call) -> Option<(Frame, Option<usize>)> {
        let WholeKeys { keys, tx, applied } = self.whole.as_mut()?;
        for write in &mut self.writes[*applied..] {
            if write.dependencies().iter().all(|used| keys.contains(&used.key)) {
                write.apply(tx);
            } else {
                // It involves a key that is not here, so its outcome is unknown.
                keys.retain(|key| write.dependencies().iter().all(|used| used.key != *key));
            }
        }
        *applied = self.writes.len();
        if !call.keys.iter().all(|&key| keys.contains(key)) {
            return None;
        }
        let (reply, has_changed) = run(tx, call);
        *applied += usize::from(has_changed);
        let queued = has_changed.then(|| self.queue(call));
        queued.inspect(|&at| self.writes[at].make_deterministic(&reply));
        Some((reply, queued))
    }

    /// How many items the call's keys have, as far as their lengths have been fetched.
    fn known_size(&self, call: &Call) -> usize {
        let lengths = ["HLEN", "LLEN", "SCARD", "ZCARD", "XLEN"].map(str::as_bytes);
        let reads = call.keys.iter().flat_map(|key| lengths.map(|length| command(&[length, key])));
        reads.filter_map(|read| usize::try_from(self.replies.get(&read)?.as_int()?).ok()).sum()
    }

    /// Adds the call's keys to those that are held whole.
    fn hold_whole(&mut self, call: &Call, fetch: Fetch) -> Result<()> {
        let mut keys = self.whole.take().map(|whole| whole.keys).unwrap_or_default();
        keys.extend(call.keys.iter().map(|key| key.to_vec()));
        let need = Need { whole_value: true, expiry: true, ..Need::default() };
        let all_of = |key: &Vec<u8>| Dependency {
            key: key.clone(),
            need: need.clone(),
            change: Change::Edits,
        };
        let plan = self.plan(&Vec::from_iter(keys.iter().map(all_of)), None, true);
        let Keyspace { tx, .. } = self.carry_out(plan, fetch)?;
        self.whole = Some(WholeKeys { keys, tx, applied: self.writes.len() });
        self.planned_writes = 0;
        Ok(())
    }

    fn plan(&mut self, wanted: &[Dependency], counter: Option<Command>, needs_clock: bool) -> Plan {
        let mut plan =
            Plan { counter, needs_clock, ..Plan::default() }.trace(wanted, &mut self.writes);
        self.planned_writes += plan.writes.len();
        for (key, need) in &mut plan.needs {
            // If the script has read the string already, its existence is known.
            if need.kind.is_none()
                && !need.whole_value
                && self.replies.contains_key(&command(&[b"GET", key]))
            {
                need.kind = Some(Kind::String);
            }
            let is_counted = plan.counter.as_ref().is_some_and(|counter| counter[1] == *key);
            need.settle(is_counted);
            if is_counted && need.whole_value {
                plan.counter = None;
            }
        }
        plan
    }

    fn carry_out(&mut self, plan: Plan, fetch: Fetch) -> Result<Keyspace> {
        let goes_on = |Keyspace { plan: done, .. }: &Keyspace| {
            (&done.needs, &done.counter, done.needs_clock)
                == (&plan.needs, &plan.counter, plan.needs_clock)
                && plan.writes.starts_with(&done.writes)
        };
        let mut keyspace = match self.keyspace.take().filter(goes_on) {
            Some(keyspace) => keyspace,
            None => {
                self.fetch_missing(&plan, fetch)?;
                self.build(&plan)?
            }
        };
        for &at in &plan.writes[keyspace.plan.writes.len()..] {
            self.writes[at].apply(&mut keyspace.tx);
        }
        Ok(Keyspace { plan, ..keyspace })
    }

    fn fetch_missing(&mut self, plan: &Plan, fetch: Fetch) -> Result<()> {
        let mut reads = Vec::from_iter(plan.counter.clone().map(with_upper_name));
        // The times of fields are absolute, in a DUMP too.
        let has_times = |need: &Need| need.field_expiry || need.whole_value && need.kind.is_none();
        let needs_clock = plan.needs_clock || plan.needs.values().any(has_times);
        reads.extend(needs_clock.then(|| command(&[b"TIME"])));
        for (key, need) in &plan.needs {
            fetch::copy_of(key, need, &mut |read| {
                reads.push(read);
                Frame::Null
            });
        }
        reads.retain(|read| !self.replies.contains_key(read));
        if reads.is_empty() {
            return Ok(());
        } else if self.prefetches_expiry {
            let expiries = plan.needs.keys().map(|key| command(&[b"PTTL", key]));
            reads.extend(expiries.filter(|read| !self.replies.contains_key(read)));
        }
        reads.sort();
        reads.dedup();
        for (reply, read) in fetch(&reads)?.into_iter().zip(reads) {
            // XINFO answers with an error for a key that does not exist.
            if let Frame::Error(text) = &reply
                && !fetch::is_wrong_type(&reply)
                && read[0] != b"XINFO"
            {
                return Err(cannot_copy(&read, text));
            }
            self.replies.insert(read, reply);
        }
        Ok(())
    }

    /// A keyspace with the fetched data, before any write.
    fn build(&self, plan: &Plan) -> Result<Keyspace> {
        let mut read = |read: Command| self.replies.get(&read).cloned().unwrap_or(Frame::Null);
        let mut tx = Tx::new(1, fastrand::u64(..));
        tx.set_clock(time_in(&read(command(&[b"TIME"]))).unwrap_or_else(local_time));
        for (key, need) in &plan.needs {
            for write in fetch::copy_of(key, need, &mut read) {
                if let (Frame::Error(text), _) = run_command(&mut tx, &write) {
                    return Err(cannot_copy(&write, &text));
                }
            }
        }
        let uncounted = plan.counter.as_ref().and_then(|counter| {
            let on_server = read(with_upper_name(counter.clone())).as_int()?;
            Some(on_server - run_command(&mut tx, counter).0.as_int()?)
        });
        Ok(Keyspace { tx, plan: Plan::default(), uncounted: uncounted.unwrap_or(0) })
    }
}

/// A rank is the number of members with a better score, which the server can count, plus the place
/// among those with the same score, which are fetched.
fn rank_counter(call: &Call, score: &[u8], need: &mut Need) -> Command {
    let (min, max) = (score.to_vec(), score.to_vec());
    need.ranges.push(ScoreRange { min, max, limit: None, descending: false, is_removed: false });
    let (key, beyond) = (call.args[1], [b"(", score].concat());
    match call.lower_name() {
        "zrank" => command(&[b"ZCOUNT", key, b"-inf", &beyond]),
        _ => command(&[b"ZCOUNT", key, &beyond, b"+inf"]),
    }
}

fn with_upper_name(mut command: Command) -> Command {
    command[0].make_ascii_uppercase();
    command
}

fn time_in(reply: &Frame) -> Option<Millis> {
    let [seconds, microseconds] = reply.items()? else { return None };
    seconds.as_int()?.checked_mul(1000)?.checked_add(microseconds.as_int()? / 1000)
}

/// Serves where only lifetimes matter, and not what time it is on the server.
fn local_time() -> Millis {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as Millis)
}

fn cannot_copy(command: &Command, error: &[u8]) -> Error {
    Error::Untranslatable(format!(
        "a reply has to be worked out on a local copy of the data, but making that copy failed at {}: {}",
        printable(&command[0]),
        printable(error)
    ))
}
