//! A row of the command table: all that the server knows about a command without running it.

use smallvec::SmallVec;

use super::Args;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(u32);

macro_rules! flags {
    ($($(#[$doc:meta])* $flag:ident = $bit:literal $name:literal,)*) => {
        /// `use flags::*`, then `.flags(&[WRITE, FAST])`.
        pub mod flags {
            use super::Flags;
            $($(#[$doc])* pub const $flag: Flags = Flags(1 << $bit);)*
        }

        const FLAG_NAMES: &[(Flags, &str)] = &[$((flags::$flag, $name)),*];
    };
}

flags! {
    WRITE = 0 "write",
    READONLY = 1 "readonly",
    /// May grow memory, so it is refused past `maxmemory`.
    DENY_OOM = 2 "denyoom",
    ADMIN = 3 "admin",
    PUBSUB = 4 "pubsub",
    NO_SCRIPT = 5 "noscript",
    BLOCKING = 6 "blocking",
    SKIP_MONITOR = 7 "skip_monitor",
    /// Also set on commands whose arguments may hold a password.
    SKIP_SLOWLOG = 8 "skip_slowlog",
    FAST = 9 "fast",
    NO_AUTH = 10 "no_auth",
    NO_MULTI = 11 "no_multi",
    /// Runs at once inside MULTI, without being queued.
    UNQUEUED = 12 "",
    /// Allowed on a RESP2 connection that has subscriptions.
    WHILE_SUBSCRIBED = 13 "",
    /// Not a write, but refused by read-only scripts.
    MAY_REPLICATE = 14 "",
    /// Argument 1 is a script, its SHA or a function's name.
    RUNS_SCRIPT = 15 "",
    /// May change the connection's name, protocol, subscriptions or the like.
    SETS_CONNECTION = 16 "",
    /// Timed by sampling like a FAST command, though Redis does not call it one.
    QUICK = 17 "",
}

impl Flags {
    #[inline]
    pub fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    #[inline]
    pub const fn with(self, more: Self) -> Self {
        Self(self.0 | more.0)
    }

    /// The names that COMMAND gives.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let shown = move |(flag, name): &&(Self, &str)| self.has(*flag) && !name.is_empty();
        FLAG_NAMES.iter().filter(shown).map(|(_, name)| *name)
    }
}

/// Which arguments are keys. The command's name is argument 0.
#[derive(Clone, Copy, Debug)]
pub enum Keys {
    None,
    /// A negative `last` counts from the end.
    Range {
        first: usize,
        last: isize,
        step: usize,
    },
    /// The argument at `count_at` says how many follow it. Argument 1 may be a destination.
    Counted {
        count_at: usize,
        step: usize,
        destination: bool,
    },
    Custom(fn(Args<'_>) -> Vec<usize>),
}

impl Keys {
    pub const FIRST: Self = Self::range(1, 1);
    pub const FIRST_TWO: Self = Self::range(1, 2);
    pub const ALL: Self = Self::range(1, -1);

    pub const fn range(first: usize, last: isize) -> Self {
        Self::Range { first, last, step: 1 }
    }

    pub const fn counted(count_at: usize) -> Self {
        Self::Counted { count_at, step: 1, destination: false }
    }

    /// The first key or few, found at little cost.
    #[inline]
    pub fn leading<'a>(self, args: Args<'a>) -> &'a [&'a [u8]] {
        let (first, count) = match self {
            Self::Range { first, .. } => (first, 1),
            Self::Counted { count_at, .. } => match args.get(count_at) {
                Some([count @ b'0'..=b'4']) => (count_at + 1, usize::from(count - b'0')),
                _ => return &[],
            },
            _ => return &[],
        };
        args.0.get(first..first + count).unwrap_or_default()
    }

    /// The positions of the keys in `args`. A malformed command may have none.
    pub fn positions(self, args: Args<'_>) -> SmallVec<[usize; 8]> {
        match self {
            Self::None => SmallVec::new(),
            Self::Range { first, last, step } => {
                let end = if last < 0 { args.len() as isize + last } else { last } + 1;
                (first..args.len().min(end.max(0) as usize)).step_by(step).collect()
            }
            Self::Counted { count_at, step, destination } => {
                let count =
                    args.get(count_at).and_then(|_| usize::try_from(args.int(count_at).ok()?).ok());
                let Some(count) =
                    count.filter(|&count| count <= (args.len() - count_at - 1) / step)
                else {
                    return SmallVec::new();
                };
                let counted = (count_at + 1..).step_by(step).take(count);
                destination.then_some(1).into_iter().chain(counted).collect()
            }
            Self::Custom(find) => find(args).into(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Spec {
    /// In lower case; a subcommand is `container|name`.
    pub name: &'static str,
    /// The number of arguments with the name, or if negative the least number.
    pub arity: i32,
    pub flags: Flags,
    pub keys: Keys,
    /// The arguments after the name. `WORD` is a keyword and `word` a value; `[a]` is optional,
    /// `(a b)` a group, `a|b` a choice, and `...` repeats the item before it. A value called
    /// `numkeys`, `numids` or the like counts the repeats that follow it.
    ///
    /// COMMAND DOCS, the HELP subcommands and the tests' random commands are all made from this.
    pub syntax: &'static str,
    pub summary: &'static str,
}

impl Spec {
    #[inline]
    pub fn accepts(&self, arg_count: usize) -> bool {
        let arity = self.arity.unsigned_abs() as usize;
        arg_count == arity || self.arity < 0 && arg_count > arity
    }
}

#[derive(Clone, Copy)]
pub struct Command<H> {
    pub spec: Spec,
    pub handler: H,
}

impl<H: Copy> Command<H> {
    pub const fn new(name: &'static str, handler: H) -> Self {
        let spec =
            Spec { name, arity: -1, flags: Flags(0), keys: Keys::None, syntax: "", summary: "" };
        Self { spec, handler }
    }

    pub const fn arity(mut self, arity: i32) -> Self {
        self.spec.arity = arity;
        self
    }

    pub const fn keys(mut self, keys: Keys) -> Self {
        self.spec.keys = keys;
        self
    }

    pub const fn flags(mut self, mut flags: &[Flags]) -> Self {
        while let [flag, rest @ ..] = flags {
            (self.spec.flags, flags) = (self.spec.flags.with(*flag), rest);
        }
        self
    }

    pub const fn doc(mut self, syntax: &'static str, summary: &'static str) -> Self {
        (self.spec.syntax, self.spec.summary) = (syntax, summary);
        self
    }
}
