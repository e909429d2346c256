//! SCRIPT ERRORS, and the time of the commands that scripts call.

use tidelock::resp::Frame;

use crate::support::{Client, Expect, TestServer, show};

/// The chosen fields of each listed failure.
fn errors(client: &mut Client, fields: &[&str]) -> Vec<String> {
    let describe = |failure: &Frame| {
        let pairs = failure.items().unwrap().as_chunks::<2>().0;
        let value =
            |field: &&str| show(&pairs.iter().find(|it| it[0].text() == *field).unwrap()[1]);
        Vec::from_iter(fields.iter().map(value)).join(" ")
    };
    client.run("SCRIPT ERRORS -1").items().unwrap().iter().map(describe).collect()
}

const NESTED: &str = "local function charge(key)
  redis.call('INCR', key)
end
local function checkout(key)
  return charge(key)
end
local function run()
  checkout(KEYS[2])
end
redis.call('SET', KEYS[1], 'new')
run()";

#[test]
fn a_failure_is_listed_with_its_stack_keys_and_client() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    client.run("CLIENT SETNAME shop");
    client.run("SELECT 3");
    client.run("SET b text");
    let sha = client.call(&["SCRIPT", "LOAD", NESTED]).text();
    let error =
        format!("ERR value is not an integer or out of range script: {sha}, on @user_script:2.");
    client.call(&["EVALSHA", &sha, "2", "a", "b", "secret"]).assert_is(&format!("-{error}"));

    let (id, address) = (client.run("CLIENT ID").int(), client.stream().local_addr().unwrap());
    let other = &mut server.connect();
    assert_eq!(
        errors(other, &["sha", "name", "error", "keys", "db", "rolled_back", "stopped"]),
        [format!(r#""{sha}" nil "{error}" ["a", "b"] 3 0 0"#)]
    );
    assert_eq!(
        errors(other, &["client_id", "client_addr", "client_name", "user"]),
        [format!(r#"{id} "{address}" "shop" "default""#)]
    );
    let stack = r#"["user_script:2: in function 'charge'", "user_script:8: in function 'run'", "user_script:11: in main chunk"]"#;
    assert_eq!(errors(other, &["stack"]), [stack]);
}

#[test]
fn every_kind_of_failure_is_listed_and_says_whether_it_was_rolled_back() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    let library = "#!lua name=bank\nredis.register_function('pay', function()\nerror('no')\nend)";
    client.call(&["FUNCTION", "LOAD", library]);
    client.run("FCALL pay 0");
    client.call(&["EVAL", "#!lua flags=rollback\nlocal a = nil + 1", "0"]);
    client.call(&["EVAL", "return redis.error_reply('FULL up')", "0"]);
    client.call(&["EVAL", "pcall(error, 'caught') return 1", "0"]);
    client.run("CONFIG SET script-timeout 50").assert_ok();
    client.call(&["EVAL", "while true do end", "0"]);
    client.run("CONFIG SET script-timeout 0").assert_ok();
    client.run("MULTI ROLLBACK");
    client.call(&["EVAL", "local function a() error('x') end local function b() a() end b()", "0"]);
    client.run("EXEC").assert_error_contains("EXECABORT");
    client.call(&["EVAL", "loadstring('error(1)', 'private')()", "0"]);
    assert_eq!(
        errors(&mut client, &["name", "library", "rolled_back", "stopped", "stack"]),
        [
            r#"nil nil 0 0 ["(loaded code):1", "user_script:1: in main chunk"]"#,
            r#"nil nil 1 0 ["user_script:1: in function 'a'", "user_script:1: in function 'b'", "user_script:1: in main chunk"]"#,
            r#"nil nil 1 1 ["user_script:1: in main chunk"]"#,
            "nil nil 0 0 []",
            r#"nil nil 1 0 ["user_script:2: in main chunk"]"#,
            r#""pay" "bank" 0 0 ["user_function:3: in function <user_function:2>"]"#,
        ]
    );
}

#[test]
fn a_script_from_a_folder_is_listed_under_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let source =
        "\u{feff}#!lua\r\nlocal function check()\r\nerror('no')\r\nend\r\npcall(check)\r\ncheck()";
    std::fs::write(folder.path().join("refund.lua"), source).unwrap();
    let server = TestServer::start(&["--scripts", folder.path().to_str().unwrap()]);
    let mut client = server.connect();
    client.call(&["EVAL", source, "0"]).assert_error_contains("user_script:3: no");
    assert_eq!(
        errors(&mut client, &["name", "stack"]),
        [r#""refund" ["refund.lua:3: in function 'check'", "refund.lua:6: in main chunk"]"#]
    );
}

#[test]
fn the_list_and_its_entries_are_bounded() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    for _ in 0..130 {
        client.call(&["EVAL", "error('x')", "0"]);
    }
    let ids = errors(&mut client, &["id"]);
    assert_eq!((ids.len(), &*ids[0], &*ids[127]), (128, "129", "2"));
    assert_eq!(client.run("SCRIPT ERRORS").items().unwrap().len(), 10);
    client.run("SCRIPT ERRORS many").assert_error_contains("give a count");
    client.run("SCRIPT ERRORS RESET").assert_ok();

    let deep = "local function f(n) if n == 0 then error(('e'):rep(1e6)) end f(n - 1) end f(9000)";
    let key = "k".repeat(5000);
    client.call(&[&["EVAL", deep, "100"], &[key.as_str(); 100][..]].concat());
    let [failure] = &errors(&mut client, &["error", "keys", "stack"])[..] else { panic!() };
    assert!(failure.len() < 40_000 && failure.ends_with(r#"'f'", "..."]"#), "{failure}");
}

#[test]
fn a_user_sees_no_key_outside_its_patterns() {
    let server = TestServer::start(&[]);
    let (mut admin, mut user) = (server.connect(), server.connect());
    admin.run("ACL SETUSER app on nopass +@all ~app:* %W~log:*");
    user.run("AUTH app x").assert_ok();
    admin.call(&["EVAL", "error(KEYS[2], 0)", "3", "app:1", "bank:1", "log:1"]);
    admin.call(&["EVAL", "error('bank:2', 0)", "1", "app:2"]);
    user.call(&["EVAL", "return {err = 'MINE own'}", "1", "app:3"]);
    assert_eq!(
        errors(&mut user, &["error", "keys", "user"]),
        [
            r#""MINE own" ["app:3"] "app""#,
            r#""(redacted)" ["app:2"] "(redacted)""#,
            r#""(redacted)" ["app:1"] "(redacted)""#,
        ]
    );
    user.run("SCRIPT ERRORS RESET").assert_ok();
    assert_eq!(errors(&mut admin, &["id"]), ["1", "0"]);
}

#[test]
fn errors_are_caught_wherever_they_are_raised() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    let script = "local caught = 0
        local function count(ok) if not ok then caught = caught + 1 end end
        for i = 1, 300 do
          count(pcall(redis.call, 'nosuch'))
          count(pcall(function() for j = 1, 300 do local _ = j < 299 and j or {} + 1 end end))
          count(pcall(table.sort, {1, 2, 3}, function() redis.call('nosuch') end))
          count(pcall(coroutine.wrap(function() redis.call('nosuch') end)))
          string.gsub('a', '.', function() count(pcall(error, 'x')) end)
        end
        error(caught .. ' caught', 0)";
    for _ in 0..2 {
        client.call(&["EVAL", script, "0"]).assert_error_contains("ERR 1500 caught script");
    }
}

fn micros_of(client: &mut Client, command: &str) -> u64 {
    let stats = client.info(&format!("cmdstat_{command}"));
    stats.split(',').find_map(|it| it.strip_prefix("usec=")).unwrap().parse().unwrap()
}

fn slow_commands(client: &mut Client) -> Vec<String> {
    let entries = client.run("SLOWLOG GET -1");
    entries.items().unwrap().iter().map(|entry| show(&entry.items().unwrap()[3])).collect()
}

#[test]
fn the_slow_log_has_a_scripts_calls_before_the_script() {
    let server = TestServer::start(&["--slowlog-log-slower-than", "0"]);
    let mut client = server.connect();
    client.call(&["EVAL", "redis.call('HGETALL', KEYS[1])", "1", "h"]);
    let script = r#"["EVAL", "redis.call('HGETALL', KEYS[1])", "1", "h"]"#;
    assert_eq!(slow_commands(&mut client), [script, r#"["HGETALL", "h"]"#]);
}

#[test]
fn a_slow_call_is_named_even_in_a_script_that_has_always_been_quick() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    let script = "redis.call('LLEN', KEYS[1]) return #redis.call('SORT', KEYS[1], 'ALPHA')";
    let items = Vec::from_iter((0..200_000_u64).map(|at| (at * 7919 % 200_003).to_string()));
    client.call(&[vec!["RPUSH".into(), "long".into()], items].concat());
    for _ in 0..200 {
        client.call(&["EVAL", script, "1", "short"]).assert_is("0");
    }
    assert!(micros_of(&mut client, "llen") > 0);
    client.run("SLOWLOG RESET");
    let before = micros_of(&mut client, "sort");
    client.call(&["EVAL", script, "1", "long"]).assert_is("200000");
    assert!(micros_of(&mut client, "sort") >= before + 10_000);
    assert!(slow_commands(&mut client).contains(&r#"["SORT", "long", "ALPHA"]"#.into()));
}
