//! Sends the same random commands, transactions and scripts to tidelock and to Redis, and
//! compares every reply and, every so often, all data. Every other conversation also compares the
//! keyspace notifications and invalidations after each request.
//! `TIDELOCK_SEED` picks another run and `TIDELOCK_STEPS` a longer one.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use tidelock::commands::Args;
use tidelock::commands::flags::{BLOCKING, READONLY};
use tidelock::executor::table::{CommandEntry, Handler, table};
use tidelock::resp::{Frame, words};

use crate::listeners::Listeners;
use crate::peer::PeerServer;
use crate::support::dump::{Order, dump};
use crate::support::generator::{DATABASES, Generator, Request};
use crate::support::replication::follow;
use crate::support::{Client, TestServer, setting, show};

/// The third speaks RESP3.
const CONNECTIONS: usize = 3;
const STEPS_BETWEEN_DUMPS: u64 = 40;

/// Groups whose replies describe the server or the connection. The steps below drive
/// transactions and scripts themselves, and other tests cover the rest.
const NOT_ABOUT_DATA: [&str; 6] =
    ["connection", "server", "cluster", "transactions", "scripting", "pubsub"];

const SCRIPTS: [&str; 5] = [
    "return redis.call(unpack(ARGV))",
    "return redis.pcall(unpack(ARGV))",
    "redis.setresp(3) return redis.pcall(unpack(ARGV))",
    "for i = 2, #ARGV do local n = tonumber(ARGV[i]) ARGV[i] = n == n and n or ARGV[i] end return redis.pcall(unpack(ARGV))",
    "#!lua flags=no-writes\nreturn redis.call(unpack(ARGV))",
];

/// How far two right replies to a command may differ.
#[derive(Clone, Copy, PartialEq)]
enum Leeway {
    None,
    /// The order of the items is undefined.
    Order,
    /// The items are picked at random, or depend on how the data is stored.
    Choice,
    /// Large numbers are times, read from two clocks.
    Clock,
    /// Any number may be an idle time.
    Idle,
}

fn has_word(request: &Request, word: &str) -> bool {
    request.iter().any(|arg| arg.eq_ignore_ascii_case(word.as_bytes()))
}

/// Redis answers a SET with GET and a malformed digest twice; see docs/compatibility.md.
fn gets_two_replies(name: &str, request: &Request) -> bool {
    let is_digest_word = |word: &[u8]| word.to_ascii_uppercase().starts_with(b"IFD");
    name == "set"
        && has_word(request, "GET")
        && request.windows(2).any(|pair| is_digest_word(&pair[0]) && pair[1].len() != 16)
}

/// Whether SORT has a BY that does not sort, or whose ties the elements do not break.
fn may_leave_ties(request: &Request) -> bool {
    let mut by = request.windows(2).filter(|pair| pair[0].eq_ignore_ascii_case(b"BY"));
    by.any(|pair| has_word(request, "ALPHA") || !pair[1].contains(&b'*'))
}

fn leeway(request: &Request) -> Leeway {
    let args: Vec<&[u8]> = request.iter().map(Vec::as_slice).collect();
    match table().find(Args(&args)).map_or("", |command| command.spec.name) {
        "keys" | "smembers" | "sinter" | "sunion" | "sdiff" | "hgetall" | "hkeys" | "hvals" => {
            Leeway::Order
        }
        "sort" | "sort_ro" if may_leave_ties(request) => Leeway::Choice,
        "spop" | "srandmember" | "hrandfield" | "zrandmember" | "randomkey" => Leeway::Choice,
        "scan" | "hscan" | "sscan" | "zscan" | "dump" | "memory|usage" | "object|encoding"
        | "object|refcount" => Leeway::Choice,
        "ttl" | "pttl" | "expiretime" | "pexpiretime" => Leeway::Clock,
        "httl" | "hpttl" | "hexpiretime" | "hpexpiretime" => Leeway::Clock,
        "xpending" | "xinfo|consumers" | "xinfo|stream" | "object|idletime" => Leeway::Idle,
        "xreadgroup" if has_word(request, "CLAIM") => Leeway::Idle,
        _ => Leeway::None,
    }
}

fn agree(ours: &Frame, theirs: &Frame, leeway: Leeway) -> bool {
    let all_agree = |ours: &[Frame], theirs: &[Frame]| {
        ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| agree(a, b, leeway))
    };
    let flat = |frame: &Frame| match frame {
        Frame::Map(pairs) => {
            pairs.iter().flat_map(|(key, value)| [key.clone(), value.clone()]).collect()
        }
        other => other.items().unwrap_or_default().to_vec(),
    };
    let sorted = |frame: &Frame| {
        let mut items = flat(frame);
        items.sort_by_cached_key(show);
        items
    };
    match (ours, theirs, leeway) {
        _ if ours == theirs => true,
        _ if std::mem::discriminant(ours) != std::mem::discriminant(theirs) => false,
        (Frame::Error(_), ..) => false,
        (_, _, Leeway::Choice) | (Frame::Int(_), _, Leeway::Idle) => true,
        (Frame::Int(a), Frame::Int(b), Leeway::Clock) => is_same_time(*a, *b),
        (Frame::Array(_) | Frame::Set(_) | Frame::Map(_), _, Leeway::Order) => {
            sorted(ours) == sorted(theirs)
        }
        (Frame::Array(_) | Frame::Map(_), _, Leeway::Idle | Leeway::Clock) => {
            all_agree(&flat(ours), &flat(theirs))
        }
        _ => false,
    }
}

fn is_same_time(a: i64, b: i64) -> bool {
    a == b || a > 100_000 && a.abs_diff(b) < 5000
}

/// Lines of two dumps agree but for their times.
fn same_line(ours: &str, theirs: &str) -> bool {
    let parts = |line| str::split(line, [' ', ',', ':', ']']).collect::<Vec<_>>();
    let close = |(a, b): (&&str, &&str)| {
        a == b || a.parse().ok().zip(b.parse().ok()).is_some_and(|(a, b)| is_same_time(a, b))
    };
    let (ours, theirs) = (parts(ours), parts(theirs));
    ours.len() == theirs.len() && ours.iter().zip(&theirs).all(close)
}

/// One connection to each server, and the leeway for each command in its MULTI queue.
struct Pair {
    clients: [Client; 2],
    queued: Option<Vec<Leeway>>,
}

struct Run {
    generator: Generator,
    commands: Vec<&'static CommandEntry>,
    pairs: Vec<Pair>,
    history: Vec<String>,
    listeners: Option<Listeners>,
}

fn request(words: &[&str]) -> Request {
    words.iter().map(|word| Vec::from(*word)).collect()
}

impl Run {
    fn send(&mut self, at: usize, request: &Request, leeway: Leeway) -> Result<[Frame; 2], String> {
        let line = request.iter().map(|arg| words::quote(arg)).collect::<Vec<_>>().join(" ");
        self.history.push(format!("{at}> {line}"));
        let pair = &mut self.pairs[at];
        pair.clients.iter_mut().for_each(|client| client.send(request));
        let [ours, theirs] = pair.clients.each_mut().map(Client::read);
        let ends = request[0] == b"EXEC" || request[0] == b"DISCARD";
        let agreed = match (&ours, &theirs, pair.queued.take_if(|_| ends)) {
            (Frame::Array(ours), Frame::Array(theirs), Some(queued)) => {
                ours.len() == theirs.len()
                    && ours
                        .iter()
                        .zip(theirs)
                        .zip(queued)
                        .all(|((a, b), leeway)| agree(a, b, leeway))
            }
            _ => agree(&ours, &theirs, leeway),
        };
        if let Some(queued) = pair.queued.as_mut().filter(|_| show(&theirs) == "QUEUED") {
            queued.push(leeway);
        }
        if !agreed {
            return Err(format!("tidelock: {}\n   Redis: {}", show(&ours), show(&theirs)));
        }
        self.listeners.as_mut().map_or(Ok(()), Listeners::compare)?;
        Ok([ours, theirs])
    }

    fn step(&mut self, group: &'static str) -> Result<(), String> {
        let rng = &mut self.generator.rng;
        let (at, roll) = (rng.usize(..CONNECTIONS), rng.u32(..100));
        let control = match (self.pairs[at].queued.is_some(), roll) {
            (true, 0..25) => request(&["EXEC"]),
            (_, 25) => request(&["DISCARD"]),
            (_, 26) => {
                request(&[rng.choice(["UNWATCH", "EXEC", "NOSUCHCOMMAND", "PING"]).unwrap()])
            }
            (false, 0..10) | (true, 27) => {
                self.generator.request_in(table().by_name(b"watch").unwrap(), group)
            }
            (false, 10..17) => {
                self.pairs[at].queued = Some(Vec::new());
                request(&["MULTI"])
            }
            _ => return self.data_step(at, group),
        };
        self.send(at, &control, Leeway::None).map(drop)
    }

    fn data_step(&mut self, at: usize, group: &'static str) -> Result<(), String> {
        let rng = &mut self.generator.rng;
        let from_group = rng.u32(..6) > 0;
        let mut picks = std::iter::repeat_with(|| *rng.choice(&self.commands).unwrap());
        let command = picks.find(|command| !from_group || command.group == group).unwrap();
        let mut data = self.generator.request(command);
        let (name, leeway, is_queued) =
            (command.spec.name, leeway(&data), self.pairs[at].queued.is_some());
        let mut rng = self.generator.rng.fork();
        if name.starts_with("flush") && rng.u32(..10) > 0 {
            return Ok(());
        }
        if gets_two_replies(name, &data) {
            return Ok(());
        }
        if self.listeners.is_some() && !Listeners::can_compare(name, &data) {
            return Ok(());
        }
        if name == "spop" {
            return if is_queued { Ok(()) } else { self.pop_and_put_back(at, &data) };
        }
        if name.contains("lex") && name != "delex" && name != "xdelex" || has_word(&data, "BYLEX") {
            if is_queued {
                return Ok(());
            }
            // In a large set with unequal scores, Redis finds a range of names by chance.
            for key in data.iter().take(3).filter(|arg| arg.contains(&b':')) {
                let key = String::from_utf8_lossy(key);
                let encodings =
                    self.send(at, &request(&["OBJECT", "ENCODING", &key]), Leeway::Choice)?;
                if encodings.iter().any(|name| name.as_bytes() == Some(b"skiplist")) {
                    self.send(
                        at,
                        &request(&["ZUNIONSTORE", &key, "1", &key, "WEIGHTS", "0"]),
                        leeway,
                    )?;
                }
            }
        }
        if name == "xadd" {
            // An id from the clock would differ between the servers.
            data.iter_mut()
                .filter(|arg| *arg == b"*")
                .for_each(|arg| *arg = format!("{}-*", self.history.len()).into());
        }
        if leeway == Leeway::Choice && name.starts_with("sort") {
            data.truncate(
                data.iter()
                    .position(|arg| arg.eq_ignore_ascii_case(b"STORE"))
                    .unwrap_or(data.len()),
            );
        }
        // Within a unit a blocking command answers at once.
        if rng.u32(..4) == 0 || command.spec.flags.contains(BLOCKING) && !is_queued {
            data.splice(..0, request(&["EVAL", rng.choice(SCRIPTS).unwrap(), "0"]));
            // A script gets RESP3's maps as tables, whose order is undefined.
            let is_unordered = data[1].starts_with(b"redis.setresp")
                && matches!(name, "xread" | "xreadgroup" | "lcs" | "xinfo|groups");
            let is_unordered =
                is_unordered || data[1].starts_with(b"redis.setresp") && leeway == Leeway::Idle;
            return self
                .send(at, &data, if is_unordered { Leeway::Choice } else { leeway })
                .map(drop);
        }
        self.send(at, &data, leeway).map(drop)
    }

    /// Each server pops its own choice, and gets it back.
    fn pop_and_put_back(&mut self, at: usize, pop: &Request) -> Result<(), String> {
        let popped = self.send(at, pop, Leeway::Choice)?;
        for (client, popped) in self.pairs[at].clients.iter_mut().zip(&popped) {
            for member in popped.items().unwrap_or(std::slice::from_ref(popped)) {
                if let Frame::Bulk(member) = member {
                    client.call(&[b"SADD", &pop[1][..], member]);
                }
            }
        }
        Ok(())
    }
}

fn compare_data(clients: &mut [Client; 2]) -> Result<(), String> {
    let [ours, theirs] =
        clients.each_mut().map(|client| dump(DATABASES, Order::Sorted, |args| client.call(args)));
    let differs =
        |at: &usize| !ours.get(*at).zip(theirs.get(*at)).is_some_and(|(a, b)| same_line(a, b));
    match (0..ours.len().max(theirs.len())).find(differs) {
        Some(at) => {
            Err(format!("tidelock holds: {:?}\n   Redis holds: {:?}", ours.get(at), theirs.get(at)))
        }
        None => Ok(()),
    }
}

pub fn start_servers() -> (TestServer, PeerServer) {
    let flags = ["--proto-max-bulk-len", "1mb", "--repl-diskless-sync-delay", "0"];
    (TestServer::start(&flags), PeerServer::start("redis", &flags))
}

#[test]
fn random_conversations_agree_with_redis() {
    let (ours, theirs) = start_servers();
    let connect = || [ours.connect(), theirs.connect()];
    let listen = |seed| (seed % 2 == 1).then(|| Listeners::on_primaries(connect(), connect()));
    converse(40_000, connect, listen, |_, _| {});
}

#[test]
fn random_conversations_raise_the_events_that_they_do_on_a_replica_of_redis() {
    let ((ours, theirs), (our_replica, their_replica)) = (start_servers(), start_servers());
    let connect = || [ours.connect(), theirs.connect()];
    let replicas = || [our_replica.connect(), their_replica.connect()];
    for (mut replica, primary) in replicas().into_iter().zip([ours.address, theirs.address]) {
        follow(&mut replica, primary);
    }
    converse(8000, connect, |_| Some(Listeners::on_replicas(replicas(), connect())), |_, _| {});
}

/// `connect` reaches tidelock and Redis, and `listen` gives a seed its listeners. `after_step` is
/// given a connection of its own to each server, and the latest request.
pub fn converse(
    steps: u64,
    connect: impl Fn() -> [Client; 2],
    listen: impl Fn(u64) -> Option<Listeners>,
    mut after_step: impl FnMut(&mut [Client; 2], &str),
) {
    let (first_seed, steps): (u64, u64) =
        (setting("TIDELOCK_SEED", 1), setting("TIDELOCK_STEPS", steps));
    let about_data = |command: &&CommandEntry| {
        !NOT_ABOUT_DATA.contains(&command.group) && command.subcommands.is_empty()
    };
    let is_ours_to_word = |command: &&CommandEntry| {
        let is_data = matches!(command.handler, Handler::Data(_));
        command.own_name() == "help" || !is_data && !command.spec.flags.contains(READONLY)
    };
    let commands: Vec<_> =
        table().all().filter(about_data).filter(|command| !is_ours_to_word(command)).collect();
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
    let mut failures = BTreeMap::new();
    // Each seed is a conversation of its own, which dwells on one group of commands.
    for seed in first_seed..first_seed + steps / (10 * STEPS_BETWEEN_DUMPS) {
        let mut generator = Generator::new(seed, now);
        generator.shortest_life = 1_000_000_000;
        let group = generator.rng.choice(&commands).unwrap().group;
        let pairs = (0..CONNECTIONS).map(|_| Pair { clients: connect(), queued: None }).collect();
        let (mut run, mut inspectors) = (
            Run {
                generator,
                commands: commands.clone(),
                pairs,
                history: Vec::new(),
                listeners: None,
            },
            connect(),
        );
        inspectors.iter_mut().for_each(|client| drop(client.run("FLUSHALL")));
        run.pairs[2].clients.iter_mut().for_each(|client| drop(client.run("HELLO 3")));
        run.listeners = listen(seed);
        let outcome = (0..10).try_for_each(|_| {
            (0..STEPS_BETWEEN_DUMPS).try_for_each(|_| {
                run.step(group)?;
                run.history.last().inspect(|request| after_step(&mut inspectors, request));
                Ok::<_, String>(())
            })?;
            compare_data(&mut inspectors)
        });
        run.listeners.take().into_iter().for_each(Listeners::stop);
        if let Err(difference) = outcome {
            let shown = if steps > 400 { 1 } else { 400 };
            let lines = run.history[run.history.len().saturating_sub(shown)..]
                .iter()
                .map(String::as_str)
                .chain(difference.lines());
            let report: String = lines.map(|line| format!("{line:.400}\n")).collect();
            failures
                .entry(format!("{difference:.40}"))
                .or_insert(format!("seed {seed}:\n{report}"));
        }
    }
    let reports: Vec<_> = failures.into_values().collect();
    assert!(
        reports.is_empty(),
        "{}\nTIDELOCK_SEED=N TIDELOCK_STEPS=400 shows one seed's whole conversation.",
        reports.join("\n")
    );
}
