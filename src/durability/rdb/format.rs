//! The numbers that the format gives to types and records.

const NEWEST_REDIS_VERSION: u16 = 14;
const VALKEY_VERSION: u16 = 80;

/// Redis and Valkey parted after version 11, and use the later numbers for different things.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Redis,
    Valkey,
}

impl Dialect {
    pub fn of_version(version: u16) -> Option<Self> {
        match version {
            ..=NEWEST_REDIS_VERSION => Some(Self::Redis),
            VALKEY_VERSION => Some(Self::Valkey),
            _ => None,
        }
    }
}

/// A version that we write. They differ only in what becomes of the expiry times of hash fields.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    /// Redis 7.2 and later and every Valkey load it. It has no place for those times.
    Eleven,
    /// Redis 7.4 and later load it.
    Twelve,
    /// Valkey 9 and later load it.
    Valkey,
}

impl Version {
    /// The version in which a server that says this of itself can take the times. Only Valkey
    /// says anything.
    pub fn for_replica(valkey_major_version: Option<u64>) -> Self {
        match valkey_major_version {
            None => Self::Twelve,
            Some(9..) => Self::Valkey,
            Some(_) => Self::Eleven,
        }
    }

    /// This version if any field expires, and otherwise the one that every server loads.
    pub fn if_needed(self, has_expiring_fields: bool) -> Self {
        if has_expiring_fields { self } else { Self::Eleven }
    }

    pub(super) fn number(self) -> u16 {
        match self {
            Self::Eleven => 11,
            Self::Twelve => 12,
            Self::Valkey => VALKEY_VERSION,
        }
    }

    /// The first bytes of a file.
    pub(super) fn header(self) -> String {
        match self {
            Self::Valkey => format!("VALKEY{:03}", self.number()),
            _ => format!("REDIS{:04}", self.number()),
        }
    }
}

/// The byte before a key, which says how its value is encoded.
pub mod types {
    pub const STRING: u8 = 0;
    pub const LIST: u8 = 1;
    pub const SET: u8 = 2;
    pub const ZSET_WITH_TEXT_SCORES: u8 = 3;
    pub const HASH: u8 = 4;
    pub const ZSET: u8 = 5;
    pub const MODULE: u8 = 7;
    pub const HASH_ZIPMAP: u8 = 9;
    pub const LIST_ZIPLIST: u8 = 10;
    pub const SET_INTSET: u8 = 11;
    pub const ZSET_ZIPLIST: u8 = 12;
    pub const HASH_ZIPLIST: u8 = 13;
    pub const LIST_OF_ZIPLISTS: u8 = 14;
    pub const STREAM_1: u8 = 15;
    pub const HASH_LISTPACK: u8 = 16;
    pub const ZSET_LISTPACK: u8 = 17;
    pub const LIST_OF_LISTPACKS: u8 = 18;
    pub const STREAM_2: u8 = 19;
    pub const SET_LISTPACK: u8 = 20;
    pub const STREAM_3: u8 = 21;
    /// Valkey writes this one still.
    pub const EARLY_EXPIRING_HASH: u8 = 22;
    pub const EARLY_EXPIRING_HASH_LISTPACK: u8 = 23;
    pub const EXPIRING_HASH: u8 = 24;
    pub const EXPIRING_HASH_LISTPACK: u8 = 25;
    pub const STREAM_4: u8 = 26;
    pub const STREAM_5: u8 = 27;
    pub const ARRAY: u8 = 28;
}

/// The bytes that start a record other than a key.
pub mod records {
    /// Redis: what modules attach to the next key. Valkey: a cluster slot that is being imported.
    pub const KEY_METADATA_OR_SLOT_IMPORT: u8 = 243;
    pub const SLOT_SIZES: u8 = 244;
    pub const FUNCTION: u8 = 245;
    pub const MODULE_STATE: u8 = 247;
    pub const IDLE_TIME: u8 = 248;
    pub const FREQUENCY: u8 = 249;
    pub const AUX: u8 = 250;
    pub const DB_SIZES: u8 = 251;
    pub const EXPIRY_MILLIS: u8 = 252;
    pub const EXPIRY_SECONDS: u8 = 253;
    pub const SELECT: u8 = 254;
    pub const END: u8 = 255;
}

/// The first bytes of lengths and of specially encoded strings.
pub mod prefixes {
    pub const LEN_14: u8 = 0x40;
    pub const LEN_32: u8 = 0x80;
    pub const LEN_64: u8 = 0x81;
    pub const INT_8: u8 = 0xc0;
    pub const INT_16: u8 = 0xc1;
    pub const INT_32: u8 = 0xc2;
    pub const COMPRESSED: u8 = 0xc3;
}

/// The aux field that holds a script. Redis 6.2 loads it, and later versions pass over it.
pub const SCRIPT_FIELD: &str = "lua";
