//! Bytes through TLS, and the limits on handshakes.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::{Resource, Rlimit, prlimit};

use super::{start, wait_for_line};
use crate::support::certificates::Certificates;
use crate::support::replication::{assert_in_step, follow, wait_for_field, write_at_random};
use crate::support::{Client, Expect};

#[test]
fn port_0_leaves_only_the_tls_port() {
    let files = Certificates::new();
    let (server, secure) = start(&files, "--port 0");
    let info = files.connect(secure, "client").run("INFO server").text();
    assert!(info.contains(&format!("tcp_port:{}\r\n", secure.port())));
    assert_eq!((server.address, server.log().matches("Ready to accept").count()), (secure, 1));
    assert!(Client::connect(secure).try_call(&["PING"]).is_err());
    wait_for_line(&server, "Failed TLS handshake: it does not speak TLS");
}

#[test]
fn large_values_arrive_whole_at_a_client_that_reads_late() {
    let files = Certificates::new();
    let (_server, secure) = start(&files, "");
    let (mut client, mut random) = (files.connect(secure, "client"), fastrand::Rng::with_seed(1));
    let sizes = [0, 1, 4096, 16_383, 16_384, 65_535, 65_536, 65_537, 700_000];
    let values = sizes.map(|size| Vec::from_iter((0..size).map(|_| random.u8(..))));
    for (at, value) in values.iter().enumerate() {
        client.try_send(&[b"SET", at.to_string().as_bytes(), value]).unwrap();
        client.read().assert_ok();
    }
    // Together these are more than the sockets hold.
    let order = Vec::from_iter((0..200).map(|_| random.usize(..values.len())));
    order.iter().for_each(|at| client.try_send(&["GET", &at.to_string()]).unwrap());
    order.iter().for_each(|&at| assert!(client.read().as_bytes() == Some(&values[at][..])));
}

#[test]
fn a_record_may_come_a_byte_at_a_time() {
    let files = Certificates::new();
    let (server, secure) = start(&files, "");
    let (mut client, mut other) = (files.connect(secure, "client"), server.connect());
    client.run("PING").assert_is("PONG");
    let (stream, mut record) = (client.0.get_mut(), Vec::new());
    stream.conn.writer().write_all(b"ECHO slowly\r\n").unwrap();
    stream.conn.write_tls(&mut record).unwrap();
    for byte in record {
        stream.sock.write_all(&[byte]).unwrap();
        other.run("PING");
    }
    client.read().assert_is("\"slowly\"");
    client
        .0
        .get_mut()
        .sock
        .write_all(b"\x17\x03\x03\x00\x20not what the key would have made")
        .unwrap();
    assert!(client.0.read(&mut [0]).is_err());
    other.run("PING").assert_is("PONG");
}

#[test]
fn requests_sent_with_the_handshake_and_a_goodbye_are_answered() {
    let files = Certificates::new();
    let (_server, secure) = start(&files, "");
    let mut client = files.connect(secure, "client");
    let stream = client.0.get_mut();
    stream.conn.writer().write_all(b"INCR n\r\nINCR n\r\n").unwrap();
    while stream.conn.is_handshaking() {
        stream.conn.write_tls(&mut stream.sock).unwrap();
        stream.conn.read_tls(&mut stream.sock).unwrap();
        stream.conn.process_new_packets().unwrap();
    }
    stream.conn.send_close_notify();
    // This would fail if the server closed without a goodbye of its own.
    let mut replies = String::new();
    stream.read_to_string(&mut replies).unwrap();
    assert_eq!(replies, ":1\r\n:2\r\n");
}

#[test]
fn messages_and_refusals_go_through_tls() {
    let files = Certificates::new();
    let (_server, secure) = start(&files, "--maxclients 2");
    let [mut listener, mut sender] = [(); 2].map(|()| files.connect(secure, "client"));
    listener.run("SUBSCRIBE news");
    sender.run("PUBLISH news hello").assert_is("1");
    listener.read().assert_is(r#"["message", "news", "hello"]"#);
    files.connect(secure, "client").read().assert_error_contains("max number of clients");
}

#[test]
fn stalled_handshakes_give_way_to_a_real_client() {
    let files = Certificates::new();
    let (server, secure) = start(&files, "");
    // The server may not hold a descriptor for each of them.
    let limit = Rlimit { current: Some(600), maximum: Some(600) };
    prlimit(Some(server.pid()), Resource::Nofile, limit).unwrap();
    let mut established = files.connect(secure, "client");
    established.run("PING").assert_is("PONG");
    let stall = |_| {
        let mut socket = TcpStream::connect(secure).unwrap();
        socket.write_all(b"\x16\x03\x01").unwrap();
        socket
    };
    let _stalled = Vec::from_iter((0..640).map(stall));
    established.run("PING").assert_is("PONG");
    files.connect(secure, "client").run("PING").assert_is("PONG");
    wait_for_line(&server, "Failed TLS handshake: it stalled");
    assert!(!server.log().contains("Cannot accept"));
}

#[test]
fn a_lone_stalled_handshake_is_closed() {
    let files = Certificates::new();
    let (_server, secure) = start(&files, "");
    Client::connect(secure).assert_closed();
}

#[test]
fn a_replica_follows_over_tls_and_checks_its_primary() {
    let files = Certificates::new();
    files.self_signed("other");
    let (primary, secure) = start(&files, "");
    let (replica, own) = start(
        &files,
        "--tls-replication yes --tls-client-cert-file ./client.crt --tls-client-key-file ./client.key",
    );
    let (mut to_primary, mut to_replica) = (primary.connect(), replica.connect());
    to_primary.run("SETRANGE large 3000000 end");
    follow(&mut to_replica, secure);
    write_at_random(&mut to_primary, 1, 200);
    assert_in_step(&mut to_replica, &mut to_primary);
    assert!(to_primary.info("slave0").contains(&format!("port={},", own.port())));

    to_replica.call(&files.words("CONFIG SET tls-ca-cert-file ./other.crt")).assert_ok();
    to_replica.run("CLIENT KILL TYPE master").assert_is("1");
    wait_for_line(&replica, "its certificate is not signed by a trusted CA");
    wait_for_field(&mut to_replica, "master_link_status", "down");
}
