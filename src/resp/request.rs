//! Reads requests, borrowing each argument from the input, and writes them.

use super::{number::parse_int, words};

/// The longest inline command, and the longest length header.
const MAX_LINE_BYTES: usize = 64 * 1024;

/// What one request may hold.
#[derive(Clone, Copy, Debug)]
pub struct RequestLimits {
    pub args: usize,
    pub bulk_bytes: usize,
}

impl RequestLimits {
    /// For input that the server wrote itself.
    pub const NONE: Self = Self { args: usize::MAX, bulk_bytes: usize::MAX / 2 };
}

/// Malformed input. The connection must close, since the next request's start is unknown.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ProtocolError {
    #[error("invalid multibulk length")]
    ArgumentCount,
    #[error("invalid bulk length")]
    BulkLength,
    #[error("expected '$', got '{}'", .0.escape_ascii())]
    ExpectedBulk(u8),
    #[error("bulk string is longer than its declared length")]
    BulkEnd,
    #[error("too big inline request")]
    InlineTooLong,
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
}

/// The outcome of [`RequestParser::parse`].
#[derive(Debug, PartialEq)]
pub enum Parsed {
    /// A request of this many bytes, whose arguments were appended. It may have none.
    Request(usize),
    /// An inline request of this many bytes, whose quoted arguments could not be borrowed.
    Quoted(usize, Vec<Vec<u8>>),
    /// Call again with the same input and more after it.
    Incomplete,
}

/// Parses one stream of requests. A request that arrives in pieces is still read in linear time,
/// and nothing is reserved for a length that is only declared.
#[derive(Debug, Default)]
pub struct RequestParser {
    /// For an unfinished request: the offset of its next argument, and how many are missing.
    resume: Option<(usize, usize)>,
}

impl RequestParser {
    /// Parses the request at the start of `input`.
    #[inline(always)]
    pub fn parse<'a>(
        &mut self,
        input: &'a [u8],
        limits: RequestLimits,
        args: &mut Vec<&'a [u8]>,
    ) -> Result<Parsed, ProtocolError> {
        if self.resume.is_none() {
            let before = args.len();
            match parse_usual(input, limits, args) {
                Some(rest) => return Ok(Parsed::Request(input.len() - rest.len())),
                None => args.truncate(before),
            }
        }
        self.parse_any(input, limits, args)
    }

    #[inline(never)]
    fn parse_any<'a>(
        &mut self,
        input: &'a [u8],
        limits: RequestLimits,
        args: &mut Vec<&'a [u8]>,
    ) -> Result<Parsed, ProtocolError> {
        match input.first() {
            None => return Ok(Parsed::Incomplete),
            Some(b'*') => {}
            Some(_) => return parse_inline(input, args),
        }
        if let Some((at, missing)) = self.resume.take()
            && self.read_bulks(input, at, missing, limits, |_| {})?.is_none()
        {
            return Ok(Parsed::Incomplete);
        }
        let Some((count, at)) = read_length(input, ProtocolError::ArgumentCount)? else {
            return Ok(Parsed::Incomplete);
        };
        let count = count.max(0) as usize;
        if count > limits.args {
            return Err(ProtocolError::ArgumentCount);
        }
        let before = args.len();
        match self.read_bulks(input, at, count, limits, |arg| args.push(arg)) {
            Ok(Some(end)) => Ok(Parsed::Request(end)),
            unfinished => {
                args.truncate(before);
                unfinished.map(|_| Parsed::Incomplete)
            }
        }
    }

    #[inline]
    fn read_bulks<'a>(
        &mut self,
        input: &'a [u8],
        mut at: usize,
        count: usize,
        limits: RequestLimits,
        mut found: impl FnMut(&'a [u8]),
    ) -> Result<Option<usize>, ProtocolError> {
        for done in 0..count {
            let Some((arg, next)) = read_bulk(input, at, limits)? else {
                self.resume = Some((at, count - done));
                return Ok(None);
            };
            found(arg);
            at = next;
        }
        Ok(Some(at))
    }
}

/// Reads a request that is whole and well formed, and gives what follows it. It need not say what
/// is wrong with any other, nor where to resume, and so takes half the instructions.
#[inline(always)]
fn parse_usual<'a>(
    input: &'a [u8],
    limits: RequestLimits,
    args: &mut Vec<&'a [u8]>,
) -> Option<&'a [u8]> {
    let (count, mut rest) = usual_length(b'*', input).filter(|&(count, _)| count <= limits.args)?;
    for _ in 0..count {
        let (len, body) = usual_length(b'$', rest).filter(|&(len, _)| len <= limits.bulk_bytes)?;
        let (line, after) = body.split_at_checked(len + 2)?;
        args.push(line.strip_suffix(b"\r\n")?);
        rest = after;
    }
    Some(rest)
}

/// Reads a header of this kind with up to four digits, and gives what follows it.
#[inline(always)]
fn usual_length(kind: u8, input: &[u8]) -> Option<(usize, &[u8])> {
    // A header with one digit differs from that of 0 only in its second byte, by that digit. The
    // rotation makes that byte the lowest, so a difference in any other gives more than 9.
    let (header, rest) = input.split_first_chunk()?;
    let zero = u32::from_le_bytes([kind, b'0', b'\r', b'\n']);
    if let length @ ..=9 = u32::from_le_bytes(*header).wrapping_sub(zero).rotate_right(8) {
        return Some((length as usize, rest));
    }
    let (mut length, mut rest) = match input {
        [found, first @ b'1'..=b'9', rest @ ..] if *found == kind => ((first - b'0').into(), rest),
        _ => return None,
    };
    for _ in 0..3 {
        let digit = rest.split_off_first().filter(|byte| byte.is_ascii_digit())?;
        length = length * 10 + usize::from(digit - b'0');
        if let Some(rest) = rest.strip_prefix(b"\r\n") {
            return Some((length, rest));
        }
    }
    None
}

#[inline(always)]
fn read_bulk(
    input: &[u8],
    at: usize,
    limits: RequestLimits,
) -> Result<Option<(&[u8], usize)>, ProtocolError> {
    match input.get(at) {
        None => return Ok(None),
        Some(b'$') => {}
        Some(&other) => return Err(ProtocolError::ExpectedBulk(other)),
    }
    let Some((len, header_len)) = read_length(&input[at..], ProtocolError::BulkLength)? else {
        return Ok(None);
    };
    if len as u64 > limits.bulk_bytes as u64 {
        return Err(ProtocolError::BulkLength);
    }
    let (start, end) = (at + header_len, at + header_len + len as usize);
    match input.get(end..end + 2) {
        None => Ok(None),
        Some(b"\r\n") => Ok(Some((&input[start..end], end + 2))),
        Some(_) => Err(ProtocolError::BulkEnd),
    }
}

/// Reads the header that `input` starts with, and gives its number and its length.
#[inline(always)]
fn read_length(
    input: &[u8],
    invalid: ProtocolError,
) -> Result<Option<(i64, usize)>, ProtocolError> {
    const LONGEST: usize = "$-9223372036854775808\r\n".len();
    if let Some((length, rest)) = usual_length(input[0], input) {
        return Ok(Some((length as i64, input.len() - rest.len())));
    }
    match input.iter().take(LONGEST).position(|&byte| byte == b'\n') {
        Some(end) => match input[1..end].strip_suffix(b"\r").and_then(parse_int) {
            Some(length) => Ok(Some((length, end + 1))),
            None => Err(invalid),
        },
        None if input.len() < LONGEST => Ok(None),
        None => Err(invalid),
    }
}

fn parse_inline<'a>(input: &'a [u8], args: &mut Vec<&'a [u8]>) -> Result<Parsed, ProtocolError> {
    let window = &input[..input.len().min(MAX_LINE_BYTES)];
    let Some(end) = memchr::memchr(b'\n', window) else {
        let too_long = window.len() == MAX_LINE_BYTES;
        return if too_long { Err(ProtocolError::InlineTooLong) } else { Ok(Parsed::Incomplete) };
    };
    let line = &input[..end];
    if memchr::memchr2(b'"', b'\'', line).is_some() {
        let words = words::split(line).ok_or(ProtocolError::UnbalancedQuotes)?;
        return Ok(Parsed::Quoted(end + 1, words));
    }
    args.extend(line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()));
    Ok(Parsed::Request(end + 1))
}

/// Appends a type byte, a number and a line end, such as `*3\r\n`.
#[inline]
pub fn write_header(out: &mut Vec<u8>, kind: u8, number: i64) {
    match number {
        0..=9 => out.extend_from_slice(&[kind, b'0' + number as u8, b'\r', b'\n']),
        10..=99 => {
            let (tens, ones) = (number as u8 / 10, number as u8 % 10);
            out.extend_from_slice(&[kind, b'0' + tens, b'0' + ones, b'\r', b'\n']);
        }
        _ => {
            out.push(kind);
            out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            out.extend_from_slice(b"\r\n");
        }
    }
}

/// Appends a bulk string.
#[inline]
pub fn write_bulk(out: &mut Vec<u8>, bytes: &[u8]) {
    // Reserve for all parts at once, or the line end could double a buffer that a large value
    // filled.
    out.reserve(bytes.len() + 25);
    write_header(out, b'$', bytes.len() as i64);
    out.extend_from_slice(bytes);
    out.extend_from_slice(b"\r\n");
}

/// Appends a request.
pub fn write_request(out: &mut Vec<u8>, args: &[impl AsRef<[u8]>]) {
    write_header(out, b'*', args.len() as i64);
    for arg in args {
        write_bulk(out, arg.as_ref());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: RequestLimits = RequestLimits { args: 100, bulk_bytes: 1000 };

    /// Feeds `stream` in pieces of `step` bytes.
    fn parse_all(stream: &[u8], step: usize) -> (Vec<Vec<Vec<u8>>>, Option<ProtocolError>) {
        let (mut parser, mut requests) = (RequestParser::default(), Vec::new());
        let (mut start, mut end) = (0, 0);
        loop {
            let mut args = Vec::new();
            match parser.parse(&stream[start..end], LIMITS, &mut args) {
                Ok(Parsed::Request(used)) => {
                    start += used;
                    requests.push(args.iter().map(|arg| arg.to_vec()).collect());
                }
                Ok(Parsed::Quoted(used, words)) => {
                    start += used;
                    requests.push(words);
                }
                Ok(Parsed::Incomplete) if end == stream.len() => return (requests, None),
                Ok(Parsed::Incomplete) => end = stream.len().min(end + step),
                Err(error) => return (requests, Some(error)),
            }
        }
    }

    #[test]
    fn arrays_and_inline_commands_mix() {
        let (requests, error) = parse_all(b"*2\r\n$3\r\nGET\r\n$0\r\n\r\nPING\r\necho 'a b'\n", 1);
        assert_eq!(error, None);
        assert_eq!(requests, [vec![&b"GET"[..], b""], vec![b"PING"], vec![b"echo", b"a b"]]);
    }

    #[test]
    fn declared_lengths_are_checked_at_once() {
        assert_eq!(parse_all(b"*101\r\n", 9).1, Some(ProtocolError::ArgumentCount));
        assert_eq!(parse_all(b"*1\r\n$1001\r\n", 9).1, Some(ProtocolError::BulkLength));
        assert_eq!(parse_all(b"*1\r\n$-1\r\n", 9).1, Some(ProtocolError::BulkLength));
    }

    #[test]
    fn damaged_streams_parse_the_same_however_they_are_cut() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut stream = Vec::new();
            for _ in 0..4 {
                let args: Vec<_> =
                    (0..rng.usize(..4)).map(|_| vec![b'x'; rng.usize(..120)]).collect();
                write_request(&mut stream, &args);
            }
            for _ in 0..rng.usize(..4) {
                let at = rng.usize(..stream.len());
                stream[at] = *rng.choice(b"*$\r\n-019 \"'\\\0").unwrap();
            }
            assert_eq!(parse_all(&stream, rng.usize(1..9)), parse_all(&stream, stream.len()));
        }
    }
}
