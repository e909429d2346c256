//! What a command does to each key. The keys and their access come from the command table; this
//! file adds what the table does not state: fields and members, conditions, values and expiry.

use std::ops::Range;

use smallvec::SmallVec;

use crate::commands::{Access, Acl, Args, Spec, flags};
use crate::executor::table::table;
use crate::resp::number::parse_int;
use crate::tools::calls::counted_fields;

/// A command that the table knows, with a number of arguments that it accepts.
#[derive(Clone, Copy)]
pub struct Command<'a> {
    pub spec: &'static Spec,
    pub args: Args<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Reads the value.
    Read,
    /// Reads only whether it is there, or its size.
    Inspect,
    /// Reads when it expires.
    ReadExpiry,
    /// Writes a value, whatever was there: SET, HSET.
    Overwrite,
    /// Writes a value only if there is none: SET NX.
    Create,
    /// Writes after a test on the server, or tells the client what it replaced: SET IFEQ, LPOP.
    CheckedWrite,
    /// Builds on what is there: INCR, RPUSH.
    Modify,
    /// Removes the whole key.
    Remove,
    /// Changes only when it expires.
    SetExpiry,
}

impl Effect {
    pub fn is_write(self) -> bool {
        !matches!(self, Self::Read | Self::Inspect | Self::ReadExpiry)
    }
}

/// What a write does to the expiry time of its key, or of its field. Times are in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    Keep,
    Never,
    In(i64),
    At(i64),
}

/// One key, or one field or member of it, that a command reads or writes.
#[derive(Clone, Copy, Debug)]
pub struct Touch<'a> {
    pub key: &'a [u8],
    pub part: Option<&'a [u8]>,
    pub effect: Effect,
    /// What it writes, if the command spells that out.
    pub value: Option<&'a [u8]>,
    pub expiry: Expiry,
}

pub type Touches<'a> = SmallVec<[Touch<'a>; 4]>;

impl<'a> Command<'a> {
    pub fn find(args: &'a [&'a [u8]]) -> Option<Self> {
        let args = Args(args);
        let spec = &table().find(args)?.spec;
        spec.accepts(args.len()).then_some(Self { spec, args })
    }

    pub fn is(self, category: Acl) -> bool {
        self.spec.categories().contains(category)
    }

    pub fn runs_script(self) -> bool {
        self.spec.flags.contains(flags::RUNS_SCRIPT)
    }

    /// Whether it reaches keys that it does not name, as SCAN and FLUSHALL do.
    pub fn reaches_all_keys(self) -> bool {
        self.is(Acl::KEYSPACE)
            && self.spec.flags.intersects(flags::READONLY | flags::WRITE)
            && self.spec.keys.positions(self.args).is_empty()
    }

    /// The name that it gives to its connection.
    pub fn new_name(self) -> Option<&'a [u8]> {
        match self.spec.name {
            "client|setname" => Some(self.args.0[2]),
            "hello" => self.after("SETNAME", 2),
            _ => None,
        }
    }

    /// For a script these are its declared keys.
    pub fn touches(self) -> Touches<'a> {
        let mut touches = Touches::new();
        for (at, access) in self.spec.keys_with_access(self.args) {
            let touch = self.touch_key(at, access);
            let Some((places, step, value_offset)) = self.parts() else {
                touches.push(touch);
                continue;
            };
            for at in places.step_by(step) {
                let value = value_offset.and_then(|by| self.args.0.get(at.wrapping_add_signed(by)));
                let touch = Touch { part: Some(self.args.0[at]), value: value.copied(), ..touch };
                // HGETEX reads its fields, whatever it does to their times.
                if self.spec.name == "hgetex" && touch.effect != Effect::Read {
                    touches.push(Touch { effect: Effect::Read, expiry: Expiry::Keep, ..touch });
                }
                touches.push(touch);
            }
        }
        touches
    }

    fn touch_key(self, at: usize, access: Access) -> Touch<'a> {
        let argument = |offset: usize| self.args.0.get(at + offset).copied();
        let (mut value, mut expiry) = (None, Expiry::Keep);
        let mut effect = match access {
            // XREADGROUP only reads the entries, but it moves its group on.
            Access::Read if self.is(Acl::STREAM | Acl::WRITE) => Effect::CheckedWrite,
            Access::Read | Access::ReadAndCache => Effect::Read,
            Access::Inspect => Effect::Inspect,
            Access::Insert | Access::ReadInsert => Effect::Modify,
            Access::Update | Access::ReadUpdate => Effect::Modify,
            Access::Delete | Access::UpdateDelete | Access::Take => Effect::CheckedWrite,
            Access::Create => Effect::Create,
            Access::Overwrite => Effect::Overwrite,
            Access::Remove => Effect::Remove,
        };
        if matches!(effect, Effect::Overwrite | Effect::Create) {
            expiry = Expiry::Never;
        }
        match self.spec.name {
            "set" => {
                (value, expiry) = (argument(1), self.expiry_option(3).unwrap_or(Expiry::Never));
                effect = match () {
                    () if self.has_option(3, &["NX"]) => Effect::Create,
                    () if self.has_option(3, &["IFEQ", "IFNE", "IFDEQ", "IFDNE", "GET"]) => {
                        Effect::CheckedWrite
                    }
                    () => effect,
                };
            }
            "setnx" | "mset" | "msetnx" => value = argument(1),
            "getset" => effect = Effect::CheckedWrite,
            "setex" => (value, expiry) = (argument(2), self.expiry_at(2, 1000, Expiry::In)),
            "psetex" => (value, expiry) = (argument(2), self.expiry_at(2, 1, Expiry::In)),
            "msetex" => {
                value = argument(1);
                expiry = self.expiry_option(self.args.len().saturating_sub(3)).unwrap_or(expiry);
            }
            "getex" => {
                effect = if self.args.len() == 2 { Effect::Read } else { Effect::SetExpiry };
                expiry = self.expiry_option(2).unwrap_or(Expiry::Never);
            }
            "getdel" | "delex" if effect != Effect::Remove => expiry = Expiry::At(0),
            "expire" | "pexpire" | "expireat" | "pexpireat" | "hexpire" | "hpexpire"
            | "hexpireat" | "hpexpireat" => {
                let name = self.spec.name;
                let unit = if name.contains("pexpire") { 1 } else { 1000 };
                let kind = if name.ends_with("at") { Expiry::At } else { Expiry::In };
                (effect, expiry) = (Effect::SetExpiry, self.expiry_at(2, unit, kind));
            }
            "persist" | "hpersist" => (effect, expiry) = (Effect::SetExpiry, Expiry::Never),
            "ttl" | "pttl" | "expiretime" | "pexpiretime" | "httl" | "hpttl" | "hexpiretime"
            | "hpexpiretime" => effect = Effect::ReadExpiry,
            "hset" | "hmset" => (effect, expiry) = (Effect::Overwrite, Expiry::Never),
            "hsetnx" => (effect, expiry) = (Effect::Create, Expiry::Never),
            "hsetex" | "hgetex" => (effect, expiry) = self.field_options(),
            "ltrim" => effect = Effect::Modify,
            "zadd" | "geoadd" => {
                let options = Args(&self.args.0[..self.first_score()]);
                let has = |word| (2..options.len()).any(|at| options.is(at, word));
                effect = match () {
                    () if has("NX") => Effect::Create,
                    () if has("GT") || has("LT") => Effect::CheckedWrite,
                    () if has("INCR") => Effect::Modify,
                    () => Effect::Overwrite,
                };
            }
            _ => {}
        }
        Touch { key: self.args.0[at], part: None, effect, value, expiry }
    }

    /// What HSETEX or HGETEX does to each field. The options come before or after the fields.
    fn field_options(self) -> (Effect, Expiry) {
        let fields = self.parts().map_or(2..2, |(places, ..)| places);
        let words = [&self.args.0[..fields.start], &self.args.0[fields.end..]].concat();
        let options = Command { spec: self.spec, args: Args(&words) };
        let expiry = options.expiry_option(2);
        let effect = match self.spec.name {
            "hsetex" if options.has_option(2, &["FNX"]) => Effect::Create,
            "hsetex" => Effect::Overwrite,
            _ if expiry.is_some() || options.has_option(2, &["PERSIST"]) => Effect::SetExpiry,
            _ => return (Effect::Read, Expiry::Keep),
        };
        (effect, expiry.unwrap_or(Expiry::Never))
    }

    /// Where its fields or members are, how far apart they are, and how far each is from its value.
    fn parts(self) -> Option<(Range<usize>, usize, Option<isize>)> {
        let (first, step, value_offset) = match self.spec.name {
            "hsetex" => return Some((counted_fields(&self.args, 2)?, 2, Some(1))),
            "hexpire" | "hpexpire" | "hexpireat" | "hpexpireat" | "httl" | "hpttl"
            | "hexpiretime" | "hpexpiretime" | "hpersist" | "hgetex" | "hgetdel" => {
                return Some((counted_fields(&self.args, 1)?, 1, None));
            }
            "hget" | "hmget" | "hexists" | "hstrlen" | "hdel" | "sismember" | "smismember"
            | "sadd" | "srem" | "zmscore" | "zscore" | "zrem" | "geopos" | "geohash" => {
                (2, 1, None)
            }
            "hincrby" | "hincrbyfloat" => (2, 2, None),
            "hset" | "hmset" | "hsetnx" => (2, 2, Some(1)),
            "zincrby" => (3, 1, None),
            "zadd" => (self.first_score() + 1, 2, Some(-1)),
            "geoadd" => (self.first_score() + 2, 3, None),
            _ => return None,
        };
        Some((first..self.args.len(), step, value_offset))
    }

    fn first_score(self) -> usize {
        let is_option = |&at: &usize| {
            ["NX", "XX", "GT", "LT", "CH", "INCR"].iter().any(|o| self.args.is(at, o))
        };
        2 + (2..self.args.len()).take_while(is_option).count()
    }

    fn has_option(self, from: usize, words: &[&str]) -> bool {
        (from..self.args.len()).any(|at| words.iter().any(|word| self.args.is(at, word)))
    }

    fn after(self, word: &str, from: usize) -> Option<&'a [u8]> {
        let at = (from..self.args.len()).find(|&at| self.args.is(at, word))?;
        self.args.0.get(at + 1).copied()
    }

    fn expiry_option(self, from: usize) -> Option<Expiry> {
        (from..self.args.len()).find_map(|at| match () {
            () if self.args.is(at, "EX") => Some(self.expiry_at(at + 1, 1000, Expiry::In)),
            () if self.args.is(at, "PX") => Some(self.expiry_at(at + 1, 1, Expiry::In)),
            () if self.args.is(at, "EXAT") => Some(self.expiry_at(at + 1, 1000, Expiry::At)),
            () if self.args.is(at, "PXAT") => Some(self.expiry_at(at + 1, 1, Expiry::At)),
            () => self.args.is(at, "KEEPTTL").then_some(Expiry::Keep),
        })
    }

    fn expiry_at(self, at: usize, millis_per_unit: i64, kind: fn(i64) -> Expiry) -> Expiry {
        let number = self.args.get(at).and_then(|text| parse_int(text));
        number.map_or(Expiry::Keep, |number| kind(number.saturating_mul(millis_per_unit)))
    }
}

/// `client|setname` as a user writes it.
pub fn shown_name(name: &str) -> String {
    name.to_uppercase().replace('|', " ")
}
