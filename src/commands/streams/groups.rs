//! XGROUP.

use super::ids;
use super::lookup::{StreamEdit, bad_subcommand, first_retention, no_group};
use crate::commands::{
    Access::*, Acl, Args, CommandError, CommandError::Fixed, CommandResult, DataCommand, Keys,
    flags::*,
};
use crate::resp::Reply;
use crate::store::Tx;
use crate::store::stream::{Id, Name, Position, Stream};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("xgroup|create", create).arity(-5).keys(Keys::SECOND, &[Insert]).flags(&[WRITE, DENY_OOM]).acl(Acl::STREAM)
        .doc("key group (id|$) [MKSTREAM] [ENTRIESREAD entries-read]", "Creates a consumer group."),
    DataCommand::new("xgroup|setid", setid).arity(-5).keys(Keys::SECOND, &[Update]).flags(&[WRITE]).acl(Acl::STREAM)
        .doc("key group (id|$) [ENTRIESREAD entries-read]", "Sets how far a group has read."),
    DataCommand::new("xgroup|destroy", destroy).arity(4).keys(Keys::SECOND, &[Delete]).flags(&[WRITE]).acl(Acl::STREAM)
        .doc("key group", "Deletes a consumer group."),
    DataCommand::new("xgroup|createconsumer", createconsumer).arity(5).keys(Keys::SECOND, &[Insert]).flags(&[WRITE, DENY_OOM]).acl(Acl::STREAM)
        .doc("key group consumer", "Adds a consumer to a group."),
    DataCommand::new("xgroup|delconsumer", delconsumer).arity(5).keys(Keys::SECOND, &[Delete]).flags(&[WRITE]).acl(Acl::STREAM)
        .doc("key group consumer", "Deletes a consumer with its pending entries."),
];

const NO_KEY: CommandError = Fixed(
    "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to \
     use the MKSTREAM option to create an empty stream automatically.",
);

fn create(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (entries_read, creates_stream) = parse_options(args, true)?;
    let retention = first_retention(tx);
    tx.edit_as("xgroup-create", args[2], |stream: &mut StreamEdit<'_>| {
        if stream.is_new() && !creates_stream {
            return Err(NO_KEY);
        }
        if args.len() > 8 {
            return Err(bad_subcommand("XGROUP", args[1]));
        }
        let position = position(stream, args[4], ids::exact, entries_read)?;
        if !stream.create_group(args[3], position) {
            return Err(Fixed("BUSYGROUP Consumer Group name already exists"));
        }
        if stream.is_new() {
            stream.set_retention(retention);
        }
        reply.ok();
        Ok(())
    })?
}

fn setid(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (entries_read, _) = parse_options(args, false)?;
    edit_group(tx, args, |stream, group| {
        if args.len() > 7 {
            return Err(bad_subcommand("XGROUP", args[1]));
        }
        let position = position(stream, args[4], |text| ids::bound(text, 0), entries_read)?;
        stream.move_group(group, position);
        stream.notify("xgroup-setid");
        reply.ok();
        Ok(())
    })
}

fn destroy(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let destroy =
        |stream: &mut StreamEdit<'_>| (!stream.is_new()).then(|| stream.destroy_group(args[3]));
    reply.flag(tx.edit_as("xgroup-destroy", args[2], destroy)?.ok_or(NO_KEY)?);
    Ok(())
}

fn createconsumer(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let now = tx.now();
    edit_group(tx, args, |stream, group| {
        reply.flag(!stream.groups()[group].consumers().contains_key(args[4]));
        stream.ensure_consumer(group, args[4], now);
        Ok(())
    })
}

fn delconsumer(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    edit_group(tx, args, |stream, group| {
        reply.count(stream.delete_consumer(group, args[4]));
        Ok(())
    })
}

/// Gives ENTRIESREAD, and whether there is MKSTREAM.
fn parse_options(args: Args<'_>, is_create: bool) -> CommandResult<(Option<u64>, bool)> {
    let (mut options, mut entries_read, mut creates_stream) = (args.options(5), None, false);
    while let Some(word) = options.keyword() {
        match &word[..] {
            b"MKSTREAM" if is_create => creates_stream = true,
            b"ENTRIESREAD" if !options.rest().is_empty() => match options.int()? {
                ..-1 => return Err(Fixed("ERR value for ENTRIESREAD must be positive or -1")),
                read => entries_read = u64::try_from(read).ok(),
            },
            _ => return Err(bad_subcommand("XGROUP", args[1])),
        }
    }
    Ok((entries_read, creates_stream))
}

fn position(
    stream: &Stream,
    text: &[u8],
    parse: fn(&[u8]) -> CommandResult<Id>,
    entries_read: Option<u64>,
) -> CommandResult<Position> {
    let history = stream.history();
    Ok(Position {
        last_id: if text == b"$" { history.last_id } else { parse(text)? },
        entries_read: entries_read.map(|read| read.min(history.entries_added)),
    })
}

fn edit_group(
    tx: &mut Tx,
    args: Args<'_>,
    change: impl FnOnce(&mut StreamEdit<'_>, &Name) -> CommandResult,
) -> CommandResult {
    tx.edit(args[2], |stream: &mut StreamEdit<'_>| {
        match stream.group(args[3]).map(|group| group.name().clone()) {
            Some(group) => change(stream, &group),
            None if stream.is_new() => Err(NO_KEY),
            None => Err(no_group(args[2], args[3])),
        }
    })?
}
