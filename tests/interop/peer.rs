//! Real Redis and Valkey, from the folder that benches/install-peers.sh prints.
#![allow(dead_code, reason = "each group of tests uses its own part")]

use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;
use tidelock::resp::Frame;

pub use crate::support::free_address;
use crate::support::{Client, wait_until};

/// `program("redis", "redis-cli")`
pub fn program(peer: &str, name: &str) -> PathBuf {
    let peers = std::env::var_os("TIDELOCK_PEERS")
        .expect("TIDELOCK_PEERS is set; use tests/interop/run.sh");
    Path::new(&peers).join(peer).join("bin").join(name)
}

/// Dropping it kills it.
pub struct PeerServer {
    child: Child,
    pub address: SocketAddr,
    pub dir: TempDir,
}

impl PeerServer {
    /// `peer` is `redis` or `valkey`. It saves nothing unless `flags` or a command ask.
    pub fn start(peer: &str, flags: &[&str]) -> Self {
        Self::start_in(TempDir::new().unwrap(), peer, flags)
    }

    pub fn start_in(dir: TempDir, peer: &str, flags: &[&str]) -> Self {
        Self::start_program(&program(peer, "redis-server"), dir, flags)
    }

    /// Any program that takes redis-server's flags.
    pub fn start_program(program: &Path, dir: TempDir, flags: &[&str]) -> Self {
        Self::launch(Command::new(program), dir, flags)
    }

    /// With an empty configuration file, `redis.conf` in its folder.
    pub fn start_with_file(peer: &str, flags: &[&str]) -> Self {
        let (dir, mut command) =
            (TempDir::new().unwrap(), Command::new(program(peer, "redis-server")));
        std::fs::write(dir.path().join("redis.conf"), "").unwrap();
        command.arg(dir.path().join("redis.conf"));
        Self::launch(command, dir, flags)
    }

    fn launch(mut command: Command, dir: TempDir, flags: &[&str]) -> Self {
        let address = free_address();
        let child = command
            .args([
                "--bind",
                "127.0.0.1",
                "--port",
                &address.port().to_string(),
                "--save",
                "",
                "--dir",
            ])
            .arg(dir.path())
            .args(flags)
            .stdout(Stdio::null())
            .spawn()
            .expect("the peer is installed");
        let mut server = Self { child, address, dir };
        wait_until("the peer has loaded its data", || {
            assert!(server.child.try_wait().unwrap().is_none(), "{command:?} exited at start");
            let is_loading =
                |reply| matches!(reply, Frame::Error(text) if text.starts_with(b"LOADING"));
            TcpStream::connect(address).is_ok() && !is_loading(server.connect().run("PING"))
        });
        server
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// kill -9, keeping the data folder.
    pub fn crash(mut self) -> TempDir {
        std::mem::replace(&mut self.dir, TempDir::new().unwrap())
    }

    pub fn connect(&self) -> Client {
        Client::connect(self.address)
    }
}

impl Drop for PeerServer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
