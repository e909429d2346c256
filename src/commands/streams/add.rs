//! Appending and trimming, and the settings that govern them.

use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_128;

use super::ids;
use super::lookup::{StreamEdit, first_retention};
use crate::commands::replay::{could_differ, is_replay};
use crate::commands::{
    Access::*, Acl, Args, CommandError, CommandError::Fixed, CommandResult, DataCommand, Options,
    flags::*,
};
use crate::resp::Reply;
use crate::store::stream::{History, Id, References, Retention, Stream, Threshold, Trim};
use crate::store::{Collection, EventClass, Millis, Tx};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("xadd", xadd).arity(-5).key(Update).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::STREAM)
        .doc("key [NOMKSTREAM] [KEEPREF|DELREF|ACKED] [IDMPAUTO producer|IDMP producer message] \
              [(MAXLEN [=|~] max-entries|MINID [=|~] id) [LIMIT limit]] (*|new-id) (field value)...",
             "Appends an entry to a stream, and may trim it."),
    DataCommand::new("xtrim", xtrim).arity(-4).key(Delete).flags(&[WRITE]).acl(Acl::STREAM)
        .doc("key (MAXLEN [=|~] max-entries|MINID [=|~] id) [LIMIT limit] [KEEPREF|DELREF|ACKED]",
             "Removes the oldest entries of a stream."),
    DataCommand::new("xsetid", xsetid).arity(-3).key(Update).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::STREAM)
        .doc("key new-id [ENTRIESADDED entries-added] [MAXDELETEDID id]", "Sets a stream's last id and counters."),
    DataCommand::new("xcfgset", xcfgset).arity(-2).key(Update).flags(&[WRITE, FAST]).acl(Acl::STREAM)
        .doc("key [IDMP-DURATION duration] [IDMP-MAXSIZE count]", "Sets how long and how many idempotent appends are remembered."),
    DataCommand::new("xidmprecord", xidmprecord).arity(5).key(Update).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::STREAM)
        .doc("key producer message id", "Records an entry as an idempotent append."),
];

/// The most bytes in the fields and values of one entry.
const MAX_ENTRY_BYTES: usize = 1 << 30;
/// The most entries that a `~` trim removes, unless LIMIT says otherwise.
const DEFAULT_TRIM_LIMIT: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
enum NewId {
    Auto,
    AtTime(u64),
    Exact(Id),
}

impl NewId {
    #[inline]
    fn parse(text: &[u8]) -> CommandResult<Self> {
        match ids::time_only(text) {
            _ if text == b"*" => Ok(Self::Auto),
            Some(ms) => ms.map(Self::AtTime),
            None => ids::exact(text).map(Self::Exact),
        }
    }

    #[inline]
    fn after(self, history: History, now: Millis) -> CommandResult<Id> {
        let last = history.last_id;
        let next = last.next().filter(|_| history.entries_added < i64::MAX as u64).ok_or(Fixed(
            "ERR The stream has exhausted the last possible ID, unable to add more items",
        ))?;
        let id = match self {
            Self::Auto => next.max(Id { ms: now.max(0) as u64, seq: 0 }),
            Self::AtTime(ms) if ms == next.ms => next,
            Self::AtTime(ms) => Id { ms, seq: 0 },
            Self::Exact(id) => id,
        };
        (id > last).then_some(id).ok_or(Fixed(
            "ERR The ID specified in XADD is equal or smaller than the target stream top item",
        ))
    }
}

/// The options that XADD and XTRIM share.
#[derive(Default)]
struct TrimOptions {
    threshold: Option<Threshold>,
    is_approximate: bool,
    limit: Option<usize>,
    references: Option<References>,
}

impl TrimOptions {
    /// Reads one of the options. Returns false if `word` is not one.
    #[inline]
    fn take(&mut self, word: &[u8], options: &mut Options<'_>) -> CommandResult<bool> {
        let has_value = !options.rest().is_empty();
        match word {
            b"MAXLEN" | b"MINID" if has_value => {
                if self.threshold.is_some() {
                    return Err(Fixed(
                        "ERR syntax error, MAXLEN and MINID options at the same time are not compatible",
                    ));
                }
                if let [b"~" | b"=", _, ..] = options.rest() {
                    self.is_approximate = options.value()? == b"~";
                }
                self.threshold = Some(if word == b"MINID" {
                    Threshold::MinId(ids::exact(options.value()?)?)
                } else {
                    Threshold::MaxLen(size(options, "ERR The MAXLEN argument must be >= 0.")?)
                });
            }
            b"LIMIT" if has_value => {
                self.limit = Some(size(options, "ERR The LIMIT argument must be >= 0.")?);
            }
            _ if self.references.is_none() => {
                self.references = ids::references(word);
                return Ok(self.references.is_some());
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    #[inline]
    fn finish(self, is_replay: bool, is_required: bool) -> CommandResult<Option<Trim>> {
        let Self { threshold, is_approximate, limit, references } = self;
        if threshold.is_none() && limit.is_some_and(|limit| limit > 0) {
            return Err(Fixed(
                "ERR syntax error, LIMIT cannot be used without specifying a trimming strategy",
            ));
        }
        if threshold.is_none() && is_required {
            return Err(Fixed("ERR syntax error, XTRIM must be called with a trimming strategy"));
        }
        let limit = match (limit, is_approximate) {
            (_, true) if is_replay => {
                return Err(could_differ("a trim with ~ stops where a block of entries ends"));
            }
            // Redis passes a `~` trim on as an exact one, with its LIMIT still there.
            _ if is_replay => usize::MAX,
            (Some(_), false) => {
                return Err(Fixed(
                    "ERR syntax error, LIMIT cannot be used without the special ~ option",
                ));
            }
            (None, false) | (Some(0), true) => usize::MAX,
            (limit, true) => limit.unwrap_or(DEFAULT_TRIM_LIMIT),
        };
        let references = references.unwrap_or_default();
        Ok(threshold.map(|threshold| Trim { threshold, is_approximate, limit, references }))
    }
}

#[inline]
fn size(options: &mut Options<'_>, if_negative: &'static str) -> CommandResult<usize> {
    usize::try_from(options.int()?).map_err(|_| Fixed(if_negative))
}

/// The producer of an idempotent append, and its message id. With IDMPAUTO there is no id, and a
/// digest of the entry is used.
struct Idempotent<'a> {
    producer: &'a [u8],
    message: Option<&'a [u8]>,
}

impl<'a> Idempotent<'a> {
    fn parse(is_named: bool, options: &mut Options<'a>) -> CommandResult<Self> {
        let producer = options.value()?;
        let message = is_named.then(|| options.value()).transpose()?;
        match (producer, message) {
            ([], None) => Err(Fixed("ERR syntax error, IDMPAUTO requires a non-empty producer ID")),
            ([], _) => Err(Fixed("ERR syntax error, IDMP requires a non-empty producer ID")),
            (_, Some([])) => {
                Err(Fixed("ERR syntax error, IDMP requires a non-empty idempotent ID"))
            }
            _ => Ok(Self { producer, message }),
        }
    }

    fn message(&self, items: &[&[u8]]) -> SmallVec<[u8; 40]> {
        self.message.map_or_else(
            || SmallVec::from_slice(digest(items).as_flattened()),
            SmallVec::from_slice,
        )
    }
}

/// The message id under IDMPAUTO, whatever the order of its pairs. It is Redis's, so that a
/// repeat is still recognised after the stream has moved between the two.
fn digest(items: &[&[u8]]) -> [[u8; 8]; 2] {
    let (mut sums, mut xors, mut joined) = ([0u64; 2], [0u64; 2], SmallVec::<[u8; 256]>::new());
    for [field, value] in items.as_chunks().0 {
        joined.clear();
        for part in [*field, &(field.len() as u64).to_le_bytes(), *value] {
            joined.extend_from_slice(part);
        }
        let hash = xxh3_128(&joined);
        for (at, half) in [hash as u64, (hash >> 64) as u64].into_iter().enumerate() {
            (sums[at], xors[at]) = (sums[at].wrapping_add(half), xors[at] ^ half);
        }
    }
    [sums[0] ^ xors[1].rotate_left(1), sums[1] ^ xors[0].rotate_left(1)].map(u64::to_le_bytes)
}

fn xadd(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (now, is_replay, retention) = (tx.now(), is_replay(tx), first_retention(tx));
    let (mut options, mut trim) = (args.options(2), TrimOptions::default());
    let (mut new_id, mut idempotent, mut creates) = (NewId::Auto, None, true);
    while let Some(word) = options.keyword() {
        match (&word[..], options.rest().len()) {
            (b"*", _) => break,
            (b"NOMKSTREAM", _) => creates = false,
            (b"IDMPAUTO", 1..) | (b"IDMP", 2..) => {
                if idempotent.is_some() {
                    return Err(Fixed("ERR syntax error, IDMP/IDMPAUTO specified multiple times"));
                }
                idempotent = Some(Idempotent::parse(&word[..] == b"IDMP", &mut options)?);
            }
            _ if trim.take(&word, &mut options)? => {}
            _ => {
                new_id = NewId::parse(options.last())?;
                break;
            }
        }
    }
    if idempotent.is_some() && new_id != NewId::Auto && !is_replay {
        return Err(Fixed(
            "ERR syntax error, IDMP/IDMPAUTO can be used only with auto-generated IDs",
        ));
    }
    let (trim, items) = (trim.finish(is_replay, false)?, options.rest());
    if items.is_empty() || items.len() % 2 == 1 {
        return Err(CommandError::arity("xadd"));
    }
    if new_id == NewId::Exact(Id::MIN) {
        return Err(Fixed("ERR The ID specified in XADD must be greater than 0-0"));
    }
    let idempotent = idempotent.map(|idempotent| (idempotent.producer, idempotent.message(items)));
    let id = tx.edit(args[1], |stream: &mut StreamEdit<'_>| {
        if stream.is_new() && !creates {
            return Ok(None);
        }
        if let Some((producer, message)) = idempotent.as_ref().filter(|_| !is_replay)
            && let Some(id) =
                stream.idempotency().and_then(|sent| sent.find(producer, message, now))
        {
            stream.count_duplicate();
            return Ok(Some(id));
        }
        let id = new_id.after(stream.history(), now)?;
        if items.iter().map(|item| item.len()).sum::<usize>() > MAX_ENTRY_BYTES {
            return Err(Fixed("ERR Elements are too large to be stored"));
        }
        stream.expire_records(now);
        stream.append(id, items);
        stream.notify("xadd");
        if stream.is_new() {
            stream.set_retention(retention);
        }
        if let Some((producer, message)) = &idempotent {
            stream.remember(producer, message, id);
        }
        if trim.as_ref().is_some_and(|trim| stream.trim(trim) > 0) {
            stream.notify("xtrim");
        }
        stream.set_dirty_count(1);
        Ok(Some(id))
    })??;
    reply.bulk_or_null(id.map(Id::to_text));
    Ok(())
}

fn xtrim(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (mut options, mut trim) = (args.options(2), TrimOptions::default());
    while let Some(word) = options.keyword() {
        if !trim.take(&word, &mut options)? {
            return Err(CommandError::SYNTAX);
        }
    }
    let trim = trim.finish(is_replay(tx), true)?.ok_or(CommandError::SYNTAX)?;
    let removed = tx.edit(args[1], |stream: &mut StreamEdit<'_>| stream.trim(&trim))?;
    if removed > 0 {
        tx.notify(EventClass::STREAM, "xtrim", args[1]);
    }
    reply.count(removed);
    Ok(())
}

fn xsetid(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let refusal = |bound| {
        Err(CommandError::new(format!("ERR The ID specified in XSETID is smaller than {bound}")))
    };
    let (last_id, mut options) = (ids::exact(args[2])?, args.options(3));
    let (mut added, mut max_deleted) = (None, Id::MIN);
    while let Some(word) = options.keyword() {
        match &word[..] {
            b"ENTRIESADDED" => {
                added = Some(size(&mut options, "ERR entries_added must be positive")?);
            }
            b"MAXDELETEDID" => max_deleted = ids::exact(options.value()?)?,
            _ => return Err(CommandError::SYNTAX),
        }
        if last_id < max_deleted {
            return refusal("the provided max_deleted_entry_id");
        }
    }
    edit_existing(tx, args[1], reply, |stream| {
        let old = stream.history();
        if last_id < old.max_deleted {
            return refusal("current max_deleted_entry_id");
        }
        if stream.last().is_some_and(|last| last_id < last.id) {
            return refusal("the target stream top item");
        }
        if added.is_some_and(|added| added < stream.len()) {
            return Err(Fixed(
                "ERR The entries_added specified in XSETID is smaller than the target stream length",
            ));
        }
        stream.rewrite_history(History {
            last_id,
            entries_added: added.map_or(old.entries_added, |added| added as u64),
            max_deleted: if max_deleted == Id::MIN { old.max_deleted } else { max_deleted },
        });
        stream.notify("xsetid");
        Ok(())
    })
}

fn xcfgset(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    edit_existing(tx, args[1], reply, |stream| {
        let (mut options, mut seconds, mut max_records) = (args.options(2), None, None);
        while let Some(word) = options.keyword() {
            let (setting, name, most, unit) = match &word[..] {
                _ if options.rest().is_empty() => return Err(CommandError::SYNTAX),
                b"IDMP-DURATION" => {
                    (&mut seconds, "IDMP-DURATION", Retention::MAX.seconds as i64, "seconds")
                }
                b"IDMP-MAXSIZE" => {
                    (&mut max_records, "IDMP-MAXSIZE", Retention::MAX.max_records as i64, "entries")
                }
                _ => return Err(CommandError::SYNTAX),
            };
            if setting.is_some() {
                return Err(CommandError::new(format!("ERR {name} specified multiple times")));
            }
            if !(1..=most).contains(setting.insert(options.int()?)) {
                let text = format!("ERR {name} must be between 1 and {most} {unit}");
                return Err(CommandError::new(text));
            }
        }
        seconds.or(max_records).ok_or(Fixed("ERR At least one parameter must be specified"))?;
        let old = stream.retention();
        stream.set_retention(Retention {
            seconds: seconds.map_or(old.seconds, |seconds| seconds as u64),
            max_records: max_records.map_or(old.max_records, |most| most as usize),
        });
        Ok(())
    })
}

fn xidmprecord(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (producer, message, id) = (args[2], args[3], ids::exact(args[4])?);
    let (now, is_replay) = (tx.now(), is_replay(tx));
    if producer.is_empty() {
        return Err(Fixed("ERR producer ID must be non-empty"));
    }
    if message.is_empty() {
        return Err(Fixed("ERR idempotent ID must be non-empty"));
    }
    edit_existing(tx, args[1], reply, |stream| {
        stream.get(id).ok_or(Fixed("ERR No such message in stream"))?;
        // A replay does not check: when the command first ran, any earlier record had expired.
        let sent = stream.idempotency().filter(|_| !is_replay);
        match sent.and_then(|sent| sent.find(producer, message, now)) {
            None => stream.remember(producer, message, id),
            Some(known) if known == id => {}
            Some(_) => {
                return Err(Fixed(
                    "ERR IID already exists for this producer with a different stream ID",
                ));
            }
        }
        Ok(())
    })
}

/// Changes a stream that must exist, and answers OK.
fn edit_existing(
    tx: &mut Tx,
    key: &[u8],
    reply: &mut Reply,
    change: impl FnOnce(&mut StreamEdit<'_>) -> CommandResult,
) -> CommandResult {
    tx.edit::<Stream, _>(key, |stream| {
        if stream.is_new() { Err(CommandError::NO_SUCH_KEY) } else { change(stream) }
    })??;
    reply.ok();
    Ok(())
}
