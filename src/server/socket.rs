//! A TCP or Unix socket whose readiness tokio reports.

use std::io;
use std::task::{Context, Poll, ready};

use rustix::event::{PollFd, PollFlags, Timespec};
use socket2::{SockAddr, SockRef, Socket};
use tokio::io::Interest;
use tokio::net::TcpStream;

/// The stream serves only to register the descriptor, which works alike for every kind of socket.
pub struct AsyncSocket(TcpStream);

impl AsyncSocket {
    pub fn new(nonblocking: Socket) -> io::Result<Self> {
        TcpStream::from_std(nonblocking.into()).map(Self)
    }

    #[inline]
    pub fn raw(&self) -> SockRef<'_> {
        SockRef::from(&self.0)
    }

    pub fn stream(&self) -> &TcpStream {
        &self.0
    }

    pub async fn accept(&self) -> io::Result<(Socket, SockAddr)> {
        self.0.async_io(Interest::READABLE, || self.raw().accept()).await
    }

    /// Reads once with `read`, which gives the count and whether that filled its buffer.
    #[inline]
    pub fn poll_read(
        &self,
        context: &mut Context<'_>,
        mut read: impl FnMut(&Socket) -> io::Result<(usize, bool)>,
    ) -> Poll<io::Result<(usize, bool)>> {
        loop {
            ready!(self.0.poll_read_ready(context))?;
            let mut outcome = None;
            let attempt = self.0.try_io(Interest::READABLE, || {
                let (_, filled) = *outcome.insert(read(&self.raw())?);
                // A short read has emptied the socket. Saying so saves asking it again.
                if filled { Ok(()) } else { Err(io::ErrorKind::WouldBlock.into()) }
            });
            match (outcome, attempt) {
                (Some(outcome), _) => return Poll::Ready(Ok(outcome)),
                (None, Err(error)) if error.kind() != io::ErrorKind::WouldBlock => {
                    return Poll::Ready(Err(error));
                }
                _ => {}
            }
        }
    }

    pub fn poll_write(
        &self,
        context: &mut Context<'_>,
        mut write: impl FnMut(&Socket) -> io::Result<()>,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.0.poll_write_ready(context))?;
            match self.0.try_io(Interest::WRITABLE, || write(&self.raw())) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result),
            }
        }
    }

    /// Whether the other side has closed, even behind data that is still unread.
    pub fn has_hung_up(&self) -> bool {
        #[cfg(target_os = "linux")]
        const HUNG_UP: PollFlags = PollFlags::RDHUP;
        #[cfg(not(target_os = "linux"))]
        const HUNG_UP: PollFlags = PollFlags::HUP;
        rustix::event::poll(&mut [PollFd::new(&self.0, HUNG_UP)], Some(&Timespec::default()))
            == Ok(1)
    }
}
