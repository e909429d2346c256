//! A stream's entries, as listpacks that each follow the id that they count from.
//!
//! ```text
//! listpack = live deleted count field... 0  entry...
//! entry    = flags ms seq (value... | count (field value)...) items-before-this-one
//! ```

use smallvec::SmallVec;

use super::{from_raw, raw};
use crate::durability::rdb::Fault;
use crate::durability::rdb::input::Input;
use crate::durability::rdb::listpack::{Reader, Writer};
use crate::durability::rdb::output::write_string;
use crate::store::TextBytes;
use crate::store::stream::{Block, Id, Stream};

const DELETED: i64 = 1;
const SHARED_FIELDS: i64 = 2;
const BAD: Fault = Fault::Damaged("a malformed block of stream entries");

/// How much a listpack may grow when its shared fields are spelled out for each entry.
/// One of the usual 100 entries cannot reach this.
const MAX_GROWTH: usize = 1024;

pub fn write_block(out: &mut Vec<u8>, block: &Block) {
    write_string(out, &raw(block.base()));
    let mut pack = Writer::start(out, block.memory_usage() > 16 << 10);
    write_entries(&mut pack, block);
    pack.finish();
}

fn write_entries(pack: &mut Writer<'_>, block: &Block) {
    let first = block.records().take(1).flat_map(|record| record.pairs());
    let (fields, base): (SmallVec<[_; 16]>, _) =
        (first.map(|(field, _)| field).collect(), block.base());
    [block.count(), 0, fields.len()].into_iter().for_each(|count| pack.int(count as i64));
    fields.iter().for_each(|field| pack.text(*field));
    pack.int(0);
    for record in block.records() {
        let (start, pairs) = (pack.count(), record.pairs());
        let shares = pairs.len() == fields.len()
            && record.pairs().zip(&fields).all(|((own, _), field)| *own.bytes() == *field.bytes());
        pack.int(if shares { SHARED_FIELDS } else { 0 });
        pack.int(record.id.ms.wrapping_sub(base.ms) as i64);
        pack.int(record.id.seq.wrapping_sub(base.seq) as i64);
        if !shares {
            pack.int(pairs.len() as i64);
        }
        for (field, value) in pairs {
            if !shares {
                pack.text(field);
            }
            pack.text(value);
        }
        pack.int((pack.count() - start) as i64);
    }
}

pub fn read(input: &mut Input<'_>) -> Result<Stream, Fault> {
    let (mut stream, mut bytes) = (Stream::default(), Vec::new());
    for _ in 0..input.length()? {
        input.string_into(&mut bytes)?;
        let base = from_raw(bytes[..].try_into().map_err(|_| BAD)?);
        input.string_into(&mut bytes)?;
        stream.end_block();
        read_block(&bytes, base, &mut stream)?;
    }
    Ok(stream)
}

fn read_block(bytes: &[u8], base: Id, stream: &mut Stream) -> Result<(), Fault> {
    let count = |pack: &mut Reader<'_>| usize::try_from(pack.int()?).map_err(|_| BAD);
    let pack = &mut Reader::new(bytes)?;
    let (live, deleted) = (count(pack)?, count(pack)?);
    let fields: Vec<_> = (0..count(pack)?).map(|_| pack.text()).collect::<Result<_, _>>()?;
    if pack.int()? != 0 {
        return Err(BAD);
    }
    let fields_size: usize = fields.iter().map(|field| field.len()).sum();
    if fields_size.saturating_mul(live) / MAX_GROWTH > bytes.len() {
        return Err(Fault::Unsupported(
            "it has a stream block in which over 1,000 entries share very long field names".into(),
        ));
    }
    let (mut items, mut live_left) = (Vec::<TextBytes<'_>>::new(), live);
    for _ in 0..live + deleted {
        let flags = pack.int()?;
        let ms = base.ms.wrapping_add_signed(pack.int()?);
        let id = Id { ms, seq: base.seq.wrapping_add_signed(pack.int()?) };
        items.clear();
        let stored = if flags & SHARED_FIELDS != 0 {
            for field in &fields {
                items.extend([field.bytes(), pack.text()?.bytes()]);
            }
            3 + fields.len()
        } else {
            for _ in 0..count(pack)? * 2 {
                items.push(pack.text()?.bytes());
            }
            4 + items.len()
        };
        if count(pack)? != stored || items.is_empty() {
            return Err(BAD);
        }
        if flags & DELETED == 0 {
            live_left = live_left.checked_sub(1).ok_or(BAD)?;
            if id <= stream.history().last_id {
                return Err(Fault::Damaged("stream entries that are out of order"));
            }
            stream.push(id, &items.iter().map(|item| &item[..]).collect::<SmallVec<[_; 32]>>());
        }
    }
    if live_left > 0 || pack.next().is_some() { Err(BAD) } else { Ok(()) }
}
