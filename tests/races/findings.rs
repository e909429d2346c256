//! What `tidelock races` must find, and how it says so.

use serde_json::json;

use crate::history::{analyse, analyse_log, assert_finds, log_of, repeated};
use crate::tool::Folder;

const LOST: &str = "a GET seat:1; b GET seat:1; b SET seat:1 ann; a SET seat:1 bob";

#[test]
fn a_finding_has_its_commands_clients_example_and_remedy() {
    let said = analyse(&format!("a CLIENT SETNAME web; b HELLO 3 SETNAME worker; {LOST}"));
    let finding = &said.json()["findings"][0];
    assert_eq!(said.findings(), ["lost_update seat:* 1"]);
    assert_eq!(finding["commands"], json!(["GET", "SET"]));
    assert_eq!(finding["clients"], json!(["web", "worker"]));
    assert_eq!(finding["recipe"], "reserve_seat");
    assert_eq!(finding["example"].as_array().unwrap().len(), 3);
    said.assert(
        1,
        &["0.000 GET seat:1 0.200 SET seat:1 0.300 SET seat:1 <- overwrites", "cannot see"],
    );
}

#[test]
fn values_fields_and_members_are_never_printed() {
    let said = analyse(
        "a AUTH SECRET; a HGET h SECRET; b HSET h SECRET SECRET1; a HSET h SECRET SECRET2;
         a SISMEMBER s SECRET; a SADD s SECRET; a WATCH w; a ZSCORE z SECRET; a MULTI;
         a EVAL SECRET 0 SECRET; lua SET w SECRET; a EXEC; a JSON.SET j SECRET",
    );
    assert_eq!(said.findings(), ["lost_update h 1", "unwatched_read z 1", "unprotected s 1"]);
    said.assert(1, &["1 command that tidelock does not know (JSON.SET)"]);
    assert!(!said.stdout.contains("SECRET") && !said.stderr.contains("SECRET"));
}

#[test]
fn lost_updates_are_found_in_each_form() {
    for history in [
        "a GET k; b GET k; b SET k 11; a SET k 11",
        "a GET k; b INCR k; a SET k 11",
        "c SET k x; a GET k; b GET k; b SET k xy; a SET k xy",
        "c SET k 1 EX 60; a GET k; b GET k; b SET k 2 EX 60; a SETEX k 60 2",
        "c SET k x EX 60; a GET k; b GET k; b SET k xy EX 60; a SET k xz EX 60",
        "a MGET j k; b SET k 5; a MULTI; a SET k 6; a EXEC",
        "a GET k; b SET k 5; a WATCH k; a MULTI; a SET k 6; a EXEC",
        "a WATCH k; a GET k; b SET k 5; a SET k 6",
        "a GET k; b EVALSHA f00 1 k; lua INCR k; a SET k 6",
        "a EXISTS k; b EXISTS k; b SET k ann; a SET k bob",
        "a HGETALL k; b HINCRBY k n 1; a HSET k other 1 n 2",
        "a HGETEX k EX 60 FIELDS 1 n; b HINCRBY k n 1; a HSETEX k FIELDS 1 n 2 KEEPTTL",
        "a HGET k n; b HSETEX k KEEPTTL FIELDS 2 m 1 n 5; a HSET k n 2",
        "a ZSCORE k m; b ZADD k 5 m; a ZADD k 4 m",
        "a GEOPOS k m; b GEOADD k 1 2 m; a GEOADD k 3 4 m",
        "c PFADD k x; a PFCOUNT k; b PFADD k m; a DEL k",
        "c RPUSH k 1; a LRANGE k 0 -1; b RPUSH k 2; a DEL k",
        "a SET k a NX PX 50; a GET k; wait 60; b SET k b NX PX 50; a DEL k",
        "a SET m a NX PX 50; a GET k; wait 60; b SET m b NX PX 50; b GET k; b SET k 1; a SET k 2",
        "a GET k; wait 3000; b SET k 1; wait 3000; a SET k 2",
    ] {
        assert_eq!(analyse(history).findings(), ["lost_update k 1"], "{history}");
    }
    let rounds = repeated(20, "a SET n 0; a GET n; b GET n; b SET n 1; a SET n 1");
    assert_finds(&rounds, &["lost_update n 20"]);
}

#[test]
fn lost_updates_are_found_when_a_pool_often_parts_a_write_from_its_read() {
    let round = "a GET k; b GET k; b SET k x#; a SET k y#; c GET k; d SET k z#";
    assert_finds(&repeated(20, round), &["lost_update k 20"]);
}

#[test]
fn a_read_that_a_transaction_left_unwatched_is_found() {
    let hold = "a WATCH seat:#; a GET seat:#; a GET held:7; a MULTI; a SET seat:# x; a INCR held:7; a EXEC";
    assert_finds(&repeated(3, hold), &["unwatched_read held:* 3"]);
    assert_finds(
        "a WATCH j; a GET k; a WATCH k; a MULTI; a SET j 1; a EXEC",
        &["unwatched_read k 1"],
    );
    analyse("a WATCH j; a GET k; b INCR k; a MULTI; a SET j 1; a EXEC")
        .assert(1, &["commits, though the unwatched key has changed"]);
}

#[test]
fn a_read_and_then_a_write_is_a_warning() {
    assert_finds("a GET k; a SET k 1", &["unprotected k 1"]);
    assert_finds("a SET lock:1 t NX PX 500; a GET lock:1; a DEL lock:1", &["unprotected lock:* 1"]);
    assert_finds(&repeated(9, "a SET done:# 1 NX; a GET k; a SET k #"), &["unprotected k 9"]);
    let said = analyse("a GET stock; b GET stock; b DECR stock; a DECR stock");
    assert_eq!(said.findings(), ["unprotected stock 2"]);
    said.assert(0, &["Another client wrote it in between 1 time"]);
}

#[test]
fn a_watch_loop_is_shown_with_its_share_of_aborts() {
    let commit = "WATCH k; _ GET k; _ MULTI; _ SET k #; _ EXEC";
    let (by_a, by_b) = (commit.replace('_', "a"), commit.replace('_', "b"));
    let said =
        analyse(&repeated(4, &format!("a WATCH k; a GET k; b {by_b}; a MULTI; a EXEC; a {by_a}")));
    assert_eq!(said.findings(), ["contended k 4"]);
    assert_eq!(said.json()["findings"][0]["attempts"], 12);
    said.assert(0, &["33% of 12 transactions aborted"]);
}

#[test]
fn keys_that_differ_in_a_plain_word_are_grouped() {
    let names =
        ('a'..='z').map(|letter| LOST.replace("seat:1", &format!("user:name{letter}:cart")));
    assert_finds(&Vec::from_iter(names).join(";"), &["lost_update user:*:cart 26"]);
}

#[test]
fn findings_can_be_left_out_by_pattern() {
    let log = log_of(&format!("{LOST}; {}", LOST.replace("seat", "rq:job")));
    analyse_log(&log, &["--ignore", "seat:*"]).assert(0, &["Left out: 2 findings"]);
    assert_eq!(analyse_log(&log, &["--queue-keys"]).findings().len(), 2);
}

#[test]
fn a_log_works_as_people_save_it() {
    let log = log_of(&LOST.to_lowercase());
    let from_socket = log.replace("\n1", "\r\n\r\n+1");
    for log in [format!("\u{feff}{log}"), from_socket, format!("{log}Error: Server closed\n17000")]
    {
        assert_eq!(analyse_log(&log, &[]).findings(), ["lost_update seat:* 1"]);
    }
    analyse_log("", &[]).assert(0, &["There was no traffic"]);
    analyse_log("hello\n", &[]).assert(2, &["monitor.log has no line of MONITOR's"]);
}

#[test]
fn bad_arguments_are_named_and_show_no_password() {
    let folder = Folder::new();
    folder.write("log", log_of(LOST));
    folder.run(&["races"]).assert(2, &["--url"]);
    folder.run(&["races", "--log", "missing"]).assert(2, &["cannot read missing"]);
    folder.run(&["races", "--log", "log", "--json", "log"]).assert(2, &["write over the log"]);
    folder.run(&["races", "--log", "log", "--json", "no/out"]).assert(2, &["cannot write no/out"]);
    for args in [&["races", "redis://:SECRET@host"][..], &["races", "--url", "http://:SECRET@host"]]
    {
        assert!(!folder.run(args).assert(2, &[]).stderr.contains("SECRET"));
    }
    folder.run(&["races", "--log", "log", "--json", "out"]).assert(1, &["lost_update on seat:*"]);
    assert!(folder.read("out").contains("\"kind\": \"lost_update\""));
}

#[test]
fn no_history_makes_it_fail() {
    let mut random = fastrand::Rng::with_seed(3);
    let names = Vec::from_iter(tidelock::executor::table::table().all().map(|row| row.spec.name));
    let words =
        ["k", "lock", "0", "1", "2", "-1", "NX", "EX", "PXAT", "9223372036854775807", "\\xff"];
    let entry = |_| {
        let (client, name) = (random.choice(["a", "b", "lua", "unix"]), random.choice(&names));
        let count = random.usize(..7);
        let args: String =
            (0..count).map(|_| format!(" {}", random.choice(words).unwrap())).collect();
        format!("{} {}{args};", client.unwrap(), name.unwrap().replace('|', " "))
    };
    let said = analyse(&(0..30_000).map(entry).collect::<String>());
    assert_eq!(said.json()["commands"], 30_000);
}

#[test]
fn the_expiry_time_of_a_field_is_no_change_to_any_value() {
    for other in
        ["HEXPIRE k 60 FIELDS 1 n", "HGETEX k PERSIST FIELDS 1 n", "HSETEX k EX 9 FIELDS 1 m n"]
    {
        assert_finds(
            &format!("c HSET k n 1; a HGET k n; b {other}; a HSET k n 2"),
            &["unprotected k 1"],
        );
    }
}
