//! The whole requests at the start of a connection's input, which run under one taking of the lock.

use crate::commands::Args;
use crate::config::Config;
use crate::executor::MAX_BATCH_REQUESTS;
use crate::memory::ClientBufferBytes;
use crate::resp::{Parsed, RequestLimits, RequestParser};

const MAX_ARGS_IN_A_REQUEST: usize = 16 << 20;
/// Room for more arguments than this is worth leaving out of `maxmemory`.
const USUAL_ARGS: usize = 1024;

pub struct BatchLimits {
    requests: usize,
    request: RequestLimits,
    request_bytes: usize,
}

impl BatchLimits {
    #[inline]
    pub fn new(config: &Config, is_authenticated: bool) -> Self {
        let (requests, args, bulk_bytes) = match is_authenticated {
            true => (MAX_BATCH_REQUESTS, MAX_ARGS_IN_A_REQUEST, config.proto_max_bulk_len),
            false => (1, 10, 16 * 1024),
        };
        let request = RequestLimits { args, bulk_bytes };
        Self { requests, request, request_bytes: config.client_query_buffer_limit }
    }
}

/// What follows the last request of a batch.
pub enum Rest {
    /// Nothing, or the start of a request.
    Incomplete,
    /// Perhaps more whole requests.
    More,
    /// A protocol error.
    Malformed { error: String, is_too_large: bool },
}

pub struct Batch<'a> {
    args: Vec<&'a [u8]>,
    /// For each request: where its arguments end, and where its bytes end.
    ends: Vec<(usize, usize)>,
    pub rest: Rest,
    _counted: Option<ClientBufferBytes>,
}

impl<'a> Batch<'a> {
    /// Arguments point into `input`. Those of an inline command with quotes cannot, so they go to
    /// `unquoted`, and that command ends the batch.
    pub fn parse(
        input: &'a [u8],
        parser: &mut RequestParser,
        limits: &BatchLimits,
        unquoted: &'a mut Vec<Vec<u8>>,
    ) -> Self {
        let mut args = Vec::with_capacity((input.len() / 8).min(USUAL_ARGS));
        let mut ends = Vec::with_capacity((input.len() / 16).min(MAX_BATCH_REQUESTS));
        let mut used = 0;
        let rest = loop {
            match parser.parse(&input[used..], limits.request, &mut args) {
                Ok(Parsed::Request(len)) => used += len,
                Ok(Parsed::Quoted(len, words)) => {
                    *unquoted = words;
                    args.extend(unquoted.iter().map(Vec::as_slice));
                    ends.push((args.len(), used + len));
                    break Rest::More;
                }
                Ok(Parsed::Incomplete) if input.len() - used <= limits.request_bytes => {
                    break Rest::Incomplete;
                }
                Ok(Parsed::Incomplete) => {
                    let error = "request is larger than client-query-buffer-limit".into();
                    break Rest::Malformed { error, is_too_large: true };
                }
                Err(error) => {
                    break Rest::Malformed { error: error.to_string(), is_too_large: false };
                }
            }
            ends.push((args.len(), used));
            if ends.len() == limits.requests {
                break if used < input.len() { Rest::More } else { Rest::Incomplete };
            }
        };
        let _counted = (args.capacity() > USUAL_ARGS)
            .then(|| ClientBufferBytes::of(args.capacity() * size_of::<&[u8]>()));
        Self { args, ends, rest, _counted }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn requests(&self) -> impl Iterator<Item = Args<'_>> + Clone {
        self.ends
            .iter()
            .scan(0, |start, &(end, _)| Some(Args(&self.args[std::mem::replace(start, end)..end])))
    }

    /// How much of the input the first `count` requests take.
    #[inline]
    pub fn bytes_of_first(&self, count: usize) -> usize {
        self.ends[..count].last().map_or(0, |&(_, used)| used)
    }
}
