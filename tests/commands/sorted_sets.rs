//! What recorded replies cannot show of sorted sets: waiting, picking, scanning and size.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::support::{Client, Expect, TestServer, wait_until};

fn member(number: usize) -> String {
    format!("member:{number:07}")
}

/// Gives each member its number as its score.
fn fill(client: &mut Client, key: &str, numbers: Range<usize>) {
    let pairs = numbers.clone().flat_map(|number| [number.to_string(), member(number)]);
    let request: Vec<_> = ["ZADD".into(), key.into()].into_iter().chain(pairs).collect();
    assert_eq!(client.call(&request).int(), numbers.len() as i64);
}

fn texts(client: &mut Client, line: &str) -> Vec<String> {
    client.run(line).items().unwrap().iter().map(Expect::text).collect()
}

#[test]
fn waiting_clients_are_served_in_turn_from_what_a_whole_unit_left() {
    let server = TestServer::start(&[]);
    let [mut first, mut second, mut writer] = [(); 3].map(|()| server.connect());
    first.send(&["BZPOPMIN", "other", "jobs", "0"]);
    wait_until("one client waits", || writer.info("blocked_clients") == "1");
    second.send(&["BZMPOP", "0", "1", "jobs", "MAX", "COUNT", "5"]);
    wait_until("two clients wait", || writer.info("blocked_clients") == "2");

    for line in ["MULTI", "ZADD jobs 1 gone 2 b 3 c 4 d", "ZREM jobs gone", "EXEC"] {
        writer.run(line);
    }
    first.read().assert_is(r#"["jobs", "b", "2"]"#);
    second.read().assert_is(r#"["jobs", [["d", "4"], ["c", "3"]]]"#);
    writer.run("EXISTS jobs").assert_is("0");
}

#[test]
fn a_scan_misses_no_member_that_stays_while_most_others_go() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    fill(&mut client, "z", 0..6000);
    let (mut cursor, mut seen) = ("0".to_string(), BTreeSet::new());
    loop {
        let page = client.run(&format!("ZSCAN z {cursor} COUNT 50"));
        let [next, items] = page.items().unwrap() else { panic!("{page:?}") };
        seen.extend(items.items().unwrap().iter().step_by(2).map(Expect::text));
        cursor = next.text();
        if cursor == "0" {
            break;
        }
        let removable = (client.run("ZCARD z").int() - 500).min(700);
        if removable > 0 {
            client.run(&format!("ZPOPMIN z {removable}"));
        }
    }
    client.run("ZCARD z").assert_is("500");
    assert!((5500..6000).all(|number| seen.contains(&member(number))));
}

#[test]
fn random_members_are_distinct_unless_the_count_is_negative() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    for len in [20, 200] {
        fill(&mut client, &format!("z{len}"), 0..len);
        for count in [1, len / 5, len - 1, len + 1] {
            let picks = texts(&mut client, &format!("ZRANDMEMBER z{len} {count} WITHSCORES"));
            assert!(picks.chunks(2).all(|pair| pair[0] == member(pair[1].parse().unwrap())));
            let distinct = BTreeSet::from_iter(picks.iter().step_by(2));
            assert_eq!([picks.len() / 2, distinct.len()], [count.min(len); 2]);
        }
        let picks = texts(&mut client, &format!("ZRANDMEMBER z{len} -8000"));
        assert_eq!((picks.len(), BTreeSet::from_iter(picks).len()), (8000, len));
    }
    client.run("ZRANDMEMBER z20 -4000000000").assert_error_contains("maximum allowed size");
}

#[test]
fn a_rollback_brings_back_a_large_range_and_an_emptied_set() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    fill(&mut client, "z", 0..5000);
    client.run("PEXPIREAT z 4000000000000");
    let before = texts(&mut client, "ZRANGE z 0 -1 WITHSCORES");
    client.run("MULTI ROLLBACK").assert_ok();
    for line in ["ZREMRANGEBYSCORE z 100 4900", "ZPOPMAX z 1000", "ZADD z 1 a", "INCR z"] {
        client.run(line);
    }
    client.run("EXEC").assert_error_contains("EXECABORT");
    assert_eq!(texts(&mut client, "ZRANGE z 0 -1 WITHSCORES"), before);
    client.run("ZRANK z member:0004321").assert_is("4321");
    client.run("PEXPIRETIME z").assert_is("4000000000000");
}

#[test]
fn members_take_little_more_room_than_their_bytes() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    for (len, most_per_member) in [(20, 22), (20_000, 60)] {
        fill(&mut client, &format!("z{len}"), 1000..1000 + len);
        let usage = client.run(&format!("MEMORY USAGE z{len}")).int() as usize;
        assert!((14 * len..=most_per_member * len).contains(&usage), "{usage} for {len}");
    }
}

#[test]
fn random_picks_from_a_large_set_with_gaps_are_distinct_and_reach_every_member() {
    let server = TestServer::start(&[]);
    let script = "for i = 1, 400 do redis.call('ZADD', 'z', i, i) end
        for i = 1, 400, 2 do redis.call('ZREM', 'z', i) end
        local function distinct(count)
            local seen, total = {}, 0
            for _, member in ipairs(redis.call('ZRANDMEMBER', 'z', count)) do
                assert(member % 2 == 0)
                total, seen[member] = total + (seen[member] and 0 or 1), true
            end
            return total
        end
        return {distinct(50), distinct(-20000), redis.call('ZRANDMEMBER', 'z') % 2}";
    server.connect().call(&["EVAL", script, "0"]).assert_is("[50, 200, 0]");
}

#[test]
fn a_cut_of_most_members_rolls_back_and_hides_none_of_the_rest_from_a_scan() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    for count in [10, 700, 2500] {
        client.run("DEL z");
        fill(&mut client, "z", 0..5000);
        for line in ["MULTI ROLLBACK", "ZREMRANGEBYRANK z 100 4000", "ZADD z 1 new", "INCR z"] {
            client.run(line);
        }
        client.run("EXEC").assert_error_contains("EXECABORT");
        assert_eq!(texts(&mut client, "ZRANGE z 0 -1"), Vec::from_iter((0..5000).map(member)));

        let (mut cursor, mut seen) = ("0".to_string(), BTreeSet::new());
        loop {
            let page = client.run(&format!("ZSCAN z {cursor} COUNT {count}"));
            let [next, found] = page.items().unwrap() else { panic!("a page has two parts") };
            seen.extend(found.items().unwrap().iter().map(Expect::text));
            client.run("ZREMRANGEBYSCORE z 1000 3999");
            cursor = next.text();
            if cursor == "0" {
                break;
            }
        }
        let rest = Vec::from_iter((0..1000).chain(4000..5000).map(member));
        assert_eq!(texts(&mut client, "ZRANGE z 0 -1"), rest);
        assert!(rest.iter().all(|member| seen.contains(member)));
    }
}
