//! A connection's input and output. Buffers are borrowed from the thread and given back when
//! they are empty, so an idle connection holds none. `maxmemory` leaves all of them out.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use smallvec::SmallVec;

use super::transport::{ReadBuffer, Transport};
use crate::memory::ClientBufferBytes;
use crate::resp::{Output, Reply};

const READ_BYTES: usize = 64 * 1024;
const FIRST_REPLY_BYTES: usize = 512;
const MAX_SPARE_BYTES: usize = 4 << 20;
const MAX_SPARES: usize = 128;
const MAX_PARTS_IN_A_WRITE: usize = 64;

#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    counted: ClientBufferBytes,
}

impl Buffer {
    #[inline]
    fn recount(&mut self) {
        self.counted.set(self.bytes.capacity());
    }
}

#[derive(Default)]
struct Spares {
    buffers: Vec<Buffer>,
    bytes: usize,
}

thread_local! {
    static FOR_INPUT: RefCell<Spares> = RefCell::default();
    static FOR_REPLIES: RefCell<Spares> = RefCell::default();
}

impl Spares {
    #[inline]
    fn take(&mut self) -> Buffer {
        let buffer = self.buffers.pop().unwrap_or_default();
        self.bytes -= buffer.bytes.capacity();
        buffer
    }

    #[inline]
    fn keep(&mut self, mut buffer: Buffer) {
        if self.buffers.len() < MAX_SPARES
            && self.bytes + buffer.bytes.capacity() <= MAX_SPARE_BYTES
        {
            buffer.bytes.clear();
            self.bytes += buffer.bytes.capacity();
            self.buffers.push(buffer);
        }
    }
}

/// What has been received and not yet used.
#[derive(Default)]
pub struct Input {
    buffer: Buffer,
    start: usize,
}

impl Input {
    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.buffer.bytes[self.start..]
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.start += count;
    }

    /// Before a wait: keeps a large buffer only for a large remainder.
    #[inline]
    pub fn trim(&mut self) {
        if self.buffer.bytes.capacity() >= READ_BYTES && self.unread().len() < READ_BYTES / 8 {
            self.move_to(Buffer::default());
        }
    }

    #[inline]
    fn move_to(&mut self, mut buffer: Buffer) {
        buffer.bytes.extend_from_slice(self.unread());
        buffer.recount();
        self.start = 0;
        let old = std::mem::replace(&mut self.buffer, buffer);
        if old.bytes.capacity() >= READ_BYTES {
            FOR_INPUT.with_borrow_mut(|spares| spares.keep(old));
        }
    }
}

impl ReadBuffer for Input {
    #[inline]
    fn room(&mut self) -> &mut Vec<u8> {
        if self.buffer.bytes.capacity() < READ_BYTES {
            self.move_to(FOR_INPUT.with_borrow_mut(Spares::take));
        } else if self.start > self.buffer.bytes.len() / 2 {
            self.buffer.bytes.drain(..std::mem::take(&mut self.start));
        }
        self.buffer.bytes.reserve(READ_BYTES);
        self.buffer.recount();
        &mut self.buffer.bytes
    }
}

/// The replies of one batch, from the first until they are sent.
pub struct Replies {
    pub output: Output,
    counted: ClientBufferBytes,
}

impl Replies {
    /// Lends `reply` a buffer.
    #[inline]
    pub fn start(reply: &mut Reply) -> Self {
        let Buffer { mut bytes, counted } = FOR_REPLIES.with_borrow_mut(Spares::take);
        bytes.reserve(FIRST_REPLY_BYTES);
        *reply.buffer() = bytes;
        Self { output: Output::default(), counted }
    }

    /// Takes the buffer back, with all that was written to it.
    #[inline]
    pub fn finish(&mut self, reply: &mut Reply) {
        self.output = reply.take_output();
        self.counted.set(self.output.bytes.capacity());
    }
}

/// The output that the client has not taken yet.
#[derive(Default)]
pub struct Backlog {
    /// A buffer is counted with the last chunk that lies in it. Shared strings count themselves.
    chunks: VecDeque<(Bytes, ClientBufferBytes)>,
    len: usize,
}

impl Backlog {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Sends `replies` after what is waiting, and keeps what the socket has no room for.
    #[inline]
    pub fn send(
        &mut self,
        transport: &Transport,
        Replies { output, counted }: Replies,
    ) -> io::Result<()> {
        if !output.is_plain() {
            output
                .into_chunks()
                .into_iter()
                .for_each(|chunk| self.push(chunk, ClientBufferBytes::default()));
            self.chunks.back_mut().expect("a shared string is not empty").1 = counted;
            let sent = transport.write_now(&self.first_parts())?;
            self.advance(sent);
            return Ok(());
        }
        let bytes = output.bytes;
        let may_write = self.is_empty() && !bytes.is_empty();
        let sent = if may_write { transport.write_now(&[IoSlice::new(&bytes)])? } else { 0 };
        let left = bytes.len() - sent;
        if left > bytes.capacity() / 4 {
            self.push(Bytes::from(bytes).slice(sent..), counted);
            return Ok(());
        }
        if left > 0 {
            self.push(Bytes::copy_from_slice(&bytes[sent..]), ClientBufferBytes::of(left));
        }
        FOR_REPLIES.with_borrow_mut(|spares| spares.keep(Buffer { bytes, counted }));
        Ok(())
    }

    /// Writes once, when the socket has room.
    pub fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        transport: &Transport,
    ) -> Poll<io::Result<()>> {
        let sent = ready!(transport.poll_write(context, &self.first_parts()))?;
        self.advance(sent);
        Poll::Ready(Ok(()))
    }

    fn push(&mut self, chunk: Bytes, counted: ClientBufferBytes) {
        self.len += chunk.len();
        self.chunks.push_back((chunk, counted));
    }

    fn first_parts(&self) -> SmallVec<[IoSlice<'_>; MAX_PARTS_IN_A_WRITE]> {
        self.chunks
            .iter()
            .take(MAX_PARTS_IN_A_WRITE)
            .map(|(chunk, _)| IoSlice::new(chunk))
            .collect()
    }

    fn advance(&mut self, mut sent: usize) {
        self.len -= sent;
        while let Some((chunk, _)) = self.chunks.front_mut() {
            if sent < chunk.len() {
                return chunk.advance(sent);
            }
            sent -= chunk.len();
            self.chunks.pop_front();
        }
        self.chunks = VecDeque::new();
    }
}
