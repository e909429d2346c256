//! The `#!` line of a script or a library, and the flags that it can set.

use super::LoadError;
use crate::resp::words;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u8 {
        const NO_WRITES = 1;
        const ALLOW_OOM = 1 << 1;
        const ALLOW_STALE = 1 << 2;
        const NO_CLUSTER = 1 << 3;
        const ALLOW_CROSS_SLOT_KEYS = 1 << 4;
        const ROLLBACK = 1 << 5;
        /// A script without a `#!` line, which gets Redis's older and looser rules.
        const UNDECLARED = 1 << 6;
    }
}

const FLAG_NAMES: [(&str, Flags); 6] = [
    ("no-writes", Flags::NO_WRITES),
    ("allow-oom", Flags::ALLOW_OOM),
    ("allow-stale", Flags::ALLOW_STALE),
    ("no-cluster", Flags::NO_CLUSTER),
    ("allow-cross-slot-keys", Flags::ALLOW_CROSS_SLOT_KEYS),
    ("rollback", Flags::ROLLBACK),
];

impl Flags {
    pub(super) fn named(name: &[u8]) -> Option<Self> {
        FLAG_NAMES.iter().find(|(known, _)| known.as_bytes() == name).map(|&(_, flag)| flag)
    }

    /// The flags in a script's source, unless its `#!` line is faulty.
    pub fn of_script(source: &[u8]) -> Option<Self> {
        of_script(source).ok().map(|(flags, _)| flags)
    }

    #[inline]
    pub fn declare_writes(self) -> bool {
        !self.intersects(Self::UNDECLARED | Self::NO_WRITES)
    }

    pub fn names(self) -> Vec<&'static str> {
        FLAG_NAMES.iter().filter(|(_, flag)| self.contains(*flag)).map(|&(name, _)| name).collect()
    }
}

/// The `#!` line if there is one, and the code, which keeps that line's break.
pub fn split(source: &[u8]) -> (Option<&[u8]>, &[u8]) {
    let source = source.strip_prefix("\u{feff}".as_bytes()).unwrap_or(source);
    if !source.starts_with(b"#!") {
        return (None, source);
    }
    let (line, code) = source.split_at(memchr::memchr(b'\n', source).unwrap_or(source.len()));
    (Some(line), code)
}

/// A script's flags and its code.
pub fn of_script(source: &[u8]) -> Result<(Flags, &[u8]), LoadError> {
    let (line, code) = split(source);
    let Some(line) = line else { return Ok((Flags::UNDECLARED, code)) };
    if code.is_empty() {
        return Err(LoadError::new("Invalid script shebang"));
    }
    let words = words::split(line).ok_or(LoadError::new("Invalid engine in script shebang"))?;
    if words[0] != b"#!lua" {
        return Err(LoadError::naming("Unexpected engine in script shebang: ", &words[0], ""));
    }
    let mut flags = Flags::empty();
    for option in &words[1..] {
        let unknown = || LoadError::naming("Unknown lua shebang option: ", option, "");
        let names = option.strip_prefix(b"flags=").ok_or_else(unknown)?;
        for name in names.split(|&byte| byte == b',').filter(|_| !names.is_empty()) {
            let unknown = || LoadError::naming("Unexpected flag in script shebang: ", name, "");
            flags |= Flags::named(name).ok_or_else(unknown)?;
        }
    }
    Ok((flags, code))
}

/// A library's name and its code.
pub fn of_library(source: &[u8]) -> Result<(String, &[u8]), LoadError> {
    let (line, code) = split(source);
    let line = line.ok_or(LoadError::new("Missing library metadata"))?;
    let words = words::split(line).filter(|_| !code.is_empty());
    let words = words.ok_or(LoadError::new("Invalid library metadata"))?;
    let mut name = None;
    for option in &words[1..] {
        let value =
            option.split_at_checked(5).filter(|(key, _)| key.eq_ignore_ascii_case(b"name="));
        let Some((_, value)) = value else {
            return Err(LoadError::naming("Invalid metadata value given: ", option, ""));
        };
        if name.replace(value).is_some() {
            let message = "Invalid metadata value, name argument was given multiple times";
            return Err(LoadError::new(message));
        }
    }
    let name = name.ok_or(LoadError::new("Library name was not given"))?;
    let name = valid_name(name).ok_or(LoadError::new(BAD_NAME))?;
    match &words[0][2..] {
        engine if engine.eq_ignore_ascii_case(b"lua") => Ok((name, code)),
        engine => Err(LoadError::naming("Engine '", engine, "' not found")),
    }
}

pub const BAD_NAME: &str = "Library names can only contain letters, numbers, or underscores(_) \
    and must be at least one character long";

/// The name of a library or a function.
pub fn valid_name(name: &[u8]) -> Option<String> {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let is_valid = !name.is_empty() && name.iter().all(is_allowed);
    is_valid.then(|| String::from_utf8_lossy(name).into_owned())
}
