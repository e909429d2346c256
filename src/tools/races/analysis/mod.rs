//! Finds races in a history of commands: who sent what, in the order in which the server ran it.
//!
//! It takes one pass, and its memory is bounded. [`keys`] follows the data and [`client`] each
//! connection. [`pairing`] and [`transactions`] add what they see to the [`tally`] of the key's
//! pattern, which is judged at the end.

mod client;
mod finding;
mod keys;
mod pairing;
mod patterns;
mod recent;
mod tally;
mod transactions;

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use self::client::{Client, Lock, Read, Transaction, Watched};
use self::finding::Act;
pub use self::finding::{Finding, Kind, Moment};
use self::keys::{Keys, Place, Presence};
use self::pairing::{Access, Pairing};
use self::patterns::Patterns;
use self::recent::Recent;
use self::tally::Doubt;
use super::command::{Command, Effect, Expiry};
use crate::commands::Acl;
use crate::tools::wording::printable;

/// Between this many connections and twice as many are remembered.
const REMEMBERED_CLIENTS: usize = 7168;
const MAX_UNKNOWN_NAMES: usize = 32;
/// How long a lock with no expiry time of its own is taken to be held, if it is not released.
const DEFAULT_LOCK_MICROS: u64 = 30_000_000;

/// One command that the server ran.
pub struct Entry<'a> {
    /// Since the Unix epoch.
    pub micros: u64,
    pub db: u32,
    pub source: Source<'a>,
    pub args: &'a [&'a [u8]],
}

#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// The connection's address.
    Client(&'a [u8]),
    /// The script that the latest client called.
    Script,
    /// One of the clients of a Unix socket, which all show under the same address.
    Unknown,
}

/// How much of the history could be used.
#[derive(Default)]
pub struct Totals {
    pub commands: u64,
    pub connections: u64,
    pub from_unknown_clients: u64,
    /// Commands that are not in the command table, by name.
    pub unknown_commands: BTreeMap<String, u64>,
}

pub struct Analysis {
    pub totals: Totals,
    clients: Recent<Client>,
    /// The id of the client that a script's calls belong to.
    latest_client: u64,
    data: Data,
}

/// The part of the analysis that all clients share.
struct Data {
    keys: Keys,
    patterns: Patterns,
    latest_lock: Option<Lock>,
}

impl Default for Analysis {
    fn default() -> Self {
        Self {
            totals: Totals::default(),
            clients: Recent::new(REMEMBERED_CLIENTS),
            latest_client: 0,
            data: Data { keys: Keys::new(), patterns: Patterns::new(), latest_lock: None },
        }
    }
}

impl Analysis {
    /// Gives a connection the name that it took before the history began.
    pub fn name(&mut self, address: &[u8], name: &[u8]) {
        let client = self.clients.get_or_insert_with(xxh3_64(address), || Client::new(address));
        client.identity.name.replace(Some(printable(name)));
    }

    pub fn add(&mut self, entry: Entry) {
        const UNIX: &[u8] = b"unix socket";
        self.totals.commands += 1;
        let address = match entry.source {
            Source::Client(address) => address,
            Source::Script => b"script",
            Source::Unknown => UNIX,
        };
        let in_script = matches!(entry.source, Source::Script);
        if !in_script {
            self.latest_client = xxh3_64(address);
        }
        let client = self.clients.get_or_insert_with(self.latest_client, || Client::new(address));
        self.totals.connections += u64::from(!std::mem::replace(&mut client.has_spoken, true));
        if address == UNIX {
            // Their writes count as changes, but no write can be paired with a read.
            self.totals.from_unknown_clients += 1;
            client.start_over();
        }
        let Some(command) = Command::find(entry.args) else {
            client.transaction.iter_mut().for_each(|transaction| transaction.has_run = true);
            return self.totals.note_unknown(entry.args);
        };
        let act = Act {
            position: self.totals.commands,
            micros: entry.micros,
            client: client.identity.clone(),
            spec: command.spec,
        };
        if let Some(name) = command.new_name() {
            client.identity.name.replace((!name.is_empty()).then(|| printable(name)));
        }
        self.data.run(client, command, &act, entry.db, in_script);
    }

    /// The findings, with the gravest and most frequent first.
    pub fn findings(&mut self) -> Vec<Finding> {
        self.decide_all();
        let patterns = &self.data.patterns;
        let is_lock = |id| patterns[id].named_as_lock || patterns[id].tally.counts.is_lock();
        let all =
            patterns.merged().flat_map(|pattern| pattern.tally.findings(&pattern.text, is_lock));
        let mut findings = Vec::from_iter(all);
        findings.sort_by_key(|finding| (finding.kind, std::cmp::Reverse(finding.evidence.count)));
        findings
    }

    /// The first write that followed an outdated read, for a history that is known to have failed.
    pub fn first_collision(&mut self) -> Option<Finding> {
        self.decide_all();
        let all = self
            .data
            .patterns
            .merged()
            .flat_map(|pattern| Vec::from_iter(pattern.tally.collisions(&pattern.text)));
        all.min_by_key(|finding| finding.evidence.example.last().map(|last| last.act.position))
    }

    fn decide_all(&mut self) {
        for pair in self.clients.values_mut().filter_map(|client| client.undecided.take()) {
            pair.record(&mut self.data.patterns);
        }
    }
}

impl Totals {
    fn note_unknown(&mut self, args: &[&[u8]]) {
        let name = args.first().copied().unwrap_or_default();
        let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
        let name = match name.len() <= 32 && name.iter().all(is_word) {
            true => printable(name).to_uppercase(),
            false => "others".to_owned(),
        };
        let has_room = self.unknown_commands.len() < MAX_UNKNOWN_NAMES;
        let is_listed = has_room || self.unknown_commands.contains_key(&name);
        *self
            .unknown_commands
            .entry(if is_listed { name } else { "others".into() })
            .or_default() += 1;
    }
}

impl Data {
    fn run(&mut self, client: &mut Client, command: Command, act: &Act, db: u32, in_script: bool) {
        match command.spec.name {
            "multi" => {
                client.commands += 1;
                return client.transaction = Some(Transaction::default());
            }
            "exec" | "discard" => {
                if command.spec.name == "exec" {
                    transactions::note_exec(client, act, &self.keys, &mut self.patterns);
                }
                client.transaction = None;
                return client.unwatch();
            }
            "unwatch" if client.transaction.is_none() => return client.unwatch(),
            // A new connection may have been given the address of one that has closed.
            "hello" | "client|setinfo" | "reset" | "quit" => return client.start_over(),
            _ => {}
        }
        if let Some(transaction) = &mut client.transaction {
            transaction.has_run = true;
        }
        let touches = command.touches();
        if touches.is_empty() && command.reaches_all_keys() && command.is(Acl::WRITE) {
            self.keys.forget_all();
        }
        let is_watch = command.spec.name == "watch";
        if !in_script && client.transaction.is_none() && !touches.is_empty() && !is_watch {
            client.commands += 1;
        }
        // A script's calls follow it in the history, and say more than its declared keys.
        if command.runs_script() {
            return;
        }
        for touch in &touches {
            let place = Place::of(db, touch);
            let pattern = self.keys.meet(place, touch.key, &mut self.patterns);
            let access = Access { act, touch, place, pattern };
            self.decide(client, &access);
            if is_watch {
                client.watch(Watched { act: act.clone(), place, pattern, key: access.key() });
                continue;
            }
            let is_read = matches!(touch.effect, Effect::Read | Effect::Inspect);
            if (is_read || command.spec.name == "getex") && !in_script {
                self.read(client, &access, command);
            }
            if touch.effect.is_write() {
                self.write(client, &access, in_script);
            }
        }
    }

    /// Records a possible cache fill, once the client has moved on from it or given it an expiry time.
    fn decide(&mut self, client: &mut Client, next: &Access) {
        let Some(mut pair) = client.undecided.take() else { return };
        if pair.place.key == next.place.key && next.touch.effect == Effect::Overwrite {
            if !next.place.is_whole() {
                return client.undecided = Some(pair);
            }
        } else if pair.place.key == next.place.key && next.sets_expiry() {
            pair.doubt = Doubt::ExpiringFill;
        }
        pair.record(&mut self.patterns);
    }

    fn read(&mut self, client: &mut Client, access: &Access, command: Command) {
        // The source of a copy goes to the server and not to the client.
        let is_copy = command.is(Acl::WRITE) && !command.is(Acl::HASH) && command.args.len() > 2;
        if is_copy && access.touch.effect == Effect::Read {
            return;
        }
        let state = self.keys.state(access.place, access.act.micros);
        let (was_present, value) = (state.presence == Presence::Present, state.value);
        self.keys.note_read(access.place, access.act.position);
        let counts = &mut self.patterns[access.pattern].tally.counts;
        (counts.reads, counts.hits) = (counts.reads + 1, counts.hits + u64::from(was_present));
        let is_under_watch = !client.watched.is_empty() && client.transaction.is_none();
        // Streams are read to be consumed, and TYPE and OBJECT say nothing about the value.
        let is_about_value = !command.is(Acl::STREAM)
            && (!command.is(Acl::KEYSPACE) || matches!(command.spec.name, "exists" | "dump"));
        if !is_about_value && !is_under_watch {
            return;
        }
        let was_watched = is_under_watch && client.is_watching(access.place);
        client.add_read(Read {
            act: access.act.clone(),
            place: access.place,
            pattern: access.pattern,
            ordinal: client.commands,
            saw_value: access.touch.effect != Effect::Inspect,
            was_present,
            value,
            was_watched,
            unwatched_key: (is_under_watch && !was_watched).then(|| access.key()),
            is_used: false,
        });
    }

    fn write(&mut self, client: &mut Client, access: &Access, in_script: bool) {
        let transaction = client.transaction.as_mut();
        if transaction.is_some_and(|open| !std::mem::replace(&mut open.has_written, true)) {
            transactions::note_commit(client, access, &self.keys, &mut self.patterns);
        }
        if access.touch.effect == Effect::Overwrite && !in_script {
            let had_read = self.keys.close_read(access.place);
            let counts = &mut self.patterns[access.pattern].tally.counts;
            counts.after_any_read += u64::from(had_read == Some(true));
            counts.after_no_read += u64::from(had_read == Some(false));
        }
        if access.touch.effect != Effect::SetExpiry {
            let (keys, latest_lock) = (&self.keys, self.latest_lock);
            let pattern = &mut self.patterns[access.pattern];
            match (Pairing { keys, pattern, latest_lock, in_script }).pair(client, access) {
                // Of the fields of a hash that is being filled, the one that fared worst stands for all.
                Some(pair) if pair.may_be_fill => {
                    let is_worst =
                        client.undecided.as_ref().is_none_or(|kept| pair.outcome < kept.outcome);
                    if is_worst {
                        client.undecided = Some(Box::new(pair));
                    }
                }
                Some(pair) => pair.record(&mut self.patterns),
                None => {}
            }
        }
        self.follow_locks(client, access);
        self.keys.note_write(access.place, access.touch, access.act);
    }

    /// A lock is a key that is set only if it is missing, or one that is named like a lock.
    fn follow_locks(&mut self, client: &mut Client, access: &Access) {
        let Access { act, touch, place, .. } = *access;
        let pattern = &mut self.patterns[access.pattern];
        let is_taken = match touch.effect {
            Effect::Create => place.is_whole() || pattern.named_as_lock,
            Effect::Overwrite | Effect::Modify => pattern.named_as_lock,
            _ => false,
        };
        if touch.effect == Effect::Remove || touch.expiry == Expiry::At(0) {
            pattern.tally.counts.released += 1;
        } else if is_taken {
            pattern.tally.counts.acquired += 1;
            let held_for = match touch.expiry {
                Expiry::In(millis) => (millis.max(0) as u64).saturating_mul(1000),
                _ => DEFAULT_LOCK_MICROS,
            };
            let until_micros = act.micros.saturating_add(held_for);
            let lock =
                Lock { place, pattern: access.pattern, position: act.position, until_micros };
            client.add_lock(lock);
            self.latest_lock = Some(lock);
        }
    }
}
