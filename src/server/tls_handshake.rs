//! TLS handshakes, with a limit on their time and their number.
//!
//! Signing takes up to several milliseconds, so it is done on other threads than those that serve clients.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::UnixTime;
use rustls::server::{AcceptedAlert, Acceptor};
use rustls::{ClientConfig, ClientConnection, Connection, ServerConnection};
use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

use crate::tls::{Certificate, ServerConfigs, Tls, explain, server_name};

/// How long the other side may keep a handshake waiting, in all.
const PATIENCE: Duration = Duration::from_secs(10);
/// The same while no further handshake can begin, so that stalled ones cannot lock everyone out.
const PATIENCE_WHEN_FULL: Duration = Duration::from_secs(1);
const CHECK_PERIOD: Duration = Duration::from_millis(250);

pub async fn accept(stream: &TcpStream, tls: &Tls) -> io::Result<Connection> {
    let configs = tls.contexts().server.clone().ok_or(ErrorKind::Unsupported)?;
    let mut handshake = Handshake { stream, limits: Some(tls), waited: Duration::ZERO };
    let connection = handshake.answer_hello(&configs).await?;
    let connection = handshake.run(connection.into()).await?;
    // A resumed session brings back its certificate unchecked, and can be resumed again and again.
    if peer_certificate(&connection).is_some_and(|it| it.not_after < UnixTime::now()) {
        return Err(io::Error::other("its certificate has expired"));
    }
    Ok(connection)
}

pub async fn connect(
    stream: &TcpStream,
    config: Arc<ClientConfig>,
    host: &str,
) -> io::Result<Connection> {
    let connection = ClientConnection::new(config, server_name(host)?).map_err(io::Error::other)?;
    let handshake = Handshake { stream, limits: None, waited: Duration::ZERO };
    let failed = |error| io::Error::other(format!("the TLS handshake failed: {error}"));
    handshake.run(connection.into()).await.map_err(failed)
}

pub fn peer_certificate(connection: &Connection) -> Option<Certificate<'_>> {
    Certificate::parse(connection.peer_certificates()?.first()?)
}

/// The same error, in an operator's words if it is one of TLS.
pub fn explained(error: io::Error) -> io::Error {
    explain(&error).map_or(error, io::Error::other)
}

struct Handshake<'a> {
    stream: &'a TcpStream,
    /// `None` for the server's own links, which are few and must not queue behind clients.
    limits: Option<&'a Tls>,
    /// The time spent waiting for the other side. Waiting for a thread here is not its fault.
    waited: Duration,
}

impl Handshake<'_> {
    /// Reads a client's first message, which decides the configuration, and prepares the answer.
    async fn answer_hello(&mut self, configs: &ServerConfigs) -> io::Result<ServerConnection> {
        let (socket, mut acceptor) = (SockRef::from(self.stream), Acceptor::default());
        let refuse = |(error, mut alert): (rustls::Error, AcceptedAlert)| {
            let _ = alert.write_all(&mut &*socket);
            explained(io::Error::other(error))
        };
        let hello = loop {
            self.read(|| acceptor.read_tls(&mut &*socket)).await?;
            if let Some(hello) = acceptor.accept().map_err(refuse)? {
                break hello;
            }
        };
        let config = configs.for_client(&hello.client_hello());
        self.compute(move || hello.into_connection(config)).await?.map_err(refuse)
    }

    async fn run(mut self, mut connection: Connection) -> io::Result<Connection> {
        let socket = SockRef::from(self.stream);
        loop {
            while connection.wants_write() {
                self.when(Interest::WRITABLE, || connection.write_tls(&mut &*socket)).await?;
            }
            if !connection.is_handshaking() {
                return Ok(connection);
            }
            self.read(|| connection.read_tls(&mut &*socket)).await?;
            let computing = move || (connection.process_new_packets(), connection);
            let outcome;
            (outcome, connection) = self.compute(computing).await?;
            if let Err(error) = outcome {
                // An alert tells the other side why.
                let _ = connection.write_tls(&mut &*socket);
                return Err(explained(io::Error::other(error)));
            }
        }
    }

    async fn read(&mut self, read: impl FnMut() -> io::Result<usize>) -> io::Result<()> {
        match self.when(Interest::READABLE, read).await? {
            0 => Err(io::Error::new(ErrorKind::UnexpectedEof, "it closed the connection")),
            _ => Ok(()),
        }
    }

    /// Does `work` on another thread.
    async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let _permit = match self.limits {
            Some(tls) => tls.handshake_threads.acquire().await.ok(),
            None => None,
        };
        Ok(tokio::task::spawn_blocking(work).await?)
    }

    /// Does `transfer` once the socket is ready for it.
    async fn when(
        &mut self,
        interest: Interest,
        mut transfer: impl FnMut() -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            let is_full = self.limits.is_some_and(|tls| !tls.has_handshake_slot());
            if self.waited >= if is_full { PATIENCE_WHEN_FULL } else { PATIENCE } {
                return Err(io::Error::new(ErrorKind::TimedOut, "it stalled"));
            }
            let started = Instant::now();
            let done = timeout(CHECK_PERIOD, self.stream.async_io(interest, &mut transfer)).await;
            // Any time past the period went to a slow script on this thread.
            self.waited += started.elapsed().min(CHECK_PERIOD);
            if let Ok(outcome) = done {
                return outcome;
            }
        }
    }
}
