//! Commands that name no key, or more keys than they use, keep a user within its key patterns.

use std::collections::BTreeSet;

use tidelock::executor::table::table;

use crate::support::{Client, Expect, TestServer, show};
use crate::users::{log_in, start};

const NEEDS_WRITE: &str = "command: it needs the right to write every key (%W~*)";
const NEEDS_BOTH: &str = "command: it needs the right to read and write every key (~*)";

fn names(client: &mut Client, line: &str) -> BTreeSet<String> {
    client.run(line).items().unwrap().iter().map(Expect::text).collect()
}

fn set_of<const N: usize>(names: [&str; N]) -> BTreeSet<String> {
    names.map(String::from).into()
}

fn add_secret_keys(admin: &mut Client, count: usize) {
    admin
        .run(&format!(r#"EVAL "for i = 1, {count} do redis.call('set', 'secret' .. i, 1) end" 0"#));
}

fn dry_run(admin: &mut Client, rules: &str, request: &str) -> String {
    admin.run(&format!("ACL SETUSER u reset {rules}")).assert_ok();
    show(&admin.run(&format!("ACL DRYRUN u {request}")))
}

#[test]
fn keys_scan_and_randomkey_give_only_readable_names_wherever_they_run() {
    let (_server, mut admin, mut app) = start("~own %W~secret* +@all");
    admin.run("SET own 1").assert_ok();
    add_secret_keys(&mut admin, 50);
    let library = "#!lua name=l\nredis.register_function('pass', function(_, words) return redis.call(unpack(words)) end)";
    admin.call(&["FUNCTION", "LOAD", library]).assert_is(r#""l""#);
    let script = r#""return redis.call(unpack(ARGV))" 0"#;
    for (line, wanted) in [
        ("KEYS *", r#"["own"]"#),
        ("SCAN 0 COUNT 1000", r#"["0", ["own"]]"#),
        ("SCAN 0 COUNT 1000 MATCH secret* TYPE string", r#"["0", []]"#),
        ("RANDOMKEY", r#""own""#),
    ] {
        app.run(line).assert_is(wanted);
        app.run(&format!("EVAL {script} {line}")).assert_is(wanted);
        app.run(&format!("FCALL pass 0 {line}")).assert_is(wanted);
        ["MULTI", line].iter().for_each(|line| _ = app.run(line));
        app.run("EXEC").assert_is(&format!("[{wanted}]"));
    }
    for line in ["KEYS *", "SCAN 0 COUNT 1000", "RANDOMKEY"] {
        let trace = show(&app.run(&format!("SCRIPT TRACE {script} {line}")));
        assert!(trace.contains("own") && !trace.contains("secret"), "{trace}");
    }
    app.run("DBSIZE").assert_is("51");
    admin.run("ACL SETUSER app (%R~secret7 +get)").assert_ok();
    assert_eq!(names(&mut app, "KEYS *"), set_of(["own", "secret7"]));
    admin.run("ACL SETUSER app %R~*").assert_ok();
    assert_eq!(names(&mut app, "KEYS *").len(), 51);
}

#[test]
fn a_scan_reaches_every_readable_key_through_empty_pages() {
    let (_server, mut admin, mut app) = start("~own:* +@all");
    add_secret_keys(&mut admin, 2000);
    admin.run("MSET own:1 1 own:2 2 own:3 3").assert_ok();
    let (mut cursor, mut seen) = ("0".to_string(), BTreeSet::new());
    loop {
        let page = app.run(&format!("SCAN {cursor} COUNT 100"));
        let [next, keys] = page.items().unwrap() else { panic!() };
        seen.extend(keys.items().unwrap().iter().map(Expect::text));
        cursor = next.text();
        if cursor == "0" {
            break;
        }
    }
    assert_eq!(seen, set_of(["own:1", "own:2", "own:3"]));
}

#[test]
fn randomkey_finds_each_of_a_few_readable_keys_and_is_nil_only_without_one() {
    let (_server, mut admin, mut app) = start("~own:* +@all");
    add_secret_keys(&mut admin, 2000);
    app.run("RANDOMKEY").assert_is("nil");
    admin.run("MSET own:1 1 own:2 2").assert_ok();
    let picked = BTreeSet::from_iter((0..64).map(|_| app.run("RANDOMKEY").text()));
    assert_eq!(picked, set_of(["own:1", "own:2"]));
}

#[test]
fn flushing_and_swapping_are_refused_wherever_they_run() {
    let (_server, mut admin, mut app) = start("~own %R~* +@all +flushall +flushdb +swapdb");
    admin.run("SET secret 1").assert_ok();
    for (line, name, cause) in [
        ("FLUSHALL", "flushall", NEEDS_WRITE),
        ("FLUSHDB ASYNC", "flushdb", NEEDS_WRITE),
        ("SWAPDB 0 1", "swapdb", NEEDS_BOTH),
    ] {
        let why = format!("User app has no permissions to run the '{name}' {cause}");
        app.run(line).assert_error_contains(&format!("NOPERM {why}"));
        assert_eq!(admin.run(&format!("ACL DRYRUN app {line}")).text(), why);
        let entry = format!(r#""command", "context", "toplevel", "object", "{name}""#);
        assert!(show(&admin.run("ACL LOG 1")).contains(&entry));
        app.run(&format!(r#"EVAL "redis.call(unpack(ARGV))" 0 {line}"#))
            .assert_error_contains(&why);
        app.run(&format!(r#"EVAL "return redis.acl_check_cmd(unpack(ARGV))" 0 {line}"#))
            .assert_is("nil");
        app.run("MULTI").assert_ok();
        app.run(line).assert_error_contains(&why);
        app.run("EXEC").assert_error_contains("EXECABORT");
    }
    admin.run("ACL SETUSER app allkeys").assert_ok();
    ["MULTI", "FLUSHALL"].iter().for_each(|line| _ = app.run(line));
    admin.run("ACL SETUSER app resetkeys ~own").assert_ok();
    let replies = show(&app.run("EXEC"));
    assert!(replies.starts_with("[-NOPERM") && replies.contains("write every key"), "{replies}");
    admin.run("GET secret").assert_is(r#""1""#);

    admin.run("ACL SETUSER app %W~*").assert_ok();
    app.run("SWAPDB 0 1").assert_error_contains(NEEDS_BOTH);
    app.run("FLUSHALL").assert_ok();
    admin.run("DBSIZE").assert_is("0");
}

#[test]
fn one_selector_must_have_both_the_command_and_every_key() {
    let server = TestServer::start(&[]);
    let admin = &mut server.connect();
    for (rules, request, is_allowed) in [
        ("+@all ~*", "SWAPDB 0 1", true),
        ("+@all %R~* %W~*", "SWAPDB 0 1", true),
        ("+@all %R~* (+@all %W~*)", "SWAPDB 0 1", false),
        ("+@all ~a* (+flushdb %W~*)", "FLUSHDB", true),
        ("+@all ~a* (+get ~*)", "FLUSHDB", false),
        ("+@all ~?*", "FLUSHDB", false),
        ("+@all", "FLUSHDB", false),
        ("+@all %R~*", "SYNC", false),
        ("+@all (+psync)", "PSYNC ? -1", true),
        ("+@all +psync", "SYNC", false),
        ("+psync +@admin", "PSYNC ? -1", true),
        ("+psync +@all", "PSYNC ? -1", false),
        ("+@all +group", "GROUP JOIN", true),
        ("+@all +group|force", "GROUP JOIN", false),
        ("+@admin", "CONFIG SET timeout 1", true),
        ("+replicaof|no", "REPLICAOF NO ONE", true),
        ("+@all +replicaof|no", "REPLICAOF 127.0.0.1 1", false),
    ] {
        let answer = dry_run(admin, rules, request);
        let is_right = if is_allowed { answer == "OK" } else { answer.contains("every key") };
        assert!(is_right, "{rules}: {request}: {answer}");
    }
}

#[test]
fn the_commands_that_the_manual_lists_need_every_key_or_a_rule_with_their_name() {
    let server = TestServer::start(&[]);
    let admin = &mut server.connect();
    let manual = include_str!("../../docs/users.md");
    let (_, rows) = manual.split_once("| Every key, or a rule with its name | Why |").unwrap();
    let rows = rows.lines().skip(2).take_while(|line| line.starts_with('|'));
    let listed = rows.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2));
    let mut needing = BTreeSet::new();
    for command in table().all().filter(|command| command.subcommands.is_empty()) {
        let (name, words) = (command.spec.name, command.spec.name.replace('|', " "));
        let missing = command.spec.arity.unsigned_abs() as usize - name.split('|').count();
        let request = words.clone() + &" 0".repeat(missing);
        let answer = dry_run(admin, "~0 &* +@all", &request);
        if answer.contains(&format!("{NEEDS_BOTH}, or the rule +{name}")) {
            for rules in ["~* +@all", &format!("+{name}"), &format!("~0 +@all +{name}")] {
                assert_eq!(dry_run(admin, rules, &request), "OK", "{rules}");
            }
            needing.insert(words.to_uppercase());
        } else {
            let is_whole_database = ["flushall", "flushdb", "swapdb"].contains(&name);
            assert_eq!(answer == "OK", !is_whole_database, "{request}: {answer}");
        }
    }
    assert_eq!(needing, listed.map(String::from).collect());
}

#[test]
fn a_user_with_all_commands_gets_no_copy_of_the_data_and_no_password() {
    let (_server, mut admin, mut app) = start("~own &* +@all");
    admin.run("CONFIG SET masterauth hunter3").assert_ok();
    for line in ["SYNC", "PSYNC ? -1"] {
        app.run(line).assert_error_contains(NEEDS_BOTH);
    }
    app.run("CONFIG GET masterauth").assert_is(r#"["masterauth", "(redacted)"]"#);
    app.run("CONFIG GET requirepass").assert_is(r#"["requirepass", ""]"#);
    app.run("CONFIG GET maxmemory").assert_is(r#"["maxmemory", "0"]"#);
    admin.run("CONFIG GET masterauth").assert_is(r#"["masterauth", "hunter3"]"#);
}

#[test]
fn the_user_that_redis_documents_for_sentinel_can_promote_a_server() {
    let (_server, _admin, mut sentinel) = start(
        "allchannels +multi +slaveof +ping +exec +subscribe +config|rewrite +role +publish +info \
         +client|setname +client|kill +script|kill",
    );
    for line in ["MULTI", "SLAVEOF NO ONE", "CLIENT KILL TYPE pubsub"] {
        sentinel.run(line);
    }
    sentinel.run("EXEC").assert_is("[OK, 0]");
}

#[test]
fn monitor_and_the_slow_log_show_no_name_that_a_command_ignored() {
    let (server, mut admin, mut app) = start("~own* &* +@all");
    admin.run("CONFIG SET slowlog-log-slower-than 0 slowlog-max-len 1000").assert_ok();
    let mut monitor = log_in(&server);
    monitor.run("MONITOR").assert_ok();
    for line in [
        "SORT own STORE secret STORE own2",
        "SORT own BY secret",
        "SORT_RO own BY secret",
        "SORT own BY secret* BY own",
        "GEORADIUS own 0 0 1 m STORE secret STOREDIST own2",
        // These fail.
        "SORT_RO own STORE secret",
        "GEORADIUS_RO own 0 0 1 m STORE secret",
        "ZUNION 1 own secret",
        "XREAD STREAMS own secret 0",
        "BLPOP own secret",
    ] {
        admin.run(line);
        admin.run(&format!(r#"EVAL "redis.pcall(unpack(ARGV))" 0 {line}"#));
    }
    admin.run("UNSUBSCRIBE __keyspace@0__:secret");
    admin.run("PUNSUBSCRIBE __key*__:secret*");
    let shown = ["SORT own BY own2 STORE own3 STORE own4", "SET own text", "INCR own"];
    for line in shown {
        admin.run(line);
        let seen = monitor.read().text().replace('"', "");
        assert!(seen.ends_with(line), "{seen}");
    }
    let log = show(&app.run("SLOWLOG GET -1")).replace(['"', ','], "");
    assert!(shown.iter().all(|line| log.contains(line)) && !log.contains("secret"), "{log}");
    assert!(show(&admin.run("SLOWLOG GET -1")).contains(r#"["ZUNION", "1", "own", "secret"]"#));
}

#[test]
fn a_channel_that_is_named_after_a_key_is_shown_only_with_the_key() {
    let (server, mut admin, mut app) = start("~own &* +@all");
    let channels = |key: &str| {
        [
            format!("__keyspace@0__:{key}"),
            format!("__subkeyspace@12__:{key}"),
            format!("__subkeyspaceitem@0__:{key}\nfield"),
            format!("__subkeyspaceevent@0__:hset|{key}"),
        ]
    };
    let mut open = set_of(["news", "__keyevent@0__:set", "__subkeyevent@0__:hset"]);
    open.extend(channels("own"));
    let mut listener = server.connect();
    for channel in open.iter().chain(&channels("secret")) {
        listener.call(&["SUBSCRIBE", channel]);
    }
    assert_eq!(names(&mut app, "PUBSUB CHANNELS"), open);
    assert_eq!(names(&mut admin, "PUBSUB CHANNELS").len(), open.len() + 4);

    admin.run("ACL SETUSER other on nopass +@all").assert_ok();
    let mut other = server.connect();
    other.run("AUTH other any").assert_ok();
    for channel in ["__keyspace@0__:own", "__keyspace@0__:secret"] {
        other.call(&["SUBSCRIBE", channel]).assert_error_contains("NOPERM");
    }
    let log = show(&app.run("ACL LOG"));
    assert!(log.contains("__:own") && !log.contains("secret"), "{log}");
    assert!(show(&other.run("ACL LOG")).contains("__:secret"));
}

#[test]
fn info_shows_no_key_that_a_script_began_its_error_with() {
    let (_server, mut admin, mut app) = start("~own +@all");
    admin.run(r#"EVAL "return redis.error_reply(KEYS[1] .. ' is empty')" 1 secret7"#);
    admin.run(r#"EVAL "return redis.error_reply('FUNDS too low')" 0"#);
    assert_eq!(admin.info("errorstat_secret7"), "count=1");
    let info = app.run("INFO everything").text();
    assert!(info.contains("errorstat_FUNDS:count=1") && !info.contains("secret"), "{info}");
}
