//! The records of one TLS connection, once its handshake is over.

use std::cell::RefCell;
use std::io::{self, BufRead, ErrorKind, IoSlice, Write};

use rustix::buffer::spare_capacity;
use rustix::net::{RecvFlags, recv};
use rustls::Connection;
use socket2::Socket;

use crate::memory::ClientBufferBytes;

const READ_BYTES: usize = 64 * 1024;
/// The most that one write encrypts, and so the most that waits here for a full socket.
const WRITE_BYTES: usize = 64 * 1024;
/// rustls keeps a read buffer of at least this size.
const IDLE_BUFFER_BYTES: usize = 4096;

thread_local! {
    /// rustls would read the socket 4 KiB at a time.
    static RECORDS: RefCell<Vec<u8>> = RefCell::new(Vec::with_capacity(READ_BYTES));
}

pub struct TlsSession {
    connection: Connection,
    /// How many of the caller's bytes are in records that the socket has not taken whole.
    unsent: usize,
    counted: ClientBufferBytes,
}

impl TlsSession {
    pub fn new(mut connection: Connection) -> Self {
        connection.set_buffer_limit(Some(WRITE_BYTES));
        let counted = ClientBufferBytes::of(IDLE_BUFFER_BYTES);
        Self { connection, unsent: 0, counted }
    }

    /// Whether [`Self::take_text`] has anything to tell: bytes, or that the other side has closed.
    /// Either can have come along with the end of the handshake.
    pub fn has_news(&mut self) -> bool {
        self.connection.reader().fill_buf().is_ok()
    }

    /// Moves out all that has been decrypted, and gives the count.
    pub fn take_text(&mut self, text: &mut Vec<u8>) -> usize {
        let (mut reader, before) = (self.connection.reader(), text.len());
        while let Ok(chunk @ [_, ..]) = reader.fill_buf() {
            text.extend_from_slice(chunk);
            let count = chunk.len();
            reader.consume(count);
        }
        text.len() - before
    }

    /// Reads the socket once, and decrypts each whole record into `text`. It gives the number of
    /// bytes that the socket gave, and whether it may have more.
    pub fn receive(&mut self, socket: &Socket, text: &mut Vec<u8>) -> io::Result<(usize, bool)> {
        RECORDS.with_borrow_mut(|records| {
            records.clear();
            recv(socket, spare_capacity(records), RecvFlags::empty())?;
            let mut unread = &records[..];
            while !unread.is_empty() && self.connection.read_tls(&mut unread)? > 0 {
                self.connection.process_new_packets().map_err(io::Error::other)?;
                self.take_text(text);
            }
            Ok((records.len(), records.len() == records.capacity()))
        })
    }

    /// Sends the start of `parts`. Bytes count as sent only once the socket has taken their records,
    /// so nothing is left here to flush. After `WouldBlock`, the same bytes must be offered again.
    pub fn send(&mut self, socket: &Socket, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        if self.unsent == 0 {
            self.flush(socket)?;
            self.unsent = self.connection.writer().write_vectored(parts)?;
        } else if self.unsent > parts.iter().map(|part| part.len()).sum() {
            return Err(io::Error::other("a write over TLS was given up half way"));
        }
        let flushed = self.flush(socket);
        self.counted.set(IDLE_BUFFER_BYTES + if flushed.is_ok() { 0 } else { self.unsent });
        flushed.map(|()| std::mem::take(&mut self.unsent))
    }

    /// Tells the other side that nothing is cut off, if the socket has room for that.
    pub fn close(&mut self, socket: &Socket) {
        self.connection.send_close_notify();
        let _ = self.flush(socket);
    }

    fn flush(&mut self, mut socket: &Socket) -> io::Result<()> {
        while self.connection.wants_write() {
            if self.connection.write_tls(&mut socket)? == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
        }
        Ok(())
    }
}
