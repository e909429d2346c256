//! COMMAND: the table, in the shape that client libraries parse.

use super::command_docs::write_docs;
use crate::commands::{Args, CommandError, CommandResult, Keys, flags::*};
use crate::executor::table::{Handler, Listed, Row, table};
use crate::executor::{Session, State};
use crate::resp::{Reply, glob};

#[rustfmt::skip]
pub const COMMANDS: &[Row] = &[
    Row::new("command", Handler::State(info))
        .doc("", "Gives every command's arity, flags and key positions."),
    Row::new("command|count", Handler::State(count)).arity(2)
        .doc("", "Counts the commands."),
    Row::new("command|info", Handler::State(info)).arity(-2)
        .doc("[name...]", "Gives the arity, flags and key positions of these commands, or all."),
    Row::new("command|docs", Handler::State(docs)).arity(-2)
        .doc("[name...]", "Gives the summary and arguments of these commands, or all."),
    Row::new("command|list", Handler::State(list)).arity(-2)
        .doc("[FILTERBY (MODULE name|ACLCAT category|PATTERN pattern)]", "Lists the names of commands."),
    Row::new("command|getkeys", Handler::State(getkeys::<false>)).arity(-3)
        .doc("command [arg...]", "Picks the keys out of a command."),
    Row::new("command|getkeysandflags", Handler::State(getkeys::<true>)).arity(-3)
        .doc("command [arg...]", "Picks the keys out of a command, and says whether it may write them."),
];

/// `name` or `container|name`.
fn by_full_name(name: &[u8]) -> Option<&'static Listed> {
    let top = table().by_name(name.split(|&byte| byte == b'|').next()?)?;
    let is_it = |command: &&Listed| command.spec.name.as_bytes().eq_ignore_ascii_case(name);
    std::iter::once(top).chain(&top.subcommands).find(is_it)
}

fn named(args: Args<'_>) -> Vec<Option<&'static Listed>> {
    match args.get(2..) {
        None | Some([]) => table().commands().iter().map(Some).collect(),
        Some(names) => names.iter().map(|name| by_full_name(name)).collect(),
    }
}

fn count(_: &mut State, _: &mut Session, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.count(table().commands().len());
    Ok(())
}

fn info(_: &mut State, _: &mut Session, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let commands = named(args);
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

fn docs(_: &mut State, _: &mut Session, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let mut commands: Vec<_> = named(args).into_iter().flatten().collect();
    commands.sort_by_key(|command| command.id);
    commands.dedup_by_key(|command| command.id);
    write_docs(commands.into_iter(), reply);
    Ok(())
}

fn list(_: &mut State, _: &mut Session, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let is_filtered_by = |kind| args.len() == 5 && args.is(2, "FILTERBY") && args.is(3, kind);
    let is_wanted: &dyn Fn(&Listed) -> bool = if args.len() == 2 {
        &|_| true
    } else if is_filtered_by("PATTERN") {
        &|command| glob::matches_ignoring_case(args[4], command.spec.name.as_bytes())
    } else if is_filtered_by("ACLCAT") {
        &|command| categories(command).iter().any(|category| args.is(4, &category[1..]))
    } else if is_filtered_by("MODULE") {
        &|_| false
    } else {
        return Err(CommandError::SYNTAX);
    };
    let wanted = table().all().filter(|command| is_wanted(command));
    reply.bulks(wanted.map(|command| command.spec.name).collect::<Vec<_>>());
    Ok(())
}

fn getkeys<const WITH_FLAGS: bool>(
    _: &mut State,
    _: &mut Session,
    args: Args<'_>,
    reply: &mut Reply,
) -> CommandResult {
    let (args, fixed) = (Args(&args.0[2..]), CommandError::Fixed);
    let command = table().find(args).ok_or(fixed("ERR Invalid command specified"))?;
    if let Keys::None = command.spec.keys {
        return Err(fixed("ERR The command has no key arguments"));
    }
    if !command.spec.accepts(args.len()) {
        return Err(fixed("ERR Invalid number of arguments specified for command"));
    }
    let positions = command.spec.keys.positions(args);
    if positions.is_empty() && command.group != "scripting" {
        return Err(fixed("ERR Invalid arguments specified for command"));
    }
    reply.array(positions.len());
    for at in positions {
        if WITH_FLAGS {
            reply.array(2);
        }
        reply.bulk(args[at]);
        if WITH_FLAGS {
            write_words(key_flags(command), reply);
        }
    }
    Ok(())
}

fn categories(command: &Listed) -> Vec<&'static str> {
    const DANGEROUS: &[&str] =
        &["flushall", "flushdb", "swapdb", "keys", "sort", "sort_ro", "restore", "info", "role"];
    let (flags, name) = (command.spec.flags, command.spec.name);
    let is_script = command.group == "scripting";
    let family = match command.group {
        "generic" => "@keyspace",
        "string" => "@string",
        "bitmap" => "@bitmap",
        "hash" => "@hash",
        "list" => "@list",
        "set" => "@set",
        "sorted-set" => "@sortedset",
        "stream" => "@stream",
        "pubsub" => "@pubsub",
        "connection" => "@connection",
        "transactions" => "@transaction",
        "scripting" => "@scripting",
        _ => "",
    };
    let all = [
        ("@read", flags.has(READONLY) && !is_script),
        ("@write", flags.has(WRITE)),
        (family, !family.is_empty()),
        ("@admin", flags.has(ADMIN)),
        (if flags.has(FAST) { "@fast" } else { "@slow" }, true),
        ("@blocking", flags.has(BLOCKING)),
        ("@dangerous", flags.has(ADMIN) || DANGEROUS.contains(&name)),
    ];
    all.into_iter().filter_map(|(category, applies)| applies.then_some(category)).collect()
}

/// The table does not say what a command does to each key, so this is the most that it may do.
fn key_flags(command: &Listed) -> &'static [&'static str] {
    let flags = command.spec.flags;
    let may_write = flags.has(WRITE) || command.group == "scripting" && !flags.has(READONLY);
    if may_write { &["RW", "access", "update"] } else { &["RO", "access"] }
}

pub(super) fn write_words(words: &[&str], reply: &mut Reply) {
    reply.set(words.len());
    words.iter().for_each(|word| reply.status(word));
}

fn write_info(command: &Listed, reply: &mut Reply) {
    let spec = command.spec;
    let (fixed_keys, is_movable) = match spec.keys {
        Keys::None => (None, false),
        Keys::Range { first, last, step } => {
            (Some([first as i64, last as i64, step as i64]), false)
        }
        Keys::Counted { destination, .. } => (destination.then_some([1; 3]), true),
        Keys::Custom(_) => (spec.syntax.starts_with("key ").then_some([1; 3]), true),
    };
    reply.array(10);
    reply.bulk(spec.name);
    reply.int(spec.arity.into());
    let flags: Vec<_> = spec.flags.names().chain(is_movable.then_some("movablekeys")).collect();
    write_words(&flags, reply);
    fixed_keys.unwrap_or_default().into_iter().for_each(|position| reply.int(position));
    write_words(&categories(command), reply);
    write_words(&[], reply);

    reply.set(usize::from(fixed_keys.is_some()) + usize::from(is_movable));
    if let Some([first, last, step]) = fixed_keys {
        let last = if last < 0 { last } else { last - first };
        let range = [("lastkey", last), ("keystep", step), ("limit", 0)];
        write_key_spec(command, ("index", &[("index", first)]), ("range", &range), reply);
    }
    if let Keys::Counted { count_at, step, .. } = spec.keys {
        let begin = [("index", count_at as i64)];
        let counted = [("keynumidx", 0), ("firstkey", 1), ("keystep", step as i64)];
        write_key_spec(command, ("index", &begin), ("keynum", &counted), reply);
    } else if is_movable {
        write_key_spec(command, ("unknown", &[]), ("unknown", &[]), reply);
    }

    reply.array(command.subcommands.len());
    command.subcommands.iter().for_each(|subcommand| write_info(subcommand, reply));
}

/// One step of finding keys: its type and its parameters.
type Search<'a> = (&'a str, &'a [(&'a str, i64)]);

fn write_key_spec(command: &Listed, begin: Search<'_>, find: Search<'_>, reply: &mut Reply) {
    reply.map(3);
    reply.bulk("flags");
    write_words(key_flags(command), reply);
    for (step, (kind, parameters)) in [("begin_search", begin), ("find_keys", find)] {
        reply.bulk(step);
        reply.map(2);
        ["type", kind, "spec"].iter().for_each(|word| reply.bulk(word));
        reply.map(parameters.len());
        for &(name, value) in parameters {
            reply.bulk(name);
            reply.int(value);
        }
    }
}
