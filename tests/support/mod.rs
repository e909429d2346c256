//! What the tests share: a real server process, a client, random commands and a dump of all data.
#![allow(dead_code, unused_imports, reason = "each test target uses its own part")]

pub mod certificates;
mod client;
mod clocked;
pub mod disk;
pub mod dump;
pub mod events;
pub mod folder;
pub mod from_file;
pub mod generator;
pub mod metrics;
pub mod replication;
mod server;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

pub use client::{Client, Expect, show};
pub use clocked::ClockedServer;
pub use server::{TestServer, resident_bytes};

/// How long a test waits for something that should happen at once.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A number from the environment, for choosing another or a longer random run.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a whole number"))
}

/// A loopback address that nothing listens on just now.
pub fn free_address() -> SocketAddr {
    // Below the ports that the kernel hands out, so that no connection takes it before its server does.
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || 10_000 + (std::process::id() % 200 * 100 + TAKEN.fetch_add(1, Relaxed)) % 20_000;
    let bind = |port| try_address(([127, 0, 0, 1], port as u16).into());
    std::iter::repeat_with(next).take(20_000).find_map(bind).unwrap()
}

/// Gives `address` if a server could listen there. Port 0 becomes a free port.
pub fn try_address(address: SocketAddr) -> Option<SocketAddr> {
    // A process that another test is starting holds a copy of each socket for a moment. One that
    // does not listen is then in no server's way.
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&address.into()).ok()?;
    socket.local_addr().unwrap().as_socket()
}

/// A script that takes at least this long, and returns nothing.
pub fn slow_script(time: Duration) -> String {
    format!("local from = os.clock() repeat until os.clock() > from + {}", time.as_secs_f64())
}

/// Asks until `is_done` says yes.
#[track_caller]
pub fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_done() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}
