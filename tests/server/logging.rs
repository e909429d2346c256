//! The server's own log: its formats, syslog, and what it hides.

use std::os::unix::net::UnixDatagram;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Client, Expect, PATIENCE, TestServer};

/// It would end a line, close a quote, add a field and colour a terminal.
const AWKWARD: &str = "a\" from=b\r\n\u{1b}[31m\u{2028}\\";

fn last_line(server: &TestServer) -> String {
    server.log().lines().last().unwrap().into()
}

fn log(client: &mut Client, level: u8, text: &str) {
    client.call(&["EVAL", &format!("redis.log({level}, ARGV[1])"), "0", text]).assert_is("nil");
}

/// With a 9 for each run of digits.
fn shape(line: &str) -> String {
    let mut shape = Vec::from_iter(line.chars().map(|c| if c.is_ascii_digit() { '9' } else { c }));
    shape.dedup_by(|a, b| (*a, *b) == ('9', '9'));
    shape.into_iter().collect()
}

#[test]
fn each_format_has_the_shape_that_valkey_gives_it() {
    let server = TestServer::start(&["--log-timestamp-format", "milliseconds"]);
    let mut client = server.connect();
    for (format, wanted) in [
        ("plain", "9  WARN hello"),
        ("legacy", "9:M 9 # hello"),
        ("logfmt", r#"pid=9 role=primary timestamp="9" level=warning message="hello""#),
        (
            "json",
            r#"{"pid":9,"role":"primary","timestamp":"9","level":"warning","message":"hello"}"#,
        ),
    ] {
        client.call(&["CONFIG", "SET", "log-format", format]).assert_ok();
        log(&mut client, 3, "hello");
        assert_eq!(shape(&last_line(&server)), wanted);
    }
    let mut timestamp = |format| {
        client.call(&["CONFIG", "SET", "log-timestamp-format", format]).assert_ok();
        let line: Value = serde_json::from_str(&last_line(&server)).unwrap();
        line["timestamp"].as_str().unwrap().to_owned()
    };
    let age = jiff::Timestamp::now().duration_since(timestamp("iso8601").parse().unwrap());
    assert!(age.unsigned_abs() < PATIENCE);
    jiff::civil::DateTime::strptime("%d %b %Y %T%.f", timestamp("legacy")).unwrap();
}

#[test]
fn every_line_of_a_json_log_parses_and_names_the_role() {
    let (primary, server) = (TestServer::start(&[]), TestServer::start(&["--log-format", "json"]));
    let mut client = server.connect();
    client.call(&["AUTH", AWKWARD, "guess"]).assert_error_contains("WRONGPASS");
    client.run(&format!("REPLICAOF 127.0.0.1 {}", primary.address.port())).assert_ok();
    log(&mut client, 2, "say \"é\"");
    let parse = |line| serde_json::from_str::<Value>(line).unwrap();
    let text = server.log();
    let lines = Vec::from_iter(text[..text.rfind('\n').unwrap()].lines().map(parse));
    let find = |message| lines.iter().find(|line| line["message"] == message).unwrap();
    let login = find("Failed login");
    assert_eq!(login["user"], AWKWARD.as_bytes().escape_ascii().to_string());
    assert_eq!(login["from"], client.stream().local_addr().unwrap().to_string());
    assert!(login["client"].is_u64() && login["role"] == "primary");
    assert_eq!(find("say \"é\"")["role"], "replica");
}

#[test]
fn a_user_s_text_adds_no_line_and_no_field() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    for format in ["plain", "legacy", "logfmt", "json"] {
        client.call(&["CONFIG", "SET", "log-format", format]).assert_ok();
        let before = server.log().len();
        log(&mut client, 3, AWKWARD);
        client.call(&["AUTH", "x from=forged", "guess"]).assert_error_contains("WRONGPASS");
        let added = server.log().split_off(before);
        assert_eq!(
            added.matches(|c: char| c.is_control() || c == '\u{2028}').count(),
            2,
            "{added}"
        );
        assert!(added.contains("\"x from=forged\""), "{added}");
    }
}

#[test]
fn user_data_is_hidden_on_request() {
    let server = TestServer::start(&["--hide-user-data-from-log", "yes"]);
    let mut client = server.connect();
    let act = |client: &mut Client| {
        client.run("ACL SETUSER alice on nopass ~wallet:* %RW~* +@all").assert_ok();
        client.run("AUTH bob guess").assert_error_contains("WRONGPASS");
        client.run("AUTH alice any").assert_ok();
        client.run("FLUSHALL").assert_ok();
        ["alice", "bob", "wallet"].map(|word| server.log().contains(word))
    };
    assert_eq!(act(&mut client), [false; 3]);
    assert!(last_line(&server).contains("Ran FLUSHALL user=*redacted* from=127.0.0.1:"));
    client.run("CONFIG SET hide-user-data-from-log no").assert_ok();
    assert_eq!(act(&mut client), [true; 3]);
}

#[test]
fn a_key_that_does_not_load_is_hidden_on_request() {
    // An RDB file that ends within the value of the key `wallet`.
    let damage = |dir: &std::path::Path| {
        std::fs::write(dir.join("dump.rdb"), b"REDIS0009\x00\x06wallet\x09ab").unwrap()
    };
    for (hides, wanted) in [("no", "key \"wallet\""), ("yes", "key \"*redacted*\"")] {
        let started = TestServer::try_start(&["--hide-user-data-from-log", hides], damage);
        let output = started.err().unwrap();
        assert!(output.contains(wanted), "{output}");
    }
}

#[test]
fn syslog_gets_each_line_and_holds_nobody_up() {
    let home = TempDir::new().unwrap();
    let path = home.path().join("syslog");
    let server = TestServer::start(&[
        "--syslog-enabled=yes",
        "--syslog-ident=wallets",
        "--syslog-facility=local3",
        &format!("--syslog-socket={}", path.display()),
    ]);
    assert!(server.log().contains("No lines reach syslog until"));
    let mut client = server.connect();
    client.run("PING").assert_is("PONG");

    let daemon = UnixDatagram::bind(&path).unwrap();
    daemon.set_read_timeout(Some(PATIENCE)).unwrap();
    let receive = || {
        let mut packet = [0; 4096];
        let len = daemon.recv(&mut packet).unwrap();
        String::from_utf8(packet[..len].into()).unwrap()
    };
    let sender = format!(" wallets[{}]: ", server.pid().as_raw_nonzero());
    for (level, priority) in [(3, "<156>"), (2, "<157>")] {
        log(&mut client, level, "100%s\ndone");
        let packet = receive();
        assert_eq!((&packet[..5], &packet[20..]), (priority, &*format!("{sender}100%s done")));
    }
    assert!(last_line(&server).ends_with("100%s done"));
    client.run("CONFIG SET log-format json").assert_ok();
    assert_eq!(receive().split_once(&sender).unwrap().1, last_line(&server));

    // Nobody reads now. If each line waited its 50 ms, this would outlast the client's patience.
    client.call(&["EVAL", "for i = 1, 3000 do redis.log(3, i) end", "0"]).assert_is("nil");
}
