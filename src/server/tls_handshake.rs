//! TLS handshakes, with a limit on their time and their number.
//!
//! Signing takes up to several milliseconds, so it is done on other threads than those that serve clients.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::UnixTime;
use rustls::{ClientConfig, ClientConnection, Connection, ServerConnection};
use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

use crate::tls::{Certificate, Tls, explain, server_name};

/// How long the other side may keep a handshake waiting, in all.
const PATIENCE: Duration = Duration::from_secs(10);
/// The same while no further handshake can begin, so that stalled ones cannot lock everyone out.
const PATIENCE_WHEN_FULL: Duration = Duration::from_secs(1);
const CHECK_PERIOD: Duration = Duration::from_millis(250);

pub async fn accept(stream: &TcpStream, tls: &Tls) -> io::Result<Connection> {
    let config = tls.contexts().server.clone().ok_or(ErrorKind::Unsupported)?;
    let connection = ServerConnection::new(config).map_err(io::Error::other)?;
    let handshake = Handshake { stream, limits: Some(tls), waited: Duration::ZERO };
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
    async fn run(mut self, mut connection: Connection) -> io::Result<Connection> {
        let socket = SockRef::from(self.stream);
        loop {
            while connection.wants_write() {
                self.when(Interest::WRITABLE, || connection.write_tls(&mut &*socket)).await?;
            }
            if !connection.is_handshaking() {
                return Ok(connection);
            }
            if self.when(Interest::READABLE, || connection.read_tls(&mut &*socket)).await? == 0 {
                return Err(io::Error::new(ErrorKind::UnexpectedEof, "it closed the connection"));
            }
            let _permit = match self.limits {
                Some(tls) => tls.handshake_threads.acquire().await.ok(),
                None => None,
            };
            let computing = move || (connection.process_new_packets(), connection);
            let outcome;
            (outcome, connection) = tokio::task::spawn_blocking(computing).await?;
            if let Err(error) = outcome {
                // An alert tells the other side why.
                let _ = connection.write_tls(&mut &*socket);
                return Err(explained(io::Error::other(error)));
            }
        }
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
