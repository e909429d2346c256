//! HyperLogLogs have the bytes and counts that they have in Redis, whatever they start from.
//! `TIDELOCK_SEED` picks another run and `TIDELOCK_ROUNDS` a longer one.

use fastrand::Rng;
use tidelock::resp::Frame;

use crate::twins::Twins;

const HEADER: &[u8] = b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\x80";

fn add(twins: &mut Twins, key: &str, count: usize, rng: &mut Rng) -> Frame {
    let element = |_| Vec::from_iter((0..rng.usize(..20)).map(|_| rng.u8(..)));
    twins
        .call(&[vec!["PFADD".into(), key.into()], Vec::from_iter((0..count).map(element))].concat())
}

/// Sparse runs as PFADD would never leave them: short, equal and not joined.
fn odd_sparse_value(rng: &mut Rng, registers: usize) -> Vec<u8> {
    let (mut value, mut left) = (HEADER.to_vec(), registers);
    let share_of_zeros = rng.u32(1..8);
    while left > 0 {
        let is_zero = rng.u32(..8) < share_of_zeros;
        let longest = if is_zero && rng.u32(..20) == 0 { 200 } else { 3 };
        let run = rng.usize(..left.min(longest));
        match is_zero {
            true if run >= 64 || rng.u32(..10) == 0 => value.extend([0x40, run as u8]),
            true => value.push(run as u8),
            false => value.push(0x80 | u8::from(rng.u32(..4) == 0) << 2 | run as u8),
        }
        left -= run + 1;
    }
    value
}

#[test]
fn values_grow_turn_dense_and_merge_as_in_redis() {
    let mut twins = Twins::start();
    for mut rng in Twins::rounds(12) {
        let limit = rng.choice([3000, 3000, 3000, 0, 24, 200, 5000]).unwrap();
        twins.run(&format!("CONFIG SET hll-sparse-max-bytes {limit}"));
        twins.run("FLUSHALL");
        for _ in 0..60 {
            let [key, other, third] = [(); 3].map(|()| rng.choice(["a", "b", "c"]).unwrap());
            match rng.u32(..20) {
                0 => twins.run(&format!("DEL {key}")),
                1 | 2 => twins.run(&format!("PFMERGE {key} {other} {third}")),
                3 | 4 => twins.run(&format!("PFCOUNT {key} {other}")),
                5..9 => twins.run(&format!("PFCOUNT {key}")),
                _ => add(&mut twins, key, rng.choice([0, 1, 5, 40, 300]).unwrap(), &mut rng),
            };
            twins.run(&format!("GET {key}"));
        }
    }
}

#[test]
fn runs_are_split_and_joined_as_in_redis() {
    let mut twins = Twins::start();
    twins.run("CONFIG SET hll-sparse-max-bytes 100000");
    for mut rng in Twins::rounds(3) {
        for key in [b"a", b"b"] {
            twins.call(&[&b"SET"[..], key, &odd_sparse_value(&mut rng, 16384)]);
        }
        add(&mut twins, "a", 300, &mut rng);
        for line in ["GET a", "PFCOUNT a", "PFMERGE b a", "GET b", "PFDEBUG DECODE b"] {
            twins.run(line);
        }
    }
}

#[test]
fn any_registers_give_the_count_of_redis() {
    let mut twins = Twins::start();
    for mut rng in Twins::rounds(40) {
        let lowest = rng.choice([0, 0, 0, 1, 5, 20, 40, 48]).unwrap();
        let ranks = lowest..=rng.u32(lowest..64);
        let mut value = [b"HYLL\0", &HEADER[5..]].concat();
        for _ in 0..4096 {
            let group = (0..4).fold(0, |group, _| group << 6 | rng.u32(ranks.clone()));
            value.extend(&group.to_le_bytes()[..3]);
        }
        twins.call(&[&b"SET"[..], b"a", &value]);
        for line in
            ["PFCOUNT a", "PFCOUNT a a", "PFADD a x y z", "PFMERGE b a", "MGET a b", "DEL b"]
        {
            twins.run(line);
        }
    }
}

#[test]
fn corrupt_values_get_the_errors_of_redis() {
    let mut twins = Twins::start();
    for mut rng in Twins::rounds(150) {
        twins.run("DEL a");
        add(&mut twins, "a", rng.usize(..30), &mut rng);
        let Frame::Bulk(mut value) = twins.run("GET a") else { panic!("PFADD makes a string") };
        let at = rng.usize(..value.len());
        match rng.u32(..4) {
            0 => value.truncate(at),
            1 => value.push(rng.u8(..)),
            2 => value[at] = rng.u8(..),
            _ => value.insert(at, rng.u8(..)),
        }
        let element = format!("PFADD a {}", rng.u32(..));
        for line in [&element, "PFCOUNT a", "PFCOUNT a b", "PFMERGE b a", "PFDEBUG DECODE a"] {
            twins.call(&[&b"SET"[..], b"a", &value]);
            twins.run(line);
            twins.run("MGET a b");
        }
    }
}

#[test]
fn dumped_values_move_both_ways() {
    let (mut twins, rng) = (Twins::start(), &mut Rng::with_seed(1));
    for count in [50, 5000] {
        add(&mut twins, "a", count, rng);
        twins.run("PFCOUNT a");
        let [ours, theirs] = twins.clients.each_mut().map(|client| client.run("DUMP a"));
        for (client, dump) in twins.clients.iter_mut().zip([theirs, ours]) {
            client.call(&[&b"RESTORE"[..], b"b", b"0", dump.as_bytes().unwrap(), b"REPLACE"]);
        }
        assert_eq!(twins.run("GET b"), twins.run("GET a"));
        add(&mut twins, "b", 100, rng);
        twins.run("PFCOUNT b");
    }
}
