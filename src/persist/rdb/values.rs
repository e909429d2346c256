//! The encodings of a key's value.

use super::format::{Dialect, types};
use super::input::Input;
use super::output::{write_string, write_text};
use super::{Fault, stream};
use crate::store::{Value, ValueRef};

/// Writes the type, the key if there is one, and the value.
#[inline]
pub fn write(out: &mut Vec<u8>, key: Option<&[u8]>, value: ValueRef<'_>) {
    let type_at = out.len();
    out.push(types::STRING);
    if let Some(key) = key {
        write_string(out, key);
    }
    match value {
        ValueRef::String(text) => write_text(out, text),
        ValueRef::Stream(value) => {
            out[type_at] = types::STREAM_3;
            stream::write(out, value);
        }
        _ => unreachable!("no command makes this type yet"),
    }
}

pub fn read(input: &mut Input<'_>, encoding: u8, dialect: Dialect) -> Result<Value, Fault> {
    Ok(match (encoding, dialect) {
        (types::STRING, _) => string(input.string()?),
        (types::STREAM_1, _) => stream::read(input, 1)?.into(),
        (types::STREAM_2, _) => stream::read(input, 2)?.into(),
        (types::STREAM_3, _) => stream::read(input, 3)?.into(),
        (types::STREAM_4, Dialect::Redis) => stream::read(input, 4)?.into(),
        (types::STREAM_5, Dialect::Redis) => stream::read(input, 5)?.into(),
        _ => return Err(cannot_hold(&format!("a value of type {encoding}"))),
    })
}

pub fn string(mut bytes: Vec<u8>) -> Value {
    bytes.shrink_to_fit();
    Value::String(bytes)
}

pub fn cannot_hold(what: &str) -> Fault {
    Fault::Unsupported(format!(
        "it has {what}, which tidelock cannot hold. Delete or convert the key on the server that \
         it came from, and try again"
    ))
}

/// A module's id is nine letters of six bits each, then ten bits of version.
pub fn module_name(id: u64) -> String {
    const LETTERS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    (0..9).map(|at| char::from(LETTERS[(id >> (58 - 6 * at)) as usize % 64])).collect()
}
