//! Reads the commands in append-only files.

use std::fmt::Display;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::{ForeignError, Piece, Splitter};
use crate::resp::number::format_int;
use crate::resp::write_request;

const READ_BYTES: u64 = 1 << 20;
const REPAIR: &str = "Restore the file, or repair a copy with `redis-check-aof --fix`";

/// The units that follow the RDB data.
pub struct Units {
    files: Vec<PathBuf>,
    /// Where the commands start in the first file.
    start: u64,
    /// Whether an unfinished write at the very end is left out, rather than refused.
    pub may_be_cut_short: bool,
}

impl Units {
    pub(super) fn new(files: Vec<PathBuf>, start: u64) -> Self {
        Self { files, start, may_be_cut_short: true }
    }

    /// Gives `apply` each unit, as commands that start in database 0.
    pub fn for_each<E: Display>(
        mut self,
        mut apply: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), ForeignError> {
        for (at, path) in self.files.iter().enumerate() {
            let start = std::mem::take(&mut self.start);
            let may_be_cut_short = self.may_be_cut_short && at + 1 == self.files.len();
            replay(path, start, may_be_cut_short, &mut apply)
                .map_err(|problem| ForeignError::new(path, problem))?;
        }
        Ok(())
    }
}

fn replay<E: Display>(
    path: &Path,
    mut offset: u64,
    may_be_cut_short: bool,
    apply: &mut impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), Box<dyn std::error::Error>> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(offset))?;
    let (mut splitter, mut input, mut selecting) = (Splitter::default(), Vec::new(), Vec::new());
    while (&mut file).take(READ_BYTES).read_to_end(&mut input)? > 0 {
        let (mut used, mut args) = (0, Vec::new());
        while let Some((piece, len)) = splitter
            .next(&input[used..], &mut args)
            .map_err(|error| format!("at byte {offset}: damaged data: {error}. {REPAIR}"))?
        {
            if let Piece::Unit { db, commands } = piece {
                apply(in_db(db, commands, &mut selecting)).map_err(|error| {
                    format!(
                        "at byte {offset}: {error}. On Redis, delete or convert the keys that \
                         need this, and run BGREWRITEAOF"
                    )
                })?;
            }
            (used, offset) = (used + len, offset + len as u64);
        }
        input.drain(..used);
    }
    if input.is_empty() {
        return Ok(());
    }
    if !may_be_cut_short || holds_a_command(&input[splitter.scanned()..]) {
        return Err(
            format!("at byte {offset}: damaged data: a command is cut short. {REPAIR}").into()
        );
    }
    tracing::warn!(
        "{} ends in an unfinished write, whose {} bytes from byte {offset} on were left out",
        path.display(),
        input.len()
    );
    Ok(())
}

/// `commands`, made to start in database 0. `space` is used only if they need a SELECT.
pub fn in_db<'a>(db: usize, commands: &'a [u8], space: &'a mut Vec<u8>) -> &'a [u8] {
    if db == 0 {
        return commands;
    }
    space.clear();
    write_request(space, &[b"SELECT", &format_int(db as i64)[..]]);
    space.extend_from_slice(commands);
    space
}

/// Tells damage from a torn tail: whole commands follow a damaged length, but never a torn one.
fn holds_a_command(unfinished: &[u8]) -> bool {
    memchr::memmem::find_iter(unfinished, b"\r\n*").any(|at| {
        let after = &unfinished[at + 3..];
        let digits = after.iter().take_while(|byte| byte.is_ascii_digit()).count();
        digits > 0 && after[digits..].starts_with(b"\r\n$")
    })
}
