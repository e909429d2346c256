//! The latency monitor: what took `latency-monitor-threshold` or longer, and when.

use std::collections::{BTreeMap, VecDeque};

use crate::clock::{NANOS_PER_MILLI, NANOS_PER_SECOND, Nanos};
use crate::config::Config;

const MAX_SPIKES: usize = 160;

/// Something that can hold up clients.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Command,
    FastCommand,
    LogSync,
    ExpireCycle,
    EvictionCycle,
    Compaction,
    SnapshotStep,
    LuaCollection,
}

impl Cause {
    /// The name of its event, which is Redis's where Redis has one.
    pub fn name(self) -> &'static str {
        match self {
            Self::Command => "command",
            Self::FastCommand => "fast-command",
            Self::LogSync => "aof-fsync-always",
            Self::ExpireCycle => "expire-cycle",
            Self::EvictionCycle => "eviction-cycle",
            Self::Compaction => "active-defrag-cycle",
            Self::SnapshotStep => "snapshot-step",
            Self::LuaCollection => "lua-gc",
        }
    }

    pub fn advice(self) -> &'static str {
        match self {
            Self::Command => {
                "SLOWLOG GET and SCRIPT STATS show which commands and scripts are slow."
            }
            Self::FastCommand => {
                "These do little work, so the server probably waited for a processor or for swap."
            }
            Self::LogSync => {
                "Writes wait for the disk. Use a faster one, or one that is not shared."
            }
            Self::ExpireCycle => "Many keys expire at once. Spread their expiry times.",
            Self::EvictionCycle => "Lower maxmemory-eviction-tenacity, or write smaller values.",
            Self::Compaction => "Its steps are short, so look for a shortage of processors.",
            Self::SnapshotStep => "Look for very large values, or for a shortage of processors.",
            Self::LuaCollection => "Scripts or libraries hold much memory: see used_memory_lua.",
        }
    }
}

/// The worst latency within one second.
#[derive(Clone, Copy)]
pub struct Spike {
    pub unix_seconds: u64,
    pub millis: u64,
}

#[derive(Default)]
pub struct Spikes {
    /// The latest ones, oldest first.
    pub recent: VecDeque<Spike>,
    pub worst_millis: u64,
}

#[derive(Default)]
pub struct LatencyMonitor {
    pub by_cause: BTreeMap<Cause, Spikes>,
    threshold: Nanos,
}

impl LatencyMonitor {
    pub fn configure(&mut self, config: &Config) {
        self.threshold = match config.latency_monitor_threshold {
            0 => Nanos::MAX,
            millis => millis.saturating_mul(NANOS_PER_MILLI),
        };
    }

    #[inline]
    pub fn is_spike(&self, spent: Nanos) -> bool {
        spent >= self.threshold
    }

    pub fn note(&mut self, cause: Cause, ended: Nanos, spent: Nanos) {
        if !self.is_spike(spent) {
            return;
        }
        let (unix_seconds, millis) = (ended / NANOS_PER_SECOND, spent / NANOS_PER_MILLI);
        let Spikes { recent, worst_millis } = self.by_cause.entry(cause).or_default();
        *worst_millis = millis.max(*worst_millis);
        match recent.back_mut() {
            Some(last) if last.unix_seconds == unix_seconds => {
                last.millis = last.millis.max(millis)
            }
            _ => recent.push_back(Spike { unix_seconds, millis }),
        }
        if recent.len() > MAX_SPIKES {
            recent.pop_front();
        }
    }

    /// By the event's name, in any letter case.
    pub fn find(&self, name: &[u8]) -> Option<(Cause, &Spikes)> {
        let mut all = self.by_cause.iter().map(|(cause, spikes)| (*cause, spikes));
        all.find(|(cause, _)| cause.name().as_bytes().eq_ignore_ascii_case(name))
    }
}
