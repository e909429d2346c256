//! `tidelock trace`.

use std::process::Command;

use crate::support::{Expect, TestServer};

/// Traces `script.lua` in a folder with these files. Gives the exit code, and all that was printed.
fn trace(files: &[(&str, &str)], args: &[&str]) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidelock"));
    let output =
        command.current_dir(&folder).args(["trace", "script.lua"]).args(args).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), printed)
}

fn trace_on(server: &TestServer, login: &str, script: &str, args: &[&str]) -> (i32, String) {
    let url = format!("redis://{login}{}", server.address);
    trace(&[("script.lua", script)], &[args, &["--url", &url]].concat())
}

#[track_caller]
fn assert_has(printed: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(printed.contains(part), "no {part:?} in:\n{printed}"));
}

#[test]
fn the_manuals_example_is_what_it_prints() {
    let manual = include_str!("../../docs/debugging.md");
    let block = |start: &str| manual.split_once(start).unwrap().1.split_once("```").unwrap().0;
    let script = format!("-- refund.lua{}", block("```lua\n-- refund.lua"));
    let (_, shown) = block("$ tidelock trace refund.lua").split_once('\n').unwrap();
    let args = [
        "stock",
        "order:7",
        ",",
        "2",
        "--before",
        "SET stock 5",
        "--before",
        "HSET order:7 state paid",
    ];
    let (code, printed) = trace(&[("script.lua", &script)], &args);
    let before_time = |text: &str| text.split_once("Time: ").unwrap().0.to_owned();
    assert_eq!((code, before_time(&printed)), (0, before_time(shown)));
    assert_has(&printed, &["line 4, INCRBY", "Lua itself"]);
}

#[test]
fn changes_to_every_type_are_shown_and_none_is_made() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    let data = "MSET text old moved m same 1; HSET h a 1 b 1; RPUSH l 1 2 3; SADD s a; ZADD z 1 m; \
        XGROUP CREATE x g $ MKSTREAM";
    data.split("; ").for_each(|command| _ = client.run(command));
    let changes_before = client.info("rdb_changes_since_last_save");
    let script = "for _, call in ipairs({
          {'APPEND', 'text', 'er'}, {'MOVE', 'moved', 2}, {'SET', 'same', 1}, {'EXPIRE', 'text', 9},
          {'HSET', 'h', 'a', 2}, {'HDEL', 'h', 'b'}, {'HPEXPIRE', 'h', 500, 'FIELDS', 1, 'a'},
          {'LPUSH', 'l', 0}, {'RPOP', 'l'}, {'DEL', 's'}, {'ZINCRBY', 'z', 0.5, 'm'},
          {'XADD', 'x', '1-1', 'f', 'v'}, {'XREADGROUP', 'GROUP', 'g', 'c', 'STREAMS', 'x', '>'},
        }) do redis.call(unpack(call)) end";
    let (code, printed) = trace_on(&server, "", script, &[]);
    let expected = r#"What would have changed
  text (string)
    value: "old" -> "older"
    expiry: (none) -> in 9000 ms
  moved (deleted: string)
    value: "m" -> (none)
  h (hash of 2 -> hash of 1)
    field "a": "1" -> "2", expiring in 500 ms
    field "b": "1" -> (none)
  l (list of 3)
    item 0: (none) -> "0"
    item 2: "3" -> (none)
  s (deleted: set of 1)
    member "a": present -> (none)
  z (zset of 1)
    member "m": score 1 -> score 1.5
  x (stream of 0 -> stream of 1)
    entry 1-1: (none) -> "f" "v"
    last id: 0-0 -> 1-1
    group "g": read up to 0-0, pending 0, consumers 0 -> read up to 1-1, pending 1, consumers 1
    pending 1-1 in "g": (none) -> with "c", deliveries 1
  moved in database 2 (created: string)
    value: (none) -> "m"

"#;
    assert_eq!(code, 0);
    assert_has(&printed, &[expected]);
    assert_has(&trace_on(&server, "", "redis.call('FLUSHALL')", &[]).1, &["database 0 (emptied)"]);
    client.run("MGET text moved").assert_is(r#"["old", "m"]"#);
    assert_eq!(client.info("rdb_changes_since_last_save"), changes_before);
}

#[test]
fn large_values_and_long_runs_give_a_short_report() {
    let setup = "for i = 1, 20000 do redis.call('HSET', 'h', i, i) redis.call('RPUSH', 'l', i) end
        redis.call('SET', 'text', ('ab'):rep(5e5))";
    let script = "redis.call('HINCRBY', 'h', 777, 1) redis.call('RPUSH', 'l', 'last')
        redis.call('SETRANGE', 'text', 5000, 'ZZ')
        for i = 1, 2000 do redis.call('SET', i, i) end
        return redis.call('HGETALL', 'h')";
    let (_, printed) =
        trace(&[("script.lua", script), ("data.lua", setup)], &["--setup", "data.lua"]);
    assert!(printed.len() < 60_000);
    assert_has(
        &printed,
        &[
            r#"field "777": "777" -> "778""#,
            r#"item -1: "20000" -> "last""#,
            "abZZab",
            "(from byte 4980 of 1000000)",
            "... and 1,004 more calls",
            "... and 1,903 more keys",
            "(40000 items)",
        ],
    );
}

#[test]
fn a_failure_shows_its_stack_and_what_would_stay() {
    let body = "local function check()\r\n  error('bad ' .. ARGV[1])\r\nend\r\nredis.call('SET', KEYS[1], 1)\r\ncheck()\r\n";
    let stack = "    script.lua:3: in function 'check'\n    script.lua:6: in main chunk\n";
    for (first_line, changes) in [
        ("\u{feff}#!lua", "k\\u{1b}[2J (created: string)"),
        ("#!lua flags=rollback", "Nothing: the server would roll this run back"),
        ("#!/usr/bin/env lua", "EVAL refuses it"),
    ] {
        let script = format!("{first_line}\r\n{body}");
        let (code, printed) = trace(&[("script.lua", &script)], &["k\x1b[2J", ",", "\x1b[2J"]);
        assert_has(&printed, &["ERR script.lua:3: bad \\u{1b}[2J", stack, changes]);
        assert!(code == 1 && !printed.contains(['\x1b', '\r']), "{printed}");
    }
}

#[test]
fn what_cannot_be_run_is_named() {
    let files = [
        ("script.lua", "return ARGV"),
        ("data.txt", "\u{feff}# note\r\nSET a 1\r\n\r\nHSET a b c\r\n"),
    ];
    let (code, printed) = trace(&files, &["--setup", "data.txt"]);
    assert!(code == 2 && printed.contains("data.txt:4: WRONGTYPE"), "{printed}");
    assert_has(&trace(&files, &[",", "-5", ","]).1, &[r#"["-5", ","]"#]);
    assert_has(
        &trace(&[("script.lua", "\nreturn (")], &[]).1,
        &["script.lua:2: unexpected symbol"],
    );
    assert_has(&trace(&[], &[]).1, &["cannot read script.lua"]);
    assert_has(
        &trace(&files, &["--before", "PING", "--url", "redis://127.0.0.1:0"]).1,
        &["cannot be used with"],
    );

    let server = TestServer::start(&["--script-timeout", "50"]);
    let (code, printed) = trace_on(&server, "", "redis.call('SET', 'k', 1) while true do end", &[]);
    assert!(code == 1 && printed.contains("timed out"), "{printed}");
    server.connect().run("DBSIZE").assert_is("0");
}

#[test]
fn a_user_sees_no_value_that_it_could_not_read() {
    let server = TestServer::start(&[]);
    let mut admin = server.connect();
    admin.run("SET k hidden");
    for (rules, outcome) in [
        ("+@all %W~*", "k (written; this user may not read it)"),
        ("+@all -get ~*", "k (written; this user may not read it)"),
        ("+@all ~other", "ACL failure in script"),
        ("+@all -eval ~*", "not allowed from read-only scripts"),
        ("+@all -eval -eval_ro ~*", "no permissions to run the 'eval' command"),
    ] {
        admin.run(&format!("ACL SETUSER app reset on >pw {rules}")).assert_ok();
        for value in ["new", "hidden"] {
            let script = "redis.call('SET', 'k', ARGV[1])";
            let (_, printed) = trace_on(&server, "app:pw@", script, &[",", value]);
            assert_has(&printed, &[outcome]);
            assert!(!printed.contains("\"hidden\""), "{printed}");
        }
    }
}
