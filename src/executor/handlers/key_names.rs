//! KEYS, SCAN and RANDOMKEY, which give only the names that the user may read.

use crate::clients::users::Rules;
use crate::commands::scan::{self, Scan};
use crate::commands::{Acl, Args, CommandResult, flags::*};
use crate::executor::unit::{Handler, Row, Unit};
use crate::resp::{Reply, glob};
use crate::store::{Entry, Tx};

#[rustfmt::skip]
pub const COMMANDS: &[Row] = &[
    Row::new("keys", Handler::Server(keys)).arity(2).flags(&[READONLY, UNORDERED]).acl(Acl::KEYSPACE).acl(Acl::DANGEROUS)
        .doc("pattern", "Lists all keys that match."),
    Row::new("scan", Handler::Server(scan)).arity(-2).flags(&[READONLY]).acl(Acl::KEYSPACE)
        .doc("cursor [MATCH pattern] [COUNT count] [TYPE type]", "Lists keys a page at a time."),
    Row::new("randomkey", Handler::Server(randomkey)).arity(1).flags(&[READONLY]).acl(Acl::KEYSPACE)
        .doc("", "Picks a key."),
];

/// The data, and the user's rules if they hide any key.
#[inline]
fn data_and_rules<'a>(unit: &'a mut Unit<'_>) -> (&'a Tx, Option<&'a Rules>) {
    let login = &mut unit.session.login;
    let is_checked = !login.user().is_unrestricted() && !unit.origin.is_replay();
    (&unit.state.data.tx, is_checked.then(|| login.rules()).filter(|it| !it.may_read_all()))
}

fn keys(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (tx, rules) = data_and_rules(unit);
    let matching = tx.entries().map(Entry::key).filter(|key| glob::matches(args[1], key));
    reply.bulks(readable(matching.collect(), rules));
    Ok(())
}

fn scan(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (cursor, mut kind) = (scan::cursor(args, 1)?, None);
    let scan = Scan::parse(args.options(2), |word, options| match word {
        b"TYPE" => options.value().map(|name| kind = Some(name)),
        word => scan::refuse(word),
    })?;
    let (tx, rules) = data_and_rules(unit);
    let mut page = Vec::with_capacity(scan.count.min(1024));
    let next = tx.scan(cursor, scan.count, |entry| {
        let is_kind =
            |name: &[u8]| name.eq_ignore_ascii_case(entry.value().kind().name().as_bytes());
        if kind.is_none_or(is_kind) && scan.matches(entry.key()) {
            page.push(entry.key());
        }
    });
    scan::begin_page(reply, next);
    reply.bulks(readable(page, rules));
    Ok(())
}

fn readable<'a>(mut keys: Vec<&'a [u8]>, rules: Option<&Rules>) -> Vec<&'a [u8]> {
    if let Some(rules) = rules {
        keys.retain(|key| rules.may_read(key));
    }
    keys
}

fn randomkey(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    let entry = match data_and_rules(unit) {
        (tx, None) => tx.random_entry(),
        (tx, Some(rules)) => tx.random_entry_among(|key| rules.may_read(key)),
    };
    reply.bulk_or_null(entry.map(Entry::key));
    Ok(())
}
