//! SUBSCRIBE, PUBLISH and PUBSUB.

use crate::clients::SubscriptionKind;
use crate::commands::{
    Args, ChannelKind::*, Channels::*, CommandError, CommandResult, Flags, flags::*,
};
use crate::executor::unit::{Handler, Row, Unit};
use crate::resp::{Reply, glob};

const LEAVING: &[Flags] = &[PUBSUB, NO_SCRIPT, LOADING, STALE, WHILE_SUBSCRIBED, SETS_CONNECTION];
const SUBSCRIBING: &[Flags] =
    &[DENY_OOM, PUBSUB, NO_SCRIPT, LOADING, STALE, WHILE_SUBSCRIBED, SETS_CONNECTION];

#[rustfmt::skip]
pub const COMMANDS: &[Row] = &[
    Row::new("subscribe", Handler::Server(subscribe::<CHANNEL>)).arity(-2).flags(SUBSCRIBING).channels(Subscribe(Plain))
        .doc("channel...", "Listens to channels."),
    Row::new("psubscribe", Handler::Server(subscribe::<PATTERN>)).arity(-2).flags(SUBSCRIBING).channels(Subscribe(Pattern))
        .doc("pattern...", "Listens to the channels that match patterns."),
    Row::new("ssubscribe", Handler::Server(subscribe::<SHARD>)).arity(-2).flags(SUBSCRIBING).channels(Subscribe(Shard))
        .doc("channel...", "Listens to shard channels."),
    Row::new("unsubscribe", Handler::Server(unsubscribe::<CHANNEL>)).flags(LEAVING).channels(Unsubscribe(Plain))
        .doc("[channel...]", "Stops listening to these channels, or all."),
    Row::new("punsubscribe", Handler::Server(unsubscribe::<PATTERN>)).flags(LEAVING).channels(Unsubscribe(Pattern))
        .doc("[pattern...]", "Stops listening to these patterns, or all."),
    Row::new("sunsubscribe", Handler::Server(unsubscribe::<SHARD>)).flags(LEAVING).channels(Unsubscribe(Shard))
        .doc("[channel...]", "Stops listening to these shard channels, or all."),
    Row::new("publish", Handler::Server(publish::<CHANNEL>)).arity(3).flags(&[PUBSUB, LOADING, STALE, FAST, MAY_REPLICATE]).channels(Publish(Plain))
        .doc("channel message", "Sends a message when the unit commits."),
    Row::new("spublish", Handler::Server(publish::<SHARD>)).arity(3).flags(&[PUBSUB, LOADING, STALE, FAST, MAY_REPLICATE]).channels(Publish(Shard))
        .doc("channel message", "Sends a message to a shard channel when the unit commits."),
    Row::new("pubsub|channels", Handler::Server(channels::<CHANNEL>)).arity(-2).flags(&[PUBSUB, LOADING, STALE])
        .doc("[pattern]", "Lists the channels that have listeners."),
    Row::new("pubsub|shardchannels", Handler::Server(channels::<SHARD>)).arity(-2).flags(&[PUBSUB, LOADING, STALE])
        .doc("[pattern]", "Lists the shard channels that have listeners."),
    Row::new("pubsub|numsub", Handler::Server(numsub::<CHANNEL>)).arity(-2).flags(&[PUBSUB, LOADING, STALE])
        .doc("[channel...]", "Counts each channel's listeners."),
    Row::new("pubsub|shardnumsub", Handler::Server(numsub::<SHARD>)).arity(-2).flags(&[PUBSUB, LOADING, STALE])
        .doc("[channel...]", "Counts each shard channel's listeners."),
    Row::new("pubsub|numpat", Handler::Server(numpat)).arity(2).flags(&[PUBSUB, LOADING, STALE])
        .doc("", "Counts the patterns that have listeners."),
];

/// Indexes into [`KINDS`], since an enum cannot be a const parameter.
const CHANNEL: usize = 0;
const PATTERN: usize = 1;
const SHARD: usize = 2;
const KINDS: [SubscriptionKind; 3] =
    [SubscriptionKind::Channel, SubscriptionKind::Pattern, SubscriptionKind::Shard];
const PREFIXES: [&[u8]; 3] = [b"", b"p", b"s"];

const MAX_SUBSCRIPTIONS: usize = 1 << 20;

fn subscribe<const KIND: usize>(
    unit: &mut Unit<'_>,
    args: Args<'_>,
    reply: &mut Reply,
) -> CommandResult {
    if unit.session.subscriptions.total() + args.len() - 1 > MAX_SUBSCRIPTIONS {
        return Err(CommandError::new(format!(
            "ERR a connection can have at most {MAX_SUBSCRIPTIONS} subscriptions"
        )));
    }
    unit.session.client.profile.lock().protocol = reply.protocol();
    for &name in &args[1..] {
        let (client, own) = (&unit.session.client, &mut unit.session.subscriptions);
        unit.state.clients.pubsub.subscribe(client, own, KINDS[KIND], name);
        confirm::<KIND>(unit, b"subscribe", Some(name), reply);
    }
    Ok(())
}

fn unsubscribe<const KIND: usize>(
    unit: &mut Unit<'_>,
    args: Args<'_>,
    reply: &mut Reply,
) -> CommandResult {
    let names: Vec<Box<[u8]>> = match &args[1..] {
        [] => unit.session.subscriptions.names(KINDS[KIND]).iter().cloned().collect(),
        named => named.iter().map(|&name| name.into()).collect(),
    };
    if names.is_empty() {
        confirm::<KIND>(unit, b"unsubscribe", None, reply);
    }
    for name in names {
        let (client, own) = (&unit.session.client, &mut unit.session.subscriptions);
        unit.state.clients.pubsub.unsubscribe(client, own, KINDS[KIND], &name);
        confirm::<KIND>(unit, b"unsubscribe", Some(&name), reply);
    }
    Ok(())
}

/// A confirmation is a push. So where CLIENT REPLY drops replies, it is sent as a message is.
fn confirm<const KIND: usize>(
    unit: &mut Unit<'_>,
    verb: &[u8],
    name: Option<&[u8]>,
    reply: &mut Reply,
) {
    let [channels, patterns, shards] = unit.session.subscriptions.counts();
    let write = |reply: &mut Reply| {
        reply.push(3);
        reply.bulk([PREFIXES[KIND], verb].concat());
        reply.bulk_or_null(name);
        reply.count(if KIND == SHARD { shards } else { channels + patterns });
    };
    if unit.session.wants_replies() {
        return write(reply);
    }
    let (mut push, outbox) = (Reply::for_client(reply.protocol()), &mut unit.state.outbox);
    write(&mut push);
    unit.session.client.profile.lock().protocol = reply.protocol();
    outbox.insert(outbox.mark(), push.take_output().bytes, vec![unit.session.client.clone()]);
}

fn publish<const KIND: usize>(
    unit: &mut Unit<'_>,
    args: Args<'_>,
    reply: &mut Reply,
) -> CommandResult {
    let state = &mut *unit.state;
    let (pubsub, events_before) = (&state.clients.pubsub, state.data.tx.events().len());
    reply.count(pubsub.publish(KINDS[KIND], [args[1], args[2]], events_before, &mut state.outbox));
    if state.replication.is_feeding() {
        state.outbox.pass_to_replicas(&args);
    }
    Ok(())
}

fn channels<const KIND: usize>(
    unit: &mut Unit<'_>,
    args: Args<'_>,
    reply: &mut Reply,
) -> CommandResult {
    if args.len() > 3 {
        let lead = b"ERR unknown subcommand or wrong number of arguments for '";
        return Err(CommandError::join(&[lead, args[1], b"'. Try PUBSUB HELP."]));
    }
    let mut names: Vec<_> = unit.state.clients.pubsub.names(KINDS[KIND]).collect();
    names.retain(|name| args.get(2).is_none_or(|pattern| glob::matches(pattern, name)));
    let rules = unit.session.login.rules();
    names.retain(|name| rules.may_read_key_in(name));
    reply.bulks(names);
    Ok(())
}

fn numsub<const KIND: usize>(
    unit: &mut Unit<'_>,
    args: Args<'_>,
    reply: &mut Reply,
) -> CommandResult {
    reply.array((args.len() - 2) * 2);
    for &name in &args[2..] {
        reply.bulk(name);
        reply.count(unit.state.clients.pubsub.listener_count(KINDS[KIND], name));
    }
    Ok(())
}

fn numpat(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.count(unit.state.clients.pubsub.names(KINDS[PATTERN]).len());
    Ok(())
}
