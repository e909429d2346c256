//! Power loss and failures at every step of a simulated disk, judged by a plain model.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::support::disk::{Image, SimulatedDisk};
use crate::support::{Client, Expect, show, wait_until};
use fastrand::Rng;
use parking_lot::Mutex;
use tidelock::clock::Clock;
use tidelock::config::AppendFsync;
use tidelock::executor::Executor;
use tidelock::resp::{Frame, write_request};
use tidelock::{Config, Server};

pub type Model = BTreeMap<Vec<u8>, Vec<u8>>;

/// Where a log file has the two copies of its sync mark. Its records follow.
pub const SYNC_MARK: std::ops::Range<usize> = 32..96;
const KEYS: [&str; 4] = ["a", "b", "c", "count"];

pub fn config(appendfsync: AppendFsync) -> Config {
    Config { dir: "/simulated".into(), appendonly: true, appendfsync, ..Config::in_memory() }
}

pub fn serve(disk: &SimulatedDisk, appendfsync: AppendFsync) -> (Server, Client) {
    serve_with(disk, config(appendfsync), &Clock::system())
}

pub fn serve_with(disk: &SimulatedDisk, config: Config, clock: &Clock) -> (Server, Client) {
    let server = Server::start_with(config, Arc::new(disk.clone()), clock.clone()).unwrap();
    let client = Client::connect(server.address().unwrap());
    (server, client)
}

pub fn what_is_synced(disk: &SimulatedDisk) -> Image {
    disk.after_power_loss(0.0, &mut Rng::with_seed(0))
}

/// Asserts that `waiting` has no reply yet. The server has one I/O thread, so by the time that it
/// has answered `other` several times, it would have sent one.
#[track_caller]
pub fn assert_unanswered(waiting: &Client, other: &mut Client) {
    (0..3).for_each(|_| other.run("PING").assert_is("PONG"));
    assert!(!waiting.has_input());
}

/// A transaction that gives another result if it is applied twice or in part, and that result.
fn transaction(model: &Model, rng: &mut Rng) -> (Vec<u8>, Model) {
    let (mut model, mut requests) = (model.clone(), Vec::new());
    write_request(&mut requests, &["MULTI"]);
    for _ in 0..2 {
        let key = KEYS[rng.usize(..3)].as_bytes();
        if rng.u8(..6) == 0 {
            model.remove(key);
            write_request(&mut requests, &[b"DEL", key]);
        } else {
            let patch = vec![rng.u8(1..); rng.usize(1..700)];
            model.entry(key.into()).or_default().extend(&patch);
            write_request(&mut requests, &[b"APPEND", key, &patch]);
        }
    }
    model.entry("count".into()).or_default().push(b'x');
    write_request(&mut requests, &["APPEND", "count", "x"]);
    write_request(&mut requests, &["EXEC"]);
    (requests, model)
}

/// The reply to EXEC.
fn outcome(client: &mut Client) -> io::Result<Frame> {
    (0..4).try_for_each(|_| client.try_read_raw().map(drop))?;
    Ok(client.try_read_raw()?.0)
}

fn read_model(client: &mut Client) -> Model {
    let values = client.call(&[&["MGET"], &KEYS[..]].concat());
    let pairs = KEYS.iter().zip(values.items().unwrap());
    pairs
        .filter_map(|(key, value)| Some((key.as_bytes().into(), value.as_bytes()?.into())))
        .collect()
}

pub fn open(disk: &SimulatedDisk) -> Result<(Executor, Model), String> {
    let config = config(AppendFsync::Always);
    let mut executor = Executor::offline(config);
    executor.open_data(Arc::new(disk.clone())).map_err(|error| error.to_string())?;
    let entries = executor.data().tx.dbs()[0].iter();
    let model =
        entries.map(|entry| (entry.key().into(), entry.text().unwrap().bytes().to_vec())).collect();
    Ok((executor, model))
}

#[track_caller]
pub fn recover(image: &Image, context: &str) -> Model {
    let disk = SimulatedDisk::holding(image);
    let (_, model) = open(&disk).unwrap_or_else(|error| panic!("{context}: {error}"));
    // What a start has shown must stay, whatever comes next.
    let again = SimulatedDisk::holding(&what_is_synced(&disk));
    assert!(open(&again).unwrap().1 == model, "{context}: a second start gave other data");
    model
}

/// Whether the sync mark of the last log file is at the end of its records.
pub fn is_mark_exact(image: &Image) -> bool {
    let (_, log) = image.iter().rfind(|(name, _)| name.ends_with(".log")).unwrap();
    let marked = u64::from_le_bytes(*log[SYNC_MARK].first_chunk().unwrap());
    log[marked as usize..].iter().all(|&byte| byte == 0)
}

/// Runs transactions, snapshots and restarts, and cuts the power before every change to the disk.
fn cut_the_power_everywhere(seed: u64, appendfsync: AppendFsync) {
    let (disk, mut rng) = (SimulatedDisk::default(), Rng::with_seed(seed));
    let (acknowledged, crashes) = (Arc::new(AtomicUsize::new(0)), Arc::new(Mutex::new(Vec::new())));
    let (floor, found, mut luck) = (acknowledged.clone(), crashes.clone(), rng.fork());
    disk.observe(move |platters, step| {
        for chance in [0.0, 0.6] {
            let image = platters.after_power_loss(chance, &mut luck);
            found.lock().push((image, floor.load(SeqCst), step.to_string()));
        }
        Ok(())
    });
    let mut models = vec![Model::new()];
    for _ in 0..2 {
        let (_server, mut client) = serve(&disk, appendfsync);
        for round in 0..10 {
            let count = rng.usize(1..4);
            for _ in 0..count {
                let (requests, model) = transaction(models.last().unwrap(), &mut rng);
                client.send_bytes(&requests);
                models.push(model);
            }
            (0..count).for_each(|_| assert!(outcome(&mut client).unwrap().items().is_some()));
            if appendfsync == AppendFsync::Always
                || rng.bool() && client.run("WAITAOF 1 0 0").items().is_some()
            {
                acknowledged.store(models.len() - 1, SeqCst);
            }
            if round == 1 && appendfsync == AppendFsync::Always {
                // So that the power is also cut around the writing of the sync mark.
                wait_until("the mark is exact", || {
                    is_mark_exact(&disk.after_power_loss(1.0, &mut Rng::with_seed(0)))
                });
            } else if round == 3 {
                client.run("BGSAVE").assert_is("Background saving started");
            } else if round == 7 && rng.bool() {
                client.run("CONFIG SET appendonly no").assert_ok();
                client.run("CONFIG SET appendonly yes").assert_ok();
            } else if round == 7 {
                client.run("SAVE").assert_ok();
            }
        }
    }
    let mut crashes = std::mem::take(&mut *crashes.lock());
    crashes.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(&a.1)));
    crashes.dedup_by(|a, b| a.0 == b.0);
    assert!(crashes.len() > 40);
    for (image, floor, step) in crashes {
        let context = format!("seed {seed}, before {step}, with {floor} acknowledged");
        let model = recover(&image, &context);
        assert!(models[floor..].contains(&model), "{context}: that data never was, or is too old");
    }
}

#[test]
fn power_loss_at_any_step_keeps_every_acknowledged_transaction_whole() {
    (0..2).for_each(|seed| cut_the_power_everywhere(seed, AppendFsync::Always));
}

#[test]
fn power_loss_under_everysec_keeps_whole_transactions_up_to_waitaof() {
    cut_the_power_everywhere(10, AppendFsync::EverySec);
}

/// Makes `count` steps in a row fail, from the `first`. False means that there was no such step.
fn fail_steps(first: usize, count: usize, appendfsync: AppendFsync) -> bool {
    let (disk, mut rng) = (SimulatedDisk::default(), Rng::with_seed(first as u64));
    // Its jumps only cut the pauses between retries short.
    let clock = Clock::system();
    let (server, mut client) = serve_with(&disk, config(appendfsync), &clock);
    let (steps, mut model) = (Arc::new(AtomicUsize::new(0)), Model::new());
    let counter = steps.clone();
    disk.observe(move |_, _| match counter.fetch_add(1, SeqCst) {
        step if (first..first + count).contains(&step) => Err(io::Error::other("broken")),
        _ => Ok(()),
    });
    let context = format!("{appendfsync:?}, failing {count} steps from step {first}");
    for round in 0..4 {
        wait_until("a write is taken", || {
            let (requests, next) = transaction(&model, &mut rng);
            client.send_bytes(&requests);
            let reply = outcome(&mut client);
            match &reply {
                Ok(Frame::Array(_)) => model = next,
                Ok(error) => assert!(matches!(error, Frame::Error(_)), "{}", show(error)),
                Err(_) => client = Client::connect(server.address().unwrap()),
            }
            assert!(read_model(&mut client) == model, "{context}: memory is wrong");
            if appendfsync == AppendFsync::Always && reply.is_ok() {
                let stored = open(&SimulatedDisk::holding(&disk.after_power_loss(0.5, &mut rng)));
                assert!(stored.expect(&context).1 == model, "{context}: the disk is wrong");
            }
            if !matches!(reply, Ok(Frame::Array(_))) {
                wait_until("writes resume", || {
                    clock.jump(Duration::from_secs(60));
                    client.info("aof_last_write_status") == "ok"
                });
            }
            matches!(reply, Ok(Frame::Array(_)))
        });
        if round == 1 {
            client.run("SAVE");
        }
        wait_until("all is synced", || {
            clock.jump(Duration::from_secs(60));
            show(&client.run("WAITAOF 1 0 0")) == "[1, 0]"
        });
    }
    assert!(recover(&disk.after_power_loss(0.0, &mut rng), &context) == model, "{context}");
    steps.load(SeqCst) > first
}

fn fail_everywhere(count: usize, appendfsync: AppendFsync) {
    let next = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| while fail_steps(next.fetch_add(1, SeqCst), count, appendfsync) {});
        }
    });
    assert!(next.into_inner() > 30);
}

#[test]
fn a_failure_at_any_step_is_never_acknowledged_and_writes_resume() {
    fail_everywhere(1, AppendFsync::Always);
}

#[test]
fn failures_during_the_cure_lose_nothing_either() {
    fail_everywhere(3, AppendFsync::Always);
}

#[test]
fn a_failed_sync_under_everysec_loses_no_acknowledged_write() {
    fail_everywhere(1, AppendFsync::EverySec);
}

#[test]
fn nobody_learns_of_a_write_whose_sync_fails() {
    let disk = SimulatedDisk::default();
    let (server, mut writer) = serve(&disk, AppendFsync::Always);
    let [mut subscriber, mut worker, mut reader] =
        [0; 3].map(|_| Client::connect(server.address().unwrap()));
    writer.run("SET balance 100").assert_ok();
    subscriber.run("SUBSCRIBE news");
    worker.send(&["BLPOP", "jobs", "0"]);
    wait_until("the worker waits", || writer.info("blocked_clients") == "1");
    let (stall, mut has_failed) = (disk.stall("sync"), false);
    disk.observe(move |_, step| match step.starts_with("sync") && !has_failed {
        true => {
            has_failed = true;
            Err(io::Error::other("broken"))
        }
        false => Ok(()),
    });
    writer.send_bytes(b"MULTI\r\nSET balance 0\r\nRPUSH jobs pay\r\nPUBLISH news paid\r\nEXEC\r\n");
    stall.wait_until_reached();
    reader.send(&["GET", "balance"]);
    drop(stall);
    outcome(&mut writer).unwrap().assert_error_contains("taken back");
    worker.read().assert_error_contains("taken back");
    subscriber.assert_closed();
    let seen = show(&reader.read());
    assert!(seen == "\"100\"" || seen.contains("taken back"), "{seen}");
    reader.run("GET balance").assert_is("\"100\"");
}

#[test]
fn what_a_start_after_kill_shows_survives_power_loss() {
    let disk = SimulatedDisk::default();
    let (server, mut client) = serve(&disk, AppendFsync::No);
    client.run("SET a 1").assert_ok();
    // From here on the old server changes nothing, as if it had been killed.
    disk.observe(|_, _| Err(io::Error::other("killed")));
    drop(server);
    disk.observe(|_, _| Ok(()));
    let (_executor, shown) = open(&disk).unwrap();
    assert!(recover(&what_is_synced(&disk), "after kill") == shown);
    assert_eq!(shown.len(), 1);
}

/// A folder with a snapshot and a cleanly stopped log, and each state that it went through.
pub fn stopped_folder(rng: &mut Rng) -> (Image, Vec<Model>) {
    let (disk, mut models) = (SimulatedDisk::default(), vec![Model::new()]);
    let (server, mut client) = serve(&disk, AppendFsync::Always);
    for round in 0..5 {
        let (requests, model) = transaction(models.last().unwrap(), rng);
        client.send_bytes(&requests);
        outcome(&mut client).unwrap();
        models.push(model);
        if round == 1 {
            client.run("SAVE").assert_ok();
        }
    }
    server.stop().unwrap();
    (disk.after_power_loss(1.0, rng), models)
}

#[test]
fn a_flipped_bit_anywhere_is_refused_and_changes_nothing() {
    let mut rng = Rng::with_seed(1);
    let (image, models) = stopped_folder(&mut rng);
    for (name, bytes) in &image {
        let is_framing = |at: usize| at < 140 || at + 70 > bytes.len();
        for at in (0..bytes.len()).filter(|&at| is_framing(at) || at % 29 == 0) {
            let mut damaged = image.clone();
            damaged.get_mut(name).unwrap()[at] ^= 1 << rng.u8(..8);
            let disk = SimulatedDisk::holding(&damaged);
            match open(&disk) {
                Err(error) => {
                    assert!(error.contains(name), "{name} at {at}: {error}");
                    assert!(disk.after_power_loss(1.0, &mut rng) == damaged);
                }
                // Either copy of the sync mark is enough.
                Ok((_, model)) => {
                    assert!(name.ends_with(".log") && SYNC_MARK.contains(&at), "{name} at {at}");
                    assert!(Some(&model) == models.last());
                }
            }
        }
    }
}

#[test]
fn mangled_files_are_refused_or_give_all_of_the_data() {
    let mut rng = Rng::with_seed(2);
    let (image, models) = stopped_folder(&mut rng);
    for round in 0..250 {
        let mut mangled = image.clone();
        let bytes = mangled.values_mut().nth(rng.usize(..image.len())).unwrap();
        let start = rng.usize(..bytes.len());
        let part = start..rng.usize(start..=bytes.len().min(start + 600));
        match rng.u8(..5) {
            0 => bytes.truncate(start),
            1 => bytes[part].fill(0),
            2 => rng.fill(&mut bytes[part]),
            3 => bytes.extend_from_within(part),
            _ => drop(bytes.drain(part)),
        }
        if let Ok((_, model)) = open(&SimulatedDisk::holding(&mangled)) {
            assert!(Some(&model) == models.last(), "round {round}");
        }
    }
}
