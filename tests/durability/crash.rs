//! kill -9 during concurrent transfers and snapshots, and the exactness of a snapshot under writes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use crate::support::{Client, Expect, TestServer, wait_until};
use fastrand::Rng;
use tidelock::durability::rdb::{self, Checksum, Preamble};
use tidelock::resp::Frame;
use tidelock::store::{Expiry, Savepoint, Text, Tx};

const ACCOUNTS: usize = 8;
const TRANSFER: &str = "redis.call('DECRBY', KEYS[1], ARGV[1]) redis.call('INCRBY', KEYS[2], ARGV[1]) \
    return redis.call('RPUSH', 'receipts', ARGV[2])";

/// Makes transfers until the server dies, and gives the receipts of those that it confirmed.
fn transfer_until_killed(mut client: Client, seed: u64, done: &AtomicUsize) -> Vec<String> {
    let (mut rng, mut confirmed) = (Rng::with_seed(seed), Vec::new());
    loop {
        let [from, to, amount] = [ACCOUNTS, ACCOUNTS, 100].map(|end| rng.usize(..end).to_string());
        let receipt = format!("{from} {to} {amount} {seed} {}", confirmed.len());
        let requests = if rng.bool() {
            vec![vec!["EVAL", TRANSFER, "2", &from, &to, &amount, &receipt]]
        } else {
            let (take, give) = (vec!["DECRBY", &from, &amount], vec!["INCRBY", &to, &amount]);
            vec![vec!["MULTI"], take, give, vec!["RPUSH", "receipts", &receipt], vec!["EXEC"]]
        };
        for request in requests {
            let Ok(reply) = client.try_call(&request) else { return confirmed };
            assert!(!matches!(reply, Frame::Error(_)), "{}", crate::support::show(&reply));
        }
        confirmed.push(receipt);
        done.fetch_add(1, SeqCst);
    }
}

#[test]
fn confirmed_transfers_survive_kill_after_kill_and_none_is_there_in_part() {
    let flags = [
        "--auto-aof-rewrite-min-size",
        "1",
        "--auto-aof-rewrite-percentage",
        "1",
        "--io-threads",
        "2",
    ];
    let (mut server, mut confirmed) = (TestServer::start_durable(&flags), Vec::new());
    for round in 0..10 {
        let done = Arc::new(AtomicUsize::new(0));
        let spawn = |number| {
            let (client, done) = (server.connect(), done.clone());
            std::thread::spawn(move || transfer_until_killed(client, round * 10 + number, &done))
        };
        let clients: Vec<_> = (0..6).map(spawn).collect();
        if round % 2 == 0 {
            server.connect().run("BGSAVE");
        }
        wait_until("enough are done", || done.load(SeqCst) as u64 > 5 + 20 * round);
        server = server.crash_and_restart();
        confirmed.extend(clients.into_iter().flat_map(|client| client.join().unwrap()));

        let mut client = server.connect();
        let listed = client.run("LRANGE receipts 0 -1");
        let receipts: BTreeSet<_> = listed.items().unwrap().iter().map(Expect::text).collect();
        assert_eq!(receipts.len(), listed.items().unwrap().len(), "a transfer was made twice");
        assert!(confirmed.iter().all(|receipt| receipts.contains(receipt)));
        let mut balances = [0; ACCOUNTS];
        for receipt in &receipts {
            let numbers: Vec<i64> = receipt.split(' ').map(|word| word.parse().unwrap()).collect();
            balances[numbers[0] as usize] -= numbers[2];
            balances[numbers[1] as usize] += numbers[2];
        }
        for (account, balance) in balances.into_iter().enumerate() {
            assert_eq!(client.run(&format!("INCRBY {account} 0")).int(), balance);
        }
    }
}

const DATABASES: usize = 3;

/// A database, a key, its expiry time and its value.
type Stored = (usize, Vec<u8>, Option<i64>, Vec<u8>);

fn everything(tx: &Tx) -> BTreeSet<Stored> {
    let entries = tx
        .dbs()
        .iter()
        .enumerate()
        .flat_map(|(db, keys)| keys.iter().map(move |entry| (db, entry)));
    entries
        .map(|(db, entry)| {
            (db, entry.key().into(), entry.expiry(), entry.text().unwrap().bytes().to_vec())
        })
        .collect()
}

fn random_unit(tx: &mut Tx, keys: usize, rng: &mut Rng) {
    tx.set_clock(tx.now() + 1);
    for _ in 0..rng.usize(1..6) {
        let [key, other] = [0; 2].map(|_| rng.usize(..keys).to_string().into_bytes());
        let (other_db, soon) = (rng.usize(..DATABASES), tx.now() + rng.i64(1..300));
        tx.select(rng.usize(..DATABASES));
        match rng.u16(..400) {
            0 => (0..DATABASES).for_each(|db| tx.flush(db)),
            1 => tx.flush(other_db),
            2..12 => tx.swap(tx.selected(), other_db),
            12..16 => drop(tx.sweep_expired()),
            16..60 => drop(tx.delete(&key)),
            60..110 => tx.rename(&key, &other),
            110..150 if tx.peek_in(other_db, &key).is_none() => tx.move_to(&key, other_db),
            150..190 => tx.set_expiry(&key, rng.bool().then_some(soon)),
            190..240 => drop(tx.patch_string(&key, rng.usize(..9), &other)),
            _ => tx.set_string(&key, Text::Bytes(&other), Expiry::Keep),
        }
        tx.remove_lazily_expired();
    }
    if rng.u8(..3) == 0 {
        tx.roll_back_to(Savepoint::start());
    }
    tx.commit();
}

#[test]
fn a_snapshot_is_exact_under_writes_renames_flushes_swaps_and_rollbacks() {
    let (mut tx, mut rng) = (Tx::new(DATABASES, 0), Rng::with_seed(7));
    for round in 0..60 {
        let keys = if round % 10 == 0 { 6000 } else { 200 };
        for key in (0..keys).map(|key| key.to_string().into_bytes()) {
            tx.select(rng.usize(..DATABASES));
            tx.set_string(&key, Text::Bytes(&key), Expiry::Keep);
        }
        tx.commit();
        let (expected, mut file) = (everything(&tx), Vec::new());
        Preamble::start(&mut file, rdb::Version::Twelve);
        tx.begin_snapshot(rdb::entry_encoder(rdb::Version::Twelve));
        let is_given_up = round % 7 == 3;
        while tx.advance_snapshot(rng.usize(1..1000)) && !(is_given_up && rng.bool()) {
            (0..rng.usize(..30)).for_each(|_| random_unit(&mut tx, keys * 2, &mut rng));
        }
        file.append(tx.snapshot_bytes());
        tx.end_snapshot();
        if !is_given_up {
            let (mut checksum, mut loaded) = (Checksum::default(), Tx::new(DATABASES, 0));
            checksum.update(&file);
            file.extend(checksum.trailer());
            rdb::load(&file[..], &mut loaded).unwrap();
            assert!(everything(&loaded) == expected, "round {round}");
        }
    }
}
