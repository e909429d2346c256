//! What a HyperLogLog costs the log, and where its count is cached.

use tidelock::commands::Args;
use tidelock::executor::table::{Handler, table};
use tidelock::resp::Reply;
use tidelock::store::{Savepoint, Tx};

use crate::support::replication::{catch_up, follow};
use crate::support::{Client, Expect, TestServer};

fn run(tx: &mut Tx, line: &str) {
    let args = Vec::from_iter(line.split(' ').map(str::as_bytes));
    let Handler::Data(handler) = table().find(Args(&args)).unwrap().handler else { panic!() };
    handler(tx, Args(&args), &mut Reply::default()).unwrap();
}

fn adding(elements: std::ops::Range<usize>) -> String {
    elements.fold("PFADD seen".into(), |line, element| format!("{line} {element}"))
}

#[test]
fn a_dense_value_is_changed_in_place_and_logged_as_its_command() {
    let mut tx = Tx::new(1, 0);
    let stored = |tx: &Tx| {
        let bytes = tx.string(b"seen").unwrap().unwrap().bytes();
        (bytes.as_ptr(), bytes.to_vec())
    };
    run(&mut tx, &adding(0..3000));
    run(&mut tx, "PFCOUNT seen");
    tx.commit();
    tx.record_effects(true);
    let before = stored(&tx);
    assert_eq!(before.1.len(), 12304);

    run(&mut tx, &adding(2990..3010));
    run(&mut tx, "PFCOUNT seen");
    assert!(stored(&tx).0 == before.0 && stored(&tx).1 != before.1);
    assert!(tx.effects().commands() == 2 && tx.effects().bytes().len() < 200);
    tx.roll_back_to(Savepoint::start());
    assert!(stored(&tx) == before);
}

#[test]
fn values_and_their_cached_counts_survive_a_crash() {
    let server = TestServer::start_durable(&[]);
    let mut client = server.connect();
    for line in
        [&adding(0..3000), "PFCOUNT seen", "PFADD few a b", "PFMERGE all few", "PFCOUNT few"]
    {
        client.run(line);
    }
    let before = client.run("MGET seen few all");
    assert_eq!(server.crash_and_restart().connect().run("MGET seen few all"), before);
}

#[test]
fn a_replica_counts_without_changing_its_copy() {
    let servers = [TestServer::start(&[]), TestServer::start(&[])];
    let [mut primary, mut replica] = servers.each_ref().map(TestServer::connect);
    let bytes = |client: &mut Client| client.run("GET seen");
    follow(&mut replica, servers[0].address);
    primary.run("PFADD seen a b c");
    catch_up(&mut replica, &mut primary);
    replica.run("PFCOUNT seen").assert_is("3");
    assert_eq!(bytes(&mut replica), bytes(&mut primary));

    primary.run("PFCOUNT seen").assert_is("3");
    catch_up(&mut replica, &mut primary);
    assert_eq!(bytes(&mut replica), bytes(&mut primary));
}
