//! ACL.

use std::path::Path;

use crate::clients::Client;
use crate::clients::users::{CATEGORIES, DEFAULT_USER, Revoked, Selector, Users, category};
use crate::commands::{Args, CommandError, CommandResult, Flags, flags::*};
use crate::executor::permissions::Denied;
use crate::executor::unit::{Handler, Row, Unit};
use crate::resp::Reply;

const ANYONE: &[Flags] = &[NO_SCRIPT, LOADING, STALE, SHOWS_NO_DATA];
const OPERATOR: &[Flags] = &[ADMIN, NO_SCRIPT, LOADING, STALE, SHOWS_NO_DATA];

#[rustfmt::skip]
pub const COMMANDS: &[Row] = &[
    Row::new("acl|whoami", Handler::Server(whoami)).arity(2).flags(ANYONE)
        .doc("", "Gives the connection's user."),
    Row::new("acl|users", Handler::Server(list_names)).arity(2).flags(OPERATOR)
        .doc("", "Lists the names of the users."),
    Row::new("acl|list", Handler::Server(list)).arity(2).flags(OPERATOR)
        .doc("", "Lists the users with their rules, as lines of an ACL file."),
    Row::new("acl|getuser", Handler::Server(getuser)).arity(3).flags(OPERATOR)
        .doc("username", "Describes a user."),
    Row::new("acl|setuser", Handler::Server(setuser)).arity(-3).flags(OPERATOR).flags(&[HOLDS_PASSWORD, AUDITED, NAMES_USER_DATA, TAKES_ACL_RULES])
        .doc("username [rule...]", "Creates a user or changes it, by all of the rules or none."),
    Row::new("acl|deluser", Handler::Server(deluser)).arity(-3).flags(OPERATOR).flags(&[AUDITED, NAMES_USER_DATA])
        .doc("username...", "Deletes users and closes their connections."),
    Row::new("acl|dryrun", Handler::Server(dryrun)).arity(-4).flags(OPERATOR).flags(&[HOLDS_PASSWORD])
        .doc("username command [arg...]", "Says whether a user may run a command, without running it."),
    Row::new("acl|cat", Handler::Server(cat)).arity(-2).flags(ANYONE)
        .doc("[category]", "Lists the categories, or the commands in one."),
    Row::new("acl|genpass", Handler::Data(|_, args, reply| genpass(args, reply))).arity(-2).flags(ANYONE)
        .doc("[bits]", "Makes a random password, of 256 bits by default."),
    Row::new("acl|log", Handler::Server(log)).arity(-2).flags(OPERATOR)
        .doc("[count|RESET]", "Lists the latest refused commands and logins, or forgets them."),
    Row::new("acl|load", Handler::Server(load)).arity(2).flags(OPERATOR).flags(&[AUDITED])
        .doc("", "Replaces the users with those of the ACL file."),
    Row::new("acl|save", Handler::Server(save)).arity(2).flags(OPERATOR).flags(&[AUDITED])
        .doc("", "Writes the users to the ACL file."),
];

fn users<'a>(unit: &'a Unit<'_>) -> &'a Users {
    &unit.state.shared.clients.users
}

/// The argument after the subcommand, where there may be one at most.
fn optional_arg<'a>(args: Args<'a>) -> CommandResult<Option<&'a [u8]>> {
    if args.len() > 3 {
        let lead = b"ERR unknown subcommand or wrong number of arguments for '";
        return Err(CommandError::join(&[lead, args[1], b"'. Try ACL HELP."]));
    }
    Ok(args.0.get(2).copied())
}

fn whoami(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.bulk(&unit.session.login.user().name);
    Ok(())
}

fn list_names(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.bulks(users(unit).all().iter().map(|user| &user.name));
    Ok(())
}

fn list(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.bulks(users(unit).all().iter().map(|user| user.describe()));
    Ok(())
}

fn getuser(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let Some(rules) = users(unit).get(args[2]).map(|user| user.rules()) else {
        reply.null();
        return Ok(());
    };
    let (flags, (root, others)) = (rules.flags(), rules.selectors());
    reply.map(6);
    reply.bulk("flags");
    reply.set(flags.len());
    flags.iter().for_each(|flag| reply.bulk(flag));
    reply.bulk("passwords");
    reply.bulks(rules.passwords().iter().map(ToString::to_string));
    write_selector(root, reply);
    reply.bulk("selectors");
    reply.array(others.len());
    for selector in others {
        reply.map(3);
        write_selector(selector, reply);
    }
    Ok(())
}

fn write_selector(selector: &Selector, reply: &mut Reply) {
    for (field, rules) in [
        ("commands", selector.describe_commands()),
        ("keys", selector.describe_keys()),
        ("channels", selector.describe_channels()),
    ] {
        reply.bulk(field);
        reply.bulk(rules);
    }
}

fn setuser(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let revoked = users(unit).set(args[2], &args[3..], &unit.state.config);
    close_revoked(unit, revoked.map_err(|why| CommandError::join(&[b"ERR ", &why]))?);
    reply.ok();
    Ok(())
}

fn deluser(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    if args[2..].contains(&DEFAULT_USER) {
        return Err(CommandError::Fixed("ERR The 'default' user cannot be removed"));
    }
    let revoked = users(unit).delete(&args[2..]);
    reply.count(revoked.deleted.len());
    close_revoked(unit, revoked);
    Ok(())
}

/// Closes the clients of deleted users, and those that listen where they no longer may.
fn close_revoked(unit: &mut Unit<'_>, revoked: Revoked) {
    let (registry, mut closing) = (&unit.state.shared.clients, Vec::new());
    if !revoked.deleted.is_empty() {
        let is_deleted = |client: &Client| revoked.deleted.contains(&client.user().name);
        closing.extend(registry.by_id().values().filter(|client| is_deleted(client)).cloned());
    }
    if !revoked.with_new_channels.is_empty() {
        for (kind, channel, client) in unit.state.clients.pubsub.subscriptions() {
            let user = client.user();
            if revoked.with_new_channels.contains(&user.name)
                && !user.rules().allow_channel(channel, kind)
            {
                closing.push(client.clone());
            }
        }
    }
    for client in closing {
        registry.remove(client.id);
        // The asker still gets its reply.
        if client.id == unit.session.client.id {
            unit.session.is_closing = true
        } else {
            client.close()
        }
    }
}

fn dryrun(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let not_found =
        |what: &[u8], name| CommandError::join(&[b"ERR ", what, b" '", name, b"' not found"]);
    let user = users(unit).get(args[2]).ok_or_else(|| not_found(b"User", args.0[2]))?;
    let args = Args(&args.0[3..]);
    let command = unit.table.find(args).ok_or_else(|| not_found(b"Command", args.0[0]))?;
    let spec = &command.spec;
    if !spec.accepts(args.len()) {
        return Err(CommandError::arity(spec.name));
    }
    match user.rules().check(command.id, spec, args) {
        Ok(()) => reply.ok(),
        Err(denial) => reply.bulk(Denied { denial, spec, args }.explain(&user.name)),
    }
    Ok(())
}

fn cat(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let Some(name) = optional_arg(args)? else {
        reply.bulks(CATEGORIES);
        return Ok(());
    };
    let unknown =
        || CommandError::join(&[b"ERR Unknown category '", &name[..name.len().min(128)], b"'"]);
    let category = category(name).ok_or_else(unknown)?;
    let members = unit.table.all().filter(|command| command.spec.categories().intersects(category));
    reply.bulks(Vec::from_iter(members.map(|command| command.spec.name)));
    Ok(())
}

fn genpass(args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let bits = if optional_arg(args)?.is_some() { args.int(2)? } else { 256 };
    if !(1..=4096).contains(&bits) {
        return Err(CommandError::Fixed(
            "ERR ACL GENPASS argument must be the number of bits for the output password, a positive number up to 4096",
        ));
    }
    let mut bytes = vec![0; (bits as usize).div_ceil(8)];
    getrandom::fill(&mut bytes).map_err(|error| {
        CommandError::new(format!("ERR the system gave no random bytes: {error}"))
    })?;
    reply.bulk(&hex::encode(bytes)[..(bits as usize).div_ceil(4)]);
    Ok(())
}

fn log(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (rules, now) = (unit.session.login.user().rules(), unit.session.client.now());
    let mut log = users(unit).log.lock();
    let count = match optional_arg(args)? {
        None => 10,
        Some(_) if args.is(2, "RESET") => {
            log.newest_first.clear();
            reply.ok();
            return Ok(());
        }
        Some(_) => usize::try_from(args.int(2)?).unwrap_or(0),
    };
    let entries = log.newest_first.iter().take(count);
    reply.array(entries.len());
    for entry in entries {
        let refusal = &entry.refusal;
        let object = refusal.object_for(&unit.session.login.user().name, &rules);
        reply.map(10);
        reply.bulk("count");
        reply.int(entry.count as i64);
        ["reason", refusal.reason.name(), "context", refusal.context.name()]
            .iter()
            .for_each(|word| reply.bulk(word));
        [b"object", object, b"username", &refusal.username]
            .iter()
            .for_each(|word| reply.bulk(word));
        reply.bulk("age-seconds");
        reply.double((now - entry.updated).max(0) as f64 / 1000.0);
        reply.bulk("client-info");
        reply.bulk(&entry.client_info);
        for (field, value) in [
            ("entry-id", entry.id as i64),
            ("timestamp-created", entry.created),
            ("timestamp-last-updated", entry.updated),
        ] {
            reply.bulk(field);
            reply.int(value);
        }
    }
    Ok(())
}

fn acl_file<'a>(unit: &'a Unit<'_>) -> CommandResult<&'a Path> {
    unit.state.config.aclfile.as_deref().ok_or(CommandError::Fixed(
        "ERR This Redis instance is not configured to use an ACL file. You may want to specify users via the ACL SETUSER command and then issue a CONFIG REWRITE (assuming you have a Redis configuration file set) in order to store users in the Redis configuration.",
    ))
}

fn load(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    acl_file(unit)?;
    let revoked = users(unit).load(&unit.state.config).map_err(|why| {
        CommandError::new(format!(
            "ERR {why}. WARNING: ACL errors detected, no change to the previously active ACL rules was performed"
        ))
    })?;
    close_revoked(unit, revoked);
    reply.ok();
    Ok(())
}

fn save(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    users(unit).save(acl_file(unit)?).map_err(|why| {
        CommandError::new(format!("ERR There was an error trying to save the ACLs: {why}"))
    })?;
    reply.ok();
    Ok(())
}
