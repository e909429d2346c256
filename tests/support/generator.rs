//! Random commands, made from the syntax in each row of the command table.

use fastrand::Rng;
use tidelock::commands::syntax::Syntax;
use tidelock::durability::rdb::payload;
use tidelock::executor::table::CommandEntry;
use tidelock::store::{Text, Value, hash};

pub type Request = Vec<Vec<u8>>;

/// Generated commands use this many databases.
pub const DATABASES: usize = 3;

const GROUPS: [&str; 8] =
    ["string", "hash", "list", "set", "sorted-set", "stream", "hyperloglog", "geo"];

const MISTAKES: [&str; 14] = [
    "",
    "x",
    "-1",
    "0",
    "1.5",
    "nan",
    "inf",
    "(",
    "NX",
    "COUNT",
    "9223372036854775807",
    "-9223372036854775808",
    "9223372036854775808",
    "4294967296",
];

pub struct Generator {
    pub rng: Rng,
    /// Expiry times are drawn around this Unix time in milliseconds.
    pub now: i64,
    /// Keys get at least this many milliseconds to live, unless they get none.
    pub shortest_life: i64,
    /// One command in this many has an argument replaced, added or dropped. 0 is never.
    pub mistake_odds: u32,
    group: &'static str,
    /// Every repeated item of one command repeats this often, so counts and lists agree.
    repeats: usize,
    /// The time in the latest stream id. It is in the future, so `*` mostly follows from it.
    pub stream_ms: u64,
}

impl Generator {
    pub fn new(seed: u64, now: i64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            now,
            shortest_life: 1,
            mistake_odds: 10,
            group: "",
            repeats: 1,
            stream_ms: 9_000_000_000_000,
        }
    }

    pub fn request(&mut self, command: &CommandEntry) -> Request {
        self.request_in(command, command.group)
    }

    /// Its keys are mostly those of `group`.
    pub fn request_in(&mut self, command: &CommandEntry, group: &'static str) -> Request {
        self.group = if group == "bitmap" { "string" } else { group };
        // A long command now and then takes a collection past its packed form.
        self.repeats =
            if self.rng.u32(..25) == 0 { self.rng.usize(4..200) } else { self.rng.usize(1..4) };
        let mut request: Request = command.spec.name.split('|').map(Vec::from).collect();
        let name_len = request.len();
        self.expand(&Syntax::parse(command.spec.syntax), &mut request);
        if self.mistake_odds > 0 && self.rng.u32(..self.mistake_odds) == 0 {
            let at = self.rng.usize(name_len..=request.len());
            if at < request.len() && self.rng.u32(..4) > 0 {
                request.remove(at);
            }
            if self.rng.u32(..4) > 0 {
                request.insert(at, self.pick(&MISTAKES).into());
            }
        }
        request
    }

    fn expand(&mut self, syntax: &Syntax, request: &mut Request) {
        match syntax {
            Syntax::Keyword(word) if self.rng.u32(..8) == 0 => {
                request.push(word.to_lowercase().into())
            }
            Syntax::Keyword(word) => request.push((*word).into()),
            Syntax::Value("serialized-value") => request.push(self.payload()),
            Syntax::Value(name) => request.push(self.value(name).into()),
            Syntax::Sequence(items) => items.iter().for_each(|item| self.expand(item, request)),
            Syntax::Choice(choices) => {
                let choice = self.rng.choice(choices).unwrap();
                self.expand(choice, request);
            }
            Syntax::Optional(item) if self.rng.u32(..3) == 0 => self.expand(item, request),
            Syntax::Optional(_) => {}
            Syntax::Repeated(item) => (0..self.repeats).for_each(|_| self.expand(item, request)),
        }
    }

    /// A value for a name in a command's syntax. A new name needs an arm here.
    fn value(&mut self, name: &str) -> String {
        let life = if self.rng.u32(..8) == 0 {
            -5000
        } else {
            self.shortest_life + self.rng.i64(0..self.shortest_life.max(4000))
        };
        match name {
            "key" | "newkey" | "source" | "destination" => {
                let is_own =
                    GROUPS.contains(&self.group) && self.rng.u32(..self.repeats as u32 * 12) > 0;
                let group = if is_own { self.group.into() } else { self.pick(&GROUPS) };
                format!("{group}:{}", self.rng.u32(..3))
            }
            "value" | "element" | "member" | "field" | "pivot" | "message" => self.text(),
            "script" | "sha1" | "function" | "arg" => self.text(),
            "db" => self.rng.usize(..DATABASES).to_string(),
            "seconds" => (life / 1000 + 1).to_string(),
            "milliseconds" => life.to_string(),
            "unix-time-seconds" => ((self.now + life) / 1000 + 1).to_string(),
            "unix-time-milliseconds" => (self.now + life).to_string(),
            "increment" | "decrement" | "index" | "start" | "end" | "stop" | "rank" | "integer" => {
                self.rng.i64(-6..9).to_string()
            }
            "count" | "limit" | "length" if self.rng.u32(..12) == 0 => {
                self.rng.i64(-3..150).to_string()
            }
            "count" | "limit" | "length" => self.rng.i64(0..5).to_string(),
            "offset" => self.pick(&["0", "1", "2", "3", "7", "8", "13", "300"]),
            "float" | "weight" => self.pick(&["0", "1", "-2", "0.5", "0.1", "-1.25", "3e2", "7"]),
            "score" if self.rng.u32(..20) == 0 => self.pick(&["inf", "-inf", "1e300", "0.1", "-0"]),
            "score" => (f64::from(self.rng.i32(-4..12)) / 2.0).to_string(),
            "min" | "max" => self.pick(&["-inf", "+inf", "0", "(0", "1", "(2.5", "4", "(4", "-1"]),
            "min-lex" | "max-lex" => self.pick(&["-", "+", "[a", "(a", "[c", "(d", "[1", "["]),
            // Most positions lie within a few hundred kilometres, across the antimeridian.
            "longitude" => {
                self.pick(&["179.5", "179.99", "-179.9", "-178.2", "178", "180", "-31.7"])
            }
            "latitude" => {
                self.pick(&["64.1", "64.15", "65", "66.5", "63.02", "85.05112878", "-80.3"])
            }
            "radius" | "width" | "height" => self.pick(&["0", "60", "250", "900", "4e5", "3e7"]),
            "bit" => self.pick(&["0", "1"]),
            "encoding" => self.pick(&["u1", "i5", "u8", "i13", "u63", "i64"]),
            "timeout" => self.pick(&["0.001", "0.002"]),
            "ttl" if self.rng.bool() => "0".into(),
            "ttl" => life.to_string(),
            "cursor" => "0".into(),
            "pattern" => self.pick(&["*", "?", "*:1", "[a-c]*", "s*"]),
            "type" => self.pick(&["string", "hash", "list", "set", "zset", "stream"]),
            "digest" => self.pick(&["e6c632b61e964e1f", "0000000000000000"]),
            "new-id" => self.new_stream_id(),
            "id" => self.stream_id(&["0"]),
            "start-id" => self.stream_id(&["-", "0", "(0"]),
            "end-id" => self.stream_id(&["+"]),
            "after-id" => self.stream_id(&["0", "$", "+"]),
            "unread-id" if self.rng.u32(..4) > 0 => ">".into(),
            "unread-id" => self.stream_id(&["0"]),
            "group" => self.pick(&["g", "g", "g", "g", "g", "h"]),
            "consumer" | "producer" => self.pick(&["ann", "bob", "cy"]),
            "max-entries" => self.pick(&["0", "3", "10", "30", "120"]),
            "entries-added" => self.pick(&["0", "20", "500"]),
            "entries-read" => self.pick(&["-1", "0"]),
            "min-idle-time" => self.pick(&["0", "0", "3600000"]),
            "idle-ms" => self.pick(&["0", "7200000"]),
            "delivery-time" => self.pick(&["0", "1000", "-1"]),
            "duration" => self.pick(&["100", "3600"]),
            "timeout-ms" => "1".into(),
            _ if name.starts_with("num") => self.repeats.to_string(),
            _ => panic!(
                "no generator for the argument `{name}`: add one in tests/support/generator.rs"
            ),
        }
    }

    fn new_stream_id(&mut self) -> String {
        self.stream_ms += u64::from(self.rng.u32(..8) == 0);
        let sequence = self.pick(&["", "-*", "-*", "-1"]);
        format!("{}{sequence}", self.stream_ms)
    }

    /// One of `special`, or the id of an entry that may have been added lately.
    fn stream_id(&mut self, special: &[&str]) -> String {
        if self.rng.u32(..3) == 0 {
            return self.pick(special);
        }
        format!("{}{}", self.stream_ms - self.rng.u64(..3), self.pick(&["", "-0", "-1", "-2"]))
    }

    /// What DUMP gives for a string, a list, a set, or a hash with fields that expire.
    fn payload(&mut self) -> Vec<u8> {
        let texts: Vec<_> = (0..self.repeats).map(|_| self.text()).collect();
        let items = texts.iter().map(|text| Text::Bytes(text.as_bytes()));
        let value = match self.rng.u32(..4) {
            0 => Value::String(texts.concat().into()),
            1 => Value::List(items.collect()),
            2 => Value::Set(items.collect()),
            _ => {
                let mut hash = hash::Builder::default();
                for text in &texts {
                    let expiry = self.now + self.shortest_life + self.rng.i64(0..3) * 1000;
                    hash.insert(text.as_bytes(), b"1", self.rng.bool().then_some(expiry));
                }
                hash.finish().into()
            }
        };
        payload::of_value(value.as_ref())
    }

    fn text(&mut self) -> String {
        match self.rng.u32(..40) {
            0 => String::new(),
            1 => "long".repeat(self.rng.usize(15..80)),
            _ if self.repeats > 3 => {
                format!("{}{}", self.pick(&["", "", "m"]), self.rng.u32(..400))
            }
            2..16 => self.rng.i32(-1..4).to_string(),
            16 => self.pick(&["9223372036854775807", "007", "1.5", "\0\r\n"]),
            _ => self.pick(&["a", "b", "c", "d"]),
        }
    }

    fn pick(&mut self, choices: &[&str]) -> String {
        self.rng.choice(choices).unwrap().to_string()
    }
}
