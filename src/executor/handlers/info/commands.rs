//! INFO about each command and each kind of error.

use std::fmt;

use crate::executor::stats::SlowCalls;
use crate::executor::unit::Unit;
use crate::info::Info;

pub fn commandstats(Unit { state, table, .. }: &Unit<'_>, info: &mut Info) {
    for command in table.all() {
        let counts = &state.stats.commands[command.id];
        if counts.calls + counts.rejected > 0 {
            let each = counts.nanos as f64 / 1000.0 / counts.calls.max(1) as f64;
            let slow = match counts.slow {
                SlowCalls { count: 0, .. } => String::new(),
                SlowCalls { count, total_millis: sum, longest_millis: max } => format!(
                    ",slowlog_count={count},slowlog_time_ms_sum={sum:.2},slowlog_time_ms_max={max:.2}"
                ),
            };
            info.field(
                format_args!("cmdstat_{}", command.spec.name),
                format_args!(
                    "calls={},usec={},usec_per_call={each:.2},rejected_calls={},failed_calls={}{slow}",
                    counts.calls,
                    counts.nanos / 1000,
                    counts.rejected,
                    counts.failed
                ),
            );
        }
    }
}

pub fn latencystats(Unit { state, table, .. }: &Unit<'_>, info: &mut Info) {
    let percentiles = state.config.latency_tracking_info_percentiles.iter();
    let labelled = Vec::from_iter(percentiles.map(|&at| (at, format!("p{at}"))));
    for command in table.all().filter(|_| state.config.latency_tracking) {
        let times = &state.stats.commands[command.id].times;
        if !times.is_empty() {
            let list = fmt::from_fn(|out| {
                labelled.iter().enumerate().try_for_each(|(place, (at, label))| {
                    let (comma, nanos) = (if place == 0 { "" } else { "," }, times.percentile(*at));
                    write!(out, "{comma}{label}={}.{:03}", nanos / 1000, nanos % 1000)
                })
            });
            info.field(format_args!("latency_percentiles_usec_{}", command.spec.name), list);
        }
    }
}

pub fn errorstats(Unit { state, .. }: &Unit<'_>, info: &mut Info) {
    for (code, count) in &state.stats.errors_by_code {
        // The first word of a script's error counts as its code, and may be a key or a value.
        if info.hides_data && !code.iter().all(u8::is_ascii_uppercase) {
            continue;
        }
        let code = String::from_utf8_lossy(code).replace([':', ',', '=', '#'], "_");
        info.field(format_args!("errorstat_{code}"), format_args!("count={count}"));
    }
}
