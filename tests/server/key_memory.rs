//! What keys take in memory, and that it comes back.

use crate::support::dump::{Order, assert_same, dump};
use crate::support::replication::{wait_for_field, write_at_random};
use crate::support::{Client, Expect, TestServer, wait_until};

fn run_script(client: &mut Client, script: &str) {
    client.call(&["EVAL", script, "0"]).assert_is("nil");
}

#[test]
fn keys_and_values_of_every_length_keep_their_bytes_as_expiry_times_and_names_change() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    let text =
        |len: usize| (0..len).map(|at| char::from(b'a' + (at % 23) as u8)).collect::<String>();
    let numbers = [0, i32::MAX.into(), 1 << 31, i32::MIN.into(), -1 - (1 << 31), i64::MIN];
    let strings = [0, 1, 245, 246, 255, 256, 2000, 2001].map(text);
    for key in [0, 1, 126, 127, 128, 9000].map(text) {
        for value in numbers.map(|number| number.to_string()).iter().chain(&strings) {
            client.call(&["SET", &key, value]).assert_ok();
            client.call(&["PEXPIREAT", &key, "9000000000000"]).assert_is("1");
            client.call(&["RENAME", &key, "other"]).assert_ok();
            client.call(&["RENAME", "other", &key]).assert_ok();
            client.call(&["PEXPIRETIME", &key]).assert_is("9000000000000");
            client.call(&["PERSIST", &key]).assert_is("1");
            assert_eq!(&client.call(&["GET", &key]).text(), value);
        }
    }
    client.run("INCR counter:123456").assert_is("1");
    client.run("MEMORY USAGE counter:123456").assert_is("24");
}

#[test]
fn a_collection_adds_no_padding_to_a_key_of_any_length() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    // The last number is the size of the packed contents.
    for (write, read, contents) in [
        ("HSET K f value", "HGET K f", 10),
        ("RPUSH K value", "LINDEX K 0", 9),
        ("SADD K value", "SRANDMEMBER K", 8),
        ("ZADD K 1 value", "ZRANDMEMBER K", 9),
    ] {
        for key in (1..=16).map(|len| "k".repeat(len)) {
            let mut run = |line: &str| client.run(&line.replace(" K", &format!(" {key}")));
            run(write).assert_is("1");
            assert_eq!(run("MEMORY USAGE K").int() as usize, 6 + key.len() + 9 + contents);
            for change in ["EXPIRE K 9000", "PERSIST K"] {
                run(change).assert_is("1");
                assert_eq!(run(read).text(), "value");
            }
            run("DEL K").assert_is("1");
        }
    }
}

#[test]
fn values_of_many_sizes_are_no_reason_to_move_keys() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    run_script(&mut client, "for i = 1, 2000 do redis.call('SET', i, string.rep('x', i)) end");
    // The task that removes expired keys also starts the moves.
    for round in 1..=3 {
        client.run("SET brief 1 PX 1").assert_ok();
        wait_for_field(&mut client, "expired_keys", &round.to_string());
    }
    assert_eq!(client.info("active_defrag_hits"), "0");
}

#[test]
fn memory_comes_back_after_scattered_deletions_and_the_remaining_keys_are_unchanged() {
    let server = TestServer::start(&["--activedefrag", "no"]);
    let mut client = server.connect();
    write_at_random(&mut client, 1, 300);
    run_script(&mut client, "for i = 1, 2000 do redis.call('ZADD', 'large', i, i) end");
    let empty = server.resident_bytes();
    // The strings lie in the slab, and the lists' elements in the general allocator.
    for part in 0..30 {
        let fill = format!(
            "for i = {part}000, {part}999 do redis.call('SET', 's' .. i, string.rep('x', 1000), 'EX', 9000)
            redis.call('RPUSH', 'l' .. i, string.rep('y', 1000)) end"
        );
        run_script(&mut client, &fill);
    }
    let full = server.resident_bytes() - empty;
    run_script(
        &mut client,
        "for i = 0, 29999 do if i % 10 > 0 then redis.call('DEL', 's' .. i, 'l' .. i) end end",
    );
    let before = dump(16, Order::Sorted, |args| client.call(args));
    assert_eq!(client.info("active_defrag_hits"), "0");

    client.run("CONFIG SET activedefrag yes").assert_ok();
    wait_until("the memory is back", || server.resident_bytes() < empty + full / 3);
    wait_for_field(&mut client, "active_defrag_running", "0");
    let [keys, large] = ["key_hits", "misses"]
        .map(|name| client.info(&format!("active_defrag_{name}")).parse::<u64>().unwrap());
    assert!(0 < large && large < keys, "{large} of {keys}");
    assert_same(&before, &dump(16, Order::Sorted, |args| client.call(args)), "the moved keys");
}
