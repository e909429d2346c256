//! A B+tree that counts its subtrees, so that a key is found by its order or by its rank.
//!
//! The order is the caller's: a search is given `is_before`, which holds for a prefix of the keys.
//! Each child carries a copy of its last key, so every key in the tree belongs to a live member.

use std::ops::Range;

use crate::store::cache_lines::prefetch;
use crate::store::slab::{Slab, SlabVec};

/// Tests use narrow nodes, to reach several levels with few keys.
const MAX_KEYS: usize = if cfg!(test) { 8 } else { 64 };
const MAX_CHILDREN: usize = if cfg!(test) { 8 } else { 32 };

/// A leaf grows by this many keys, so that a half-full one wastes nothing.
const LEAF_STEP: usize = 8;

/// A score and the slot of its member, in 12 bytes.
#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed(4))]
pub struct Key {
    pub score: f64,
    pub slot: u32,
}

/// Only the root can be an empty leaf, and a branch has at least two children.
#[derive(Clone)]
pub enum Node {
    Leaf(SlabVec<Key>),
    Branch(SlabVec<Child>),
}

#[derive(Clone)]
pub struct Child {
    last: Key,
    count: u32,
    node: Node,
}

/// Picks the way down to one place in a leaf.
trait Seek {
    fn child(&mut self, children: &[Child]) -> usize;
    fn key(&self, keys: &[Key]) -> usize;
}

/// It loads a whole node at once, since each step of a binary search would wait for its own line.
struct ByOrder<F>(F);

impl<F: Fn(Key) -> bool> Seek for ByOrder<F> {
    #[inline]
    fn child(&mut self, children: &[Child]) -> usize {
        prefetch(children, usize::MAX);
        children[..children.len() - 1].partition_point(|child| self.0(child.last))
    }

    #[inline]
    fn key(&self, keys: &[Key]) -> usize {
        prefetch(keys, usize::MAX);
        keys.partition_point(|&key| self.0(key))
    }
}

/// Finds a key that is there. Within its leaf the slot is enough, and that reads no member.
struct BySlot<F>(u32, ByOrder<F>);

impl<F: Fn(Key) -> bool> Seek for BySlot<F> {
    #[inline]
    fn child(&mut self, children: &[Child]) -> usize {
        self.1.child(children)
    }

    #[inline]
    fn key(&self, keys: &[Key]) -> usize {
        keys.iter().position(|key| { key.slot } == self.0).expect("the key is in the tree")
    }
}

struct ByRank(usize);

impl Seek for ByRank {
    #[inline]
    fn child(&mut self, children: &[Child]) -> usize {
        let mut at = 0;
        while let Some(rest) = self.0.checked_sub(children[at].count as usize) {
            (self.0, at) = (rest, at + 1);
        }
        at
    }

    #[inline]
    fn key(&self, _: &[Key]) -> usize {
        self.0
    }
}

impl Default for Node {
    fn default() -> Self {
        Self::Leaf(SlabVec::new_in(Slab))
    }
}

/// Operations on a whole tree, called on its root.
impl Node {
    pub fn of_ordered(keys: Vec<Key>) -> Self {
        let mut level = nodes_of(keys, MAX_KEYS, Self::Leaf);
        while level.len() > 1 {
            let children = level.into_iter().map(Child::of).collect();
            level = nodes_of(children, MAX_CHILDREN, Self::Branch);
        }
        level.pop().unwrap_or_default()
    }

    #[inline]
    pub fn count_before(&self, is_before: impl Fn(Key) -> bool) -> usize {
        let (mut node, mut seek, mut count) = (self, ByOrder(is_before), 0);
        loop {
            match node {
                Self::Leaf(keys) => return count + seek.key(keys),
                Self::Branch(children) => {
                    let at = seek.child(children);
                    count += count_under(&children[..at]);
                    node = &children[at].node;
                }
            }
        }
    }

    /// Starts loading the leaf of the first key that is not before.
    #[inline]
    pub fn prefetch_leaf(&self, is_before: impl Fn(Key) -> bool) {
        let (mut node, mut seek) = (self, ByOrder(is_before));
        loop {
            match node {
                Self::Leaf(keys) => return prefetch(keys, usize::MAX),
                Self::Branch(children) => node = &children[seek.child(children)].node,
            }
        }
    }

    /// The leaf that holds `rank`, which must exist, and its place there.
    #[inline]
    pub fn leaf_at(&self, rank: usize) -> (&[Key], usize) {
        let (mut node, mut seek) = (self, ByRank(rank));
        loop {
            match node {
                Self::Leaf(keys) => return (keys, seek.key(keys)),
                Self::Branch(children) => node = &children[seek.child(children)].node,
            }
        }
    }

    #[inline]
    pub fn insert(&mut self, key: Key, is_before: impl Fn(Key) -> bool) {
        self.change(ByOrder(is_before), |keys, at| {
            if keys.len() == keys.capacity() {
                keys.reserve_exact(LEAF_STEP);
            }
            keys.insert(at, key);
        });
    }

    /// Removes the first key that is not before, which has this slot.
    #[inline]
    pub fn remove(&mut self, slot: u32, is_before: impl Fn(Key) -> bool) {
        self.change(BySlot(slot, ByOrder(is_before)), |keys, at| _ = keys.remove(at));
    }

    /// Changes the slot of the first key that is not before.
    pub fn set_slot(&mut self, slot: u32, is_before: impl Fn(Key) -> bool) {
        self.change(ByOrder(is_before), |keys, at| keys[at].slot = slot);
    }

    /// Removes a leaf's worth at a time.
    #[inline]
    pub fn remove_ranks(&mut self, ranks: Range<usize>, mut removed: impl FnMut(&[Key])) {
        let mut left = ranks.len();
        while left > 0 {
            self.change(ByRank(ranks.start), |keys, at| {
                let count = left.min(keys.len() - at);
                removed(&keys[at..at + count]);
                keys.drain(at..at + count);
                left -= count;
            });
        }
    }

    /// The bytes allocated, taking one child of each branch for all.
    pub fn memory_usage(&self) -> usize {
        match self {
            Self::Leaf(keys) => keys.capacity() * size_of::<Key>(),
            Self::Branch(children) => {
                let sample = &children[children.len() / 2];
                children.capacity() * size_of::<Child>()
                    + sample.node.memory_usage() * count_under(children) / sample.count as usize
            }
        }
    }

    #[inline]
    fn change(&mut self, mut seek: impl Seek, change: impl FnOnce(&mut SlabVec<Key>, usize)) {
        self.change_leaf(&mut seek, change);
        if self.width() > self.max_width() {
            let upper = self.split();
            let mut halves = SlabVec::with_capacity_in(2, Slab);
            halves.extend([std::mem::take(self), upper].map(Child::of));
            *self = Self::Branch(halves);
        } else if let Self::Branch(children) = self
            && children.len() == 1
        {
            *self = children.swap_remove(0).node;
        }
    }
}

/// Keeping the nodes between a quarter full and full.
impl Node {
    /// Changes one leaf and rebalances the nodes above it. Gives the change in the number of keys.
    fn change_leaf(
        &mut self,
        seek: &mut impl Seek,
        change: impl FnOnce(&mut SlabVec<Key>, usize),
    ) -> i32 {
        match self {
            Self::Leaf(keys) => {
                let (at, before) = (seek.key(keys), keys.len());
                change(keys, at);
                keys.len() as i32 - before as i32
            }
            Self::Branch(children) => {
                let at = seek.child(children);
                let child = &mut children[at];
                let growth = child.node.change_leaf(seek, change);
                let (width, max_width) = (child.node.width(), child.node.max_width());
                if (max_width / 4..=max_width).contains(&width) {
                    child.count = child.count.wrapping_add_signed(growth);
                    child.last = child.node.last();
                } else {
                    rebalance(children, at);
                }
                growth
            }
        }
    }

    #[inline]
    fn width(&self) -> usize {
        match self {
            Self::Leaf(keys) => keys.len(),
            Self::Branch(children) => children.len(),
        }
    }

    #[inline]
    fn max_width(&self) -> usize {
        match self {
            Self::Leaf(_) => MAX_KEYS,
            Self::Branch(_) => MAX_CHILDREN,
        }
    }

    #[inline]
    fn last(&self) -> Key {
        match self {
            Self::Leaf(keys) => keys[keys.len() - 1],
            Self::Branch(children) => children[children.len() - 1].last,
        }
    }

    /// Gives away the upper half.
    fn split(&mut self) -> Self {
        fn halve<T>(items: &mut SlabVec<T>) -> SlabVec<T> {
            let upper = items.split_off(items.len() / 2);
            // A fresh allocation, since shrinking one by half may free nothing.
            let mut lower = SlabVec::with_capacity_in(items.len(), Slab);
            lower.append(items);
            *items = lower;
            upper
        }
        match self {
            Self::Leaf(keys) => Self::Leaf(halve(keys)),
            Self::Branch(children) => Self::Branch(halve(children)),
        }
    }

    fn append(&mut self, next: Self) {
        fn join<T>(items: &mut SlabVec<T>, more: SlabVec<T>) {
            items.reserve_exact(more.len());
            items.extend(more);
        }
        match (self, next) {
            (Self::Leaf(keys), Self::Leaf(more)) => join(keys, more),
            (Self::Branch(children), Self::Branch(more)) => join(children, more),
            _ => unreachable!("all leaves are at the same depth"),
        }
    }
}

impl Child {
    fn of(node: Node) -> Self {
        let count = match &node {
            Node::Leaf(keys) => keys.len(),
            Node::Branch(children) => count_under(children),
        };
        Self { last: node.last(), count: count as u32, node }
    }
}

/// Shares items evenly among nodes, which are left with room for more.
fn nodes_of<T>(items: Vec<T>, max_width: usize, node: fn(SlabVec<T>) -> Node) -> Vec<Node> {
    let (count, mut items) = (items.len().div_ceil(max_width / 4 * 3), items.into_iter());
    let take_share = |nodes_left| {
        let width = items.len() / nodes_left;
        let mut share = SlabVec::with_capacity_in(width, Slab);
        share.extend(items.by_ref().take(width));
        node(share)
    };
    (1..=count).rev().map(take_share).collect()
}

#[inline]
fn count_under(children: &[Child]) -> usize {
    children.iter().map(|child| child.count as usize).sum()
}

/// Joins a child that is too narrow to a neighbour, and splits one that is too wide.
fn rebalance(children: &mut SlabVec<Child>, mut at: usize) {
    if children[at].node.width() <= children[at].node.max_width() {
        at = at.min(children.len() - 2);
        let next = children.remove(at + 1).node;
        children[at].node.append(next);
    }
    let mut node = std::mem::take(&mut children[at].node);
    if node.width() > node.max_width() {
        children.insert(at + 1, Child::of(node.split()));
    }
    children[at] = Child::of(node);
}
