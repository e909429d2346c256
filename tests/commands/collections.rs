//! Hashes, sets and lists against plain models, well past the sizes where their forms change.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::{Client, Expect, TestServer};
use fastrand::Rng;
use tidelock::resp::Frame;

fn call(client: &mut Client, head: &str, rest: &[impl AsRef<str>]) -> Frame {
    client.call(&head.split(' ').chain(rest.iter().map(AsRef::as_ref)).collect::<Vec<_>>())
}

fn texts(frame: &Frame) -> Vec<String> {
    frame.items().unwrap_or_default().iter().map(Frame::text).collect()
}

/// One of about `variety` strings: integers of every width, short strings and long ones.
fn text(rng: &mut Rng, variety: i64) -> String {
    let number = rng.i64(..) % variety;
    match rng.u32(..400) {
        0 => format!("{number}").repeat(3000),
        1..20 => format!("{number:x>170}"),
        20..100 => (number << rng.u32(..64)).to_string(),
        100..200 => number.to_string(),
        _ => format!("item:{number:08}"),
    }
}

/// Sends `change` twice. The first time it is rolled back, which `read` must not notice.
fn try_then_do(client: &mut Client, read: &str, head: &str, rest: &[String]) -> Frame {
    let before = client.run(read);
    client.run("MULTI ROLLBACK").assert_ok();
    call(client, head, rest).assert_is("QUEUED");
    call(client, head, rest).assert_is("QUEUED");
    client.run("LSET missing 0 x");
    client.run("EXEC").assert_error_contains("EXECABORT");
    assert!(client.run(read) == before, "{head} was not undone");
    call(client, head, rest)
}

/// Changes `model` at random, and gives the command that does the same.
fn change_list(rng: &mut Rng, model: &mut Vec<String>) -> (String, Vec<String>) {
    let (len, new) = (model.len(), text(rng, 4));
    let at = rng.usize(..len.max(1));
    match if len < 100 { 0 } else { rng.u32(..12) } {
        0..3 => {
            let run = if rng.u32(..4) == 0 { vec!["item:00000001".into(); 600] } else { vec![] };
            let added: Vec<_> = (0..rng.usize(1..300)).map(|_| text(rng, 4)).chain(run).collect();
            if rng.bool() {
                model.extend(added.clone());
                return ("RPUSH l".into(), added);
            }
            model.splice(..0, added.iter().rev().cloned());
            ("LPUSH l".into(), added)
        }
        3 => {
            model.drain(..at / 4);
            (format!("LPOP l {}", at / 4), vec![])
        }
        4 => {
            model.truncate(len - at / 4);
            (format!("RPOP l {}", at / 4), vec![])
        }
        5 => {
            *model = model[at / 4..len - at / 5].to_vec();
            (format!("LTRIM l {} -{}", at / 4, at / 5 + 1), vec![])
        }
        6 | 7 => {
            model[at] = if rng.bool() { new } else { "y".repeat(rng.usize(..70_000) >> (at % 8)) };
            (format!("LSET l {at}"), vec![model[at].clone()])
        }
        8 | 9 => {
            let longest = model.iter().max_by_key(|element| element.len()).unwrap();
            let pivot = if rng.bool() { longest.clone() } else { model[at].clone() };
            let (first, is_after) = (model.iter().position(|it| *it == pivot).unwrap(), rng.bool());
            let new = new.repeat(rng.usize(1..30));
            model.insert(first + usize::from(is_after), new.clone());
            (format!("LINSERT l {}", if is_after { "AFTER" } else { "BEFORE" }), vec![pivot, new])
        }
        _ => {
            let (count, old) = (rng.choice([0i64, 1, -1, 2, -3, 500, -500]).unwrap(), &model[at]);
            let mut found: Vec<_> = (0..len).filter(|&at| model[at] == *old).collect();
            if count < 0 {
                found.reverse();
            }
            found.truncate(if count == 0 { len } else { count.unsigned_abs() as usize });
            found.sort_unstable();
            let command = (format!("LREM l {count}"), vec![old.clone()]);
            found.iter().rev().for_each(|&at| drop(model.remove(at)));
            command
        }
    }
}

#[test]
fn a_list_of_many_chunks_matches_its_model_and_rolls_back_exactly() {
    let server = TestServer::start(&[]);
    let (mut client, mut rng, mut model) = (server.connect(), Rng::with_seed(1), Vec::new());
    let mut longest = 0;
    for _ in 0..100 {
        let (head, rest) = change_list(&mut rng, &mut model);
        try_then_do(&mut client, "LRANGE l 0 -1", &head, &rest);
        assert!(texts(&client.run("LRANGE l 0 -1")) == model, "after {head}");
        longest = longest.max(model.len());

        let (at, limit) = (rng.usize(..model.len()), rng.usize(1..model.len() + 1));
        assert_eq!(client.run(&format!("LINDEX l {at}")).text(), model[at]);
        let expected = (0..model.len()).rev().take(limit).filter(|&it| model[it] == model[at]);
        let options = [&model[at], "RANK", "-1", "COUNT", "0", "MAXLEN", &limit.to_string()];
        call(&mut client, "LPOS l", &options).assert_is(&format!("{:?}", Vec::from_iter(expected)));
    }
    assert!(longest > 1500, "{longest}");
}

#[test]
fn a_hash_matches_its_model_and_rolls_back_exactly_in_each_form() {
    let server = TestServer::start(&[]);
    let (mut client, mut rng) = (server.connect(), Rng::with_seed(2));
    for (batch, encoding) in [(2, "listpack"), (30, "hashtable"), (400, "hashtable")] {
        let mut model = BTreeMap::new();
        client.run("DEL h");
        for round in 0..15 {
            let is_removal = round % 3 == 2;
            let fields = Vec::from_iter((0..batch).map(|_| format!("{}", rng.u32(..batch * 10))));
            let (head, mut rest, mut count) =
                (if is_removal { "HDEL h" } else { "HSET h" }, vec![], 0);
            for field in fields {
                rest.push(field.clone());
                count += i64::from(model.contains_key(&field) == is_removal);
                if is_removal {
                    model.remove(&field);
                } else {
                    rest.push(if batch == 2 { rng.i64(..).to_string() } else { text(&mut rng, 9) });
                    model.insert(field, rest[rest.len() - 1].clone());
                }
            }
            assert_eq!(try_then_do(&mut client, "HGETALL h", head, &rest).int(), count);
        }
        let stored = texts(&client.run("HKEYS h")).into_iter().zip(texts(&client.run("HVALS h")));
        assert!(model == stored.collect());
        assert_eq!(client.run("OBJECT ENCODING h").text(), encoding);
    }
}

#[test]
fn a_restored_hash_has_its_order_and_its_form() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    for (len, encoding) in [(48, "listpack"), (512, "listpack"), (513, "hashtable")] {
        client.run("DEL h copy");
        call(&mut client, "HSET h", &Vec::from_iter((0..len * 2).rev().map(|it| it.to_string())));
        let payload = client.run("DUMP h");
        client.call(&[&b"RESTORE"[..], b"copy", b"0", payload.as_bytes().unwrap()]).assert_ok();
        assert!(client.run("HGETALL copy") == client.run("HGETALL h"));
        assert_eq!(client.run("OBJECT ENCODING copy").text(), encoding);
    }
}

#[test]
fn a_set_matches_its_model_and_rolls_back_exactly_in_each_form() {
    let server = TestServer::start(&[]);
    let (mut client, mut rng) = (server.connect(), Rng::with_seed(3));
    for (batch, prefix, encoding) in
        [(20, "", "intset"), (8, "m", "listpack"), (40, "m", "hashtable"), (500, "", "hashtable")]
    {
        let mut model = BTreeSet::new();
        client.run("DEL s");
        for round in 0..15 {
            let prefix = if round < 4 { "" } else { prefix };
            let member =
                |_| format!("{prefix}{}", rng.i64(-batch * 4..batch * 4) << (round / 3 * 12));
            let (members, before) = (Vec::from_iter((0..batch).map(member)), model.len());
            let head = if round % 3 == 2 { "SREM s" } else { "SADD s" };
            for member in members.clone() {
                _ = if round % 3 == 2 { model.remove(&member) } else { model.insert(member) };
            }
            let count = try_then_do(&mut client, "SMEMBERS s", head, &members).int();
            assert_eq!(count as usize, model.len().abs_diff(before));
        }
        let popped = texts(&try_then_do(&mut client, "SMEMBERS s", "SPOP s 9", &[]));
        assert_eq!(popped.iter().filter(|member| model.remove(*member)).count(), 9);
        let members = texts(&client.run("SMEMBERS s"));
        assert!(model.len() == members.len() && members.iter().all(|it| model.contains(it)));
        assert_eq!(client.run("OBJECT ENCODING s").text(), encoding);
        assert!(encoding != "intset" || members.is_sorted_by_key(|it| it.parse::<i64>().unwrap()));
    }
}

#[test]
fn sets_of_every_size_combine_as_their_models_do() {
    let server = TestServer::start(&[]);
    let (mut client, mut rng) = (server.connect(), Rng::with_seed(5));
    let mut sets = vec![("missing".to_string(), BTreeSet::new())];
    for (len, prefix) in [(9, "m"), (90, "m"), (90, ""), (400, ""), (900, ""), (900, "m")] {
        let members = Vec::from_iter((0..len).map(|_| format!("{prefix}{}", rng.usize(..2 * len))));
        call(&mut client, &format!("SADD {prefix}{len}"), &members);
        sets.push((format!("{prefix}{len}"), BTreeSet::from_iter(members)));
    }
    for _ in 0..150 {
        let picked = Vec::from_iter((0..rng.usize(1..5)).map(|_| rng.choice(&sets).unwrap()));
        let keys = Vec::from_iter(picked.iter().map(|(key, _)| key));
        for name in ["SUNION", "SINTER", "SDIFF"] {
            let model = picked[1..].iter().fold(picked[0].1.clone(), |all, (_, set)| match name {
                "SUNION" => &all | set,
                "SINTER" => &all & set,
                _ => &all - set,
            });
            call(&mut client, &format!("{name}STORE out"), &keys);
            for reply in [call(&mut client, name, &keys), client.run("SMEMBERS out")] {
                let mut members = texts(&reply);
                members.sort();
                assert!(members.iter().eq(&model), "{name} {keys:?}");
            }
            let removed = call(&mut client, "SREM out none", &Vec::from_iter(&model));
            assert_eq!(removed.int(), model.len() as i64);
        }
    }
}

#[test]
fn commands_that_look_ahead_in_a_huge_set_reach_each_member_once() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    let multiples = |of| Vec::from_iter((0..100_000).step_by(of).map(|number| number.to_string()));
    call(&mut client, "SADD twos", &multiples(2)).assert_is("50000");
    call(&mut client, "SADD threes", &multiples(3)).assert_is("33334");
    client.run("SINTERSTORE sixes twos threes").assert_is("16667");
    client.run("SUNIONSTORE either twos threes").assert_is("66667");
    client.run("SDIFFSTORE out twos threes").assert_is("33333");
    client.run("ZUNIONSTORE sorted 1 twos").assert_is("50000");
    client.run("ZINTERCARD 2 threes sorted").assert_is("16667");
    client.run("ZDIFFSTORE out 2 threes sorted").assert_is("16667");
    call(&mut client, "SREM either", &multiples(6)).assert_is("16667");
    client.run("ZREMRANGEBYRANK sorted 0 9999").assert_is("10000");
    call(&mut client, "ZREM sorted", &multiples(2)).assert_is("40000");
}

#[test]
fn a_scan_misses_no_member_that_stays_while_others_come_and_go() {
    let server = TestServer::start(&[]);
    let (mut client, mut rng) = (server.connect(), Rng::with_seed(4));
    let members = Vec::from_iter((0..4000).map(|number| number.to_string()));
    call(&mut client, "SADD s", &members);
    let (mut cursor, mut seen) = ("0".to_string(), BTreeSet::new());
    loop {
        let page = client.run(&format!("SSCAN s {cursor} COUNT 100"));
        let [next, found] = page.items().unwrap() else { panic!("a page has two parts") };
        assert!(texts(found).len() <= 100);
        seen.extend(texts(found));
        cursor = next.text();
        if cursor == "0" {
            break;
        }
        let odd = Vec::from_iter((0..200).map(|_| (rng.u32(..2000) | 1).to_string()));
        call(&mut client, if rng.u32(..4) == 0 { "SADD s" } else { "SREM s" }, &odd);
    }
    assert!(members.iter().step_by(2).all(|even| seen.contains(even)));
}

#[test]
fn random_picks_reach_every_member_and_repeat_only_when_asked() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    for (key, prefix, len) in [("ints", "", 20), ("packed", "m", 20), ("large", "m", 130)] {
        let members = Vec::from_iter((0..len).map(|number| format!("{prefix}{number}")));
        call(&mut client, &format!("SADD {key}"), &members);
        for count in [len / 5, len / 2, -len * 2] {
            let mut seen = BTreeSet::new();
            for _ in 0..if count > 0 { 130 } else { 15 } {
                let picks = texts(&client.run(&format!("SRANDMEMBER {key} {count}")));
                assert_eq!(picks.len() as i32, i32::abs(count));
                assert!(count < 0 || BTreeSet::from_iter(&picks).len() == picks.len());
                seen.extend(picks);
            }
            assert_eq!(seen, BTreeSet::from_iter(members.clone()), "{key} {count}");
        }
    }
}

#[test]
fn sort_with_a_limit_gives_that_part_of_the_whole_order() {
    let (server, mut rng) = (TestServer::start(&[]), Rng::with_seed(5));
    let mut client = server.connect();
    let mut numbers = Vec::from_iter(0..3000);
    for shuffles in [false, true] {
        if shuffles {
            rng.shuffle(&mut numbers);
        }
        let items = Vec::from_iter(numbers.iter().map(i32::to_string));
        client.run("DEL l");
        call(&mut client, "RPUSH l", &items);
        let mut by_bytes = items.clone();
        by_bytes.sort();
        let by_number = Vec::from_iter((0..3000).map(|number| number.to_string()));
        let reversed = |order: &[String]| Vec::from_iter(order.iter().rev().cloned());
        for (options, order) in [
            ("DESC", &reversed(&by_number)),
            ("ASC", &by_number),
            ("ALPHA DESC", &reversed(&by_bytes)),
            ("ALPHA", &by_bytes),
            // No element has a weight, so all are ties.
            ("BY missing:* ALPHA", &items),
            ("BY missing:* ALPHA DESC", &items),
        ] {
            for (offset, count) in [(0, 0), (0, 1), (0, 10), (700, 300), (1371, 1), (2990, 50)] {
                let request = format!("SORT l {options} LIMIT {offset} {count}");
                let expected = &order[offset..order.len().min(offset + count)];
                assert_eq!(texts(&client.run(&request)), expected, "{request}");
            }
        }
    }
    client.run("RPUSH l last");
    client.run("SORT l LIMIT 0 1").assert_error_contains("can't be converted");
}

#[test]
fn what_cannot_be_done_is_refused_by_name() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    client.run("SADD s a");
    client.run("HSET h a 1");
    for line in ["SRANDMEMBER s -9223372036854775807", "HRANDFIELD h -4000000000 WITHVALUES"] {
        client.run(line).assert_error_contains("reply exceeds the maximum");
    }
}
