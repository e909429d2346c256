//! All that a server stores: its keys, and its scripts and function libraries.

use crate::script::{Catalog, CatalogMark};
use crate::store::{Savepoint, Tx};

pub struct Dataset {
    pub tx: Tx,
    pub catalog: Catalog,
}

/// A point within a unit that the data can go back to. The default is the unit's start.
#[derive(Clone, Copy, Default)]
pub struct DataSavepoint {
    tx: Savepoint,
    catalog: CatalogMark,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct ChangeCounts {
    /// As Redis counts them.
    pub counted: u64,
    /// This rises with any change, also with those that Redis does not count.
    pub all: u64,
}

impl ChangeCounts {
    pub fn less(self, other: Self) -> Self {
        let (counted, all) =
            (self.counted.saturating_sub(other.counted), self.all.saturating_sub(other.all));
        Self { counted, all }
    }
}

impl Dataset {
    pub fn new(databases: usize) -> Self {
        Self { tx: Tx::new(databases, fastrand::u64(..)), catalog: Catalog::default() }
    }

    #[inline]
    pub fn savepoint(&self) -> DataSavepoint {
        DataSavepoint { tx: self.tx.savepoint(), catalog: self.catalog.mark() }
    }

    pub fn roll_back_to(&mut self, savepoint: DataSavepoint) {
        self.tx.roll_back_to(savepoint.tx);
        self.catalog.roll_back(savepoint.catalog);
    }

    /// Makes the current unit's changes final.
    #[inline]
    pub fn commit(&mut self) {
        self.tx.commit();
        self.catalog.commit();
    }

    /// Whether the current unit has changed anything.
    #[inline]
    pub fn has_changes(&self) -> bool {
        self.tx.has_changes() || self.has_script_changes()
    }

    #[inline]
    pub fn has_script_changes(&self) -> bool {
        self.catalog.mark() != CatalogMark::default()
    }

    /// Since the server started.
    pub fn committed_changes(&self) -> ChangeCounts {
        ChangeCounts {
            counted: self.tx.total_dirty_count(),
            all: self.tx.counters.changes + self.catalog.changes,
        }
    }

    pub fn key_count(&self) -> usize {
        self.tx.dbs().iter().map(|db| db.len()).sum()
    }
}
