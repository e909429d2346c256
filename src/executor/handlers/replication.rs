//! The commands that set replication up, and those that wait for it.

use std::time::Duration;

use crate::clients::{Awaited, ReplicaWait, Session, SyncRequest};
use crate::commands::{
    Acl, Args, CommandError, CommandResult, EveryKey::UnlessNamed, Flags, flags::*,
};
use crate::executor::admit::Origin;
use crate::executor::shared::Shared;
use crate::executor::unit::{Handler, Row, Unit};
use crate::executor::waits;
use crate::group::Ticket;
use crate::replication::parse_streams;
use crate::resp::Reply;
use crate::resp::number::parse_int;

const OPERATOR: &[Flags] = &[ADMIN, NO_SCRIPT, STALE, NO_ASYNC_LOADING];
const SYNCING: &[Flags] = &[ADMIN, NO_SCRIPT, NO_ASYNC_LOADING, NO_MULTI, SHOWS_NO_DATA];
const MAX_HOST_BYTES: usize = 255;

#[rustfmt::skip]
pub const COMMANDS: &[Row] = &[
    Row::new("replicaof", Handler::Server(replicaof)).arity(3).flags(OPERATOR).flags(&[AUDITED]).every_key(UnlessNamed)
        .doc("(host port)|(NO ONE)", "Makes this server a replica of another, or a primary."),
    Row::new("slaveof", Handler::Server(replicaof)).arity(3).flags(OPERATOR).flags(&[AUDITED]).every_key(UnlessNamed)
        .doc("(host port)|(NO ONE)", "The older name of REPLICAOF."),
    Row::new("role", Handler::Server(role)).arity(1).flags(&[NO_SCRIPT, LOADING, STALE, FAST, SHOWS_NO_DATA]).acl(Acl::ADMIN).acl(Acl::DANGEROUS)
        .doc("", "Says whether this server is a primary or a replica, and how far it is."),
    Row::new("wait", Handler::Server(wait)).arity(3).flags(&[BLOCKING]).acl(Acl::CONNECTION)
        .doc("replicas milliseconds", "Waits until this many replicas have stored all writes so far."),
    Row::new("waitaof", Handler::Server(waitaof)).arity(4).flags(&[BLOCKING]).acl(Acl::CONNECTION)
        .doc("numlocal numreplicas timeout", "Waits until the writes so far are synced to disk."),
    Row::new("replconf", Handler::Unlocked(replconf)).flags(&[ADMIN, NO_SCRIPT, LOADING, STALE, ALLOW_BUSY, SHOWS_NO_DATA]).every_key(UnlessNamed)
        .doc("[(option value)...]", "Tells a primary about the replica that is connecting."),
    Row::new("psync", Handler::Server(psync)).arity(-3).flags(SYNCING).every_key(UnlessNamed)
        .doc("replicationid offset", "Asks for the replication stream from an offset on."),
    Row::new("sync", Handler::Server(sync)).arity(1).flags(SYNCING).every_key(UnlessNamed)
        .doc("", "Asks for a snapshot, and the replication stream after it."),
];

/// A name that is safe in INFO and in the configuration file.
fn host(name: &[u8]) -> Option<String> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b".-_:%".contains(byte);
    let is_valid = (1..=MAX_HOST_BYTES).contains(&name.len()) && name.iter().all(is_plain);
    is_valid.then(|| String::from_utf8_lossy(name).into())
}

fn port(number: &[u8]) -> Option<u16> {
    parse_int(number)?.try_into().ok()
}

fn replicaof(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    if unit.state.config.is_in_group() {
        return Err(CommandError::Fixed("ERR REPLICAOF is not allowed in a group; use FAILOVER."));
    } else if unit.state.replication.failover.is_some() {
        return Err(CommandError::Fixed("ERR REPLICAOF not allowed while failing over."));
    }
    let primary = if args.is(1, "NO") && args.is(2, "ONE") {
        None
    } else {
        let port = port(args[2]).filter(|&port| port > 0);
        let port = port.ok_or(CommandError::Fixed("ERR Invalid master port"))?;
        Some((host(args[1]).ok_or(CommandError::Fixed("ERR Invalid master host"))?, port))
    };
    if primary.is_some()
        && primary == unit.state.config.replicaof
        && !unit.state.replication.has_stopped()
    {
        reply.status("OK Already connected to specified master");
        return Ok(());
    }
    unit.state.set_primary(primary);
    reply.ok();
    Ok(())
}

fn replconf(
    shared: &Shared,
    session: &mut Session,
    args: Args<'_>,
    reply: &mut Reply,
) -> CommandResult {
    if args.len().is_multiple_of(2) {
        return Err(CommandError::SYNTAX);
    }
    let handshake = session.handshake.get_or_insert_default();
    for at in (2..args.len()).step_by(2) {
        match &args.keyword(at - 1)[..] {
            b"LISTENING-PORT" => {
                handshake.port = port(args[at]).ok_or(CommandError::NOT_AN_INTEGER)?
            }
            b"IP-ADDRESS" => {
                const INVALID: CommandError =
                    CommandError::Fixed("ERR REPLCONF ip-address is not a host name or address");
                handshake.ip = Some(host(args[at]).ok_or(INVALID)?);
            }
            b"CAPA" => {
                handshake.takes_end_mark |= args.is(at, "EOF");
                handshake.takes_new_id |= args.is(at, "PSYNC2");
            }
            keyword @ (b"GROUP" | b"GROUP-HEARTBEATS") => {
                const NO_GROUP: CommandError =
                    CommandError::Fixed("ERR This server is not in a group");
                shared.config.read().is_in_group().then_some(()).ok_or(NO_GROUP)?;
                handshake.ticket = Some(Ticket::parse(args[at]).ok_or(CommandError::SYNTAX)?);
                if keyword == b"GROUP-HEARTBEATS" {
                    (handshake.request, session.is_closing) = (Some(SyncRequest::Heartbeats), true);
                }
            }
            b"GROUP-STREAMS" => {
                handshake.streams = parse_streams(args[at]).ok_or(CommandError::SYNTAX)?
            }
            b"RDB-ONLY" => handshake.is_snapshot_only = args.int_in(at, 0..=1)? == 1,
            b"RDB-FILTER-ONLY" if args[at].is_empty() || args.is(at, "FUNCTIONS") => {
                handshake.only_functions = Some(!args[at].is_empty());
            }
            b"RDB-FILTER-ONLY" => {
                return Err(CommandError::join(&[
                    b"ERR Unsupported rdb-filter-only option: ",
                    args[at],
                ]));
            }
            b"VERSION" => {
                let major = args[at].split(|&byte| byte == b'.').next().and_then(parse_int);
                handshake.valkey_major_version = major.and_then(|major| major.try_into().ok());
            }
            // Every reader takes a snapshot with a checksum and without compression.
            b"RDB-NO-COMPRESS" | b"RDB-NO-CHECKSUM" => {}
            // These have no reply, and mean nothing outside a replication link.
            b"ACK" | b"GETACK" => return Ok(()),
            _ => {
                return Err(CommandError::join(&[
                    b"ERR Unrecognized REPLCONF option: ",
                    args[at - 1],
                ]));
            }
        }
    }
    reply.ok();
    Ok(())
}

fn psync(unit: &mut Unit<'_>, args: Args<'_>, _: &mut Reply) -> CommandResult {
    let takes_over = args.len() == 4 && args.is(3, "FAILOVER");
    if args.len() > 3 && !takes_over {
        return Err(CommandError::SYNTAX);
    }
    // It names the first byte that it lacks, counting from 1.
    let request = match args.int(2)? {
        next @ 1.. if args[1] != b"?" => {
            SyncRequest::Resume { id: args[1].into(), offset: next as u64 - 1 }
        }
        _ => SyncRequest::Full,
    };
    if takes_over {
        take_over(unit, args[1])?;
    }
    become_replica(unit, request)
}

/// The last step of a FAILOVER on this server's primary.
fn take_over(unit: &mut Unit<'_>, stream_id: &[u8]) -> CommandResult {
    let state = &mut *unit.state;
    if state.config.is_in_group() {
        return Err(CommandError::Fixed("ERR PSYNC FAILOVER is not allowed in a group."));
    } else if !state.replication.is_replica() {
        return Err(CommandError::Fixed("ERR PSYNC FAILOVER can't be sent to a master."));
    } else if !stream_id
        .eq_ignore_ascii_case(state.replication.downstream.stream_end().id.as_bytes())
    {
        return Err(CommandError::Fixed("ERR PSYNC FAILOVER replid must match my replid."));
    }
    state.durability.check_writable(&state.config)?;
    state.set_primary(None);
    Ok(())
}

fn sync(unit: &mut Unit<'_>, _: Args<'_>, _: &mut Reply) -> CommandResult {
    become_replica(unit, SyncRequest::Legacy)
}

/// Ends the conversation. The connection then answers the request, and sends the stream.
fn become_replica(unit: &mut Unit<'_>, request: SyncRequest) -> CommandResult {
    // A member's request waits in the link until this server has become its primary.
    let is_member = unit.session.handshake.as_ref().is_some_and(|it| it.ticket.is_some());
    if unit.state.replication.failover.is_some() {
        return Err(CommandError::Fixed("NOMASTERLINK Can't SYNC while failing over"));
    } else if !unit.state.replication.is_current() && !unit.state.has_new_role && !is_member {
        return Err(CommandError::Fixed(
            "NOMASTERLINK Can't SYNC while not connected with my master",
        ));
    }
    let handshake = unit.session.handshake.get_or_insert_default();
    if handshake.only_functions.is_some()
        && !handshake.is_snapshot_only
        && request != SyncRequest::Legacy
    {
        return Err(CommandError::Fixed("ERR Filtered replica requires the rdb-only option"));
    }
    handshake.request = Some(request);
    unit.state.clients.reset(unit.session, &mut unit.state.data.tx.observed);
    unit.session.is_closing = true;
    Ok(())
}

fn role(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    unit.state.replication.write_role(reply);
    Ok(())
}

fn wait(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    if unit.state.replication.is_replica() {
        return Err(CommandError::Fixed(
            "ERR WAIT cannot be used with replica instances. Please also note that since Redis 4.0 if a replica is configured to be writable (which is not the default) writes to replicas are just local and are not propagated.",
        ));
    }
    let replicas = args.int(1)?.max(0) as usize;
    let timeout = timeout(args[2], unit.state.data.tx.now())?;
    wait_for_replicas(unit, replicas, None, timeout, reply);
    Ok(())
}

fn waitaof(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (local, replicas) = (args.int(1)?, args.int(2)?);
    if !(0..=1).contains(&local) {
        return Err(CommandError::Fixed("ERR value is out of range, value must between 0 and 1"));
    }
    let replicas = usize::try_from(replicas).or(Err(CommandError::NOT_POSITIVE))?;
    let timeout = timeout(args[3], unit.state.data.tx.now())?;
    if unit.state.replication.is_replica() {
        return Err(CommandError::Fixed(
            "ERR WAITAOF cannot be used with replica instances. Please also note that writes to replicas are just local and are not propagated.",
        ));
    }
    if local > 0 && !unit.state.durability.has_log() {
        return Err(CommandError::Fixed(
            "ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.",
        ));
    }
    // The reply says "synced" now, and the watermark holds it back until that is true.
    let is_synced_here = unit.state.durability.will_sync();
    unit.session.reveals.needs_sync |= is_synced_here;
    wait_for_replicas(unit, replicas, Some(is_synced_here), timeout, reply);
    Ok(())
}

pub(super) fn timeout(millis: &[u8], now: i64) -> CommandResult<Option<Duration>> {
    match parse_int(millis) {
        None => Err(CommandError::Fixed("ERR timeout is not an integer or out of range")),
        Some(..0) => Err(CommandError::Fixed("ERR timeout is negative")),
        Some(0) => Ok(None),
        Some(millis) if millis.checked_add(now).is_none() => {
            Err(CommandError::Fixed("ERR timeout is out of range"))
        }
        Some(millis) => Ok(Some(Duration::from_millis(millis as u64))),
    }
}

/// Answers now, or makes the client wait until the replicas have all that has been written.
fn wait_for_replicas(
    unit: &mut Unit<'_>,
    replicas: usize,
    is_synced_here: Option<bool>,
    timeout: Option<Duration>,
    reply: &mut Reply,
) {
    let state = &mut *unit.state;
    let wait =
        ReplicaWait { offset: state.replication.downstream.written(), replicas, is_synced_here };
    if unit.origin != Origin::Client || waits::has_enough_replicas(state, &wait) {
        return waits::write_replica_count(state, &wait, reply);
    }
    let deadline = timeout.and_then(|timeout| state.timer.deadline_in(timeout));
    unit.session.wait_for(Awaited::Replicas(wait), deadline);
    state.replication.ask_for_acknowledgements(&state.config);
}
