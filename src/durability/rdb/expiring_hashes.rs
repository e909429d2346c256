//! Hashes whose fields have expiry times. Redis and Valkey encode them differently:
//!
//! | Server | Type | Contents |
//! | --- | --- | --- |
//! | Redis | 25 | The soonest time, then a listpack of each field, value, and time or 0 |
//! | Redis | 24 | The soonest time and a count, then each offset from that time, field and value |
//! | Before Redis 7.4 was final | 23, 22 | The same without the soonest time, and with whole times |
//! | Valkey | 22 | A count, then each field, value, and time or -1 |
//!
//! An offset counts from 1, and 0 stands for no time.

use super::collections::{is_new, limits_of, read_items};
use super::format::{Version, types::*};
use super::input::Input;
use super::output::{write_length, write_text, write_type_and_key};
use super::{Fault, listpack};
use crate::store::hash::{Builder, Field, Hash};
use crate::store::{Collection, Millis, Text};

const BAD_TIME: Fault = Fault::Damaged("a field's expiry time that is not a time");
const VALKEYS_NO_TIME: Millis = -1;

/// The soonest time in a hash that is to be written with its times.
#[inline]
pub fn soonest(hash: &Hash, version: Version) -> Option<Millis> {
    if version == Version::Eleven { None } else { hash.soonest_expiry() }
}

pub fn write(
    out: &mut Vec<u8>,
    key: Option<&[u8]>,
    hash: &Hash,
    soonest: Millis,
    version: Version,
) {
    if hash.is_packed() && version != Version::Valkey {
        write_type_and_key(out, EXPIRING_HASH_LISTPACK, key);
        out.extend(soonest.to_le_bytes());
        let items = |Field { name, value, expiry }| [name, value, Text::Int(expiry.unwrap_or(0))];
        return listpack::write(out, hash.fields().flat_map(items));
    }
    write_head(out, key, hash.len(), soonest, version);
    for Field { name, value, expiry } in hash.fields() {
        write_before_field(out, expiry, soonest, version);
        write_text(out, name);
        write_text(out, value);
        write_after_field(out, expiry, version);
    }
}

pub fn write_head(
    out: &mut Vec<u8>,
    key: Option<&[u8]>,
    len: usize,
    soonest: Millis,
    version: Version,
) {
    if version == Version::Valkey {
        write_type_and_key(out, EARLY_EXPIRING_HASH, key);
    } else {
        write_type_and_key(out, EXPIRING_HASH, key);
        out.extend(soonest.to_le_bytes());
    }
    write_length(out, len as u64);
}

pub fn write_before_field(
    out: &mut Vec<u8>,
    expiry: Option<Millis>,
    soonest: Millis,
    version: Version,
) {
    if version == Version::Twelve {
        write_length(out, expiry.map_or(0, |time| time.abs_diff(soonest) + 1));
    }
}

pub fn write_after_field(out: &mut Vec<u8>, expiry: Option<Millis>, version: Version) {
    if version == Version::Valkey {
        out.extend(expiry.unwrap_or(VALKEYS_NO_TIME).to_le_bytes());
    }
}

/// Reads one of Redis's four types. A hash may keep one after its last time has been removed.
pub fn read(input: &mut Input<'_>, encoding: u8) -> Result<Hash, Fault> {
    let origin = match encoding {
        EXPIRING_HASH | EXPIRING_HASH_LISTPACK => Millis::from_le_bytes(input.array()?),
        _ => 1,
    };
    if let EARLY_EXPIRING_HASH_LISTPACK | EXPIRING_HASH_LISTPACK = encoding {
        return read_listpack(input, encoding);
    }
    let (mut hash, mut name, mut value) = (Builder::default(), Vec::new(), Vec::new());
    for _ in 0..input.length()? {
        let offset = input.length()?.checked_sub(1);
        let time = |offset| origin.checked_add_unsigned(offset).filter(|&time| time >= 0);
        let expiry = offset.map(|offset| time(offset).ok_or(BAD_TIME)).transpose()?;
        input.string_into(&mut name)?;
        input.string_into(&mut value)?;
        is_new(hash.insert(&name, &value, expiry))?;
    }
    Ok(hash.finish())
}

fn read_listpack(input: &mut Input<'_>, encoding: u8) -> Result<Hash, Fault> {
    fn field([name, value, time]: [Text<'_>; 3]) -> Option<Field<'_>> {
        let time = time.as_int().filter(|&time| time >= 0)?;
        Some(Field { name, value, expiry: (time > 0).then_some(time) })
    }
    let mut hash = Builder::default();
    let pack = |items: &[[Text<'_>; 3]]| {
        let fields = items.iter().copied().map(field).collect::<Option<_>>()?;
        Hash::packed_with_expiry(fields, &limits_of(encoding))
    };
    let packed = read_items(input, encoding, pack, |item| {
        let Field { name, value, expiry } = field(item).ok_or(BAD_TIME)?;
        is_new(hash.insert(&name.bytes(), &value.bytes(), expiry))
    })?;
    Ok(packed.unwrap_or_else(|| hash.finish()))
}

pub fn read_valkeys(input: &mut Input<'_>) -> Result<Hash, Fault> {
    let (mut hash, mut name, mut value) = (Builder::default(), Vec::new(), Vec::new());
    for _ in 0..input.length()? {
        input.string_into(&mut name)?;
        input.string_into(&mut value)?;
        let expiry = match Millis::from_le_bytes(input.array()?) {
            VALKEYS_NO_TIME => None,
            ..0 => return Err(BAD_TIME),
            time => Some(time),
        };
        is_new(hash.insert(&name, &value, expiry))?;
    }
    Ok(hash.finish())
}
