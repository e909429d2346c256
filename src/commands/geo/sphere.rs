//! Positions and distances on the sphere that Redis takes the Earth for.
//!
//! A stored distance shows every bit, so the order of the operations here is part of the result.

use std::f64::consts::PI;

/// In metres.
pub const EARTH_RADIUS: f64 = 6_372_797.560_856;
pub const RADIANS_PER_DEGREE: f64 = PI / 180.0;

/// In degrees.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub longitude: f64,
    pub latitude: f64,
}

/// The metres between two parallels.
#[inline]
pub fn between_latitudes(from: f64, to: f64) -> f64 {
    EARTH_RADIUS * (to * RADIANS_PER_DEGREE - from * RADIANS_PER_DEGREE).abs()
}

/// The metres between two points, by the haversine formula.
#[inline]
pub fn distance(from: Point, to: Point) -> f64 {
    let half_sine =
        |from: f64, to: f64| ((to * RADIANS_PER_DEGREE - from * RADIANS_PER_DEGREE) / 2.0).sin();
    let cosine = |point: Point| (point.latitude * RADIANS_PER_DEGREE).cos();
    let across = half_sine(from.longitude, to.longitude);
    if across == 0.0 {
        return between_latitudes(from.latitude, to.latitude);
    }
    let along = half_sine(from.latitude, to.latitude);
    let haversine = along * along + cosine(from) * cosine(to) * across * across;
    // Rounding can take it past 1 for opposite points.
    2.0 * EARTH_RADIUS * haversine.sqrt().min(1.0).asin()
}
