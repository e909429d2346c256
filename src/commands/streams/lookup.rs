//! Looks up a stream's group, and builds the errors for a missing key, group or subcommand.

use crate::commands::replay::is_replay;
use crate::commands::{CommandError, CommandResult};
use crate::store::Edit;
use crate::store::Tx;
use crate::store::stream::Retention;
use crate::store::stream::{Group, Stream};

pub type StreamEdit<'a> = Edit<'a, Stream>;

pub fn find_group<'a>(
    stream: Option<&'a Stream>,
    key: &[u8],
    name: &[u8],
) -> CommandResult<&'a Group> {
    stream.and_then(|stream| stream.group(name)).ok_or_else(|| no_key_or_group(key, name, ""))
}

pub fn no_key_or_group(key: &[u8], group: &[u8], context: &str) -> CommandError {
    let (start, middle) = (b"NOGROUP No such key '", b"' or consumer group '");
    CommandError::join(&[start, key, middle, group, b"'", context.as_bytes()])
}

pub fn no_group(key: &[u8], group: &[u8]) -> CommandError {
    CommandError::join(&[
        b"NOGROUP No such consumer group '",
        group,
        b"' for key name '",
        key,
        b"'",
    ])
}

pub fn bad_subcommand(container: &str, name: &[u8]) -> CommandError {
    let start = b"ERR unknown subcommand or wrong number of arguments for '";
    CommandError::join(&[start, name, b"'. Try ", container.as_bytes(), b" HELP."])
}

/// What a stream that is made now starts with. In a replay, a later effect says if it is another.
#[inline]
pub fn first_retention(tx: &Tx) -> Retention {
    if is_replay(tx) { Retention::default() } else { tx.new_stream_retention }
}
