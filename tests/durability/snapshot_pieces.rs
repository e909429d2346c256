//! Snapshots of large values: exact whatever happens to a value meanwhile, in small steps, and
//! holding little memory. `TIDELOCK_SEED` picks another run and `TIDELOCK_ROUNDS` a longer one.

use std::collections::BTreeMap;

use fastrand::Rng;
use tidelock::durability::rdb::payload::{self, Payload};
use tidelock::durability::rdb::{self, Checksum, Preamble};
use tidelock::store::hash::{Field, Hash};
use tidelock::store::list::{End, List};
use tidelock::store::set::Set;
use tidelock::store::sorted_set::SortedSet;
use tidelock::store::stream::{
    Delivery, History, Id, Name, Position, References, Retention, Stream, Threshold, Trim,
};
use tidelock::store::{Collection, Edit, Expiry, Kind, Savepoint, Text, Tx, ValueRef};

use crate::support::setting;

const DATABASES: usize = 3;
const KINDS: [Kind; 6] =
    [Kind::String, Kind::List, Kind::Hash, Kind::Set, Kind::SortedSet, Kind::Stream];

/// A key's expiry time and contents, by database and name.
type Contents = BTreeMap<(usize, Vec<u8>), (Option<i64>, Vec<Vec<u8>>)>;

fn contents(tx: &Tx) -> Contents {
    let items = |value: ValueRef<'_>| {
        let mut items: Vec<Vec<u8>> = match value {
            ValueRef::Hash(hash) => {
                let line = |Field { name, value, expiry }| {
                    [&*name.bytes(), &value.bytes(), &expiry.unwrap_or(0).to_le_bytes()].join(&0)
                };
                hash.fields().map(line).collect()
            }
            ValueRef::Set(set) => set.iter().map(|member| member.bytes().to_vec()).collect(),
            // Loading gives a stream's blocks new bases, so both sides are loaded once more.
            ValueRef::Stream(_) => {
                let loaded = Payload::open(&payload::of_value(value)).unwrap().value(0).unwrap();
                vec![payload::of_value(loaded.as_ref())]
            }
            _ => vec![payload::of_value(value)],
        };
        items.sort();
        items
    };
    let dbs = tx.dbs().iter().enumerate();
    dbs.flat_map(|(db, entries)| entries.iter().map(move |entry| (db, entry)))
        .map(|(db, entry)| ((db, entry.key().to_vec()), (entry.expiry(), items(entry.value()))))
        .collect()
}

/// A snapshot that is being taken.
struct File(Vec<u8>);

impl File {
    fn begin(tx: &mut Tx) -> Self {
        let mut bytes = Vec::new();
        Preamble::start(&mut bytes, rdb::Version::Twelve);
        tx.begin_snapshot(rdb::entry_encoder(rdb::Version::Twelve));
        Self(bytes)
    }

    /// The number of bytes that one step gave, unless it was the last.
    fn advance(&mut self, tx: &mut Tx, max_bytes: usize) -> Option<usize> {
        let (has_more, added) = (tx.advance_snapshot(max_bytes), tx.snapshot_bytes().len());
        self.0.append(tx.snapshot_bytes());
        has_more.then_some(added)
    }

    #[track_caller]
    fn assert_holds(mut self, tx: &mut Tx, expected: &Contents, context: &str) {
        while self.advance(tx, 1 << 20).is_some() {}
        assert_eq!(tx.snapshot_held_bytes(), 0, "{context}");
        tx.end_snapshot();
        let (mut checksum, mut loaded) = (Checksum::default(), Tx::new(DATABASES, 0));
        checksum.update(&self.0);
        self.0.extend(checksum.trailer());
        rdb::load(&self.0[..], &mut loaded).unwrap_or_else(|error| panic!("{context}: {error}"));
        let found = contents(&loaded);
        for place @ (db, key) in expected.keys().chain(found.keys()) {
            let key = key.escape_ascii();
            assert!(expected.get(place) == found.get(place), "{context}: {key} in database {db}");
        }
    }
}

/// Mostly short, with few enough variants that searches find them.
fn element(rng: &mut Rng) -> Vec<u8> {
    match rng.u32(..60) {
        0 => (0..rng.usize(4000..12_000)).map(|at| (at % 251) as u8).collect(),
        1..12 => rng.u32(..5).to_string().into(),
        12..30 => vec![b'x'; 900],
        _ => vec![rng.u8(b'a'..b'e'); 10 * rng.usize(1..6)],
    }
}

fn member(rng: &mut Rng) -> Vec<u8> {
    format!("m{}", rng.u32(..900)).into()
}

fn change_list(list: &mut Edit<'_, List>, rng: &mut Rng, grows: bool) {
    let (end, len) = (if rng.bool() { End::Left } else { End::Right }, list.len());
    match if grows || len == 0 { 0 } else { rng.u32(..40) } {
        0..12 => list.push(end, &element(rng)),
        12..20 => list.pop(end, rng.usize(1..=len.min(12)), |_| {}),
        20..28 => list.set(rng.usize(..len), &element(rng)),
        28..35 => _ = list.insert(end, &element(rng), &element(rng)),
        35..39 => _ = list.remove(end, &element(rng), rng.usize(1..30)),
        _ => list.trim(rng.usize(..=len / 4)..len - rng.usize(..=len / 4)),
    }
}

fn change_hash(hash: &mut Edit<'_, Hash>, rng: &mut Rng, adds: bool, may_expire: bool) {
    let (field, value, time) = (member(rng), element(rng), rng.i64(1..300));
    match (adds, rng.u32(..if may_expire { 4 } else { 1 })) {
        (true, 0) => _ = hash.set(hash.slot(&field), Text::Bytes(&value)),
        (true, 1) => hash.update(hash.slot(&field), Text::Bytes(&value)),
        (true, _) => hash.set_expiring(&[[&field, &value]], time),
        (false, 0 | 1) => _ = hash.remove(hash.slot(&field)),
        (false, _) => hash.set_expiry([&field[..]], rng.bool().then_some(time), |_| true),
    }
}

fn change_sorted_set(set: &mut Edit<'_, SortedSet>, rng: &mut Rng, grows: bool) {
    let (score, len) = (f64::from(rng.i32(-20..20)), set.len());
    match if grows || len == 0 { 0 } else { rng.u32(..100) } {
        0..60 => _ = set.update(&member(rng), |_| Some(score)),
        60..85 => _ = set.remove(&member(rng)),
        85..98 => {
            let start = rng.usize(..len);
            set.remove_ranks(start..len.min(start + rng.usize(1..20)));
        }
        98 => set.remove_ranks(len / 4..len - len / 4),
        _ => set.remove_ranks(0..len),
    }
}

fn change_stream(stream: &mut Edit<'_, Stream>, rng: &mut Rng, grows: bool) {
    let History { last_id, .. } = stream.history();
    let some_id = Id { ms: rng.u64(..=last_id.ms), seq: 0 };
    let existing = stream.range(some_id..=Id::MAX).next().map(|record| record.id);
    let group = Name::from(&[rng.u8(b'f'..=b'g')][..]);
    let consumer = &b"cdefgh"[..rng.usize(..6)];
    let (time, position) = (rng.i64(1..1000), Position { last_id: some_id, entries_read: None });
    match if grows { rng.u32(..50) } else { rng.u32(..100) } {
        0..25 => {
            let (id, field) = (Id { ms: last_id.ms + 1, seq: 0 }, [rng.u8(b'a'..b'c')]);
            stream.append(id, &[&field, &element(rng)]);
            if rng.bool() {
                let id = existing.filter(|_| rng.bool()).unwrap_or(id);
                stream.remember(consumer, format!("m{}", rng.u32(..120)).as_bytes(), id);
            }
        }
        25..75 if stream.group(&group).is_none() => _ = stream.create_group(&group, position),
        25..45 => {
            let owner = stream.ensure_consumer(&group, consumer, time);
            stream.see_consumer(&group, &owner, time, rng.bool());
            let delivery = Delivery { owner: Some(owner), time, count: rng.i64(1..9) };
            stream.deliver(&group, existing.as_slice(), &delivery);
        }
        45..50 => stream.deliver(&group, existing.as_slice(), &Delivery::released(time)),
        50..68 => _ = stream.acknowledge(&group, &[some_id]),
        68..71 => _ = stream.delete_consumer(&group, consumer),
        71..74 => stream.move_group(&group, position),
        74 => _ = stream.destroy_group(&group),
        75..88 => _ = stream.delete(some_id),
        88..94 => {
            // Deleting the newest entries lets later ones take their ids, and their blocks' bases.
            for _ in 0..rng.u32(..8) {
                stream.last().map(|record| record.id).map(|id| stream.delete(id));
            }
            let last_id = stream.last().map_or(Id::MIN, |record| record.id);
            stream.rewrite_history(History { last_id, max_deleted: Id::MIN, ..stream.history() });
        }
        94 => stream.set_retention(Retention { seconds: 100, max_records: rng.usize(5..50) }),
        _ => {
            let threshold = Threshold::MaxLen(stream.len().saturating_sub(rng.usize(..20)));
            let (is_approximate, references) = (rng.bool(), References::Keep);
            stream.trim(&Trim { threshold, is_approximate, limit: usize::MAX, references });
        }
    }
}

/// Adds entries, each with an idempotency record and released by a group.
fn add_extras(stream: &mut Edit<'_, Stream>, count: u64) {
    let group = Name::from(&b"f"[..]);
    stream.create_group(&group, Position { last_id: Id::MIN, entries_read: None });
    for number in 0..count {
        let id = Id { ms: stream.history().last_id.ms + 1, seq: 0 };
        stream.append(id, &[b"a", b"1"]);
        let producer = [b'c' + (number / 100) as u8];
        stream.remember(&producer, format!("m{}", number % 100).as_bytes(), id);
        stream.deliver(&group, &[id], &Delivery::released(1));
    }
}

/// One write to a key of this kind, which only adds if it `grows`.
fn change(tx: &mut Tx, key: &[u8], kind: Kind, rng: &mut Rng, grows: bool) {
    let adds = grows || rng.bool();
    let done = match kind {
        Kind::String => {
            let len = tx.string(key).unwrap().map_or(0, Text::len);
            let patch = vec![rng.u8(..); if grows { 100 } else { rng.usize(1..3000) }];
            tx.patch_string(key, if grows { len } else { rng.usize(..len + 50) }, &patch).map(drop)
        }
        Kind::List => tx.edit(key, |list| change_list(list, rng, grows)),
        Kind::Hash => tx.edit(key, |hash| change_hash(hash, rng, adds, !grows || key == b"a")),
        Kind::Set => tx.edit::<Set, _>(key, |set| {
            _ = if adds { set.add(&member(rng)) } else { set.remove(&member(rng)) };
        }),
        Kind::SortedSet => tx.edit(key, |set| change_sorted_set(set, rng, grows)),
        Kind::Stream => tx.edit(key, |stream| change_stream(stream, rng, grows)),
    };
    done.unwrap();
}

fn random_command(tx: &mut Tx, kind: Kind, rng: &mut Rng) {
    let [key, other_key] = [(); 2].map(|()| [rng.u8(b'a'..=b'b')]);
    let [db, other_db] = [(); 2].map(|()| rng.usize(..DATABASES));
    tx.select(db);
    match rng.u32(..400) {
        0 => _ = tx.delete(&key),
        1 => tx.set_string(&key, Text::Int(7), Expiry::Never),
        2 => tx.flush(db),
        3..8 => tx.swap(db, other_db),
        8..12 => tx.rename(&key, &other_key),
        12..20 if tx.peek_in(other_db, &key).is_none() => tx.move_to(&key, other_db),
        20..25 => tx.set_expiry(&key, rng.bool().then(|| rng.i64(1..1000))),
        // The clock goes back, so that nothing else in this test expires.
        60..64 if kind == Kind::Hash => {
            tx.set_clock(rng.i64(..30));
            tx.sweep_expired();
            tx.set_clock(0);
        }
        25..60 => tx.set_string(&member(rng), Text::Int(rng.i64(..)), Expiry::Never),
        _ => {
            let kind = tx.peek(&key).map_or(kind, |entry| entry.value().kind());
            (0..rng.u32(1..4)).for_each(|_| change(tx, &key, kind, rng, false));
        }
    }
}

fn random_unit(tx: &mut Tx, kind: Kind, rng: &mut Rng) {
    let mut savepoint = Savepoint::start();
    for _ in 0..if rng.u32(..10) == 0 { 40 } else { rng.u32(1..5) } {
        random_command(tx, kind, rng);
        match rng.u32(..12) {
            0..3 => savepoint = tx.savepoint(),
            3 => tx.roll_back_to(savepoint),
            _ => {}
        }
    }
    if rng.u32(..4) == 0 {
        tx.roll_back_to(Savepoint::start());
    }
    tx.commit();
}

fn fill(tx: &mut Tx, key: &[u8], kind: Kind, writes: usize, rng: &mut Rng) {
    (0..writes).for_each(|_| change(tx, key, kind, rng, true));
    tx.commit();
}

#[test]
fn a_snapshot_is_exact_under_random_writes_and_rollbacks() {
    let first_seed = setting("TIDELOCK_SEED", 1);
    for seed in first_seed..first_seed + setting("TIDELOCK_ROUNDS", 90) {
        let (mut tx, rng) = (Tx::new(DATABASES, seed), &mut Rng::with_seed(seed));
        let kind = KINDS[seed as usize % KINDS.len()];
        for (db, key) in [(0, b"a"), (0, b"b"), (1, b"a"), (2, b"b")] {
            tx.select(db);
            fill(&mut tx, key, kind, rng.usize(100..400), rng);
            if kind == Kind::Stream && rng.bool() {
                tx.edit(key, |stream| add_extras(stream, 150)).unwrap();
            }
            (0..50).for_each(|_| tx.set_string(&member(rng), Text::Int(0), Expiry::Never));
        }
        // The second snapshot finds what the first has left, whether or not that one was finished.
        for is_given_up in [rng.bool(), false] {
            tx.commit();
            let (expected, mut file) = (contents(&tx), File::begin(&mut tx));
            let step = if matches!(kind, Kind::Set | Kind::SortedSet) { 400 } else { 4000 };
            for _ in 0..if is_given_up { 20 } else { 400 } {
                (0..rng.u32(..3)).for_each(|_| random_unit(&mut tx, kind, rng));
                if file.advance(&mut tx, rng.usize(..step)).is_none() {
                    break;
                }
            }
            match is_given_up {
                true => tx.end_snapshot(),
                false => file.assert_holds(&mut tx, &expected, &format!("seed {seed}")),
            }
        }
    }
}

/// One value of about 400 KB, with a long element or many pending entries and extras where it can have them.
fn large_value(kind: Kind) -> Tx {
    let (mut tx, long) = (Tx::new(DATABASES, 0), vec![7; 200_000]);
    let names = (0..10_000).map(|number| format!("member:{number:020}").into_bytes());
    let filled = match kind {
        Kind::String => tx.patch_string(b"k", 200_000, &long).map(drop),
        Kind::List => tx.edit::<List, _>(b"k", |list| {
            names.chain([long]).for_each(|name| list.push(End::Right, &name));
        }),
        Kind::Hash => tx.edit::<Hash, _>(b"k", |hash| {
            names.for_each(|name| _ = hash.set(hash.slot(&name), Text::Int(1)));
            hash.set_expiring(&[[b"long", &long]], 1000);
        }),
        Kind::Set => tx.edit::<Set, _>(b"k", |set| names.for_each(|name| _ = set.add(&name))),
        Kind::SortedSet => tx.edit::<SortedSet, _>(b"k", |set| {
            names.for_each(|name| _ = set.update(&name, |_| Some(1.0)));
        }),
        Kind::Stream => tx.edit::<Stream, _>(b"k", |stream| {
            let group = Name::from(&b"g"[..]);
            stream.create_group(&group, Position { last_id: Id::MIN, entries_read: None });
            let owner = Some(stream.ensure_consumer(&group, b"c", 1));
            add_extras(stream, 5000);
            for (ms, name) in (10_000..).zip(names) {
                let id = Id { ms, seq: 0 };
                stream.append(id, &[b"f", &name]);
                stream.deliver(
                    &group,
                    &[id],
                    &Delivery { owner: owner.clone(), time: 1, count: 1 },
                );
            }
        }),
    };
    filled.unwrap();
    tx.commit();
    tx
}

#[test]
fn no_step_and_no_write_encodes_a_large_value_whole() {
    for kind in KINDS {
        let (mut tx, rng) = (large_value(kind), &mut Rng::with_seed(1));
        let (expected, mut file) = (contents(&tx), File::begin(&mut tx));
        fill(&mut tx, b"k", kind, 3, rng);
        assert!(tx.snapshot_bytes().is_empty(), "{kind:?}");
        assert!(tx.snapshot_held_bytes() < 20_000, "{kind:?}: {}", tx.snapshot_held_bytes());
        while let Some(added) = file.advance(&mut tx, 4000) {
            assert!(added < 24_000, "{kind:?}: a step of {added} bytes");
        }
        file.assert_holds(&mut tx, &expected, kind.name());
    }
}

#[test]
fn a_deleted_or_flushed_value_counts_as_held_until_it_is_saved() {
    let removals: [fn(&mut Tx); 2] = [|tx| _ = tx.delete(b"k"), |tx| tx.flush(0)];
    for (kind, remove) in KINDS.into_iter().flat_map(|kind| removals.map(|remove| (kind, remove))) {
        let mut tx = large_value(kind);
        let size = tx.peek(b"k").unwrap().memory_usage();
        let (expected, file) = (contents(&tx), File::begin(&mut tx));
        remove(&mut tx);
        tx.commit();
        assert!((size..size + 10_000).contains(&tx.snapshot_held_bytes()), "{kind:?}");
        assert!(tidelock::memory::in_buffers() >= size, "{kind:?}");
        file.assert_holds(&mut tx, &expected, kind.name());
    }
}

#[test]
fn a_busy_queue_holds_only_what_was_taken_from_it() {
    let mut tx = large_value(Kind::List);
    let (expected, file) = (contents(&tx), File::begin(&mut tx));
    for _ in 0..1000 {
        let turn = |list: &mut Edit<'_, List>| {
            list.push(End::Right, &[1; 1000]);
            list.pop(End::Left, 1, |_| {});
        };
        tx.edit(b"k", turn).unwrap();
        tx.commit();
    }
    // The thousand elements that left take 29 bytes each.
    assert!((29_000..45_000).contains(&tx.snapshot_held_bytes()), "{}", tx.snapshot_held_bytes());
    file.assert_holds(&mut tx, &expected, "a queue");
}

#[test]
fn no_key_is_missed_after_any_number_of_unfinished_snapshots() {
    for (unfinished, has_time_to_tidy) in (13..34).flat_map(|count| [(count, false), (count, true)])
    {
        let mut tx = Tx::new(DATABASES, 0);
        (0..300)
            .for_each(|key| tx.set_string(key.to_string().as_bytes(), Text::Int(1), Expiry::Never));
        tx.commit();
        for _ in 0..unfinished {
            File::begin(&mut tx).advance(&mut tx, 10);
            tx.end_snapshot();
            while has_time_to_tidy && tx.continue_abandoned_walk() {}
        }
        let expected = contents(&tx);
        File::begin(&mut tx).assert_holds(&mut tx, &expected, &format!("after {unfinished}"));
    }
}
