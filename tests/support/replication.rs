//! Steps that the tests of files and of replication share. They work on Redis too.

use std::net::SocketAddr;
use std::time::{SystemTime, UNIX_EPOCH};

use tidelock::commands::flags::{BLOCKING, WRITE};
use tidelock::executor::table::{CommandEntry, Handler, table};

use super::dump::{Order, assert_same, dump};
use super::generator::{DATABASES, Generator};
use super::{Client, Expect, wait_until};

pub const LIBRARY: &str =
    "#!lua name=shop\nredis.register_function('answer', function() return 42 end)";

/// On members whose scores differ, or weights that tie, these stop a replica that follows Redis.
const UNSPECIFIED: [&str; 3] = ["ZREMRANGEBYLEX", "BYLEX", "ALPHA"];

/// Makes `replica` follow the server at `primary`, without waiting.
#[track_caller]
pub fn point_at(replica: &mut Client, primary: SocketAddr) {
    replica.run(&format!("REPLICAOF {} {}", primary.ip(), primary.port())).assert_ok();
}

#[track_caller]
pub fn follow(replica: &mut Client, primary: SocketAddr) {
    point_at(replica, primary);
    wait_for_field(replica, "master_link_status", "up");
}

#[track_caller]
pub fn wait_for_field(client: &mut Client, field: &str, value: &str) {
    wait_until(&format!("{field} is {value}"), || client.info(field) == value);
}

#[track_caller]
pub fn catch_up(replica: &mut Client, primary: &mut Client) {
    wait_until("the replica has caught up", || {
        replica.info("master_link_status") == "up"
            && ["master_replid", "master_repl_offset"]
                .iter()
                .all(|field| replica.info(field) == primary.info(field))
    });
}

/// A primary counts a replica as online only a moment after that has called its link up.
#[track_caller]
pub fn wait_for_online_replica(primary: &mut Client) {
    wait_until("the replica is online", || {
        primary.run("INFO replication").text().contains("state=online")
    });
}

/// Sends FAILOVER to `from` in the midst of writes. `to` must then hold each one that was acknowledged.
#[track_caller]
pub fn switch_under_load(from: SocketAddr, to: SocketAddr) {
    let [mut writer, mut operator, mut successor] = [from, from, to].map(Client::connect);
    let mut acknowledged = writer.run("INCR switched").int();
    wait_for_online_replica(&mut operator);
    let writing = std::thread::spawn(move || {
        loop {
            match writer.run("INCR switched") {
                tidelock::resp::Frame::Int(count) => acknowledged = count,
                refusal => break (acknowledged, refusal),
            }
        }
    });
    operator.run(&format!("FAILOVER TO {} {}", to.ip(), to.port())).assert_ok();
    let (acknowledged, refusal) = writing.join().unwrap();
    refusal.assert_error_contains("READONLY");
    successor.run("INCR switched").assert_is(&(acknowledged + 1).to_string());
    catch_up(&mut operator, &mut successor);
    assert_eq!(operator.info("master_failover_state"), "no-failover");
}

pub fn all_data(client: &mut Client) -> Vec<String> {
    dump(DATABASES, Order::Sorted, |args| client.call(args))
}

#[track_caller]
pub fn assert_in_step(replica: &mut Client, primary: &mut Client) {
    catch_up(replica, primary);
    let expected = all_data(primary);
    assert!(!expected.is_empty());
    assert_same(&expected, &all_data(replica), "the replica's data");
}

/// Random writes of every kind, alone and in transactions, in several databases. No key that they
/// leave expires during a test.
pub fn write_at_random(client: &mut Client, seed: u64, units: usize) {
    write_at_random_without(&[], client, seed, units);
}

/// Leaves out the commands that have any of these words.
pub fn write_at_random_without(words: &[&str], client: &mut Client, seed: u64, units: usize) {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
    let mut generator = Generator::new(seed, now);
    (generator.shortest_life, generator.mistake_odds) = (3_600_000, 0);
    let is_fit = |command: &&CommandEntry| {
        let (name, flags) = (command.spec.name, command.spec.flags);
        let is_data = matches!(command.handler, Handler::Data(_));
        is_data && flags.contains(WRITE) && !flags.contains(BLOCKING) && !name.starts_with("flush")
    };
    let commands: Vec<_> = table().all().filter(is_fit).collect();
    for _ in 0..units {
        let count = generator.rng.usize(1..4);
        if count > 1 {
            client.run("MULTI").assert_ok();
        }
        for _ in 0..count {
            if generator.rng.u32(..6) == 0 {
                client.run(&format!("SELECT {}", generator.rng.usize(..DATABASES)));
            }
            let command = *generator.rng.choice(&commands).unwrap();
            let request = generator.request(command);
            let has =
                |word: &&str| request.iter().any(|arg| arg.eq_ignore_ascii_case(word.as_bytes()));
            if !words.iter().chain(&UNSPECIFIED).any(has) {
                client.call(&request);
            }
        }
        if count > 1 {
            client.run("EXEC");
        }
    }
    client.run("SELECT 0").assert_ok();
}

/// A key for each type in each form that Redis stores it in, with commands that Redis 6.2 has.
pub fn write_every_encoding(client: &mut Client) {
    let numbers = [0, 12, 13, -1, 127, 128, -129, 4095, 4096, -4097, 1 << 15, 1 << 23, -(1 << 31)];
    let numbers = numbers.into_iter().chain([1 << 31, i64::MAX, i64::MIN]).map(|n| n.to_string());
    let words = ["", "007", "-0", "1.5", "\0\r\n"].map(String::from);
    let small: Vec<_> = numbers.clone().chain(words).collect();
    let long = [63, 64, 300, 4095, 4096, 16_378, 70_000].map(|len| "x".repeat(len));
    let many: Vec<_> = (0..1500).map(|n| format!("member {n}")).collect();
    let mut call = |start: &[&str], items: Vec<String>| {
        let reply = client.call(&[start.iter().map(ToString::to_string).collect(), items].concat());
        assert!(!super::show(&reply).starts_with('-'), "{start:?}: {reply:?}");
    };
    let scores = ["0", "-1", "0.1", "1e300", "inf", "-inf", "9007199254740993", "5e-324"];
    for (form, items) in [("small", &small[..]), ("long", &long), ("many", &many)] {
        let pairs =
            |firsts: Vec<String>| firsts.into_iter().zip(items).flat_map(|(a, b)| [a, b.clone()]);
        call(&["RPUSH", &format!("list:{form}")], items.to_vec());
        call(&["SADD", &format!("set:{form}")], items.to_vec());
        call(
            &["HSET", &format!("hash:{form}")],
            pairs(items.iter().rev().cloned().collect()).collect(),
        );
        let scores = scores.iter().cycle().take(items.len()).map(ToString::to_string).collect();
        call(&["ZADD", &format!("zset:{form}")], pairs(scores).collect());
        for (at, item) in items.iter().take(250).enumerate() {
            let field = if at % 7 == 0 { "other" } else { "field" };
            call(
                &["XADD", &format!("stream:{form}"), &format!("{}-1", at + 1), field, item],
                vec![],
            );
        }
    }
    for (at, item) in small.iter().chain(&long).enumerate() {
        call(&["SET", &format!("string:{at}"), item], vec![]);
    }
    for count in [3, 13, 16] {
        call(&["SADD", &format!("set:ints:{count}")], numbers.clone().take(count).collect());
    }
    for line in [
        "XGROUP CREATE stream:many workers 0",
        "XREADGROUP GROUP workers ann COUNT 3 STREAMS stream:many >",
        "XGROUP CREATECONSUMER stream:many workers idle",
        "PEXPIREAT hash:small 4102444800123",
        "SELECT 2",
        "SET 12 elsewhere PXAT 4102444800000",
        "SELECT 0",
    ] {
        call(&line.split(' ').collect::<Vec<_>>(), vec![]);
    }
}

/// `pay` writes and then fails. Its odd bytes would end a comment or an escape too soon.
pub const ROLLBACK_LIBRARY: &str = "#!lua name=bank\r\n-- 100%41 é ]]\rlocal function pay() \
    redis.call('INCR', 'paid') return redis.error_reply('NO funds') end\n\n\
    redis.register_function{function_name = 'pay', callback = pay, flags = {'rollback'}}\n";

#[track_caller]
pub fn assert_has_rollback_library(client: &mut Client) {
    let listed = client.run("FUNCTION LIST LIBRARYNAME bank WITHCODE");
    assert_eq!(listed.items().unwrap()[0].items().unwrap()[7].text(), ROLLBACK_LIBRARY);
    client.run("FCALL pay 0").assert_error_contains("NO funds");
    client.run("EXISTS paid").assert_is("0");
}
