//! One set of permitted commands, keys and channels. A request must fit a single selector whole.

use super::command_rules::{CommandRules, KnownCommands, SYNTAX};
use super::words::is_one_word;
use crate::commands::{Access, Args, ChannelKind, Channels, EveryKey, Spec};
use crate::resp::glob;

const ONLY_SOME_DATABASES: &str = "tidelock does not support limiting a user to some databases";
const AFTER_ALL_KEYS: &str = "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does not have any effect. Try 'resetkeys' to start with an empty list of patterns";
const AFTER_ALL_CHANNELS: &str = "Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and does not have any effect. Try 'resetchannels' to start with an empty list of channels";

/// Why a request is not permitted, with the position of the argument at fault. Of several
/// selectors' denials the greatest is reported, since that selector came nearest to permitting it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Denial {
    Command,
    EveryKey(EveryKey),
    Key(usize),
    Channel(usize),
}

bitflags::bitflags! {
    #[derive(Clone, Copy, PartialEq)]
    struct Rights: u8 {
        const READ = 1;
        const WRITE = 2;
    }
}

impl Rights {
    #[inline]
    fn needed_for(access: Access) -> Self {
        use Access::*;
        match access {
            // Either right will do.
            Inspect => Self::empty(),
            Read | ReadAndCache => Self::READ,
            Insert | Update | Delete | UpdateDelete | Create | Overwrite | Remove => Self::WRITE,
            ReadInsert | ReadUpdate | Take => Self::all(),
        }
    }

    /// What stands between `%` and `~`.
    fn parse(letters: &[u8]) -> Option<Self> {
        match &letters.to_ascii_uppercase()[..] {
            b"R" => Some(Self::READ),
            b"W" => Some(Self::WRITE),
            b"RW" | b"WR" => Some(Self::all()),
            _ => None,
        }
    }

    fn sign(self) -> &'static [u8] {
        match self {
            Self::READ => b"%R~",
            Self::WRITE => b"%W~",
            _ => b"~",
        }
    }
}

#[derive(Clone, PartialEq)]
struct Pattern {
    text: Box<[u8]>,
    /// It is plain text and then one `*`, as most are.
    is_prefix: bool,
}

impl Pattern {
    fn new(text: &[u8]) -> Result<Self, &'static str> {
        let is_prefix = text.strip_suffix(b"*") == Some(glob::plain_start(text));
        is_one_word(text).then(|| Self { text: text.into(), is_prefix }).ok_or(SYNTAX)
    }

    #[inline]
    fn matches(&self, name: &[u8]) -> bool {
        if self.is_prefix {
            name.starts_with(&self.text[..self.text.len() - 1])
        } else {
            glob::matches(&self.text, name)
        }
    }

    fn covers_all_starting_with(&self, start: &[u8]) -> bool {
        self.is_prefix && self.matches(start)
    }
}

#[derive(Clone, PartialEq)]
pub struct Selector {
    commands: CommandRules,
    /// `None` is `allkeys`.
    keys: Option<Vec<(Rights, Pattern)>>,
    /// `None` is `allchannels`.
    channels: Option<Vec<Pattern>>,
}

/// Writing and reading its rules.
impl Selector {
    /// It permits no command and no key.
    pub(super) fn new(commands: &KnownCommands, all_channels: bool) -> Self {
        let channels = (!all_channels).then(Vec::new);
        Self { commands: CommandRules::all(false, commands), keys: Some(Vec::new()), channels }
    }

    pub(super) fn everything(commands: &KnownCommands) -> Self {
        Self { commands: CommandRules::all(true, commands), keys: None, channels: None }
    }

    pub(super) fn apply(
        &mut self,
        rule: &[u8],
        commands: &KnownCommands,
    ) -> Result<(), &'static str> {
        match &rule.to_ascii_lowercase()[..] {
            b"allkeys" | b"~*" => self.keys = None,
            b"resetkeys" => self.keys = Some(Vec::new()),
            b"allchannels" | b"&*" => self.channels = None,
            b"resetchannels" => self.channels = Some(Vec::new()),
            b"allcommands" => self.commands = CommandRules::all(true, commands),
            b"nocommands" => self.commands = CommandRules::all(false, commands),
            // Valkey writes this for a user that may use every database, as all may here.
            b"alldbs" => {}
            b"resetdbs" | [b'd', b'b', b'=', ..] => return Err(ONLY_SOME_DATABASES),
            [b'+' | b'-', ..] => self.commands.apply(rule, commands)?,
            [b'~' | b'%', ..] => self.add_keys(rule)?,
            [b'&', ..] => {
                let channels = self.channels.as_mut().ok_or(AFTER_ALL_CHANNELS)?;
                let pattern = Pattern::new(&rule[1..])?;
                if !channels.contains(&pattern) {
                    channels.push(pattern);
                }
            }
            _ => return Err(SYNTAX),
        }
        Ok(())
    }

    fn add_keys(&mut self, rule: &[u8]) -> Result<(), &'static str> {
        let keys = self.keys.as_mut().ok_or(AFTER_ALL_KEYS)?;
        let mut parts = rule.splitn(2, |&byte| byte == b'~');
        let rights = match parts.next() {
            Some([b'%', letters @ ..]) => Rights::parse(letters).ok_or(SYNTAX)?,
            _ => Rights::all(),
        };
        let pattern = Pattern::new(parts.next().unwrap_or_default())?;
        match keys.iter_mut().find(|(_, known)| *known == pattern) {
            Some((known, _)) => *known |= rights,
            None => keys.push((rights, pattern)),
        }
        Ok(())
    }

    pub(super) fn rule_count(&self) -> usize {
        self.commands.count()
            + self.keys.as_ref().map_or(0, Vec::len)
            + self.channels.as_ref().map_or(0, Vec::len)
    }

    pub fn describe_commands(&self) -> Vec<u8> {
        self.commands.describe()
    }

    pub fn describe_keys(&self) -> Vec<u8> {
        let Some(keys) = &self.keys else { return b"~*".into() };
        let rules = keys.iter().map(|(rights, pattern)| [rights.sign(), &pattern.text].concat());
        let mut rules = Vec::from_iter(rules);
        // `%RW~*` is written as `~*`, and no pattern could be read back after that.
        if let Some(at) = rules.iter().position(|rule| rule == b"~*") {
            rules.truncate(at + 1);
        }
        rules.join(&b' ')
    }

    pub fn describe_channels(&self) -> Vec<u8> {
        let Some(channels) = &self.channels else { return b"&*".into() };
        Vec::from_iter(channels.iter().map(|it| [b"&", &*it.text].concat())).join(&b' ')
    }

    /// Rules that give this selector, whatever `acl-pubsub-default` is.
    pub(super) fn describe(&self) -> Vec<u8> {
        let reset = if self.channels.is_some() { b"resetchannels".into() } else { Vec::new() };
        let mut parts =
            vec![self.describe_keys(), reset, self.describe_channels(), self.describe_commands()];
        parts.retain(|part| !part.is_empty());
        parts.join(&b' ')
    }
}

/// What it permits.
impl Selector {
    #[inline]
    pub(super) fn check(&self, id: usize, spec: &Spec, args: Args<'_>) -> Result<(), Denial> {
        if !self.commands.allow(id, spec, args) {
            return Err(Denial::Command);
        }
        if let Some(keys) = &self.keys {
            if let Some(need) = spec.every_key.filter(|&need| !self.meets(need, spec, args)) {
                return Err(Denial::EveryKey(need));
            }
            let is_denied = |key: &[u8], access| {
                let needed = Rights::needed_for(access);
                !keys.iter().any(|(rights, it)| rights.contains(needed) && it.matches(key))
            };
            if let Some(at) = spec.find_key(args, is_denied) {
                return Err(Denial::Key(at));
            }
        }
        // Anyone may unsubscribe.
        if matches!(spec.channels, Some(Channels::Unsubscribe(_))) {
            return Ok(());
        }
        match refused_channel(spec, args, |name, kind| self.allows_channel(name, kind)) {
            Some(at) => Err(Denial::Channel(at)),
            None => Ok(()),
        }
    }

    #[cold]
    fn meets(&self, need: EveryKey, spec: &Spec, args: Args<'_>) -> bool {
        match need {
            EveryKey::Write => self.grants(Rights::WRITE, |it| it.covers_all_starting_with(b"")),
            EveryKey::ReadAndWrite => self.has_every_key(),
            EveryKey::UnlessNamed => self.has_every_key() || self.commands.name(spec, args),
        }
    }

    pub(super) fn has_every_key(&self) -> bool {
        self.grants(Rights::all(), |pattern| pattern.covers_all_starting_with(b""))
    }

    pub(super) fn allows_everything(&self) -> bool {
        self.keys.is_none() && self.channels.is_none() && self.commands.allow_all()
    }

    /// A pattern is allowed only if a rule has exactly its text.
    pub(super) fn allows_channel(&self, name: &[u8], kind: ChannelKind) -> bool {
        let allows = |it: &Pattern| match kind {
            ChannelKind::Pattern => *it.text == *name,
            ChannelKind::Plain | ChannelKind::Shard => it.matches(name),
        };
        self.channels.as_ref().is_none_or(|channels| channels.iter().any(allows))
    }

    pub(super) fn has_same_channels(&self, other: &Self) -> bool {
        self.channels == other.channels
    }

    pub(super) fn reads_key(&self, key: &[u8]) -> bool {
        self.grants(Rights::READ, |pattern| pattern.matches(key))
    }

    pub(super) fn reads_keys_starting_with(&self, start: &[u8]) -> bool {
        self.grants(Rights::READ, |pattern| pattern.covers_all_starting_with(start))
    }

    fn grants(&self, needed: Rights, covers: impl Fn(&Pattern) -> bool) -> bool {
        let grants = |(rights, it): &(Rights, Pattern)| rights.contains(needed) && covers(it);
        self.keys.as_ref().is_none_or(|keys| keys.iter().any(grants))
    }
}

/// The position of the first channel that is not allowed.
#[inline]
pub(super) fn refused_channel(
    spec: &Spec,
    args: Args<'_>,
    allows: impl Fn(&[u8], ChannelKind) -> bool,
) -> Option<usize> {
    let (positions, kind) = spec.channels?.arguments();
    positions.positions(args).into_iter().find(|&at| !allows(args[at], kind))
}
