//! Numbers as Lua 5.1 reads, truncates and prints them through the C library.

use std::borrow::Cow;
use std::io::Write;

use smallvec::SmallVec;

use super::lua::Slot;
use crate::resp::number::{parse_int, unsigned_double_prefix};

/// The significant digits of `tostring`.
pub const DIGITS: usize = 14;

const POWERS_OF_TEN: [f64; 23] = {
    let mut powers = [1.0; 23];
    let mut at = 1;
    while at < powers.len() {
        powers[at] = powers[at - 1] * 10.0;
        at += 1;
    }
    powers
};

/// C's cast to a 64-bit integer on x86, where anything out of range becomes the minimum.
#[inline]
pub fn truncate(value: f64) -> i64 {
    if value < -(i64::MIN as f64) { value as i64 } else { i64::MIN }
}

/// C's cast to an unsigned 64-bit integer on x86.
pub fn truncate_unsigned(value: f64) -> u64 {
    let half = -(i64::MIN as f64);
    if value >= half { truncate(value - half) as u64 ^ 1 << 63 } else { truncate(value) as u64 }
}

/// A number, or a string that spells one.
#[inline]
pub fn number_of(value: Slot<'_>) -> Option<f64> {
    value.as_number().or_else(|| parse(value.as_text()?))
}

/// A string, or the spelling of a number.
pub fn text_of(value: Slot<'_>) -> Option<Cow<'_, [u8]>> {
    value.as_text().map(Cow::Borrowed).or_else(|| {
        let mut text = Vec::new();
        write_general(&mut text, value.as_number()?, DIGITS);
        Some(Cow::Owned(text))
    })
}

/// The bytes before the first zero byte, which is all that a C function would see.
#[inline]
pub fn until_nul(text: &[u8]) -> &[u8] {
    const SHORT: usize = 24;
    let nul = if text.len() <= SHORT {
        text.iter().position(|&byte| byte == 0)
    } else {
        memchr::memchr(0, text)
    };
    &text[..nul.unwrap_or(text.len())]
}

#[inline]
pub const fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

pub fn skip_spaces(text: &[u8]) -> &[u8] {
    &text[count(text, is_space)..]
}

fn count(text: &[u8], accept: impl Fn(u8) -> bool) -> usize {
    text.iter().take_while(|&&byte| accept(byte)).count()
}

/// `tonumber(text)`.
#[inline]
pub fn parse(text: &[u8]) -> Option<f64> {
    if let Some(whole) = parse_int(text) {
        return Some(whole as f64);
    }
    match parse_prefix(text) {
        Some((value, used)) if used == text.len() => Some(value),
        _ => parse_padded(text),
    }
}

fn parse_padded(text: &[u8]) -> Option<f64> {
    let text = skip_spaces(until_nul(text));
    let (value, used) = parse_prefix(text)?;
    skip_spaces(&text[used..]).is_empty().then_some(value)
}

/// C's `strtod`: the number at the start of `text`, and its length.
#[inline]
pub fn parse_prefix(text: &[u8]) -> Option<(f64, usize)> {
    const EXACT_DIGITS: usize = 15;
    let sign = usize::from(matches!(text.first(), Some(b'-' | b'+')));
    let (mut at, mut digits, mut point) = (sign, 0u64, None);
    while let Some(&byte) = text.get(at) {
        match byte {
            b'0'..=b'9' => digits = digits.wrapping_mul(10).wrapping_add(u64::from(byte - b'0')),
            b'.' if point.is_none() => point = Some(at),
            _ => break,
        }
        at += 1;
    }
    let digit_count = at - sign - usize::from(point.is_some());
    let goes_on = matches!(text.get(at), Some(b'e' | b'E' | b'x' | b'X'));
    let (magnitude, used) = if (1..=EXACT_DIGITS).contains(&digit_count) && !goes_on {
        // Both numbers are exact, so the quotient is rounded correctly.
        let scale = point.map(|point| POWERS_OF_TEN[at - point - 1]);
        (scale.map_or(digits as i64 as f64, |scale| digits as i64 as f64 / scale), at - sign)
    } else {
        parse_unsigned(&text[sign..])?
    };
    Some((if text[0] == b'-' { -magnitude } else { magnitude }, sign + used))
}

fn parse_unsigned(text: &[u8]) -> Option<(f64, usize)> {
    let (value, used) = unsigned_double_prefix(text)?;
    // A NaN may have a payload in brackets, as in `nan(0x1)`.
    if value.is_nan()
        && let Some(rest) = text[used..].strip_prefix(b"(")
        && let payload = count(rest, |byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && rest.get(payload) == Some(&b')')
    {
        return Some((value, used + payload + 2));
    }
    Some((value, used))
}

/// Writes a minus sign if there is one. For infinity or NaN, also writes that and returns true.
fn write_sign_or_special(out: &mut Vec<u8>, value: f64) -> bool {
    if value.is_sign_negative() {
        out.push(b'-');
    }
    if !value.is_finite() {
        out.extend_from_slice(if value.is_nan() { b"nan" } else { b"inf" });
    }
    !value.is_finite()
}

#[inline]
pub fn write_integer(out: &mut Vec<u8>, value: i64) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// C's `%.*f`.
pub fn write_fixed(out: &mut Vec<u8>, value: f64, decimals: usize) {
    if write_sign_or_special(out, value) {
        return;
    }
    let Some(scaled) = scale_and_round(value.abs(), decimals) else {
        return write!(out, "{:.decimals$}", value.abs()).expect("a vector takes any bytes");
    };
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(scaled).as_bytes();
    write_with_point(out, digits, digits.len() as i32 - decimals as i32);
}

/// `value * 10^decimals` to the nearest integer, or `None` if a rounding error could change it.
#[inline]
fn scale_and_round(value: f64, decimals: usize) -> Option<i64> {
    let scaled = value * POWERS_OF_TEN.get(decimals)?;
    let whole = scaled as i64;
    // Halves are exact at this size, so the product's rounding can reach one but not cross it.
    let fraction = scaled - whole as f64;
    (scaled < 1e15 && fraction != 0.5).then(|| whole + i64::from(fraction > 0.5))
}

/// C's `%.*e`.
pub fn write_scientific(out: &mut Vec<u8>, value: f64, decimals: usize) {
    if !write_sign_or_special(out, value) {
        let (digits, exponent) = significant_digits(value.abs(), decimals + 1);
        write_with_exponent(out, &digits, exponent);
    }
}

/// C's `%.*g`.
#[inline]
pub fn write_general(out: &mut Vec<u8>, value: f64, precision: usize) {
    let whole = value as i64;
    let is_short = value.abs() < POWERS_OF_TEN[precision.min(15)];
    if is_short && (whole as f64).to_bits() == value.to_bits() {
        write_integer(out, whole);
    } else {
        write_significant(out, value, precision, false);
    }
}

/// C's `%.*g`. With `keep_zeros` it is `%#.*g`, except that no trailing point is written.
pub fn write_significant(out: &mut Vec<u8>, value: f64, precision: usize, keep_zeros: bool) {
    if write_sign_or_special(out, value) {
        return;
    }
    let precision = precision.max(1);
    // Prices and the like have few decimals, which are then their exact digits.
    let scaled = (value.abs() * 1e4 + 0.5) as i64;
    if precision == DIGITS
        && !keep_zeros
        && (1..10i64.pow(14)).contains(&scaled)
        && scaled as f64 / 1e4 == value.abs()
    {
        write_integer(out, scaled / 10_000);
        let decimals = [1000, 100, 10, 1].map(|unit| b'0' + (scaled / unit % 10) as u8);
        let shown = decimals.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 2);
        out.extend_from_slice(&[b'.', decimals[0], decimals[1], decimals[2], decimals[3]]);
        return out.truncate(out.len() - 5 + shown);
    }
    let (mut digits, exponent) = significant_digits(value.abs(), precision);
    if !keep_zeros {
        digits.truncate(digits.iter().rposition(|&digit| digit != b'0').unwrap_or(0) + 1);
    }
    if (-4..precision as i32).contains(&exponent) {
        write_with_point(out, &digits, exponent + 1);
    } else {
        write_with_exponent(out, &digits, exponent);
    }
}

/// Exactly `count` digits, and the power of ten of the first.
fn significant_digits(value: f64, count: usize) -> (SmallVec<[u8; 32]>, i32) {
    if count <= DIGITS && value < POWERS_OF_TEN[count] {
        // The fewest decimals that bring `count` digits before the point. A product that only
        // rounds up to the boundary gives the same digits either way.
        let boundary = POWERS_OF_TEN[count - 1];
        let decimals = POWERS_OF_TEN.partition_point(|power| value * power < boundary);
        if let Some(scaled) = scale_and_round(value, decimals) {
            let mut buffer = itoa::Buffer::new();
            let digits = buffer.format(scaled).as_bytes();
            let exponent = digits.len() as i32 - 1 - decimals as i32;
            return (SmallVec::from_slice(&digits[..count]), exponent);
        }
    }
    let text = format!("{value:.*e}", count - 1);
    let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    (mantissa.bytes().filter(u8::is_ascii_digit).collect(), exponent.parse().unwrap_or(0))
}

/// Puts the point after so many digits, with any zeros that this takes.
fn write_with_point(out: &mut Vec<u8>, digits: &[u8], point: i32) {
    let (whole, fraction) = digits.split_at((point.max(0) as usize).min(digits.len()));
    out.extend_from_slice(whole);
    out.resize(out.len() + point.max(1) as usize - whole.len(), b'0');
    if !fraction.is_empty() {
        out.push(b'.');
        out.resize(out.len() + (-point).max(0) as usize, b'0');
        out.extend_from_slice(fraction);
    }
}

fn write_with_exponent(out: &mut Vec<u8>, digits: &[u8], exponent: i32) {
    write_with_point(out, digits, 1);
    out.extend_from_slice(if exponent < 0 { b"e-" } else { b"e+" });
    if exponent.abs() < 10 {
        out.push(b'0');
    }
    write_integer(out, exponent.abs().into());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_ways_agree_with_exact_arithmetic() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let scale = POWERS_OF_TEN[rng.usize(..19)];
            let bits = rng.u32(..54);
            let whole = if rng.bool() { rng.u64(..1 << bits) } else { 10u64.pow(rng.u32(..16)) };
            let nudged = (whole as f64 / scale).to_bits().saturating_add_signed(rng.i64(-2..3));
            let (value, decimals) = (f64::from_bits(nudged), rng.usize(..15));

            let mut out = Vec::new();
            write_fixed(&mut out, value, decimals);
            assert_eq!(String::from_utf8_lossy(&out), format!("{value:.decimals$}"));
            assert_eq!(parse(&out), format!("{value:.decimals$}").parse().ok());

            out.clear();
            write_general(&mut out, value, DIGITS);
            assert_eq!(parse(&out), format!("{value:.13e}").parse().ok());
            assert!(!out.contains(&b'.') || out.contains(&b'e') || !out.ends_with(b"0"));

            let (digits, exponent) = significant_digits(value, decimals + 1);
            let formatted = format!("{}e{exponent}", String::from_utf8_lossy(&digits));
            assert_eq!(formatted, format!("{value:.decimals$e}").replace('.', ""), "{value:e}");
        }
    }
}
