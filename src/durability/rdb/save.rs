//! Writes a file: a [`Preamble`], what an [`entry_encoder`] makes of the data, and
//! [`Checksum::trailer`](super::Checksum::trailer).

use super::format::{SCRIPT_FIELD, Version, records};
use super::output::{write_aux, write_length, write_string, write_text};
use super::stream::{self, entries, extras, groups};
use super::{expiring_hashes, exported_source, values};
use crate::script::Library;
use crate::store::{Entry, Piece, SnapshotEncoder, Usage};

/// Writes all that comes before the entries.
pub struct Preamble<'a>(&'a mut Vec<u8>);

impl<'a> Preamble<'a> {
    pub fn start(out: &'a mut Vec<u8>, version: Version) -> Self {
        out.extend_from_slice(version.header().as_bytes());
        let mut preamble = Self(out);
        preamble.aux("tidelock-ver", env!("CARGO_PKG_VERSION").as_bytes());
        preamble
    }

    /// A named field, which readers that do not know it pass over.
    pub fn aux(&mut self, name: &str, value: &[u8]) {
        write_aux(self.0, name.as_bytes(), value);
    }

    pub fn library(&mut self, library: &Library) {
        write_function(self.0, &exported_source(library));
    }

    /// The source of a script that SCRIPT LOAD was given.
    pub fn script(&mut self, source: &[u8]) {
        self.aux(SCRIPT_FIELD, source);
    }
}

pub(super) fn write_function(out: &mut Vec<u8>, source: &[u8]) {
    out.push(records::FUNCTION);
    write_string(out, source);
}

/// Encodes the entries of a file, from databases in any order.
pub fn entry_encoder(version: Version) -> SnapshotEncoder {
    match version {
        Version::Eleven => |out, piece| write_piece(out, piece, Version::Eleven),
        Version::Twelve => |out, piece| write_piece(out, piece, Version::Twelve),
        Version::Valkey => |out, piece| write_piece(out, piece, Version::Valkey),
    }
}

#[inline]
fn write_piece(out: &mut Vec<u8>, piece: Piece<'_>, version: Version) {
    match piece {
        Piece::Database(db) => {
            out.push(records::SELECT);
            write_length(out, db as u64);
        }
        Piece::Entry(entry, usage) => {
            extras::write(out, entry.value());
            write_expiry(out, entry);
            write_usage(out, usage);
            values::write(out, Some(entry.key()), entry.value(), version);
        }
        Piece::Released(group, id) => extras::write_released(out, group, id),
        Piece::IdempotencyRecord(producer, message, id) => {
            extras::write_record(out, producer, message, id);
        }
        Piece::Head(entry, usage) => {
            extras::write_head(out, entry.value());
            write_expiry(out, entry);
            write_usage(out, usage);
            values::write_head(out, Some(entry.key()), entry.value(), version);
        }
        Piece::Text(text) => write_text(out, text),
        Piece::BeforeField(expiry, soonest) => {
            expiring_hashes::write_before_field(out, expiry, soonest, version);
        }
        Piece::AfterField(expiry) => expiring_hashes::write_after_field(out, expiry, version),
        Piece::Length(len) => write_length(out, len as u64),
        Piece::Member(member, score) => values::write_member(out, member, score),
        Piece::Block(block) => entries::write_block(out, block),
        Piece::StreamCounters(counted) => stream::write_counters(out, counted),
        Piece::Group(group) => groups::write_head(out, group),
        Piece::Pending(id, delivery) => groups::write_pending(out, id, delivery),
        Piece::Consumer(name, times, ids) => groups::write_consumer(out, name, times, ids),
        Piece::OwnedId(id) => out.extend(stream::raw(id)),
    }
}

#[inline]
fn write_expiry(out: &mut Vec<u8>, entry: &Entry) {
    if let Some(time) = entry.expiry() {
        out.push(records::EXPIRY_MILLIS);
        // Redis reads -1 as no expiry at all.
        out.extend(time.max(0).to_le_bytes());
    }
}

#[inline]
fn write_usage(out: &mut Vec<u8>, usage: Option<Usage>) {
    match usage {
        Some(Usage::IdleSeconds(seconds)) => {
            out.push(records::IDLE_TIME);
            write_length(out, seconds);
        }
        Some(Usage::Frequency(frequency)) => out.extend([records::FREQUENCY, frequency]),
        None => {}
    }
}
