//! Real etcd, from the folder that benches/install-peers.sh prints.
#![allow(dead_code, reason = "the tests and the benchmark each use their own part")]

use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::peer::program;
use crate::support::{try_address, wait_until};

/// A free port on a loopback address of its own, so that no outgoing connection takes the port
/// while its server is down.
pub fn lasting_address() -> SocketAddr {
    let ip = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
    try_address((ip, 0).into()).unwrap()
}

/// One node, which is a whole cluster unless it comes from [`Etcd::start_cluster`]. Dropping it kills it.
pub struct Etcd {
    child: Option<Child>,
    pub address: SocketAddr,
    pub url: String,
    flags: Vec<String>,
    dir: TempDir,
}

impl Etcd {
    pub fn start() -> Self {
        Self::start_at(lasting_address(), "http", &[])
    }

    pub fn start_cluster(count: usize) -> Vec<Self> {
        let peers: Vec<_> =
            (0..count).map(|at| format!("n{at}=http://{}", lasting_address())).collect();
        let start = |peer: &String| {
            let (name, url) = peer.split_once('=').unwrap();
            // The later of two flags wins.
            let flags = format!(
                "--name {name} --listen-peer-urls {url} --initial-advertise-peer-urls {url} \
                 --initial-cluster {} --heartbeat-interval 100 --election-timeout 1000",
                peers.join(",")
            );
            let flags: Vec<_> = flags.split(' ').map(String::from).collect();
            Self::start_at(lasting_address(), "http", &flags)
        };
        peers.iter().map(start).collect()
    }

    pub fn start_at(address: SocketAddr, scheme: &str, flags: &[String]) -> Self {
        let (url, dir) = (format!("{scheme}://{address}"), TempDir::new().unwrap());
        let mut etcd = Self { child: None, address, url, flags: flags.into(), dir };
        etcd.restart();
        etcd
    }

    /// Starts it, unless it is running.
    pub fn restart(&mut self) {
        let peer_url = format!("http://{}", lasting_address());
        let child = self.child.get_or_insert_with(|| {
            Command::new(program("etcd", "etcd"))
                .arg("--data-dir")
                .arg(self.dir.path().join("data"))
                .args(["--listen-client-urls", &self.url, "--advertise-client-urls", &self.url])
                .args(["--listen-peer-urls", &peer_url, "--initial-advertise-peer-urls", &peer_url])
                .args(["--initial-cluster", &format!("default={peer_url}")])
                .args([
                    "--heartbeat-interval",
                    "20",
                    "--election-timeout",
                    "200",
                    "--bcrypt-cost",
                    "4",
                ])
                .args(&self.flags)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .expect("etcd is installed")
        });
        wait_until("etcd listens", || {
            assert!(child.try_wait().unwrap().is_none(), "etcd exited at start");
            TcpStream::connect(self.address).is_ok()
        });
    }

    pub fn signal(&self, signal: Signal) {
        self.child.iter().for_each(|child| kill_process(Pid::from_child(child), signal).unwrap());
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = (child.kill(), child.wait());
        }
    }

    /// Runs etcdctl until it succeeds.
    pub fn control(&self, args: &[&str]) {
        let mut command = Command::new(program("etcd", "etcdctl"));
        command.args(["--endpoints", &self.url]).args(args).stdout(Stdio::null());
        wait_until("etcdctl succeeds", || command.status().unwrap().success());
    }

    pub fn until_key_exists(&self, key: &str) {
        let mut command = Command::new(program("etcd", "etcdctl"));
        command.args(["--endpoints", &self.url, "get", "--keys-only", key]);
        wait_until("the key exists", || {
            command.output().unwrap().stdout.starts_with(key.as_bytes())
        });
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        self.kill();
    }
}
