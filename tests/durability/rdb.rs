//! The RDB codec, DUMP and RESTORE, and folders that hold Redis's files.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::support::dump::assert_same;
use crate::support::replication::{LIBRARY, all_data, write_every_encoding};
use crate::support::{Expect, TestServer};
use tidelock::durability::rdb::payload::{self, Payload};
use tidelock::durability::rdb::{self, Checksum, Preamble};
use tidelock::resp::{words, write_request};
use tidelock::store::{Kind, Piece, Text, Tx};

/// Values in the encodings that tidelock does not write, and what each of them holds.
const PACKED: &[(&[u8], &str, &str)] = &[
    (b"\x00\xc3\x05\x0a\x00a\xe0\x00\x00", "GET k", r#""aaaaaaaaaa""#),
    (b"\x0a\x10\x10\0\0\0\x0d\0\0\0\x02\0\x00\x01a\x03\xf8\xff", "LRANGE k 0 -1", r#"["a", "7"]"#),
    (
        b"\x0e\x01\x0f\x0f\0\0\0\x0a\0\0\0\x01\0\x00\xc0\x00\x80\xff",
        "LRANGE k 0 -1",
        r#"["-32768"]"#,
    ),
    (
        b"\x12\x02\x01\x01p\x02\x0a\x0a\0\0\0\x01\0\xdf\xff\x02\xff",
        "LRANGE k 0 -1",
        r#"["p", "-1"]"#,
    ),
    (b"\x0b\x0c\x02\0\0\0\x02\0\0\0\xff\xff\x05\0", "SMEMBERS k", r#"["-1", "5"]"#),
    (b"\x14\x0a\x0a\0\0\0\x01\0\x81a\x02\xff", "SMEMBERS k", r#"["a"]"#),
    (b"\x0d\x10\x10\0\0\0\x0d\0\0\0\x02\0\x00\x01a\x03\xf8\xff", "HGETALL k", r#"["a", "7"]"#),
    (b"\x10\x0c\x0c\0\0\0\x02\0\x81a\x02\x07\x01\xff", "HGETALL k", r#"["a", "7"]"#),
    (
        b"\x19\0\0\0\0\0\0\0\0\x0e\x0e\0\0\0\x03\0\x81a\x02\x07\x01\0\x01\xff",
        "HGETALL k",
        r#"["a", "7"]"#,
    ),
    (b"\x03\x02\x01a\x031.5\x01b\xfe", "ZRANGE k 0 -1 WITHSCORES", r#"["a", "1.5", "b", "inf"]"#),
    (b"\x0c\x10\x10\0\0\0\x0d\0\0\0\x02\0\x00\x01a\x03\xf8\xff", "ZSCORE k a", r#""7""#),
    (b"\x11\x0f\x0f\0\0\0\x02\0\x81a\x02\x830.5\x04\xff", "ZSCORE k a", r#""0.5""#),
    // Zipmaps: with unused bytes after a value, and with no count.
    (b"\x09\x0f\x02\x01a\x01\x00b\x01c\x02\x02dexx\xff", "HGETALL k", r#"["a", "b", "c", "de"]"#),
    (b"\x09\x07\xfe\x01a\x01\x00b\xff", "HGETALL k", r#"["a", "b"]"#),
    // The encodings for fields that expire, where none does.
    (b"\x16\x01\x00\x01a\x01b", "HGETALL k", r#"["a", "b"]"#),
    (b"\x17\x0f\x0f\0\0\0\x03\0\x81a\x02\x81b\x02\0\x01\xff", "HGETALL k", r#"["a", "b"]"#),
    (b"\x18\0\0\0\0\0\0\0\0\x01\x00\x01a\x01b", "HGETALL k", r#"["a", "b"]"#),
    // The same with a field that does.
    (b"\x16\x01\x81\0\0\x08\0\0\0\0\0\x01a\x01b", "HPEXPIRETIME k FIELDS 1 a", "[8796093022208]"),
    (b"\x18\0\0\0\0\0\x08\0\0\x01\x03\x01a\x01b", "HPEXPIRETIME k FIELDS 1 a", "[8796093022210]"),
    (
        b"\x17\x17\x17\0\0\0\x03\0\x81a\x02\x81b\x02\xf4\0\0\0\0\0\x08\0\0\x09\xff",
        "HPEXPIRETIME k FIELDS 1 a",
        "[8796093022208]",
    ),
    // Scores that no command would take.
    (b"\x03\x02\x01a\x05 1.5x\x01b\x06-1e999", "ZMSCORE k a b", r#"["1.5", "-inf"]"#),
    // A list with an empty node, a length with stray bits, and an empty compressed string.
    (b"\x12\x02\x02\x07\x07\0\0\0\0\0\xff\x01\x01p", "LRANGE k 0 -1", r#"["p"]"#),
    (b"\x0a\x12\x12\0\0\0\x0a\0\0\0\x01\0\x00\x81\0\0\0\x01a\xff", "LRANGE k 0 -1", r#"["a"]"#),
    (b"\x00\xc3\x00\x00", "GET k", r#""""#),
];

fn sealed(body: &[u8]) -> Vec<u8> {
    let summed = [body, &[11, 0]].concat();
    let checksum = crc::Crc::<u64>::new(&crc::CRC_64_REDIS).checksum(&summed);
    [&summed[..], &checksum.to_le_bytes()].concat()
}

/// A file as Redis writes it, with one function library.
fn file_of(records: &[u8]) -> Vec<u8> {
    let library = payload::of_functions([LIBRARY]);
    let mut file = [b"REDIS0011", &library[..library.len() - 10], records].concat();
    let mut checksum = Checksum::default();
    checksum.update(&file);
    file.extend(checksum.trailer());
    file
}

fn commands(lines: &[&str]) -> Vec<u8> {
    let mut bytes = Vec::new();
    lines
        .iter()
        .for_each(|line| write_request(&mut bytes, &words::split(line.as_bytes()).unwrap()));
    bytes
}

/// Starts on a folder with these files, each newer than the one before, and sees that they stay.
fn start_on(files: &[(&str, &[u8])]) -> Result<TestServer, String> {
    let mut folder = None;
    let server = TestServer::try_start(&[], |dir: &Path| {
        for (age, (name, bytes)) in files.iter().rev().enumerate() {
            let path = dir.join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, bytes).unwrap();
            let time = SystemTime::now() - Duration::from_secs(age as u64);
            fs::File::open(path).unwrap().set_modified(time).unwrap();
        }
        folder = Some(dir.to_owned());
    })?;
    server.connect().run("SAVE").assert_ok();
    for (name, bytes) in files {
        assert!(fs::read(folder.as_ref().unwrap().join(name)).unwrap() == *bytes, "{name} changed");
    }
    Ok(server)
}

#[track_caller]
fn assert_refused(files: &[(&str, &[u8])], parts: &[&str]) {
    let log = start_on(files).err().expect("the server refuses to start");
    parts.iter().for_each(|part| assert!(log.contains(part), "no {part:?} in: {log}"));
}

#[test]
fn restore_rebuilds_what_dump_gave_for_every_type() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    write_every_encoding(&mut client);
    let before = all_data(&mut client);
    for key in client.run("KEYS *").items().unwrap().iter().map(|key| key.as_bytes().unwrap()) {
        let (payload, expiry) = (client.call(&[b"DUMP", key]), client.call(&[b"PEXPIRETIME", key]));
        let time = expiry.int().max(0).to_string();
        client.call(&[b"DEL", key]).assert_is("1");
        let restore = [b"RESTORE", key, time.as_bytes(), payload.as_bytes().unwrap(), b"ABSTTL"];
        client.call(&restore).assert_ok();
        client.call(&restore).assert_error_contains("BUSYKEY");
    }
    assert_same(&before, &all_data(&mut client), "after RESTORE");
    client.run("DUMP missing").assert_is("nil");
}

#[test]
fn restore_reads_the_packed_encodings() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    for (body, read, expected) in PACKED {
        client.call(&[b"RESTORE", &b"k"[..], b"0", &sealed(body), b"REPLACE"]).assert_ok();
        client.run(read).assert_is(expected);
    }
}

#[test]
fn a_bad_payload_gets_an_error_and_leaves_the_key_alone() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    client.run("SET k old").assert_ok();
    let mut restore =
        |payload: &[u8]| client.call(&[b"RESTORE", &b"k"[..], b"0", payload, b"REPLACE"]);
    let mut flipped = sealed(b"\x00\x01v");
    flipped[2] ^= 1;
    for payload in [&b""[..], b"short", &flipped] {
        restore(payload).assert_error_contains("version or checksum are wrong");
    }
    for body in [
        &b"\x01\x00"[..],                                          // an empty list
        b"\x02\x02\x011\xc0\x01", // 1 twice, as text and as an integer
        b"\x04\x02\x01a\x01b\x01a\x01c", // a field twice
        b"\x05\x01\x01a\0\0\0\0\0\0\xf8\x7f", // NaN
        b"\x10\x0a\x0a\0\0\0\x01\0\x81a\x02\xff", // a field with no value
        b"\x01\x81\xff\xff\xff\xff\xff\xff\xff\xff\x01a", // 2^64 - 1 elements
        b"\x00\x81\x7f\xff\xff\xff\xff\xff\xff\xffa", // a string of 2^63 - 1 bytes
        b"\x00\xc3\x02\x80\x10\0\0\0\x00a", // two bytes that unpack to 256 MiB
        b"\x09\x07\x02\x01a\x01\x00b\xff", // a zipmap that is one field short
        b"\x17\x0f\x0f\0\0\0\x03\0\x81a\x02\x81b\x02\x80\x01\xff", // an empty expiry time
        b"\x18\xff\xff\xff\xff\xff\xff\xff\x7f\x01\x02\x01a\x01b", // a time past 2^63
        b"\x63",
    ] {
        restore(&sealed(body)).assert_is("-ERR Bad data format");
    }
    client.run("GET k").assert_is(r#""old""#);
}

#[test]
fn restore_takes_the_odd_payloads_that_redis_takes() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    let no_checksum = |body: &[u8], version| [body, &[version], &[0; 9]].concat();
    for payload in [
        no_checksum(b"\x00\x01v", 11),
        no_checksum(b"\x00\x01v", 0),
        sealed(b"\x00\x01vmore"),
        sealed(b"\xf3\x00\x00\x01v"),
    ] {
        client.call(&[b"RESTORE", &b"k"[..], b"0", &payload]).assert_ok();
        client.run("GETDEL k").assert_is(r#""v""#);
    }
    client.call(&[&b"FUNCTION"[..], b"RESTORE", &no_checksum(b"", 11)]).assert_ok();
}

#[test]
fn a_file_loads_without_its_empty_collections() {
    let plain = [1, 2, 3, 4, 5, 14, 18, 22].map(|encoding| vec![encoding, 1, encoding, 0]);
    let ziplists =
        [10, 12, 13].map(|it| [&[it, 1, it][..], b"\x0b\x0b\0\0\0\x0a\0\0\0\0\0\xff"].concat());
    let listpacks =
        [16, 17, 20, 23].map(|it| [&[it, 1, it][..], b"\x07\x07\0\0\0\0\0\xff"].concat());
    // Each has an expiry time, which must not pass to the next key.
    let empty = [&plain[..], &ziplists, &listpacks].concat();
    let empty = empty.iter().flat_map(|key| [b"\xfd\xff\xff\xff\x7f", &key[..]].concat());
    let file = file_of(&[Vec::from_iter(empty), b"\x00\x01k\x01v".into()].concat());
    let server = start_on(&[("dump.rdb", &file)]).unwrap();
    assert_eq!(all_data(&mut server.connect()), [r#"db0 "k" string expires -1: "v""#]);
    assert!(server.log().contains("Left out 15 keys"));
}

#[test]
fn restore_with_a_time_that_has_passed_deletes_the_key() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    let (key, payload) = (&b"k"[..], sealed(b"\x00\x01v"));
    client.call(&[b"RESTORE", key, b"3600000", &payload]).assert_ok();
    client.run("GET k").assert_is(r#""v""#);
    client.call(&[b"RESTORE", key, b"1", &payload, b"ABSTTL", b"REPLACE"]).assert_ok();
    client.run("DBSIZE").assert_is("0");
}

#[test]
fn function_restore_stores_all_libraries_or_none() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    let other = "#!lua name=other\nredis.register_function('one', function() return 1 end)";
    client.call(&["FUNCTION", "LOAD", LIBRARY]);
    let dumped = client.run("FUNCTION DUMP");
    let mut restore = |payload: &[u8], policy: &str| {
        let reply = client.call(&[b"FUNCTION", &b"RESTORE"[..], payload, policy.as_bytes()]);
        let has = |name| client.call(&["FCALL", name, "0"]).as_int().is_some();
        (crate::support::show(&reply), ["answer", "one"].map(has))
    };
    let both = payload::of_functions([other, LIBRARY]);
    assert_eq!(
        restore(&both, "APPEND"),
        ("-ERR Library 'shop' already exists".into(), [true, false])
    );
    assert_eq!(
        restore(&payload::of_functions([other, "#!lua name=x\n("]), "FLUSH").1,
        [true, false]
    );
    assert_eq!(restore(&both, "REPLACE"), ("OK".into(), [true, true]));
    assert_eq!(restore(dumped.as_bytes().unwrap(), "FLUSH"), ("OK".into(), [true, false]));
}

fn mutate(rng: &mut fastrand::Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..bytes.len());
        match rng.u32(..6) {
            0 if bytes.len() > 1 => drop(bytes.remove(at)),
            1 => bytes.insert(at, rng.u8(..)),
            2 => bytes[at] = rng.choice([0, 1, 0x7f, 0x80, 0x81, 0xc3, 0xf0, 0xfe, 0xff]).unwrap(),
            3 => bytes[at] = bytes[rng.usize(..bytes.len())],
            _ => bytes[at] ^= 1 << rng.u32(..8),
        }
    }
    bytes
}

/// The bodies of payloads of every type, in every encoding.
fn sample_bodies() -> Vec<Vec<u8>> {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    let lines =
        ["RPUSH l a 1", "SADD s a b 1", "HSET h a 1 b 2", "ZADD z 1 a inf b", "XADD x 1-1 a 1"];
    let more = ["XADD x 2-1 b 2", "XGROUP CREATE x g 0", "XREADGROUP GROUP g c STREAMS x >"];
    lines.iter().chain(&more).for_each(|line| drop(client.run(line)));
    let written = ["l", "s", "h", "z", "x"].map(|key| {
        let payload = client.call(&["DUMP", key]).as_bytes().unwrap().to_vec();
        payload[..payload.len() - 10].to_vec()
    });
    PACKED.iter().map(|(body, ..)| body.to_vec()).chain(written).collect()
}

#[test]
fn a_mutated_value_is_refused_or_is_one_that_can_be_saved_and_loaded() {
    let (bodies, mut rng, mut accepted) = (sample_bodies(), fastrand::Rng::with_seed(1), 0);
    let read = |payload: &[u8]| Payload::open(payload).unwrap().value(1 << 20);
    for _ in 0..30_000 {
        let body = rng.choice(&bodies).unwrap();
        let body = mutate(&mut rng, body);
        let Ok(value) = read(&sealed(&body)) else { continue };
        let (value, shown) = (value.as_ref(), body.escape_ascii());
        assert!(value.item_count() > 0 || value.kind() == Kind::Stream, "{shown}");
        let again =
            read(&payload::of_value(value)).unwrap_or_else(|error| panic!("{error}: {shown}"));
        assert_eq!(again.as_ref().item_count(), value.item_count(), "{shown}");
        accepted += 1;
    }
    assert!(accepted > 1000);
}

#[test]
fn a_damaged_file_is_refused_with_an_offset() {
    let mut records = b"\xfe\x01\xfb\x05\x01\xfc\x01\0\0\0\0\0\0\0\xf8\x07\xf9\x07".to_vec();
    for (name, body) in (b'A'..).zip(sample_bodies()) {
        records.extend([&[body[0], 1, name], &body[1..]].concat());
    }
    let (file, mut rng) = (file_of(&records), fastrand::Rng::with_seed(2));
    let load = |file: &[u8]| rdb::load(file, &mut Tx::new(2, 0));
    assert_eq!(load(&file).unwrap().keys, PACKED.len() as u64 + 5);
    for len in 0..file.len() {
        assert_eq!(load(&file[..len]).unwrap_err().offset, len as u64);
    }
    for _ in 0..3000 {
        let damaged = mutate(&mut rng, &file);
        match load(&damaged) {
            Err(error) => assert!(error.offset <= damaged.len() as u64),
            // A version from before checksums has none to go by.
            Ok(loaded) => assert!(damaged.starts_with(&file) || !loaded.has_checksum),
        }
    }
}

#[test]
fn a_file_keeps_databases_scripts_and_the_times_of_expired_keys() {
    let (mut saved, mut file) = (Tx::new(3, 0), Vec::new());
    saved.load_string(2, b"gone", Text::Int(-70_000), Some(5));
    saved.load_string(0, b"kept", Text::Bytes(&[7; 200_000]), None);
    let mut preamble = Preamble::start(&mut file, rdb::Version::Eleven);
    preamble.script(b"return 1");
    preamble.aux("repl-stream-db", b"2");
    let (encode, mut checksum) = (rdb::entry_encoder(rdb::Version::Eleven), Checksum::default());
    for db in [2, 0] {
        encode(&mut file, Piece::Database(db));
        saved.dbs()[db].iter().for_each(|entry| encode(&mut file, Piece::Entry(entry, None)));
    }
    checksum.update(&file);
    file.extend(checksum.trailer());
    let mut tx = Tx::new(3, 0);
    let loaded = rdb::load(&file[..], &mut tx).unwrap();
    assert_eq!((loaded.aux_int("repl-stream-db"), loaded.len), (Some(2), file.len() as u64));
    assert_eq!(loaded.scripts, [b"return 1"]);
    let gone = tx.peek_in(2, b"gone").unwrap();
    assert_eq!((gone.text().unwrap().as_int(), gone.expiry()), (Some(-70_000), Some(5)));
    assert_eq!(*tx.peek_in(0, b"kept").unwrap().text().unwrap().bytes(), [7; 200_000]);
}

#[test]
fn a_dump_is_loaded_once_and_stays_untouched() {
    let module_state = b"\xf7\x81\0\0\0\0\0\0\0\x01\x02\x02\x05\x01x\x00";
    let file = file_of(&[&module_state[..], b"\x00\x01k\x01v"].concat());
    let server = start_on(&[("dump.rdb", &file)]).unwrap();
    server.connect().run("APPEND k more").assert_is("5");
    let server = server.crash_and_restart();
    server.connect().run("GET k").assert_is(r#""vmore""#);
    server.connect().run("FCALL answer 0").assert_is("42");
}

#[test]
fn what_cannot_be_held_stops_the_start_by_its_key() {
    for (record, reason) in [
        (&b"\x07\x04cart\x81\x45\xe2\x52\x38\xdf\x91\x2c\x03"[..], "module type ReJSON-RL"),
        (b"\xfe\x20\x00\x04cart\x01v", "database 32"),
    ] {
        assert_refused(&[("dump.rdb", &file_of(record))], &["dump.rdb", "key \"cart\"", reason]);
    }
    assert_refused(&[("dump.rdb", b"REDIS0099")], &["version 99"]);
    assert_refused(&[("dump.rdb", b"")], &["dump.rdb", "ends too soon"]);
}

#[test]
fn append_only_files_win_over_an_older_dump() {
    let manifest = "\u{feff}# note\r\nfile old seq 1 type h\r\nfile \"the base\" seq 2 type b\r\n\r\n\
        file one seq 1 type i startoffset 7\r\nfile two seq 2 type i\r\n";
    let one = commands(&["SELECT 1", "MULTI", "INCR a", "SELECT 2", "INCR a", "EXEC", "INCR a"]);
    let two = [&b"#TS:1\r\n"[..], &commands(&["APPEND k 2", "MULTI", "DEL k"]), b"*1\r\n$4\r\nEX"]
        .concat();
    let server = start_on(&[
        ("dump.rdb", &file_of(b"\x00\x01k\x05stale")),
        ("appendonlydir/appendonly.aof.manifest", manifest.as_bytes()),
        ("appendonlydir/the base", &file_of(b"\x00\x01k\x011")),
        ("appendonlydir/one", &one),
        ("appendonlydir/two", &two),
    ]);
    let server = server.unwrap();
    assert!(server.log().contains("unfinished write"));
    assert_eq!(
        all_data(&mut server.crash_and_restart().connect()),
        [
            r#"db0 "k" string expires -1: "12""#,
            r#"db1 "a" string expires -1: "1""#,
            r#"db2 "a" string expires -1: "2""#,
        ]
    );
}

#[test]
fn a_newer_dump_must_agree_with_the_append_only_file() {
    let log = [file_of(b"\x00\x01k\x011"), commands(&["INCR k"])].concat();
    let server = start_on(&[("appendonly.aof", &log), ("dump.rdb", &file_of(b"\x00\x01k\x012"))]);
    server.unwrap().connect().run("GET k").assert_is(r#""2""#);
    let later = file_of(b"\x00\x01k\x013");
    assert_refused(&[("appendonly.aof", &log), ("dump.rdb", &later)], &["dump.rdb", "newer than"]);
}

#[test]
fn append_only_files_that_cannot_be_replayed_whole_are_refused() {
    let (set, name) = (commands(&["SET k v"]), "appendonly.aof");
    let unknown = commands(&["SET k v", "ARSET visitors 0 a"]);
    assert_refused(&[(name, &unknown)], &["at byte 27", "ARSET visitors", "BGREWRITEAOF"]);
    assert_refused(&[(name, &[&set[..], b"\0\0", &set].concat())], &["at byte 27", "damaged"]);
    let swallowing = [&b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$999\r\nv\r\n"[..], &set].concat();
    assert_refused(&[(name, &swallowing)], &["at byte 0", "cut short"]);
    let manifest = "appendonlydir/appendonly.aof.manifest";
    assert_refused(&[(manifest, b"file lost seq 1 type i\n")], &["appendonlydir/lost"]);
    assert_refused(&[(manifest, b"file ../up seq 1 type i\n")], &["line 1"]);
}

#[test]
fn data_under_other_names_is_refused_with_the_flags_that_load_it() {
    let file = file_of(b"");
    assert_refused(&[("dump-6380.rdb", &file)], &["--dbfilename dump-6380.rdb"]);
    assert_refused(&[("dump.rdb", &file), ("shop.aof", b"")], &["--appendfilename shop.aof"]);
    assert_refused(&[("aof/a.aof.manifest", b"")], &["--appenddirname aof --appendfilename a.aof"]);
    assert_refused(&[("appendonlydir/appendonly.aof.1.incr.aof", b"")], &["manifest"]);
}
