//! The pieces in which a snapshot hands data to its encoder, and what reads a large value as pieces.

use std::collections::VecDeque;

use super::stream::{Block, Delivery, Group, Id, Stream};
use super::value::Step;
use super::{Entry, Millis, Text, UndoBuffer, Usage, ValueRef};

/// A string up to this long is encoded in one step. A longer one is copied in slices.
pub(super) const MAX_WHOLE_BYTES: usize = 8 << 10;

/// Looking at an item that needs no saving takes about as long as encoding this many bytes.
const SKIP_COST: usize = 16;

/// Appends the bytes of one piece.
pub type SnapshotEncoder = fn(&mut Vec<u8>, Piece<'_>);

/// Pieces come in the order in which an RDB file stores them.
#[derive(Clone, Copy)]
pub enum Piece<'a> {
    /// The entries that follow are in this database.
    Database(usize),
    /// A key with its whole value.
    Entry(&'a Entry, Option<Usage>),
    /// A group and an entry that it has released, of a stream that [has many
    /// extras](Stream::has_many_extras). These come before the stream's head.
    Released(&'a [u8], Id),
    /// The same for a producer, its message and the entry that the message became.
    IdempotencyRecord(&'a [u8], &'a [u8], Id),
    /// A key with its value's type and length. The contents follow, in the pieces below.
    Head(&'a Entry, Option<Usage>),
    /// A list's element, a set's member, or a hash's field or value.
    Text(Text<'a>),
    /// What precedes a field of a hash that has expiry times: its own, and the soonest in the hash.
    BeforeField(Option<Millis>, Millis),
    /// What follows the value of such a field, which has this time.
    AfterField(Option<Millis>),
    /// The length of a string whose raw bytes follow, or the number of a group's consumers.
    Length(usize),
    /// A sorted set's member and its score.
    Member(&'a [u8], f64),
    Block(&'a Block),
    /// What follows a stream's blocks: its counters, and the number of its groups.
    StreamCounters(&'a Stream),
    /// A group's name and position, and the number of its pending entries.
    Group(&'a Group),
    Pending(Id, &'a Delivery),
    /// A consumer's name, its seen and active times, and how many `OwnedId`s follow.
    Consumer(&'a [u8], (Millis, Millis), usize),
    OwnedId(Id),
}

/// Reads one large value as it was when the reader was made, over many steps, while it changes.
///
/// The reader copies nothing up front. It is given the undo steps of every commit that changes the
/// value, and keeps from them the original form of each part that it has yet to read.
pub(super) trait Reader: Send {
    /// Writes the pieces that precede the key, until `out` is full. True means that none is left.
    fn read_before_head(&mut self, _: ValueRef<'_>, _: &mut Output<'_>) -> bool {
        true
    }

    /// The same for the pieces after it. True means that the value is complete.
    fn read_on(&mut self, value: ValueRef<'_>, out: &mut Output<'_>) -> bool;

    /// Takes one commit's undo steps, oldest first. `value` is as that commit has left it.
    fn keep_originals(&mut self, value: ValueRef<'_>, steps: Vec<Step>, undo_buffer: &UndoBuffer);

    /// About how much memory it holds.
    fn held_bytes(&self) -> usize;
}

pub(super) const SAME_TYPE: &str = "a reader is given the type of value that it was made for";

/// Where one step of a snapshot writes, and how much work it may still do.
pub(super) struct Output<'a> {
    pub encode: SnapshotEncoder,
    bytes: &'a mut Vec<u8>,
    /// The length of `bytes` at which the step is over.
    end: usize,
}

impl<'a> Output<'a> {
    pub fn new(encode: SnapshotEncoder, bytes: &'a mut Vec<u8>, max_bytes: usize) -> Self {
        Self { encode, end: bytes.len().saturating_add(max_bytes.max(1)), bytes }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes.len() >= self.end
    }

    /// How many more bytes the step may write, and at least one.
    pub fn room(&self) -> usize {
        self.end.saturating_sub(self.bytes.len()).max(1)
    }

    /// Counts the work of passing over this many items.
    #[inline]
    pub fn skip(&mut self, items: usize) {
        self.end = self.end.saturating_sub(items * SKIP_COST);
    }

    #[inline]
    pub fn put(&mut self, piece: Piece<'_>) {
        (self.encode)(self.bytes, piece);
    }

    /// Appends bytes that need no encoding, or have had it.
    pub fn put_raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Writes a string, or the next slice of a long one, and says whether it is complete. `copied`
    /// counts the bytes that earlier calls wrote, and is 0 again at the end.
    #[inline]
    pub fn put_string(&mut self, string: &[u8], copied: &mut usize) -> bool {
        if string.len() <= MAX_WHOLE_BYTES {
            self.put(Piece::Text(Text::Bytes(string)));
            return true;
        }
        if *copied == 0 {
            self.put(Piece::Length(string.len()));
        }
        let rest = &string[*copied..];
        let slice = &rest[..rest.len().min(self.room())];
        self.put_raw(slice);
        *copied = (*copied + slice.len()) % string.len();
        *copied == 0
    }
}

/// Encoded pieces that must wait their turn. They are held in blocks, so growing copies little.
#[derive(Default)]
pub(super) struct EncodedQueue {
    full: VecDeque<Vec<u8>>,
    full_bytes: usize,
    last: Vec<u8>,
}

impl EncodedQueue {
    pub fn push(&mut self, encode: SnapshotEncoder, piece: Piece<'_>) {
        const BLOCK_BYTES: usize = 16 << 10;
        encode(&mut self.last, piece);
        if self.last.len() >= BLOCK_BYTES {
            let block = std::mem::take(&mut self.last);
            self.full_bytes += block.capacity();
            self.full.push_back(block);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.full.is_empty() && self.last.is_empty()
    }

    /// Moves the oldest block to `out`.
    pub fn write_block(&mut self, out: &mut Output<'_>) {
        let oldest = self.full.pop_front().inspect(|block| self.full_bytes -= block.capacity());
        out.put_raw(&oldest.unwrap_or_else(|| std::mem::take(&mut self.last)));
    }

    pub fn held_bytes(&self) -> usize {
        self.full_bytes + self.last.capacity()
    }
}
