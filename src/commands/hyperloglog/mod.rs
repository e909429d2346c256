//! HyperLogLog commands. A HyperLogLog is a string with the same bytes as in Redis.
//!
//! Each change has its own command as its effect, since that is far shorter than the bytes.

mod dense;
mod estimate;
mod registers;
mod sketch;
mod sparse;

use smallvec::SmallVec;

use self::registers::{Corrupt, REGISTERS, Registers, Sample};
use self::sketch::Sketch;
use super::{Access::*, Acl, Args, CommandError, CommandResult, DataCommand, Keys, flags::*};
use crate::resp::Reply;
use crate::store::{Effects, Entry, EventClass, Expiry, ExpiryMode, Text, Tx};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("pfadd", pfadd).arity(-2).key(Insert).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::HYPERLOGLOG)
        .doc("key [element...]", "Adds elements to a HyperLogLog, and says whether that changed it."),
    DataCommand::new("pfcount", pfcount).arity(-2).keys(Keys::ALL, &[ReadAndCache]).flags(&[READONLY, MAY_REPLICATE]).acl(Acl::HYPERLOGLOG)
        .doc("key...", "Estimates how many different elements were added to these HyperLogLogs."),
    DataCommand::new("pfmerge", pfmerge).arity(-2).keys(Keys::ALL, &[ReadInsert, Read]).flags(&[WRITE, DENY_OOM]).acl(Acl::HYPERLOGLOG)
        .doc("destination [source...]", "Adds the elements of other HyperLogLogs to one."),
    DataCommand::new("pfdebug", pfdebug).arity(3).keys(Keys::SECOND, &[ReadAndCache]).flags(&[WRITE, DENY_OOM, ADMIN]).acl(Acl::HYPERLOGLOG)
        .doc("(GETREG|DECODE|ENCODING|TODENSE) key", "Shows how a HyperLogLog is stored, or makes it dense."),
];

/// The undo steps for this many registers take about as much memory as a copy of them all.
const MANY_REGISTERS: usize = 128;

impl From<Corrupt> for CommandError {
    fn from(_: Corrupt) -> Self {
        Self::Fixed("INVALIDOBJ Corrupted HLL object detected")
    }
}

#[inline]
fn sketch_of(entry: Option<&Entry>) -> CommandResult<Option<Sketch<'_>>> {
    let sketch = match entry.map(Entry::text).transpose()? {
        None => return Ok(None),
        Some(Text::Bytes(bytes)) => Sketch::parse(bytes),
        Some(Text::Int(_)) => None,
    };
    const OTHER: &str = "WRONGTYPE Key is not a valid HyperLogLog string value.";
    sketch.map(Some).ok_or(CommandError::Fixed(OTHER))
}

/// Makes `value` the string at the first of `keys`, which are all the keys that the effect reads.
fn store(tx: &mut Tx, keys: &[&[u8]], value: &[u8], describe: impl FnOnce(&mut Effects)) {
    tx.change_as(keys, describe, |tx| tx.set_string(keys[0], Text::Bytes(value), Expiry::Keep));
}

fn pfadd(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (key, old) = (args[1], sketch_of(tx.peek(args[1]))?);
    let is_new = old.is_none();
    let mut sketch = old.unwrap_or_else(Sketch::empty);
    let samples = args[2..].iter().map(|&element| (element, Sample::of(element)));
    let mut raising = SmallVec::<[(&[u8], Sample); 16]>::new();
    let mut in_place = false;
    if let Some(packed) = sketch.dense_registers() {
        raising.extend(samples.filter(|(_, it)| dense::raised_group(packed, *it).is_some()));
        in_place = raising.len() < MANY_REGISTERS;
        if !in_place {
            // An earlier element may have raised the same register.
            raising.retain(|(_, sample)| sketch.raise(*sample, 0).is_ok_and(|has_risen| has_risen));
        }
    } else {
        for (element, sample) in samples {
            if sketch.raise(sample, tx.hll_sparse_max_bytes)? {
                raising.push((element, sample));
            }
        }
    }
    let has_changed = is_new || !raising.is_empty();
    reply.flag(has_changed);
    if !has_changed {
        return Ok(());
    }
    let describe = |effects: &mut Effects| {
        effects.extend("PFADD", key, &[]);
        raising.iter().for_each(|(element, _)| effects.extend("PFADD", key, &[element]));
    };
    let before = tx.dirty_count();
    let raised = if in_place {
        let samples = raising.iter().map(|(_, sample)| *sample);
        tx.change_as(&[], describe, |tx| raise_in_place(tx, key, samples))?
    } else {
        store(tx, &[key], &sketch.into_changed(), describe);
        raising.len()
    };
    tx.recount_changes(before, raised + usize::from(is_new));
    tx.notify(EventClass::STRING, "pfadd", key);
    Ok(())
}

/// Writes only the bytes that change in the dense HyperLogLog at `key`, and counts the raises.
fn raise_in_place(
    tx: &mut Tx,
    key: &[u8],
    samples: impl Iterator<Item = Sample>,
) -> CommandResult<usize> {
    let mut raised = 0;
    for sample in samples {
        let sketch = sketch_of(tx.peek(key))?.ok_or(Corrupt)?;
        let (raising, outdating) = (sketch.patch_to_raise(sample), sketch.patch_to_drop_count());
        if let Some((at, bytes)) = raising {
            raised += 1;
            tx.patch_string(key, at, &bytes)?;
        }
        if let Some((at, bytes)) = outdating {
            tx.patch_string(key, at, &bytes)?;
        }
    }
    Ok(raised)
}

fn pfcount(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let count = match args[1..] {
        [key] => count_and_cache(tx, key)?,
        _ => {
            let mut union = Registers::ZERO;
            for key in &args[1..] {
                sketch_of(tx.entry(key))?.map_or(Ok(()), |sketch| sketch.merge_into(&mut union))?;
            }
            estimate::cardinality(&registers::histogram(&union))
        }
    };
    reply.int(count);
    Ok(())
}

fn count_and_cache(tx: &mut Tx, key: &[u8]) -> CommandResult<i64> {
    let Some(sketch) = sketch_of(tx.entry(key))? else { return Ok(0) };
    if let Some(count) = sketch.cached_count() {
        return Ok(count);
    }
    let count = estimate::cardinality(&sketch.histogram()?);
    // A server that must not change its data, such as a replica, counts afresh each time.
    if tx.expiry_mode() == ExpiryMode::Hide {
        return Ok(count);
    }
    let describe = |effects: &mut Effects| effects.command(&[b"PFCOUNT", key]);
    if sketch.dense_registers().is_some() {
        let bytes = count.to_le_bytes();
        let patch = |tx: &mut Tx| tx.patch_string(key, sketch::COUNT.start, &bytes);
        tx.cache(|tx| tx.change_as(&[], describe, patch))?;
    } else {
        // A short string stays within its entry only if it is written whole.
        let counted = sketch.into_counted(count);
        tx.cache(|tx| store(tx, &[key], &counted, describe));
    }
    Ok(count)
}

fn pfmerge(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (mut union, mut any_dense) = (Registers::ZERO, false);
    for key in &args[1..] {
        if let Some(sketch) = sketch_of(tx.entry(key))? {
            sketch.merge_into(&mut union)?;
            any_dense |= sketch.dense_registers().is_some();
        }
    }
    let mut merged = sketch_of(tx.peek(args[1]))?.unwrap_or_else(Sketch::empty);
    if any_dense {
        merged.set_dense(&union);
    } else {
        merged.raise_sparse_to(&union, tx.hll_sparse_max_bytes)?;
    }
    store(tx, &args[1..], &merged.into_changed(), |effects| effects.command(&args));
    tx.notify(EventClass::STRING, "pfadd", args[1]);
    reply.ok();
    Ok(())
}

fn pfdebug(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    const MISSING: CommandError = CommandError::Fixed("ERR The specified key does not exist");
    let (key, mut sketch) = (args[2], sketch_of(tx.peek(args[2]))?.ok_or(MISSING)?);
    let is_sparse = sketch.dense_registers().is_none();
    match &args.keyword(1)[..] {
        b"ENCODING" => reply.status(if is_sparse { "sparse" } else { "dense" }),
        b"DECODE" if is_sparse => reply.bulk(sparse::describe(sketch.body())),
        b"DECODE" => return Err(CommandError::Fixed("ERR HLL encoding is not sparse")),
        action @ (b"GETREG" | b"TODENSE") => {
            let registers = sketch.registers()?;
            if is_sparse {
                sketch.set_dense(&registers);
                let describe = |effects: &mut Effects| {
                    effects.command(&[b"PFDEBUG", b"TODENSE", key]);
                };
                store(tx, &[key], &sketch.into_bytes(), describe);
            }
            if action == b"GETREG" {
                reply.array(REGISTERS);
                registers.iter().for_each(|&rank| reply.int(rank.into()));
            } else {
                reply.flag(is_sparse);
            }
        }
        _ => return Err(CommandError::join(&[b"ERR Unknown PFDEBUG subcommand '", args[1], b"'"])),
    }
    Ok(())
}
