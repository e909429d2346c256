//! What the recorded cases cannot show of streams: waiting, time, rollback and damaged payloads.

use std::time::Duration;

use crate::support::{Client, ClockedServer, Expect, TestServer, show, wait_until};
use tidelock::durability::rdb::{self, Checksum, Preamble};
use tidelock::resp::Frame;
use tidelock::store::stream::Stream;
use tidelock::store::{Piece, Tx, ValueRef};

/// Sends a command on a new connection, and gives that once the command waits.
fn waiting(server: &TestServer, line: &str) -> Client {
    let (mut observer, mut client) = (server.connect(), server.connect());
    let before = observer.info("blocked_clients");
    client.send(&line.split(' ').collect::<Vec<_>>());
    wait_until("the client waits", || observer.info("blocked_clients") != before);
    client
}

/// Makes `s` a stream with every kind of state.
fn fill(client: &mut Client) {
    for line in [
        "XADD s 1 f v n 12345",
        "XADD s 2 f w n -7",
        "XADD s 3 other x",
        "XADD s 4 f y n 0",
        "XDEL s 2",
        "XCFGSET s IDMP-DURATION 3600",
        "XADD s IDMP shop order-1 * f z n 1",
        "XGROUP CREATE s g 0",
        "XREADGROUP GROUP g ann COUNT 3 STREAMS s >",
        "XNACK s g FAIL IDS 2 4 1",
    ] {
        assert!(!matches!(client.run(line), Frame::Error(_)), "{line}");
    }
}

fn state(client: &mut Client, key: &str) -> String {
    show(&client.call(&["XINFO", "STREAM", key, "FULL", "COUNT", "0"]))
}

#[test]
fn every_waiting_reader_gets_what_comes_after_it_began_to_wait() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    client.run("XADD s 1 f old");
    let readers = [(); 2].map(|()| waiting(&server, "XREAD BLOCK 0 STREAMS none s + $"));
    client.run("XADD s 2 f new");
    for mut reader in readers {
        reader.read().assert_is(r#"[["s", [["2-0", ["f", "new"]]]]]"#);
    }
}

#[test]
fn waiting_consumers_take_turns_and_hear_when_their_group_goes() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    client.run("XGROUP CREATE s g $ MKSTREAM").assert_ok();
    let [mut ann, mut bob, mut cy] = ["ann", "bob", "cy"]
        .map(|name| waiting(&server, &format!("XREADGROUP GROUP g {name} BLOCK 0 STREAMS s >")));
    client.run("XADD s 1 f v");
    ann.read().assert_is(r#"[["s", [["1-0", ["f", "v"]]]]]"#);
    client.run("XGROUP SETID s g 0").assert_ok();
    bob.read().assert_is(r#"[["s", [["1-0", ["f", "v"]]]]]"#);
    client.run("XGROUP DESTROY s g").assert_is("1");
    cy.read().assert_error_contains("NOGROUP");
}

#[test]
fn a_waiting_claim_is_served_once_an_entry_is_idle_enough_or_released() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    client.run("XGROUP CREATE s g $ MKSTREAM").assert_ok();
    client.run("XADD s 1 f v");
    client.run("XREADGROUP GROUP g ann STREAMS s >");
    client.run("XREADGROUP GROUP g bob BLOCK 0 CLAIM 150 STREAMS s >");
    client.run("XPENDING s g").assert_is(r#"[1, "1-0", "1-0", [["bob", "1"]]]"#);
    let mut cy = waiting(&server, "XREADGROUP GROUP g cy BLOCK 0 CLAIM 3600000 STREAMS s >");
    client.run("XNACK s g FAIL IDS 1 1").assert_is("1");
    assert!(show(&cy.read()).starts_with(r#"[["s", [["1-0", ["f", "v"], "#));
}

#[test]
fn a_repeated_append_is_dropped_until_its_record_expires() {
    let server = ClockedServer::stopped();
    let mut client = server.connect();
    let first = client.run("XADD s IDMPAUTO shop * a 1 b 2").text();
    assert_eq!(client.run("XADD s IDMPAUTO shop * b 2 a 1").text(), first);
    for other in
        ["shop * a 2 b 1", "shop * a1 \"\" b 2", "shop * a 1 b 2 c 3 c 3", "till * a 1 b 2"]
    {
        assert_ne!(client.run(&format!("XADD s IDMPAUTO {other}")).text(), first);
    }
    client.run("XCFGSET s IDMP-DURATION 1").assert_ok();
    let first = client.run("XADD s IDMP shop order-1 * a 1").text();
    server.clock.jump(Duration::from_millis(999));
    assert_eq!(client.run("XADD s IDMP shop order-1 * a 1").text(), first);
    server.clock.jump(Duration::from_millis(1));
    assert_ne!(client.run("XADD s IDMP shop order-1 * a 1").text(), first);
    client.run("XLEN s").assert_is("7");
}

#[test]
fn a_rolled_back_script_leaves_a_stream_as_it_was() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    fill(&mut client);
    let before = state(&mut client, "s");
    let script = "#!lua flags=rollback
        for n = 1, 450 do redis.call('XADD', 's', 'IDMP', 'shop', n, 'MAXLEN', '~', 150, '*', 'n', n) end
        redis.call('XREADGROUP', 'GROUP', 'g', 'bob', 'CLAIM', 0, 'STREAMS', 's', '>')
        redis.call('XTRIM', 's', 'MAXLEN', 7, 'DELREF')
        redis.call('XGROUP', 'DELCONSUMER', 's', 'g', 'ann')
        redis.call('XGROUP', 'DESTROY', 's', 'g')
        error('no good')";
    client.call(&["EVAL", script, "0"]).assert_error_contains("no good");
    assert_eq!(state(&mut client, "s"), before);
}

#[test]
fn a_payload_keeps_released_entries_in_order_and_idempotency_records() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    fill(&mut client);
    let dumped = client.run("DUMP s");
    client.call(&[&b"RESTORE"[..], b"copy", b"0", dumped.as_bytes().unwrap()]).assert_ok();
    assert_eq!(state(&mut client, "copy"), state(&mut client, "s"));
    client.run("XADD copy IDMP shop order-1 * f z");
    client.run("XLEN copy").assert_is("4");
    let claimed = client.run("XREADGROUP GROUP g bob COUNT 1 CLAIM 0 STREAMS copy >");
    assert!(show(&claimed).starts_with(r#"[["copy", [["4-0""#));
}

#[test]
fn a_snapshot_keeps_released_entries_and_idempotency_records() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    fill(&mut client);
    let dumped = client.run("DUMP s");
    let payload = rdb::payload::Payload::open(dumped.as_bytes().unwrap()).unwrap();
    let (mut saved, mut loaded, mut file) = (Tx::new(1, 0), Tx::new(1, 0), Vec::new());
    saved.load(0, b"s", payload.value(1 << 20).unwrap(), Some(i64::MAX));
    saved.load(0, b"plain", Stream::default().into(), None);
    Preamble::start(&mut file, rdb::Version::Eleven);
    let encode = rdb::entry_encoder(rdb::Version::Eleven);
    for key in ["s", "plain"] {
        encode(&mut file, Piece::Entry(saved.peek(key.as_bytes()).unwrap(), None));
    }
    let mut checksum = Checksum::default();
    checksum.update(&file);
    file.extend(checksum.trailer());

    rdb::load(&file[..], &mut loaded).unwrap();
    let stream = loaded.peek(b"s").unwrap().value();
    assert_eq!(rdb::payload::of_value(stream), dumped.as_bytes().unwrap());
    let plain = loaded.peek(b"plain").unwrap().value();
    assert!(matches!(plain, ValueRef::Stream(plain) if plain.idempotency().is_none()));
}

#[test]
fn a_damaged_payload_is_refused_or_gives_a_sound_stream() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    fill(&mut client);
    let dumped = client.run("DUMP s");
    let (sound, _) = dumped.as_bytes().unwrap().split_last_chunk::<8>().unwrap();
    let mut refused = 0;
    for (at, flip) in (0..sound.len()).flat_map(|at| [(at, 0x01), (at, 0x80)]) {
        let mut payload = sound.to_vec();
        payload[at] ^= flip;
        payload.extend(crc::Crc::<u64>::new(&crc::CRC_64_REDIS).checksum(&payload).to_le_bytes());
        let reply = client.call(&[&b"RESTORE"[..], b"copy", b"0", &payload, b"REPLACE"]);
        if matches!(reply, Frame::Error(_)) {
            refused += 1;
            continue;
        }
        let listed = client.run("XREVRANGE copy + -").items().unwrap().len();
        assert_eq!(client.run("XLEN copy").int(), listed as i64);
        for line in ["XINFO STREAM copy FULL", "XREADGROUP GROUP g bob CLAIM 0 STREAMS copy >"] {
            assert!(!show(&client.run(line)).starts_with("-ERR"), "byte {at}: {line}");
        }
        client.run("XTRIM copy MAXLEN 0 DELREF").assert_is(&listed.to_string());
    }
    assert!(refused > sound.len() / 2);
    assert!(!server.log().contains("panicked"));
}
