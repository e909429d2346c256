//! Reads the named fields at the start of a file, without loading its keys.

use std::io::Read;

use super::format::records;
use super::input::Input;
use crate::resp::number::parse_int;

/// The value of each of these fields that is there. `None` means damage.
pub fn leading_fields<const N: usize>(
    mut source: impl Read,
    names: [&str; N],
) -> Option<[Option<Vec<u8>>; N]> {
    let mut input = Input::new(&mut source, 4 << 10, u32::MAX as usize);
    let mut values = [const { None }; N];
    input.array::<9>().ok()?;
    while input.byte().ok()? == records::AUX {
        let (name, value) = (input.string().ok()?, input.string().ok()?);
        if let Some(index) = names.iter().position(|wanted| wanted.as_bytes() == name) {
            values[index] = Some(value);
        }
    }
    Some(values)
}

/// The same for numbers, with 0 for one that is missing.
pub fn leading_numbers<const N: usize>(source: impl Read, names: [&str; N]) -> Option<[i64; N]> {
    let mut numbers = [0; N];
    for (number, value) in numbers.iter_mut().zip(leading_fields(source, names)?) {
        *number = value.map_or(Some(0), |value| parse_int(&value))?;
    }
    Some(numbers)
}
