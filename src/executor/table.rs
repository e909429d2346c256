//! The one table of all commands, which feeds dispatch, COMMAND and the rules for scripts.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use parking_lot::Mutex;

pub use super::unit::{CommandEntry, Handler, Table};
use super::{handlers, missing};
use crate::clients::users::KnownCommands;
use crate::commands::{self, Args};

#[inline]
pub fn table() -> &'static Table {
    static TABLE: LazyLock<Table> = LazyLock::new(|| {
        let data = commands::FAMILIES.iter().flat_map(|&(group, rows)| {
            rows.iter().map(move |row| (group, row.spec, Handler::Data(row.handler)))
        });
        let server = handlers::FAMILIES
            .iter()
            .flat_map(|&(group, rows)| rows.iter().map(move |row| (group, row.spec, row.handler)));
        Table::new(data.chain(server), Handler::Server(handlers::help))
    });
    &TABLE
}

/// A command's name, and its new name or nothing.
type Rename = [Vec<u8>; 2];

/// The table as clients and scripts see it after `rename-command`. Its ids are those of [`table`].
pub fn with_renames(renames: &[Rename]) -> Result<&'static Table, String> {
    /// A table lives as long as the process, so each is made only once.
    static MADE: Mutex<BTreeMap<Vec<Rename>, &'static Table>> = Mutex::new(BTreeMap::new());
    let mut made = MADE.lock();
    if let Some(table) = renames.is_empty().then(table).or_else(|| made.get(renames).copied()) {
        return Ok(table);
    }
    let mut renamed = table().clone();
    for [old, new] in renames {
        // A command that only Redis has cannot be called under any name.
        if renamed.by_name(old).is_none() && is_missing(old) {
            continue;
        }
        let refusal = |why| format!("rename-command {}: {why}", old.escape_ascii());
        let command = renamed.rename(old, new).map_err(refusal)?;
        let own = &table().by_id(command.id).handler;
        if command.subcommands.is_empty() && !matches!(own, Handler::Unlocked(_)) {
            command.handler = Handler::Renamed(own);
        }
    }
    Ok(made.entry(renames.into()).or_insert(Box::leak(Box::new(renamed))))
}

/// What ACL rules can name. They go by a command's own name, whatever it has been renamed to.
pub(super) fn known_commands() -> KnownCommands {
    let specs = (0..table().id_count()).map(|id| &table().by_id(id).spec).collect();
    KnownCommands { specs, is_missing }
}

/// Whether only Redis or Valkey has the command `name` or `container|name`.
fn is_missing(name: &[u8]) -> bool {
    let words = Vec::from_iter(name.split(|&byte| byte == b'|'));
    missing::is_of_another_version(name)
        || words.len() <= 2
            && missing::explain(Args(&words), table().by_name(words[0]).is_some()).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_in_any_letter_case_and_with_no_other_change() {
        for command in table().commands() {
            let name = command.spec.name.as_bytes();
            for (at, byte) in (0..name.len()).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
                let mut changed = name.to_ascii_uppercase();
                changed[at] = byte;
                let is_found =
                    table().by_name(&changed).is_some_and(|found| found.id == command.id);
                assert_eq!(is_found, changed.eq_ignore_ascii_case(name));
            }
        }
    }
}
