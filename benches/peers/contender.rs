//! One server under test.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use tempfile::TempDir;

use crate::peer::{self, PeerServer};

pub const NAMES: [&str; 3] = ["tidelock", "redis", "valkey"];

pub const IN_MEMORY: &[&str] = &["--appendonly", "no"];
pub const DURABLE: &[&str] = &["--appendonly", "yes", "--appendfsync", "always"];

pub struct Contender {
    pub name: &'static str,
    pub server: PeerServer,
}

impl Contender {
    pub fn start(name: &'static str, flags: &[&str]) -> Self {
        // The build folder is on a real disk, which the system's temporary folder may not be.
        Self::start_in(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap(), name, flags)
    }

    pub fn start_in(dir: TempDir, name: &'static str, flags: &[&str]) -> Self {
        let program = if name == NAMES[0] {
            PathBuf::from(env!("CARGO_BIN_EXE_tidelock"))
        } else {
            peer::program(name, "redis-server")
        };
        Self { name, server: PeerServer::start_program(&program, dir, flags) }
    }

    pub fn resident_bytes(&self) -> f64 {
        crate::support::resident_bytes(self.server.pid()) as f64
    }

    /// The time that all its threads have spent on a processor.
    pub fn cpu_time(&self) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.server.pid())).unwrap().flatten();
        let nanos = |stat: String| stat.split(' ').next()?.parse::<u64>().ok();
        Duration::from_nanos(
            threads
                .filter_map(|thread| {
                    nanos(fs::read_to_string(thread.path().join("schedstat")).ok()?)
                })
                .sum(),
        )
    }
}
