use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;

use super::{Client, wait_until};

/// The real binary, on a free port, with a data folder of its own. Dropping it kills it.
pub struct TestServer {
    child: Child,
    pub address: SocketAddr,
    /// Holds `data/` and `server.log`.
    home: Arc<TempDir>,
    flags: Vec<String>,
}

impl TestServer {
    /// A server that writes nothing to disk.
    #[track_caller]
    pub fn start(flags: &[&str]) -> Self {
        Self::start_durable(&[&["--appendonly", "no", "--save", ""], flags].concat())
    }

    /// A server with the default settings.
    #[track_caller]
    pub fn start_durable(flags: &[&str]) -> Self {
        Self::try_start(flags, |_| {}).expect("the server starts")
    }

    /// `prepare` may fill the data folder first. A server that exits gives its output.
    pub fn try_start(flags: &[&str], prepare: impl FnOnce(&Path)) -> Result<Self, String> {
        let home = TempDir::new().unwrap();
        fs::create_dir(home.path().join("data")).unwrap();
        prepare(&home.path().join("data"));
        Self::spawn(Arc::new(home), flags.iter().map(ToString::to_string).collect())
    }

    fn spawn(home: Arc<TempDir>, flags: Vec<String>) -> Result<Self, String> {
        let log = File::create(home.path().join("server.log")).unwrap();
        let child = Command::new(env!("CARGO_BIN_EXE_tidelock"))
            .args(["--port", "0", "--bind", "127.0.0.1", "--dir"])
            .arg(home.path().join("data"))
            .args(&flags)
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        let mut server = Self { child, address: ([127, 0, 0, 1], 0).into(), home, flags };
        let mut address = None;
        wait_until("the server is ready or has exited", || {
            let log = server.log();
            let line = log
                .split_once("Ready to accept connections on ")
                .and_then(|(_, rest)| rest.split_once(['\n', '"', ' ']));
            address = line.and_then(|(address, _)| address.parse().ok());
            address.is_some() || server.child.try_wait().unwrap().is_some()
        });
        server.address = address.ok_or_else(|| server.log())?;
        Ok(server)
    }

    pub fn connect(&self) -> Client {
        Client::connect(self.address)
    }

    pub fn dir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.home.path().join("server.log")).unwrap()).into()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// After STOP it returns only once every thread has stopped.
    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
        if signal == Signal::STOP {
            let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            waitid(WaitId::Pid(self.pid()), options).unwrap();
        }
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_until("the server exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    /// kill -9, if it is still running.
    pub fn crash(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Another server on the same folder, with other flags.
    pub fn try_start_again(&self, flags: &[&str]) -> Result<Self, String> {
        Self::spawn(self.home.clone(), flags.iter().map(ToString::to_string).collect())
    }

    #[track_caller]
    pub fn crash_and_restart(mut self) -> Self {
        self.crash();
        Self::spawn(self.home.clone(), self.flags.clone()).expect("the server starts again")
    }

    /// The process's resident memory in bytes.
    pub fn resident_bytes(&self) -> usize {
        resident_bytes(self.child.id())
    }
}

impl Drop for TestServer {
    fn drop(&mut self) {
        self.crash();
        if std::thread::panicking() {
            eprintln!("--- the server's log ---\n{}", self.log());
        }
    }
}

pub fn resident_bytes(pid: u32) -> usize {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1024
}
