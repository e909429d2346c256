//! CONFIG.

use crate::clients::Awaited;
use crate::commands::{Args, CommandError, CommandResult, Flags, flags::*};
use crate::config::{Access, Config, Setting, missing_feature};
use crate::executor::admit::Origin;
use crate::executor::state::{PendingConfig, State};
use crate::executor::stats::Stats;
use crate::executor::unit::{Handler, Row, Unit};
use crate::executor::waits;
use crate::logging;
use crate::resp::{Reply, glob};
use crate::tls::Contexts;

const OPERATOR: &[Flags] = &[ADMIN, NO_SCRIPT, LOADING, STALE, SHOWS_NO_DATA];

#[rustfmt::skip]
pub const COMMANDS: &[Row] = &[
    Row::new("config|get", Handler::Server(get)).arity(-3).flags(OPERATOR)
        .doc("parameter...", "Gives the settings whose names match the patterns."),
    Row::new("config|set", Handler::Server(set)).arity(-4).flags(&[ADMIN, NO_SCRIPT, LOADING, STALE, HOLDS_PASSWORD, AUDITED, TAKES_SETTINGS])
        .doc("(parameter value)...", "Changes settings: all of them, or none."),
    Row::new("config|resetstat", Handler::Server(resetstat)).arity(2).flags(OPERATOR)
        .doc("", "Resets the counts that INFO and CONFLICTS give."),
    Row::new("config|rewrite", Handler::Server(rewrite)).arity(2).flags(OPERATOR).flags(&[AUDITED])
        .doc("", "Writes the current settings into the configuration file."),
];

/// The one place where a running server takes on new settings, whose values are each valid.
/// A [`refusal`] must leave nothing changed.
fn reconfigure(state: &mut State, wanted: Config) -> CommandResult {
    let config = &state.config;
    wanted.check_group().map_err(|(name, reason)| refusal(name, reason))?;
    let open_files = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    if wanted.maxclients > config.maxclients
        && open_files.is_some_and(|most| wanted.maxclients as u64 >= most)
    {
        return Err(refusal("maxclients", "the limit on open files is lower than that"));
    }
    if (wanted.appendonly, wanted.appendfsync) != (state.durability.has_log(), config.appendfsync) {
        if state.data.has_changes() {
            return Err(refusal(
                "appendonly",
                "it cannot change in a transaction that has already written",
            ));
        }
        state.share_stream_position();
        let changed = state.durability.reconfigure(&wanted, &mut state.data.tx);
        changed.map_err(|reason| refusal("appendonly", reason))?;
        state.data.tx.record_effects(state.wants_effects());
    }

    // Nothing below may fail.
    logging::reconfigure(&wanted);
    state.set_config(wanted);
    Ok(())
}

fn refusal(name: &str, reason: impl std::fmt::Display) -> CommandError {
    CommandError::new(format!(
        "ERR CONFIG SET failed (possibly related to argument '{name}') - {reason}"
    ))
}

fn get(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (pending, mut found) = (reply.pending_len(), 0);
    // A password such as `masterauth` would let its reader log in as a user with more keys.
    let sees_secrets = unit.session.login.rules().have_every_key();
    for setting in Setting::all() {
        for name in setting.names().map(str::as_bytes) {
            let matches = |pattern: &&&[u8]| glob::matches_ignoring_case(pattern, name);
            let Some(&pattern) = args[2..].iter().find(matches) else { continue };
            // A name that was asked for outright comes back as it was spelled.
            reply.bulk(if pattern.eq_ignore_ascii_case(name) { pattern } else { name });
            let value = setting.get(&unit.state.config);
            let is_hidden = setting.is_secret && !sees_secrets && !value.is_empty();
            reply.bulk(if is_hidden { b"(redacted)".into() } else { value });
            found += 1;
        }
    }
    reply.finish(pending, Reply::map, found);
    Ok(())
}

fn set(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (pairs, []) = args[2..].as_chunks() else { return Err(CommandError::SYNTAX) };
    let (mut wanted, mut seen) = (unit.state.config.clone(), Vec::new());
    for &[name, value] in pairs {
        let shown = String::from_utf8_lossy(&name[..name.len().min(128)]);
        let setting = Setting::find(name).ok_or_else(|| match missing_feature(name) {
            Some(feature) => refusal(&shown, format!("tidelock does not support {feature}")),
            None => CommandError::new(format!(
                "ERR Unknown option or number of arguments for CONFIG SET - '{shown}'"
            )),
        })?;
        match setting.access {
            Access::AtStart => Err("can't set immutable config".into()),
            Access::Protected => Err("can't set protected config".into()),
            Access::Always if seen.contains(&setting.name()) => Err("duplicate parameter".into()),
            Access::Always => setting.set(&mut wanted, value),
        }
        .map_err(|reason| refusal(&shown, reason))?;
        seen.push(setting.name());
    }
    // Naming any of them reads the files again, even if no value changes.
    let tls = seen.iter().find(|name| name.starts_with("tls-")).map(|name| {
        Contexts::load(&wanted.tls)
            .map_err(|why| refusal(name, format!("Unable to update TLS configuration. {why}")))
    });
    let (before, tls) = (unit.state.config.clone(), tls.transpose()?);
    reconfigure(unit.state, wanted)?;
    let state = &mut *unit.state;
    tls.into_iter().for_each(|contexts| state.shared.tls.install(contexts));
    match state.durability.turning_log_on() {
        Some(attempt) if seen.contains(&"appendonly") => {
            state.pending_config.push(PendingConfig {
                attempt,
                before,
                after: state.config.clone(),
            });
            if unit.origin == Origin::Client {
                unit.session.wait_for(Awaited::LogTurnedOn(attempt), None);
                return Ok(());
            }
            // A transaction cannot pause, so its whole reply waits for the new log's first sync.
            unit.session.reveals.needs_sync = true;
        }
        // The earlier writes get what the new policy promises.
        None if before.appendfsync != state.config.appendfsync => {
            unit.session.reveals.needs_sync |= state.durability.will_sync();
        }
        _ => {}
    }
    reply.ok();
    Ok(())
}

/// Answers the CONFIG SETs that have waited for the log. After an error, each setting that they
/// changed goes back, unless it has been changed again.
pub fn finish_turning_log_on(state: &mut State, attempt: u64, outcome: Result<(), String>) {
    let pending: Vec<_> = state.pending_config.extract_if(.., |it| it.attempt == attempt).collect();
    if outcome.is_err() {
        let mut config = state.config.clone();
        for PendingConfig { before, after, .. } in pending.iter().rev() {
            for setting in Setting::all().filter(|it| it.get(before) != it.get(after)) {
                if setting.get(&config) == setting.get(after) {
                    // It was valid before.
                    let _ = setting.set(&mut config, &setting.get(before));
                }
            }
        }
        config.appendonly = state.durability.has_log();
        if config.tls != state.config.tls {
            state.shared.tls.reload(&config.tls);
        }
        logging::reconfigure(&config);
        state.set_config(config);
    }
    let error = outcome.err().map(|reason| refusal("appendonly", reason));
    waits::end_log_waits(state, attempt, error.as_ref());
}

fn resetstat(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    unit.state.stats = Stats::new(unit.table.id_count());
    unit.state.clients.turns.lapses = 0;
    unit.state.eviction.reset_counts();
    (unit.state.compaction.moved, unit.state.compaction.values_left) = (0, 0);
    unit.state.shared.clients.memory.evicted.store(0, std::sync::atomic::Ordering::Relaxed);
    crate::store::reset_lazy_free_count();
    unit.state.replication.downstream.syncs = Default::default();
    unit.state.data.catalog.reset_stats();
    unit.state.shared.clients.traffic.reset();
    unit.state.shared.clients.users.log.lock().counts = Default::default();
    let counters = &mut unit.state.data.tx.counters;
    (counters.expired, counters.hits, counters.misses) = Default::default();
    counters.expired_fields = 0;
    reply.ok();
    Ok(())
}

fn rewrite(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    const NO_FILE: CommandError =
        CommandError::Fixed("ERR The server is running without a config file");
    let path = unit.state.config.file.as_ref().ok_or(NO_FILE)?;
    let mut config = unit.state.config.clone();
    config.dbfilename = unit.state.given_dbfilename.clone();
    let users = &unit.state.shared.clients.users;
    let result = config.rewrite_with_users(path, |on_disk| users.config_lines(on_disk, &config));
    result.map_err(|error| CommandError::new(format!("ERR Rewriting config file: {error}")))?;
    reply.ok();
    Ok(())
}
