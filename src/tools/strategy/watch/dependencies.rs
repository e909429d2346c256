//! For each command, how much of its keys it depends on, and how it changes them.
//!
//! A command that is not listed here depends on all of every key that it names. That is always
//! right, so an entry only ever saves fetching.

use super::need::{Command, Need, ScoreRange, command};
use crate::resp::number::parse_int;
use crate::store::Kind;
use crate::tools::calls::{Call, Effect, counted_fields};

const ZADD_OPTIONS: [&str; 6] = ["NX", "XX", "GT", "LT", "CH", "INCR"];

/// What a write does to one of its keys.
#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    /// The outcome depends on [`Dependency::need`].
    Edits,
    /// As `Edits`, but what becomes of the members that it names does not depend on what they were.
    SetsMembers,
    /// Nothing is left of the old value or its expiry time.
    Replaces,
    /// The expiry time stays, as with `SET ... KEEPTTL`.
    ReplacesValue,
    /// Sets or removes the expiry time, and cannot delete the key.
    SetsExpiry,
    /// Adds an item that comes from another key.
    Receives,
}

pub struct Dependency {
    pub key: Vec<u8>,
    /// What the command's reply depends on.
    pub need: Need,
    pub change: Change,
}

pub fn of(call: &Call) -> Vec<Dependency> {
    let dependency = |(at, key): (usize, &&[u8])| {
        let (need, change) = key_level(call, at)
            .or_else(|| Some((part_of_value(call, at)?, change_of_value(call, at))))
            .unwrap_or_else(|| {
                let expiry = call.effect == Effect::Write;
                (Need { existence: expiry, expiry, ..whole(kind_of(call)) }, Change::Edits)
            });
        Dependency { key: key.to_vec(), need, change }
    };
    call.keys.iter().enumerate().map(dependency).collect()
}

/// Whether the outcome depends on what time it is on the server.
pub fn needs_clock(call: &Call) -> bool {
    let name = call.lower_name();
    name.ends_with("expireat")
        || name.ends_with("expiretime")
        || kind_of(call) == Some(Kind::Stream)
        || has_option(call, 2, &["EXAT", "PXAT", "ABSTTL"])
}

/// For a command that answers with a number of items, the read that counts the same items.
pub fn counter(call: &Call) -> Option<Command> {
    let key = *call.keys.first()?;
    match call.lower_name() {
        "strlen" | "hlen" | "scard" | "zcard" | "llen" | "xlen" => Some(command(call.args)),
        "zcount" => score_range(call, 2, 3).map(|_| command(call.args)),
        "append" => Some(command(&[b"STRLEN", key])),
        "lpush" | "rpush" | "lpushx" | "rpushx" => Some(command(&[b"LLEN", key])),
        _ => None,
    }
}

/// Commands that do not look into the value of their key number `at`.
fn key_level(call: &Call, at: usize) -> Option<(Need, Change)> {
    let existence = Need { existence: true, ..Need::default() };
    let expiry = Need { expiry: true, ..existence.clone() };
    Some(match call.lower_name() {
        "exists" | "touch" | "setnx" | "msetnx" => (existence, Change::Edits),
        "type" => (Need { type_name: true, ..existence }, Change::Edits),
        "del" | "unlink" => (existence, Change::Replaces),
        "setex" | "psetex" | "mset" => (Need::default(), Change::Replaces),
        "set" if has_option(call, 3, &["IFEQ", "IFNE", "IFDEQ", "IFDNE"]) => return None,
        "set" => {
            let is_conditional = has_option(call, 3, &["NX", "XX"]);
            let old_value = has_option(call, 3, &["GET"]).then(|| whole(Some(Kind::String)));
            let need = Need { existence: is_conditional, ..old_value.unwrap_or_default() };
            match (is_conditional, has_option(call, 3, &["KEEPTTL"])) {
                (true, _) => (need, Change::Edits),
                (false, true) => (need, Change::ReplacesValue),
                (false, false) => (need, Change::Replaces),
            }
        }
        "expire" | "pexpire" if call.args.len() == 3 => match int(call, 2)? {
            1.. => (existence, Change::SetsExpiry),
            _ => (existence, Change::Replaces),
        },
        "expireat" | "pexpireat" if call.args.len() == 3 => (existence, Change::Edits),
        "persist" => (expiry, Change::SetsExpiry),
        "expire" | "pexpire" | "expireat" | "pexpireat" | "ttl" | "pttl" | "expiretime"
        | "pexpiretime" => (expiry, Change::Edits),
        "rename" if at == 1 => (Need::default(), Change::Replaces),
        name if at == 0 && (name == "bitop" || name.ends_with("store") && name != "restore") => {
            (Need::default(), Change::Replaces)
        }
        _ => return None,
    })
}

fn change_of_value(call: &Call, at: usize) -> Change {
    match call.lower_name() {
        "getset" | "getdel" => Change::Replaces,
        "hset" | "hmset" | "hdel" | "sadd" | "srem" | "zrem" | "setbit" => Change::SetsMembers,
        "zadd" | "geoadd" if !is(call, 2, &ZADD_OPTIONS) => Change::SetsMembers,
        "lmove" | "blmove" | "rpoplpush" | "brpoplpush" if at == 1 => Change::Receives,
        _ => Change::Edits,
    }
}

fn part_of_value(call: &Call, at: usize) -> Option<Need> {
    let (args, typed) = (call.args, Need { kind: kind_of(call), ..Need::default() });
    let members = |start: usize, step: usize, count: usize| {
        let named = args.iter().skip(start).step_by(step).take(count);
        Need { members: named.map(|member| member.to_vec()).collect(), ..typed.clone() }
    };
    let end = |is_first: bool, count: usize| match is_first {
        true => Need { first: count.max(1), ..typed.clone() },
        false => Need { last: count.max(1), ..typed.clone() },
    };
    let count = |at: usize| if at < args.len() { size(call, at) } else { Some(1) };
    let indexes = |start: i64, stop: i64, is_reversed: bool| match (start, stop) {
        (0.., 0..) => Some(end(!is_reversed, stop as usize + 1)),
        (..0, ..0) => Some(end(is_reversed, start.min(stop).unsigned_abs() as usize)),
        _ => None,
    };
    let scores = |range: ScoreRange| Need { ranges: vec![range], ..typed.clone() };
    const ALL: usize = usize::MAX;

    Some(match call.lower_name() {
        "strlen" | "append" | "hlen" | "scard" | "zcard" | "llen" | "xlen" | "lpush" | "rpush"
        | "lpushx" | "rpushx" => Need { length: true, ..typed },
        "zcount" => score_range(call, 2, 3).map(|_| Need { length: true, ..typed })?,

        "getbit" | "setbit" => {
            size(call, 2).filter(|&bit| bit < 1 << 32).map(|_| members(2, 1, 1))?
        }
        "hget" | "hexists" | "hstrlen" | "hsetnx" | "hincrby" | "hincrbyfloat" | "sismember"
        | "zscore" | "zrank" | "zrevrank" => members(2, 1, 1),
        "hmget" | "hdel" | "sadd" | "srem" | "smismember" | "zrem" | "zmscore" | "geopos"
        | "geohash" => members(2, 1, ALL),
        "hset" | "hmset" => members(2, 2, ALL),
        name @ ("hexpire" | "hpexpire" | "hexpireat" | "hpexpireat" | "httl" | "hpttl"
        | "hexpiretime" | "hpexpiretime" | "hpersist" | "hgetex" | "hsetex" | "hgetdel") => {
            let step = if name == "hsetex" { 2 } else { 1 };
            // A malformed call only fails, whatever the hash holds.
            let fields = counted_fields(args, step).unwrap_or_default();
            let field_expiry = name != "hgetdel";
            Need { field_expiry, ..members(fields.start, step, fields.len() / step) }
        }
        // The destination's type is checked only if the source exists.
        "smove" => Need { existence: at == 0, ..members(3, 1, 1) },
        "zincrby" | "lrem" => members(3, 1, 1),
        "geodist" => members(2, 1, 2),
        name @ ("zadd" | "geoadd") => {
            let is_option = |&at: &usize| is(call, at, &ZADD_OPTIONS);
            let numbers = if name == "zadd" { 1 } else { 2 };
            Some(members((2..).find(|at| !is_option(at))? + numbers, numbers + 1, ALL))
                .filter(|need| !need.members.is_empty())?
        }

        "lpop" | "zpopmin" | "spop" => end(true, count(2)?),
        "rpop" | "zpopmax" => end(false, count(2)?),
        "lmove" | "blmove" | "rpoplpush" | "brpoplpush" if at == 1 => typed,
        "lmove" | "blmove" => end(is(call, 3, &["LEFT"]), 1),
        "blpop" | "bzpopmin" => end(true, 1),
        "brpop" | "bzpopmax" | "rpoplpush" | "brpoplpush" => end(false, 1),
        "lindex" | "lset" => indexes(int(call, 2)?, int(call, 2)?, false)?,
        "lrange" => indexes(int(call, 2)?, int(call, 3)?, false)?,
        "zrevrange" => indexes(int(call, 2)?, int(call, 3)?, true)?,
        "zrange" => match (has_option(call, 4, &["BYSCORE"]), has_option(call, 4, &["REV"])) {
            (true, true) => scores(score_range(call, 3, 2)?),
            (true, false) => scores(score_range(call, 2, 3)?),
            (false, is_reversed) => indexes(int(call, 2)?, int(call, 3)?, is_reversed)?,
        },
        "zrangebyscore" => scores(score_range(call, 2, 3)?),
        "zrevrangebyscore" => scores(score_range(call, 3, 2)?),
        "zremrangebyscore" => scores(ScoreRange { is_removed: true, ..score_range(call, 2, 3)? }),

        "xadd" if !has_option(call, 2, &["IDMP", "IDMPAUTO"]) => {
            Need { length: true, is_trimmed: has_option(call, 2, &["MAXLEN", "MINID"]), ..typed }
        }
        // These leave the expiry time alone.
        "incr" | "decr" | "incrby" | "decrby" | "incrbyfloat" | "getset" | "getdel"
        | "setrange" | "bitfield" | "bitop" | "ltrim" | "linsert" | "zremrangebyrank"
        | "zremrangebylex" | "sinterstore" | "sunionstore" | "sdiffstore" => whole(typed.kind),
        _ => return None,
    })
}

fn whole(kind: Option<Kind>) -> Need {
    Need { kind, whole_value: true, ..Need::default() }
}

/// The one type that a command works on, if there is one.
fn kind_of(call: &Call) -> Option<Kind> {
    let takes_sets_too = ["zunion", "zinter", "zdiff"];
    match call.group {
        "string" | "bitmap" | "hyperloglog" => Some(Kind::String),
        "hash" => Some(Kind::Hash),
        "list" => Some(Kind::List),
        "set" => Some(Kind::Set),
        "stream" => Some(Kind::Stream),
        "sorted-set" if !takes_sets_too.iter().any(|name| call.lower_name().starts_with(name)) => {
            Some(Kind::SortedSet)
        }
        // The key that GEORADIUS stores into may hold any type.
        "geo" if call.keys.len() == 1 || call.lower_name() == "geosearchstore" => {
            Some(Kind::SortedSet)
        }
        _ => None,
    }
}

/// `None` if the bounds are malformed.
fn score_range(call: &Call, min_at: usize, max_at: usize) -> Option<ScoreRange> {
    let bound = |at: usize| {
        let text = str::from_utf8(call.args.get(at)?).ok()?;
        let score: f64 = text.strip_prefix('(').unwrap_or(text).parse().ok()?;
        (!score.is_nan()).then(|| text.into())
    };
    let limit = (4..call.args.len()).rfind(|&at| is(call, at, &["LIMIT"]));
    Some(ScoreRange {
        min: bound(min_at)?,
        max: bound(max_at)?,
        limit: limit.and_then(|at| size(call, at + 1)?.checked_add(size(call, at + 2)?)),
        descending: max_at < min_at,
        is_removed: false,
    })
}

/// The command that does on the server just what this one did on the local copy, if chance or the
/// clock could make the two differ. `reply` holds the strings of the local reply.
pub fn deterministic_form(call: &Call, reply: &[&[u8]]) -> Option<Command> {
    let (&first_string, args) = (reply.first()?, call.args);
    match call.lower_name() {
        "spop" => Some(command(&[&[b"SREM", args[1]], reply].concat())),
        "xadd" => {
            let mut at = 2;
            loop {
                at += match at {
                    _ if is(call, at, &["NOMKSTREAM", "KEEPREF", "DELREF", "ACKED"]) => 1,
                    _ if is(call, at + 1, &["~", "="]) && is(call, at, &["MAXLEN", "MINID"]) => 3,
                    _ if is(call, at, &["MAXLEN", "MINID", "LIMIT"]) => 2,
                    _ => break,
                };
            }
            let is_automatic = args.get(at)?.ends_with(b"*");
            is_automatic.then(|| command(&[&args[..at], &[first_string], &args[at + 1..]].concat()))
        }
        _ => None,
    }
}

fn is(call: &Call, at: usize, any_of: &[&str]) -> bool {
    call.args
        .get(at)
        .is_some_and(|arg| any_of.iter().any(|word| arg.eq_ignore_ascii_case(word.as_bytes())))
}

fn has_option(call: &Call, from: usize, any_of: &[&str]) -> bool {
    (from..call.args.len()).any(|at| is(call, at, any_of))
}

fn int(call: &Call, at: usize) -> Option<i64> {
    parse_int(call.args.get(at)?)
}

fn size(call: &Call, at: usize) -> Option<usize> {
    int(call, at)?.try_into().ok()
}
