//! What a unit changed, as Redis commands that give the same result whenever they are replayed.
//!
//! The log and every replica get the same bytes. So an effect is a command that Redis 7.2 and all
//! later servers run alike, or else it names its [`Audience`].

use smallvec::SmallVec;

use crate::resp::number::format_int;
use crate::resp::{write_bulk, write_header, write_request};

/// Longer commands are split, so that replaying one needs little memory.
const MAX_JOINED_ARGS: usize = 1024;

/// The servers that are to run an effect which not all of them understand.
///
/// A replica discards a whole transaction that holds a command it lacks, and still acknowledges it.
/// So such an effect travels as the arguments of a carrier, a command that all of them have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Audience {
    Tidelock,
    /// tidelock, and Redis from 8.8 on.
    Current,
    /// Redis before 8.8, and Valkey. They get the nearest that they have to a `Current` effect.
    Older,
    /// The servers whose hash fields can expire: tidelock, Redis from 7.4 on, and Valkey from 9 on.
    FieldExpiry,
}

impl Audience {
    /// Logs hold these bytes, so they must never change.
    const fn carrier(self) -> [&'static [u8]; 3] {
        // Valkey gives its version as 7.2.4. Redis 8.8 may refuse to complete a stream that it got
        // in a snapshot, without its idempotency settings; `pcall` keeps that from being a fault.
        const IF_CURRENT: &[u8] =
            b"if redis.REDIS_VERSION_NUM>=0x80800 then redis.pcall(unpack(ARGV)) end";
        const IF_OLDER: &[u8] =
            b"if redis.REDIS_VERSION_NUM<0x80800 then redis.call(unpack(ARGV)) end";
        const IF_FIELDS_EXPIRE: &[u8] = b"if redis.REDIS_VERSION_NUM>=0x70400 \
            or(redis.VALKEY_VERSION_NUM or 0)>=0x90000 then redis.call(unpack(ARGV)) end";
        match self {
            Self::Tidelock => [b"SCRIPT", b"EXISTS", b"tidelock"],
            Self::Current => [b"EVAL", IF_CURRENT, b"0"],
            Self::Older => [b"EVAL", IF_OLDER, b"0"],
            Self::FieldExpiry => [b"EVAL", IF_FIELDS_EXPIRE, b"0"],
        }
    }

    /// The effect that makes only this audience run `command`. Other servers run it in a script,
    /// so for them it must be allowed there and have fewer than 8,000 arguments.
    pub fn wrap<'a>(self, command: &[&'a [u8]]) -> SmallVec<[&'a [u8]; 16]> {
        self.carrier().iter().chain(command).copied().collect()
    }

    /// The command that tidelock runs to replay `effect`, or `None` if it is meant for others.
    #[inline]
    pub fn unwrap<'a>(effect: &'a [&'a [u8]]) -> Option<&'a [&'a [u8]]> {
        let Some((carrier, command @ [_, ..])) = effect.split_first_chunk() else {
            return Some(effect);
        };
        let ours = [Self::Current, Self::Tidelock, Self::FieldExpiry];
        if ours.iter().any(|audience| *carrier == audience.carrier()) {
            Some(command)
        } else {
            (*carrier != Self::Older.carrier()).then_some(effect)
        }
    }
}

/// RESP requests that start in database 0 and say SELECT when they need another.
#[derive(Debug, Default)]
pub struct Effects {
    bytes: Vec<u8>,
    end: EffectsEnd,
    open: Option<Open>,
}

/// The end of the effects, as a savepoint records it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct EffectsEnd {
    len: usize,
    commands: usize,
    db: usize,
}

/// A command that [`Effects::extend`] can still add to. Its argument count is written when it
/// closes.
#[derive(Debug)]
struct Open {
    name: &'static str,
    start: usize,
    args: usize,
}

impl Effects {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// How many commands there are, not counting SELECT.
    pub fn commands(&self) -> usize {
        self.end.commands
    }

    /// The database that is selected after the last command.
    pub fn last_db(&self) -> usize {
        self.end.db
    }

    /// Appends a whole command.
    #[inline]
    pub fn command(&mut self, args: &[&[u8]]) {
        self.close();
        write_request(&mut self.bytes, args);
        self.end.commands += 1;
    }

    /// Appends `name key items...`. While one primitive works on one key, a run of these with the
    /// same name joins into one command, so use it only for the likes of HSET and SREM.
    #[inline]
    pub fn extend(&mut self, name: &'static str, key: &[u8], items: &[&[u8]]) {
        if !self.open.as_ref().is_some_and(|open| open.name == name && open.args < MAX_JOINED_ARGS)
        {
            self.close();
        }
        let open = self.open.get_or_insert_with(|| {
            let start = self.bytes.len();
            write_header(&mut self.bytes, b'*', 0);
            write_bulk(&mut self.bytes, name.as_bytes());
            write_bulk(&mut self.bytes, key);
            self.end.commands += 1;
            Open { name, start, args: 2 }
        });
        open.args += items.len();
        items.iter().for_each(|item| write_bulk(&mut self.bytes, item));
    }

    #[inline]
    pub(super) fn close(&mut self) {
        let Some(Open { start, args, .. }) = self.open.take() else { return };
        if args < 10 {
            self.bytes[start + 1] += args as u8;
        } else {
            self.bytes.splice(start + 1..start + 2, format_int(args as i64));
        }
    }

    #[inline]
    pub(super) fn select(&mut self, db: usize) {
        if db != self.end.db {
            self.close();
            write_request(&mut self.bytes, &[b"SELECT", &format_int(db as i64)[..]]);
            self.end.db = db;
        }
    }

    #[inline]
    pub(super) fn end(&self) -> EffectsEnd {
        EffectsEnd { len: self.bytes.len(), ..self.end }
    }

    #[inline]
    pub(super) fn truncate(&mut self, end: EffectsEnd) {
        self.bytes.truncate(end.len);
        (self.end, self.open) = (end, None);
    }

    pub(super) fn shrink_to(&mut self, capacity: usize) {
        self.bytes.shrink_to(capacity);
    }
}
