//! redis-cli's batch modes, redis-benchmark, and the configuration files that come with Redis.

use std::io::{Seek, Write};
use std::process::Command;

use tidelock::resp::write_request;

use crate::clients::installed;
use crate::peer::program;
use crate::support::{Expect, TestServer};

/// Runs a tool that must succeed without a word on standard error, and gives its output.
#[track_caller]
fn run(tool: &str, server: &TestServer, args: &[&str], input: &[u8]) -> String {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input).and_then(|()| stdin.rewind()).unwrap();
    let output = Command::new(program("redis", tool))
        .args(["-h", "127.0.0.1", "-p", &server.address.port().to_string()])
        .args(args)
        .stdin(stdin)
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn redis_cli_runs_a_script_file() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    client.run("MSET a 100 b 0").assert_ok();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/lua/transfer.lua");
    run("redis-cli", &server, &["-e", "--eval", script, "a", "b", ",", "30"], b"");
    client.run("MGET a b").assert_is(r#"["70", "30"]"#);
}

#[test]
fn redis_cli_pipes_data_in_and_scans_it() {
    let server = TestServer::start(&[]);
    let mut keys: Vec<_> = (0..20_000).map(|n| format!("key:{n}")).collect();
    let mut requests = b"SET other 1\r\n".to_vec();
    keys.iter().for_each(|key| write_request(&mut requests, &["SET", key, "value"]));
    let report = run("redis-cli", &server, &["--pipe"], &requests);
    assert!(report.contains("errors: 0, replies: 20001"), "{report}");

    let listing = run("redis-cli", &server, &["--scan", "--pattern", "key:*"], b"");
    let mut listed: Vec<_> = listing.lines().collect();
    listed.sort_unstable();
    keys.sort_unstable();
    assert_eq!(listed, keys);
}

#[test]
fn redis_cli_finds_the_biggest_key_of_each_type() {
    let server = TestServer::start(&[]);
    let data = "SET short a\nSET s abcdef\nRPUSH l a b c\nSADD t a b\nHSET h a 1\n\
        ZADD z 1 a 2 b\nXADD x * a 1\n";
    run("redis-cli", &server, &[], data.as_bytes());
    let report = run("redis-cli", &server, &["--bigkeys"], b"");
    for found in [
        r#"string found "s" has 6 bytes"#,
        r#"list found "l" has 3 items"#,
        r#"set found "t" has 2 members"#,
        r#"hash found "h" has 1 fields"#,
        r#"zset found "z" has 2 members"#,
        r#"stream found "x" has 1 entries"#,
    ] {
        assert!(report.contains(found), "{report}");
    }
    let report = run("redis-cli", &server, &["--memkeys"], b"");
    assert!(report.contains(r#"list found "l" has"#), "{report}");
}

#[test]
fn redis_benchmark_runs_its_whole_suite_and_a_script() {
    let server = TestServer::start(&[]);
    let report = run("redis-benchmark", &server, &["-n", "600", "-c", "4", "--csv"], b"");
    for test in ["PING_INLINE", "SET", "SPOP", "ZPOPMIN", "LRANGE_600", "MSET", "XADD"] {
        assert!(report.contains(&format!("\n\"{test}")), "{report}");
    }
    let script = ["EVAL", "return redis.call('INCR', KEYS[1])", "1", "runs"];
    let load = ["-n", "640", "-c", "1", "-P", "16", "-3", "-q"];
    run("redis-benchmark", &server, &[&load[..], &script].concat(), b"");
    let mut client = server.connect();
    client.run("MGET counter:__rand_int__ runs").assert_is(r#"["600", "640"]"#);
    assert_eq!(client.info("total_error_replies"), "0");
}

#[test]
fn the_stock_configuration_files_start_the_server() {
    let upstream = program("redis", "../etc/redis.conf");
    for file in [upstream, installed("debian").join("etc/redis/redis.conf")] {
        let home = tempfile::TempDir::new().unwrap();
        // Their port, paths and `daemonize` belong to the machine's own Redis.
        let own = "--port 0 --bind 127.0.0.1 --daemonize no --pidfile= --logfile= --dir";
        let flags = ["--include", file.to_str().unwrap()].into_iter().chain(own.split(' '));
        let server =
            TestServer::start_durable(&flags.chain(home.path().to_str()).collect::<Vec<_>>());
        server.connect().run("CONFIG GET appendfsync").assert_is(r#"["appendfsync", "everysec"]"#);
    }
}
