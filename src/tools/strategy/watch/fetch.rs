//! The reads that fetch the needed part of a key, and the writes that recreate it locally.
//!
//! Another client may change the key between two reads, so their replies need not fit together.
//! That does no harm beyond a meaningless copy: the key is watched, and EXEC will abort.

use std::collections::BTreeSet;

use super::need::{Command, Need, ScoreRange, command};
use crate::resp::Frame;
use crate::store::Kind;

/// Stands for all the items that were not fetched. No reply ever shows it.
const FILLER: &[u8] = b"\xff the items that were not fetched \xff";

/// Gives the server's reply to a read. While it is being found out which reads to send, it notes
/// the read and gives nil, so which reads are asked for must not depend on any reply.
pub type Read<'a> = &'a mut dyn FnMut(Command) -> Frame;

/// The commands that put the needed part of `key` into an empty keyspace.
pub fn copy_of(key: &[u8], need: &Need, read: Read) -> Vec<Command> {
    let mut part = Part { key, need, read, has_other_type: false };
    let takes_any_value = need.kind.is_none() && !need.whole_value;
    let type_name =
        if need.type_name || takes_any_value { part.read("TYPE", &[]) } else { Frame::Null };
    let mut writes = match need.kind {
        None | Some(Kind::Stream) if need.whole_value => part.dumped(),
        None => Vec::new(),
        Some(Kind::String) => part.string(),
        Some(Kind::List) => part.list(),
        Some(Kind::Stream) => part.stream(),
        Some(kind) => part.keyed(kind),
    };
    if part.has_other_type || takes_any_value {
        let other: &[u8] = if need.kind == Some(Kind::String) { b"set" } else { b"string" };
        let type_name = type_name.as_bytes().or(part.has_other_type.then_some(other));
        writes = Vec::from_iter(type_name.and_then(|name| any_value(key, name)));
    }
    if need.expiry
        && let Frame::Int(left @ 0..) = part.read("PTTL", &[])
    {
        writes.push(command(&[b"PEXPIRE", key, left.max(1).to_string().as_bytes()]));
    }
    writes
}

/// Some value of this type, for commands that only ask whether there is one.
fn any_value(key: &[u8], type_name: &[u8]) -> Option<Command> {
    Some(match type_name {
        b"none" => return None,
        b"hash" => command(&[b"HSET", key, FILLER, FILLER]),
        b"list" => command(&[b"RPUSH", key, FILLER]),
        b"set" => command(&[b"SADD", key, FILLER]),
        b"zset" => command(&[b"ZADD", key, b"0", FILLER]),
        b"stream" => command(&[b"XADD", key, b"1", FILLER, FILLER]),
        _ => command(&[b"SET", key, FILLER]),
    })
}

struct Part<'a, 'b> {
    key: &'a [u8],
    need: &'a Need,
    read: Read<'b>,
    /// The key holds another type than the commands expect.
    has_other_type: bool,
}

impl Part<'_, '_> {
    fn read(&mut self, name: &str, args: &[&[u8]]) -> Frame {
        self.read_command(command(&[&[name.as_bytes(), self.key], args].concat()))
    }

    fn read_command(&mut self, read: Command) -> Frame {
        let reply = (self.read)(read);
        self.has_other_type |= is_wrong_type(&reply);
        reply
    }

    fn strings(&mut self, name: &str, args: &[&[u8]]) -> Vec<Vec<u8>> {
        let reply = self.read(name, args);
        reply.items().unwrap_or_default().iter().flat_map(Frame::as_bytes).map(Vec::from).collect()
    }

    fn number(&mut self, name: &str, args: &[&[u8]]) -> usize {
        self.read(name, args).as_int().and_then(|number| number.try_into().ok()).unwrap_or(0)
    }

    /// A write of these arguments, unless there are none.
    fn write(&self, name: &str, args: impl IntoIterator<Item = Vec<u8>>) -> Vec<Command> {
        let mut write = command(&[name.as_bytes(), self.key]);
        write.extend(args);
        if write.len() > 2 { vec![write] } else { Vec::new() }
    }

    /// The first `first` and the last `last` items of a list or sorted set.
    fn ends(
        &mut self,
        name: &str,
        [first, last]: [usize; 2],
        options: &[&[u8]],
    ) -> [Vec<Vec<u8>>; 2] {
        [(first, 0, first as i64 - 1), (last, -(last as i64), -1)].map(|(count, start, stop)| {
            let [start, stop] = [start, stop].map(|index: i64| index.to_string().into_bytes());
            if count == 0 {
                Vec::new()
            } else {
                self.strings(name, &[&[&*start, &stop], options].concat())
            }
        })
    }

    fn dumped(&mut self) -> Vec<Command> {
        match self.read("DUMP", &[]) {
            Frame::Bulk(payload) => self.write("RESTORE", [b"0".to_vec(), payload]),
            _ => Vec::new(),
        }
    }

    fn string(&mut self) -> Vec<Command> {
        let need = self.need;
        if need.whole_value {
            let value = self.read("GET", &[]);
            return self.write("SET", value.as_bytes().map(Vec::from));
        } else if need.length {
            // Only the type matters here, since the reply is corrected by the real length.
            self.read("STRLEN", &[]);
        }
        let key = self.key;
        let set_bits = need.members.iter().filter(|bit| self.number("GETBIT", &[bit]) == 1);
        set_bits.map(|bit| command(&[b"SETBIT", key, bit, b"1"])).collect()
    }

    fn list(&mut self) -> Vec<Command> {
        let need = self.need;
        if need.whole_value {
            let items = self.strings("LRANGE", &[b"0", b"-1"]);
            return self.write("RPUSH", items);
        }
        let [mut items, last] = self.ends("LRANGE", [need.first, need.last], &[]);
        // LREM's reply depends only on how often its element occurs.
        for element in &need.members {
            let places = self.read("LPOS", &[element, b"COUNT", b"0"]);
            items.extend(places.items().unwrap_or_default().iter().map(|_| element.clone()));
        }
        let known = items.len() + last.len();
        let wants_length = need.length || need.existence || need.first > 0 && need.last > 0;
        let length = if wants_length { self.number("LLEN", &[]) } else { known };
        items.extend((length > known).then(|| FILLER.to_vec()));
        // The two ends of a short list overlap.
        items.extend(last.into_iter().skip(known.saturating_sub(length)));
        self.write("RPUSH", items)
    }

    /// An empty stream with the real one's last id.
    fn stream(&mut self) -> Vec<Command> {
        let info = self.read_command(command(&[b"XINFO", b"STREAM", self.key]));
        let mut fields = info.items().unwrap_or_default().as_chunks::<2>().0.iter();
        let last_id = fields.find(|[name, _]| name.as_bytes() == Some(b"last-generated-id"));
        let Some(last_id) = last_id.and_then(|[_, id]| id.as_bytes()) else { return Vec::new() };
        vec![
            command(&[b"XADD", self.key, b"MAXLEN", b"0", b"1", FILLER, FILLER]),
            command(&[b"XSETID", self.key, last_id]),
        ]
    }

    /// A hash, set or sorted set.
    fn keyed(&mut self, kind: Kind) -> Vec<Command> {
        let need = self.need;
        let (read_one, read_length, write) = match kind {
            Kind::Hash => ("HGET", "HLEN", "HSET"),
            Kind::Set => ("SISMEMBER", "SCARD", "SADD"),
            _ => ("ZSCORE", "ZCARD", "ZADD"),
        };
        // Each member, followed by its value or score if it has one.
        let listed = match kind {
            Kind::Hash if need.whole_value => self.strings("HGETALL", &[]),
            Kind::Set if need.whole_value => self.strings("SMEMBERS", &[]),
            Kind::Set if need.first > 0 => {
                let count = (need.first + need.members.len()).to_string();
                self.strings("SRANDMEMBER", &[count.as_bytes()])
            }
            Kind::SortedSet => self.ordered_members(),
            _ => Vec::new(),
        };
        let width = if kind == Kind::Set { 1 } else { 2 };
        let mut entries: Vec<Vec<Vec<u8>>> =
            listed.chunks_exact(width).map(<[_]>::to_vec).collect();
        for member in &need.members {
            match self.read(read_one, &[member]) {
                Frame::Bulk(value) => entries.push(vec![member.clone(), value]),
                Frame::Int(1) => entries.push(vec![member.clone()]),
                _ => {}
            }
        }
        let length = if need.existence || need.length { self.number(read_length, &[]) } else { 0 };
        if need.existence && length > entries.len() {
            entries.push([FILLER, b"0"].map(Vec::from)[..width].to_vec());
        }
        if kind == Kind::SortedSet {
            entries.iter_mut().for_each(|entry| entry.reverse());
        }
        let mut writes = self.write(write, entries.into_iter().flatten());
        if need.field_expiry {
            writes.extend(need.members.iter().filter_map(|field| self.field_expiry(field)));
        }
        writes
    }

    /// The write that gives a field its expiry time, if it has one.
    fn field_expiry(&mut self, field: &[u8]) -> Option<Command> {
        let times = self.read("HPEXPIRETIME", &[b"FIELDS", b"1", field]);
        let time = times.items()?.first()?.as_int().filter(|&time| time > 0)?.to_string();
        Some(command(&[b"HPEXPIREAT", self.key, time.as_bytes(), b"FIELDS", b"1", field]))
    }

    /// The members of a sorted set that are asked for by rank or by score, each with its score.
    fn ordered_members(&mut self) -> Vec<Vec<u8>> {
        let need = self.need;
        if need.whole_value {
            return self.strings("ZRANGE", &[b"0", b"-1", b"WITHSCORES"]);
        }
        // Each member that a write names may move out of the way, and uncover the next.
        let padded = |count: usize| count.min(1 << 40) + need.members.len();
        let [first, last] =
            [need.first, need.last].map(|count| if count > 0 { padded(count) } else { 0 });
        let mut listed = self.ends("ZRANGE", [first, last], &[b"WITHSCORES"]).concat();
        let removes = first + last > 0 || need.ranges.iter().any(|range| range.is_removed);
        let mut reads = BTreeSet::new();
        for ScoreRange { min, max, limit, descending, is_removed } in &need.ranges {
            let limit = limit.filter(|_| !removes).map(padded);
            let bounds = if *descending { [max, min] } else { [min, max] };
            reads.insert((bounds.map(Vec::clone), *descending, limit));
            if *is_removed && first > 0 {
                reads.insert(([other_side(max), b"+inf".to_vec()], false, Some(first)));
            }
            if *is_removed && last > 0 {
                reads.insert(([other_side(min), b"-inf".to_vec()], true, Some(last)));
            }
        }
        for ([from, to], descending, limit) in reads {
            let name = if descending { "ZREVRANGEBYSCORE" } else { "ZRANGEBYSCORE" };
            let limit = limit.map_or("-1".to_owned(), |limit| limit.to_string());
            listed.extend(
                self.strings(name, &[&from, &to, b"WITHSCORES", b"LIMIT", b"0", limit.as_bytes()]),
            );
        }
        listed
    }
}

/// The bound that starts where this one ends: `5` gives `(5`, and `(5` gives `5`.
fn other_side(bound: &[u8]) -> Vec<u8> {
    bound.strip_prefix(b"(").map_or_else(|| [b"(", bound].concat(), Vec::from)
}

pub fn is_wrong_type(reply: &Frame) -> bool {
    matches!(reply, Frame::Error(text) if text.starts_with(b"WRONGTYPE"))
}
