//! Requests, replies, and the stream of commands that a primary sends.
#![no_main]

use tidelock::durability::foreign::Splitter;
use tidelock::resp::{Frame, Parsed, ProtocolError, RequestLimits, RequestParser, number, words};

const LIMITS: RequestLimits = RequestLimits { args: 1 << 20, bulk_bytes: 1 << 20 };

/// Parses all requests, with the input arriving `step` bytes at a time.
fn requests(input: &[u8], step: usize) -> (Vec<Vec<Vec<u8>>>, Option<ProtocolError>) {
    let (mut parser, mut found) = (RequestParser::default(), Vec::new());
    let (mut start, mut end) = (0, 0);
    loop {
        let mut args = Vec::new();
        match parser.parse(&input[start..end], LIMITS, &mut args) {
            Ok(Parsed::Request(len)) => {
                found.push(args.iter().map(|arg| arg.to_vec()).collect());
                start += len;
            }
            Ok(Parsed::Quoted(len, words)) => {
                found.push(words);
                start += len;
            }
            Ok(Parsed::Incomplete) if end < input.len() => end = input.len().min(end + step),
            outcome => return (found, outcome.err()),
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert_eq!(requests(input, input.len()), requests(input, 3));

    let mut replies = input;
    while Frame::read(&mut replies).is_ok() {}

    let (mut splitter, mut stream) = (Splitter::in_db(0), input);
    while let Ok(Some((_, len))) = splitter.next(stream, &mut Vec::new()) {
        stream = &stream[len..];
    }

    assert_eq!(words::split(words::quote(input).as_bytes()), Some(vec![input.to_vec()]));
    if let Some(value) = number::parse_double(input) {
        assert_eq!(number::parse_double(&number::format_double(value)), Some(value));
    }
});
