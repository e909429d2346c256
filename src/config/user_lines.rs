//! `user` lines as text, in the configuration file and in the ACL file.

use std::collections::BTreeMap;
use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::text_file::{
    BYTE_ORDER_MARK, ConfigError, MAX_FILE_BYTES, directive_name, line_end, lines, read, replace,
};
use super::values::UserLine;
use crate::resp::words;

impl UserLine {
    /// Where it stands, for an error.
    pub fn place(&self) -> String {
        match &self.file {
            Some(file) => format!("{}:{}", file.display(), self.number),
            None => "--user".into(),
        }
    }

    fn directive(&self, end: &str) -> String {
        let to_text = |word: &Vec<u8>| {
            if word.iter().all(|byte| byte.is_ascii_graphic() && !b"\"'".contains(byte)) {
                String::from_utf8_lossy(word).into()
            } else {
                words::quote(word)
            }
        };
        let words = Vec::from_iter([&self.name].into_iter().chain(&self.rules).map(to_text));
        format!("user {}{end}", words.join(" "))
    }
}

/// As in Redis, an ACL file has no quoting: every byte but white space is part of a word.
pub fn read_acl_file(path: &Path) -> Result<Vec<UserLine>, ConfigError> {
    let text = read(path)?;
    let numbered = (1..).zip(lines(text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&text)));
    let parse = |(number, line): (usize, &[u8])| {
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        match (words.next(), words.next()) {
            (Some(keyword), Some(name)) if keyword.eq_ignore_ascii_case(b"user") => {
                let rules = words.map(Vec::from).collect();
                Ok(UserLine { name: name.into(), rules, file: Some(path.into()), number })
            }
            _ => Err(ConfigError::new(&format!(
                "{}:{number} should start with user keyword followed by the username",
                path.display()
            ))),
        }
    };
    numbered.filter(|(_, line)| directive_name(line).is_some()).map(parse).collect()
}

pub fn write_acl_file(path: &Path, text: &[u8]) -> Result<(), ConfigError> {
    let write = || {
        if text.len() as u64 > MAX_FILE_BYTES {
            return Err(io::Error::other("an ACL file can be at most 16 MB"));
        }
        if !path.exists() {
            OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
        }
        replace(path, text)
    };
    write().map_err(|error| ConfigError::of_file(path, error))
}

/// Makes `wanted` the `user` lines of a configuration file's text. Each stays where it stood.
pub(super) fn replace_user_lines(old: &[u8], wanted: &[UserLine]) -> Vec<u8> {
    let body = old.strip_prefix(BYTE_ORDER_MARK).unwrap_or(old);
    let (mut new, end) = (old[..old.len() - body.len()].to_vec(), line_end(body));
    let mut unwritten = BTreeMap::from_iter(wanted.iter().map(|user| (&user.name, user)));
    for line in lines(body) {
        match words::split(line).as_deref() {
            Some([keyword, name, ..]) if keyword.eq_ignore_ascii_case(b"user") => {
                new.extend(
                    unwritten.remove(name).map(|it| it.directive(end)).unwrap_or_default().bytes(),
                );
            }
            _ => new.extend(line),
        }
    }
    if !unwritten.is_empty() && !body.is_empty() && new.last().is_some_and(|&last| last != b'\n') {
        new.extend(end.bytes());
    }
    unwritten.values().for_each(|user| new.extend(user.directive(end).bytes()));
    new
}
