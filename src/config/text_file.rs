//! Reading and replacing a configuration file or an ACL file, as lines of text.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

pub(super) const MAX_FILE_BYTES: u64 = 16 << 20;
pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Says where each fault is and what it is.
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
    File::open(path).and_then(read_all).map_err(|error| ConfigError::of_file(path, error))
}

pub fn read_standard_input() -> Result<Vec<u8>, ConfigError> {
    read_all(io::stdin()).map_err(|error| ConfigError::of_file(Path::new("standard input"), error))
}

fn read_all(source: impl Read) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    if source.take(MAX_FILE_BYTES + 1).read_to_end(&mut text)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("a configuration file can be at most 16 MB"));
    }
    Ok(text)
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
