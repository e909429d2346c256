//! Geohashes. At level `n` the map is cut into 2^n columns and 2^n rows. A cell's hash has the bits
//! of its column and row in turn, so the cells within a larger one have consecutive hashes.
//!
//! A member's score is the hash of its cell at the finest level.

use std::ops::Range;

use super::sphere::Point;

pub const FINEST_LEVEL: u32 = 26;

/// The degrees that a coordinate may have, on either side of 0.
#[derive(Clone, Copy)]
pub struct Axis(pub f64);

pub const LONGITUDES: Axis = Axis(180.0);
/// Where the square map of the Web Mercator projection ends.
pub const LATITUDES: Axis = Axis(85.051_128_78);

impl Axis {
    pub fn contains(self, degrees: f64) -> bool {
        degrees.abs() <= self.0
    }

    /// As in Redis, the very end of the axis lies in a cell beyond the last.
    #[inline]
    fn index(self, degrees: f64, level: u32) -> u32 {
        ((degrees + self.0) / (2.0 * self.0) * f64::from(1u32 << level)) as u32
    }

    #[inline]
    pub fn span(self, index: u32, level: u32) -> Range<f64> {
        let edge = |index: f64| index / f64::from(1u32 << level) * (2.0 * self.0) - self.0;
        edge(index.into())..edge(f64::from(index) + 1.0)
    }

    #[inline]
    fn middle(self, index: u32) -> f64 {
        let Range { start, end } = self.span(index, FINEST_LEVEL);
        ((start + end) / 2.0).min(self.0)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Cell {
    pub column: u32,
    pub row: u32,
    pub level: u32,
}

impl Cell {
    #[inline]
    pub fn around(point: Point, level: u32) -> Self {
        let column = LONGITUDES.index(point.longitude, level);
        Self { column, row: LATITUDES.index(point.latitude, level), level }
    }

    /// The cell that is -1, 0 or 1 steps to the east and to the north. Both axes wrap around.
    #[inline]
    pub fn neighbour(self, east: i32, north: i32) -> Self {
        let step = |index: u32, by: i32| match by {
            0 => index,
            _ => index.wrapping_add_signed(by) % (1 << self.level),
        };
        Self { column: step(self.column, east), row: step(self.row, north), ..self }
    }

    #[inline]
    fn hash(self) -> u64 {
        spread(self.column) << 1 | spread(self.row)
    }

    /// The scores of the members within it.
    #[inline]
    pub fn scores(self) -> Range<f64> {
        let first_score = |hash: u64| (hash << (2 * (FINEST_LEVEL - self.level))) as f64;
        first_score(self.hash())..first_score(self.hash() + 1)
    }
}

#[inline]
pub fn score_of(point: Point) -> f64 {
    Cell::around(point, FINEST_LEVEL).hash() as f64
}

/// The middle of the score's cell. ZADD can store any score, and each stands for some point.
#[inline]
pub fn point_of(score: f64) -> Point {
    const SIGN_BIT: f64 = i64::MAX as f64;
    // A score out of range converts as it does for Redis on x86-64.
    let hash = match score {
        ..SIGN_BIT => score as i64 as u64,
        _ if score < 2.0 * SIGN_BIT => score as u64,
        _ => 0,
    };
    Point {
        longitude: LONGITUDES.middle(gather(hash >> 1)),
        latitude: LATITUDES.middle(gather(hash)),
    }
}

/// The standard geohash, whose latitudes go up to the poles. As in Redis, it has ten digits and a 0.
pub fn geohash_text(point: Point) -> [u8; 11] {
    const DIGITS: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";
    let row = Axis(90.0).index(point.latitude, FINEST_LEVEL);
    let hash = Cell { row, ..Cell::around(point, FINEST_LEVEL) }.hash();
    std::array::from_fn(|at| match at {
        ..10 => DIGITS[(hash >> (2 * FINEST_LEVEL as usize - 5 * (at + 1))) as usize % 32],
        _ => b'0',
    })
}

/// Each has runs of ones and zeros half as long as the one before.
const MASKS: [u64; 6] = [
    0x0000_0000_ffff_ffff,
    0x0000_ffff_0000_ffff,
    0x00ff_00ff_00ff_00ff,
    0x0f0f_0f0f_0f0f_0f0f,
    0x3333_3333_3333_3333,
    0x5555_5555_5555_5555,
];

/// Moves bit `n` to bit `2n`.
#[inline]
fn spread(bits: u32) -> u64 {
    (1..6).fold(bits.into(), |bits, step| (bits | bits << (32 >> step)) & MASKS[step])
}

/// Moves bit `2n` to bit `n`.
#[inline]
fn gather(bits: u64) -> u32 {
    (0..5).rfold(bits & MASKS[5], |bits, step| (bits | bits >> (16 >> step)) & MASKS[step]) as u32
}
