//! The figures for the metrics port, all taken at one moment. None is a key or a value.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::admit::{Origin, admit_any_write};
use super::engine::Executor;
use super::eviction;
use super::handlers::info;
use super::stats::CommandStats;
use crate::clock::{NANOS_PER_SECOND, Nanos};
use crate::commands::{CommandError, CommandResult};
use crate::info::Info;
use crate::script::{Catalog, Program, Totals};

const MAX_SCRIPTS: usize = 100;
const MAX_SCRIPT_NAME_CHARS: usize = 128;
/// A script keeps its place for this long after its last call.
const IDLE_SCRIPT_TIME: Nanos = 3600 * NANOS_PER_SECOND;

const PAUSED: CommandError =
    CommandError::Fixed("PAUSED Writes wait, because of CLIENT PAUSE or a change of primary.");

pub struct Sample {
    /// What a write would get.
    pub writable: CommandResult,
    /// INFO's default sections.
    pub info: Info,
    /// Those that have been sent.
    pub commands: Vec<(&'static str, CommandStats)>,
    pub scripts: Vec<(ScriptId, Totals)>,
    /// How many other scripts have run.
    pub scripts_left_out: usize,
}

/// A function has no SHA, and a script has a name only if it was loaded at start.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ScriptId {
    pub sha: String,
    pub name: String,
}

impl ScriptId {
    fn of(program: &Program, name: Option<&String>) -> Self {
        let sha = if program.is_function() { String::new() } else { program.label.clone() };
        let name = name.into_iter().flat_map(|name| name.chars()).take(MAX_SCRIPT_NAME_CHARS);
        Self { sha, name: name.collect() }
    }
}

/// The scripts that samples show. A place is given up only after an idle hour, so even an
/// application that makes up a script for each call adds few time series.
#[derive(Default)]
pub struct ShownScripts(BTreeMap<String, Shown>);

struct Shown {
    calls: u64,
    active_at: Nanos,
}

impl ShownScripts {
    /// Gives the figures of those that have a place, and the number of the others.
    fn update(&mut self, catalog: &Catalog, now: Nanos) -> (Vec<(ScriptId, Totals)>, usize) {
        let programs = catalog.programs().map(|(it, name)| (it, name, it.stats.read()));
        let mut have_run = Vec::from_iter(programs.filter(|(_, _, totals)| totals.calls > 0));
        for (program, _, totals) in &have_run {
            if let Some(shown) =
                self.0.get_mut(&program.label).filter(|it| it.calls != totals.calls)
            {
                *shown = Shown { calls: totals.calls, active_at: now };
            }
        }
        self.0.retain(|_, shown| now.saturating_sub(shown.active_at) < IDLE_SCRIPT_TIME);
        if self.0.len() < MAX_SCRIPTS {
            have_run.sort_unstable_by_key(|(_, _, totals)| Reverse(totals.total_nanos));
        }
        let mut figures = BTreeMap::new();
        for (program, name, totals) in &have_run {
            if self.0.len() < MAX_SCRIPTS && !self.0.contains_key(&program.label) {
                self.0.insert(program.label.clone(), Shown { calls: totals.calls, active_at: now });
            }
            if self.0.contains_key(&program.label) {
                figures.entry(ScriptId::of(program, *name)).or_insert(*totals);
            }
        }
        let left_out = have_run.len() - figures.len();
        (figures.into_iter().collect(), left_out)
    }
}

impl Executor {
    pub fn sample(&mut self, shown: &mut ShownScripts) -> Sample {
        let now = self.state.timer.read();
        let writable = self.check_writes();
        let (scripts, scripts_left_out) = shown.update(&self.state.data.catalog, now);
        let commands = self.table.all().filter_map(|command| {
            let counts = &self.state.stats.commands[command.id];
            (counts.calls + counts.rejected > 0).then(|| (command.spec.name, counts.clone()))
        });
        let commands = commands.collect();
        let info = info::default_sections(&mut self.own_unit(Origin::Maintenance).0);
        Sample { writable, info, commands, scripts, scripts_left_out }
    }

    /// Takes the steps that a client's write takes before it runs.
    fn check_writes(&mut self) -> CommandResult {
        if self.state.replication.pause.is_on() {
            return Err(PAUSED);
        }
        if self.state.config.maxmemory > 0 {
            eviction::before_request(self, true);
        }
        admit_any_write(&mut self.state)
    }
}
