//! SLOWLOG.

use crate::commands::{Args, CommandError, CommandResult, flags::*};
use crate::executor::unit::{Handler, Row, Unit};
use crate::resp::Reply;
use crate::resp::number::parse_int;

#[rustfmt::skip]
pub const COMMANDS: &[Row] = &[
    Row::new("slowlog|get", Handler::Server(get)).arity(-2).flags(&[ADMIN, LOADING, STALE])
        .doc("[count]", "Lists the latest commands that took longer than slowlog-log-slower-than."),
    Row::new("slowlog|len", Handler::Server(len)).arity(2).flags(&[ADMIN, LOADING, STALE])
        .doc("", "Counts the slow log's entries."),
    Row::new("slowlog|reset", Handler::Server(reset)).arity(2).flags(&[ADMIN, LOADING, STALE])
        .doc("", "Empties the slow log."),
];

fn get(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let count = match args[2..] {
        [] => 10,
        [count] => match parse_int(count) {
            Some(count @ -1..) => usize::try_from(count).unwrap_or(usize::MAX),
            _ => {
                return Err(CommandError::Fixed("ERR count should be greater than or equal to -1"));
            }
        },
        _ => return Err(CommandError::arity("slowlog|get")),
    };
    let entries = unit.state.slowlog.newest_first.iter().take(count);
    let rules = unit.session.login.rules();
    reply.array(entries.len());
    for entry in entries {
        reply.array(6);
        reply.int(entry.id);
        reply.int(entry.unix_seconds as i64);
        reply.int(entry.micros as i64);
        let args = Vec::from_iter(entry.args.iter().map(Vec::as_slice));
        let spec = unit.table.find(Args(&args)).map(|command| &command.spec);
        let is_shown = if entry.is_whole {
            spec.is_some_and(|spec| rules.may_see(spec, Args(&args), entry.has_failed))
        } else {
            rules.may_see_part(spec)
        };
        reply.bulks(if is_shown { args } else { vec![args[0], b"(redacted)"] });
        reply.bulk(&entry.address);
        reply.bulk(&entry.client_name);
    }
    Ok(())
}

fn len(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.count(unit.state.slowlog.newest_first.len());
    Ok(())
}

fn reset(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    unit.state.slowlog.newest_first.clear();
    reply.ok();
    Ok(())
}
