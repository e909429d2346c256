//! The arguments that LMPOP, ZMPOP and their blocking forms share.

use std::ops::Range;

use super::{Args, CommandError, CommandResult};

/// Reads `numkeys key... END [COUNT count]` from `at` on, where END is one of `ends`.
/// Gives the positions of the keys, what END stands for, and the count.
pub fn parse<E: Copy>(
    args: Args<'_>,
    at: usize,
    ends: [(&str, E); 2],
) -> CommandResult<(Range<usize>, E, usize)> {
    const BAD_KEYS: CommandError = CommandError::Fixed("ERR numkeys should be greater than 0");
    const BAD_COUNT: CommandError = CommandError::Fixed("ERR count should be greater than 0");
    let keys = at + 1..at + 1 + args.at_least(at, 1, BAD_KEYS)?;
    let end = ends.into_iter().find(|(word, _)| args.is(keys.end, word));
    let (_, end) = end.ok_or(CommandError::SYNTAX)?;
    let (mut options, mut count) = (args.options(keys.end + 1), None);
    while let Some(word) = options.keyword() {
        match (&word[..], count) {
            (b"COUNT", None) => count = Some(args.at_least(options.position()?, 1, BAD_COUNT)?),
            _ => return Err(CommandError::SYNTAX),
        }
    }
    Ok((keys, end, count.unwrap_or(1)))
}
