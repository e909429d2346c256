//! LATENCY.

use crate::clock::NANOS_PER_SECOND;
use crate::commands::{Args, CommandError, CommandResult, Flags, flags::*};
use crate::executor::latency::{Spike, Spikes};
use crate::executor::unit::{Handler, Row, Unit};
use crate::histogram::Histogram;
use crate::resp::Reply;

const OPERATOR: &[Flags] = &[ADMIN, NO_SCRIPT, LOADING, STALE, SHOWS_NO_DATA];

#[rustfmt::skip]
pub const COMMANDS: &[Row] = &[
    Row::new("latency|latest", Handler::Server(latest)).arity(2).flags(OPERATOR)
        .doc("", "Gives each event's latest spike, and its worst."),
    Row::new("latency|history", Handler::Server(history)).arity(3).flags(OPERATOR)
        .doc("event", "Lists an event's recent spikes."),
    Row::new("latency|graph", Handler::Server(graph)).arity(3).flags(OPERATOR)
        .doc("event", "Draws an event's recent spikes."),
    Row::new("latency|doctor", Handler::Server(doctor)).arity(2).flags(OPERATOR)
        .doc("", "Sums up the spikes, and says what to look at."),
    Row::new("latency|reset", Handler::Server(reset)).arity(-2).flags(OPERATOR)
        .doc("[event...]", "Forgets the spikes of these events, or of all."),
    Row::new("latency|histogram", Handler::Server(histogram)).arity(-2).flags(OPERATOR)
        .doc("[command...]", "Counts each command's calls by how long they took."),
];

fn latest(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    let events = &unit.state.latency.by_cause;
    reply.array(events.len());
    for (cause, spikes) in events {
        let last = spikes.recent.back().expect("an event is listed from its first spike on");
        reply.array(4);
        reply.bulk(cause.name());
        for number in [last.unix_seconds, last.millis, spikes.worst_millis] {
            reply.int(number as i64);
        }
    }
    Ok(())
}

fn history(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let recent = unit.state.latency.find(args[2]).map(|(_, spikes)| &spikes.recent);
    reply.array(recent.map_or(0, |recent| recent.len()));
    for spike in recent.into_iter().flatten() {
        reply.array(2);
        reply.int(spike.unix_seconds as i64);
        reply.int(spike.millis as i64);
    }
    Ok(())
}

fn reset(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let events = &mut unit.state.latency.by_cause;
    let before = events.len();
    events
        .retain(|cause, _| args.len() > 2 && !(2..args.len()).any(|at| args.is(at, cause.name())));
    reply.count(before - events.len());
    Ok(())
}

fn graph(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    const WIDTH: usize = 80;
    let (cause, spikes) = unit.state.latency.find(args[2]).ok_or_else(|| {
        let name = &args[2][..args[2].len().min(128)];
        CommandError::join(&[b"ERR No samples available for event '", name, b"'"])
    })?;
    let (low, high) = lowest_and_highest(spikes);
    let mut lines = vec![
        format!(
            "{} - high {high} ms, low {low} ms (all time high {} ms)",
            cause.name(),
            spikes.worst_millis
        ),
        "-".repeat(WIDTH),
    ];
    let now = unit.state.timer.unit_start() / NANOS_PER_SECOND;
    let columns = Vec::from_iter(spikes.recent.iter().map(|spike| column(spike, low, high, now)));
    for columns in columns.chunks(WIDTH) {
        for row in 0..columns.iter().map(Vec::len).max().unwrap_or(0) {
            lines.push(columns.iter().map(|column| *column.get(row).unwrap_or(&' ')).collect());
        }
        lines.push(String::new());
    }
    reply.verbatim(b"txt", lines.join("\n").as_bytes());
    Ok(())
}

fn lowest_and_highest(spikes: &Spikes) -> (u64, u64) {
    let millis = spikes.recent.iter().map(|spike| spike.millis);
    (millis.clone().min().unwrap_or(0), millis.max().unwrap_or(0))
}

/// From the top down: a bar, a gap, and the spike's age.
fn column(spike: &Spike, low: u64, high: u64, now: u64) -> Vec<char> {
    const ROWS: usize = 4;
    const TIPS: [char; 3] = ['_', 'o', '#'];
    let steps = (ROWS * TIPS.len()) as u64;
    let step = ((spike.millis - low) * steps / (high - low).max(1)).min(steps - 1) as usize;
    let (stem, tip) = (step / TIPS.len(), TIPS[step % TIPS.len()]);
    let age = match now.saturating_sub(spike.unix_seconds) {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        seconds @ ..86400 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86400),
    };
    format!("{}{tip}{} {age}", " ".repeat(ROWS - 1 - stem), "|".repeat(stem)).chars().collect()
}

fn doctor(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    let now = unit.state.timer.unit_start() / NANOS_PER_SECOND;
    let mut report = match unit.state.config.latency_monitor_threshold {
        0 => "The latency monitor is off. Turn it on with CONFIG SET latency-monitor-threshold MILLISECONDS.\n".into(),
        millis if unit.state.latency.by_cause.is_empty() => {
            format!("Nothing has taken {millis} ms or longer.\n")
        }
        millis => format!("These events have taken {millis} ms or longer.\n"),
    };
    for (cause, Spikes { recent, worst_millis }) in &unit.state.latency.by_cause {
        let mean = recent.iter().map(|spike| spike.millis).sum::<u64>() / recent.len() as u64;
        report += &format!(
            "\n{}: {} in the last {} s, of {mean} ms on average. The worst ever took {worst_millis} ms.\n  {}\n",
            cause.name(),
            if recent.len() == 1 { "1 spike".into() } else { format!("{} spikes", recent.len()) },
            now.saturating_sub(recent[0].unix_seconds) + 1,
            cause.advice()
        );
    }
    reply.verbatim(b"txt", report.as_bytes());
    Ok(())
}

fn histogram(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (pending, mut found) = (reply.pending_len(), 0);
    for command in unit.table.all() {
        let (name, times) = (command.spec.name, &unit.state.stats.commands[command.id].times);
        let container = name.split('|').next().unwrap_or(name);
        let is_named = |at| args.is(at, name) || args.is(at, container);
        if !times.is_empty() && (args.len() == 2 || (2..args.len()).any(is_named)) {
            reply.bulk(name);
            write_histogram(times, reply);
            found += 1;
        }
    }
    reply.finish(pending, Reply::map, found);
    Ok(())
}

/// The counts are cumulative, and a bucket that adds nothing is left out.
fn write_histogram(times: &Histogram, reply: &mut Reply) {
    // Redis's bounds are powers of two in nanoseconds, each with its margin of error added.
    let bounds = (10..63).map(|power| (1u64 << power) + (1 << (power - 7)) - 1);
    let mut buckets = Vec::from_iter(bounds.map(|bound| (bound / 1000, times.count_up_to(bound))));
    buckets.retain(|&(_, count)| count > 0);
    buckets.dedup_by_key(|(_, count)| *count);
    reply.map(2);
    reply.bulk("calls");
    reply.int(times.count() as i64);
    reply.bulk("histogram_usec");
    reply.map(buckets.len());
    for (micros, count) in buckets {
        reply.int(micros as i64);
        reply.int(count as i64);
    }
}
