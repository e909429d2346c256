//! Parses and formats numbers as Redis does.

use std::io::Write;

use rustc_apfloat::Float;
use rustc_apfloat::ieee::Double;
use smallvec::SmallVec;

use super::grisu;

/// A number as text, held on the stack.
pub type NumberText = SmallVec<[u8; 32]>;

/// Reads an integer in canonical form: no `+`, spaces, leading zeros or `-0`.
#[inline]
pub fn parse_int(text: &[u8]) -> Option<i64> {
    let (negative, digits) = match text {
        [digit @ b'0'..=b'9'] => return Some((digit - b'0').into()),
        [b'-', b'1'..=b'9', ..] => (true, &text[1..]),
        [b'1'..=b'9', ..] => (false, text),
        _ => return None,
    };
    if digits.len() > 19 {
        return None;
    }
    let mut magnitude = 0u64;
    for &byte in digits {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        magnitude = magnitude * 10 + u64::from(digit);
    }
    if negative { 0i64.checked_sub_unsigned(magnitude) } else { i64::try_from(magnitude).ok() }
}

/// Reads a float in C's syntax. NaN, spaces and values that overflow or underflow are refused.
pub fn parse_double(text: &[u8]) -> Option<f64> {
    if let Some(whole) = parse_int(text) {
        return Some(whole as f64);
    }
    let text = std::str::from_utf8(text).ok()?;
    let Ok(value) = text.parse::<f64>() else {
        return parse_hex_float(text).map(to_f64);
    };
    let overflowed = value.is_infinite() && text.bytes().any(|byte| byte.is_ascii_digit());
    let vanished = value == 0.0
        && text
            .bytes()
            .take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'))
            .any(|byte| matches!(byte, b'1'..=b'9'));
    (!value.is_nan() && !overflowed && !vanished).then_some(value)
}

fn to_f64(value: Double) -> f64 {
    f64::from_bits(value.to_bits() as u64)
}

/// Reads all of `text` as a finite hexadecimal float, such as `-0x1.8p3` or `0x10`.
#[cold]
pub fn parse_hex_float<F: Float>(text: &str) -> Option<F> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (value, used) = hex_float_prefix::<F>(unsigned.as_bytes())?;
    (used == unsigned.len() && value.is_finite()).then_some(if text.starts_with('-') {
        -value
    } else {
        value
    })
}

/// Reads the unsigned hexadecimal float that `text` starts with, and gives the bytes that it took.
fn hex_float_prefix<F: Float>(text: &[u8]) -> Option<(F, usize)> {
    let [b'0', b'x' | b'X', digits @ ..] = text else { return None };
    let (used, has_exponent) = measure_float(digits, u8::is_ascii_hexdigit, b'p')?;
    let number = String::from_utf8_lossy(&text[..2 + used]);
    let exponent = if has_exponent { "" } else { "p0" };
    Some((format!("{number}{exponent}").parse().ok()?, 2 + used))
}

/// C's `strtod` after the sign: reads the decimal or hexadecimal float, `inf` or `nan` that `text`
/// starts with, and gives the bytes that it took. A value that is too large reads as infinity.
pub fn unsigned_double_prefix(text: &[u8]) -> Option<(f64, usize)> {
    let starts_with = |word: &str| {
        text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()))
    };
    let words = [("infinity", f64::INFINITY), ("inf", f64::INFINITY), ("nan", f64::NAN)];
    if let Some((word, value)) = words.into_iter().find(|(word, _)| starts_with(word)) {
        return Some((value, word.len()));
    }
    if let Some((value, used)) = hex_float_prefix(text) {
        return Some((to_f64(value), used));
    }
    let (used, _) = measure_float(text, u8::is_ascii_digit, b'e')?;
    Some((std::str::from_utf8(&text[..used]).ok()?.parse().ok()?, used))
}

/// The length of digits with an optional point and exponent, and whether the exponent is there.
fn measure_float(
    text: &[u8],
    is_digit: fn(&u8) -> bool,
    exponent_mark: u8,
) -> Option<(usize, bool)> {
    let count = |from: usize, is_digit: fn(&u8) -> bool| {
        text[from..].iter().take_while(|byte| is_digit(byte)).count()
    };
    let whole = count(0, is_digit);
    let point = usize::from(text.get(whole) == Some(&b'.'));
    let end = whole + point + count(whole + point, is_digit);
    if end == point {
        return None;
    }
    if text.get(end).is_some_and(|mark| mark.eq_ignore_ascii_case(&exponent_mark)) {
        let start = end + 1 + usize::from(matches!(text.get(end + 1), Some(b'-' | b'+')));
        if let digits @ 1.. = count(start, u8::is_ascii_digit) {
            return Some((start + digits, true));
        }
    }
    Some((end, false))
}

/// Formats an integer.
#[inline]
pub fn format_int(value: i64) -> NumberText {
    NumberText::from_slice(itoa::Buffer::new().format(value).as_bytes())
}

/// Formats a score or a number passed to `redis.call`, with the digits that Redis gives.
#[inline]
pub fn format_double(value: f64) -> NumberText {
    const LARGEST_WHOLE: f64 = (1u64 << 62) as f64;
    let whole = value as i64;
    if whole as f64 == value && value.abs() <= LARGEST_WHOLE {
        if whole == 0 && value.is_sign_negative() {
            return NumberText::from_slice(b"-0");
        }
        return format_int(whole);
    }
    format_fraction(value)
}

fn format_fraction(value: f64) -> NumberText {
    let mut out = NumberText::new();
    if value.is_nan() {
        out.extend_from_slice(b"nan");
        return out;
    }
    if value < 0.0 {
        out.push(b'-');
    }
    if value.is_infinite() {
        out.extend_from_slice(b"inf");
        return out;
    }
    let ((digits, scale), mut buffer) = (grisu::decimal(value.abs()), itoa::Buffer::new());
    let digits = buffer.format(digits).as_bytes();
    let point = digits.len() as i32 + scale;
    let exponent = point - 1;
    let zeros = |count: i32| std::iter::repeat_n(b'0', count as usize);
    if (0..8).contains(&scale) {
        out.extend_from_slice(digits);
        out.extend(zeros(scale));
    } else if scale < 0 && (scale > -7 || exponent.abs() < 4) {
        write_with_point(&mut out, digits, point);
    } else {
        out.push(digits[0]);
        if digits.len() > 1 {
            out.push(b'.');
            out.extend_from_slice(&digits[1..]);
        }
        let mut tail = [0u8; 8];
        let mut rest = &mut tail[..];
        write!(rest, "e{exponent:+}").expect("an exponent has at most three digits");
        let unused = rest.len();
        out.extend_from_slice(&tail[..tail.len() - unused]);
    }
    out
}

/// C's `%.17g`, which ZSCAN uses for the scores of a large sorted set.
pub fn format_17_digits(value: f64) -> NumberText {
    if !value.is_finite() || value.abs() < 1e17 && value.fract() == 0.0 {
        return format_double(value);
    }
    if !(1e-4..1e17).contains(&value.abs()) {
        let scientific = format!("{value:.16e}");
        let (mantissa, exponent) = scientific.split_once('e').expect("it has an exponent");
        let exponent: i32 = exponent.parse().expect("an exponent is an integer");
        let mantissa = mantissa.trim_end_matches('0').trim_end_matches('.');
        return NumberText::from_slice(format!("{mantissa}e{exponent:+03}").as_bytes());
    }
    // The value is `mantissa / 2^shift`, and has a fraction. Times 10^20, that fits 128 bits.
    let bits = value.abs().to_bits();
    let (mantissa, shift) = (u128::from(bits % (1 << 52) + (1 << 52)), 1075 - (bits >> 52) as u32);
    let mut decimals = (value.abs() as u64).checked_ilog10().map_or(17, |log| 16 - log as usize);
    let mut scaled = mantissa * u128::from(10u64.pow(decimals as u32));
    while scaled >> shift < 10u128.pow(16) {
        (scaled, decimals) = (scaled * 10, decimals + 1);
    }
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(divide_to_even(scaled, shift) as u64);
    let point = digits.len() as i32 - decimals as i32;
    let mut out = NumberText::from_slice(if value < 0.0 { b"-" } else { b"" });
    write_with_point(&mut out, digits.trim_end_matches('0').as_bytes(), point);
    out
}

/// Writes `digits` with a point after the first `point` of them. If that is negative, zeros fill in.
fn write_with_point(out: &mut NumberText, digits: &[u8], point: i32) {
    let (whole, fraction) = digits.split_at(point.max(0) as usize);
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    out.push(b'.');
    (point..0).for_each(|_| out.push(b'0'));
    out.extend_from_slice(fraction);
}

/// `value / 2^shift`, with halves rounded to even.
pub fn divide_to_even(value: u128, shift: u32) -> u128 {
    let Some(quotient) = value.checked_shr(shift) else { return 0 };
    let (rest, half) = (value - (quotient << shift), 1 << (shift - 1));
    quotient + u128::from(rest > half || rest == half && quotient % 2 == 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_have_one_form() {
        assert_eq!(parse_int(b"-9223372036854775808"), Some(i64::MIN));
        assert_eq!(parse_int(b"9223372036854775807"), Some(i64::MAX));
        for text in ["", "-", "+1", "01", "-0", "1 ", "9223372036854775808", "1.0"] {
            assert_eq!(parse_int(text.as_bytes()), None, "{text:?}");
        }
    }

    #[test]
    fn doubles_are_read_and_formatted_as_redis_does() {
        for (text, formatted) in [
            ("4.6e18", "4600000000000000000"),
            ("4611686018427388928", "4611686018427389000"),
            ("9e18", "9e+18"),
            ("1.2345678901234567e23", "123456789012345670000000"),
            ("1.2345678901234567e24", "1.2345678901234568e+24"),
            ("1e-6", "0.000001"),
            ("1.5e-6", "1.5e-6"),
            ("-1.234567e-3", "-0.001234567"),
            ("1234.1234567", "1234.1234567"),
            ("1700000000.1234567", "1.7000000001234567e+9"),
            ("5e-324", "5e-324"),
            (".5", "0.5"),
            ("0x10", "16"),
            ("0x1p3", "8"),
            ("+Infinity", "inf"),
        ] {
            let value = parse_double(text.as_bytes()).unwrap();
            assert_eq!(&format_double(value)[..], formatted.as_bytes(), "{text}");
        }
        for text in ["", " 1", "1 ", "nan", "1e400", "1e-400", "1_0", "0x", "0xp"] {
            assert_eq!(parse_double(text.as_bytes()), None, "{text:?}");
        }
    }
}
