use std::io::{Read, Write};
use std::net::TcpListener;

use rustix::process::Signal;

use crate::support::{Expect, TestServer, free_address, wait_until};
use crate::tool::{self, QUICK, compare, quick, scenario};

#[test]
fn a_broken_scenario_is_named_with_its_cause() {
    for (text, cause) in [
        ("return {\n  request = = 1 }".to_owned(), "mine.lua:2:"),
        ("return redis.call('GET', KEYS[1])".to_owned(), "`script_file`"),
        ("return { recipe = 'counter' }".to_owned(), "no `request`"),
        (scenario("return 1", "invarient = 1"), "`invarient` is not a field"),
        (scenario("return 1", "recipe = 'lock'"), "exactly one of"),
        (scenario("local a\nlocal = 1", ""), "mine.lua:3:"),
        (scenario("local a\nreturn a.b", ""), "mine.lua:3:"),
        (scenario("return redis.error_reply('NO way')", ""), "`expected_errors`"),
        (scenario("return 1", "request = function() return 'key' end"), "two lists"),
        (
            scenario("return 1", "request = function() redis.call('PING') end"),
            "only `setup` and `invariant`",
        ),
        (
            scenario("return 1", "setup = function() redis.call('GET') end"),
            "mine.lua:6: ERR wrong number",
        ),
        (scenario("return 1", "setup = function() io.open('x') end"), "'io'"),
        (scenario("return 1", "setup = function() os.exit(0) end"), "'os'"),
        (scenario("return 1", "invariant = function() end"), "must return true"),
        (
            scenario("return 1", "invariant = function(run) return run.a.b end"),
            "even with one client",
        ),
    ] {
        quick(&text, &[]).assert_fails_with(cause);
    }
    compare(&["tranfser"]).assert_fails_with("the built-in scenarios are");
}

#[test]
fn endless_lua_ends_in_an_error() {
    let forever = "while true do pcall(function() while true do end end) end";
    let cases = [
        (forever.to_owned(), "the scenario file ran"),
        (scenario(forever, ""), "the script ran"),
        (scenario("return 1", &format!("tally = function() {forever} end")), "`tally` ran"),
    ];
    for (text, cause) in cases {
        quick(&text, &["--timeout", "1"]).assert_fails_with(cause);
    }
    let setup = "setup = function() redis.batch(1e9, function() return 'PING' end) end";
    quick(&scenario("return 1", setup), &[]).assert_fails_with("endless loop");
}

#[test]
fn bad_options_are_refused_before_anything_runs() {
    for (option, value, cause) in [
        ("--clients", "0", "--clients"),
        ("--seconds", "nan", "from 1ms to 600s"),
        ("--rtt", "5", "with a unit"),
        ("--html", "no/such/folder.html", "cannot write"),
        ("--json", "mine.lua", "will not write"),
    ] {
        let outcome = compare(&[option, value]);
        outcome.assert_fails_with(cause);
        assert_eq!(outcome.code, Some(2));
    }
}

#[test]
fn a_password_is_used_but_never_shown() {
    let server = TestServer::start(&["--requirepass", "s3cr@t"]);
    let address = server.address;
    let run = |arguments: &[&str]| {
        let outcome = compare(&[arguments, &QUICK, &["--html", "report.html"]].concat());
        assert!(
            !format!("{}{}", outcome.stdout, outcome.stderr).contains("s3cr"),
            "{}",
            outcome.stderr
        );
        outcome
    };
    let outcome = run(&["--url", &format!("redis://default:s3cr%40t@{address}/2")]);
    assert!(outcome.common_rows().len() == 3 && !outcome.file("report.html").contains("s3cr"));

    run(&["--url", &format!("redis://{address}")]).assert_fails_with("needs a password");
    run(&["--url", &format!("redis://:s3cret@{address}")]).assert_fails_with("wrong password");
    run(&["--url", &format!("redis://:s3cr@t@{address}/99")]).assert_fails_with("no database");
    for url in [
        "redis://me:s3cret",
        "redis:/:s3cret@",
        "redis://:s3cret@[::1",
        "s3cret@",
        "redis://?password=s3cret",
    ] {
        run(&["--url", url]).assert_fails_with("cannot use --url");
    }
    let url = format!("redis://:s3cret,s3cret@{address}");
    for misplaced in
        [&[&*url][..], &["--clients", &url], &[&format!("--rtt={url}")], &["--svg", &url]]
    {
        run(misplaced).assert_fails_with("URL");
    }
}

#[test]
fn a_server_that_is_absent_silent_or_not_redis_is_named() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://:s3cret@{}", listener.local_addr().unwrap());
    for (reply, cause) in [
        ("HTTP/1.1 400 s3cret\r\n", "does not speak the Redis protocol"),
        (
            "-ERR unknown command 'AUTH', with args beginning with: 's3cret'\r\n",
            "refused the password",
        ),
        ("", "stalled"),
    ] {
        let running = tool::start(
            None,
            &["--url", &url, "--timeout", if reply.is_empty() { "0.2" } else { "60" }],
        );
        let (mut socket, _) = listener.accept().unwrap();
        socket.read_exact(&mut [0; 4]).unwrap();
        socket.write_all(reply.as_bytes()).unwrap();
        let outcome = running.finish();
        outcome.assert_fails_with(cause);
        assert!(!outcome.stderr.contains("s3cret"));
    }
    compare(&["--url", &format!("redis://:s3cret@{}", free_address())])
        .assert_fails_with("cannot connect");
}

#[test]
fn a_server_that_dies_or_stalls_mid_run_ends_the_run() {
    for (signal, timeout, cause) in
        [(Signal::KILL, "120", "the connection"), (Signal::STOP, "3", "stalled")]
    {
        let server = TestServer::start(&[]);
        let url = format!("redis://{}", server.address);
        let running = tool::start(
            None,
            &["payment", "--url", &url, "--seconds", "600", "--timeout", timeout],
        );
        let mut owner = server.connect();
        wait_until("the timed run is under way", || owner.run("DBSIZE").int() > 500);
        server.signal(signal);
        let outcome = running.finish();
        outcome.assert_fails_with(cause);
        outcome.assert_says("Keys that start with tidelock-compare:");
    }
}
