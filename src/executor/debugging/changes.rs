//! What a traced run has changed, key by key. Each key is viewed, the run is rolled back, and the
//! key is viewed again.

use std::collections::HashSet;

use super::view::{Row, View};
use crate::clients::users::Rules;
use crate::commands::{Access, Args, Spec};
use crate::executor::state::UnitSavepoint;
use crate::executor::unit::{Table, Unit};
use crate::resp::{Reply, Token};
use crate::store::Kind;

/// Further keys are only counted.
const MAX_KEYS: usize = 100;
const MAX_KEY_BYTES: usize = 300;
/// For each key: how much of its calls' arguments and replies is kept, as possible names of items.
const MAX_NAMES: usize = 1_000;
const MAX_NAME_BYTES: usize = 1_024;

/// The keys that a run's writes have named.
#[derive(Default)]
pub struct Written(Vec<WrittenKey>);

struct WrittenKey {
    db: usize,
    key: Vec<u8>,
    names: Vec<Vec<u8>>,
}

impl Written {
    pub fn note(&mut self, db: usize, spec: &Spec, args: Args<'_>, reply: &Reply) {
        let keys = spec.keys_with_access(args);
        for (at, _) in keys.filter(|(_, access)| !matches!(access, Access::Read | Access::Inspect))
        {
            if self.find(db, args[at]).is_none() && self.0.len() < MAX_KEYS {
                self.0.push(WrittenKey { db, key: args[at].into(), names: Vec::new() });
            }
            let Some(names) = self.find(db, args[at]).map(|at| &mut self.0[at].names) else {
                continue;
            };
            let replied = reply.tokens().iter().filter_map(|token| match *token {
                Token::Bulk(span) => Some(reply.text(span)),
                _ => None,
            });
            let new = args[1..].iter().copied().chain(replied).take(MAX_NAMES - names.len());
            names.extend(new.filter(|name| name.len() <= MAX_NAME_BYTES).map(Vec::from));
        }
    }

    fn find(&self, db: usize, key: &[u8]) -> Option<usize> {
        self.0.iter().position(|it| it.db == db && it.key == key)
    }
}

#[derive(Default)]
pub struct Changes {
    listed: Vec<Changed>,
    more: usize,
}

struct Changed {
    db: usize,
    /// `None` for a whole database.
    key: Option<Vec<u8>>,
    summary: String,
    rows: Vec<Row>,
}

impl Changes {
    /// Also rolls the unit back to `start`, before which it has changed nothing.
    pub fn find(unit: &mut Unit<'_>, start: UnitSavepoint, written: &Written) -> Self {
        let (mut changes, tx) = (Self::default(), &unit.state.data.tx);
        let mut keys = Vec::from_iter(written.0.iter().map(|it| (it.db, it.key.clone())));
        let mut seen: HashSet<_> = written.0.iter().map(|it| (it.db, &it.key[..])).collect();
        let mut others = tx.changes().keys().filter(|it| seen.insert((it.db, it.key)));
        let room = MAX_KEYS - keys.len();
        keys.extend(others.by_ref().take(room).map(|it| (it.db, it.key.to_vec())));
        changes.more = others.count();
        changes.listed.extend(tx.changes().databases().take(MAX_KEYS).map(|(db, other)| {
            let summary =
                other.map_or("emptied".into(), |it| format!("swapped with database {it}"));
            Changed { db, key: None, summary, rows: Vec::new() }
        }));

        let names = |at: usize| written.0.get(at).map_or(&[][..], |it| &it.names);
        let new =
            keys.iter().enumerate().map(|(at, (db, key))| View::of(tx, *db, key, names(at), None));
        let new = Vec::from_iter(new);
        unit.state.roll_back_to(start);
        let (tx, rules) = (&unit.state.data.tx, unit.session.login.rules());
        for (at, ((db, key), new)) in keys.into_iter().zip(new).enumerate() {
            let old = View::of(tx, db, &key, names(at), Some(&new));
            let mut kinds = [old.kind, new.kind].into_iter().flatten();
            let is_shown =
                rules.may_read(&key) && kinds.all(|kind| may_read(unit.table, rules, kind, &key));
            // Even whether a hidden value has changed would tell something of it.
            let difference = match is_shown {
                true => old.difference(&new, tx.now()),
                false if at < written.0.len() => {
                    Some(("written; this user may not read it".into(), Vec::new()))
                }
                false => None,
            };
            let changed = |(summary, rows)| Changed { db, key: Some(key), summary, rows };
            changes.listed.extend(difference.map(changed));
        }
        changes
    }

    pub fn write(&self, reply: &mut Reply) {
        reply.bulk("changes");
        reply.array(self.listed.len());
        for Changed { db, key, summary, rows } in &self.listed {
            reply.array(4);
            reply.count(*db);
            reply.bulk_or_null(key.as_ref().map(|key| &key[..key.len().min(MAX_KEY_BYTES)]));
            reply.bulk(summary);
            reply.array(rows.len());
            for Row { subject, old, new } in rows {
                reply.array(3);
                reply.bulk(subject);
                reply.bulk_or_null(old.as_ref());
                reply.bulk_or_null(new.as_ref());
            }
        }
        reply.bulk("more_changes");
        reply.count(self.more);
    }
}

/// Whether the user may run the commands that would show the whole of such a key.
fn may_read(table: &Table, rules: &Rules, kind: Kind, key: &[u8]) -> bool {
    // ACL rules go by a command's own name, whatever `rename-command` has made of it.
    let allows = |name: &str, request: &[&[u8]]| {
        let row = (0..table.id_count()).map(|id| table.by_id(id)).find(|it| it.spec.name == name);
        row.is_some_and(|row| rules.check(row.id, &row.spec, Args(request)).is_ok())
    };
    match kind {
        Kind::String => allows("get", &[b"get", key]),
        Kind::Hash => allows("hgetall", &[b"hgetall", key]),
        Kind::List => allows("lrange", &[b"lrange", key, b"0", b"-1"]),
        Kind::Set => allows("smembers", &[b"smembers", key]),
        Kind::SortedSet => allows("zrange", &[b"zrange", key, b"0", b"-1"]),
        Kind::Stream => {
            allows("xrange", &[b"xrange", key, b"-", b"+"])
                && allows("xinfo|stream", &[b"xinfo", b"stream", key])
        }
    }
}
