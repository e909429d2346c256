//! CONFIG REWRITE. Only the lines of settings that differ from the file's are touched.

use std::path::Path;

use super::loader::Loader;
use super::row::Setting;
use super::text_file::{
    BYTE_ORDER_MARK, ConfigError, directive_name, line_end, lines, read, replace,
};
use super::user_lines::replace_user_lines;
use super::values::{Config, UserLine};
use crate::resp::words;

impl Config {
    /// Makes the file at `path` give these settings.
    pub fn rewrite(&self, path: &Path) -> Result<(), ConfigError> {
        let own = self.users.iter().filter(|line| line.file.is_none() || line.file == self.file);
        self.rewrite_with_users(path, |_| Ok(own.cloned().collect()))
    }

    /// `users` is given the `user` lines on disk, and gives those that the file is to have.
    pub fn rewrite_with_users(
        &self,
        path: &Path,
        users: impl FnOnce(&[UserLine]) -> Result<Vec<UserLine>, String>,
    ) -> Result<(), ConfigError> {
        let mut loader = Loader::default();
        loader.read_file(path)?;
        let on_disk = loader.finish()?;
        // Relative paths count from `dir`, so when that moves they are all spelled out.
        let has_moved = |setting: &Setting| {
            self.dir != on_disk.dir
                && ["logfile", "pidfile", "unixsocket", "aclfile"].contains(&setting.name())
                && !setting.get(self).is_empty()
        };
        let changed: Vec<_> = Setting::all()
            .filter(|setting| {
                self.value_for_file(setting) != on_disk.value_for_file(setting)
                    || has_moved(setting)
            })
            .collect();
        let users = users(&on_disk.users).map_err(|reason| ConfigError::new(&reason))?;
        let old = read(path)?;
        let mut text = replace_user_lines(&old, &users);
        if !changed.is_empty() {
            text = self.edit(&text, changed);
        }
        if text == old {
            return Ok(());
        }
        replace(path, &text).map_err(|error| ConfigError::of_file(path, error))
    }

    /// A setting as CONFIG REWRITE writes it. The next start needs the passwords that it must send.
    fn value_for_file(&self, setting: &Setting) -> Vec<u8> {
        match (setting.name(), self.own_password_for_members()) {
            ("etcd-password", _) => self.etcd_password.clone(),
            ("requirepass", Some(password)) => password.into(),
            _ => setting.get(self),
        }
    }

    fn edit(&self, old: &[u8], changed: Vec<&Setting>) -> Vec<u8> {
        let body = old.strip_prefix(BYTE_ORDER_MARK).unwrap_or(old);
        let mut new = old[..old.len() - body.len()].to_vec();
        let end = line_end(body);
        // An included file may set anything, so then the new lines go last, where they win.
        let includes = lines(body)
            .filter_map(directive_name)
            .any(|name| name.eq_ignore_ascii_case(b"include"));
        let mut unwritten = changed.clone();
        for line in lines(body) {
            let name = directive_name(line).and_then(Setting::find).map(Setting::name);
            let is_it = |setting: &&Setting| Some(setting.name()) == name;
            // The path of an `include` may count from the old `dir`.
            if !changed.iter().any(is_it) || includes && name == Some("dir") {
                new.extend(line);
            } else if let Some(at) = unwritten.iter().position(is_it).filter(|_| !includes) {
                new.extend(self.directive(unwritten.remove(at), includes, end).bytes());
            }
        }
        if !body.is_empty() && new.last().is_some_and(|&last| last != b'\n') {
            new.extend(end.bytes());
        }
        for setting in unwritten {
            new.extend(self.directive(setting, includes, end).bytes());
        }
        new
    }

    fn directive(&self, setting: &Setting, includes: bool, end: &str) -> String {
        let (name, value) = (setting.name(), self.value_for_file(setting));
        let is_plain = |&byte: &u8| {
            byte.is_ascii_graphic() && !b"\"'".contains(&byte) || byte == b' ' && setting.many_words
        };
        let formatted = if !value.trim_ascii().is_empty() && value.iter().all(is_plain) {
            String::from_utf8_lossy(&value).into()
        } else {
            words::quote(&value)
        };
        match name {
            "replicaof" if value.is_empty() && !includes => String::new(),
            "replicaof" if value.is_empty() => format!("replicaof no one{end}"),
            "save" if includes && !value.is_empty() => {
                format!("save \"\"{end}save {formatted}{end}")
            }
            _ => format!("{name} {formatted}{end}"),
        }
    }
}
