//! `tidelock trace`: has a server run a script and take it back, and reports what it did.

mod report;

use std::path::Path;

pub use self::report::Report;
use super::wording::printable;
use super::{Connection, Error, Result};
use crate::recipes::{read_source, without_byte_order_mark};
use crate::resp::{Frame, words};

pub struct ScriptFile {
    /// As it is shown.
    pub name: String,
    source: Vec<u8>,
    /// Its `#!` line is one for a shell, which EVAL would refuse, and is taken as a comment.
    pub has_shell_line: bool,
}

impl ScriptFile {
    pub fn read(path: &Path) -> Result<Self> {
        let source =
            read_source(path).map_err(|error| Error::Local(printable(error.to_string())))?;
        let mut source = without_byte_order_mark(&source).to_vec();
        let after_mark = source.strip_prefix(b"#!").map(<[u8]>::trim_ascii_start);
        let has_shell_line = after_mark.is_some_and(|rest| rest.starts_with(b"/"));
        if has_shell_line {
            source[..2].copy_from_slice(b"--");
        }
        Ok(Self { name: printable(path.as_os_str().as_encoded_bytes()), source, has_shell_line })
    }

    /// Names the file where the server's text names the script.
    fn rename_in(&self, text: &str) -> String {
        text.replace("@user_script:", "user_script:")
            .replace("user_script:", &format!("{}:", self.name))
    }
}

/// Runs a Lua file as a script, and any other file as commands, one on a line.
pub fn set_up_from(connection: &mut Connection, path: &Path) -> Result<()> {
    let file = ScriptFile::read(path)?;
    if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("lua")) {
        return match connection.call(&[&b"EVAL"[..], &file.source, b"0"])? {
            Frame::Error(text) => Err(Error::Local(file.rename_in(&printable(text)))),
            _ => Ok(()),
        };
    }
    let lines = (1..).zip(file.source.split(|&byte| byte == b'\n'));
    let mut commands = lines.filter(|(at, line)| {
        !line.trim_ascii_start().starts_with(b"#") && (*at, file.has_shell_line) != (1, true)
    });
    commands.try_for_each(|(at, line)| set_up(connection, line, &format!("{}:{at}", file.name)))
}

/// Runs a command that is written as for redis-cli. `place` says where it came from.
pub fn set_up(connection: &mut Connection, line: &[u8], place: &str) -> Result<()> {
    let failure = |problem: &[u8]| Error::Local(format!("{place}: {}", printable(problem)));
    let command = words::split(line).ok_or_else(|| failure(b"a quote is not closed"))?;
    if !command.is_empty()
        && let Frame::Error(text) = connection.call(&command)?
    {
        return Err(failure(&text));
    }
    Ok(())
}

/// Only SCRIPT TRACE is sent, so a server that lacks it runs nothing.
pub fn trace(
    connection: &mut Connection,
    file: &ScriptFile,
    keys: &[&[u8]],
    args: &[&[u8]],
) -> Result<Report> {
    let key_count = keys.len().to_string();
    let request = [&[b"SCRIPT", &b"TRACE"[..], &file.source, key_count.as_bytes()], keys, args];
    match connection.call(&request.concat())? {
        Frame::Error(text) if text.to_ascii_lowercase().starts_with(b"err unknown ") => {
            Err(connection.fault(
                "has no SCRIPT TRACE, so it cannot take a run back, and the script was not run; only tidelock can",
            ))
        }
        Frame::Error(text) => Err(Error::ScriptFailed(file.rename_in(&printable(text)))),
        reply => Report::read(&reply, file)
            .ok_or_else(|| connection.fault("gave SCRIPT TRACE a reply of the wrong shape")),
    }
}
