//! Which arguments of a command are keys or channels, and what it does to each.

use smallvec::SmallVec;

use super::args::Args;

/// What a command does to a key. Each stands for one combination of Redis's key-spec flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Reveals only facts about the value, such as its type or length.
    Inspect,
    /// Reveals or copies the value.
    Read,
    /// Reveals the value, and may change how it is stored but not what it means.
    ReadAndCache,
    /// Adds to the value, and changes nothing that was there.
    Insert,
    /// Adds to the value, and needs the right to read it.
    ReadInsert,
    /// Changes the value or its expiry time.
    Update,
    /// Removes part of the value.
    Delete,
    /// Changes the value and removes part of it.
    UpdateDelete,
    /// Changes the value and reveals it.
    ReadUpdate,
    /// Removes all or part of the value and reveals it.
    Take,
    /// Writes the key only if it is missing.
    Create,
    /// Replaces the key, whatever it held.
    Overwrite,
    /// Removes the key, whatever it held.
    Remove,
}

impl Access {
    /// Redis's key-spec flags.
    pub fn names(self) -> &'static [&'static str] {
        match self {
            Self::Inspect => &["RO"],
            Self::Read => &["RO", "access"],
            Self::ReadAndCache => &["RW", "access"],
            Self::Insert => &["RW", "insert"],
            Self::ReadInsert => &["RW", "access", "insert"],
            Self::Update => &["RW", "update"],
            Self::Delete => &["RW", "delete"],
            Self::UpdateDelete => &["RW", "update", "delete"],
            Self::ReadUpdate => &["RW", "access", "update"],
            Self::Take => &["RW", "access", "delete"],
            Self::Create => &["OW", "insert"],
            Self::Overwrite => &["OW", "update"],
            Self::Remove => &["RM", "delete"],
        }
    }
}

/// What a user needs for a command that reaches keys without naming them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EveryKey {
    Write,
    ReadAndWrite,
    /// Both rights, or else a rule that names the command. So the users of replicas and of Sentinel
    /// need no key patterns, while `+@all` gives nobody a way around their own.
    UnlessNamed,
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
    Custom(&'static CustomKeys),
}

/// Which arguments name fields or members of a command's key. It is only a hint for prefetching.
#[derive(Clone, Copy, Debug)]
pub enum Items {
    None,
    /// The one after the key.
    First,
    /// All that follow the key.
    All,
    Last,
    /// Those after FIELDS and their count.
    Fields,
}

impl Items {
    #[inline]
    pub fn of<'a>(self, args: Args<'a>) -> &'a [&'a [u8]] {
        let positions = match self {
            Self::None => return &[],
            Self::First => 2..3,
            Self::All => 2..args.len(),
            Self::Last => args.len() - 1..args.len(),
            Self::Fields => match (2..args.len()).find(|&at| args.is(at, "FIELDS")) {
                Some(at) => at + 2..args.len(),
                None => return &[],
            },
        };
        args.0.get(positions).unwrap_or_default()
    }
}

/// Keys that only a parser of the command's options can find.
#[derive(Debug)]
pub struct CustomKeys {
    pub find: fn(Args<'_>) -> Vec<usize>,
    /// The nearest description that COMMAND can give a client.
    pub specs: &'static [KeySpec],
}

impl Keys {
    pub const FIRST: Self = Self::range(1, 1);
    pub const SECOND: Self = Self::range(2, 2);
    pub const FIRST_TWO: Self = Self::range(1, 2);
    pub const ALL: Self = Self::range(1, -1);

    pub const fn range(first: usize, last: isize) -> Self {
        Self::Range { first, last, step: 1 }
    }

    pub const fn counted(count_at: usize) -> Self {
        Self::Counted { count_at, step: 1, destination: false }
    }

    /// The first few keys, to prefetch. It gives up wherever finding them would take work.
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
            Self::Custom(custom) => (custom.find)(args).into(),
        }
    }

    /// Describes the keys as COMMAND does. `first` is the first key's access, `rest` the others'.
    pub(super) fn specs(self, first: Access, rest: Access) -> Vec<KeySpec> {
        let range = |access, from: usize, last: isize, step| {
            let last = if last < 0 { last } else { last - from as isize };
            KeySpec { access, search: Search::Range { from, last, step } }
        };
        match self {
            Self::None => Vec::new(),
            Self::Range { first: at, last, step } if first == rest => {
                vec![range(rest, at, last, step)]
            }
            Self::Range { first: at, last, step } => {
                vec![range(first, at, at as isize, 1), range(rest, at + step, last, step)]
            }
            Self::Counted { count_at, step, destination } => {
                let counted = KeySpec { access: rest, search: Search::Counted { count_at, step } };
                destination.then(|| range(first, 1, 1, 1)).into_iter().chain([counted]).collect()
            }
            Self::Custom(custom) => custom.specs.to_vec(),
        }
    }
}

/// Some of a command's keys, as one of COMMAND's key specs.
#[derive(Clone, Copy, Debug)]
pub struct KeySpec {
    pub access: Access,
    pub search: Search,
}

/// How a client finds the keys of a [`KeySpec`].
#[derive(Clone, Copy, Debug)]
pub enum Search {
    /// `last` counts from `from`, or if negative from the end.
    Range {
        from: usize,
        last: isize,
        step: usize,
    },
    Counted {
        count_at: usize,
        step: usize,
    },
    /// The argument after `keyword`, which stands at `from` or later.
    After {
        keyword: &'static str,
        from: usize,
    },
    /// The first half of the arguments after `keyword`, which stands at `from` or later.
    HalfAfter {
        keyword: &'static str,
        from: usize,
    },
    /// It has to ask COMMAND GETKEYS.
    Unknown,
}

/// What a command does with the pub/sub channels that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channels {
    /// Argument 1 is the channel.
    Publish(ChannelKind),
    /// Every argument is one.
    Subscribe(ChannelKind),
    /// Every argument is one.
    Unsubscribe(ChannelKind),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelKind {
    Plain,
    Pattern,
    Shard,
}

impl Channels {
    /// Which arguments are channels, and of what kind.
    pub fn arguments(self) -> (Keys, ChannelKind) {
        match self {
            Self::Publish(kind) => (Keys::FIRST, kind),
            Self::Subscribe(kind) | Self::Unsubscribe(kind) => (Keys::ALL, kind),
        }
    }
}
