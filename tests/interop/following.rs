//! The writes that a real primary passes on as it got them either match here, or stop the link.

use fastrand::Rng;
use tidelock::resp::Frame;

use crate::files::{SOURCES, assert_same_data};
use crate::peer::PeerServer;
use crate::support::replication::{catch_up, follow, wait_for_field};
use crate::support::{Client, Expect, TestServer};

const AT_ONCE: [&str; 2] = ["--repl-diskless-sync-delay", "0"];

const DATA: [&str; 6] = [
    "ZADD mixed 1 d 2 a 3 c 4 b",
    "ZADD rising 1 a 2 b 3 c 4 d",
    "ZADD level 0 a 0 b 0 c 0 d",
    "SADD names ann bob cy 10 9",
    "RPUSH queue bob ann cy ann",
    "MSET rank:ann x rank:bob y rank:cy z team:ann 1 team:bob 1 team:cy 2",
];

fn run(client: &mut Client, line: &str) {
    assert!(!matches!(client.run(line), Frame::Error(_)), "{line}");
}

#[test]
fn writes_with_one_right_result_match_the_primary() {
    for peer in SOURCES {
        let (source, server) = (PeerServer::start(peer, &AT_ONCE), TestServer::start(&[]));
        let (mut theirs, mut ours) = (source.connect(), server.connect());
        follow(&mut ours, source.address);
        let mut lines = Vec::from(DATA.map(String::from));
        lines.extend(
            [
                "ZRANGESTORE a rising [b (d BYLEX",
                "ZRANGESTORE b mixed + - BYLEX REV LIMIT 1 2",
                "ZREMRANGEBYLEX rising (a [c",
                "ZREMRANGEBYLEX level [b [c",
                "SORT names ALPHA DESC STORE c",
                "SORT names BY nosort LIMIT 1 3 STORE d",
                "SORT names BY team:* GET # GET rank:* STORE e",
                "SORT queue BY rank:* ALPHA LIMIT 0 3 STORE f",
            ]
            .map(String::from),
        );
        if peer != "redis-6.2" {
            lines.push("LSET queue 4294967297 second".into());
        }
        // The order in which these scores are added decides how their sum is rounded.
        let mut rng = Rng::with_seed(1);
        for round in 0..60 {
            let keys: Vec<_> = (0..rng.usize(3..9)).map(|at| format!("in:{round}:{at}")).collect();
            for key in &keys {
                for member in 0..rng.usize(1..4) {
                    lines.push(format!("ZADD {key} {} {member}", rng.f64() * 1000.0));
                }
            }
            let weights: Vec<_> = keys.iter().map(|_| rng.f64().to_string()).collect();
            let inputs = format!("{} {} WEIGHTS {}", keys.len(), keys.join(" "), weights.join(" "));
            lines.push(format!("ZUNIONSTORE union:{round} {inputs}"));
            lines.push(format!("ZINTERSTORE intersection:{round} {inputs}"));
        }
        // The primary's blocks end elsewhere than ours.
        lines.push("CONFIG SET stream-node-max-entries 7".into());
        for at in 1..200 {
            lines.push(format!("XADD capped MAXLEN ~ 30 {at}-1 f v"));
            lines.push(format!("XADD recent MINID ~ {} LIMIT 9 {at}-1 f v", at / 2));
        }
        lines.extend(
            ["XTRIM capped MAXLEN ~ 9", "XTRIM recent MINID ~ 190 LIMIT 20"].map(String::from),
        );
        lines.iter().for_each(|line| run(&mut theirs, line));
        catch_up(&mut ours, &mut theirs);
        assert_same_data(&mut ours, &mut theirs, peer);
    }
}

#[test]
fn a_write_whose_result_depends_on_the_primarys_layout_stops_the_link() {
    let (source, server) = (PeerServer::start("redis", &AT_ONCE), TestServer::start(&[]));
    let (mut theirs, mut ours) = (source.connect(), server.connect());
    for line in [
        "ZREMRANGEBYLEX mixed [b [d",
        "ZRANGESTORE out mixed [b [d BYLEX",
        "SORT names BY team:* ALPHA STORE out",
        "SORT queue BY team:* ALPHA LIMIT 0 2 STORE out",
    ] {
        ours.run("REPLICAOF NO ONE").assert_ok();
        theirs.run("FLUSHALL").assert_ok();
        DATA.iter().for_each(|line| run(&mut theirs, line));
        follow(&mut ours, source.address);
        run(&mut theirs, line);
        wait_for_field(&mut ours, "master_link_stopped", "1");
        assert!(ours.info("master_link_error").contains("could differ"), "{line}");
        ours.run("EXISTS out").assert_is("0");
        ours.run("ZCARD mixed").assert_is("4");
        // A full sync brings the result itself.
        follow(&mut ours, source.address);
        assert_same_data(&mut ours, &mut theirs, "redis");
    }
}

#[test]
fn a_script_from_redis_6_that_could_take_another_course_stops_the_link() {
    let (source, server) = (PeerServer::start("redis-6.2", &AT_ONCE), TestServer::start(&[]));
    let (mut theirs, mut ours) = (source.connect(), server.connect());
    DATA.iter().for_each(|line| run(&mut theirs, line));
    theirs.run("DEBUG LUA-ALWAYS-REPLICATE-COMMANDS 0").assert_ok();
    for script in [
        "redis.call('RPUSH', 'out', unpack(redis.call('SMEMBERS', 'names')))",
        "redis.pcall('ARSET', 'visitors', 0, 'ann') redis.call('SET', 'out', 1)",
        "redis.pcall('ZREMRANGEBYLEX', 'mixed', '[b', '[d') redis.call('SET', 'out', 1)",
    ] {
        theirs.run("DEL out");
        follow(&mut ours, source.address);
        theirs.call(&["EVAL", script, "0"]).assert_is("nil");
        wait_for_field(&mut ours, "master_link_stopped", "1");
        assert!(ours.info("master_link_error").contains("could differ"), "{script}");
        ours.run("EXISTS out").assert_is("0");
    }
}
