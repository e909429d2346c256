//! The byte stream under every client and replication link: a TCP or Unix socket, or TLS over TCP.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{RecvFlags, SendFlags, recv, send};
use socket2::{SockAddr, SockRef, Socket};
use tokio::io::Interest;
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio::time::timeout;

use super::tls_handshake::{self, explained};
use super::tls_session::TlsSession;
use crate::clients::Endpoints;
use crate::executor::Shared;
use crate::tls::{HandshakeSlot, Tls};

/// After a write that takes fewer bytes than it was given, the next must start with the rest,
/// since TLS may have encrypted some of that already.
pub struct Transport {
    /// It serves only to register the descriptor, which works alike for every kind of socket.
    stream: TcpStream,
    tls: Option<Box<Mutex<TlsSession>>>,
}

/// What one read came to.
#[derive(Clone, Copy)]
pub struct Received {
    /// 0 means that the other side has closed.
    pub count: usize,
    /// It filled the buffer, so more may be waiting.
    pub is_full: bool,
}

/// Where a read puts its bytes. It is asked only once there are some, so an idle connection needs no buffer.
pub trait ReadBuffer {
    /// A vector with spare capacity.
    fn room(&mut self) -> &mut Vec<u8>;
}

/// Whether a client is on this machine. One on a Unix socket has no address.
pub fn is_local(remote: Option<SocketAddr>) -> bool {
    remote.is_none_or(|remote| remote.ip().to_canonical().is_loopback())
}

/// Connects to the first address of `host` that is of the same family as `source`.
async fn connect_from(source: IpAddr, host: &str, port: u16) -> io::Result<TcpStream> {
    let address = lookup_host((host, port)).await?.find(|it| it.is_ipv4() == source.is_ipv4());
    let address =
        address.ok_or(io::Error::other("it has no address that bind-source-addr can reach"))?;
    let socket = if source.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.bind((source, 0).into())?;
    socket.connect(address).await
}

impl Transport {
    pub fn new(nonblocking: Socket) -> io::Result<Self> {
        Ok(Self { stream: TcpStream::from_std(nonblocking.into())?, tls: None })
    }

    /// Opens a link to another server, over TLS if `tls-replication` says so.
    pub async fn connect(host: &str, port: u16, shared: &Shared) -> io::Result<Self> {
        let (source, tls) = (shared.config.read().bind_source_addr, &shared.tls);
        let stream = match source {
            Some(source) => connect_from(source, host, port).await?,
            None => TcpStream::connect((host, port)).await?,
        };
        stream.set_nodelay(true)?;
        let mut transport = Self { stream, tls: None };
        if let Some(config) = tls.contexts().links.clone() {
            transport.use_tls(tls_handshake::connect(&transport.stream, config, host).await?);
        }
        Ok(transport)
    }

    /// Goes through a client's handshake, and gives the common name in its certificate, if any.
    pub async fn accept_tls(
        &mut self,
        tls: &Tls,
        _slot: HandshakeSlot,
    ) -> io::Result<Option<Vec<u8>>> {
        let connection = tls_handshake::accept(&self.stream, tls).await?;
        let certificate = tls_handshake::peer_certificate(&connection);
        let common_name = certificate.and_then(|it| it.common_name()).map(Vec::from);
        self.use_tls(connection);
        Ok(common_name)
    }

    fn use_tls(&mut self, connection: rustls::Connection) {
        self.tls = Some(Box::new(Mutex::new(TlsSession::new(connection))));
    }

    /// Has the current runtime watch the socket, in place of the one that did.
    pub fn move_to_this_runtime(mut self) -> io::Result<Self> {
        self.stream = TcpStream::from_std(self.socket().try_clone()?.into())?;
        Ok(self)
    }

    /// For a listening socket.
    pub async fn accept(&self) -> io::Result<(Socket, SockAddr)> {
        self.stream.async_io(Interest::READABLE, || self.socket().accept()).await
    }

    /// A Unix socket has no addresses, and goes by `name`.
    pub fn endpoints(self: &Arc<Self>, name: &str) -> io::Result<Endpoints> {
        let describe = |address: SockAddr| {
            address.as_socket().map_or_else(|| format!("{name}:0"), |address| address.to_string())
        };
        let weak = Arc::downgrade(self);
        let remote = self.socket().peer_addr()?;
        Ok(Endpoints {
            is_local: is_local(remote.as_socket()),
            remote: describe(remote),
            local: describe(self.socket().local_addr()?),
            fd: self.stream.as_raw_fd(),
            has_hung_up: Box::new(move || weak.upgrade().is_none_or(|it| it.has_hung_up())),
        })
    }

    /// Whether the runtime has seen bytes arrive.
    pub fn is_readable(&self, context: &mut Context<'_>) -> bool {
        self.stream.poll_read_ready(context).is_ready()
    }

    /// Reads once.
    #[inline]
    pub fn poll_read(
        &self,
        context: &mut Context<'_>,
        buffer: &mut impl ReadBuffer,
    ) -> Poll<io::Result<Received>> {
        if let Some(session) = &self.tls {
            return self.poll_read_tls(&mut session.lock(), context, buffer);
        }
        loop {
            ready!(self.stream.poll_read_ready(context))?;
            let mut outcome = None;
            let attempt = self.stream.try_io(Interest::READABLE, || {
                let bytes = buffer.room();
                let room = bytes.capacity() - bytes.len();
                let (count, _) = recv(&self.stream, spare_capacity(bytes), RecvFlags::empty())?;
                outcome = Some(Received { count, is_full: count == room });
                // A short read has emptied the socket. Saying so saves asking it again.
                if count == room { Ok(()) } else { Err(ErrorKind::WouldBlock.into()) }
            });
            if let Some(ended) = end_of_read(outcome, attempt) {
                return Poll::Ready(ended);
            }
        }
    }

    /// Reads until a record is whole, since a count of 0 would say that the other side has closed.
    #[inline(never)]
    fn poll_read_tls(
        &self,
        session: &mut TlsSession,
        context: &mut Context<'_>,
        buffer: &mut impl ReadBuffer,
    ) -> Poll<io::Result<Received>> {
        while !session.has_news() {
            ready!(self.stream.poll_read_ready(context))?;
            let mut outcome = None;
            let attempt = self.stream.try_io(Interest::READABLE, || {
                let text = buffer.room();
                let before = text.len();
                let (encrypted, is_full) = session.receive(&self.socket(), text)?;
                let count = text.len() - before;
                outcome = (count > 0 || encrypted == 0).then_some(Received { count, is_full });
                if is_full { Ok(()) } else { Err(ErrorKind::WouldBlock.into()) }
            });
            if let Some(ended) = end_of_read(outcome, attempt) {
                return Poll::Ready(ended.map_err(explained));
            }
        }
        Poll::Ready(Ok(Received { count: session.take_text(buffer.room()), is_full: false }))
    }

    /// Reads once, and gives the count. Dropping the future loses nothing.
    pub async fn read(&self, buffer: &mut impl ReadBuffer) -> io::Result<usize> {
        Ok(poll_fn(|context| self.poll_read(context, buffer)).await?.count)
    }

    /// Writes what the socket has room for just now, which may be nothing.
    #[inline]
    pub fn write_now(&self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        match self.send(parts) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
            result => result,
        }
    }

    /// Writes once, when there is room.
    pub fn poll_write(
        &self,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.stream.poll_write_ready(context))?;
            match self.stream.try_io(Interest::WRITABLE, || self.send(parts)) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result),
            }
        }
    }

    /// Fails if the socket stays full for longer than `patience`.
    pub async fn write_all(&self, mut bytes: &[u8], patience: Duration) -> io::Result<()> {
        while !bytes.is_empty() {
            let writing = poll_fn(|context| self.poll_write(context, &[IoSlice::new(bytes)]));
            bytes = &bytes[timeout(patience, writing).await??..];
        }
        Ok(())
    }

    #[inline]
    fn send(&self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        match (&self.tls, parts) {
            (Some(session), _) => session.lock().send(&self.socket(), parts),
            (None, [only]) => Ok(send(&self.stream, only, SendFlags::empty())?),
            (None, _) => self.socket().send_vectored(parts),
        }
    }

    #[inline]
    fn socket(&self) -> SockRef<'_> {
        SockRef::from(&self.stream)
    }

    /// Whether the other side has closed, even behind data that is still unread.
    fn has_hung_up(&self) -> bool {
        #[cfg(target_os = "linux")]
        const HUNG_UP: PollFlags = PollFlags::RDHUP;
        #[cfg(not(target_os = "linux"))]
        const HUNG_UP: PollFlags = PollFlags::HUP;
        rustix::event::poll(&mut [PollFd::new(&self.stream, HUNG_UP)], Some(&Timespec::default()))
            == Ok(1)
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        if let Some(session) = &self.tls {
            session.lock().close(&self.socket());
        }
    }
}

/// `None` if there is nothing to give yet.
#[inline]
fn end_of_read(outcome: Option<Received>, attempt: io::Result<()>) -> Option<io::Result<Received>> {
    match (outcome, attempt) {
        (Some(received), _) => Some(Ok(received)),
        (None, Err(error)) if error.kind() != ErrorKind::WouldBlock => Some(Err(error)),
        _ => None,
    }
}
