//! The improved raw estimator of Otmar Ertl, "New cardinality estimation algorithms for HyperLogLog
//! sketches" (2017), algorithm 6. It needs no correction for small or large counts.

use std::f64::consts::LN_2;

use super::registers::{Histogram, MAX_RANK, REGISTERS};

/// As in Redis, an estimate that does not fit comes out as `i64::MIN`.
pub fn cardinality(histogram: &Histogram) -> i64 {
    let (m, count) = (REGISTERS as f64, |rank: usize| f64::from(histogram[rank]));
    let full = m * tau((m - count(MAX_RANK)) / m);
    let z = (1..MAX_RANK).rfold(full, |z, rank| (z + count(rank)) * 0.5) + m * sigma(count(0) / m);
    let estimate = (0.5 / LN_2 * m * m / z).round();
    if estimate < i64::MAX as f64 { estimate as i64 } else { i64::MIN }
}

/// The term for the share `x` of registers that are still 0.
fn sigma(mut x: f64) -> f64 {
    if x == 1.0 {
        return f64::INFINITY;
    }
    let (mut sum, mut weight) = (x, 1.0);
    loop {
        x *= x;
        let next = sum + x * weight;
        if next == sum {
            return sum;
        }
        (sum, weight) = (next, weight * 2.0);
    }
}

/// The term for the registers that have the highest rank. `x` is the share of the others.
fn tau(mut x: f64) -> f64 {
    if x == 0.0 || x == 1.0 {
        return 0.0;
    }
    let (mut sum, mut weight) = (1.0 - x, 1.0);
    loop {
        (x, weight) = (x.sqrt(), weight * 0.5);
        let next = sum - (1.0 - x) * (1.0 - x) * weight;
        if next == sum {
            return sum / 3.0;
        }
        sum = next;
    }
}
