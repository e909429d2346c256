//! CLIENT.

use std::sync::Arc;

use super::connection::{client_label, client_name};
use crate::clients::users::Users;
use crate::clients::{Client, ReplyMode, Role, Session, seconds_between};
use crate::commands::{Acl, Args, CommandError, CommandResult, Flags, flags::*};
use crate::executor::shared::Shared;
use crate::executor::unit::{Handler, Row, Unit};
use crate::executor::waits;
use crate::resp::Reply;
use crate::resp::number::parse_int;
use crate::store::Millis;

pub(super) const OWN: &[Flags] =
    &[NO_SCRIPT, LOADING, STALE, SETS_CONNECTION, SHOWS_NO_DATA, KEEPS_CACHING];
const OTHERS: &[Flags] = &[ADMIN, NO_SCRIPT, LOADING, STALE, SHOWS_NO_DATA, KEEPS_CACHING];

#[rustfmt::skip]
pub const COMMANDS: &[Row] = &[
    Row::new("client|id", Handler::Unlocked(id)).arity(2).flags(OWN).acl(Acl::CONNECTION)
        .doc("", "Gives the connection's id."),
    Row::new("client|setname", Handler::Unlocked(setname)).arity(3).flags(OWN).acl(Acl::CONNECTION)
        .doc("name", "Names the connection."),
    Row::new("client|getname", Handler::Unlocked(getname)).arity(2).flags(OWN).acl(Acl::CONNECTION)
        .doc("", "Gives the connection's name."),
    Row::new("client|setinfo", Handler::Unlocked(setinfo)).arity(4).flags(OWN).acl(Acl::CONNECTION)
        .doc("(LIB-NAME name|LIB-VER version)", "Says which library the client uses."),
    Row::new("client|info", Handler::Server(info)).arity(2).flags(OWN).acl(Acl::CONNECTION)
        .doc("", "Describes the connection."),
    Row::new("client|list", Handler::Server(list)).arity(-2).flags(OTHERS).acl(Acl::CONNECTION)
        .doc("[TYPE (NORMAL|MASTER|REPLICA|PUBSUB)|ID id...]", "Describes the connections."),
    Row::new("client|kill", Handler::Server(kill)).arity(-3).flags(OTHERS).acl(Acl::CONNECTION)
        .doc("address|(ID id|TYPE (NORMAL|MASTER|REPLICA|PUBSUB)|USER username|ADDR address|LADDR address|SKIPME (YES|NO)|MAXAGE seconds)...", "Closes the connections that match every filter."),
    Row::new("client|unblock", Handler::Server(unblock)).arity(-3).flags(OTHERS).acl(Acl::CONNECTION)
        .doc("id [TIMEOUT|ERROR]", "Ends a client's wait in a blocking command."),
    Row::new("client|reply", Handler::Unlocked(set_reply_mode)).arity(3).flags(OWN).acl(Acl::CONNECTION)
        .doc("ON|OFF|SKIP", "Turns replies on or off, or drops the next one."),
    Row::new("client|no-evict", Handler::Unlocked(no_evict)).arity(3).flags(OTHERS).acl(Acl::CONNECTION)
        .doc("ON|OFF", "Exempts the connection from `maxmemory-clients`."),
    Row::new("client|no-touch", Handler::Server(no_touch)).arity(3).flags(OWN).acl(Acl::CONNECTION)
        .doc("ON|OFF", "Keeps the connection's commands, other than TOUCH, from counting as uses of keys."),
];

fn id(_: &Shared, session: &mut Session, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.int(session.client.id as i64);
    Ok(())
}

fn setname(_: &Shared, session: &mut Session, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    session.client.profile.lock().name = client_name(args[2])?;
    reply.ok();
    Ok(())
}

fn getname(_: &Shared, session: &mut Session, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    let profile = session.client.profile.lock();
    reply.bulk_or_null(Some(&profile.name).filter(|name| !name.is_empty()));
    Ok(())
}

fn setinfo(_: &Shared, session: &mut Session, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let mut profile = session.client.profile.lock();
    let field = match &args.keyword(2)[..] {
        b"LIB-NAME" => &mut profile.library_name,
        b"LIB-VER" => &mut profile.library_version,
        _ => return Err(CommandError::join(&[b"ERR Unrecognized option '", args[2], b"'"])),
    };
    *field = client_label(args[2], args[3])?;
    reply.ok();
    Ok(())
}

fn set_reply_mode(
    _: &Shared,
    session: &mut Session,
    args: Args<'_>,
    reply: &mut Reply,
) -> CommandResult {
    session.reply_mode = match &args.keyword(2)[..] {
        b"ON" => ReplyMode::On,
        b"SKIP" if session.reply_mode != ReplyMode::Off => ReplyMode::Skip(2),
        b"OFF" | b"SKIP" => ReplyMode::Off,
        _ => return Err(CommandError::SYNTAX),
    };
    reply.ok();
    Ok(())
}

fn switch(flag: &mut bool, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    if !args.is(2, "ON") && !args.is(2, "OFF") {
        return Err(CommandError::SYNTAX);
    }
    *flag = args.is(2, "ON");
    reply.ok();
    Ok(())
}

fn no_evict(_: &Shared, session: &mut Session, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    switch(&mut session.client.profile.lock().no_evict, args, reply)
}

fn no_touch(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    switch(&mut unit.session.no_touch, args, reply)?;
    unit.session.client.profile.lock().no_touch = unit.session.no_touch;
    unit.state.data.tx.set_no_touch(unit.session.no_touch);
    Ok(())
}

fn unblock(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    const UNBLOCKED: CommandError =
        CommandError::Fixed("UNBLOCKED client unblocked via CLIENT UNBLOCK");
    let error = match args.len() {
        3 => None,
        4 if args.is(3, "TIMEOUT") => None,
        4 if args.is(3, "ERROR") => Some(UNBLOCKED),
        4 => {
            return Err(CommandError::Fixed(
                "ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR",
            ));
        }
        _ => return Err(CommandError::arity("client|unblock")),
    };
    reply.flag(waits::interrupt(unit.state, args.int(2)? as u64, error.as_ref()));
    Ok(())
}

/// What TYPE tells apart: the role, and for an ordinary client whether it has subscriptions.
#[derive(PartialEq)]
struct Type(Role, bool);

impl Type {
    fn parse(args: Args<'_>, at: usize) -> CommandResult<Self> {
        match &args.keyword(at)[..] {
            b"NORMAL" => Ok(Self(Role::Client, false)),
            b"PUBSUB" => Ok(Self(Role::Client, true)),
            b"REPLICA" | b"SLAVE" => Ok(Self(Role::Replica, false)),
            b"MASTER" => Ok(Self(Role::Primary, false)),
            _ => Err(CommandError::join(&[b"ERR Unknown client type '", args[at], b"'"])),
        }
    }

    fn of(client: &Client) -> Self {
        let profile = client.profile.lock();
        Self(profile.role, profile.role == Role::Client && profile.is_subscriber())
    }
}

fn info(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    describe(
        std::slice::from_ref(&unit.session.client),
        unit.session.client.now(),
        unit.session,
        reply,
    );
    Ok(())
}

fn list(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    const INVALID_ID: CommandError = CommandError::Fixed("ERR Invalid client ID");
    let connected = unit.state.shared.clients.by_id();
    let mut clients = Vec::new();
    match args.len() {
        2 => clients.extend(connected.values().cloned()),
        4 if args.is(2, "TYPE") => {
            let wanted = Type::parse(args, 3)?;
            clients.extend(connected.values().filter(|client| Type::of(client) == wanted).cloned());
        }
        4.. if args.is(2, "ID") => {
            for id in &args[3..] {
                clients.extend(connected.get(&(parse_int(id).ok_or(INVALID_ID)? as u64)).cloned());
            }
            clients.sort_by_key(|client| client.id);
            clients.dedup_by_key(|client| client.id);
        }
        _ => return Err(CommandError::SYNTAX),
    }
    drop(connected);
    describe(&clients, unit.session.client.now(), unit.session, reply);
    Ok(())
}

fn describe(clients: &[Arc<Client>], now: Millis, asker: &Session, reply: &mut Reply) {
    asker.update_profile(reply.protocol(), now);
    let text = String::from_iter(clients.iter().map(|client| client.describe(now) + "\n"));
    reply.verbatim(b"txt", text.as_bytes());
}

#[derive(Default)]
struct Filter<'a> {
    id: Option<u64>,
    kind: Option<Type>,
    remote: Option<&'a [u8]>,
    local: Option<&'a [u8]>,
    user: Option<&'a [u8]>,
    least_age: i64,
    includes_asker: bool,
}

impl<'a> Filter<'a> {
    fn parse(args: Args<'a>, users: &Users) -> CommandResult<Self> {
        let (mut filter, mut options) = (Self::default(), args.options(2));
        let fixed = CommandError::Fixed;
        while let Some(word) = options.keyword() {
            let at = options.position()?;
            match &word[..] {
                b"ID" => {
                    let id = args.at_least(at, 1, fixed("ERR client-id should be greater than 0"));
                    filter.id = Some(id? as u64);
                }
                b"MAXAGE" => {
                    filter.least_age = parse_int(args[at])
                        .ok_or(fixed("ERR maxage is not an integer or out of range"))?;
                    if filter.least_age <= 0 {
                        return Err(fixed("ERR maxage should be greater than 0"));
                    }
                }
                b"TYPE" => filter.kind = Some(Type::parse(args, at)?),
                b"ADDR" => filter.remote = Some(args.0[at]),
                b"LADDR" => filter.local = Some(args.0[at]),
                b"USER" if users.get(args[at]).is_some() => filter.user = Some(args.0[at]),
                b"USER" => {
                    return Err(CommandError::join(&[b"ERR No such user '", args[at], b"'"]));
                }
                b"SKIPME" if args.is(at, "YES") || args.is(at, "NO") => {
                    filter.includes_asker = args.is(at, "NO");
                }
                _ => return Err(CommandError::SYNTAX),
            }
        }
        Ok(filter)
    }

    fn matches(&self, client: &Client, asker: u64, now: Millis) -> bool {
        (self.includes_asker || client.id != asker)
            && self.id.is_none_or(|id| id == client.id)
            && self.remote.is_none_or(|address| address == client.endpoints.remote.as_bytes())
            && self.local.is_none_or(|address| address == client.endpoints.local.as_bytes())
            && self.user.is_none_or(|name| {
                *client.user().name == *name && Type::of(client).0 != Role::Primary
            })
            && self.kind.as_ref().is_none_or(|kind| *kind == Type::of(client))
            && seconds_between(client.connected_at, now) >= self.least_age
    }
}

fn kill(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let is_old_form = args.len() == 3;
    let filter = if is_old_form {
        Filter { remote: Some(args[2]), includes_asker: true, ..Filter::default() }
    } else {
        Filter::parse(args, &unit.state.shared.clients.users)?
    };
    let (asker, now, mut killed) = (unit.session.client.id, unit.session.client.now(), 0);
    let mut clients = unit.state.shared.clients.by_id();
    for (_, client) in clients.extract_if(.., |_, client| filter.matches(client, asker, now)) {
        killed += 1;
        // The asker still gets its reply.
        if client.id == asker { unit.session.is_closing = true } else { client.close() }
    }
    match killed {
        0 if is_old_form => return Err(CommandError::Fixed("ERR No such client")),
        _ if is_old_form => reply.ok(),
        _ => reply.count(killed),
    }
    Ok(())
}
