//! Fields of hashes that expire. tests/cases/field-expiry.cases has Redis's replies.

use std::collections::BTreeMap;
use std::time::Duration;

use tidelock::store::hash::Hash;
use tidelock::store::set::Set;
use tidelock::store::{Collection, EventClass, Expiry, ExpiryMode, Savepoint, Text, Tx, ValueRef};

use crate::support::{ClockedServer, Expect, wait_until};

fn set(tx: &mut Tx, key: impl ToString, field: impl ToString, expiry: Option<i64>) {
    let (key, field) = (key.to_string(), field.to_string().into_bytes());
    let edited = tx.edit_fields(key.as_bytes(), [&field[..]], |hash| match expiry {
        Some(time) => hash.set_expiring(&[[&field, b"1"]], time),
        None => _ = hash.set(hash.slot(&field), Text::Int(1)),
    });
    edited.unwrap();
}

/// Runs rounds until nothing has expired, and gives how much each step looked at.
fn sweep(tx: &mut Tx) -> Vec<usize> {
    let mut steps = Vec::new();
    while tx.may_have_expired_keys(tx.now()) {
        steps.extend(tx.sweep_expired().map(|sweep| sweep.visited));
        tx.commit();
    }
    steps
}

type Model = BTreeMap<(String, String), Option<i64>>;

fn stored(tx: &Tx) -> Model {
    let to_text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
    let fields = tx.dbs()[0].iter().flat_map(|entry| {
        let ValueRef::Hash(hash) = entry.value() else { panic!("not a hash") };
        hash.fields().map(|it| ((to_text(entry.key()), to_text(&it.name.bytes())), it.expiry))
    });
    fields.collect()
}

#[test]
fn reads_hide_and_active_expiry_removes_exactly_the_fields_that_have_expired() {
    let (mut tx, mut rng, mut model) = (Tx::new(1, 0), fastrand::Rng::with_seed(1), Model::new());
    for now in 1..150 {
        tx.set_clock(now);
        model.retain(|_, expiry| expiry.is_none_or(|time| time >= now));
        // Key 0 is a large hash, and the others are small.
        let live = model.keys().filter(|(key, _)| key == "0").map(|(_, field)| field.as_bytes());
        let (hash, live) = (tx.hash(b"0").unwrap(), Vec::from_iter(live));
        let mut listed = Vec::from_iter(hash.iter().map(|(name, _)| name.bytes().to_vec()));
        listed.sort();
        assert!(listed == live && hash.len() == live.len(), "at {now}");
        let cursors =
            std::iter::successors(Some(0), |&at| Some(hash.scan(at, 100).0).filter(|&it| it > 0));
        let pages = cursors.map(|cursor| hash.scan(cursor, 100).1);
        let lens = pages.map(|page| (page.len(), page.count())).inspect(|(a, b)| assert_eq!(a, b));
        assert_eq!(lens.map(|(len, _)| len).sum::<usize>(), live.len(), "at {now}");
        for _ in 0..live.len().min(20) {
            assert!(live.contains(&&*hash.draw(&mut rng).1.0.bytes()));
        }
        for _ in 0..120 {
            let key = if rng.bool() { 0 } else { rng.u32(1..150) };
            let field = rng.u32(..if key == 0 { 2000 } else { 6 });
            let expiry = Some(now + rng.i64(1..40)).filter(|_| rng.u32(..10) > 0);
            set(&mut tx, key, field, expiry);
            model.insert((key.to_string(), field.to_string()), expiry);
        }
        // The key's own time must not make the table forget those of its fields.
        let key = rng.u32(..150).to_string();
        tx.set_expiry(key.as_bytes(), Some(now + 1));
        tx.set_expiry(key.as_bytes(), None);
        tx.commit();
        if rng.bool() {
            while tx.sweep_expired().is_some() {}
            tx.roll_back_to(Savepoint::start());
        }
        if now % 3 == 0 {
            sweep(&mut tx);
            assert!(stored(&tx) == model, "at {now}");
            let mut keys =
                Vec::from_iter(model.iter().filter(|it| it.1.is_some()).map(|it| &it.0.0));
            keys.dedup();
            assert_eq!(tx.dbs()[0].expiring_hashes(), keys.len());
        }
    }
}

#[test]
fn the_cost_follows_the_expired_fields_and_each_step_is_short() {
    let mut tx = Tx::new(1, 0);
    (0..10_000).for_each(|key| set(&mut tx, key, "stays", Some(1_000_000)));
    (0..20_000).for_each(|field| set(&mut tx, "large", field, Some(100 + field / 10)));
    set(&mut tx, "large", "stays", None);
    tx.commit();
    for now in 101..150 {
        tx.set_clock(now);
        let visited: usize = sweep(&mut tx).iter().sum();
        assert!((10..20).contains(&visited), "{visited} looks for 10 fields");
    }
    tx.set_clock(10_000);
    let steps = sweep(&mut tx);
    assert!(steps.len() > 70 && steps.iter().all(|&visited| visited < 300), "{steps:?}");
    assert_eq!(tx.get::<Hash>(b"large").unwrap().unwrap().len(), 1);
    assert_eq!((tx.counters.expired_fields, tx.counters.expired), (20_000, 0));
}

#[test]
fn a_hash_that_is_renamed_or_moved_in_the_middle_of_its_sweep_is_still_swept() {
    let mut tx = Tx::new(2, 0);
    (0..1000).for_each(|field| set(&mut tx, "a", field, (field > 0).then_some(5)));
    tx.set_clock(10);
    let changes: [fn(&mut Tx); 3] =
        [|tx| tx.rename(b"a", b"b"), |tx| tx.move_to(b"b", 1), |tx| tx.swap(0, 1)];
    for change in changes {
        while tx.sweep_expired().is_none() {}
        change(&mut tx);
        tx.commit();
    }
    sweep(&mut tx);
    assert_eq!(stored(&tx).len(), 1);
    assert!(!tx.has_expiring_fields());
}

#[test]
fn a_replica_hides_expired_fields_and_removes_none() {
    let mut tx = Tx::new(1, 0);
    for (key, field, expiry) in [("some", "a", Some(5)), ("some", "b", None), ("all", "a", Some(5))]
    {
        set(&mut tx, key, field, expiry);
    }
    tx.commit();
    tx.begin_unit(0, 10, ExpiryMode::Hide);
    let hash = tx.hash(b"some").unwrap();
    assert!(hash.get(b"a").is_none() && hash.len() == 1 && tx.peek(b"all").is_none());
    tx.remove_lazily_expired();
    assert!(tx.sweep_expired().is_none() && !tx.has_changes());
}

#[test]
fn a_read_that_removes_fields_can_do_without_that_if_the_log_is_full() {
    for stays in [0, 1, 600] {
        let mut tx = Tx::new(1, 0);
        (0..3 + stays).for_each(|field| set(&mut tx, "h", field, (field < 3).then_some(5)));
        tx.commit();
        tx.set_clock(10);
        assert!(tx.hash(b"h").unwrap().get(b"0").is_none());
        tx.remove_lazily_expired();
        assert!(tx.has_only_by_products());
        set(&mut tx, "h", "new", None);
        assert!(!tx.has_only_by_products());
    }
}

#[test]
fn a_string_keeps_no_time_from_a_hash_whose_fields_have_all_expired() {
    let mut tx = Tx::new(1, 0);
    set(&mut tx, "k", "a", Some(5));
    tx.set_expiry(b"k", Some(1000));
    tx.commit();
    tx.set_clock(10);
    tx.set_string(b"k", Text::Int(1), Expiry::Keep);
    assert_eq!(tx.peek(b"k").unwrap().expiry(), None);
}

#[test]
fn fields_that_a_read_found_expired_do_not_take_the_events_of_the_next_write() {
    let mut tx = Tx::new(1, 0);
    set(&mut tx, "h", "goes", Some(5));
    set(&mut tx, "h", "stays", None);
    tx.commit();
    tx.set_clock(10);
    tx.record_events(EventClass::HASH | EventClass::SET);
    assert!(tx.hash(b"h").unwrap().get(b"goes").is_none());
    tx.edit_as::<Set, _>("sadd", b"s", |set| set.add(b"member")).unwrap();
    let events = Vec::from_iter(tx.events().iter().map(|it| [it.name, it.key].join(&b' ')));
    assert_eq!(events, [&b"hexpired h"[..], b"sadd s"]);
}

#[test]
fn a_packed_hash_too_long_for_times_becomes_a_table() {
    let server = ClockedServer::stopped();
    let mut client = server.connect();
    client.run("CONFIG SET hash-max-listpack-entries 2000").assert_ok();
    for (key, len) in [("fits", 1365), ("long", 1366)] {
        let pairs = String::from_iter((0..len).map(|field| format!(" {field} v")));
        client.run(&format!("HSET {key}{pairs}"));
        client.run(&format!("HEXPIRE {key} 10 FIELDS 1 7")).assert_is("[1]");
    }
    client.run("OBJECT ENCODING fits").assert_is(r#""listpackex""#);
    client.run("HSET fits more v").assert_is("1");
    for key in ["fits", "long"] {
        client.run(&format!("OBJECT ENCODING {key}")).assert_is(r#""hashtable""#);
        client.run(&format!("HTTL {key} FIELDS 2 7 8")).assert_is("[10, -1]");
    }
}

#[test]
fn info_counts_what_expires_and_subscribers_hear_of_it() {
    let server = ClockedServer::stopped();
    let (mut client, mut listener) = (server.connect(), server.connect());
    client.run("HSETEX h PX 100 FIELDS 2 a 1 b 2").assert_is("1");
    client.run("HSETEX h PX 200 FIELDS 1 c 3").assert_is("1");
    client.run("HSET plain a 1").assert_is("1");
    assert_eq!(client.info("db0"), "keys=2,expires=0,avg_ttl=0,subexpiry=1");
    client.run("CONFIG SET notify-keyspace-events KA").assert_ok();
    listener.run("SUBSCRIBE __keyspace@0__:h");
    for (count, events) in [("2", &["hexpired"][..]), ("3", &["hexpired", "del"])] {
        server.clock.jump(Duration::from_millis(101));
        wait_until("they have expired", || client.info("expired_subkeys") == count);
        events
            .iter()
            .for_each(|event| assert_eq!(listener.read().items().unwrap()[2].text(), *event));
    }
    assert_eq!(client.info("db0"), "keys=1,expires=0,avg_ttl=0,subexpiry=0");
    assert_eq!(client.info("expired_keys"), "0");
}

#[test]
fn an_event_names_the_soonest_field_first() {
    let server = ClockedServer::stopped();
    let (mut client, mut listener) = (server.connect(), server.connect());
    client.run("CONFIG SET notify-keyspace-events hT").assert_ok();
    listener.run("SUBSCRIBE __subkeyevent@0__:hexpired");
    for kept in ["packed".into(), "table".repeat(2000)] {
        client.run(&format!("HSET h kept {kept} a 1 b 1 c 1 d 1"));
        for (time, field) in (1..).zip(["c", "a", "d", "b"]) {
            client.run(&format!("HPEXPIRE h {time} FIELDS 1 {field}")).assert_is("[1]");
        }
        server.clock.jump(Duration::from_millis(10));
        client.run("HLEN h");
        assert_eq!(listener.read().items().unwrap()[2].text(), "1:h|1:c,1:a,1:d,1:b");
    }
}

#[test]
fn the_expiry_of_a_field_is_no_use_of_its_key() {
    let server = ClockedServer::stopped();
    let mut client = server.connect();
    client.run("CONFIG SET maxmemory-policy allkeys-lru").assert_ok();
    client.run("HSET h stays 1").assert_is("1");
    client.run("HSETEX h EX 5 FIELDS 1 goes 1").assert_is("1");
    server.clock.jump(Duration::from_secs(100));
    wait_until("it has expired", || client.info("expired_subkeys") == "1");
    assert!(client.run("OBJECT IDLETIME h").int() >= 99);
}
