//! The commands that change the primary on purpose: CLIENT PAUSE, FAILOVER and GROUP.

use std::sync::Arc;
use std::time::Duration;

use crate::commands::{
    Acl, Args, CommandError, CommandResult, EveryKey::UnlessNamed, Flags, flags::*,
};
use crate::executor::unit::{Handler, Row, Unit};
use crate::group::Group;
use crate::replication::{Failover, Paused, Stage};
use crate::resp::Reply;

const PAUSING: &[Flags] = &[ADMIN, NO_SCRIPT, LOADING, STALE, SHOWS_NO_DATA];
const OPERATOR: &[Flags] = &[ADMIN, NO_SCRIPT, STALE, SHOWS_NO_DATA, AUDITED];

#[rustfmt::skip]
pub const CLIENT_COMMANDS: &[Row] = &[
    Row::new("client|pause", Handler::Server(pause)).arity(-3).flags(PAUSING).acl(Acl::CONNECTION)
        .doc("timeout [WRITE|ALL]", "Makes all commands, or those that may write, wait for a time."),
    Row::new("client|unpause", Handler::Server(unpause)).arity(2).flags(PAUSING).acl(Acl::CONNECTION)
        .doc("", "Ends CLIENT PAUSE."),
];

#[rustfmt::skip]
pub const COMMANDS: &[Row] = &[
    Row::new("failover", Handler::Server(failover)).flags(OPERATOR).every_key(UnlessNamed)
        .doc("[TO host port [FORCE]] [ABORT] [TIMEOUT milliseconds]", "Makes a replica the primary, losing no write."),
    Row::new("group|force", Handler::Server(force)).arity(2).flags(OPERATOR).flags(&[NO_MULTI]).every_key(UnlessNamed)
        .doc("", "Restarts a group from this member's data, and says what may be lost."),
    Row::new("group|join", Handler::Server(join)).arity(2).flags(OPERATOR).flags(&[NO_MULTI]).every_key(UnlessNamed)
        .doc("", "Lets the group's data replace what this server brought with it."),
];

fn pause(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let paused = match args.len() {
        3 => Paused::All,
        4 if args.is(3, "ALL") => Paused::All,
        4 if args.is(3, "WRITE") => Paused::Writes,
        4 => return Err(CommandError::Fixed("ERR CLIENT PAUSE mode must be WRITE or ALL")),
        _ => {
            let text = b"'. Try CLIENT HELP.";
            let start = b"ERR unknown subcommand or wrong number of arguments for '";
            return Err(CommandError::join(&[start, args[1], text]));
        }
    };
    let state = &mut *unit.state;
    if let Some(time) = super::replication::timeout(args[2], state.data.tx.now())? {
        state.replication.pause.start(paused, state.shared.clock.deadline_in(time));
        state.replication.attention.notify_one();
    }
    reply.ok();
    Ok(())
}

fn unpause(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    unit.state.replication.pause.end();
    unit.state.replication.attention.notify_one();
    reply.ok();
    Ok(())
}

#[derive(Default)]
struct Options {
    target: Option<(String, u16)>,
    timeout_millis: Option<u64>,
    forces: bool,
}

fn parse_options(args: Args<'_>) -> CommandResult<Options> {
    let (mut options, mut at) = (Options::default(), 1);
    while at < args.len() {
        at += match &args.keyword(at)[..] {
            b"TIMEOUT" if at + 1 < args.len() && options.timeout_millis.is_none() => {
                const TOO_LOW: CommandError =
                    CommandError::Fixed("ERR FAILOVER timeout must be greater than 0");
                let millis = u64::try_from(args.int(at + 1)?).ok().filter(|millis| *millis > 0);
                options.timeout_millis = Some(millis.ok_or(TOO_LOW)?);
                2
            }
            b"TO" if at + 2 < args.len() && options.target.is_none() => {
                // No replica has port 0.
                let port = args.int(at + 2)?.try_into().unwrap_or(0);
                options.target = Some((String::from_utf8_lossy(args[at + 1]).into(), port));
                3
            }
            b"FORCE" if !options.forces => {
                options.forces = true;
                1
            }
            _ => return Err(CommandError::SYNTAX),
        };
    }
    Ok(options)
}

fn failover(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let refuse = |text| Err(CommandError::Fixed(text));
    let replication = &mut unit.state.replication;
    if args.len() == 2 && args.is(1, "ABORT") {
        if let Some(failover) = &mut replication.failover {
            failover.stage = Stage::Aborted;
        } else if !replication.group().is_some_and(|it| it.update(|node| node.abort_failover())) {
            return refuse("ERR No failover in progress.");
        }
    } else {
        let Options { target, timeout_millis, forces } = parse_options(args)?;
        if replication.is_failing_over() {
            return refuse("ERR FAILOVER already in progress.");
        } else if replication.is_replica() {
            return refuse("ERR FAILOVER is not valid when server is a replica.");
        } else if !replication.downstream.has_replicas() {
            return refuse("ERR FAILOVER requires connected replicas.");
        } else if forces && (target.is_none() || timeout_millis.is_none()) {
            return refuse(
                "ERR FAILOVER with force option requires both a timeout and target HOST and IP.",
            );
        }
        if let Some(group) = replication.group() {
            if forces {
                return refuse(
                    "ERR FAILOVER FORCE could lose writes, so a group does not allow it.",
                );
            }
            group
                .update(|node| node.start_failover(target.as_ref(), timeout_millis))
                .map_err(error)?;
        } else {
            match target.as_ref().map(|target| replication.downstream.is_online_at(target)) {
                Some(None) => return refuse("ERR FAILOVER target HOST and PORT is not a replica."),
                Some(Some(false)) => return refuse("ERR FAILOVER target replica is not online."),
                Some(Some(true)) | None => {}
            }
            let time = timeout_millis.map(Duration::from_millis);
            let deadline = time.and_then(|time| unit.state.shared.clock.deadline_in(time));
            replication.failover =
                Some(Failover { target, deadline, forces, stage: Stage::Starting });
        }
        replication.pause.hold_writes_for_switch(true);
    }
    replication.attention.notify_one();
    reply.ok();
    Ok(())
}

fn error(reason: String) -> CommandError {
    CommandError::new(format!("ERR {reason}").replace(char::is_control, " "))
}

fn group<'a>(unit: &'a Unit<'_>) -> CommandResult<&'a Arc<Group>> {
    unit.state.replication.group().ok_or(CommandError::Fixed("ERR This server is not in a group"))
}

fn force(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    let warning = group(unit)?.update(|node| node.force()).map_err(error)?;
    tracing::warn!("{warning}");
    reply.verbatim(b"txt", warning.as_bytes());
    Ok(())
}

fn join(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    group(unit)?.update(|node| node.give_up_data()).map_err(error)?;
    reply.ok();
    Ok(())
}
