//! Counts of durations, in buckets that are at most 3% wide.
//!
//! Commands record theirs on the hot path, so recording is only a shift and two additions.

use parking_lot::Mutex;

use crate::clock::Nanos;

/// Each power of two is split into 32 buckets.
const SPLIT_BITS: u32 = 5;

#[derive(Clone, Default)]
pub struct Histogram {
    /// It ends with the last bucket that is in use: 7 KiB up to a second.
    buckets: Vec<u64>,
    total: Nanos,
}

impl Histogram {
    /// Counts `duration` as if it had come `times` times.
    #[inline]
    pub fn record(&mut self, duration: Nanos, times: u64) {
        let bucket = bucket_of(duration);
        match self.buckets.get_mut(bucket) {
            Some(count) => *count += times,
            None => self.grow_to(bucket, times),
        }
        self.total += duration * times;
    }

    #[cold]
    fn grow_to(&mut self, bucket: usize, count: u64) {
        self.buckets.reserve_exact(bucket + 1 - self.buckets.len());
        self.buckets.resize(bucket, 0);
        self.buckets.push(count);
    }

    pub fn is_empty(&self) -> bool {
        self.buckets.is_empty()
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    /// The sum of all durations.
    pub fn total(&self) -> Nanos {
        self.total
    }

    /// How many durations are at most `bound`, or share its bucket.
    pub fn count_up_to(&self, bound: Nanos) -> u64 {
        self.buckets.iter().take(bucket_of(bound) + 1).sum()
    }

    /// The end of the bucket that holds this percentile, which is from 0 to 100.
    pub fn percentile(&self, percent: f64) -> Nanos {
        let rank = ((self.count() as f64 * percent / 100.0).round() as u64).max(1);
        let (mut first, mut seen) = (0, 0);
        // Summing a row is much quicker than looking at each of its buckets.
        for row in self.buckets.as_chunks::<{ 1 << SPLIT_BITS }>().0 {
            let after = seen + row.iter().sum::<u64>();
            if after >= rank {
                break;
            }
            (first, seen) = (first + row.len(), after);
        }
        let is_reached = |&bucket: &usize| {
            seen += self.buckets[bucket];
            seen >= rank
        };
        (first..self.buckets.len()).find(is_reached).map_or(0, end_of)
    }
}

#[inline]
fn bucket_of(duration: Nanos) -> usize {
    let shift = (duration | 1 << SPLIT_BITS).ilog2() - SPLIT_BITS;
    (shift << SPLIT_BITS) as usize + (duration >> shift) as usize
}

/// The longest duration in a bucket.
fn end_of(bucket: usize) -> Nanos {
    let shift = (bucket >> SPLIT_BITS).saturating_sub(1);
    ((bucket - (shift << SPLIT_BITS)) as Nanos) << shift | ((1 << shift) - 1)
}

/// Durations that one thread records and others read.
#[derive(Default)]
pub struct SharedHistogram(Mutex<(Histogram, Nanos)>);

impl SharedHistogram {
    pub fn record(&self, duration: Nanos) {
        let (histogram, longest) = &mut *self.0.lock();
        histogram.record(duration, 1);
        *longest = duration.max(*longest);
    }

    pub fn read(&self) -> Histogram {
        self.0.lock().0.clone()
    }

    /// The longest duration since the last call.
    pub fn take_longest(&self) -> Nanos {
        std::mem::take(&mut self.0.lock().1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_lies_in_its_bucket_and_near_its_end() {
        let mut rng = fastrand::Rng::with_seed(1);
        let random = std::iter::repeat_with(|| rng.u64(..) >> rng.u32(..64)).take(10_000);
        for duration in (0..200).chain([Nanos::MAX]).chain(random) {
            let bucket = bucket_of(duration);
            assert!(end_of(bucket) - duration <= duration / 32, "{duration}");
            assert!(bucket == 0 || end_of(bucket - 1) < duration, "{duration}");
        }
    }

    #[test]
    fn each_bucket_is_found_by_its_rank() {
        let mut histogram = Histogram::default();
        (0..100).for_each(|bucket| histogram.record(end_of(bucket), 1));
        for bucket in 0..100 {
            assert_eq!(histogram.percentile(bucket as f64 + 1.0), end_of(bucket));
        }
    }

    #[test]
    fn percentiles_follow_the_weights() {
        let mut histogram = Histogram::default();
        [(10, 98), (20, 1), (1_000_000, 1)].into_iter().for_each(|(d, n)| histogram.record(d, n));
        let found = [0.0, 50.0, 99.0, 100.0].map(|percent| histogram.percentile(percent));
        assert_eq!(found, [10, 10, 20, 1_015_807]);
        assert_eq!((histogram.count(), histogram.count_up_to(20)), (100, 99));
        assert_eq!(histogram.total(), 1_001_000);
    }
}
