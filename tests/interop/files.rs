//! Files and payloads that the real servers write are loaded here, and ours there.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use tidelock::resp::Frame;

use crate::peer::{PeerServer, program};
use crate::support::dump::{Order, assert_same, dump};
use crate::support::generator::DATABASES;
use crate::support::replication::*;
use crate::support::{Client, Expect, TestServer, wait_until};

pub const SOURCES: [&str; 4] = ["redis-6.2", "redis-7.2", "redis", "valkey"];

/// Writes that only Redis 8 can repeat.
pub const NEWEST: &[&str] =
    &["XNACK", "XCFGSET", "XIDMPRECORD", "IDMP", "IDMPAUTO", "DIFF", "DIFF1", "ANDOR", "ONE"];

/// Redis 7.2 and later servers refuse each other's encoding of a 16,378-byte value in a stream,
/// and only Redis 8 loads our files and payloads with fields that expire.
pub fn fit_for(peer: &str, source: &mut Client) {
    const PERSIST_ALL: &str = "for db = 0, 2 do redis.call('SELECT', db)
        for _, key in ipairs(redis.call('KEYS', '*')) do
          for _, field in ipairs(redis.pcall('HKEYS', key)) do
            redis.call('HPERSIST', key, 'FIELDS', 1, field)
        end end end";
    if peer != "redis" {
        source.call(&["EVAL", PERSIST_ALL, "0"]).assert_is("nil");
    }
    if peer == "redis-7.2" {
        source.run("DEL stream:long").assert_is("1");
    }
}

/// The data as every version can tell it. Redis 6.2 has no PEXPIRETIME, and XINFO keeps growing.
pub fn plain_data(client: &mut Client) -> Vec<String> {
    dump(DATABASES, Order::Sorted, |args| match args {
        [b"PEXPIRETIME", key] => Frame::Int(client.call(&[b"PTTL", *key]).int().signum()),
        [b"HPEXPIRETIME", ..] => Frame::Null,
        [b"XINFO", _, key, ..] => {
            let mut parts = vec![client.call(&[&b"XRANGE"[..], key, b"-", b"+"])];
            for group in client.call(&[&b"XINFO"[..], b"GROUPS", key]).items().unwrap() {
                let fields = &group.items().unwrap()[..8];
                parts.extend_from_slice(fields);
                parts.push(client.call(&[b"XPENDING", *key, fields[1].as_bytes().unwrap()]));
            }
            Frame::Array(parts)
        }
        [b"ZRANGE", ..] => {
            let mut items = client.call(args).items().unwrap().to_vec();
            for score in items.iter_mut().skip(1).step_by(2) {
                *score = Frame::Int((score.text().parse::<f64>().unwrap() + 0.0).to_bits() as i64);
            }
            Frame::Array(items)
        }
        _ => client.call(args),
    })
}

#[track_caller]
pub fn assert_same_data(ours: &mut Client, theirs: &mut Client, peer: &str) {
    let read = if peer == "redis" { all_data } else { plain_data };
    let expected = read(theirs);
    assert!(!expected.is_empty());
    assert_same(&expected, &read(ours), peer);
}

/// Gives whether the server has functions.
pub fn fill(client: &mut Client, seed: u64) -> bool {
    write_at_random_without(NEWEST, client, seed, 400);
    write_every_encoding(client);
    !matches!(client.call(&["FUNCTION", "LOAD", LIBRARY]), Frame::Error(_))
}

fn copy_folder(from: &Path, to: &Path) {
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            fs::create_dir(&target).unwrap();
            copy_folder(&entry.path(), &target);
        } else {
            fs::copy(entry.path(), target).unwrap();
        }
    }
}

pub fn start_on_copy(peer: &PeerServer) -> Result<TestServer, String> {
    TestServer::try_start(&[], |dir| copy_folder(peer.dir.path(), dir))
}

#[test]
fn a_dump_from_any_version_is_loaded_whole() {
    let plain =
        ["--rdbcompression", "no", "--rdbchecksum", "no", "--maxmemory-policy", "allkeys-lfu"];
    let packed = ["--list-compress-depth", "1", "--maxmemory-policy", "allkeys-lru"];
    for (peer, flags) in SOURCES.into_iter().flat_map(|peer| [(peer, &plain[..]), (peer, &packed)])
    {
        let source = PeerServer::start(peer, flags);
        let mut theirs = source.connect();
        let has_functions = fill(&mut theirs, 1);
        theirs.run("SAVE").assert_ok();
        let server = start_on_copy(&source).unwrap();
        let mut ours = server.connect();
        assert_same_data(&mut ours, &mut theirs, peer);
        ours.run("PEXPIRETIME hash:small").assert_is("4102444800123");
        assert_eq!(ours.run("FCALL answer 0").as_int(), has_functions.then_some(42));
    }
}

#[test]
fn append_only_files_from_any_version_are_loaded_whole() {
    for (peer, preamble) in SOURCES.into_iter().flat_map(|peer| [(peer, "yes"), (peer, "no")]) {
        let flags = ["--appendonly", "yes", "--aof-use-rdb-preamble", preamble];
        let source = PeerServer::start(peer, &flags);
        let mut theirs = source.connect();
        fill(&mut theirs, 2);
        theirs.run("SAVE").assert_ok();
        theirs.run("BGREWRITEAOF");
        wait_for_field(&mut theirs, "aof_rewrite_in_progress", "0");
        write_at_random(&mut theirs, 3, 400);
        theirs.call(&["EVAL", "redis.call('INCR', 'a') redis.call('INCR', 'b') return 1", "0"]);
        // As after a clean stop, the dump is the newest file.
        if preamble == "yes" {
            theirs.run("SAVE").assert_ok();
        }
        wait_for_field(&mut theirs, "aof_buffer_length", "0");
        let server = TestServer::try_start(&[], |dir| {
            copy_folder(source.dir.path(), dir);
            let saved =
                fs::metadata(source.dir.path().join("dump.rdb")).unwrap().modified().unwrap();
            let time = if preamble == "yes" { std::time::SystemTime::now() } else { saved };
            fs::File::open(dir.join("dump.rdb")).unwrap().set_modified(time).unwrap();
        });
        // Redis does not log everything, so the judge is what it makes of the same files.
        let restarted = PeerServer::start_in(source.crash(), peer, &flags);
        assert_same_data(&mut server.as_ref().unwrap().connect(), &mut restarted.connect(), peer);
    }
}

#[test]
fn the_real_servers_load_what_redis_cli_fetches_from_us() {
    let server = TestServer::start(&[]);
    let mut ours = server.connect();
    fill(&mut ours, 4);
    ours.call(&["SCRIPT", "LOAD", "return 1"]);
    for (peer, option) in [
        ("redis", "--rdb"),
        ("valkey", "--rdb"),
        ("redis-7.2", "--rdb"),
        ("redis", "--functions-rdb"),
    ] {
        fit_for(peer, &mut ours);
        let dir = TempDir::new().unwrap();
        let mut fetch = Command::new(program(peer, "redis-cli"));
        fetch
            .args(["-p", &server.address.port().to_string(), option])
            .arg(dir.path().join("dump.rdb"));
        let fetched = fetch.output().unwrap();
        assert!(fetched.status.success(), "{fetched:?}");
        let target = PeerServer::start_in(dir, peer, &["--sanitize-dump-payload", "yes"]);
        let mut theirs = target.connect();
        theirs.run("FCALL answer 0").assert_is("42");
        match option {
            "--rdb" => assert_same_data(&mut ours, &mut theirs, peer),
            _ => theirs.run("DBSIZE").assert_is("0"),
        }
    }
    wait_until("the links have ended", || ours.info("connected_slaves") == "0");
    assert_eq!(ours.info("repl_backlog_active"), "0");
}

#[test]
fn payloads_go_both_ways() {
    let copy = |from: &mut Client, to: &mut Client| {
        for key in from.run("KEYS *").items().unwrap().iter().map(|key| key.as_bytes().unwrap()) {
            let (payload, life) =
                (from.call(&[b"DUMP", key]), from.call(&[b"PTTL", key]).int().max(0));
            let (payload, life) = (payload.as_bytes().unwrap(), life.to_string());
            to.call(&[b"RESTORE", key, life.as_bytes(), payload, b"REPLACE"]).assert_ok();
        }
        if let Frame::Bulk(payload) = from.run("FUNCTION DUMP") {
            to.call(&[&b"FUNCTION"[..], b"RESTORE", &payload, b"FLUSH"]).assert_ok();
            to.run("FCALL answer 0").assert_is("42");
        }
    };
    for peer in SOURCES {
        let (source, server) = (PeerServer::start(peer, &[]), TestServer::start(&[]));
        let (mut theirs, mut ours) = (source.connect(), server.connect());
        fill(&mut theirs, 5);
        ["SELECT 1", "FLUSHDB", "SELECT 2", "FLUSHDB", "SELECT 0"]
            .iter()
            .for_each(|line| theirs.run(line).assert_ok());
        let expected = plain_data(&mut theirs);
        copy(&mut theirs, &mut ours);
        assert_same(&expected, &plain_data(&mut ours), peer);
        if peer != "redis-6.2" {
            fit_for(peer, &mut ours);
            copy(&mut ours, &mut theirs);
            assert_same(&expected, &plain_data(&mut theirs), peer);
        }
    }
}
