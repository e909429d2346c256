//! Real Sentinel fails over between tidelock servers while a client makes transfers.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tempfile::TempDir;
use tidelock::resp::Frame;

use crate::peer::{free_address, program};
use crate::process::{Process, documented};
use crate::support::replication::*;
use crate::support::{Client, Expect, show, wait_until};

const TOTAL: i64 = 1_000_000;
const TRANSFER: &str = "redis.call('DECR', 'alice') redis.call('INCR', 'bob') \
    return redis.call('SADD', 'receipts', ARGV[1])";

/// A server that starts from its configuration file, as Sentinel needs.
struct Node {
    process: Option<Process>,
    address: SocketAddr,
    home: TempDir,
}

impl Node {
    fn start(mut command: Command, settings: &str) -> Self {
        let (address, home) = (free_address(), TempDir::new().unwrap());
        let (port, dir) = (address.port(), home.path().display());
        let file = home.path().join("node.conf");
        fs::write(&file, format!("bind 127.0.0.1\nport {port}\ndir {dir}\n{settings}")).unwrap();
        Self { process: Some(Process::start(command.arg(file), address)), address, home }
    }

    fn tidelock() -> Command {
        Command::new(env!("CARGO_BIN_EXE_tidelock"))
    }

    fn restart(&mut self) {
        let file = self.home.path().join("node.conf");
        self.process = Some(Process::start(Self::tidelock().arg(file), self.address));
    }

    fn connect(&self) -> Client {
        Client::connect(self.address)
    }
}

/// The block in the manual, with this test's address and less patience.
fn sentinel_settings(primary: SocketAddr) -> String {
    let documented = documented("replication.md", "sentinel monitor");
    documented
        .replace("5000", "2000")
        .replace("10.0.0.1 6379", &format!("127.0.0.1 {}", primary.port()))
}

fn ask_for_primary(sentinel: &Node) -> SocketAddr {
    let reply = sentinel.connect().run("SENTINEL GET-MASTER-ADDR-BY-NAME shop");
    let [host, port] = reply.items().unwrap() else { panic!("{}", show(&reply)) };
    format!("{}:{}", host.text(), port.text()).parse().unwrap()
}

/// What a Sentinel-aware client does: ask, connect, check the role, and start over at any error.
fn transfer_until(
    is_over: impl Fn() -> bool,
    sentinel: &Node,
    script: &str,
    mut note_confirmed: impl FnMut(String),
) {
    let mut receipts = (0..).map(|number: u64| number.to_string());
    let mut converse = || -> io::Result<()> {
        let mut client = Client::try_connect(ask_for_primary(sentinel))?;
        if client.try_call(&["ROLE"])?.items().unwrap()[0].text() != "master" {
            return Ok(());
        }
        while !is_over() {
            let receipt = receipts.next().unwrap();
            match client.try_call(&["EVALSHA", script, "0", &receipt])? {
                Frame::Int(1) => {}
                refusal => {
                    refusal.assert_error_contains("READONLY");
                    break;
                }
            }
            if client.try_call(&["WAIT", "2", "200"])? == Frame::Int(2) {
                note_confirmed(receipt);
            }
        }
        Ok(())
    };
    while !is_over() {
        let _ = converse();
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}

#[test]
fn a_failover_loses_no_confirmed_transfer_and_the_old_primary_rejoins() {
    let mut nodes = vec![Node::start(Node::tidelock(), "")];
    let following = format!("replicaof 127.0.0.1 {}\n", nodes[0].address.port());
    nodes.extend([(); 2].map(|()| Node::start(Node::tidelock(), &following)));
    let mut first = nodes[0].connect();
    first.run(&format!("SET alice {TOTAL}")).assert_ok();
    let script = first.call(&["SCRIPT", "LOAD", TRANSFER]).text();
    first.run("WAIT 2 0").assert_is("2");
    let settings = sentinel_settings(nodes[0].address);
    let sentinels =
        [(); 3].map(|()| Node::start(Command::new(program("redis", "redis-sentinel")), &settings));
    for sentinel in &sentinels {
        wait_until("each Sentinel knows everyone", || {
            let known = sentinel.connect().info("master0");
            known.contains("status=ok") && known.contains("slaves=2,sentinels=3")
        });
    }

    let (count, mut confirmed) = (AtomicUsize::new(0), BTreeSet::new());
    std::thread::scope(|scope| {
        let note = |receipt| {
            confirmed.insert(receipt);
            count.fetch_add(1, Relaxed);
        };
        let failing_over = scope.spawn(|| {
            wait_until("transfers are confirmed", || count.load(Relaxed) > 100);
            nodes[0].process = None;
            wait_until("Sentinel names another", || {
                ask_for_primary(&sentinels[0]) != nodes[0].address
            });
            let before = count.load(Relaxed);
            nodes[0].restart();
            wait_until("both replicas confirm again", || count.load(Relaxed) > before + 100);
        });
        transfer_until(|| failing_over.is_finished(), &sentinels[0], &script, note);
    });

    let address = ask_for_primary(&sentinels[0]);
    let mut primary = Client::connect(address);
    let receipts = primary.run("SMEMBERS receipts");
    let receipts: BTreeSet<_> = receipts.items().unwrap().iter().map(Expect::text).collect();
    assert!(receipts.is_superset(&confirmed));
    let moved = receipts.len() as i64;
    primary.run("MGET alice bob").assert_is(&format!(r#"["{}", "{moved}"]"#, TOTAL - moved));
    for node in &nodes {
        let file = fs::read_to_string(node.home.path().join("node.conf")).unwrap();
        let follows = file.contains(&format!("replicaof 127.0.0.1 {}", address.port()));
        assert_eq!(follows, node.address != address, "{file}");
        if follows {
            assert_in_step(&mut node.connect(), &mut primary);
        } else {
            assert!(!file.contains("replicaof 127"), "{file}");
        }
    }
}
