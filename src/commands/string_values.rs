//! Reading and writing a string value, for the string and bit commands.

use super::{CommandError, CommandResult};
use crate::store::{Entry, Expiry, Text, TextBytes, Tx};

/// An expiry time in the past deletes the key instead.
#[inline]
pub fn write_text(tx: &mut Tx, key: &[u8], text: Text<'_>, expiry: Expiry) {
    match expiry {
        Expiry::At(time) if tx.is_past(time) => drop(tx.delete(key)),
        _ => tx.set_string(key, text, expiry),
    }
}

/// The string that a write is about to change, and the expiry time that it keeps.
#[inline]
pub fn current<'a>(tx: &'a Tx, key: &[u8]) -> CommandResult<(Option<Text<'a>>, Expiry)> {
    let entry = tx.peek(key);
    Ok((
        entry.map(Entry::text).transpose()?,
        entry.and_then(Entry::expiry).map_or(Expiry::Never, Expiry::At),
    ))
}

/// Overwrites part of a string, and gives its new length.
pub fn patch(tx: &mut Tx, key: &[u8], offset: usize, bytes: &[u8]) -> CommandResult<usize> {
    if !bytes.is_empty() && offset.saturating_add(bytes.len()) > tx.max_string_len {
        return Err(CommandError::STRING_TOO_LONG);
    }
    Ok(tx.patch_string(key, offset, bytes)?)
}

/// A missing key reads as the empty string.
pub fn bytes_of(text: Option<Text<'_>>) -> TextBytes<'_> {
    text.map_or(TextBytes::Borrowed(&[]), Text::bytes)
}
