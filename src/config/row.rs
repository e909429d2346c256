//! A row of the table of settings.

use super::format::{Format, Parsed};
use super::values::Config;

/// When a setting can be changed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Always,
    AtStart,
    /// At start only, since it would let a client choose which files the server writes.
    Protected,
}

#[derive(Clone, Copy)]
pub enum Meaning {
    Honoured {
        get: fn(&Config) -> Vec<u8>,
        set: fn(&mut Config, &[u8]) -> Parsed,
    },
    /// Tunes something that is done another way here. It is checked and kept, and does nothing.
    Hint {
        default: &'static str,
        check: fn(&[u8]) -> Parsed<Vec<u8>>,
    },
    /// Any other value would ask for a feature that is missing.
    Fixed {
        value: &'static str,
        missing: &'static str,
    },
}

#[derive(Clone, Copy)]
pub struct Setting {
    /// Its name, and then its older names and those of Valkey, with spaces between.
    pub(super) names: &'static str,
    pub access: Access,
    pub meaning: Meaning,
    pub(super) many_words: bool,
    pub is_secret: bool,
}

pub const fn takes_many_words<T, F: Format<T>>(_: &F, _: fn(&Config) -> &T) -> bool {
    F::MANY_WORDS
}

pub const fn is_secret<T, F: Format<T>>(_: &F, _: fn(&Config) -> &T) -> bool {
    F::IS_SECRET
}

impl Setting {
    pub fn name(&self) -> &'static str {
        self.names().next().unwrap_or_default()
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.names.split(' ')
    }

    /// The value as CONFIG GET gives it.
    pub fn get(&self, config: &Config) -> Vec<u8> {
        match self.meaning {
            Meaning::Honoured { get, .. } => get(config),
            Meaning::Hint { default, .. } => {
                config.hints.get(self.name()).map_or(default.as_bytes(), Vec::as_slice).into()
            }
            Meaning::Fixed { value, .. } => value.into(),
        }
    }

    /// Changes the value, whatever its access. An error gives the reason, never the value.
    pub fn set(&self, config: &mut Config, text: &[u8]) -> Result<(), String> {
        match self.meaning {
            Meaning::Honoured { set, .. } => set(config, text)?,
            Meaning::Hint { check, .. } => _ = config.hints.insert(self.name(), check(text)?),
            Meaning::Fixed { value, .. } if value.as_bytes().eq_ignore_ascii_case(text) => {}
            Meaning::Fixed { value, missing } => {
                return Err(format!(
                    "tidelock does not support {missing}, so the only value is '{value}'"
                ));
            }
        }
        Ok(())
    }
}
