//! Every script can be stopped, and is then rolled back.

use std::time::Duration;

use crate::support::{Client, Expect, TestServer, show, slow_script, wait_until};
use rustix::process::Signal;

const RUNAWAYS: &[&str] = &[
    "local source = 'local a return ' .. ('a + '):rep(1e3) .. '1' repeat loadstring(source) until false",
    "while true do end",
    "local n = 0 while true do n = (n + math.max(n, 1)) % 7 end",
    "local function again() return again() end again()",
    "while true do pcall(function() while true do end end) end",
    "while true do redis.pcall('INCR', 'stock') end",
    "xpcall(error, function() while true do end end)",
    "while true do xpcall(function() while true do end end, function() while true do end end) end",
    "while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
    "coroutine.wrap(function() while true do pcall(coroutine.wrap(function() repeat until false end)) end end)()",
    "table.sort({3, 2, 1}, function() while true do end end)",
    "return setmetatable({}, {__index = function() while true do end end}).x",
    "string.gsub('a', '.', function() while true do end end)",
    "load(function() while true do end end)",
    "loadstring('while true do end')()",
    "string.find(string.rep('a', 200), string.rep('a*', 40) .. 'b')",
    "pcall(string.match, string.rep('a', 200), string.rep('.-', 40) .. 'b')",
    "for _ in string.gmatch(string.rep('a', 1e6), 'a*b') do end",
    "string.find(string.rep('a', 1e6), '[' .. string.rep('b', 1e6) .. 'a]*c')",
    "table.insert({}, -2e9, 1)",
    "local t = {} for i = 1, 60 do t = {t, t} end cjson.encode(t)",
    "cjson.encode_sparse_array(false, 0) cjson.encode({[2e9] = 1})",
    "local t = {} for i = 1, 15 do t = {t, t, t, t, t, t, t, t} end cmsgpack.pack(t)",
    "local t = {} for i = 1, 60 do t = {t, t} end return t",
];

const BOMBS: &[&str] = &[
    "local t = {} while true do t[#t + 1] = {} end",
    "local t = {} while true do pcall(function() t[#t + 1] = #t .. string.rep('x', 1000) end) end",
    "pcall(string.rep, 'x', 1e9) return 1",
    "xpcall(function() return ('x'):rep(1e9) end, function() return 1 end) return 1",
    "coroutine.resume(coroutine.create(function() return ('x'):rep(1e9) end)) return 1",
    "local s = 'x' while true do s = s .. s end",
    "local s, t = ('x'):rep(1e6), {} for i = 1, 1e3 do t[i] = s end return #table.concat(t)",
    "local s = ('x'):rep(1e5) return #s:gsub('.', s)",
    "local s = ('x'):rep(1e5) return #s:gsub('.+', ('%0'):rep(1e5))",
    "local s, t = ('x'):rep(1e6), {} for i = 1, 1e3 do t[i] = s end return t",
    "local s, t = ('x'):rep(1e6), {} for i = 1, 1e3 do t[i] = s end return #cjson.encode(t)",
    "local s, t = ('x'):rep(1e6), {} for i = 1, 1e3 do t[i] = s end return #cmsgpack.pack(t)",
    "collectgarbage('stop') return #cjson.decode('[' .. ('{},'):rep(3e5) .. '1]')",
    "local s = ('x'):rep(1e5) for i = 1, 1e9 do redis.call('SET', i, s) end",
    "local s = ('x'):rep(1e5) while true do redis.pcall('PUBLISH', 'c', s) redis.pcall('RPUSH', 'l', s) end",
    "redis.call('SET', 's', ('x'):rep(1e6)) local t = {} for i = 1, 1e3 do t[i] = 's' end redis.pcall('MGET', unpack(t))",
];

fn after_a_write(client: &mut Client, body: &str) -> tidelock::resp::Frame {
    client.call(&["EVAL", &format!("redis.call('DECR', 'stock') {body}"), "0"])
}

fn stocked(flags: &[&str]) -> (TestServer, Client) {
    let server = TestServer::start(flags);
    let mut client = server.connect();
    client.run("SET stock 10").assert_ok();
    (server, client)
}

fn wait_until_busy(client: &mut Client) {
    wait_until("the server is busy", || show(&client.run("PING")).starts_with("-BUSY"));
}

#[test]
fn every_kind_of_runaway_times_out_and_is_rolled_back() {
    let (_server, mut client) = stocked(&["--script-timeout", "20"]);
    for runaway in RUNAWAYS {
        let reply = show(&after_a_write(&mut client, runaway));
        assert!(reply.contains("script-timeout. It was rolled back"), "{runaway}: {reply}");
        client.run("GET stock").assert_is("\"10\"");
    }
}

#[test]
fn every_kind_of_runaway_can_be_killed_after_writing() {
    let (server, mut client) =
        stocked(&["--busy-reply-threshold", "10", "--script-maxmemory", "4gb"]);
    let mut other = server.connect();
    for runaway in RUNAWAYS {
        client.send(&["EVAL", &format!("redis.call('DECR', 'stock') {runaway}"), "0"]);
        wait_until_busy(&mut other);
        other.run("FUNCTION KILL").assert_error_contains("only call SCRIPT KILL");
        other.run("SCRIPT KILL").assert_ok();
        client.read().assert_error_contains("Script killed by user with SCRIPT KILL");
        client.run("GET stock").assert_is("\"10\"");
    }
}

#[test]
fn a_late_function_is_described_and_killed() {
    let (server, mut client) = stocked(&["--busy-reply-threshold", "10"]);
    let library = "#!lua name=l\nredis.register_function('spin', function(keys)
        redis.call('DEL', keys[1]) while true do end end)";
    client.call(&["FUNCTION", "LOAD", library]).assert_is("\"l\"");
    client.send(&["FCALL", "spin", "1", "stock"]);
    let mut other = server.connect();
    wait_until_busy(&mut other);
    let stats = show(&other.run("FUNCTION STATS"));
    assert!(
        stats.contains(r#"["name", "spin", "command", ["FCALL", "spin", "1", "stock"]"#),
        "{stats}"
    );
    other.run("SCRIPT KILL").assert_error_contains("only call FUNCTION KILL");
    other.run("FUNCTION KILL").assert_ok();
    client.read().assert_error_contains("script: spin, on @user_function:3.");
    client.run("GET stock").assert_is("\"10\"");
}

#[test]
fn a_library_that_loops_while_loading_is_refused() {
    let (_server, mut client) = stocked(&[]);
    let library = "#!lua name=l\nredis.register_function('f', function() end) while true do end";
    client.call(&["FUNCTION", "LOAD", library]).assert_error_contains("FUNCTION LOAD timeout");
    client.run("FUNCTION LIST").assert_is("[]");
}

#[test]
fn a_kill_is_answered_ok_exactly_when_it_stops_a_script() {
    let (server, mut client) = stocked(&["--busy-reply-threshold", "1"]);
    let mut killer = server.connect();
    for round in 0..40 {
        client.send(&["EVAL", &slow_script(Duration::from_micros(4000 + round * 300)), "0"]);
        client.send(&["EVAL", "return 2", "0"]);
        let mut was_killed = false;
        client.stream().set_nonblocking(true).unwrap();
        while !was_killed && client.stream().peek(&mut [0]).is_err() {
            was_killed = show(&killer.run("SCRIPT KILL")) == "OK";
        }
        client.stream().set_nonblocking(false).unwrap();
        assert_eq!(show(&client.read()).contains("killed"), was_killed);
        client.read().assert_is("2");
    }
}

#[test]
fn sigterm_ends_the_server_cleanly_during_a_runaway() {
    let (mut server, mut client) =
        stocked(&["--script-timeout", "0", "--busy-reply-threshold", "10"]);
    client.send(&["EVAL", "while true do pcall(function() while true do end end) end", "0"]);
    wait_until_busy(&mut server.connect());
    server.signal(Signal::TERM);
    assert!(server.wait_for_exit().success());
}

#[test]
fn no_script_passes_the_memory_limit_or_catches_its_error() {
    let (_server, mut client) = stocked(&["--script-maxmemory", "8mb"]);
    for bomb in BOMBS {
        let reply = show(&after_a_write(&mut client, bomb));
        assert!(reply.contains("script-maxmemory. It was rolled back"), "{bomb}: {reply:.200}");
        client.run("MGET stock 1").assert_is("[\"10\", nil]");
        let heap_kb = client.call(&["EVAL", "return gcinfo()", "0"]).int();
        assert!(heap_kb < 1500, "{bomb} left {heap_kb} KB");
    }
}

#[test]
fn garbage_does_not_count_against_the_memory_limit() {
    let (_server, mut client) = stocked(&["--script-maxmemory", "4mb"]);
    let churn = "collectgarbage('stop') local kept = {}
        for i = 1, 250 do kept[i] = ('x'):rep(1e4) .. i end
        for i = 1, 3000 do local _ = ('x'):rep(1e4) .. i end return #kept";
    client.call(&["EVAL", churn, "0"]).assert_is("250");
}

#[test]
fn endless_nesting_gets_a_quick_error() {
    let (_server, mut client) = stocked(&[]);
    for (script, error) in [
        ("local t = {} t[1] = t return t", "holds itself"),
        ("local t = {} t[1], t[2] = t, t return {{{t}}}", "holds itself"),
        ("local t = {} t.map = {k = {t}} return t", "holds itself"),
        ("local t = {} for i = 1, 1e5 do t = {t} end return t", "nested too deeply"),
        ("cjson.decode_max_depth(2e9) cjson.decode(('['):rep(1e6))", "too many nested"),
        ("cjson.encode_max_depth(2e9) local t = {} t.t = t cjson.encode(t)", "excessive nesting"),
        ("cmsgpack.unpack(('\\145'):rep(1e6))", "nested too deeply"),
        ("local function f() return 1 + f() end f()", "stack overflow"),
        ("local function f() assert(pcall(f)) end f()", "stack overflow"),
        ("local function f() ('a'):gsub('.', f) end f()", "C stack overflow"),
        ("local function f() table.sort({1, 2}, f) end f()", "C stack overflow"),
        ("local function f() coroutine.wrap(f)() end f()", "C stack overflow"),
        (
            "local function f() error(select(2, coroutine.resume(coroutine.create(f))), 0) end f()",
            "C stack overflow",
        ),
        ("local function f() error(select(2, load(f)), 0) end f()", "C stack overflow"),
        ("local function f() xpcall(error, f) end f() error('survived')", "survived"),
        ("string.find(('a'):rep(1e6), ('a?'):rep(1e6))", "pattern too complex"),
        ("assert(loadstring('return ' .. ('('):rep(1e5)))", "too many syntax levels"),
    ] {
        let reply = show(&client.call(&["EVAL", script, "0"]));
        assert!(reply.starts_with('-') && reply.contains(error), "{script}: {reply:.200}");
    }
}

#[test]
fn a_transaction_of_slow_scripts_is_late_as_a_whole() {
    let (server, mut client) = stocked(&["--busy-reply-threshold", "300"]);
    let mut other = server.connect();
    // Together they take a minute. Once one is rolled back, the rest end at once.
    let slow = format!(
        "if redis.call('STRLEN', 'done') == tonumber(ARGV[1]) then
           {} redis.call('APPEND', 'done', 'x')
         end",
        slow_script(Duration::from_millis(30))
    );
    client.run("MULTI");
    (0..2000)
        .for_each(|at| client.call(&["EVAL", &slow, "0", &at.to_string()]).assert_is("QUEUED"));
    client.send(&["EXEC"]);
    wait_until_busy(&mut other);
    wait_until("a kill is taken", || show(&other.run("SCRIPT KILL")) == "OK");
    assert_eq!(show(&client.read()).matches("killed").count(), 1);
}

#[test]
fn a_command_whose_arguments_pass_the_memory_limit_is_not_started() {
    let (_server, mut client) = stocked(&["--script-maxmemory", "8mb"]);
    let bomb = "local items, item = {}, string.rep('x', 2^20) for i = 1, 100 do items[i] = item end
        pcall(redis.call, 'RPUSH', 'list', unpack(items))";
    after_a_write(&mut client, bomb).assert_error_contains("script-maxmemory");
    assert!(!client.run("INFO commandstats").text().contains("rpush"));
    client.run("GET stock").assert_is("\"10\"");
}
