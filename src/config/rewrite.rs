//! CONFIG REWRITE. Only the lines of settings that differ from the file's are touched.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

use super::file::{BYTE_ORDER_MARK, directive_name, lines, read};
use super::{Config, ConfigError, Loader, Setting};
use crate::resp::words;

impl Config {
    /// Makes the file at `path` give these settings.
    pub fn rewrite(&self, path: &Path) -> Result<(), ConfigError> {
        let mut loader = Loader::default();
        loader.read_file(path)?;
        let on_disk = loader.finish();
        // Relative paths count from `dir`, so when that moves they are all spelled out.
        let has_moved = |setting: &Setting| {
            self.dir != on_disk.dir
                && ["logfile", "pidfile", "unixsocket"].contains(&setting.name())
                && !setting.get(self).is_empty()
        };
        let changed: Vec<_> = Setting::all()
            .filter(|setting| setting.get(self) != setting.get(&on_disk) || has_moved(setting))
            .collect();
        if changed.is_empty() {
            return Ok(());
        }
        let text = self.edit(&read(path)?, changed);
        replace(path, &text).map_err(|error| ConfigError::of_file(path, error))
    }

    fn edit(&self, old: &[u8], changed: Vec<&Setting>) -> Vec<u8> {
        let body = old.strip_prefix(BYTE_ORDER_MARK).unwrap_or(old);
        let mut new = old[..old.len() - body.len()].to_vec();
        let end = if lines(body).any(|line| line.ends_with(b"\r\n")) { "\r\n" } else { "\n" };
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
        let (name, value) = (setting.name(), setting.get(self));
        let is_plain = |&byte: &u8| {
            byte.is_ascii_graphic() && !b"\"'".contains(&byte) || byte == b' ' && setting.many_words
        };
        let spelled = if !value.trim_ascii().is_empty() && value.iter().all(is_plain) {
            String::from_utf8_lossy(&value).into()
        } else {
            words::quote(&value)
        };
        match name {
            "replicaof" if value.is_empty() && !includes => String::new(),
            "replicaof" if value.is_empty() => format!("replicaof no one{end}"),
            "save" if includes && !value.is_empty() => format!("save \"\"{end}save {spelled}{end}"),
            _ => format!("{name} {spelled}{end}"),
        }
    }
}

/// Swaps in the new text at once, through any symbolic link, with the old mode and owner.
fn replace(path: &Path, text: &[u8]) -> io::Result<()> {
    let path = fs::canonicalize(path)?;
    let old = fs::metadata(&path)?;
    let draft = path.with_added_extension(format!("{:08x}.tmp", fastrand::u32(..)));
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    let mut finish = || {
        file.write_all(text)?;
        let mut mode = old.mode();
        // Only root can give a file away. A group that is not the old one gets none of its rights.
        if fchown(&file, Some(old.uid()), Some(old.gid())).is_err()
            && fchown(&file, None, Some(old.gid())).is_err()
        {
            mode &= !0o070;
        }
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(mode))?;
        file.sync_all()?;
        fs::rename(&draft, &path)
    };
    finish().inspect_err(|_| _ = fs::remove_file(&draft))?;
    File::open(path.parent().unwrap_or(&path))?.sync_all()
}
