//! Reads directives, from a configuration file or the command line.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::{fs, io};

use super::foreign::why_unknown;
use super::row::{Meaning, Setting};
use super::text_file::{BYTE_ORDER_MARK, ConfigError, directive_name, lines, read};
use super::values::{Config, UserLine};
use crate::resp::{glob, words};

const MAX_INCLUDE_DEPTH: usize = 16;
const MAX_FAULTS: usize = 100;

/// Applies directives to the defaults in order, so that a later one wins. It goes on after one that
/// it cannot use, so that [`Self::finish`] can list them all.
#[derive(Default)]
pub struct Loader {
    config: Config,
    /// The first `save` replaces the default rules, and later ones add to it.
    has_seen_save: bool,
    depth: usize,
    /// What relative paths count from: the working folder, until `dir` is given.
    base: PathBuf,
    faults: Vec<Fault>,
    /// Reading on would only repeat the faults, or find too many to show.
    has_given_up: bool,
}

struct Fault {
    text: String,
    /// The setting that asked for a missing feature. A later directive may turn that off again.
    setting: Option<&'static str>,
}

impl Loader {
    pub fn with_defaults(config: Config) -> Self {
        Self { config, ..Self::default() }
    }

    /// Reads the main file, which is the one that CONFIG REWRITE updates.
    pub fn read_file(&mut self, path: &Path) -> Result<(), ConfigError> {
        self.config.file = path::absolute(path).ok();
        self.read_text(&read(path)?, path);
        Ok(())
    }

    /// Applies the lines of `text`, which came from `path`.
    pub fn read_text(&mut self, text: &[u8], path: &Path) {
        let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
        for (number, line) in (1..).zip(lines(text)) {
            let Some(name) = directive_name(line).filter(|_| !self.has_given_up) else { continue };
            let result = match words::split(line) {
                Some(words) => self.apply(&words[0], &words[1..], Some((path, number))),
                None => Err("unbalanced quotes".into()),
            };
            self.note(name, result, || format!("{}:{number}: ", path.display()));
        }
    }

    /// Applies `--name value...`.
    pub fn read_flag(&mut self, name: &[u8], values: &[Vec<u8>]) {
        let result = self.apply(name, values, None);
        self.note(name, result, || "--".into());
    }

    /// The paths of the server's own files count from `dir`, as they do in Redis.
    pub fn finish(self) -> Result<Config, ConfigError> {
        let faults = Vec::from_iter(self.faults.iter().map(|fault| &fault.text[..]));
        match faults[..] {
            [] => {}
            [only] => return Err(ConfigError::new(only)),
            _ => {
                let (count, list) = (faults.len(), faults.join("\n  "));
                let lead = if self.has_given_up { "at least " } else { "" };
                let text = format!("{lead}{count} directives cannot be used:\n  {list}");
                return Err(ConfigError::new(&text));
            }
        }
        let mut config = self.config;
        config.dir = absolute(config.dir);
        config.scripts = config.scripts.map(absolute);
        config.tls.base.clone_from(&self.base);
        for path in
            [&mut config.logfile, &mut config.pidfile, &mut config.unixsocket, &mut config.aclfile]
        {
            *path = path.take().map(|path| absolute(self.base.join(path)));
        }
        Ok(config)
    }

    /// Records how the directive `name` went.
    fn note(&mut self, name: &[u8], result: Result<(), String>, place: impl Fn() -> String) {
        let is_fixed = |setting: &&Setting| matches!(setting.meaning, Meaning::Fixed { .. });
        let setting = Setting::find(name).filter(is_fixed).map(Setting::name);
        match result {
            Ok(()) => self.faults.retain(|fault| setting.is_none() || fault.setting != setting),
            Err(reason) => {
                let name = shown_name(name);
                self.faults.push(Fault { text: format!("{}{name}: {reason}", place()), setting });
                self.has_given_up |= self.faults.len() == MAX_FAULTS;
            }
        }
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
            self.has_given_up = true;
            return Err(format!("files include each other more than {MAX_INCLUDE_DEPTH} deep"));
        }
        let pattern = self.base.join(pattern);
        let paths = expand(&pattern).map_err(|error| ConfigError::of_file(&pattern, error));
        for path in paths.map_err(|error| error.to_string())? {
            let text = read(&path).map_err(|error| error.to_string())?;
            self.depth += 1;
            self.read_text(&text, &path);
            self.depth -= 1;
        }
        Ok(())
    }
}

/// It ends at the first byte that no name has, since a password may follow: `requirepass=secret`.
fn shown_name(name: &[u8]) -> String {
    let name = &name[..name.len().min(64)];
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
    match name.iter().position(|byte| !is_plain(byte)) {
        Some(at) if at + 1 < name.len() => format!("{}...", name[..=at].escape_ascii()),
        _ => name.escape_ascii().to_string(),
    }
}

fn absolute(path: PathBuf) -> PathBuf {
    path::absolute(&path).unwrap_or(path)
}

fn has_wildcard(name: &OsStr) -> bool {
    name.as_bytes().iter().any(|byte| b"*?[".contains(byte))
}

/// The files that a path with wildcards matches, in order of name. There may be none.
fn expand(pattern: &Path) -> io::Result<Vec<PathBuf>> {
    if !has_wildcard(pattern.as_os_str()) {
        return Ok(vec![pattern.into()]);
    }
    let mut paths = vec![PathBuf::new()];
    for part in pattern {
        if has_wildcard(part) {
            let found = paths.iter().map(|folder| matches_in(folder, part.as_bytes()));
            paths = found.collect::<io::Result<Vec<_>>>()?.concat();
        } else {
            paths.iter_mut().for_each(|path| path.push(part));
        }
    }
    // One whose existence cannot be checked stays, so that reading it says why.
    paths.retain(|path| !fs::metadata(path).is_err_and(|error| is_absent(&error)));
    paths.sort();
    Ok(paths)
}

fn matches_in(folder: &Path, pattern: &[u8]) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(Path::new(".").join(folder)) {
        Err(error) if is_absent(&error) => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut paths = Vec::new();
    for entry in entries {
        let found = entry?.file_name();
        let is_hidden = found.as_bytes().starts_with(b".") && !pattern.starts_with(b".");
        if !is_hidden && glob::matches(pattern, found.as_bytes()) {
            paths.push(folder.join(found));
        }
    }
    Ok(paths)
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}
