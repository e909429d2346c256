//! TLS with real clients, with Redis at either end of a link, in a group, and in the tools.

use std::net::SocketAddr;
use std::process::Command;

use crate::clients::{installed, sources};
use crate::etcd::Etcd;
use crate::peer::{PeerServer, free_address, program};
use crate::process::{Process, documented};
use crate::support::certificates::{Certificates, as_strs};
use crate::support::replication::{assert_in_step, follow, write_at_random};
use crate::support::{Expect, TestServer, show, wait_until};
use crate::tool::{Folder, Said};

const CLIENT_FLAGS: &str = "--cacert ./ca.crt --cert ./client.crt --key ./client.key";

fn ours(files: &Certificates, more: &str) -> (TestServer, SocketAddr) {
    let secure = free_address();
    let flags =
        files.server_flags(secure.port(), &format!("--port {} {more}", free_address().port()));
    (TestServer::start_durable(&as_strs(&flags)), secure)
}

fn redis(files: &Certificates, more: &str) -> (PeerServer, SocketAddr) {
    let secure = free_address();
    (PeerServer::start("redis", &as_strs(&files.server_flags(secure.port(), more))), secure)
}

fn python(files: &Certificates, arguments: &str) -> String {
    let (python, script) =
        (installed("python").join("bin/python"), sources("python").join("over_tls.py"));
    files.shell(&format!("{python:?} {script:?} {arguments}"))
}

fn tool(files: &Certificates, line: &str) -> Said {
    Folder::new().run(&as_strs(&files.words(line)))
}

#[test]
fn the_manuals_commands_work_with_redis_cli_redis_py_and_node() {
    let (files, secure) = (Certificates::new(), free_address());
    let (binary, port) = (env!("CARGO_BIN_EXE_tidelock"), secure.port());
    let block = |part| {
        let block = documented("tls.md", part).replace("6380", &port.to_string());
        block
            .replace("tidelock ", &format!("exec {binary:?} "))
            .replace("redis-cli", &program("redis", "redis-cli").display().to_string())
    };
    files.shell(&block("openssl req"));
    let mut serve = Command::new("bash");
    let _server =
        Process::start(serve.args(["-c", &block("--tls-port")]).current_dir(&files.0), secure);
    assert_eq!(files.shell(&block("PING")), "PONG\n");
    let renew =
        block("CONFIG SET").replace(" CONFIG", &format!(" -p {port} --tls {CLIENT_FLAGS} CONFIG"));
    assert_eq!(files.shell(&renew), "OK\n");
    assert_eq!(python(&files, &port.to_string()), "True 1 2\n");
    let script = installed("node").join("over-tls.js");
    assert_eq!(files.shell(&format!("node {script:?} {port}")), "1000 1001\n");
    files.shell(&block("tidelock races"));
}

#[test]
fn every_tls_setting_of_redis_is_here_with_its_default() {
    let (ours, redis) = (TestServer::start(&[]), PeerServer::start("redis", &[]));
    let [ours, theirs] = [ours.connect(), redis.connect()].map(|mut client| {
        let reply = client.run("CONFIG GET tls-* max-new-tls-*");
        let pairs = reply.items().unwrap().chunks(2).map(|pair| [show(&pair[0]), show(&pair[1])]);
        std::collections::BTreeSet::from_iter(pairs)
    });
    // Valkey has this one.
    let only_ours = ["\"tls-auto-reload-interval\"", "\"0\""].map(String::from);
    assert_eq!(Vec::from_iter(ours.symmetric_difference(&theirs)), [&only_ours]);
}

#[test]
fn replication_with_redis_works_both_ways_on_its_usual_certificates() {
    let files = Certificates::new();
    // One RSA certificate with no extensions serves both ends.
    files.shell("openssl genrsa -out server.key 2048");
    files.sign("server", "ca", 2, "");
    for (seed, protocol) in [(1, "TLSv1.3"), (2, "TLSv1.2")] {
        let flags = format!(
            "--tls-replication yes --tls-protocols {protocol} --repl-diskless-sync-delay 0"
        );
        let ((ours, our_port), (redis, redis_port)) = (ours(&files, &flags), redis(&files, &flags));
        let (mut ours, mut redis) = (ours.connect(), redis.connect());
        ours.run("SETRANGE large 1000000 end");
        follow(&mut redis, our_port);
        write_at_random(&mut ours, seed, 50);
        assert_in_step(&mut redis, &mut ours);

        redis.run("REPLICAOF NO ONE").assert_ok();
        redis.run("CLIENT KILL TYPE normal");
        ours.run("SET diverged 1").assert_ok();
        follow(&mut ours, redis_port);
        redis.run("APPEND large more");
        assert_in_step(&mut ours, &mut redis);
        assert!(redis.info("slave0").contains(&format!("port={},", our_port.port())));
    }
}

#[test]
fn a_group_and_its_sentinel_port_need_no_plain_port() {
    let (files, etcd) = (Certificates::new(), Etcd::start());
    let member = || {
        let sentinel = free_address().port();
        let flags = format!(
            "--port 0 --tls-replication yes --group safe --etcd {} --sentinel-port {sentinel} --group-timeout 600000",
            etcd.url
        );
        let (server, secure) = ours(&files, &flags);
        (server, secure, sentinel)
    };
    let says = |address, part: &str| {
        let info = files.connect(address, "client").try_run("INFO group");
        info.is_ok_and(|info| info.text().contains(part))
    };
    let (_first, first, sentinel) = member();
    wait_until("it has founded the group", || says(first, "group_role:primary"));
    let (_second, second, _) = member();
    wait_until("the other has joined", || says(first, "group_writes:accepted"));
    assert_eq!(python(&files, &format!("{sentinel} sentinel")), "1\n");
    let status = tool(&files, &format!("group --url rediss://{first} {CLIENT_FLAGS}"));
    status.assert(0, &[&format!("{first} primary"), &format!("{second} replica")]);

    wait_until("the primary has changed", || {
        let _ = files.connect(first, "client").try_run("FAILOVER");
        says(second, "group_role:primary")
    });
    wait_until("it takes writes", || says(second, "group_writes:accepted"));
    files.connect(second, "client").run("INCR python").assert_is("2");
}

#[test]
fn the_tools_reach_redis_over_tls_and_say_why_when_they_cannot() {
    let files = Certificates::new();
    files.issue("server", "ca", "subjectAltName=DNS:cache.test");
    files.shell("cat client.crt client.key > both.pem");
    let (server, secure) = redis(&files, "--requirepass s3cret");
    let url = format!("--url rediss://:s3cret@{secure}");
    let compare = "compare --clients 2 --keys 1 --seconds 10ms --rounds 1 --timeout 60";
    tool(&files, &format!("{compare} {url} {CLIENT_FLAGS} --sni cache.test"))
        .assert(0, &["script"]);

    let races = |flags: &str| tool(&files, &format!("races --seconds 1ms {flags}"));
    races(&format!("{url} --insecure --cert ./both.pem")).assert(0, &[]);
    for (flags, reason) in [
        (format!("{url} {CLIENT_FLAGS}"), "its certificate is not for 127.0.0.1"),
        (format!("{url} --cert ./both.pem"), "not signed by a trusted CA"),
        (format!("{url} --insecure"), "client certificate"),
        (format!("{url} --cacert ./none.crt"), "none.crt: No such file"),
        (format!("--url redis://:s3cret@{secure}"), "if that is a TLS port"),
        (format!("--url redis://{} {CLIENT_FLAGS}", server.address), "scheme is rediss"),
    ] {
        assert!(!races(&flags).assert(2, &[reason]).stderr.contains("s3cret"));
    }

    files.issue("server", "ca", "");
    let (_server, secure) = redis(&files, "");
    races(&format!("--url rediss://{secure} {CLIENT_FLAGS}")).assert(0, &[]);
}
