//! The 80-bit arithmetic of INCRBYFLOAT and HINCRBYFLOAT, which makes 0.1 + 0.2 come out as 0.3.

use rustc_apfloat::ieee::X87DoubleExtended;
use rustc_apfloat::{Float, Round, Status};

use super::{CommandError, CommandResult};
use crate::resp::number::{divide_to_even, parse_hex_float, parse_int};

const LONGEST_SPELLING: usize = 5 * 1024;
const DECIMALS: u32 = 17;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct LongDouble(X87DoubleExtended);

impl LongDouble {
    pub const ZERO: Self = Self(X87DoubleExtended::ZERO);

    pub fn largest() -> Self {
        Self(X87DoubleExtended::largest())
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        if let Some(exact) = parse_short_decimal(text) {
            return Some(Self(exact));
        }
        let text = std::str::from_utf8(text).ok().filter(|text| text.len() < LONGEST_SPELLING)?;
        // Rust's parser checks the syntax, which is C's. The 80-bit parser then reads the digits.
        let Ok(narrow) = text.parse::<f64>() else { return parse_hex_float(text).map(Self) };
        if !text.bytes().any(|byte| byte.is_ascii_digit()) {
            let infinity = X87DoubleExtended::INFINITY;
            return narrow
                .is_infinite()
                .then(|| Self(if narrow < 0.0 { -infinity } else { infinity }));
        }
        let parsed = X87DoubleExtended::from_str_r(text, Round::NearestTiesToEven).ok()?;
        let vanished = parsed.value.is_zero() && parsed.status.contains(Status::UNDERFLOW);
        (parsed.value.is_finite() && !vanished).then_some(Self(parsed.value))
    }

    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    pub fn checked_add(self, step: Self) -> CommandResult<Self> {
        let sum = Self((self.0 + step.0).value);
        sum.is_finite()
            .then_some(sum)
            .ok_or(CommandError::Fixed("ERR increment would produce NaN or Infinity"))
    }

    /// A finite value to 17 decimal places, without trailing zeros or an exponent.
    pub fn to_text(self) -> Vec<u8> {
        let bits = self.0.to_bits();
        // The value is `mantissa / 2^shift`.
        let (mantissa, shift) =
            (u128::from(bits as u64), 16383 + 63 - (bits >> 64 & 0x7fff) as i32);
        let mut text = Vec::with_capacity(32);
        if shift <= 0 {
            // With enough digits for the largest value, the output is exact.
            return format!("{:5000.5000}", self.0).into_bytes();
        }
        let scaled = divide_to_even(mantissa * 10u128.pow(DECIMALS), shift as u32);
        let (whole, fraction) =
            (scaled / 10u128.pow(DECIMALS), (scaled % 10u128.pow(DECIMALS)) as u64);
        if scaled > 0 && self.0.is_negative() {
            text.push(b'-');
        }
        text.extend_from_slice(itoa::Buffer::new().format(whole as u64).as_bytes());
        if fraction > 0 {
            let mut digits = itoa::Buffer::new();
            text.push(b'.');
            text.extend_from_slice(
                digits.format(10u64.pow(DECIMALS) + fraction)[1..].trim_end_matches('0').as_bytes(),
            );
        }
        text
    }
}

impl std::ops::Neg for LongDouble {
    type Output = Self;

    fn neg(self) -> Self {
        Self(-self.0)
    }
}

/// Up to 18 digits and their power of ten are both exact, so one division rounds correctly.
fn parse_short_decimal(text: &[u8]) -> Option<X87DoubleExtended> {
    let exact = |value: i128| X87DoubleExtended::from_i128(value).value;
    let Some(point) = memchr::memchr(b'.', text) else {
        return Some(exact(parse_int(text)?.into()));
    };
    let (negative, fraction) = (text[0] == b'-', &text[point + 1..]);
    let mut digits = text[usize::from(negative)..point].iter().chain(fraction);
    if text.len() > 19 || fraction.is_empty() {
        return None;
    }
    let scaled = digits
        .try_fold(0, |sum, byte| Some(sum * 10 + i128::from(char::from(*byte).to_digit(10)?)))?;
    let value = (exact(scaled) / exact(10i128.pow(fraction.len() as u32))).value;
    Some(if negative { -value } else { value })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_are_formatted_as_in_redis() {
        for (a, b, sum) in [
            ("0.1", "0.2", "0.3"),
            ("10.50", "0.1", "10.6"),
            ("5.0e3", "2.0e2", "5200"),
            ("-1.5", "1.5", "0"),
            ("-1e-20", "0", "0"),
            ("1000.1", "0.1", "1000.19999999999999996"),
            ("1e30", "0", "1000000000000000000024696061952"),
            ("-9223372036854775808", "0x10", "-9223372036854775792"),
        ] {
            let [a, b] = [a, b].map(|text| LongDouble::parse(text.as_bytes()).unwrap());
            assert_eq!(String::from_utf8(a.checked_add(b).unwrap().to_text()).unwrap(), sum);
        }
        for text in ["", ".", "-.", "1.-1", " 1", "nan", "1e5000", "1e-5000"] {
            assert!(LongDouble::parse(text.as_bytes()).is_none(), "{text:?}");
        }
    }
}
