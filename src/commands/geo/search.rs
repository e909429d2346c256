//! Geo commands that find the members within an area.

use super::area::Area;
use super::grid::point_of;
use super::partial_sort::sort_first;
use super::query::Form::{self, Radius, RadiusByMember, Search};
use super::query::Query;
use super::words::{write_distance, write_point};
use crate::commands::key_specs::{self, CustomKeys, KeySpec};
use crate::commands::keys::store_computed_with;
use crate::commands::sorted_sets::combine::describe_members;
use crate::commands::{Access::*, Acl, Args, CommandResult, DataCommand, Keys, flags::*};
use crate::resp::Reply;
use crate::store::sorted_set::{Direction, SortedSet};
use crate::store::{Collection, Tx};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("geosearch", |tx, args, reply| search(tx, args, reply, Search, false)).arity(-7).key(Read).flags(&[READONLY]).acl(Acl::GEO)
        .doc("key (FROMMEMBER member|FROMLONLAT longitude latitude) (BYRADIUS radius|BYBOX width height) (M|KM|FT|MI) [ASC|DESC] [COUNT count [ANY]] [WITHCOORD] [WITHDIST] [WITHHASH]", "Lists the members within a circle or a box."),
    DataCommand::new("geosearchstore", |tx, args, reply| search(tx, args, reply, Search, true)).arity(-8).keys(Keys::FIRST_TWO, &[Overwrite, Read]).flags(&[WRITE, DENY_OOM]).acl(Acl::GEO)
        .doc("destination source (FROMMEMBER member|FROMLONLAT longitude latitude) (BYRADIUS radius|BYBOX width height) (M|KM|FT|MI) [ASC|DESC] [COUNT count [ANY]] [STOREDIST]", "Stores the members within a circle or a box."),
    DataCommand::new("georadius", |tx, args, reply| search(tx, args, reply, Radius, true)).arity(-6).keys(Keys::Custom(&keys_with_options_from::<6>()), &[Read, Overwrite]).flags(&[WRITE, DENY_OOM]).acl(Acl::GEO)
        .doc("key longitude latitude radius (M|KM|FT|MI) [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] [ASC|DESC] [STORE destination|STOREDIST destination]", "Lists or stores the members around a position."),
    DataCommand::new("georadius_ro", |tx, args, reply| search(tx, args, reply, Radius, false)).arity(-6).key(Read).flags(&[READONLY]).acl(Acl::GEO)
        .doc("key longitude latitude radius (M|KM|FT|MI) [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] [ASC|DESC]", "Lists the members around a position."),
    DataCommand::new("georadiusbymember", |tx, args, reply| search(tx, args, reply, RadiusByMember, true)).arity(-5).keys(Keys::Custom(&keys_with_options_from::<5>()), &[Read, Overwrite]).flags(&[WRITE, DENY_OOM]).acl(Acl::GEO)
        .doc("key member radius (M|KM|FT|MI) [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] [ASC|DESC] [STORE destination|STOREDIST destination]", "Lists or stores the members around a member."),
    DataCommand::new("georadiusbymember_ro", |tx, args, reply| search(tx, args, reply, RadiusByMember, false)).arity(-5).key(Read).flags(&[READONLY]).acl(Acl::GEO)
        .doc("key member radius (M|KM|FT|MI) [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count [ANY]] [ASC|DESC]", "Lists the members around a member."),
];

const fn keys_with_options_from<const FROM: usize>() -> CustomKeys {
    use key_specs::Search::{After, Range};
    CustomKeys {
        // Redis gives only the first key of a repeated option, though it writes the last. All count
        // here, so that none escapes a user's key patterns.
        find: |args| {
            let after = |word| (FROM + 1..args.len()).filter(move |at| args.is(at - 1, word));
            [1].into_iter().chain(after("STORE")).chain(after("STOREDIST")).collect()
        },
        specs: const {
            &[
                KeySpec { access: Read, search: Range { from: 1, last: 0, step: 1 } },
                KeySpec { access: Overwrite, search: After { keyword: "STORE", from: FROM } },
                KeySpec { access: Overwrite, search: After { keyword: "STOREDIST", from: FROM } },
            ]
        },
    }
}

struct Found<'a> {
    member: &'a [u8],
    score: f64,
    metres: f64,
}

fn search(
    tx: &mut Tx,
    args: Args<'_>,
    reply: &mut Reply,
    form: Form,
    may_store: bool,
) -> CommandResult {
    let set = tx.get::<SortedSet>(args[if form == Search && may_store { 2 } else { 1 }])?;
    let query = Query::parse(args, form, may_store, set)?;
    let (found, unit) = match set.zip(query.area()) {
        Some((set, (area, unit))) => (find(set, &area, &query), unit),
        None => (Vec::new(), 1.0),
    };
    let Some(destination) = query.destination else {
        write_found(reply, &found, &query, unit);
        return Ok(());
    };
    reply.count(found.len());
    let score =
        |found: &Found| if query.stores_distance { found.metres / unit } else { found.score };
    let stored = (!found.is_empty())
        .then(|| SortedSet::from_iter(found.iter().map(|it| (it.member, score(it)))).into());
    let event = if form == Search { "geosearchstore" } else { "georadiusstore" };
    let (before, count) = (tx.dirty_count(), found.len());
    // The effect names the members, since another machine's trigonometry may round differently.
    store_computed_with(tx, event, destination, stored, &[], |stored, effects| {
        describe_members(destination, stored, effects);
    });
    if count > 0 {
        tx.recount_changes(before, count);
    }
    Ok(())
}

fn find<'a>(set: &'a SortedSet, area: &Area, query: &Query<'_>) -> Vec<Found<'a>> {
    let count = query.count.unwrap_or(usize::MAX);
    let enough = if query.takes_any { count } else { usize::MAX };
    let mut found = Vec::new();
    'cells: for scores in area.cells().into_iter().map(|cell| cell.scores()) {
        let first = set.count_scores(|score| score < scores.start);
        let items = set.range(first..set.len(), Direction::Ascending);
        for (member, score) in items.take_while(|&(_, score)| score < scores.end) {
            if let Some(metres) = area.distance_to(point_of(score)) {
                found.push(Found { member, score, metres });
                if found.len() == enough {
                    break 'cells;
                }
            }
        }
    }
    // A count without ANY asks for the nearest.
    let nearest_first = (query.count.is_some() && !query.takes_any).then_some(Direction::Ascending);
    if let Some(order) = query.order.or(nearest_first) {
        let sign = if order == Direction::Ascending { 1.0 } else { -1.0 };
        let key = |found: &Found| sign * found.metres;
        if count < found.len() {
            sort_first(&mut found, count, key);
            found.truncate(count);
        } else {
            found.sort_by(|a, b| key(a).total_cmp(&key(b)));
        }
    }
    found
}

fn write_found(reply: &mut Reply, found: &[Found<'_>], query: &Query<'_>, unit: f64) {
    let extras = query.extras();
    reply.array(found.len());
    for &Found { member, score, metres } in found {
        if extras > 0 {
            reply.array(1 + extras);
        }
        reply.bulk(member);
        if query.with_distance {
            write_distance(reply, metres / unit);
        }
        if query.with_hash {
            reply.int(score as i64);
        }
        if query.with_point {
            write_point(reply, point_of(score));
        }
    }
}
