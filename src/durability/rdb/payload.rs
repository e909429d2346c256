//! What DUMP and FUNCTION DUMP give: RDB bytes, the version in 2 bytes, and a checksum.

use super::format::{Dialect, Version, records};
use super::input::Input;
use super::save::write_function;
use super::stream::extras;
use super::{Checksum, Fault, values};
use crate::store::{Collection, Value, ValueRef};

const MAX_BUFFER_LEN: usize = 16 << 10;

pub fn of_value(value: ValueRef<'_>) -> Vec<u8> {
    let expires = matches!(value, ValueRef::Hash(hash) if hash.soonest_expiry().is_some());
    in_version(value, Version::Twelve.if_needed(expires))
}

pub fn in_version(value: ValueRef<'_>, version: Version) -> Vec<u8> {
    let mut out = Vec::new();
    values::write(&mut out, None, value, version);
    extras::write(&mut out, value);
    seal(out, version)
}

/// Takes the source of each library.
pub fn of_functions(sources: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    let mut out = Vec::new();
    sources.into_iter().for_each(|source| write_function(&mut out, source.as_ref()));
    seal(out, Version::Eleven)
}

fn seal(mut out: Vec<u8>, version: Version) -> Vec<u8> {
    out.extend(version.number().to_le_bytes());
    out.extend(Checksum::of(&out).to_le_bytes());
    out
}

/// A payload whose version and checksum are right.
pub struct Payload<'a> {
    body: &'a [u8],
    dialect: Dialect,
}

impl<'a> Payload<'a> {
    pub fn open(bytes: &'a [u8]) -> Option<Self> {
        let (summed, checksum) = bytes.split_last_chunk()?;
        let (body, version) = summed.split_last_chunk()?;
        let dialect = Dialect::of_version(u16::from_le_bytes(*version))?;
        // A server with `rdbchecksum no`, or a tool, leaves the checksum at zero.
        let stated = u64::from_le_bytes(*checksum);
        (stated == 0 || stated == Checksum::of(summed)).then_some(Self { body, dialect })
    }

    /// No compressed string in it may unpack to more than `max_len` bytes. As in Redis, unknown
    /// bytes after the value are ignored.
    pub fn value(&self, max_len: usize) -> Result<Value, Fault> {
        self.read(max_len, |input| {
            let mut encoding = input.byte()?;
            if encoding == records::KEY_METADATA_OR_SLOT_IMPORT {
                if input.length()? > 0 {
                    return Err(values::cannot_hold("metadata from a module"));
                }
                encoding = input.byte()?;
            }
            let value = values::read(input, encoding, self.dialect)?;
            let mut value = value.ok_or(Fault::Damaged("an empty collection"))?;
            if input.byte().is_ok_and(|record| record == records::AUX)
                && input.string().is_ok_and(|name| name == extras::FIELD)
            {
                extras::apply(&input.string()?, &mut value)?;
            }
            Ok(value)
        })
    }

    /// The source of each library.
    pub fn functions(&self, max_len: usize) -> Result<Vec<Vec<u8>>, Fault> {
        self.read(max_len, |input| {
            let mut sources = Vec::new();
            while input.offset() < self.body.len() as u64 {
                if input.byte()? != records::FUNCTION {
                    return Err(Fault::Damaged("a record that is not a function"));
                }
                sources.push(input.string()?);
            }
            Ok(sources)
        })
    }

    fn read<T>(
        &self,
        max_len: usize,
        read: impl FnOnce(&mut Input<'_>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut source = self.body;
        read(&mut Input::new(&mut source, self.body.len().min(MAX_BUFFER_LEN), max_len))
    }
}
