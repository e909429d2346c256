//! The load generator. It sends bytes that were made beforehand and only skims the replies, so
//! that it costs far less than any server that it drives.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustls::{ClientConfig, ClientConnection};
use tidelock::resp::number::parse_int;
use tidelock::tls::server_name;

use crate::template::Batch;

/// The batches that one connection sends, each after the replies to the one before.
pub type Trips = Vec<Batch>;

pub struct Outcome {
    /// Completed `Trips` a second.
    pub rate: f64,
    /// Of a whole `Trips`, in microseconds.
    pub latency: Histogram<u64>,
}

pub struct Load {
    poller: OwnedFd,
    lanes: Vec<Lane>,
    /// The next of the pool to send. It carries on from one turn to the next.
    next: usize,
    buffer: Vec<u8>,
}

struct Lane {
    stream: TcpStream,
    tls: Option<ClientConnection>,
    trips: usize,
    trip: usize,
    sent: usize,
    started: Instant,
    skimmer: Skimmer,
}

/// Counts the values of RESP2 replies, and stops the benchmark at an unexpected error.
#[derive(Default)]
struct Skimmer {
    values: usize,
    body_left: usize,
    line: Vec<u8>,
    expects_errors: bool,
}

fn is_raised(error: &[u8]) -> bool {
    let mut last_word = error.rsplit(|&byte| byte == b' ');
    last_word.next().is_some_and(|word| word.starts_with(b"@user_script:"))
}

impl Skimmer {
    fn skim(&mut self, mut input: &[u8]) {
        while !input.is_empty() {
            if self.body_left > 0 {
                let skipped = self.body_left.min(input.len());
                self.body_left -= skipped;
                self.values -= usize::from(self.body_left == 0);
                input = &input[skipped..];
                continue;
            }
            let Some(end) = input.iter().position(|&byte| byte == b'\n') else {
                return self.line.extend_from_slice(input);
            };
            let mut line = &input[..end];
            if !self.line.is_empty() {
                self.line.extend_from_slice(line);
                line = &self.line;
            }
            let len =
                || parse_int(&line[1..line.len() - 1]).and_then(|len| usize::try_from(len).ok());
            match line[0] {
                b'-' if !self.expects_errors || !is_raised(line) => {
                    panic!("the server answered {}", line.escape_ascii())
                }
                b'$' if let Some(len) = len() => self.body_left = len + 2,
                b'*' => self.values = self.values + len().unwrap_or(0) - 1,
                _ => self.values -= 1,
            }
            self.line.clear();
            input = &input[end + 1..];
        }
    }
}

impl Load {
    pub fn connect(address: SocketAddr, connections: usize) -> Self {
        Self::connect_with(address, connections, None)
    }

    pub fn connect_with(
        address: SocketAddr,
        connections: usize,
        tls: Option<Arc<ClientConfig>>,
    ) -> Self {
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
        let connect = |at| {
            let mut stream = TcpStream::connect(address).unwrap();
            stream.set_nodelay(true).unwrap();
            let tls = tls.clone().map(|config| {
                let mut tls =
                    ClientConnection::new(config, server_name("localhost").unwrap()).unwrap();
                tls.complete_io(&mut stream).unwrap();
                tls.set_buffer_limit(None);
                tls
            });
            stream.set_nonblocking(true).unwrap();
            let events = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
            epoll::add(&poller, &stream, EventData::new_u64(at as u64), events).unwrap();
            Lane {
                stream,
                tls,
                trips: 0,
                trip: 0,
                sent: 0,
                started: Instant::now(),
                skimmer: Skimmer::default(),
            }
        };
        Self {
            lanes: (0..connections).map(connect).collect(),
            poller,
            next: 0,
            buffer: vec![0; 1 << 20],
        }
    }

    /// Whether an error that a script has raised counts as a reply like any other.
    pub fn expect_errors(&mut self, expects: bool) {
        self.lanes.iter_mut().for_each(|lane| lane.skimmer.expects_errors = expects);
    }

    pub fn streams(&self) -> impl Iterator<Item = &TcpStream> {
        self.lanes.iter().map(|lane| &lane.stream)
    }

    /// Keeps every connection busy for `duration`, going round the pool.
    pub fn run_for(&mut self, pool: &[Trips], duration: Duration) -> Outcome {
        let deadline = Instant::now() + duration;
        self.run(pool, |now| now < deadline)
    }

    /// Sends the whole pool once.
    pub fn run_through(&mut self, pool: &[Trips]) -> Outcome {
        let mut turns = 0..pool.len();
        self.next = 0;
        self.run(pool, |_| turns.next().is_some())
    }

    fn run(&mut self, pool: &[Trips], mut goes_on: impl FnMut(Instant) -> bool) -> Outcome {
        let (started, mut latency) = (Instant::now(), Histogram::new(2).unwrap());
        let mut begin = |lane: &mut Lane, now| {
            let begins = goes_on(now);
            if begins {
                (lane.trips, lane.trip, lane.started) = (self.next, 0, now);
                self.next = (self.next + 1) % pool.len();
                lane.begin_trip(pool);
            }
            begins
        };
        let mut busy = self
            .lanes
            .iter_mut()
            .map(|lane| usize::from(begin(lane, Instant::now())))
            .sum::<usize>();
        let mut events = Vec::with_capacity(1024);
        while busy > 0 {
            let patience = Timespec { tv_sec: 120, tv_nsec: 0 };
            let ready = epoll::wait(
                &self.poller,
                rustix::buffer::spare_capacity(&mut events),
                Some(&patience),
            );
            assert!(ready != Ok(0), "the server has stalled");
            for event in events.drain(..) {
                let lane = &mut self.lanes[event.data.u64() as usize];
                if lane.skimmer.values == 0 || !lane.advance(pool, &mut self.buffer) {
                    continue;
                }
                lane.trip += 1;
                if lane.trip < pool[lane.trips].len() {
                    lane.begin_trip(pool);
                    continue;
                }
                let now = Instant::now();
                latency.record((now - lane.started).as_micros() as u64).unwrap();
                busy -= usize::from(!begin(lane, now));
            }
        }
        Outcome { rate: latency.len() as f64 / started.elapsed().as_secs_f64(), latency }
    }
}

impl Lane {
    fn begin_trip(&mut self, pool: &[Trips]) {
        (self.sent, self.skimmer.values) = (0, pool[self.trips][self.trip].replies);
        self.write(pool);
    }

    fn write(&mut self, pool: &[Trips]) {
        let bytes = &pool[self.trips][self.trip].bytes;
        if let Some(tls) = &mut self.tls {
            self.sent += tls.writer().write(&bytes[self.sent..]).unwrap();
            while tls.wants_write() && tls.write_tls(&mut self.stream).is_ok() {}
            return;
        }
        while self.sent < bytes.len() {
            match self.stream.write(&bytes[self.sent..]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                written => self.sent += written.unwrap(),
            }
        }
    }

    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.stream.read(buffer) };
        loop {
            match tls.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                read => return read,
            }
            tls.read_tls(&mut self.stream)?;
            tls.process_new_packets().unwrap();
        }
    }

    /// True once the trip has all its replies.
    fn advance(&mut self, pool: &[Trips], buffer: &mut [u8]) -> bool {
        self.write(pool);
        while self.skimmer.values > 0 {
            match self.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Ok(0) => panic!("the server closed a connection"),
                read => self.skimmer.skim(&buffer[..read.unwrap()]),
            }
        }
        self.skimmer.values == 0
    }
}

/// Sends batches in order on one connection.
pub fn send_all(address: SocketAddr, batches: &Trips) {
    if !batches.is_empty() {
        Load::connect(address, 1).run_through(std::slice::from_ref(batches));
    }
}
