//! Scripts as units: rollback, the cache, and statistics.

use crate::support::{Client, Expect, TestServer, show};

fn library(name: &str, function: &str, result: i32) -> String {
    format!(
        "#!lua name={name}\nredis.register_function('{function}', function() return {result} end)"
    )
}

fn sha(client: &mut Client, script: &str) -> String {
    client.call(&["EVAL", "return redis.sha1hex(ARGV[1])", "0", script]).text()
}

#[test]
fn the_rollback_flag_undoes_a_raised_or_returned_error() {
    let server = TestServer::start(&[]);
    let (mut client, mut watcher) = (server.connect(), server.connect());
    watcher.run("WATCH n").assert_ok();
    for ending in
        ["error('no')", "return redis.error_reply('NO way')", "redis.call('LPUSH', 'n', 1)"]
    {
        let script = format!("#!lua flags=rollback\nredis.call('INCR', 'n') {ending}");
        assert!(show(&client.call(&["EVAL", &script, "0"])).starts_with('-'));
    }
    let function =
        "#!lua name=l\nredis.register_function{function_name = 'f', flags = {'rollback'},
        callback = function() redis.call('INCR', 'n') error('no') end}";
    client.call(&["FUNCTION", "LOAD", function]);
    client.run("FCALL f 0").assert_error_contains("no");
    watcher.run("MULTI");
    watcher.run("GET n");
    watcher.run("EXEC").assert_is("[nil]");

    let caught =
        "#!lua flags=rollback\nredis.call('INCR', 'n') return {redis.pcall('LPUSH', 'n', 1)}";
    client.call(&["EVAL", caught, "0"]);
    client.run("GET n").assert_is("\"1\"");
}

#[test]
fn rollback_on_error_covers_scripts_without_the_flag() {
    let server = TestServer::start(&["--rollback-on-error", "yes"]);
    let mut client = server.connect();
    client.call(&["EVAL", "redis.call('INCR', 'n') error('no')", "0"]).assert_error_contains("no");
    client.run("GET n").assert_is("nil");
}

#[test]
fn a_script_inside_exec_undoes_only_its_own_part() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    client.run("MULTI");
    client.run("INCR n");
    client.call(&["EVAL", "#!lua flags=rollback\nredis.call('FLUSHALL') return {err = 'NO'}", "0"]);
    client.run("INCR n");
    client.run("EXEC").assert_is("[1, -NO, 2]");
}

#[test]
fn a_failed_transaction_takes_back_changes_to_scripts_and_libraries() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    let kept = client.call(&["SCRIPT", "LOAD", "return 1"]).text();
    let dropped = sha(&mut client, "return 2");
    client.call(&["FUNCTION", "LOAD", &library("a", "f", 1)]);
    client.call(&["FUNCTION", "LOAD", &library("b", "g", 2)]);
    let describe = |client: &mut Client| {
        ["FUNCTION LIST WITHCODE", "FUNCTION STATS"].map(|line| show(&client.run(line)))
    };
    let before = describe(&mut client);

    client.run("MULTI ROLLBACK");
    client.call(&["SCRIPT", "LOAD", "return 2"]);
    client.run("SCRIPT FLUSH");
    client.call(&["FUNCTION", "LOAD", "REPLACE", &library("a", "h", 3)]);
    client.run("FUNCTION DELETE b");
    client.run("FUNCTION FLUSH");
    client.call(&["FUNCTION", "LOAD", &library("c", "f", 4)]);
    client.run("FCALL g 0");
    client.run("EXEC").assert_error_contains("EXECABORT");

    client.call(&["SCRIPT", "EXISTS", &kept, &dropped]).assert_is("[1, 0]");
    client.call(&["EVALSHA", &kept, "0"]).assert_is("1");
    client.run("FCALL f 0").assert_is("1");
    client.run("FCALL g 0").assert_is("2");
    assert_eq!(describe(&mut client), before);
}

#[test]
fn a_flood_of_distinct_scripts_evicts_only_those_that_are_not_in_use() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    let stored = client.call(&["SCRIPT", "LOAD", "return 'stored'"]).text();
    let [popular, forgotten] = ["return 'popular'", "return 'forgotten'"].map(|script| {
        client.call(&["EVAL", script, "0"]);
        sha(&mut client, script)
    });
    let mut heap_after_flood = |numbers: std::ops::Range<usize>| {
        for batch in numbers.step_by(100) {
            (batch..batch + 100)
                .for_each(|number| client.send(&["EVAL", &format!("return {number}"), "0"]));
            (batch..batch + 100).for_each(|number| assert_eq!(client.read().int(), number as i64));
            client.call(&["EVALSHA", &popular, "0"]).assert_is("\"popular\"");
        }
        client.call(&["EVAL", "collectgarbage() return gcinfo()", "0"]).int()
    };
    let (early, late) = (heap_after_flood(0..2500), heap_after_flood(2500..7500));
    assert!(late < early + early / 10, "the heap grew from {early} KB to {late} KB");
    client.call(&["SCRIPT", "EXISTS", &stored, &forgotten]).assert_is("[1, 0]");
}

#[test]
fn script_stats_counts_calls_errors_kills_and_time() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    let script = "if ARGV[1] == 'fail' then error('no') end while ARGV[1] == 'spin' do end";
    client.call(&["FUNCTION", "LOAD", &library("l", "quick", 1)]);
    client.run("FCALL quick 0");
    for (mode, timeout) in [("work", "0"), ("work", "0"), ("fail", "0"), ("spin", "300")] {
        client.call(&["CONFIG", "SET", "script-timeout", timeout]).assert_ok();
        client.call(&["EVAL", script, "0", mode]);
    }

    let stats = client.run("SCRIPT STATS");
    let [slowest, function] = stats.items().unwrap() else { panic!("{}", show(&stats)) };
    let expected = format!(
        r#"["sha", "{}", "name", nil, "calls", 4, "errors", 1, "kills", 1,"#,
        sha(&mut client, script)
    );
    assert!(show(slowest).starts_with(&expected), "{}", show(slowest));
    let [.., total, _, longest] = slowest.items().unwrap() else { panic!() };
    assert!((300_000..=total.int()).contains(&longest.int()));
    assert!(show(function).starts_with(r#"["sha", nil, "name", "quick", "calls", 1,"#));

    client.run("CONFIG RESETSTAT").assert_ok();
    client.run("SCRIPT STATS").assert_is("[]");
}

#[test]
fn an_error_that_a_script_passes_on_is_counted_once() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    client.run("SET k v");
    for script in ["redis.call('LPUSH', 'k', 1)", "return redis.pcall('LPUSH', 'k', 1)"] {
        client.call(&["EVAL", script, "0"]).assert_error_contains("WRONGTYPE");
    }
    assert_eq!(client.info("errorstat_WRONGTYPE"), "count=2");
    assert_eq!(client.info("total_error_replies"), "2");
}

#[test]
fn a_write_after_set_repl_runs_and_is_durable_all_the_same() {
    let script = "redis.set_repl(redis.REPL_NONE) return redis.call('INCR', 'n')";
    let server = TestServer::start_durable(&[]);
    server.connect().call(&["EVAL", script, "0"]).assert_is("1");
    server.crash_and_restart().connect().run("GET n").assert_is("\"1\"");
}

#[test]
fn a_library_is_loaded_again_at_start_under_a_lower_memory_limit() {
    let mut server = TestServer::start_durable(&[]);
    let mut client = server.connect();
    for name in ["saved", "logged"] {
        client.run("SAVE").assert_ok();
        let source = library(name, name, 1) + " local large = ('x'):rep(4e6)";
        client.call(&["FUNCTION", "LOAD", &source]).assert_is(&format!("{name:?}"));
    }
    server.crash();
    let server = server.try_start_again(&["--script-maxmemory", "1mb"]).unwrap();
    server.connect().run("FCALL saved 0").assert_is("1");
    server.connect().run("FCALL logged 0").assert_is("1");
}

#[test]
fn a_file_with_a_byte_order_mark_and_crlf_keeps_its_flags_and_lines() {
    let server = TestServer::start(&[]);
    let script = "\u{feff}#!lua flags=no-writes\r\n\r\nreturn redis.call('DEL', 'k')\r\n";
    let reply = server.connect().call(&["EVAL", script, "0"]);
    reply.assert_error_contains("not allowed from read-only scripts");
    reply.assert_error_contains("@user_script:3.");
}
