//! What a command may do and when it may run. `use flags::*`, then `.flags(&[WRITE, FAST])`.

/// Declares each flag both in [`Flags`] and as a plain constant, which keeps table rows short.
macro_rules! flags {
    ($($(#[doc = $doc:literal])* $flag:ident = $bits:expr;)*) => {
        bitflags::bitflags! {
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            pub struct Flags: u64 {
                $($(#[doc = $doc])* const $flag = $bits;)*
            }
        }
        $($(#[doc = $doc])* pub const $flag: Flags = Flags::$flag;)*
    };
}

flags! {
    WRITE = 1 << 0;
    READONLY = 1 << 1;
    /// May grow memory, so it is refused past `maxmemory`.
    DENY_OOM = 1 << 2;
    ADMIN = 1 << 3;
    PUBSUB = 1 << 4;
    NO_SCRIPT = 1 << 5;
    BLOCKING = 1 << 6;
    /// Allowed while data is being loaded.
    LOADING = 1 << 7;
    /// Allowed on a replica that has lost its primary and does not serve stale data.
    STALE = 1 << 8;
    SKIP_MONITOR = 1 << 9;
    SKIP_SLOWLOG = 1 << 10;
    FAST = 1 << 11;
    NO_AUTH = 1 << 12;
    /// Takes keys, but is also valid with none.
    NO_MANDATORY_KEYS = 1 << 13;
    /// Refused while a replica loads a full sync beside its old data.
    NO_ASYNC_LOADING = 1 << 14;
    NO_MULTI = 1 << 15;
    /// Its key positions depend on its arguments. A row's keys set this.
    MOVABLE_KEYS = 1 << 16;
    /// Allowed while a script has run past `busy-reply-threshold`.
    ALLOW_BUSY = 1 << 17;

    /// Runs at once inside MULTI, without being queued.
    UNQUEUED = 1 << 18;
    /// Allowed on a RESP2 connection that has subscriptions.
    WHILE_SUBSCRIBED = 1 << 19;
    /// Not a write, but refused by read-only scripts.
    MAY_REPLICATE = 1 << 20;
    /// Argument 1 is a script, its SHA or a function's name.
    RUNS_SCRIPT = 1 << 21;
    /// May change the connection's name, protocol, subscriptions or the like.
    SETS_CONNECTION = 1 << 22;
    /// Timed by sampling like a FAST command, though Redis does not call it one.
    QUICK = 1 << 23;
    /// With RUNS_SCRIPT: argument 1 is a script's SHA.
    NAMES_SHA = 1 << 25;
    /// With RUNS_SCRIPT: argument 1 is a function's name.
    NAMES_FUNCTION = 1 << 26;
    /// Runs the commands that were queued since MULTI.
    RUNS_TRANSACTION = 1 << 27;
    /// Changes no data and its reply shows none, so the reply does not wait for the log.
    SHOWS_NO_DATA = 1 << 28;
    /// May be held back until its client has the turn on its keys.
    TAKES_TURNS = 1 << 29;
    /// A read whose items come in an order that depends on how the server stores them.
    UNORDERED = 1 << 30;
    /// The server's log says who has run it.
    AUDITED = 1 << 40;
    /// With AUDITED: its arguments name users or keys, so the log treats them as user data.
    NAMES_USER_DATA = 1 << 41;
    /// With AUDITED: its arguments are ACL rules, whose passwords the log leaves out.
    TAKES_ACL_RULES = 1 << 42;
    /// With AUDITED: its arguments are settings and their values, and the log leaves out secret values.
    TAKES_SETTINGS = 1 << 43;
    /// A CLIENT CACHING before it still applies to the command after it.
    KEEPS_CACHING = 1 << 50;
    /// Its arguments may hold a password, so it includes SKIP_MONITOR and SKIP_SLOWLOG.
    HOLDS_PASSWORD = 1 << 24 | Self::SKIP_MONITOR.bits() | Self::SKIP_SLOWLOG.bits();
}

/// The flags that Redis has too, in the order in which COMMAND lists them.
const NAMES: [(Flags, &str); 18] = [
    (WRITE, "write"),
    (READONLY, "readonly"),
    (DENY_OOM, "denyoom"),
    (ADMIN, "admin"),
    (PUBSUB, "pubsub"),
    (NO_SCRIPT, "noscript"),
    (BLOCKING, "blocking"),
    (LOADING, "loading"),
    (STALE, "stale"),
    (SKIP_MONITOR, "skip_monitor"),
    (SKIP_SLOWLOG, "skip_slowlog"),
    (FAST, "fast"),
    (NO_AUTH, "no_auth"),
    (NO_MANDATORY_KEYS, "no_mandatory_keys"),
    (NO_ASYNC_LOADING, "no_async_loading"),
    (NO_MULTI, "no_multi"),
    (MOVABLE_KEYS, "movablekeys"),
    (ALLOW_BUSY, "allow_busy"),
];

impl Flags {
    /// The names that COMMAND gives.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        // Redis hides passwords by other means, and does not list the two skip flags for them.
        let shown = if self.contains(HOLDS_PASSWORD) { self - HOLDS_PASSWORD } else { self };
        NAMES.into_iter().filter(move |(flag, _)| shown.contains(*flag)).map(|(_, name)| name)
    }
}
