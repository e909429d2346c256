//! The latest commands that took longer than `slowlog-log-slower-than`.

use std::collections::VecDeque;

use crate::clients::Client;
use crate::clock::{NANOS_PER_SECOND, Nanos};
use crate::commands::Args;
use crate::config::Config;

const MAX_NAME_BYTES: usize = 128;

pub struct Entry {
    pub id: i64,
    pub unix_seconds: u64,
    pub micros: u64,
    pub args: Vec<Vec<u8>>,
    /// Whether `args` are those of the request, with nothing cut off.
    pub is_whole: bool,
    pub has_failed: bool,
    pub address: String,
    pub client_name: Vec<u8>,
}

#[derive(Default)]
pub struct SlowLog {
    pub newest_first: VecDeque<Entry>,
    next_id: i64,
    threshold: Nanos,
    max_len: usize,
    max_args: usize,
    max_arg_bytes: usize,
}

impl SlowLog {
    pub fn configure(&mut self, config: &Config) {
        let micros = u64::try_from(config.slowlog_log_slower_than).unwrap_or(u64::MAX);
        (self.threshold, self.max_len) = (micros.saturating_mul(1000), config.slowlog_max_len);
        self.max_args = config.slowlog_entry_max_argc;
        self.max_arg_bytes = config.slowlog_entry_max_string_len;
        self.newest_first.truncate(self.max_len);
    }

    #[inline]
    pub fn is_slow(&self, spent: Nanos) -> bool {
        spent >= self.threshold
    }

    pub fn add(
        &mut self,
        args: Args<'_>,
        has_failed: bool,
        client: &Client,
        ended: Nanos,
        spent: Nanos,
    ) {
        let shown = if args.len() > self.max_args { self.max_args - 1 } else { args.len() };
        let mut kept: Vec<_> =
            args[..shown].iter().map(|arg| clip(arg, self.max_arg_bytes)).collect();
        if shown < args.len() {
            kept.push(format!("... ({} more arguments)", args.len() - shown).into());
        }
        self.newest_first.push_front(Entry {
            id: self.next_id,
            unix_seconds: ended / NANOS_PER_SECOND,
            micros: spent / 1000,
            is_whole: kept.iter().eq(args.iter()),
            args: kept,
            has_failed,
            address: client.endpoints.remote.clone(),
            client_name: clip(&client.profile.lock().name, MAX_NAME_BYTES),
        });
        self.next_id += 1;
        self.newest_first.truncate(self.max_len);
    }
}

fn clip(text: &[u8], max_bytes: usize) -> Vec<u8> {
    match text.split_at(text.len().min(max_bytes)) {
        (all, []) => all.into(),
        (start, rest) => [start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat(),
    }
}
