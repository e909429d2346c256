//! A command's ACL categories.

use super::flags::{self, Flags};

bitflags::bitflags! {
    /// Declared in the order in which COMMAND lists them, under the names that it gives.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Acl: u32 {
        const KEYSPACE = 1 << 0;
        const READ = 1 << 1;
        const WRITE = 1 << 2;
        const SET = 1 << 3;
        const SORTEDSET = 1 << 4;
        const LIST = 1 << 5;
        const HASH = 1 << 6;
        const STRING = 1 << 7;
        const BITMAP = 1 << 8;
        const HYPERLOGLOG = 1 << 9;
        const GEO = 1 << 10;
        const STREAM = 1 << 11;
        const PUBSUB = 1 << 12;
        const ADMIN = 1 << 13;
        const FAST = 1 << 14;
        const SLOW = 1 << 15;
        const BLOCKING = 1 << 16;
        const DANGEROUS = 1 << 17;
        const CONNECTION = 1 << 18;
        const TRANSACTION = 1 << 19;
        const SCRIPTING = 1 << 20;
    }
}

impl Acl {
    /// Adds the categories that repeat a flag, which a row need not state twice.
    pub(super) fn with_implied(mut self, flags: Flags) -> Self {
        // A read-only script is not in @read, so that granting reads does not grant Lua.
        let read = if self.contains(Self::SCRIPTING) { Self::empty() } else { Self::READ };
        let implied = [
            (flags::READONLY, read),
            (flags::WRITE, Self::WRITE),
            (flags::ADMIN, Self::ADMIN | Self::DANGEROUS),
            (flags::PUBSUB, Self::PUBSUB),
            (flags::BLOCKING, Self::BLOCKING),
        ];
        self.extend(implied.iter().filter(|(flag, _)| flags.contains(*flag)).map(|pair| pair.1));
        self | if flags.contains(flags::FAST) { Self::FAST } else { Self::SLOW }
    }

    /// In lower case, without the `@`.
    pub fn names(self) -> impl Iterator<Item = String> {
        self.iter_names().map(|(name, _)| name.to_ascii_lowercase())
    }
}
