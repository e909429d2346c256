//! Reads directives, from a configuration file or the command line.

use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{self, Path, PathBuf};

use super::{Config, Setting, UserLine, why_unknown};
use crate::resp::{glob, words};

pub(super) const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_INCLUDE_DEPTH: usize = 16;
pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Says where the fault is and what it is.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    pub fn new(text: &str) -> Self {
        Self(text.into())
    }

    pub(super) fn of_file(path: &Path, error: io::Error) -> Self {
        Self(format!("{}: {error}", path.display()))
    }
}

/// Applies directives to the defaults in order, so that a later one wins.
#[derive(Default)]
pub struct Loader {
    config: Config,
    /// The first `save` replaces the default rules, and later ones add to it.
    has_seen_save: bool,
    depth: usize,
    /// What relative paths count from: the working folder, until `dir` is given.
    base: PathBuf,
}

impl Loader {
    /// Reads the main file, which is the one that CONFIG REWRITE updates.
    pub fn read_file(&mut self, path: &Path) -> Result<(), ConfigError> {
        self.config.file = path::absolute(path).ok();
        self.include(path)
    }

    /// Applies `--name value...`.
    pub fn read_flag(&mut self, name: &[u8], values: &[Vec<u8>]) -> Result<(), ConfigError> {
        self.apply(name, values, None)
            .map_err(|reason| ConfigError(format!("--{}: {reason}", name.escape_ascii())))
    }

    /// The paths of the server's own files count from `dir`, as they do in Redis.
    pub fn finish(self) -> Config {
        let mut config = self.config;
        config.dir = absolute(config.dir);
        config.scripts = config.scripts.map(absolute);
        config.tls.base.clone_from(&self.base);
        for path in
            [&mut config.logfile, &mut config.pidfile, &mut config.unixsocket, &mut config.aclfile]
        {
            *path = path.take().map(|path| absolute(self.base.join(path)));
        }
        config
    }

    fn include(&mut self, path: &Path) -> Result<(), ConfigError> {
        let text = read(path)?;
        let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&text);
        for (number, line) in (1..).zip(lines(text)) {
            let Some(name) = directive_name(line) else { continue };
            let result = match words::split(line) {
                Some(words) => self.apply(&words[0], &words[1..], Some((path, number))),
                None => Err("unbalanced quotes".into()),
            };
            result.map_err(|reason| {
                let name = name[..name.len().min(64)].escape_ascii();
                ConfigError(format!("{}:{number}: {name}: {reason}", path.display()))
            })?;
        }
        Ok(())
    }

    /// `line` is the file and the line's number, unless the directive is a flag.
    fn apply(
        &mut self,
        name: &[u8],
        values: &[Vec<u8>],
        line: Option<(&Path, usize)>,
    ) -> Result<(), String> {
        if name.eq_ignore_ascii_case(b"user") {
            let [name, rules @ ..] = values else { return Err("it needs a name".into()) };
            let (file, number) =
                line.map_or((None, 0), |(file, at)| (Some(absolute(file.into())), at));
            self.config.users.push(UserLine {
                name: name.clone(),
                rules: rules.into(),
                file,
                number,
            });
            return Ok(());
        }
        if name.eq_ignore_ascii_case(b"rename-command") {
            let [old, new] = values else { return Err("it takes a command and a new name".into()) };
            self.config.rename_command.push([old.clone(), new.clone()]);
            return Ok(());
        }
        if name.eq_ignore_ascii_case(b"include") {
            let [pattern] = values else { return Err("it takes one path".into()) };
            return self.include_all(Path::new(OsStr::from_bytes(pattern)));
        }
        let setting = Setting::find(name).ok_or_else(|| why_unknown(name))?;
        let is_save = setting.name() == "save";
        match values.len() {
            0 if !is_save => return Err("it needs a value".into()),
            2.. if !setting.many_words => {
                return Err("it takes one value; quote one that has spaces".into());
            }
            _ => {}
        }
        let earlier_rules = self.config.save.clone();
        setting.set(&mut self.config, &values.join(&b' '))?;
        if is_save && self.has_seen_save && !self.config.save.is_empty() {
            self.config.save.splice(..0, earlier_rules);
        }
        self.has_seen_save |= is_save;
        if setting.name() == "dir" {
            self.base.clone_from(&self.config.dir);
        }
        Ok(())
    }

    fn include_all(&mut self, pattern: &Path) -> Result<(), String> {
        if self.depth == MAX_INCLUDE_DEPTH {
            return Err(format!("files include each other more than {MAX_INCLUDE_DEPTH} deep"));
        }
        let pattern = self.base.join(pattern);
        self.depth += 1;
        let result = expand(&pattern)
            .map_err(|error| ConfigError::of_file(&pattern, error))
            .and_then(|paths| paths.iter().try_for_each(|path| self.include(path)));
        self.depth -= 1;
        result.map_err(|error| error.0)
    }
}

fn absolute(path: PathBuf) -> PathBuf {
    path::absolute(&path).unwrap_or(path)
}

/// Each line with its end, which is LF, CRLF or CR.
pub(super) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.chunk_by(|&byte, &next| byte != b'\n' && (byte != b'\r' || next == b'\n'))
}

/// What a new line in this text should end with.
pub(super) fn line_end(text: &[u8]) -> &'static str {
    if lines(text).any(|line| line.ends_with(b"\r\n")) { "\r\n" } else { "\n" }
}

/// The first word of a line that is neither blank nor a comment.
pub(super) fn directive_name(line: &[u8]) -> Option<&[u8]> {
    let name = line.trim_ascii().split(u8::is_ascii_whitespace).next()?;
    name.first().is_some_and(|&first| first != b'#').then_some(name)
}

pub(super) fn read(path: &Path) -> Result<Vec<u8>, ConfigError> {
    let mut text = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut text)) {
        Ok(len) if len as u64 <= MAX_FILE_BYTES => Ok(text),
        Ok(_) => Err(io::Error::other("a configuration file can be at most 16 MB")),
        Err(error) => Err(error),
    }
    .map_err(|error| ConfigError::of_file(path, error))
}

/// The files that match a wildcard in the last part of a path, in order of name.
fn expand(pattern: &Path) -> io::Result<Vec<PathBuf>> {
    let name = pattern.file_name().unwrap_or_default().as_bytes();
    let Some(folder) = pattern.parent().filter(|_| name.iter().any(|b| b"*?[".contains(b))) else {
        return Ok(vec![pattern.into()]);
    };
    let mut paths = Vec::new();
    for entry in fs::read_dir(Path::new(".").join(folder))? {
        let found = entry?.file_name();
        let is_hidden = found.as_bytes().starts_with(b".") && !name.starts_with(b".");
        if !is_hidden && glob::matches(name, found.as_bytes()) {
            paths.push(folder.join(found));
        }
    }
    paths.sort();
    Ok(paths)
}

/// Swaps in the new text at once, through any symbolic link, with the old mode and owner.
pub(super) fn replace(path: &Path, text: &[u8]) -> io::Result<()> {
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
