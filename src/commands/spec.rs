//! A row of the command table: all that the server knows about a command without running it.

use super::acl::Acl;
use super::args::Args;
use super::error::CommandResult;
use super::flags::{Flags, LOADING, MOVABLE_KEYS, STALE};
use super::key_specs::{Access, Channels, EveryKey, Items, KeySpec, Keys};
use crate::resp::Reply;
use crate::store::Tx;

pub type DataHandler = fn(&mut Tx, Args<'_>, &mut Reply) -> CommandResult;
pub type DataCommand = Command<DataHandler>;

#[derive(Clone, Copy, Debug)]
pub struct Spec {
    /// In lower case; a subcommand is `container|name`.
    pub name: &'static str,
    /// The number of arguments with the name, or if negative the least number.
    pub arity: i32,
    pub flags: Flags,
    /// The categories that the row states. [`Self::categories`] adds those that the flags imply.
    acl: Acl,
    pub keys: Keys,
    pub items: Items,
    /// The access to the first key, and to each of the others.
    access: [Access; 2],
    /// Gives the access in one request, where it depends on the arguments.
    pub access_by: Option<fn(Args<'_>) -> Access>,
    /// See [`Self::option_reading_any_key`].
    reads_by_pattern: Option<fn(Args<'_>) -> Option<&'static str>>,
    /// Finds the arguments that have the place of a key's name, whether or not the command uses them.
    pub key_mentions: Option<fn(Args<'_>) -> Vec<usize>>,
    pub every_key: Option<EveryKey>,
    pub channels: Option<Channels>,
    /// The arguments after the name. `WORD` is a keyword and `word` a value; `[a]` is optional,
    /// `(a b)` a group, `a|b` a choice, and `...` repeats the item before it. A value called
    /// `numkeys`, `numids` or the like counts the repeats that follow it.
    ///
    /// COMMAND DOCS, the HELP subcommands and the tests' random commands are all made from this.
    pub syntax: &'static str,
    pub summary: &'static str,
}

impl Spec {
    const fn named(name: &'static str) -> Self {
        Self {
            name,
            arity: -1,
            flags: Flags::empty(),
            acl: Acl::empty(),
            keys: Keys::None,
            items: Items::None,
            access: [Access::Inspect; 2],
            access_by: None,
            reads_by_pattern: None,
            key_mentions: None,
            every_key: None,
            channels: None,
            syntax: "",
            summary: "",
        }
    }

    /// The row of a command such as CLIENT, which only holds subcommands.
    pub fn container(name: &'static str) -> Self {
        Self { arity: -2, summary: "A group of subcommands.", ..Self::named(name) }
    }

    /// The row called `name` for the HELP beside this subcommand, in the same stated categories.
    pub fn help(&self, name: &'static str) -> Self {
        let (flags, summary) = (LOADING | STALE, "Lists the subcommands.");
        Self { arity: 2, flags, acl: self.acl, summary, ..Self::named(name) }
    }

    pub fn categories(&self) -> Acl {
        self.acl.with_implied(self.flags)
    }

    /// The position of each key in `args`, and what this request does to it.
    pub fn keys_with_access(&self, args: Args<'_>) -> impl Iterator<Item = (usize, Access)> {
        let [first, rest] = self.access_by.map_or(self.access, |access| [access(args); 2]);
        self.keys
            .positions(args)
            .into_iter()
            .zip([first].into_iter().chain(std::iter::repeat(rest)))
    }

    /// The position of the first key that `is_it` says yes to.
    #[inline]
    pub fn find_key(&self, args: Args<'_>, is_it: impl Fn(&[u8], Access) -> bool) -> Option<usize> {
        match (self.keys, self.access_by, args.get(1)) {
            (Keys::None, ..) => None,
            // Most commands have one key, and listing it would cost more than judging it.
            (Keys::Range { first: 1, last: 1, .. }, None, Some(key)) => {
                is_it(key, self.access[0]).then_some(1)
            }
            _ => self.keys_with_access(args).find(|&(at, how)| is_it(args[at], how)).map(|it| it.0),
        }
    }

    /// The first option in `args` that makes the command read keys which it does not name.
    #[inline]
    pub fn option_reading_any_key(&self, args: Args<'_>) -> Option<&'static str> {
        self.reads_by_pattern.and_then(|find| find(args))
    }

    pub fn key_specs(&self) -> Vec<KeySpec> {
        self.keys.specs(self.access[0], self.access[1])
    }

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
        Self { spec: Spec::named(name), handler }
    }

    pub const fn arity(mut self, arity: i32) -> Self {
        self.spec.arity = arity;
        self
    }

    /// Argument 1 is the only key.
    pub const fn key(self, access: Access) -> Self {
        self.keys(Keys::FIRST, &[access])
    }

    /// `access` is one for all the keys, or one for the first key and one for the others.
    pub const fn keys(mut self, keys: Keys, access: &[Access]) -> Self {
        self.spec.keys = keys;
        self.spec.access = match *access {
            [all] => [all; 2],
            [first, rest] => [first, rest],
            _ => panic!("a row states one kind of access or two"),
        };
        match keys {
            Keys::None | Keys::Range { .. } => self,
            Keys::Counted { .. } | Keys::Custom(_) => self.flags(&[MOVABLE_KEYS]),
        }
    }

    pub const fn items(mut self, items: Items) -> Self {
        self.spec.items = items;
        self
    }

    pub const fn access_by(mut self, access: fn(Args<'_>) -> Access) -> Self {
        self.spec.access_by = Some(access);
        self
    }

    pub const fn reads_by_pattern(mut self, find: fn(Args<'_>) -> Option<&'static str>) -> Self {
        self.spec.reads_by_pattern = Some(find);
        self
    }

    pub const fn key_mentions(mut self, find: fn(Args<'_>) -> Vec<usize>) -> Self {
        self.spec.key_mentions = Some(find);
        self
    }

    pub const fn every_key(mut self, need: EveryKey) -> Self {
        self.spec.every_key = Some(need);
        self
    }

    pub const fn channels(mut self, channels: Channels) -> Self {
        self.spec.channels = Some(channels);
        self
    }

    /// Adds a category. Those that repeat a flag, such as @write or @fast, need not be stated.
    pub const fn acl(mut self, category: Acl) -> Self {
        self.spec.acl = self.spec.acl.union(category);
        self
    }

    pub const fn flags(mut self, mut flags: &[Flags]) -> Self {
        while let [flag, rest @ ..] = flags {
            (self.spec.flags, flags) = (self.spec.flags.union(*flag), rest);
        }
        self
    }

    pub const fn doc(mut self, syntax: &'static str, summary: &'static str) -> Self {
        (self.spec.syntax, self.spec.summary) = (syntax, summary);
        self
    }
}
