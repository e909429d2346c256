//! DUMP and RESTORE, of a key's value or of all functions, in the RDB format.

use super::functions::{flush_libraries, load_library};
use crate::executor::unit::{Handler, Row, Unit};

use crate::commands::{Access::*, Acl, Args, CommandError, CommandResult, flags::*};
use crate::durability::rdb::payload::{self, Payload};
use crate::durability::rdb::{Fault, Version, exported_source};
use crate::resp::Reply;
use crate::resp::number::format_int;
use crate::script::Vm;
use crate::store::hash::Hash;
use crate::store::{Tx, Usage, Variant};

#[rustfmt::skip]
pub const COMMANDS: &[Row] = &[
    Row::new("dump", Handler::Data(dump)).arity(2).key(Read).flags(&[READONLY]).acl(Acl::KEYSPACE)
        .doc("key", "Gives a key's value in the form that RESTORE takes."),
    Row::new("restore", Handler::Data(restore)).arity(-4).key(Overwrite).flags(&[WRITE, DENY_OOM]).acl(Acl::KEYSPACE).acl(Acl::DANGEROUS)
        .doc("key ttl serialized-value [REPLACE] [ABSTTL] [(IDLETIME seconds)|(FREQ count)]", "Makes a key from what DUMP gave."),
];

#[rustfmt::skip]
pub const FUNCTION_COMMANDS: &[Row] = &[
    Row::new("function|dump", Handler::Server(dump_functions)).arity(2).flags(&[NO_SCRIPT]).acl(Acl::SCRIPTING)
        .doc("", "Gives all libraries in the form that FUNCTION RESTORE takes."),
    Row::new("function|restore", Handler::Server(restore_functions)).arity(-3).flags(&[WRITE, DENY_OOM, NO_SCRIPT]).acl(Acl::SCRIPTING)
        .doc("serialized-value [FLUSH|APPEND|REPLACE]", "Stores the libraries that FUNCTION DUMP gave: all of them, or none."),
];

fn open(bytes: &[u8]) -> CommandResult<Payload<'_>> {
    Payload::open(bytes)
        .ok_or(CommandError::Fixed("ERR DUMP payload version or checksum are wrong"))
}

fn refusal(fault: Fault) -> CommandError {
    match fault {
        Fault::Unsupported(reason) => CommandError::new(format!("ERR Bad data format: {reason}")),
        _ => CommandError::Fixed("ERR Bad data format"),
    }
}

fn dump(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.bulk_or_null(tx.entry(args[1]).map(|entry| payload::of_value(entry.value())));
    Ok(())
}

fn restore(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (mut options, mut replace, mut is_absolute) = (args.options(4), false, false);
    let mut usage = None;
    while let Some(word) = options.keyword() {
        match &word[..] {
            b"REPLACE" => replace = true,
            b"ABSTTL" => is_absolute = true,
            b"IDLETIME" if !matches!(usage, Some(Usage::Frequency(_))) => {
                const INVALID: CommandError =
                    CommandError::Fixed("ERR Invalid IDLETIME value, must be >= 0");
                usage = Some(Usage::IdleSeconds(options.int()?.try_into().map_err(|_| INVALID)?));
            }
            b"FREQ" if !matches!(usage, Some(Usage::IdleSeconds(_))) => {
                const INVALID: CommandError =
                    CommandError::Fixed("ERR Invalid FREQ value, must be >= 0 and <= 255");
                usage = Some(Usage::Frequency(options.int()?.try_into().map_err(|_| INVALID)?));
            }
            _ => return Err(CommandError::SYNTAX),
        }
    }
    let key = args[1];
    if !replace && tx.peek(key).is_some() {
        return Err(CommandError::Fixed("BUSYKEY Target key name already exists."));
    }
    let expiry = match args.int(2)? {
        ..0 => return Err(CommandError::Fixed("ERR Invalid TTL value, must be >= 0")),
        0 => None,
        time if is_absolute => Some(time),
        // As in Redis, a sum that overflows is a time in the past.
        life => Some(life.wrapping_add(tx.now())),
    };
    let value = open(args[3])?.value(tx.max_string_len).map_err(refusal)?;
    if expiry.is_some_and(|time| tx.is_past(time)) {
        tx.delete(key);
    } else {
        let (db, kind) = (tx.selected(), value.as_ref().kind());
        let old = tx.put(db, key, value, expiry, |value, effects| {
            // The client's payload may be of a version that a replica does not read.
            let (payload, time) = (
                payload::in_version(value.as_ref(), Version::Eleven),
                format_int(expiry.unwrap_or(0)),
            );
            let command = [b"RESTORE", key, &time, &payload, b"REPLACE", b"ABSTTL"];
            let option = usage.map(|usage| match usage {
                Usage::IdleSeconds(seconds) => (&b"IDLETIME"[..], format_int(seconds as i64)),
                Usage::Frequency(frequency) => (&b"FREQ"[..], format_int(frequency.into())),
            });
            match option {
                Some((name, number)) => effects.command(&[&command[..], &[name, &number]].concat()),
                None => effects.command(&command),
            }
            Hash::of(value.as_ref()).into_iter().for_each(|it| it.describe_expiry(key, effects));
        });
        tx.notify_arrival(db, "restore", key, old, kind);
        tx.set_usage(tx.selected(), key, usage.filter(|usage| tx.tracks(*usage)));
    }
    reply.ok();
    Ok(())
}

fn dump_functions(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.bulk(payload::of_functions(
        unit.state.data.catalog.libraries().map(|library| exported_source(library)),
    ));
    Ok(())
}

fn restore_functions(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let changes_before = unit.state.data.tx.dirty_count();
    if args.len() > 4 {
        let lead = b"ERR unknown subcommand or wrong number of arguments for '";
        return Err(CommandError::join(&[lead, args[1], b"'. Try FUNCTION HELP."]));
    }
    let (flushes, replaces) = (args.is(3, "FLUSH"), args.is(3, "REPLACE"));
    if args.len() == 4 && !(flushes || replaces || args.is(3, "APPEND")) {
        return Err(CommandError::Fixed(
            "ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.",
        ));
    }
    let sources = open(args[2])?.functions(unit.state.data.tx.max_string_len).map_err(refusal)?;
    if flushes {
        flush_libraries(unit.state);
        unit.state.data.tx.add_effect(&[b"FUNCTION", b"FLUSH"]);
    }
    if replaces {
        // All of these go first, since a function may have moved from one of them to another.
        for name in sources.iter().filter_map(|source| Vm::library_name(source).ok()) {
            if unit.state.data.catalog.delete_library(name.as_bytes()) {
                unit.state.data.tx.add_effect(&[b"FUNCTION", b"DELETE", name.as_bytes()]);
            }
        }
    }
    for source in &sources {
        load_library(unit, source, false)?;
    }
    unit.state.data.tx.recount_changes(changes_before, 1);
    reply.ok();
    Ok(())
}
