//! The debugger. tests/interop/debugger.rs compares its output with Redis's.

use tidelock::resp::Frame;

use crate::support::{Client, Expect, TestServer, show, wait_until};

struct Session(Client);

impl Session {
    fn start(server: &TestServer, mode: &str, script: &str, keys: &[&str]) -> Self {
        Self::start_on(server.connect(), mode, script, keys)
    }

    fn start_on(mut client: Client, mode: &str, script: &str, keys: &[&str]) -> Self {
        client.call(&["SCRIPT", "DEBUG", mode]).assert_ok();
        let first = client.call(&[&["EVAL", script, &keys.len().to_string()], keys].concat());
        assert!(lines(&first).starts_with("* Stopped at "), "{}", show(&first));
        Self(client)
    }

    /// The lines that a command shows, joined by ` | `.
    #[track_caller]
    fn ask(&mut self, command: &str) -> String {
        lines(&self.0.call(&Vec::from_iter(command.split(' '))))
    }

    #[track_caller]
    fn expect(&mut self, command: &str, part: &str) {
        let shown = self.ask(command);
        assert!(shown.contains(part), "{command}: wanted {part:?} in {shown:?}");
    }

    fn run_to(&mut self, line: u32) {
        self.ask(&format!("break 0 {line}"));
        self.expect("continue", &format!("Stopped at {line},"));
        self.ask("break 0");
    }

    /// Ends the session with `command`, and gives the script's reply.
    #[track_caller]
    fn end(mut self, command: &str) -> Frame {
        self.expect(command, "<endsession>");
        let reply = self.0.read();
        self.0.assert_closed();
        reply
    }
}

#[track_caller]
fn lines(reply: &Frame) -> String {
    let lines = reply.items().unwrap_or_else(|| panic!("{}", show(reply)));
    Vec::from_iter(lines.iter().map(Frame::text)).join(" | ")
}

const TRANSFER: &str = "local from = KEYS[1]
local left = redis.call('DECRBY', from, 3)
local got = redis.call('INCRBY', KEYS[2], 3)
redis.call('PUBLISH', 'paid', got)
return {left, tonumber(redis.call('GET', KEYS[2]))}";

#[test]
fn nothing_of_a_session_reaches_anyone_else() {
    let primary = TestServer::start_durable(&["--notify-keyspace-events", "KEA"]);
    let replica =
        TestServer::start(&["--replicaof", "127.0.0.1", &primary.address.port().to_string()]);
    let (mut client, mut watcher) = (primary.connect(), primary.connect());
    let (mut subscriber, mut monitor) = (primary.connect(), primary.connect());
    client.run("SET a 10");
    wait_until("the replica follows", || replica.connect().run("GET a").as_bytes().is_some());
    watcher.run("WATCH a b");
    subscriber.run("PSUBSCRIBE *");
    monitor.run("MONITOR");

    let mut session = Session::start(&primary, "YES", TRANSFER, &["a", "b"]);
    session.run_to(5);
    session.expect("redis flushall", "+OK");
    session.expect("eval redis.log(redis.LOG_WARNING,'from-the-session')", "<retval> nil");
    session.end("continue").assert_is("[7]");

    client.run("SET done 1");
    assert!(show(&subscriber.read()).contains("done"));
    let seen = [monitor.read().text(), monitor.read().text()];
    assert!(seen[0].contains("DEBUG") && seen[1].contains("done"), "{seen:?}");
    watcher.run("MULTI");
    watcher.run("EXEC").assert_is("[]");
    let sha = sha1_smol::Sha1::from(TRANSFER).digest().to_string();
    client.call(&["SCRIPT", "EXISTS", &sha]).assert_is("[0]");
    wait_until("the replica has it", || replica.connect().run("EXISTS done").int() == 1);
    replica.connect().run("MGET a b").assert_is(r#"["10", nil]"#);
    assert!(!primary.log().contains("FLUSHALL") && !primary.log().contains("from-the-session"));
    primary.crash_and_restart().connect().run("MGET a b").assert_is(r#"["10", nil]"#);
}

#[test]
fn back_shows_the_variables_and_the_data_as_they_were() {
    let server = TestServer::start(&[]);
    server.connect().run("SET a 10");
    let mut session = Session::start(&server, "YES", TRANSFER, &["a", "b"]);
    session.expect("back", "<error> This is the first step");
    session.run_to(4);
    assert_eq!(session.ask("print"), r#"<value> from = "a" | <value> left = 7 | <value> got = 3"#);
    session.expect("redis mget a b", r#"<reply> ["7","3"]"#);
    session.expect("back", "* Stopped at 3, stop reason = step back");
    session.expect("redis mget a b", r#"<reply> ["7",NULL]"#);
    session.expect("back 99", "Stopped at 1,");
    session.expect("print left", "No such variable");
    session.expect("eval redis.call('get','a')", r#"<retval> "10""#);
    session.end("continue").assert_is("[7, 3]");
}

#[test]
fn the_rest_of_the_script_sees_what_the_user_changes() {
    let server = TestServer::start(&[]);
    let mut session = Session::start(&server, "YES", TRANSFER, &["a", "b"]);
    session.run_to(3);
    session.expect("redis set b 100", "+OK");
    session.expect("step", "<reply> 103");
    session.expect("eval KEYS[2]='a'", "<retval> nil");
    session.expect("print KEYS", r#"{"a"; "a"}"#);
    session.end("continue").assert_is("[-3, -3]");
}

#[test]
fn other_clients_go_on_and_their_writes_never_show_in_the_session() {
    let server = TestServer::start(&[]);
    let mut other = server.connect();
    let mut session = Session::start(&server, "YES", TRANSFER, &["a", "b"]);
    session.run_to(4);
    other.run("SET c new").assert_ok();
    session.expect("redis get a", r#"<reply> "-3""#);
    for command in ["redis get c", "redis dbsize", "eval redis.pcall('get','c')"] {
        assert!(session.ask(command).starts_with("<error> The data may no longer be"), "{command}");
    }
    other.run("SET a 50").assert_ok();
    assert!(session.ask("redis get a").starts_with("<error> The data is no longer"));
    session.expect("print left", "<value> -3");
    session.expect("eval 1+1", "<retval> 2");
    session.end("continue").assert_is("[-3, 3]");
}

#[test]
fn random_choices_clocks_and_addresses_stay_what_they_were() {
    let server = TestServer::start(&[]);
    let members = Vec::from_iter((0..500).map(|it| it.to_string()));
    server.connect().call(&[vec!["SADD".into(), "s".into()], members].concat());
    let script =
        "local t = {math.random(1e9), os.clock(), gcinfo(), collectgarbage('count'), tostring({})}
        t[6], t[7] = redis.call('SPOP', 's'), redis.call('TIME')
        redis.debug(t)
        return t[6]";
    let mut session = Session::start(&server, "SYNC", script, &[]);
    session.run_to(3);
    let value = session.ask("print t").replace("<value> ", "");
    session.expect("step", &format!("<debug> line 3: {value} |"));
    let popped = value.split('"').nth(3).unwrap();
    session.expect(&format!("redis sismember s {popped}"), "<reply> 0");
    assert_eq!(session.end("step").text(), popped);
    server.connect().call(&["SISMEMBER", "s", popped]).assert_is("0");
    server.connect().run("SCARD s").assert_is("499");

    let script = "local t = {[{}] = 1, [{}] = 2}\nfor _, v in pairs(t) do\nredis.debug(v)\nend";
    let mut session = Session::start(&server, "YES", script, &[]);
    session.run_to(3);
    session.expect("print v", "<error> The script cannot be brought to this step again");
}

#[test]
fn sync_mode_keeps_the_writes_at_the_end_and_only_there() {
    let server = TestServer::start_durable(&[]);
    let (mut client, mut subscriber) = (server.connect(), server.connect());
    subscriber.run("SUBSCRIBE paid");
    let start = |script| Session::start(&server, "SYNC", script, &["a", "b"]);

    let mut aborted = start(TRANSFER);
    aborted.run_to(5);
    aborted.end("abort").assert_error_contains("script aborted for user request");
    start(TRANSFER).run_to(5);
    let rolled_back = "#!lua flags=rollback\nredis.call('SET', KEYS[1], 1) error('no')";
    start(rolled_back).end("continue").assert_error_contains("no");
    client.run("DBSIZE").assert_is("0");

    let overtaken = start(TRANSFER);
    client.run("SET b 1");
    overtaken.end("continue").assert_error_contains("none of the script's writes were kept");
    client.run("MGET a b").assert_is(r#"[nil, "1"]"#);

    let mut kept = start(TRANSFER);
    kept.expect("redis set note hello", "+OK");
    client.run("SET unrelated 1");
    kept.end("continue").assert_is("[-3, 4]");
    subscriber.read().assert_is(r#"["message", "paid", "4"]"#);
    let server = server.crash_and_restart();
    server.connect().run("MGET a b note").assert_is(r#"["-3", "4", "hello"]"#);
}

#[test]
fn an_endless_loop_and_huge_values_meet_their_limits() {
    let server = TestServer::start(&[]);
    let script = "local big, n = {('x'):rep(3e6)}, 0\nwhile true do redis.call('SET', 'k', big[1]) n = n + 1 end";
    let mut session = Session::start(&server, "SYNC", script, &[]);
    session.expect("continue", "stop reason = recording limit reached, infinite loop?");
    session.expect("print n", "<value> 11");
    assert!(session.ask("print big").len() < 400);
    session.ask("maxlen 0");
    session.expect("print big", "<hint> The debugger shows at most 1,000,000 bytes");
    session.end("step").assert_error_contains("the debugger's limit");

    let mut session = Session::start(&server, "YES", "while true do end", &[]);
    // On a slow machine the limit on time comes first.
    let shown = session.ask("continue");
    assert!(
        shown.contains("recording limit reached") || show(&session.0.read()).contains("timed out")
    );
    let mut client = server.connect();
    client.run("CONFIG SET script-timeout 1000");
    let mut session = Session::start(&server, "YES", "return 1", &[]);
    session.expect("eval while true do end", "<error> ERR Script timed out");
    session.end("step").assert_is("1");
    client.run("DBSIZE").assert_is("0");
    client.run(r#"EVAL "return redis.breakpoint()" 0"#).assert_is("nil");
}

#[test]
fn a_collection_in_the_middle_of_a_run_loses_no_step() {
    let server = TestServer::start(&["--script-maxmemory", "4mb"]);
    let script = "local n = 0\nfor i = 1, 40 do\nn = n + #(('x'):rep(4e5) .. i)\nend\nreturn n";
    let mut session = Session::start(&server, "YES", script, &[]);
    session.ask("break 3");
    (0..40).for_each(|_| session.expect("continue", "Stopped at 3,"));
    session.expect("print i", "<value> 40");
    session.end("continue").assert_is("16000071");
}

#[test]
fn a_users_rules_hold_in_a_session() {
    let server = TestServer::start(&[]);
    let (mut admin, mut user) = (server.connect(), server.connect());
    admin.run("MSET secret 1 app:a 5");
    admin.run("ACL SETUSER app on nopass +@all -del ~app:*");
    user.run("AUTH app x");
    user.run("SCRIPT DEBUG SYNC").assert_ok();
    user.run("EVAL 'return 1' 1 secret").assert_error_contains("NOPERM");
    let mut session =
        Session::start_on(user, "SYNC", "return redis.call('INCR', KEYS[1])", &["app:a"]);
    session.expect("redis get secret", "<error> ACL failure in script");
    session.expect("eval redis.pcall('del','app:a')", "ACL failure in script");
    session.expect("redis slowlog reset", "cannot be undone");
    admin.run("ACL SETUSER app -incr");
    session.end("continue").assert_error_contains("none of the script's writes were kept");
    admin.run("GET app:a").assert_is(r#""5""#);
}

#[test]
fn no_script_slips_past_the_debugger() {
    let server = TestServer::start(&[]);
    let (mut client, script) = (server.connect(), "return redis.call('INCR', 'n')");
    let sha = client.call(&["SCRIPT", "LOAD", script]).text();
    client.send_bytes(b"SCRIPT DEBUG YES\r\nMULTI\r\n");
    client.read().assert_ok();
    client.read().assert_ok();
    client.call(&["EVAL", script, "0"]).assert_error_contains("not allowed inside a transaction");
    client.run("EXEC").assert_error_contains("EXECABORT");
    client.call(&["EVALSHA", &sha, "0"]).assert_error_contains("use EVAL instead");
    client.run("SCRIPT DEBUG NO").assert_ok();
    client.call(&["EVALSHA", &sha, "0"]).assert_is("1");
}

#[test]
fn a_script_does_not_run_for_real_after_the_debugger_was_refused() {
    for flags in
        ["--user default on nopass ~* +@all -script|debug", "--rename-command script other"]
    {
        let server = TestServer::start(&Vec::from_iter(flags.split(' ')));
        let (mut client, script) =
            (server.connect(), ["EVAL", "return redis.call('INCR', 'n')", "0"]);
        assert!(show(&client.run("SCRIPT DEBUG YES")).starts_with('-'));
        client.call(&script).assert_error_contains("was not run");
        client.call(&script).assert_is("1");
    }
}
