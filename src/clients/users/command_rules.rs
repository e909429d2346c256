//! The `+command` and `-@category` rules of a selector.

use super::words::is_one_word;
use crate::commands::{Acl, Args, Spec, flags::NO_AUTH};

pub(super) const SYNTAX: &str = "Syntax error";
const UNKNOWN: &str = "Unknown command or category name in ACL";

/// Redis's categories, in its order. Some have no command here.
#[rustfmt::skip]
pub const CATEGORIES: &[&str] = &[
    "keyspace", "read", "write", "set", "sortedset", "list", "hash", "string", "array", "bitmap",
    "hyperloglog", "geo", "stream", "pubsub", "admin", "fast", "slow", "blocking", "dangerous",
    "connection", "transaction", "scripting",
];

/// The category of this name, in any letter case.
pub fn category(name: &[u8]) -> Option<Acl> {
    let name = CATEGORIES.iter().find(|known| known.as_bytes().eq_ignore_ascii_case(name))?;
    Some(Acl::from_name(&name.to_ascii_uppercase()).unwrap_or(Acl::empty()))
}

/// The commands that a rule can name.
pub struct KnownCommands {
    /// By the table's ids.
    pub specs: Vec<&'static Spec>,
    /// Whether `name` or `container|name` is a command that only Redis has. A rule may name it, so
    /// that Redis's files load.
    pub is_missing: fn(&[u8]) -> bool,
}

impl KnownCommands {
    fn id_of(&self, name: &[u8]) -> Option<usize> {
        self.specs.iter().position(|spec| spec.name.as_bytes() == name)
    }
}

/// Whether `name` is `outer`, or one of its subcommands.
fn is_within(name: &[u8], outer: &[u8]) -> bool {
    matches!(name.strip_prefix(outer), Some([] | [b'|', ..]))
}

#[derive(Clone, PartialEq)]
pub(super) struct CommandRules {
    /// By the table's ids.
    allowed: Box<[bool]>,
    /// Commands that are allowed with one first argument only, as by `+select|0`.
    first_args: Vec<(usize, Box<[u8]>)>,
    /// `+@all` or `-@all`, and then the rules that no later one has overridden, in lower case.
    written: Vec<Box<[u8]>>,
}

impl CommandRules {
    pub fn all(are_allowed: bool, commands: &KnownCommands) -> Self {
        let start = if are_allowed { b"+@all" } else { b"-@all" };
        let allowed = vec![are_allowed; commands.specs.len()].into();
        Self { allowed, first_args: Vec::new(), written: vec![start[..].into()] }
    }

    /// `rule` starts with `+` or `-`.
    pub fn apply(&mut self, rule: &[u8], commands: &KnownCommands) -> Result<(), &'static str> {
        let rule = rule.to_ascii_lowercase();
        let (is_allowed, name) = (rule[0] == b'+', &rule[1..]);
        if name == b"@all" {
            *self = Self::all(is_allowed, commands);
            return Ok(());
        }
        if let Some(name) = name.strip_prefix(b"@") {
            let category = category(name).ok_or(UNKNOWN)?;
            self.set(is_allowed, commands, |spec| spec.categories().intersects(category));
        } else if commands.id_of(name).is_some() {
            self.set(is_allowed, commands, |spec| is_within(spec.name.as_bytes(), name));
        } else if !is_one_word(name) || !(commands.is_missing)(name) {
            let bar = name.iter().rposition(|&byte| byte == b'|').filter(|_| is_allowed);
            let (command, argument) = name.split_at(bar.ok_or(UNKNOWN)?);
            self.allow_first_arg(command, &argument[1..], commands)?;
        }
        self.written.retain(|earlier| !is_within(&earlier[1..], name));
        self.written.push(rule.into());
        Ok(())
    }

    fn set(&mut self, is_allowed: bool, commands: &KnownCommands, picks: impl Fn(&Spec) -> bool) {
        for (allowed, spec) in self.allowed.iter_mut().zip(&commands.specs) {
            if picks(spec) {
                *allowed = is_allowed;
            }
        }
        self.first_args.retain(|(id, _)| !picks(commands.specs[*id]));
    }

    fn allow_first_arg(
        &mut self,
        command: &[u8],
        argument: &[u8],
        commands: &KnownCommands,
    ) -> Result<(), &'static str> {
        let id = commands.id_of(command).ok_or(UNKNOWN)?;
        let family = commands.specs.iter().filter(|spec| is_within(spec.name.as_bytes(), command));
        if command.contains(&b'|') {
            return Err("Allowing first-arg of a subcommand is not supported");
        } else if argument.is_empty() || !is_one_word(argument) {
            return Err(SYNTAX);
        } else if family.count() > 1 {
            return Err(UNKNOWN);
        }
        let entry = (id, argument.into());
        if !self.first_args.contains(&entry) {
            self.first_args.push(entry);
        }
        Ok(())
    }

    /// AUTH, HELLO, RESET and QUIT are allowed to everyone.
    #[inline]
    pub fn allow(&self, id: usize, spec: &Spec, args: Args<'_>) -> bool {
        let is_listed = |(command, first): &(usize, Box<[u8]>)| {
            *command == id && args.get(1).is_some_and(|arg| arg.eq_ignore_ascii_case(first))
        };
        self.allowed[id] || spec.flags.contains(NO_AUTH) || self.first_args.iter().any(is_listed)
    }

    /// Whether a rule grants the request by name, and not only by a category. This goes by the
    /// written rules, so it is the same once they have been saved and loaded.
    pub fn name(&self, spec: &Spec, args: Args<'_>) -> bool {
        let command = spec.name.as_bytes();
        let has_first_arg = |name: &[u8]| match (name.strip_prefix(command), args.get(1)) {
            (Some([b'|', first @ ..]), Some(arg)) => arg.eq_ignore_ascii_case(first),
            _ => false,
        };
        let mut granted = self.written.iter().filter_map(|rule| rule.strip_prefix(b"+"));
        granted.any(|name| is_within(command, name) || has_first_arg(name))
    }

    pub fn allow_all(&self) -> bool {
        !self.allowed.contains(&false)
    }

    pub fn count(&self) -> usize {
        self.written.len()
    }

    pub fn describe(&self) -> Vec<u8> {
        self.written.join(&b' ')
    }
}
