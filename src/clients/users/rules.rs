//! All that a user's rules say: its state, its passwords and its selectors.

use super::command_rules::{KnownCommands, SYNTAX};
use super::key_channels::key_in_channel;
use super::selector::{Denial, Selector, refused_channel};
use super::words::redact;
use crate::commands::{Args, ChannelKind, Spec, flags::RUNS_SCRIPT};
use crate::config::{Config, PasswordHash};

const MAX_RULES: usize = 10_000;
const TOO_MANY: &str = "A user can have at most 10000 rules";
const MAX_RULE_BYTES: usize = 64 << 10;
const TOO_LONG: &str = "A rule can have at most 65536 bytes";
const BAD_HASH: &str = "The password hash must be exactly 64 characters and contain only lowercase hexadecimal characters";

/// What the meaning of a rule depends on.
#[derive(Clone, Copy)]
pub(super) struct RuleContext<'a> {
    pub commands: &'a KnownCommands,
    /// `acl-pubsub-default allchannels`.
    pub all_channels: bool,
}

pub(super) enum BadRule {
    /// A selector that starts with this word has no end.
    Unclosed(Vec<u8>),
    Invalid(Vec<u8>, &'static str),
}

impl BadRule {
    /// As ACL SETUSER words it.
    pub fn into_reply(self) -> Vec<u8> {
        let (lead, rule, tail) = match self {
            Self::Unclosed(rule) => {
                ("Unmatched parenthesis in acl selector starting at", rule, ".".into())
            }
            Self::Invalid(rule, why) => ("Error in ACL SETUSER modifier", rule, format!(": {why}")),
        };
        let shown = redact(&rule[..rule.len().min(1024)]);
        [lead.as_bytes(), b" '", &shown, b"'", tail.as_bytes()].concat()
    }

    /// For a file. Only a command's name is quoted, since any other word may be part of a password.
    pub fn into_complaint(self) -> String {
        match self {
            Self::Unclosed(_) => "Unmatched parenthesis in selector definition".into(),
            Self::Invalid(rule, why) if matches!(rule[..], [b'+' | b'-', ..]) => {
                let shown = rule[..rule.len().min(128)].escape_ascii();
                format!("Error in applying operation '{shown}': {why}")
            }
            Self::Invalid(_, why) => why.into(),
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct Rules {
    is_enabled: bool,
    /// `None` is `nopass`: any password will do.
    passwords: Option<Vec<PasswordHash>>,
    /// Only kept and shown. RESTORE checks every payload in full.
    skips_sanitizing: bool,
    /// The first is made of the rules outside parentheses.
    selectors: Vec<Selector>,
}

/// Writing and reading them.
impl Rules {
    /// A new user's: it cannot log in, and may do nothing.
    pub(super) fn new(context: RuleContext<'_>) -> Self {
        let selectors = vec![Selector::new(context.commands, context.all_channels)];
        Self { is_enabled: false, passwords: Some(Vec::new()), skips_sanitizing: false, selectors }
    }

    pub(super) fn of_default_user(commands: &KnownCommands, config: &Config) -> Self {
        let selectors = vec![Selector::everything(commands)];
        let mut rules =
            Self { is_enabled: true, passwords: None, skips_sanitizing: false, selectors };
        rules.set_only_password(config.requirepass);
        rules
    }

    pub(super) fn set_only_password(&mut self, password: Option<PasswordHash>) {
        self.passwords = password.map(|password| vec![password]);
    }

    /// A selector may be one word or several. After an error, some of the rules have been applied.
    pub(super) fn apply_all(
        &mut self,
        mut words: &[&[u8]],
        context: RuleContext<'_>,
    ) -> Result<(), BadRule> {
        while let Some(&first) = words.first() {
            let last =
                words.iter().position(|word| !first.starts_with(b"(") || word.ends_with(b")"));
            let taken;
            (taken, words) =
                words.split_at(1 + last.ok_or_else(|| BadRule::Unclosed(first.into()))?);
            let rule = taken.join(&b' ');
            self.apply(&rule, context).map_err(|why| BadRule::Invalid(rule, why))?;
        }
        Ok(())
    }

    fn apply(&mut self, rule: &[u8], context: RuleContext<'_>) -> Result<(), &'static str> {
        let hash = |digits| PasswordHash::from_hex(digits).ok_or(BAD_HASH);
        match rule {
            _ if rule.len() > MAX_RULE_BYTES => return Err(TOO_LONG),
            [b'>', password @ ..] => self.add_password(PasswordHash::of(password)),
            [b'#', digits @ ..] => self.add_password(hash(digits)?),
            [b'<', password @ ..] => self.remove_password(PasswordHash::of(password))?,
            [b'!', digits @ ..] => self.remove_password(hash(digits)?)?,
            [b'(', inner @ .., b')'] => self.add_selector(inner, context)?,
            _ => match &rule.to_ascii_lowercase()[..] {
                b"" => {}
                b"on" => self.is_enabled = true,
                b"off" => self.is_enabled = false,
                b"nopass" => self.passwords = None,
                b"resetpass" => self.passwords = Some(Vec::new()),
                b"sanitize-payload" => self.skips_sanitizing = false,
                b"skip-sanitize-payload" => self.skips_sanitizing = true,
                b"clearselectors" => self.selectors.truncate(1),
                b"reset" => *self = Self::new(context),
                _ => self.selectors[0].apply(rule, context.commands)?,
            },
        }
        let count: usize = self.selectors.iter().map(Selector::rule_count).sum();
        if count + self.passwords().len() > MAX_RULES { Err(TOO_MANY) } else { Ok(()) }
    }

    fn add_password(&mut self, password: PasswordHash) {
        let passwords = self.passwords.get_or_insert_default();
        if !passwords.contains(&password) {
            passwords.push(password);
        }
    }

    fn remove_password(&mut self, password: PasswordHash) -> Result<(), &'static str> {
        let removed =
            self.passwords.as_mut().and_then(|all| all.extract_if(.., |it| *it == password).next());
        removed
            .map(drop)
            .ok_or("The password you are trying to remove from the user does not exist")
    }

    fn add_selector(&mut self, inner: &[u8], context: RuleContext<'_>) -> Result<(), &'static str> {
        let mut selector = Selector::new(context.commands, context.all_channels);
        for rule in inner.split(|&byte| byte == b' ').filter(|rule| !rule.is_empty()) {
            // Read back from a file, such a word would end the selector early.
            if rule.ends_with(b")") {
                return Err(SYNTAX);
            }
            selector.apply(rule, context.commands)?;
        }
        self.selectors.push(selector);
        Ok(())
    }

    pub fn flags(&self) -> Vec<&'static str> {
        let state = if self.is_enabled { "on" } else { "off" };
        let payloads =
            if self.skips_sanitizing { "skip-sanitize-payload" } else { "sanitize-payload" };
        [state].into_iter().chain(self.has_nopass().then_some("nopass")).chain([payloads]).collect()
    }

    pub fn passwords(&self) -> &[PasswordHash] {
        self.passwords.as_deref().unwrap_or_default()
    }

    /// The selector outside parentheses, and then the others.
    pub fn selectors(&self) -> (&Selector, &[Selector]) {
        (&self.selectors[0], &self.selectors[1..])
    }

    /// Rules that give these when applied to a new user.
    pub(super) fn describe(&self) -> Vec<u8> {
        let (root, others) = self.selectors();
        let mut parts = Vec::from_iter(self.flags().into_iter().map(Vec::from));
        parts.extend(self.passwords().iter().map(|hash| format!("#{hash}").into()));
        parts.push(root.describe());
        parts.extend(others.iter().map(|selector| [b"(", &*selector.describe(), b")"].concat()));
        parts.join(&b' ')
    }
}

/// Logging in.
impl Rules {
    pub fn is_enabled(&self) -> bool {
        self.is_enabled
    }

    pub fn has_nopass(&self) -> bool {
        self.passwords.is_none()
    }

    /// For `default`: whether a new connection is logged in without AUTH.
    pub fn need_no_login(&self) -> bool {
        self.is_enabled && self.has_nopass()
    }

    pub(super) fn accepts(&self, password: &PasswordHash) -> bool {
        // Every hash is compared, so the time does not tell which one matched.
        let matches = self.passwords().iter().filter(|known| *known == password).count();
        self.is_enabled & (self.has_nopass() | (matches > 0))
    }
}

/// What they permit.
impl Rules {
    /// `id` is the command's in the table, and `args` have a number that it accepts.
    #[inline]
    pub fn check(&self, id: usize, spec: &Spec, args: Args<'_>) -> Result<(), Denial> {
        let mut nearest = Denial::Command;
        for selector in &self.selectors {
            match selector.check(id, spec, args) {
                Ok(()) => return Ok(()),
                Err(denial) => nearest = nearest.max(denial),
            }
        }
        Err(nearest)
    }

    /// Whether one selector permits both the request and reading every key.
    pub fn allow_with_any_key(&self, id: usize, spec: &Spec, args: Args<'_>) -> bool {
        let allows =
            |it: &Selector| it.reads_keys_starting_with(b"") && it.check(id, spec, args).is_ok();
        self.selectors.iter().any(allows)
    }

    pub(super) fn allow_everything(&self) -> bool {
        self.selectors.iter().any(Selector::allows_everything)
    }

    pub fn allow_channel(&self, name: &[u8], kind: ChannelKind) -> bool {
        self.selectors.iter().any(|selector| selector.allows_channel(name, kind))
    }

    pub(super) fn has_same_channels(&self, other: &Self) -> bool {
        self.selectors.len() == other.selectors.len()
            && self.selectors.iter().zip(&other.selectors).all(|(a, b)| a.has_same_channels(b))
    }

    pub fn may_read(&self, key: &[u8]) -> bool {
        self.selectors.iter().any(|selector| selector.reads_key(key))
    }

    pub fn may_read_all_starting_with(&self, start: &[u8]) -> bool {
        self.selectors.iter().any(|selector| selector.reads_keys_starting_with(start))
    }

    pub fn may_read_all(&self) -> bool {
        self.may_read_all_starting_with(b"")
    }

    /// Whether one selector permits both reading and writing every key.
    pub fn have_every_key(&self) -> bool {
        self.selectors.iter().any(Selector::has_every_key)
    }

    /// False for a channel that is named after a key which the user may not read.
    pub fn may_read_key_in(&self, channel: &[u8]) -> bool {
        key_in_channel(channel).is_none_or(|key| self.may_read(key))
    }

    /// Whether the user may be shown a request of which the arguments were cut short, and so could
    /// have named any key or channel. `spec` is `None` if even the command's name was cut.
    pub fn may_see_part(&self, spec: Option<&Spec>) -> bool {
        self.may_read_all()
            && (spec.is_some_and(|it| it.channels.is_none())
                || self.allow_channel(b"*", ChannelKind::Pattern))
    }

    /// Whether the user may be shown another client's request, as by MONITOR. Unless it may read
    /// every key, the request must plainly be about keys or channels that it may read, or have no
    /// arguments. A script's arguments may be about any key.
    pub fn may_see(&self, spec: &Spec, args: Args<'_>, has_failed: bool) -> bool {
        if spec.channels.is_some() {
            let allows =
                |name: &[u8], kind| self.allow_channel(name, kind) && self.may_read_key_in(name);
            return refused_channel(spec, args, allows).is_none();
        }
        if args.len() == 1 || self.may_read_all() {
            return true;
        }
        let mut keys = spec.keys.positions(args);
        if keys.is_empty()
            || spec.flags.contains(RUNS_SCRIPT)
            || spec.option_reading_any_key(args).is_some()
        {
            return false;
        }
        if has_failed {
            // It may be malformed, so any argument may have been meant as a key.
            keys = (1..args.len()).collect();
        } else if let Some(find) = spec.key_mentions {
            keys.extend(find(args));
        }
        keys.iter().all(|&at| self.may_read(args[at]))
    }
}
