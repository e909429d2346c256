//! A blocking RESP2 client that counts its round trips and never waits without a limit.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::{ClientConnection, StreamOwned};

use super::delay::Delay;
use super::endpoint::Endpoint;
use super::error::{Error, Result};
use super::watchdog::{self, Watchdog};
use super::wording::printable;
use crate::resp::{Frame, write_request};
use crate::tls::explain;

/// How often a thread that waits for a reply tells the watchdog that it is alive.
const WAKE_INTERVAL: Duration = Duration::from_millis(50);
/// The most commands that set-up and clean-up send in one round trip.
const BATCH: usize = 1000;

/// Errors that are about the server's state, whatever was asked.
const SERVER_FAULTS: [&str; 13] = [
    "NOAUTH",
    "NOPERM",
    "DENIED",
    "READONLY",
    "OOM",
    "BUSY",
    "LOADING",
    "MISCONF",
    "MASTERDOWN",
    "NOREPLICAS",
    "MOVED",
    "CROSSSLOT",
    "CLUSTERDOWN",
];

/// TCP, or TLS over it.
trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

struct Socket {
    stream: Box<dyn Stream>,
    deadline: Instant,
    bytes_read: u64,
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // One deadline covers the whole round trip, so a reply that trickles in ends too.
        while Instant::now() < self.deadline {
            match self.stream.read(buffer) {
                Err(error) if is_timeout(&error) => watchdog::beat(),
                result => return result.inspect(|&count| self.bytes_read += count as u64),
            }
        }
        Err(ErrorKind::TimedOut.into())
    }
}

fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut)
}

/// Runs before each round trip, and is given the encoded commands that are about to be sent.
pub type RoundTripHook = Box<dyn FnMut(&[u8]) -> Result<()> + Send>;

pub struct Connection {
    socket: BufReader<Socket>,
    endpoint: Endpoint,
    timeout: Duration,
    outgoing: Vec<u8>,
    watchdog: Option<Arc<Watchdog>>,
    /// Lets a scheduler hold this client back. An error from it fails the round trip.
    pub before_round_trip: Option<RoundTripHook>,
    pub delay: Delay,
    pub round_trips: u64,
}

impl Connection {
    /// Connects, logs in and selects the database.
    pub fn open(
        endpoint: &Endpoint,
        timeout: Duration,
        watchdog: Option<Arc<Watchdog>>,
    ) -> Result<Self> {
        let stream = secure(connect(endpoint, timeout)?, endpoint, timeout)?;
        let mut connection = Self {
            socket: BufReader::new(Socket { stream, deadline: Instant::now(), bytes_read: 0 }),
            endpoint: endpoint.clone(),
            timeout,
            outgoing: Vec::new(),
            watchdog,
            before_round_trip: None,
            delay: Delay::default(),
            round_trips: 0,
        };
        connection.log_in()?;
        connection.round_trips = 0;
        Ok(connection)
    }

    fn log_in(&mut self) -> Result<()> {
        let Endpoint { user, password, database, .. } = self.endpoint.clone();
        if let Some(password) = password {
            let words: Vec<_> =
                [Some(b"AUTH".to_vec()), user, Some(password)].into_iter().flatten().collect();
            // Neither the reply nor its first bytes are shown, since it may repeat the password.
            self.send(&words);
            self.flush()?;
            let cause = match Frame::read(&mut self.socket) {
                Ok(Frame::Status(_)) => None,
                Ok(Frame::Error(text)) => Some(login_failure(&String::from_utf8_lossy(&text))),
                Err(error)
                    if error.kind() != ErrorKind::InvalidData || explain(&error).is_some() =>
                {
                    return Err(self.lost(&error));
                }
                _ => return Err(self.lost(&ErrorKind::InvalidData.into())),
            };
            cause.map_or(Ok(()), |cause| Err(self.fault(cause)))?;
        }
        if database != 0
            && matches!(self.call(&["SELECT", &database.to_string()])?, Frame::Error(_))
        {
            return Err(self.fault("has no database with the number in the URL"));
        }
        self.call_ok(&["PING"]).map(drop)
    }

    /// Adds a command to the next round trip.
    pub fn send(&mut self, command: &[impl AsRef<[u8]>]) {
        write_request(&mut self.outgoing, command);
    }

    pub fn send_encoded(&mut self, command: &[u8]) {
        self.outgoing.extend_from_slice(command);
    }

    /// Starts a round trip. Each command sent then has a reply to [`Self::read`].
    pub fn flush(&mut self) -> Result<()> {
        if let Some(hook) = &mut self.before_round_trip {
            hook(&self.outgoing)?;
        }
        self.delay.wait();
        if self.watchdog.as_ref().is_some_and(|watchdog| watchdog.is_stopped()) {
            return Err(Error::Interrupted);
        }
        watchdog::beat();
        self.round_trips += 1;
        let socket = self.socket.get_mut();
        let written = socket.stream.write_all(&self.outgoing).and_then(|()| socket.stream.flush());
        socket.deadline = Instant::now() + self.timeout;
        self.outgoing.clear();
        written.map_err(|error| self.lost(&error))
    }

    /// The size of all replies that have been read.
    pub fn bytes_received(&self) -> u64 {
        self.socket.get_ref().bytes_read - self.socket.buffer().len() as u64
    }

    /// The next reply, which may be the command's own error.
    pub fn read(&mut self) -> Result<Frame> {
        let reply = Frame::read(&mut self.socket).map_err(|error| self.lost(&error))?;
        let Frame::Error(text) = &reply else { return Ok(reply) };
        match text.split(|&byte| byte == b' ').next().unwrap_or_default() {
            b"NOAUTH" => Err(self.fault("needs a password: give it as redis://:PASSWORD@host")),
            code if SERVER_FAULTS.iter().any(|fault| fault.as_bytes() == code) => {
                Err(self.refusal("a command", text))
            }
            _ => Ok(Frame::Error(self.without_credentials(text))),
        }
    }

    /// The reply to a command that has no reason to fail.
    pub fn read_success(&mut self, command: &str) -> Result<Frame> {
        match self.read()? {
            Frame::Error(text) => Err(self.refusal(command, &text)),
            reply => Ok(reply),
        }
    }

    pub fn call(&mut self, command: &[impl AsRef<[u8]>]) -> Result<Frame> {
        self.send(command);
        self.flush()?;
        self.read()
    }

    /// Calls a command that has no reason to fail.
    pub fn call_ok(&mut self, command: &[impl AsRef<[u8]>]) -> Result<Frame> {
        self.send(command);
        self.flush()?;
        self.read_success(&printable(&command[0]))
    }

    /// Calls many commands in few round trips.
    pub fn pipeline(&mut self, commands: &[Vec<impl AsRef<[u8]>>]) -> Result<Vec<Frame>> {
        let mut replies = Vec::with_capacity(commands.len());
        for batch in commands.chunks(BATCH) {
            batch.iter().for_each(|command| self.send(command));
            self.flush()?;
            for _ in batch {
                replies.push(self.read()?);
            }
        }
        Ok(replies)
    }

    /// All that the server sends from here on. A read that finds nothing soon times out.
    pub fn into_stream(self) -> impl Read {
        io::Cursor::new(self.socket.buffer().to_vec()).chain(self.socket.into_inner().stream)
    }

    /// An error that says "the server at ADDRESS" and then `what_it_did`.
    pub fn fault(&self, what_it_did: &str) -> Error {
        Error::Server(format!("the server at {} {what_it_did}", self.endpoint.address()))
    }

    fn refusal(&self, command: &str, text: &[u8]) -> Error {
        self.fault(&format!("refused {command}: {}", printable(self.without_credentials(text))))
    }

    /// Redis names the user in NOPERM errors.
    fn without_credentials(&self, text: &[u8]) -> Vec<u8> {
        let Some(user) = &self.endpoint.user else { return text.to_vec() };
        let named = format!("User {} ", String::from_utf8_lossy(user));
        String::from_utf8_lossy(text).replace(&named, "The user ").into_bytes()
    }

    fn lost(&self, error: &io::Error) -> Error {
        // A TLS port answers plain text with an alert, or just closes.
        let hint = match (&self.endpoint.tls, self.round_trips, self.bytes_received()) {
            (None, 1, ..8) => "; if that is a TLS port, use rediss://",
            // The alert that refuses a client can be lost when the connection is reset.
            (Some(_), 1, 0) => "; it may want a client certificate that it trusts",
            _ => "",
        };
        self.fault(&match error.kind() {
            _ if let Some(reason) = explain(error) => {
                format!("cannot be reached over TLS: {reason}")
            }
            _ if is_timeout(error) => {
                format!("stalled: no reply for {:?} (--timeout sets this limit)", self.timeout)
            }
            ErrorKind::InvalidData => format!("does not speak the Redis protocol{hint}"),
            ErrorKind::UnexpectedEof => format!("closed the connection{hint}"),
            _ => format!("dropped the connection: {error}{hint}"),
        })
    }
}

fn login_failure(reply: &str) -> &'static str {
    if reply.contains("without any password") || reply.contains("no password is set") {
        "has no password, but the URL gives one"
    } else if reply.starts_with("WRONGPASS") || reply.contains("invalid password") {
        "refused the login: wrong password or user name"
    } else if reply.contains("max number of clients") {
        "has reached its limit of clients"
    } else {
        "refused the password"
    }
}

fn connect(endpoint: &Endpoint, timeout: Duration) -> Result<TcpStream> {
    let addresses = (endpoint.host.as_str(), endpoint.port).to_socket_addrs().map_err(|error| {
        // When a URL lacks its host, the end of a password with an @ in it is taken for one.
        let host = if endpoint.password.is_some() { "in the URL" } else { &endpoint.host };
        Error::Server(format!("cannot find the host {host}: {error}"))
    })?;
    let mut result = Err(ErrorKind::AddrNotAvailable.into());
    for address in addresses {
        result = result.or_else(|_: io::Error| TcpStream::connect_timeout(&address, timeout));
    }
    let configure = |stream: TcpStream| {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(WAKE_INTERVAL))?;
        stream.set_write_timeout(Some(timeout))?;
        Ok(stream)
    };
    result.and_then(configure).map_err(|error| {
        Error::Server(format!("cannot connect to {}: {error}", endpoint.address()))
    })
}

/// Goes through the TLS handshake, if the URL asks for one.
fn secure(
    mut stream: TcpStream,
    endpoint: &Endpoint,
    timeout: Duration,
) -> Result<Box<dyn Stream>> {
    let Some((config, name)) = endpoint.tls.clone() else { return Ok(Box::new(stream)) };
    let failed = |reason: String| {
        let address = endpoint.address();
        Error::Server(format!("the server at {address} cannot be reached over TLS: {reason}"))
    };
    let mut tls = ClientConnection::new(config, name).map_err(|error| failed(error.to_string()))?;
    let deadline = Instant::now() + timeout;
    while tls.is_handshaking() {
        if Instant::now() > deadline {
            return Err(failed(format!("no answer for {timeout:?}; is that its TLS port?")));
        }
        match tls.complete_io(&mut stream) {
            Err(error) if is_timeout(&error) => watchdog::beat(),
            Err(error) => return Err(failed(explain(&error).unwrap_or(error.to_string()))),
            Ok(_) => {}
        }
    }
    Ok(Box::new(StreamOwned::new(tls, stream)))
}
