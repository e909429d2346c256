//! How geo commands read and write positions, units and distances.

use super::grid::{LATITUDES, LONGITUDES};
use super::sphere::Point;
use crate::commands::{Args, CommandError, CommandResult};
use crate::resp::Reply;
use crate::resp::number::format_int;

/// A longitude at `at`, and a latitude after it.
#[inline]
pub fn parse_point(args: Args<'_>, at: usize) -> CommandResult<Point> {
    let (longitude, latitude) = (args.double(at)?, args.double(at + 1)?);
    if !LONGITUDES.contains(longitude) || !LATITUDES.contains(latitude) {
        return Err(CommandError::new(format!(
            "ERR invalid longitude,latitude pair {longitude:.6},{latitude:.6}"
        )));
    }
    Ok(Point { longitude, latitude })
}

/// The metres in the unit at `at`.
#[inline]
pub fn parse_unit(args: Args<'_>, at: usize) -> CommandResult<f64> {
    let units = [("M", 1.0), ("KM", 1000.0), ("FT", 0.3048), ("MI", 1609.34)];
    let metres = units.into_iter().find_map(|(name, metres)| args.is(at, name).then_some(metres));
    metres.ok_or(CommandError::Fixed("ERR unsupported unit provided. please use M, KM, FT, MI"))
}

pub fn write_point(reply: &mut Reply, point: Point) {
    reply.array(2);
    reply.double(point.longitude);
    reply.double(point.latitude);
}

/// With four decimals, and as a string even in RESP3.
pub fn write_distance(reply: &mut Reply, distance: f64) {
    let scaled = (distance * 1e4).round_ties_even() as i64;
    let mut text = format_int(scaled / 10_000);
    text.push(b'.');
    text.extend([1000, 100, 10, 1].map(|place| b'0' + (scaled / place % 10) as u8));
    reply.bulk(text);
}
