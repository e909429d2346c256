//! COMMAND: the table, in the shape that client libraries parse.

use super::command_docs::{write_docs, write_words};
use crate::commands::{
    Access, Acl, Args, ChannelKind, Channels, CommandError, CommandResult, Keys, Search, Spec,
    flags::*,
};
use crate::executor::unit::{CommandEntry, Handler, Row, Table, Unit};
use crate::resp::{Reply, glob};

#[rustfmt::skip]
pub const COMMANDS: &[Row] = &[
    Row::new("command", Handler::Server(info)).flags(&[LOADING, STALE]).acl(Acl::CONNECTION)
        .doc("", "Gives every command's arity, flags and key positions."),
    Row::new("command|count", Handler::Server(count)).arity(2).flags(&[LOADING, STALE]).acl(Acl::CONNECTION)
        .doc("", "Counts the commands."),
    Row::new("command|info", Handler::Server(info)).arity(-2).flags(&[LOADING, STALE]).acl(Acl::CONNECTION)
        .doc("[name...]", "Gives the arity, flags and key positions of these commands, or all."),
    Row::new("command|docs", Handler::Server(docs)).arity(-2).flags(&[LOADING, STALE]).acl(Acl::CONNECTION)
        .doc("[name...]", "Gives the summary and arguments of these commands, or all."),
    Row::new("command|list", Handler::Server(list)).arity(-2).flags(&[LOADING, STALE]).acl(Acl::CONNECTION)
        .doc("[FILTERBY (MODULE name|ACLCAT category|PATTERN pattern)]", "Lists the names of commands."),
    Row::new("command|getkeys", Handler::Server(getkeys::<false>)).arity(-3).flags(&[LOADING, STALE, HOLDS_PASSWORD]).acl(Acl::CONNECTION)
        .doc("command [arg...]", "Picks the keys out of a command."),
    Row::new("command|getkeysandflags", Handler::Server(getkeys::<true>)).arity(-3).flags(&[LOADING, STALE, HOLDS_PASSWORD]).acl(Acl::CONNECTION)
        .doc("command [arg...]", "Picks the keys out of a command, and says what it does to each."),
];

/// `name` or `container|name`.
fn by_full_name(table: &'static Table, name: &[u8]) -> Option<&'static CommandEntry> {
    let mut words = name.splitn(2, |&byte| byte == b'|');
    let top = table.by_name(words.next()?)?;
    let Some(sub) = words.next() else { return Some(top) };
    top.subcommands.iter().find(|command| command.own_name().as_bytes().eq_ignore_ascii_case(sub))
}

fn named(table: &'static Table, args: Args<'_>) -> Vec<Option<&'static CommandEntry>> {
    match args.get(2..) {
        None | Some([]) => table.callable().map(Some).collect(),
        Some(names) => names.iter().map(|name| by_full_name(table, name)).collect(),
    }
}

fn count(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.count(unit.table.callable().count());
    Ok(())
}

fn info(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let commands = named(unit.table, args);
    reply.array(commands.len());
    for command in commands {
        match command {
            _ if reply.overflowed() => break,
            Some(command) => write_info(command, reply),
            None => reply.null(),
        }
    }
    Ok(())
}

fn docs(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let mut commands: Vec<_> = named(unit.table, args).into_iter().flatten().collect();
    commands.sort_by_key(|command| command.id);
    commands.dedup_by_key(|command| command.id);
    write_docs(commands.into_iter(), reply);
    Ok(())
}

fn list(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let is_filtered_by = |kind| args.len() == 5 && args.is(2, "FILTERBY") && args.is(3, kind);
    let is_wanted: &dyn Fn(&CommandEntry) -> bool = if args.len() == 2 {
        &|_| true
    } else if is_filtered_by("PATTERN") {
        &|command| glob::matches_ignoring_case(args[4], command.spec.name.as_bytes())
    } else if is_filtered_by("ACLCAT") {
        &|command| command.spec.categories().names().any(|category| args.is(4, &category))
    } else if is_filtered_by("MODULE") {
        &|_| false
    } else {
        return Err(CommandError::SYNTAX);
    };
    let wanted = unit.table.all().filter(|command| is_wanted(command));
    reply.bulks(wanted.map(|command| command.spec.name).collect::<Vec<_>>());
    Ok(())
}

fn getkeys<const WITH_FLAGS: bool>(
    unit: &mut Unit<'_>,
    args: Args<'_>,
    reply: &mut Reply,
) -> CommandResult {
    let (args, fixed) = (Args(&args.0[2..]), CommandError::Fixed);
    let command = unit.table.find(args).ok_or(fixed("ERR Invalid command specified"))?;
    if let Keys::None = command.spec.keys {
        return Err(fixed("ERR The command has no key arguments"));
    }
    if !command.spec.accepts(args.len()) {
        return Err(fixed("ERR Invalid number of arguments specified for command"));
    }
    let keys: Vec<_> = command.spec.keys_with_access(args).collect();
    if keys.is_empty() && !command.spec.flags.contains(NO_MANDATORY_KEYS) {
        return Err(fixed("ERR Invalid arguments specified for command"));
    }
    reply.array(keys.len());
    for (at, access) in keys {
        if WITH_FLAGS {
            reply.array(2);
        }
        reply.bulk(args[at]);
        if WITH_FLAGS {
            write_words(access.names(), reply);
        }
    }
    Ok(())
}

/// Each key spec's flags and search.
fn key_specs(spec: &Spec) -> Vec<(Vec<&'static str>, Search)> {
    // Shard channels are listed as keys, since a cluster client routes by them.
    if let Some((Keys::Range { first, last, step }, ChannelKind::Shard)) =
        spec.channels.map(Channels::arguments)
    {
        return vec![(vec!["not_key"], Search::Range { from: first, last: last.min(0), step })];
    }
    let variable = spec.access_by.map(|_| "variable_flags");
    let flags = |access: Access| access.names().iter().copied().chain(variable).collect();
    spec.key_specs().into_iter().map(|keys| (flags(keys.access), keys.search)).collect()
}

/// The first key, last key and step, which clients older than key specs go by.
fn fixed_positions(searches: impl Iterator<Item = Search>) -> [i64; 3] {
    let ranges = searches.filter_map(|search| match search {
        Search::Range { from, last, step } => {
            let last = if last < 0 { last } else { from as isize + last };
            Some([from as i64, last as i64, step as i64])
        }
        _ => None,
    });
    ranges.reduce(|[first, ..], [_, last, step]| [first, last, step]).unwrap_or_default()
}

fn write_info(command: &CommandEntry, reply: &mut Reply) {
    let (spec, key_specs) = (&command.spec, key_specs(&command.spec));
    reply.array(10);
    reply.bulk(spec.name);
    reply.int(spec.arity.into());
    write_words(&Vec::from_iter(spec.flags.names()), reply);
    for position in fixed_positions(key_specs.iter().map(|(_, search)| *search)) {
        reply.int(position);
    }
    write_words(&Vec::from_iter(spec.categories().names().map(|name| format!("@{name}"))), reply);
    // The tips, which tell cluster clients how to merge the replies of several shards.
    reply.set(0);

    reply.set(key_specs.len());
    key_specs.iter().for_each(|(flags, search)| write_key_spec(flags, *search, reply));

    match command.subcommands.len() {
        0 => reply.set(0),
        count => reply.array(count),
    }
    command.subcommands.iter().for_each(|subcommand| write_info(subcommand, reply));
}

fn write_key_spec(flags: &[&str], search: Search, reply: &mut Reply) {
    reply.map(3);
    reply.bulk("flags");
    write_words(flags, reply);

    reply.bulk("begin_search");
    match search {
        Search::Range { from: at, .. } | Search::Counted { count_at: at, .. } => {
            write_step("index", None, &[("index", at as i64)], reply);
        }
        Search::After { keyword, from } | Search::HalfAfter { keyword, from } => {
            write_step("keyword", Some(keyword), &[("startfrom", from as i64)], reply);
        }
        Search::Unknown => write_step("unknown", None, &[], reply),
    }

    reply.bulk("find_keys");
    let range = |last, step, limit| [("lastkey", last), ("keystep", step), ("limit", limit)];
    match search {
        Search::Range { last, step, .. } => {
            write_step("range", None, &range(last as i64, step as i64, 0), reply)
        }
        Search::After { .. } => write_step("range", None, &range(0, 1, 0), reply),
        Search::HalfAfter { .. } => write_step("range", None, &range(-1, 1, 2), reply),
        Search::Counted { step, .. } => {
            let counted = [("keynumidx", 0), ("firstkey", 1), ("keystep", step as i64)];
            write_step("keynum", None, &counted, reply);
        }
        Search::Unknown => write_step("unknown", None, &[], reply),
    }
}

/// One step of finding keys: its type and its parameters.
fn write_step(kind: &str, keyword: Option<&str>, numbers: &[(&str, i64)], reply: &mut Reply) {
    reply.map(2);
    ["type", kind, "spec"].iter().for_each(|word| reply.bulk(word));
    reply.map(usize::from(keyword.is_some()) + numbers.len());
    keyword.iter().flat_map(|&keyword| ["keyword", keyword]).for_each(|word| reply.bulk(word));
    for &(name, value) in numbers {
        reply.bulk(name);
        reply.int(value);
    }
}
