//! A connection's input and output. Buffers are borrowed from the thread and given back when
//! they are empty, so an idle connection holds none.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, IoSlice};

use bytes::{Buf, Bytes};
use rustix::buffer::spare_capacity;
use rustix::net::{RecvFlags, recv};
use smallvec::SmallVec;
use socket2::Socket;

use crate::resp::Output;

const READ_BYTES: usize = 64 * 1024;
const FIRST_REPLY_BYTES: usize = 512;
const MAX_SPARE_BYTES: usize = 4 << 20;
const MAX_SPARES: usize = 128;

#[derive(Default)]
struct Spares {
    buffers: Vec<Vec<u8>>,
    bytes: usize,
}

thread_local! {
    static FOR_INPUT: RefCell<Spares> = RefCell::default();
    static FOR_REPLIES: RefCell<Spares> = RefCell::default();
}

impl Spares {
    #[inline]
    fn take(&mut self) -> Option<Vec<u8>> {
        self.buffers.pop().inspect(|buffer| self.bytes -= buffer.capacity())
    }

    #[inline]
    fn keep(&mut self, mut buffer: Vec<u8>) {
        if self.buffers.len() < MAX_SPARES && self.bytes + buffer.capacity() <= MAX_SPARE_BYTES {
            buffer.clear();
            self.bytes += buffer.capacity();
            self.buffers.push(buffer);
        }
    }
}

/// [`Backlog::send`] gives it back.
#[inline]
pub fn for_replies() -> Vec<u8> {
    FOR_REPLIES
        .with_borrow_mut(Spares::take)
        .unwrap_or_else(|| Vec::with_capacity(FIRST_REPLY_BYTES))
}

/// What has been received and not yet run.
#[derive(Default)]
pub struct Input {
    buffer: Vec<u8>,
    start: usize,
}

impl Input {
    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.start += count;
    }

    /// Reads once. It gives the count, and whether that filled the room, so that more may wait.
    #[inline]
    pub fn read_from(&mut self, socket: &Socket) -> io::Result<(usize, bool)> {
        if self.buffer.capacity() < READ_BYTES {
            self.move_to(FOR_INPUT.with_borrow_mut(Spares::take).unwrap_or_default());
        } else if self.start > self.buffer.len() / 2 {
            self.buffer.drain(..std::mem::take(&mut self.start));
        }
        self.buffer.reserve(READ_BYTES);
        let room = self.buffer.capacity() - self.buffer.len();
        let (count, _) = recv(socket, spare_capacity(&mut self.buffer), RecvFlags::empty())?;
        Ok((count, count == room))
    }

    /// Before a wait: keeps a large buffer only for a large remainder.
    #[inline]
    pub fn trim(&mut self) {
        if self.buffer.capacity() >= READ_BYTES && self.unread().len() < READ_BYTES / 8 {
            self.move_to(Vec::new());
        }
    }

    #[inline]
    fn move_to(&mut self, mut buffer: Vec<u8>) {
        buffer.extend_from_slice(self.unread());
        self.start = 0;
        let old = std::mem::replace(&mut self.buffer, buffer);
        if old.capacity() >= READ_BYTES {
            FOR_INPUT.with_borrow_mut(|spares| spares.keep(old));
        }
    }
}

/// What the client has not taken yet.
#[derive(Default)]
pub struct Backlog {
    chunks: VecDeque<Bytes>,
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

    /// Sends `output` after what is waiting, and keeps what the socket has no room for.
    #[inline]
    pub fn send(&mut self, socket: &Socket, output: Output) -> io::Result<()> {
        if !output.is_plain() {
            self.len += output.size();
            self.chunks.extend(output.into_chunks());
            return match self.write_to(socket) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
                result => result,
            };
        }
        let buffer = output.bytes;
        let sent = match (self.is_empty() && !buffer.is_empty()).then(|| socket.send(&buffer)) {
            Some(Err(error)) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            Some(Ok(sent)) => sent,
            _ => 0,
        };
        let left = buffer.len() - sent;
        self.len += left;
        if left > buffer.capacity() / 4 {
            self.chunks.push_back(Bytes::from(buffer).slice(sent..));
        } else {
            self.chunks.extend((left > 0).then(|| Bytes::copy_from_slice(&buffer[sent..])));
            FOR_REPLIES.with_borrow_mut(|spares| spares.keep(buffer));
        }
        Ok(())
    }

    /// Writes once.
    pub fn write_to(&mut self, socket: &Socket) -> io::Result<()> {
        let slices: SmallVec<[IoSlice<'_>; 64]> =
            self.chunks.iter().take(64).map(|chunk| IoSlice::new(chunk)).collect();
        let mut sent = socket.send_vectored(&slices)?;
        drop(slices);
        self.len -= sent;
        while let Some(chunk) = self.chunks.front_mut() {
            if sent < chunk.len() {
                chunk.advance(sent);
                return Ok(());
            }
            sent -= chunk.len();
            self.chunks.pop_front();
        }
        self.chunks = VecDeque::new();
        Ok(())
    }
}
