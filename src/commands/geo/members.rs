//! Geo commands that name their members.

use smallvec::SmallVec;

use super::grid::{geohash_text, point_of, score_of};
use super::sphere::{Point, distance};
use super::words::{parse_point, parse_unit, write_distance, write_point};
use crate::commands::{
    Access::*, Acl, Args, CommandError, CommandResult, DataCommand, Items, flags::*,
};
use crate::resp::Reply;
use crate::store::sorted_set::SortedSet;
use crate::store::{Collection, Tx};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("geoadd", geoadd).arity(-5).key(Update).items(Items::Last).flags(&[WRITE, DENY_OOM, QUICK]).acl(Acl::GEO)
        .doc("key [NX|XX] [CH] (longitude latitude member)...", "Adds members or moves them."),
    DataCommand::new("geopos", geopos).arity(-2).key(Read).items(Items::All).flags(&[READONLY, QUICK]).acl(Acl::GEO)
        .doc("key [member...]", "Gives the longitudes and latitudes of members."),
    DataCommand::new("geohash", geohash).arity(-2).key(Read).items(Items::All).flags(&[READONLY, QUICK]).acl(Acl::GEO)
        .doc("key [member...]", "Gives the standard geohashes of members."),
    DataCommand::new("geodist", geodist).arity(-4).key(Read).items(Items::All).flags(&[READONLY, QUICK]).acl(Acl::GEO)
        .doc("key member member [M|KM|FT|MI]", "Gives the distance between two members."),
];

fn geoadd(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let is_option = |&at: &usize| ["NX", "XX", "CH"].iter().any(|word| args.is(at, word));
    let first = 2 + (2..).take_while(is_option).count();
    let [only_new, only_existing, counts_changes] =
        ["NX", "XX", "CH"].map(|word| (2..first).any(|at| args.is(at, word)));
    let (triples @ [_, ..], []) = args[first..].as_chunks() else {
        return Err(CommandError::SYNTAX);
    };
    if only_new && only_existing {
        return Err(CommandError::SYNTAX);
    }
    let mut scores = SmallVec::<[f64; 16]>::new();
    for at in (first..args.len()).step_by(3) {
        scores.push(score_of(parse_point(args, at)?));
    }
    let mut changed = 0;
    let added = tx.edit_as::<SortedSet, _>("zadd", args[1], |set| {
        let before = set.len();
        set.expect_members(triples.len());
        for ([_, _, member], &score) in triples.iter().zip(&scores) {
            let is_refused =
                |old: Option<f64>| if old.is_some() { only_new } else { only_existing };
            changed += usize::from(set.update(member, |old| (!is_refused(old)).then_some(score)));
        }
        set.len() - before
    })?;
    reply.count(if counts_changes { changed } else { added });
    Ok(())
}

#[inline]
fn position(set: Option<&SortedSet>, member: &[u8]) -> Option<Point> {
    set?.score(member).map(point_of)
}

fn geopos(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let set = tx.get(args[1])?;
    reply.array(args.len() - 2);
    for member in &args[2..] {
        match position(set, member) {
            Some(point) => write_point(reply, point),
            None => reply.null_array(),
        }
    }
    Ok(())
}

fn geohash(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let set = tx.get(args[1])?;
    reply.array(args.len() - 2);
    args[2..].iter().for_each(|member| reply.bulk_or_null(position(set, member).map(geohash_text)));
    Ok(())
}

fn geodist(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let unit = match args.len() {
        4 => 1.0,
        5 => parse_unit(args, 4)?,
        _ => return Err(CommandError::SYNTAX),
    };
    let set = tx.get(args[1])?;
    match position(set, args[2]).zip(position(set, args[3])) {
        Some((from, to)) => write_distance(reply, distance(from, to) / unit),
        None => reply.null(),
    }
    Ok(())
}
