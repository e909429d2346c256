//! The prefixes that clients in broadcast mode listen to.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

#[derive(Default)]
pub struct Prefixes {
    listeners: HashMap<Box<[u8]>, BTreeSet<u64>>,
    /// How many prefixes have each length. A key is looked up once for each.
    lengths: BTreeMap<usize, usize>,
}

impl Prefixes {
    #[inline]
    pub fn len(&self) -> usize {
        self.listeners.len()
    }

    pub fn add(&mut self, prefix: &[u8], client: u64) {
        let listeners = self.listeners.entry(prefix.into()).or_default();
        *self.lengths.entry(prefix.len()).or_default() += usize::from(listeners.is_empty());
        listeners.insert(client);
    }

    pub fn remove(&mut self, prefix: &[u8], client: u64) {
        let Some(listeners) = self.listeners.get_mut(prefix) else { return };
        listeners.remove(&client);
        if listeners.is_empty() {
            self.listeners.remove(prefix);
            self.lengths.entry(prefix.len()).and_modify(|count| *count -= 1);
            self.lengths.retain(|_, count| *count > 0);
        }
    }

    /// The prefixes that `key` starts with, and their listeners.
    pub fn of<'a>(&'a self, key: &'a [u8]) -> impl Iterator<Item = (&'a [u8], &'a BTreeSet<u64>)> {
        let starts = self.lengths.keys().map_while(|&len| key.get(..len));
        starts.filter_map(|start| Some((start, self.listeners.get(start)?)))
    }
}
