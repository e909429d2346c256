//! Memory, pauses and other costs, where less is better.

use std::time::{Duration, Instant};

use crate::contender::{Contender, DURABLE, IN_MEMORY};
use crate::load::{Load, send_all};
use crate::report::{Report, median};
use crate::support::{Client, Expect, wait_until};
use crate::template::repeated;
use crate::work::fill;
use crate::{Options, interleave};

const MEMORY: &str = "resident bytes";
const PAUSES: &str = "pauses and crowds";
const MILLION: usize = 1_000_000;

/// A name, how many requests fill the server, their template, and the items that each one adds.
const DATA: &[(&str, usize, &str, usize)] = &[
    ("a counter", MILLION, "INCR counter:<i>", 1),
    ("a lock with expiry", MILLION, "SET lock:<i> <bytes 32> PX 9000000", 1),
    ("a hash of 5 fields", 200_000, "HSET user:<i> <5 times: field<j> <bytes 12>>", 1),
    (
        "a member of a sorted set of 20",
        50_000,
        "ZADD window:<i> <20 times: 17000000<100000> player:<1000000>>",
        20,
    ),
    ("a member of a large sorted set", MILLION, "ZADD board <1000000> player:<i>", 1),
    ("a member of a large set", MILLION, "SADD seen player:<i>", 1),
    ("a field of a large hash", MILLION, "HSET names player:<i> <bytes 12>", 1),
    ("a field of a large hash, of 100 bytes", 700_000, "HSET names player:<i> <bytes 100>", 1),
    ("a field that expires", 700_000, "HSETEX names EX 9000 FIELDS 1 player:<i> <bytes 12>", 1),
    ("a field of a hash of 20", 50_000, "HSET user:<i> <20 times: field<j> <bytes 32>>", 20),
    ("a field of a hash of 1,000", 700, "HSET user:<i> <1000 times: field<j> <bytes 12>>", 1000),
    ("a member of a set of 300", 3000, "SADD seen:<i> <300 times: player:<j>>", 300),
    ("a long member of a large set", 700_000, "SADD seen <bytes 36>", 1),
    ("a long member of a large sorted set", 700_000, "ZADD board <1000000> <bytes 36>", 1),
    ("an item of a list of 30", 30_000, "RPUSH jobs:<i> <30 times: <bytes 20>>", 30),
    ("an item of a long list", MILLION, "RPUSH jobs <bytes 40>", 1),
    ("an entry of a long stream", MILLION, "XADD events * event paid amount <1000>", 1),
];

type Cost = fn(&Contender) -> f64;

const LARGE: (usize, &str) = (2 * MILLION, "SET key:<i> <bytes 200>");
const NOTHING: (usize, &str) = (1, "PING");

/// A name, the data to load first, one round's measurement, and the number of rounds.
const COSTS: &[(&str, (usize, &str), Cost, usize)] = &[
    ("longest wait in the first snapshot of 2 million keys, ms", LARGE, snapshot_pause, 1),
    ("the same when it replaces an older file, ms", LARGE, snapshot_pause, 3),
    ("longest wait while a million keys expire, ms", NOTHING, expiry_pause, 3),
    ("longest wait while a million fields of a hash expire, ms", NOTHING, field_expiry_pause, 3),
    ("DEL of a set of a million, ms", (MILLION, "SADD huge member:<i>"), huge_delete, 3),
    ("WATCH, write and EXEC for each of 1,000 watchers of one key, µs", NOTHING, many_watchers, 5),
    ("serving each of 1,000 clients blocked on one key, µs", NOTHING, many_blocked, 5),
    ("idle processor time, µs a second", (100_000, "SET key:<i> 1 EX 9000"), idle_cpu, 3),
];

/// A name, the data, and whether it is in a snapshot or else in the log.
const RECOVERIES: &[(&str, (usize, &str), bool)] = &[
    (
        "start on a log of a million transfers, ms",
        (MILLION, "MULTI; DECRBY account:<100000> 1; INCRBY account:<100000> 1; EXEC"),
        false,
    ),
    ("start on a snapshot of a million strings, ms", (MILLION, "SET key:<i> <bytes 100>"), true),
    (
        "start on a snapshot of 500,000 small hashes, ms",
        (500_000, "HSET user:<i> <5 times: field<j> <bytes 12>>"),
        true,
    ),
];

pub fn measure(options: &Options, report: &mut Report) {
    for &(name, count, template, items) in
        DATA.iter().filter(|(name, ..)| options.wants(MEMORY, name))
    {
        let contenders = options.contenders(IN_MEMORY);
        let before: Vec<f64> = contenders.iter().map(Contender::resident_bytes).collect();
        fill(&contenders, &[(count, template)]);
        // Allocators give freed pages back after a delay.
        std::thread::sleep(Duration::from_secs(2));
        let grown = contenders.iter().zip(before).map(|(contender, before)| {
            (contender.resident_bytes() - before) / (count * items) as f64
        });
        report.costs(MEMORY, name, &grown.collect::<Vec<_>>());
    }
    for &(name, data, cost, rounds) in COSTS.iter().filter(|(name, ..)| options.wants(PAUSES, name))
    {
        let mut contenders = options.contenders(IN_MEMORY);
        fill(&contenders, &[data]);
        let rounds = interleave(rounds, &mut contenders, |contender| cost(contender));
        report.costs(PAUSES, name, &rounds.into_iter().map(median).collect::<Vec<_>>());
    }
    for &(name, data, saves) in RECOVERIES.iter().filter(|(name, ..)| options.wants(PAUSES, name)) {
        let flags = if saves { IN_MEMORY } else { DURABLE };
        let contenders =
            options.contenders(&[flags, &["--auto-aof-rewrite-percentage", "0"]].concat());
        fill(&contenders, &[data]);
        let recover = |contender: Contender| {
            if saves {
                contender.server.connect().run("SAVE").assert_ok();
            }
            recovery(contender, flags)
        };
        report.costs(PAUSES, name, &contenders.into_iter().map(recover).collect::<Vec<_>>());
    }
}

fn millis(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64() * 1000.0
}

/// The longest round trip of a write, from `start` until `is_over`.
fn longest_wait(
    client: &mut Client,
    start: &str,
    mut is_over: impl FnMut(&mut Client) -> bool,
) -> f64 {
    let mut longest = millis(|| drop(client.run(start)));
    loop {
        for _ in 0..200 {
            let key = format!("key:{}", fastrand::usize(..MILLION));
            longest = longest.max(millis(|| drop(client.call(&["SETRANGE", &key, "0", "x"]))));
        }
        if is_over(client) {
            return longest;
        }
    }
}

fn snapshot_pause(contender: &Contender) -> f64 {
    longest_wait(&mut contender.server.connect(), "BGSAVE", |client| {
        client.info("rdb_bgsave_in_progress") == "0"
    })
}

fn expiry_pause(contender: &Contender) -> f64 {
    longest_wait_for_expiry(contender, "SET session:<i> 1 EXAT <time>", "expired_keys")
}

fn field_expiry_pause(contender: &Contender) -> f64 {
    // A field that stays keeps the hash from being deleted whole.
    contender.server.connect().run("HSET sessions stays 1");
    let counter = if contender.name == "valkey" { "expired_fields" } else { "expired_subkeys" };
    longest_wait_for_expiry(contender, "HSETEX sessions EXAT <time> FIELDS 1 user:<i> 1", counter)
}

/// `write` makes one thing that expires at `<time>`, and INFO counts those under `counter`.
fn longest_wait_for_expiry(contender: &Contender, write: &str, counter: &str) -> f64 {
    let mut client = contender.server.connect();
    let goal = client.info(counter).parse::<usize>().unwrap() + MILLION;
    let now = client.run("TIME").items().unwrap()[0].int();
    send_all(
        contender.server.address,
        &repeated(MILLION, &write.replace("<time>", &(now + 6).to_string())),
    );
    longest_wait(&mut client, "PING", |client| {
        client.info(counter).parse::<usize>().unwrap() >= goal
    })
}

fn huge_delete(contender: &Contender) -> f64 {
    let mut client = contender.server.connect();
    client.run("COPY huge doomed").assert_is("1");
    millis(|| client.run("DEL doomed").assert_is("1"))
}

fn many_watchers(contender: &Contender) -> f64 {
    let trips =
        ["WATCH hot; GET hot", "MULTI; INCR hot; EXEC"].map(|trip| repeated(1, trip).remove(0));
    1e6 / Load::connect(contender.server.address, 1000)
        .run_for(&[trips.into()], Duration::from_millis(500))
        .rate
}

fn many_blocked(contender: &Contender) -> f64 {
    let mut waiting: Vec<Client> = (0..1000).map(|_| contender.server.connect()).collect();
    let mut pusher = contender.server.connect();
    median((0..9).map(|_| {
        waiting.iter_mut().for_each(|client| client.send(&["BLPOP", "jobs", "0"]));
        wait_until("all are blocked", || pusher.info("blocked_clients") == "1000");
        millis(|| {
            pusher.call(&[&["RPUSH", "jobs"], &["job"; 1000][..]].concat());
            waiting.iter_mut().for_each(|client| drop(client.read()));
        })
    }))
}

fn idle_cpu(contender: &Contender) -> f64 {
    let before = contender.cpu_time();
    std::thread::sleep(Duration::from_secs(1));
    contender.cpu_time().saturating_sub(before).as_secs_f64() * 1e6
}

fn recovery(contender: Contender, flags: &[&str]) -> f64 {
    let (name, mut dir) = (contender.name, Some(contender.server.crash()));
    median((0..3).map(|_| {
        let started = Instant::now();
        let restarted = Contender::start_in(dir.take().unwrap(), name, flags);
        let took = started.elapsed().as_secs_f64() * 1000.0;
        assert!(restarted.server.connect().run("DBSIZE").int() > 99_000);
        dir = Some(restarted.server.crash());
        took
    }))
}
