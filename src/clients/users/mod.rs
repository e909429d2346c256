//! ACL users: who may log in, and which commands, keys and channels each may use.
//!
//! A [`User`] keeps its identity while its [`Rules`] are replaced, so a change reaches its open
//! connections at once. Only the executor changes users; any thread may read them.

mod command_rules;
mod files;
mod key_channels;
mod log;
mod rules;
mod selector;
mod user;
mod words;

pub use command_rules::{CATEGORIES, KnownCommands, category};
pub use log::{Context, DenialLog, Reason, Refusal};
pub use rules::Rules;
pub use selector::{Denial, Selector};
pub use user::{Login, User};
pub use words::redact;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::config::{Config, PasswordHash};
use rules::{BadRule, RuleContext};
use words::is_one_word;

pub const DEFAULT_USER: &[u8] = b"default";
const MAX_NAME_BYTES: usize = 1024;
const MAX_USERS: usize = 100_000;

type Name = Box<[u8]>;

pub struct Users {
    commands: KnownCommands,
    default: Arc<User>,
    by_name: Mutex<BTreeMap<Name, Arc<User>>>,
    pub log: Mutex<DenialLog>,
}

/// The users whose open connections may have to close after a change.
#[derive(Default)]
#[must_use]
pub struct Revoked {
    pub deleted: BTreeSet<Name>,
    pub with_new_channels: BTreeSet<Name>,
}

impl Revoked {
    fn update(&mut self, user: &User, rules: Rules) {
        if !user.rules().has_same_channels(&rules) {
            self.with_new_channels.insert(user.name.clone());
        }
        user.set_rules(rules);
    }
}

impl Users {
    /// There is only `default` until [`Self::load`] has run.
    pub fn new(commands: KnownCommands, config: &Config) -> Self {
        let default = User::new(DEFAULT_USER, Rules::of_default_user(&commands, config));
        let by_name = Mutex::new([(DEFAULT_USER.into(), default.clone())].into());
        Self { commands, default, by_name, log: Mutex::new(DenialLog::new(config.acllog_max_len)) }
    }

    /// Follows a change of settings.
    pub fn reconfigure(&self, old: &Config, new: &Config) {
        self.log.lock().max_len = new.acllog_max_len;
        if old.requirepass != new.requirepass {
            let mut rules = Rules::clone(&self.default.rules());
            rules.set_only_password(new.requirepass);
            self.default.set_rules(rules);
        }
    }

    pub fn default_user(&self) -> &Arc<User> {
        &self.default
    }

    pub fn get(&self, name: &[u8]) -> Option<Arc<User>> {
        self.by_name.lock().get(name).cloned()
    }

    /// In order of name.
    pub fn all(&self) -> Vec<Arc<User>> {
        self.by_name.lock().values().cloned().collect()
    }

    /// The user, if it is enabled and has this password.
    pub fn authenticate(&self, name: &[u8], password: &[u8]) -> Option<Arc<User>> {
        // Hashing first makes an unknown name take about as long as a wrong password.
        let hash = PasswordHash::of(password);
        self.get(name).filter(|user| user.rules().accepts(&hash))
    }

    /// Applies all of `words` to a user, who is created if need be, or none of them.
    pub fn set(&self, name: &[u8], words: &[&[u8]], config: &Config) -> Result<Revoked, Vec<u8>> {
        check_name(name)?;
        let (context, mut by_name) = (self.context(config), self.by_name.lock());
        let user = by_name.get(name).cloned();
        let mut rules =
            user.as_ref().map_or_else(|| Rules::new(context), |user| Rules::clone(&user.rules()));
        rules.apply_all(words, context).map_err(BadRule::into_reply)?;
        let mut revoked = Revoked::default();
        match user {
            Some(user) => revoked.update(&user, rules),
            None if by_name.len() >= MAX_USERS => {
                return Err(format!("there can be at most {MAX_USERS} users").into());
            }
            None => _ = by_name.insert(name.into(), User::new(name, rules)),
        }
        Ok(revoked)
    }

    /// Deletes those of `names` that exist, other than `default`.
    pub fn delete(&self, names: &[&[u8]]) -> Revoked {
        let (mut by_name, mut revoked) = (self.by_name.lock(), Revoked::default());
        let names = names.iter().filter(|&&name| name != DEFAULT_USER);
        for (name, user) in names.filter_map(|&name| by_name.remove_entry(name)) {
            // What its connections have queued or are waiting for must not run before they close.
            user.set_rules(Rules::new(RuleContext {
                commands: &self.commands,
                all_channels: false,
            }));
            revoked.deleted.insert(name);
        }
        revoked
    }

    /// Makes `wanted` the only users. Without a `default`, that one is as `requirepass` says.
    fn replace_all(&self, mut wanted: BTreeMap<Name, Rules>, config: &Config) -> Revoked {
        let default = || Rules::of_default_user(&self.commands, config);
        wanted.entry(DEFAULT_USER.into()).or_insert_with(default);
        let old = self.all();
        let gone = old.iter().map(|user| &*user.name).filter(|name| !wanted.contains_key(*name));
        let mut revoked = self.delete(&Vec::from_iter(gone));
        let mut by_name = self.by_name.lock();
        for (name, rules) in wanted {
            match by_name.get(&name) {
                Some(user) => revoked.update(user, rules),
                None => _ = by_name.insert(name.clone(), User::new(&name, rules)),
            }
        }
        revoked
    }

    fn context(&self, config: &Config) -> RuleContext<'_> {
        RuleContext { commands: &self.commands, all_channels: config.acl_pubsub_default }
    }
}

fn check_name(name: &[u8]) -> Result<(), String> {
    if !is_one_word(name) {
        Err("Usernames can't contain spaces or null characters".into())
    } else if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        Err(format!("Usernames must have 1 to {MAX_NAME_BYTES} bytes"))
    } else {
        Ok(())
    }
}
