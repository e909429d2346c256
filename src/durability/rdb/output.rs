//! Writes lengths and strings.

use super::format::{prefixes, records};
use crate::store::Text;

/// A length or any other unsigned number.
#[inline]
pub fn write_length(out: &mut Vec<u8>, length: u64) {
    match length {
        ..0x40 => out.push(length as u8),
        0x40..0x4000 => out.extend([prefixes::LEN_14 | (length >> 8) as u8, length as u8]),
        0x4000..=0xffff_ffff => {
            out.push(prefixes::LEN_32);
            out.extend((length as u32).to_be_bytes());
        }
        _ => {
            out.push(prefixes::LEN_64);
            out.extend(length.to_be_bytes());
        }
    }
}

/// Never compressed, since this runs while clients wait.
#[inline]
pub fn write_string(out: &mut Vec<u8>, bytes: &[u8]) {
    write_length(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// A named field, which readers that do not know it pass over.
pub fn write_aux(out: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    out.push(records::AUX);
    write_string(out, name);
    write_string(out, value);
}

#[inline]
pub fn write_text(out: &mut Vec<u8>, text: Text<'_>) {
    let (prefix, number, width) = match text {
        Text::Int(number) if i8::try_from(number).is_ok() => (prefixes::INT_8, number, 1),
        Text::Int(number) if i16::try_from(number).is_ok() => (prefixes::INT_16, number, 2),
        Text::Int(number) if i32::try_from(number).is_ok() => (prefixes::INT_32, number, 4),
        _ => return write_string(out, &text.bytes()),
    };
    out.push(prefix);
    out.extend_from_slice(&number.to_le_bytes()[..width]);
}

#[inline]
pub fn write_type_and_key(out: &mut Vec<u8>, encoding: u8, key: Option<&[u8]>) {
    out.push(encoding);
    key.into_iter().for_each(|key| write_string(out, key));
}
