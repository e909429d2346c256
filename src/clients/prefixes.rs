//! Finds the items that are filed under the prefixes of a name, without a look at the others.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

#[derive(Default)]
pub struct Prefixes<T> {
    items: HashMap<Box<[u8]>, BTreeSet<T>>,
    /// How many prefixes have each length. A name is looked up once for each.
    lengths: BTreeMap<usize, usize>,
}

impl<T: Ord> Prefixes<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn add(&mut self, prefix: &[u8], item: T) {
        let items = self.items.entry(prefix.into()).or_default();
        *self.lengths.entry(prefix.len()).or_default() += usize::from(items.is_empty());
        items.insert(item);
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, prefix: &[u8], item: &Q)
    where
        T: Borrow<Q>,
    {
        let Some(items) = self.items.get_mut(prefix) else { return };
        items.remove(item);
        if items.is_empty() {
            self.items.remove(prefix);
            if *self.lengths.entry(prefix.len()).and_modify(|count| *count -= 1).or_default() == 0 {
                self.lengths.remove(&prefix.len());
            }
        }
    }

    /// The prefixes that `name` starts with, and their items.
    pub fn of<'a>(&'a self, name: &'a [u8]) -> impl Iterator<Item = (&'a [u8], &'a BTreeSet<T>)> {
        let starts = self.lengths.keys().map_while(|&len| name.get(..len));
        starts.filter_map(|start| Some((start, self.items.get(start)?)))
    }
}
