//! Geo commands. A geo index is a sorted set whose scores are positions, as [`grid`] encodes them.

mod area;
mod grid;
pub mod members;
mod partial_sort;
mod query;
pub mod search;
mod sphere;
mod words;
