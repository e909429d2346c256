//! The keys that a unit has changed, read from its undo steps, so that no write has to list them.

use super::journal::{Journal, Undo};
use super::value::Step;
use super::{EventClass, Millis, Tx, UndoBytes};

/// A view of the current unit's changes. It costs nothing until it is read.
#[derive(Clone, Copy)]
pub struct Changes<'a> {
    journal: &'a Journal,
    expiry_cutoff: Millis,
}

/// A key that was written or removed.
#[derive(Clone, Copy)]
pub struct KeyChange<'a> {
    /// What [`Tx::change_count`] was just before it.
    pub position: usize,
    pub db: usize,
    pub key: &'a [u8],
    /// The key or some of its fields had expired, so this is not the doing of the unit's client.
    pub is_expiry: bool,
}

impl<'a> Changes<'a> {
    /// Whether a database was flushed, swapped or replaced. [`Self::keys`] leaves its keys out.
    pub fn has_whole_database(self) -> bool {
        let is_whole = |undo: &Undo| matches!(undo, Undo::Flushed(_) | Undo::Swapped { .. });
        self.journal.undo.iter().any(|(_, undo)| is_whole(undo))
            || self.journal.events.has(EventClass::EMPTY_FLUSH)
    }

    /// Each database that was emptied, or with a second number, swapped with that one.
    pub fn databases(self) -> impl Iterator<Item = (usize, Option<usize>)> {
        self.journal.undo.iter().filter_map(|(db, undo)| match undo {
            Undo::Flushed(_) => Some((*db, None)),
            Undo::Swapped { with } => Some((*db, Some(*with))),
            _ => None,
        })
    }

    /// In order. A key may come more than once.
    pub fn keys(self) -> impl Iterator<Item = KeyChange<'a>> {
        let (steps, bytes, mut edited) = (&self.journal.undo, &self.journal.undo_buffer, None);
        steps.iter().enumerate().flat_map(move |(position, &(db, ref undo))| {
            let change = |key, is_expiry| Some(KeyChange { position, db, key, is_expiry });
            let changes = match undo {
                Undo::Edited { step: Step::Stream(step), .. } if step.is_of_times() => [None; 2],
                // Copies of the empty key take no room, so its edits cannot be told apart.
                Undo::Edited { key, .. } if bytes[*key].is_empty() => [change(&[], true), None],
                // The steps of one edit share their copy of the key.
                Undo::Edited { key, .. } if edited.replace(*key) == Some(*key) => [None; 2],
                Undo::Edited { key, .. } => {
                    [change(&bytes[*key], expires_fields(&steps[position..], *key)), None]
                }
                Undo::Created { key }
                | Undo::Overwritten { key, .. }
                | Undo::Expiry { key, .. } => [change(&bytes[*key], false), None],
                Undo::Displaced(old) => {
                    [change(old.key(), old.is_expired(self.expiry_cutoff)), None]
                }
                Undo::Moved { key, to_db, to_key } => {
                    let to =
                        change(&bytes[*to_key], false).map(|to| KeyChange { db: *to_db, ..to });
                    [change(&bytes[*key], false), to]
                }
                Undo::Flushed(_) | Undo::Swapped { .. } => [None; 2],
                Undo::FieldsExpired { .. } | Undo::Cached { .. } => [None; 2],
            };
            changes.into_iter().flatten()
        })
    }
}

/// Whether the edit of `key` that `steps` start with was the removal of expired fields.
fn expires_fields(steps: &[(usize, Undo)], key: UndoBytes) -> bool {
    let is_part = |undo: &Undo| match undo {
        Undo::Edited { key: other, .. } => *other == key,
        undo => matches!(undo, Undo::Displaced(_)),
    };
    let len = steps.iter().take_while(|(_, undo)| is_part(undo)).count();
    matches!(steps.get(len), Some((_, Undo::FieldsExpired { steps, .. })) if *steps == len)
}

impl Tx {
    #[inline]
    pub fn changes(&self) -> Changes<'_> {
        Changes { journal: &self.journal, expiry_cutoff: self.expiry_cutoff }
    }

    /// Rises with each change of the current unit, from 0.
    #[inline]
    pub fn change_count(&self) -> usize {
        self.journal.undo.len()
    }
}
