//! Units that were accepted once before: those of the data folder, and those of a primary.

use super::admit::Origin;
use super::engine::Executor;
use super::handlers::{functions, scripts};
use super::unit::{Table, Unit};
use crate::commands::{Args, CommandError, CommandResult};
use crate::durability::RecoveryTarget;
use crate::durability::rdb::Loaded;
use crate::logging::UserData;
use crate::replication::events;
use crate::resp::{Parsed, Reply, RequestLimits, RequestParser};
use crate::store::{Audience, Tx};

/// Runs effects, which start in database 0, as one unit. After an error, which names the command,
/// nothing of the unit remains.
pub fn replay(executor: &mut Executor, origin: Origin, effects: &[u8]) -> Result<(), String> {
    let renamed = executor.table;
    let (mut unit, reply) = executor.own_unit(origin);
    unit.run(reply, |unit, reply| run_commands(unit, renamed, effects, reply))
        .map_err(|error| String::from_utf8_lossy(error.text()).into())
}

fn run_commands(
    unit: &mut Unit<'_>,
    renamed: &'static Table,
    mut effects: &[u8],
    reply: &mut Reply,
) -> CommandResult {
    let mut args = Vec::with_capacity(16);
    while !effects.is_empty() {
        args.clear();
        match RequestParser::default().parse(effects, RequestLimits::NONE, &mut args) {
            Ok(Parsed::Request(len)) if !args.is_empty() => effects = &effects[len..],
            _ => return Err(CommandError::Fixed("it is not a list of commands")),
        }
        if events::take_if_carried(&args, &mut unit.state.data.tx) {
            continue;
        }
        let Some(args) = Audience::unwrap(&args) else { continue };
        reply.clear();
        let (args, start) = (Args(args), reply.mark());
        // Redis logs and replicates a renamed command under its new name.
        let command = unit.table.find(args).or_else(|| renamed.find(args));
        unit.execute(command, args, reply);
        let error = reply.error_at(start);
        unit.state.stats.replay_errors += u64::from(error.is_some());
        if let Some(error) = error
            && !(command.is_some() && may_lack_keys(unit))
        {
            let word = |at: usize| args.0.get(at).map(|arg| &arg[..arg.len().min(64)]);
            let (name, key) = (word(0).unwrap_or_default(), word(1).unwrap_or_default());
            let (key, error) = (UserData(key.escape_ascii()), UserData(error.escape_ascii()));
            let name = name.escape_ascii();
            return Err(CommandError::new(format!("{name} {key} failed: {error}")));
        }
    }
    Ok(())
}

/// A replica that evicts keys must pass over the commands that fail without them.
fn may_lack_keys(Unit { state, origin, .. }: &Unit<'_>) -> bool {
    let config = &state.config;
    let evicts = !config.replica_ignore_maxmemory && config.maxmemory_policy.order().is_some();
    *origin == Origin::Primary && (evicts || state.eviction.has_left_primary)
}

fn text_of(error: &CommandError) -> String {
    error.text().escape_ascii().to_string()
}

/// Fills the executor with data that is stored already. Nothing is logged or replicated, and no
/// blocked client is served from data that is only half loaded.
pub struct Recovery<'a>(pub &'a mut Executor);

impl Recovery<'_> {
    /// Drops all keys, functions and stored scripts.
    pub fn clear(&mut self) -> Result<(), String> {
        self.0.state.data.catalog.flush_scripts();
        self.install(Tx::new(self.databases(), 0), &Loaded::default())
    }
}

impl RecoveryTarget for Recovery<'_> {
    fn databases(&self) -> usize {
        self.0.state.config.databases
    }

    fn install(&mut self, keys: Tx, rest: &Loaded) -> Result<(), String> {
        let (mut unit, reply) = self.0.own_unit(Origin::Recovery);
        let installed = unit.run(reply, |unit, _| {
            functions::flush_libraries(unit.state);
            for source in &rest.functions {
                functions::load_library(unit, source, false)?;
            }
            for source in &rest.scripts {
                scripts::store_script(unit, source)?;
            }
            unit.state.data.tx.replace_data(keys);
            Ok(())
        });
        installed
            .map_err(|error| format!("a function or script does not load: {}", text_of(&error)))
    }

    fn apply(&mut self, unit: &[u8]) -> Result<(), String> {
        replay(self.0, Origin::Recovery, unit)
    }

    fn tx(&self) -> &Tx {
        &self.0.state.data.tx
    }
}
