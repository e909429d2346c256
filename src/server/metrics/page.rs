//! The page at `/metrics`. docs/monitoring.md lists every name.

use super::exposition::{Page, seconds};
use super::{Reading, from_info};
use crate::executor::{CommandStats, Sample, Shared};
use crate::script::Totals;

/// A metric's name and help, and how its value follows from a `T`.
type Figure<T> = (&'static str, &'static str, fn(&T) -> f64);

#[rustfmt::skip]
const OF_A_COMMAND: [Figure<CommandStats>; 3] = [
    ("command_calls_total", "Calls that ran, those of scripts included.", |it| it.calls as f64),
    ("command_failures_total", "Calls that ran and gave an error.", |it| it.failed as f64),
    ("command_rejections_total", "Calls that were refused before they ran.", |it| it.rejected as f64),
];

#[rustfmt::skip]
const OF_A_SCRIPT: [Figure<Totals>; 5] = [
    ("script_calls_total", "Runs of a script or function.", |it| it.calls as f64),
    ("script_errors_total", "Runs that ended in an error.", |it| it.errors as f64),
    ("script_kills_total", "Runs that were stopped and rolled back.", |it| it.kills as f64),
    ("script_seconds_total", "The time of all runs.", |it| seconds(it.total_nanos)),
    ("script_longest_seconds", "The time of the longest run.", |it| seconds(it.longest_nanos)),
];

pub(super) fn render(reading: &Reading, shared: &Shared) -> String {
    let mut page = Page::default();
    add_live_figures(&mut page, reading, shared);
    if let Some(latest) = &reading.latest {
        let age = latest.taken.elapsed().as_secs_f64();
        page.number("sample_age_seconds", "How old the figures that need the executor are.", age);
        from_info::add(&mut page, &latest.sample.info);
        add_commands(&mut page, &latest.sample);
        add_scripts(&mut page, &latest.sample);
    }
    page.into_text()
}

/// Those that are current even while the executor is held.
fn add_live_figures(page: &mut Page, reading: &Reading, shared: &Shared) {
    let version = vec![("version", env!("CARGO_PKG_VERSION").into())];
    page.numbers("build_info", "Always 1.", [(version, 1.0)]);
    page.number("ready", "1 if a write would be taken now.", reading.refusal.is_none().into());
    let code = reading.refusal.as_ref().and_then(|refusal| refusal.split(' ').next());
    let reason = code.map(|code| (vec![("reason", code.into())], 1.0));
    page.numbers("not_ready", "1 for the reason that writes fail or wait.", reason);
    page.number("loading", "1 until the data is loaded.", reading.latest.is_none().into());
    let is_busy = shared.scripts.busy().is_some();
    page.number("script_busy", "1 while a script is past busy-reply-threshold.", is_busy.into());

    let watermark = &shared.watermark;
    let (released, committed) = (watermark.released(), watermark.committed());
    page.number("commit_number", "The number of the latest unit that wrote.", committed as f64);
    let unstored = committed.saturating_sub(released) as f64;
    page.number("unstored_commits", "Units whose replies wait for the disk.", unstored);
    let syncs = watermark.sync_times.read();
    page.histograms("fsync_duration_seconds", "Syncs of the log.", [(Vec::new(), &syncs)]);
}

fn add_commands(page: &mut Page, sample: &Sample) {
    let all = || sample.commands.iter().map(|(name, it)| (vec![("command", name.to_string())], it));
    for (name, help, value) in OF_A_COMMAND {
        page.numbers(name, help, all().map(|(labels, counts)| (labels, value(counts))));
    }
    let times = all().map(|(labels, counts)| (labels, &counts.times));
    let timed = times.filter(|(_, times)| !times.is_empty());
    page.histograms("command_duration_seconds", "A command's time on the executor.", timed);
}

fn add_scripts(page: &mut Page, sample: &Sample) {
    for (name, help, value) in OF_A_SCRIPT {
        let series = sample.scripts.iter().map(|(id, totals)| {
            (vec![("name", id.name.clone()), ("sha", id.sha.clone())], value(totals))
        });
        page.numbers(name, help, series);
    }
    let left_out = sample.scripts_left_out as f64;
    page.number("scripts_left_out", "Scripts that have run and have no series.", left_out);
}
