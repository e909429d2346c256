//! Transactions that the server refuses or takes back, and what their connection is left with.

use std::time::Duration;

use crate::support::{Client, Expect, TestServer, show, slow_script, wait_until};
use tidelock::resp::Frame;

/// Gives the last reply.
fn run_all(client: &mut Client, lines: &[&str]) -> Frame {
    lines.iter().fold(Frame::Null, |_, line| client.run(line))
}

const WRITING_SCRIPT: &str = r##"EVAL "#!lua\nreturn 1" 0"##;

#[test]
fn past_maxmemory_a_transaction_can_still_read_and_delete() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    run_all(&mut client, &["SET big 1", "CONFIG SET maxmemory 1"]).assert_ok();
    let allowed = r##"EVAL "#!lua flags=allow-oom\nreturn 2" 0"##;
    let lines = ["MULTI", "GET big", "DEL big", allowed, "EVAL 'return 3' 0", "EXEC"];
    run_all(&mut client, &lines).assert_is(r#"["1", 1, 2, 3]"#);
    for family in ["SUBSCRIBE", "PSUBSCRIBE", "SSUBSCRIBE"] {
        client.call(&[family, "news"]).assert_error_contains("OOM");
    }
}

#[test]
fn a_script_that_declares_writes_has_its_whole_transaction_refused() {
    let server = TestServer::start(&[]);
    let (mut client, mut operator) = (server.connect(), server.connect());
    let sha = client.call(&["SCRIPT", "LOAD", "#!lua\nreturn 2"]).text();
    let library = "#!lua name=l\nredis.register_function('f', function() return 3 end)";
    client.call(&["FUNCTION", "LOAD", library]);
    client.run("SET stock 1").assert_ok();
    for script in [WRITING_SCRIPT, &format!("EVALSHA {sha} 0"), "FCALL f 0"] {
        run_all(&mut client, &["MULTI", "DEL stock", script]).assert_is("QUEUED");
        operator.run("CONFIG SET maxmemory 1").assert_ok();
        client.run("EXEC").assert_error_contains("discarded because of: OOM");
        run_all(&mut client, &["MULTI", "DEL stock", script]).assert_error_contains("OOM");
        client.run("EXEC").assert_error_contains("EXECABORT");
        operator.run("CONFIG SET maxmemory 0").assert_ok();
    }
    client.run("GET stock").assert_is("\"1\"");
}

#[test]
fn a_rolled_back_transaction_leaves_its_connection_as_it_was() {
    let server = TestServer::start(&[]);
    let (mut client, mut other) = (server.connect(), server.connect());
    run_all(&mut client, &["CLIENT SETNAME before", "MULTI ROLLBACK"]);
    let changes = ["HELLO 3", "CLIENT SETNAME after", "SUBSCRIBE news", "CLIENT REPLY OFF"];
    run_all(&mut client, &changes);
    run_all(&mut client, &["INCRBY n x", "EXEC"]).assert_error_contains("rolled back");
    client.run("CLIENT GETNAME").assert_is("\"before\"");
    client.run("CONFIG GET timeout").assert_is(r#"["timeout", "0"]"#);
    other.run("PUBLISH news 1").assert_is("0");

    run_all(&mut client, &["HELLO 3", "SUBSCRIBE news", "MULTI ROLLBACK", "UNSUBSCRIBE"]);
    run_all(&mut client, &["INCRBY n x", "EXEC"]).assert_error_contains("rolled back");
    other.run("PUBLISH news 2").assert_is("1");
    client.read().assert_is(r#"["message", "news", "2"]"#);
}

#[test]
fn multi_rollback_refuses_what_it_could_not_undo() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    run_all(&mut client, &["MULTI ROLLBACK", "CONFIG SET timeout 9"])
        .assert_error_contains("cannot be undone");
    client.run("EXEC").assert_error_contains("EXECABORT");
    run_all(&mut client, &["MULTI", "CONFIG SET timeout 9", "EXEC"]).assert_is("[OK]");
}

#[test]
fn a_key_counts_as_expired_once_however_often_its_removal_is_rolled_back() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    let spin = slow_script(Duration::from_millis(5));
    let pipeline = format!(
        "SET brief 1 PX 1\r\nEVAL '{spin}' 0\r\nMULTI ROLLBACK\r\nGET brief\r\nINCRBY n x\r\nEXEC\r\n"
    );
    client.send_bytes(pipeline.as_bytes());
    let replies: Vec<_> = (0..6).map(|_| show(&client.read())).collect();
    assert!(replies[5].contains("rolled back"));
    wait_until("the key is gone", || client.run("DBSIZE").int() == 0);
    assert_eq!(client.info("expired_keys"), "1");
}
