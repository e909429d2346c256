//! The fresh server behind the proxy, and what the explorer asks it about each step.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use super::session::{Call, Unit};
use crate::clock::Clock;
use crate::resp::Frame;
use crate::tools::races::analysis::Source;
use crate::tools::races::monitor::Parser;
use crate::tools::{Connection, Error, Result};
use crate::{Config, Server};

const TIMEOUT: Duration = Duration::from_secs(30);
const MARKER: &str = "tidelock-explore-marker";

/// A key, or a field of a hash, that has an expiry time.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Expiring {
    pub at_millis: i64,
    pub db: u32,
    pub key: Vec<u8>,
    pub field: Option<Vec<u8>>,
}

pub struct Backend {
    control: Connection,
    /// Shows the calls that scripts make.
    monitor: Option<Connection>,
    pub address: SocketAddr,
    /// It stands still unless it is moved, so that no key expires because a request was held.
    pub clock: Clock,
    server: Server,
}

impl Backend {
    pub fn start() -> Result<Self> {
        let clock = Clock::stopped();
        // The server must not make a WATCH wait, since only the explorer decides the order.
        let config = Config { watch_turns: false, ..Config::in_memory() };
        let server = Server::start_with_clock(config, clock.clone())
            .map_err(|error| Error::Local(format!("cannot start the embedded server: {error}")))?;
        let address = server.address().expect("an in-memory server listens on TCP");
        Ok(Self { control: connect(address)?, monitor: None, address, clock, server })
    }

    /// Call it before the unit runs, and [`Self::has_changed`] after. It watches the keys that the
    /// unit may write, since a write that changes nothing, such as a failed SET NX, is only a read.
    pub fn watch_writes(&mut self, unit: &Unit) -> Result<bool> {
        let mut commands = Vec::new();
        for call in &unit.calls {
            let written = call.with(|command| {
                let writes = command.touches().into_iter().filter(|touch| touch.effect.is_write());
                BTreeSet::from_iter(writes.map(|touch| touch.key.to_vec()))
            });
            if let Some(keys) = written.filter(|keys| !keys.is_empty()) {
                commands.push(select(call.db));
                commands.push([b"WATCH".to_vec()].into_iter().chain(keys).collect());
            }
        }
        self.ask(&commands).map(|_| !commands.is_empty())
    }

    pub fn has_changed(&mut self) -> Result<bool> {
        let replies = self.ask(&[vec!["MULTI"], vec!["EXEC"]])?;
        Ok(replies.last().is_none_or(|reply| reply.items().is_none()))
    }

    /// The calls that scripts have made since this was last called, or `None` if they were too many.
    pub fn script_calls(&mut self) -> Result<Option<Vec<Call>>> {
        let mut monitor = match self.monitor.take() {
            Some(monitor) => monitor,
            None => {
                connect(self.address).and_then(|mut new| new.call_ok(&["MONITOR"]).map(|_| new))?
            }
        };
        self.ask(&[vec!["ECHO", MARKER]])?;
        monitor.flush()?;
        let (mut parser, mut calls) = (Parser::default(), Vec::new());
        while let Ok(Frame::Status(line)) = monitor.read() {
            let is_marker = parser.parse(&line, |entry| {
                if matches!(entry.source, Source::Script) {
                    let words = entry.args.iter().map(|word| word.to_vec()).collect();
                    calls.push(Call { db: entry.db, words, is_from_script: true });
                }
                entry.args.last() == Some(&MARKER.as_bytes())
                    && entry.args[0].eq_ignore_ascii_case(b"ECHO")
            });
            if is_marker == Some(true) {
                self.monitor = Some(monitor);
                return Ok(Some(calls));
            }
        }
        Ok(None)
    }

    /// The addresses of the connections that wait in a blocking command.
    pub fn blocked(&mut self) -> Result<Vec<SocketAddr>> {
        let replies = self.ask(&[vec!["CLIENT", "LIST"]])?;
        let list = String::from_utf8_lossy(replies[0].as_bytes().unwrap_or_default());
        let address = |line: &str| {
            let field = |name| line.split(' ').find_map(|field| field.strip_prefix(name));
            field("addr=")
                .filter(|_| field("flags=").is_some_and(|flags| flags.contains('b')))?
                .parse()
                .ok()
        };
        Ok(list.lines().filter_map(address).collect())
    }

    /// The keys and fields that will expire, with the earliest first.
    pub fn expiring(&mut self, databases: &BTreeSet<u32>) -> Result<Vec<Expiring>> {
        let mut expiring = Vec::new();
        for &db in
            databases.iter().filter(|_| self.server.next_expiry().is_some()).collect::<Vec<_>>()
        {
            let listed = self.ask(&[select(db), vec![b"KEYS".to_vec(), b"*".to_vec()]])?;
            let keys =
                Vec::from_iter(listed[1].items().into_iter().flatten().filter_map(Frame::as_bytes));
            let times =
                self.ask(&Vec::from_iter(keys.iter().map(|&key| vec![b"PEXPIRETIME", key])))?;
            for (key, time) in keys.iter().zip(times) {
                let at_millis = time.as_int().filter(|&time| time > 0);
                expiring.extend(at_millis.map(|at_millis| Expiring {
                    at_millis,
                    db,
                    key: key.to_vec(),
                    field: None,
                }));
            }
            if self.server.has_expiring_fields() {
                expiring.extend(self.expiring_fields(db, &keys)?);
            }
        }
        expiring.sort();
        Ok(expiring)
    }

    /// The fields of these keys that will expire. Their database must be selected.
    fn expiring_fields(&mut self, db: u32, keys: &[&[u8]]) -> Result<Vec<Expiring>> {
        let listed = self.ask(&Vec::from_iter(keys.iter().map(|&key| vec![&b"HKEYS"[..], key])))?;
        let fields = keys.iter().zip(&listed).flat_map(|(&key, fields)| {
            fields.items().into_iter().flatten().filter_map(move |it| Some((key, it.as_bytes()?)))
        });
        let ask_time = |(key, field)| vec![&b"HPEXPIRETIME"[..], key, b"FIELDS", b"1", field];
        let times = self.ask(&Vec::from_iter(fields.clone().map(ask_time)))?;
        let expiring = fields.zip(times).filter_map(|((key, field), time)| {
            let at_millis = time.items()?.first()?.as_int().filter(|&time| time > 0)?;
            Some(Expiring { at_millis, db, key: key.into(), field: Some(field.into()) })
        });
        Ok(expiring.collect())
    }

    /// Connects again if the program has closed the explorer's connection with CLIENT KILL.
    fn ask(&mut self, commands: &[Vec<impl AsRef<[u8]>>]) -> Result<Vec<Frame>> {
        self.control.pipeline(commands).or_else(|_| {
            self.control = connect(self.address)?;
            self.control.pipeline(commands)
        })
    }
}

fn connect(address: SocketAddr) -> Result<Connection> {
    Connection::open(&address.into(), TIMEOUT, None)
}

fn select(db: u32) -> Vec<Vec<u8>> {
    vec![b"SELECT".to_vec(), db.to_string().into_bytes()]
}
