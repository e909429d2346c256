//! For every write command in the table: undo restores the exact state, and replaying the
//! effects reproduces it. `TIDELOCK_SEED` picks another run and `TIDELOCK_ROUNDS` a longer one.

use std::collections::BTreeSet;

use crate::support::dump::{Order, assert_same, dump};
use crate::support::generator::{DATABASES, Generator, Request};
use crate::support::setting;
use tidelock::commands::{Args, CommandError, flags::WRITE};
use tidelock::executor::table::{CommandEntry, Handler, table};
use tidelock::resp::{Frame, Parsed, Reply, RequestLimits, RequestParser, words};
use tidelock::store::{Audience, EventClass, ExpiryMode, Savepoint, Tx};

/// Runs a data command as the executor does.
fn run(tx: &mut Tx, args: &[&[u8]]) -> Frame {
    let command = table().find(Args(args)).expect("a known command");
    let Handler::Data(handler) = command.handler else {
        panic!("{} is not a data command", command.spec.name)
    };
    let (mut reply, savepoint) = (Reply::default(), tx.savepoint());
    let result = if command.spec.accepts(args.len()) {
        handler(tx, Args(args), &mut reply)
    } else {
        Err(CommandError::SYNTAX)
    };
    let frame = match result {
        Ok(()) => {
            let mut bytes = reply.bytes();
            let frame = Frame::read(&mut bytes).expect("a whole reply");
            assert!(bytes.is_empty(), "{} wrote more than one reply", command.spec.name);
            frame
        }
        Err(CommandError::WouldBlock(_)) => Frame::NullArray,
        Err(error) => {
            tx.roll_back_to(savepoint);
            Frame::Error(error.text().into())
        }
    };
    tx.remove_lazily_expired();
    frame
}

fn run_all(tx: &mut Tx, db: usize, unit: &[Request]) {
    tx.select(db);
    for request in unit {
        run(tx, &request.iter().map(Vec::as_slice).collect::<Vec<_>>());
    }
}

fn replay(tx: &mut Tx, mut effects: &[u8], context: &str) {
    tx.select(0);
    loop {
        let mut args = Vec::new();
        let Ok(Parsed::Request(used)) =
            RequestParser::default().parse(effects, RequestLimits::NONE, &mut args)
        else {
            assert!(effects.is_empty(), "{context}\nmalformed effects: {}", effects.escape_ascii());
            return tx.commit();
        };
        let reply = Audience::unwrap(&args).map_or(Frame::Null, |command| run(tx, command));
        assert!(
            !matches!(reply, Frame::Error(_)),
            "{context}\n{} gave {reply:?}",
            effects[..used].escape_ascii()
        );
        effects = &effects[used..];
    }
}

/// Expired keys that are still stored count too.
fn stored(tx: &mut Tx, order: Order) -> Vec<String> {
    let mode = tx.expiry_mode();
    tx.set_expiry_mode(ExpiryMode::Ignore);
    let lines = dump(DATABASES, order, |args| match args {
        // KEYS needs a user, so it is no data command.
        [b"KEYS", _] => Frame::Array(tx.entries().map(|it| Frame::Bulk(it.key().into())).collect()),
        _ => run(tx, args),
    });
    tx.set_expiry_mode(mode);
    lines
}

/// Gives the commands that changed something.
fn check(seed: u64, rounds: u64, commands: &[&'static CommandEntry]) -> BTreeSet<&'static str> {
    let mut generator = Generator::new(seed, 1_800_000_000_000);
    let (mut primary, mut replica) = (Tx::new(DATABASES, seed), Tx::new(DATABASES, 0));
    primary.record_effects(true);
    primary.max_string_len = 4096;
    replica.set_expiry_mode(ExpiryMode::Ignore);
    let mut have_written = BTreeSet::new();
    primary.set_clock(generator.now);
    // Random commands seldom get as far as pending entries by themselves.
    for key in ["stream:0", "stream:1"] {
        let add = format!("XADD {key} {}-* f v", generator.stream_ms);
        let create = format!("XGROUP CREATE {key} g 0");
        let read = format!("XREADGROUP GROUP g ann STREAMS {key} >");
        for line in [&add, &add, &add, &create, &read, &add] {
            run(&mut primary, &line.split(' ').map(str::as_bytes).collect::<Vec<_>>());
        }
    }
    replay(&mut replica, primary.effects().bytes(), "setting up");
    primary.commit();
    let mut before = stored(&mut primary, Order::Exact);
    for round in 0..rounds {
        generator.now += generator.rng.i64(0..100);
        primary.set_clock(generator.now);
        // The replica's clock must not matter.
        replica.set_clock(generator.now + generator.rng.i64(0..1_000_000));
        let chosen: Vec<_> = (0..generator.rng.usize(1..6))
            .map(|_| *generator.rng.choice(commands).unwrap())
            .collect();
        let unit: Vec<_> = chosen.iter().map(|command| generator.request(command)).collect();
        let lines: Vec<_> = unit
            .iter()
            .map(|request| {
                request.iter().map(|arg| words::quote(arg)).collect::<Vec<_>>().join(" ")
            })
            .collect();
        let context = format!("seed {seed}, round {round}:\n{}", lines.join("\n"));
        let db = usize::from(generator.rng.u32(..10) == 0);

        // Recording events changes when some commands remove an expired key.
        primary.record_events(if round % 2 == 0 { EventClass::all() } else { EventClass::empty() });
        run_all(&mut primary, db, &unit);
        primary.roll_back_to(Savepoint::start());
        assert!(!primary.has_changes() && primary.events().is_empty());
        assert_same(&before, &stored(&mut primary, Order::Exact), &format!("undo, {context}"));

        for (command, request) in chosen.iter().zip(&unit) {
            let effects = primary.effects().commands();
            run_all(&mut primary, db, std::slice::from_ref(request));
            if primary.effects().commands() > effects {
                have_written.insert(command.spec.name);
            }
        }
        replay(&mut replica, primary.effects().bytes(), &context);
        primary.commit();
        before = stored(&mut primary, Order::Exact);
        let replayed = stored(&mut replica, Order::Sorted);
        assert_same(
            &stored(&mut primary, Order::Sorted),
            &replayed,
            &format!("effects, {context}"),
        );
    }
    have_written
}

fn check_group(groups: &[&str]) {
    let is_data = |command: &&CommandEntry| matches!(command.handler, Handler::Data(_));
    let own: Vec<_> =
        table().all().filter(is_data).filter(|command| groups.contains(&command.group)).collect();
    // Other families' writes come in now and then, for wrong types, renames and flushes.
    let others = table().all().filter(is_data).filter(|command| command.spec.flags.contains(WRITE));
    // Commands about keys need the others to make some.
    let own_share = if groups == ["generic"] { 100 } else { 1500 };
    let often = own.iter().copied().filter(|command| !command.spec.name.starts_with("flush"));
    let commands: Vec<_> = others.chain(often.cycle().take(own_share)).collect();
    let mut idle: BTreeSet<_> = own
        .iter()
        .filter(|command| command.spec.flags.contains(WRITE))
        .map(|command| command.spec.name)
        .collect();
    let (first_seed, rounds) = (setting("TIDELOCK_SEED", 1), setting("TIDELOCK_ROUNDS", 400));
    for seed in first_seed..first_seed + 20 {
        idle = &idle - &check(seed, rounds, &commands);
        if idle.is_empty() {
            return;
        }
    }
    panic!("no generated call of these changed anything: {idle:?}");
}

macro_rules! families {
    ($($test:ident: $groups:expr,)*) => {
        $(#[test]
        fn $test() {
            check_group(&$groups);
        })*

        #[test]
        fn every_write_command_is_in_a_tested_group() {
            let tested = [$(&$groups[..]),*].concat();
            for command in table().all().filter(|command| command.spec.flags.contains(WRITE)) {
                // Functions are not keys; the scripting tests cover their undo and effects.
                let is_tested = tested.contains(&command.group) && matches!(command.handler, Handler::Data(_));
                assert!(is_tested || command.group == "scripting", "{} is not tested", command.spec.name);
            }
        }
    };
}

families! {
    strings: ["string", "bitmap"],
    keys: ["generic"],
    hashes: ["hash"],
    lists: ["list"],
    sets: ["set"],
    sorted_sets: ["sorted-set"],
    streams: ["stream"],
    hyperloglogs: ["hyperloglog"],
    geo_indexes: ["geo"],
}
