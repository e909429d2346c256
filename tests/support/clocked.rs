//! A server within the test's process, whose clock the test can move forward.

use tempfile::TempDir;
use tidelock::Server;
use tidelock::clock::Clock;
use tidelock::config::Loader;

use super::Client;

/// Listens on a free loopback port, and writes nothing to disk.
pub struct ClockedServer {
    server: Server,
    pub clock: Clock,
    _dir: TempDir,
}

impl ClockedServer {
    /// Its clock runs, and can also jump.
    pub fn start() -> Self {
        Self::start_with(Clock::system())
    }

    /// Its clock moves only when it jumps.
    pub fn stopped() -> Self {
        Self::start_with(Clock::stopped())
    }

    pub fn start_with(clock: Clock) -> Self {
        let (dir, mut loader) = (TempDir::new().unwrap(), Loader::default());
        let path = dir.path().to_str().unwrap();
        for (name, value) in [
            ("port", "0"),
            ("bind", "127.0.0.1"),
            ("appendonly", "no"),
            ("save", ""),
            ("dir", path),
        ] {
            loader.read_flag(name.as_bytes(), &[value.into()]);
        }
        let server = Server::start_with_clock(loader.finish().unwrap(), clock.clone()).unwrap();
        Self { server, clock, _dir: dir }
    }

    pub fn connect(&self) -> Client {
        Client::connect(self.server.address().unwrap())
    }
}
