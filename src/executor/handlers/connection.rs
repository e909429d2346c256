//! Commands that open, test and reset a connection.

use crate::clients::users::DEFAULT_USER;
use crate::clients::{ReplyMode, Session};
use crate::commands::{Acl, Args, CommandError, CommandResult, flags::*};
use crate::executor::permissions::record_failed_login;
use crate::executor::shared::Shared;
use crate::executor::unit::{Handler, Row, Unit};
use crate::resp::number::parse_int;
use crate::resp::{Protocol, Reply};
use crate::script::REDIS_VERSION;
use crate::store::Tx;

#[rustfmt::skip]
pub const COMMANDS: &[Row] = &[
    Row::new("ping", Handler::Server(ping)).flags(&[FAST, WHILE_SUBSCRIBED, SHOWS_NO_DATA]).acl(Acl::CONNECTION)
        .doc("[message]", "Answers PONG, or the message."),
    Row::new("echo", Handler::Data(|_, args, reply| { reply.bulk(args[1]); Ok(()) })).arity(2).flags(&[LOADING, STALE, FAST, SHOWS_NO_DATA]).acl(Acl::CONNECTION)
        .doc("message", "Answers the message."),
    Row::new("select", Handler::Data(select)).arity(2).flags(&[LOADING, STALE, FAST, SHOWS_NO_DATA]).acl(Acl::CONNECTION)
        .doc("db", "Changes the connection's database."),
    Row::new("time", Handler::Server(time)).arity(1).flags(&[LOADING, STALE, FAST, SHOWS_NO_DATA])
        .doc("", "Gives the Unix time in seconds and microseconds, as of the start of the unit."),
    Row::new("auth", Handler::Unlocked(auth)).arity(-2).flags(&[NO_SCRIPT, LOADING, STALE, FAST, NO_AUTH, ALLOW_BUSY, SETS_CONNECTION, HOLDS_PASSWORD, SHOWS_NO_DATA]).acl(Acl::CONNECTION)
        .doc("[username] password", "Logs in as a user, or as `default`."),
    Row::new("hello", Handler::Unlocked(hello)).flags(&[NO_SCRIPT, LOADING, STALE, FAST, NO_AUTH, ALLOW_BUSY, SETS_CONNECTION, HOLDS_PASSWORD, SHOWS_NO_DATA]).acl(Acl::CONNECTION)
        .doc("[protover [AUTH username password] [SETNAME name]]", "Chooses RESP2 or RESP3 and describes the server."),
    Row::new("reset", Handler::Server(reset)).arity(1).flags(&[NO_SCRIPT, LOADING, STALE, FAST, NO_AUTH, ALLOW_BUSY, UNQUEUED, WHILE_SUBSCRIBED, SHOWS_NO_DATA]).acl(Acl::CONNECTION)
        .doc("", "Makes the connection as new."),
    Row::new("quit", Handler::Unlocked(quit)).flags(&[NO_SCRIPT, LOADING, STALE, FAST, NO_AUTH, ALLOW_BUSY, UNQUEUED, WHILE_SUBSCRIBED, SHOWS_NO_DATA]).acl(Acl::CONNECTION)
        .doc("", "Closes the connection."),
];

fn ping(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    match args[1..] {
        [_, _, ..] => return Err(CommandError::arity("ping")),
        _ if unit.session.subscriptions.any() && !reply.is_resp3() && !reply.is_for_script() => {
            reply.bulks([b"pong", args.get(1).copied().unwrap_or_default()]);
        }
        [message] => reply.bulk(message),
        [] => reply.status("PONG"),
    }
    Ok(())
}

fn select(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    tx.select(args.db(1, tx.dbs().len())?);
    reply.ok();
    Ok(())
}

fn time(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    let micros = (unit.state.timer.unit_time() / 1000) as i64;
    reply.array(2);
    reply.bulk_int(micros / 1_000_000);
    reply.bulk_int(micros % 1_000_000);
    Ok(())
}

/// A connection whose login fails stays as it was.
fn authenticate(
    session: &mut Session,
    args: Args<'_>,
    [name, password]: [&[u8]; 2],
    reply: &Reply,
) -> CommandResult {
    let Some(user) = session.client.users.authenticate(name, password) else {
        record_failed_login(args.0[0], name, session, reply.protocol());
        return Err(CommandError::Fixed(
            "WRONGPASS invalid username-password pair or user is disabled.",
        ));
    };
    session.act_as(user);
    session.is_authenticated = true;
    Ok(())
}

fn auth(
    shared: &Shared,
    session: &mut Session,
    args: Args<'_>,
    reply: &mut Reply,
) -> CommandResult {
    match args[1..] {
        [_] if shared.clients.users.default_user().rules().has_nopass() => {
            Err(CommandError::Fixed(
                "ERR AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?",
            ))
        }
        [password] => authenticate(session, args, [DEFAULT_USER, password], reply),
        [user, password] => authenticate(session, args, [user, password], reply),
        _ => Err(CommandError::SYNTAX),
    }?;
    reply.ok();
    Ok(())
}

/// A name must keep CLIENT LIST's lines splittable at spaces.
pub(super) fn client_label(what: &[u8], name: &[u8]) -> CommandResult<Box<[u8]>> {
    let rule: &[u8] = if name.len() > 4096 {
        b" can have at most 4096 bytes."
    } else if !name.iter().all(u8::is_ascii_graphic) {
        b" cannot contain spaces, newlines or special characters."
    } else {
        return Ok(name.into());
    };
    Err(CommandError::join(&[b"ERR ", what, rule]))
}

pub(super) fn client_name(name: &[u8]) -> CommandResult<Box<[u8]>> {
    client_label(b"Client names", name)
}

fn hello(
    shared: &Shared,
    session: &mut Session,
    args: Args<'_>,
    reply: &mut Reply,
) -> CommandResult {
    let protocol = match args.get(1).map(|version| parse_int(version)) {
        None => reply.protocol(),
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err(CommandError::Fixed("NOPROTO unsupported protocol version")),
        Some(None) => {
            return Err(CommandError::Fixed(
                "ERR Protocol version is not an integer or out of range",
            ));
        }
    };
    let (mut options, mut login, mut name) = (args.options(2), None, None);
    while let Some(word) = options.keyword() {
        match (&word[..], options.rest().len()) {
            (b"AUTH", 2..) => login = Some((options.value()?, options.value()?)),
            (b"SETNAME", 1..) => name = Some(client_name(options.value()?)?),
            _ => {
                return Err(CommandError::join(&[
                    b"ERR Syntax error in HELLO option '",
                    options.last(),
                    b"'",
                ]));
            }
        }
    }
    if let Some((user, password)) = login {
        authenticate(session, args, [user, password], reply)?;
    }
    if !session.is_authenticated {
        return Err(CommandError::Fixed(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and select the RESP protocol version at the same time",
        ));
    }
    if let Some(name) = name {
        session.client.profile.lock().name = name;
    }
    reply.set_protocol(protocol);
    // A later command of this batch may send the client an invalidation.
    session.client.profile.lock().protocol = protocol;
    let zone = Some(shared.config.read().availability_zone.clone()).filter(|it| !it.is_empty());
    reply.map(7 + usize::from(zone.is_some()));
    ["server", "redis", "version", REDIS_VERSION, "proto"].iter().for_each(|word| reply.bulk(word));
    reply.int(if reply.is_resp3() { 3 } else { 2 });
    reply.bulk("id");
    reply.int(session.client.id as i64);
    let role = if shared.config.read().replicaof.is_some() { "replica" } else { "master" };
    ["mode", "standalone", "role", role, "modules"].iter().for_each(|word| reply.bulk(word));
    reply.array(0);
    zone.iter().flat_map(|zone| ["availability_zone", zone]).for_each(|word| reply.bulk(word));
    Ok(())
}

fn reset(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    unit.state.clients.reset(unit.session, &mut unit.state.data.tx.observed);
    unit.state.data.tx.select(0);
    unit.session.act_as(unit.state.shared.clients.users.default_user().clone());
    unit.session.is_authenticated = unit.session.login.rules().need_no_login();
    (unit.session.reply_mode, unit.session.debugging) = (ReplyMode::On, None);
    let mut profile = unit.session.client.profile.lock();
    (profile.name, profile.no_evict, profile.no_touch) = Default::default();
    unit.session.no_touch = false;
    reply.set_protocol(Protocol::Resp2);
    reply.status("RESET");
    Ok(())
}

fn quit(_: &Shared, session: &mut Session, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    session.is_closing = true;
    reply.ok();
    Ok(())
}
