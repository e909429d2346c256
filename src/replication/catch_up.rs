//! Catching up from the primary's log, for a member of a group that cannot resume from the backlog.
//!
//! The member lists the streams that it has followed. The primary finds the last offset that their
//! data has in common, and sends every unit that it has logged since. A log holds a unit's effects
//! and not the stream's own bytes, so each unit comes with the offset at which it ends.

use super::upstream::LinkError;
use crate::commands::Args;
use crate::commit::UnitEnd;
use crate::durability::history::FollowedStream;
use crate::resp::number::format_int;
use crate::resp::{Parsed, RequestLimits, RequestParser, write_request};

const MAX_LISTED_STREAMS: usize = 64;

/// One stream id always stands for the same bytes. So two servers that have both followed it have
/// the same data up to where the first of them left it.
pub fn last_common_offset(ours: &[FollowedStream], theirs: &[FollowedStream]) -> Option<u64> {
    let pairs = ours.iter().flat_map(|own| theirs.iter().map(move |other| (own, other)));
    pairs.filter(|(own, other)| own.0 == other.0).map(|(own, other)| own.1.min(other.1)).max()
}

/// As `REPLCONF GROUP-STREAMS` takes them.
pub fn list_streams(streams: &[FollowedStream]) -> String {
    streams.iter().map(|(id, until)| format!("{id}:{until}")).collect::<Vec<_>>().join(",")
}

pub fn parse_streams(list: &[u8]) -> Option<Vec<FollowedStream>> {
    let parse = |item: &str| {
        let (id, until) = item.split_once(':').filter(|(id, _)| id.len() == 40)?;
        Some((id.into(), until.parse().ok()?))
    };
    str::from_utf8(list).ok()?.split(',').take(MAX_LISTED_STREAMS).map(parse).collect()
}

/// A unit on its way from the primary's log to a member.
pub struct LoggedUnit<'a> {
    pub end: UnitEnd,
    /// Empty in the last one, which says where the stream itself goes on.
    pub effects: &'a [u8],
}

impl<'a> LoggedUnit<'a> {
    pub fn is_last(&self) -> bool {
        self.effects.is_empty()
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let [offset, db] = [self.end.offset as i64, self.end.db as i64].map(format_int);
        write_request(out, &[&offset[..], &db[..], self.effects]);
    }

    /// Takes the first unit off `input`, if it has arrived whole.
    pub fn take(input: &mut &'a [u8]) -> Result<Option<Self>, LinkError> {
        let mut args = Vec::with_capacity(3);
        let parsed = RequestParser::default().parse(input, RequestLimits::NONE, &mut args);
        let number = |at| u64::try_from(Args(&args).int(at).ok()?).ok();
        match parsed {
            Ok(Parsed::Incomplete) => Ok(None),
            Ok(Parsed::Request(len))
                if args.len() == 3
                    && let (Some(offset), Some(db)) = (number(0), number(1)) =>
            {
                *input = &input[len..];
                Ok(Some(Self { end: UnitEnd { offset, db: db as usize }, effects: args[2] }))
            }
            _ => Err(LinkError::Broken("a unit from its log is malformed".into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_servers_part_where_the_first_of_them_left_the_last_stream_that_they_share() {
        let streams = |list: &[(&str, u64)]| {
            let named: Vec<_> = list.iter().map(|(id, until)| (id.repeat(40), *until)).collect();
            parse_streams(list_streams(&named).as_bytes()).unwrap()
        };
        let primary = streams(&[("a", 100), ("b", 150), ("d", 400)]);
        let common = |member| last_common_offset(&primary, &streams(member));
        assert_eq!(common(&[("a", 80)]), Some(80));
        assert_eq!(common(&[("a", 100), ("b", 170)]), Some(150));
        assert_eq!(common(&[("a", 120), ("c", 900)]), Some(100));
        assert_eq!(common(&[("c", 900)]), None);
    }
}
