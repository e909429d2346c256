//! Sorts only the start of a list, with the quicksort of Bentley and McIlroy, "Engineering a Sort
//! Function" (1993).
//!
//! Members at one address tie in distance. Which of them a COUNT takes depends on the sorting
//! routine, and this one takes those that Redis takes.

use std::cmp::Ordering::{Equal, Greater, Less};

/// Puts the `wanted` items with the least keys first, in order. No key may be NaN.
pub fn sort_first<T>(items: &mut [T], wanted: usize, key: impl Fn(&T) -> f64 + Copy) {
    sort_within(items, wanted, key, 4 * items.len().max(1).ilog2());
}

/// Once `depth` has run out the pivots have been bad ones, and going on could take quadratic time.
fn sort_within<T>(items: &mut [T], wanted: usize, key: impl Fn(&T) -> f64 + Copy, depth: u32) {
    if items.len() < 7 || depth == 0 {
        return items.sort_by(|a, b| key(a).total_cmp(&key(b)));
    }
    items.swap(0, pivot(items.len(), |at| key(&items[at])));
    let (less, greater) = partition(items, key);
    sort_within(&mut items[..less], wanted, key, depth - 1);
    let start = items.len() - greater;
    if start < wanted {
        sort_within(&mut items[start..], wanted - start, key, depth - 1);
    }
}

/// The middle item, the median of three, or the median of three such medians.
fn pivot(len: usize, key: impl Fn(usize) -> f64) -> usize {
    let median = |a: usize, b: usize, c: usize| match (key(a), key(b), key(c)) {
        (x, y, z) if x < y && y < z || x >= y && y > z => b,
        (x, y, z) if (x < y) == (x < z) => c,
        _ => a,
    };
    let (middle, last, step) = (len / 2, len - 1, len / 8);
    let around = |at: usize| median(at - step, at, at + step);
    match len {
        ..=7 => middle,
        8..=40 => median(0, middle, last),
        _ => median(around(step), around(middle), around(last - step)),
    }
}

/// Puts the items that are less than the first at the start, and those that are greater at the end.
/// Gives how many there are of each.
fn partition<T>(items: &mut [T], key: impl Fn(&T) -> f64) -> (usize, usize) {
    let (pivot, len) = (key(&items[0]), items.len());
    // Equal items gather at both ends, outside `unequal`.
    let (mut unequal, mut unseen) = (1..len, 1..len);
    while !unseen.is_empty() {
        let (low, high) = (unseen.start, unseen.end - 1);
        match (key(&items[low]).total_cmp(&pivot), key(&items[high]).total_cmp(&pivot)) {
            (Less, _) => unseen.start += 1,
            (Equal, _) => {
                items.swap(unequal.start, low);
                (unequal.start, unseen.start) = (unequal.start + 1, low + 1);
            }
            (Greater, Greater) => unseen.end -= 1,
            (Greater, Equal) => {
                items.swap(unequal.end - 1, high);
                (unequal.end, unseen.end) = (unequal.end - 1, high);
            }
            (Greater, Less) => {
                items.swap(low, high);
                unseen = low + 1..high;
            }
        }
    }
    let (less, greater) = (unseen.start - unequal.start, unequal.end - unseen.start);
    let (front, back) = items.split_at_mut(unseen.start);
    swap_ends(front, less.min(unequal.start));
    swap_ends(back, greater.min(len - unequal.end));
    (less, greater)
}

fn swap_ends<T>(items: &mut [T], count: usize) {
    let (rest, last) = items.split_at_mut(items.len() - count);
    rest[..count].swap_with_slice(last);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_come_first_and_none_is_lost() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in 1..200 {
            let kinds = rng.u8(1..);
            let mut sorted = Vec::from_iter((0..len).map(|_| rng.u8(..kinds)));
            let (mut items, wanted) = (sorted.clone(), rng.usize(1..=len));
            sort_first(&mut items, wanted, |&item| item.into());
            items[wanted..].sort();
            sorted.sort();
            assert_eq!(items, sorted);
        }
    }
}
