//! The counts behind INFO and CONFLICTS.

use std::collections::BTreeMap;
use std::time::Duration;

use super::gauges::Gauges;
use crate::clients::{Conflicts, Traffic};
use crate::clock::{NANOS_PER_MILLI, Nanos};
use crate::config::Config;
use crate::histogram::Histogram;

/// Scripts can make up error codes, so only this many are told apart.
const MAX_ERROR_CODES: usize = 128;
const MAX_ERROR_CODE_LEN: usize = 32;

#[derive(Clone, Default)]
pub struct CommandStats {
    pub calls: u64,
    pub nanos: u64,
    pub rejected: u64,
    pub failed: u64,
    /// Filled while `latency-tracking` is on.
    pub times: Histogram,
    pub slow: SlowCalls,
}

/// The calls that went into the slow log, whether or not they are still there.
#[derive(Clone, Copy, Default)]
pub struct SlowCalls {
    pub count: u64,
    pub total_millis: f64,
    pub longest_millis: f64,
}

impl SlowCalls {
    pub fn one(spent: Nanos) -> Self {
        let millis = spent as f64 / NANOS_PER_MILLI as f64;
        Self { count: 1, total_millis: millis, longest_millis: millis }
    }

    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.total_millis += other.total_millis;
        self.longest_millis = self.longest_millis.max(other.longest_millis);
    }
}

impl CommandStats {
    /// Adds the time of a call that stands for `weight` calls.
    #[inline]
    pub fn add_time(&mut self, spent: Nanos, weight: u64, config: &Config) {
        self.nanos += spent * weight;
        if config.latency_tracking {
            self.times.record(spent, weight);
        }
    }
}

#[derive(Default)]
pub struct TransactionStats {
    pub commits: u64,
    pub watch_aborts: u64,
    pub queue_aborts: u64,
    pub rollbacks: u64,
    pub turn_waits: u64,
    pub turn_wait_time: Duration,
}

#[derive(Default)]
pub struct ActiveExpiryStats {
    pub removed_keys: u64,
    pub removed_fields: u64,
    /// The time of the timer's steps, and how many of them left work undone.
    pub nanos: Nanos,
    pub steps_cut_short: u64,
}

pub struct Stats {
    /// By the table's ids.
    pub commands: Vec<CommandStats>,
    /// How many batches of requests have run, and the requests in them.
    pub batches: u64,
    pub batched_requests: u64,
    pub error_replies: u64,
    /// The commands from a primary or the log that have failed.
    pub replay_errors: u64,
    pub errors_by_code: BTreeMap<Box<[u8]>, u64>,
    /// The next error reply is that of a `redis.call` which the script passed on. It was counted at
    /// the call, and must not be counted twice.
    pub is_next_error_counted: bool,
    pub transactions: TransactionStats,
    pub conflicts: Conflicts,
    pub active_expiry: ActiveExpiryStats,
    pub gauges: Gauges,
}

impl Stats {
    pub fn new(command_count: usize) -> Self {
        Self {
            commands: vec![CommandStats::default(); command_count],
            batches: 0,
            batched_requests: 0,
            error_replies: 0,
            replay_errors: 0,
            errors_by_code: BTreeMap::new(),
            is_next_error_counted: false,
            transactions: TransactionStats::default(),
            conflicts: Conflicts::default(),
            active_expiry: ActiveExpiryStats::default(),
            gauges: Gauges::default(),
        }
    }

    pub fn total_calls(&self) -> u64 {
        self.commands.iter().map(|command| command.calls).sum()
    }

    pub fn sample(&mut self, now: Nanos, traffic: &Traffic) {
        self.gauges.sample(now, self.total_calls(), traffic);
    }

    #[cold]
    pub fn count_error(&mut self, text: &[u8]) {
        if std::mem::take(&mut self.is_next_error_counted) {
            return;
        }
        self.error_replies += 1;
        let code = error_code(text);
        if let Some(count) = self.errors_by_code.get_mut(code) {
            *count += 1;
        } else if self.errors_by_code.len() < MAX_ERROR_CODES {
            self.errors_by_code.insert(code.into(), 1);
        }
    }
}

fn error_code(text: &[u8]) -> &[u8] {
    let len = text.iter().take(MAX_ERROR_CODE_LEN).position(|&byte| byte == b' ');
    len.map_or(b"ERR", |len| &text[..len])
}
