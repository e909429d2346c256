//! A group of real servers on real etcd. On a loaded machine it may fail over unasked, so nothing
//! here assumes that a primary stays one.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tidelock::resp::{Frame, words};

use super::network::{ETCD, Network};
use crate::etcd::{Etcd, lasting_address};
use crate::peer::free_address;
use crate::support::{Client, Expect, PATIENCE, TestServer, show};

pub const NAME: &str = "shop";

/// What a member logs after a full sync, after catching up from the primary's log, and after dropping
/// an unconfirmed tail.
pub const FULL_SYNC: &str = "keys from the primary";
pub const CAUGHT_UP: &str = "from its log";
pub const DROPPED_TAIL: &str = "which the group went on without";

pub struct Cluster {
    pub members: Vec<Member>,
    pub etcd: Etcd,
    pub network: Arc<Network>,
    /// What the servers that have since been replaced had logged.
    earlier_logs: String,
}

pub struct Member {
    /// `None` until its first start, and after the loss of its disk.
    pub server: Option<TestServer>,
    /// Tests connect here, so no cut keeps them from it.
    pub address: SocketAddr,
    /// The proxy that it announces.
    pub public: SocketAddr,
    pub sentinel: SocketAddr,
    pub flags: Vec<String>,
    is_running: bool,
}

/// Like `wait_until`, with a pause that leaves a small machine to the servers.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(started.elapsed() < 2 * PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

impl Cluster {
    /// Returns once all are in sync.
    pub fn start(count: usize) -> Self {
        let mut cluster = Self::prepare(count, &[]);
        (0..count).for_each(|at| cluster.run(at));
        cluster.until_in_sync(count);
        cluster
    }

    /// Starts only etcd.
    pub fn prepare(count: usize, flags: &[&str]) -> Self {
        let (etcd, network) = (Etcd::start(), Arc::<Network>::default());
        let member = |at| {
            let address = lasting_address();
            let sentinel = SocketAddr::new(address.ip(), free_address().port());
            let public = network.proxy(None, at, address);
            let own = format!(
                "--group {NAME} --etcd http://{} --bind {} --port {} --sentinel-port {} \
                 --replica-announce-ip {} --replica-announce-port {} --protected-mode no",
                network.proxy(Some(at), ETCD, etcd.address),
                address.ip(),
                address.port(),
                sentinel.port(),
                public.ip(),
                public.port(),
            );
            let flags = own.split(' ').chain(flags.iter().copied()).map(String::from).collect();
            Member { server: None, address, public, sentinel, flags, is_running: false }
        };
        Self {
            members: (0..count).map(member).collect(),
            etcd,
            network,
            earlier_logs: String::new(),
        }
    }

    /// Starts a member, unless it is running.
    pub fn run(&mut self, at: usize) {
        let member = &mut self.members[at];
        if std::mem::replace(&mut member.is_running, true) {
            return;
        }
        self.earlier_logs.extend(member.server.as_ref().map(TestServer::log));
        let flags: Vec<_> = member.flags.iter().map(String::as_str).collect();
        member.server = Some(match &member.server {
            Some(old) => old.try_start_again(&flags).unwrap(),
            None => TestServer::start_durable(&flags),
        });
        let id = eventually("it tells its id", || self.info(at)?.remove("group_member_id"));
        self.network.name(u64::from_str_radix(&id, 16).unwrap(), at);
    }

    pub fn server(&mut self, at: usize) -> &mut TestServer {
        self.members[at].server.as_mut().unwrap()
    }

    pub fn is_running(&self, at: usize) -> bool {
        self.members[at].is_running
    }

    pub fn kill(&mut self, at: usize) {
        self.members[at].server.iter_mut().for_each(TestServer::crash);
        self.members[at].is_running = false;
    }

    pub fn lose_disk(&mut self, at: usize) {
        self.kill(at);
        self.earlier_logs.extend(self.members[at].server.take().map(|server| server.log()));
    }

    /// How often any server has logged this so far.
    pub fn count_logged(&self, part: &str) -> usize {
        let running = self.members.iter().filter_map(|member| Some(member.server.as_ref()?.log()));
        running.chain([self.earlier_logs.clone()]).map(|log| log.matches(part).count()).sum()
    }

    pub fn connect(&self, at: usize) -> Client {
        Client::connect(self.members[at].address)
    }

    /// One command on a connection of its own. `None` means that no reply came soon.
    pub fn try_run(&self, at: usize, line: &str) -> Option<Frame> {
        let mut client = Client::try_connect(self.members[at].address).ok()?;
        client.stream().set_read_timeout(Some(Duration::from_secs(3))).unwrap();
        client.try_call(&words::split(line.as_bytes()).unwrap()).ok()
    }

    pub fn info(&self, at: usize) -> Option<HashMap<String, String>> {
        let text = self.try_run(at, "INFO group stats")?.text();
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        Some(fields.map(|(name, value)| (name.into(), value.into())).collect())
    }

    #[track_caller]
    pub fn field(&self, at: usize, name: &str) -> String {
        eventually(&format!("member {at} shows {name}"), || self.info(at)?.remove(name))
    }

    /// Waits until one of `among` takes writes.
    #[track_caller]
    pub fn primary_among(&self, among: &[usize]) -> usize {
        let takes_writes = |info: HashMap<_, _>| is_writable_primary(&info);
        eventually("there is a primary", || {
            among.iter().copied().find(|at| self.info(*at).is_some_and(takes_writes))
        })
    }

    #[track_caller]
    pub fn primary(&self) -> usize {
        self.primary_among(&Vec::from_iter(0..self.members.len()))
    }

    pub fn others(&self, than: usize) -> Vec<usize> {
        (0..self.members.len()).filter(|at| *at != than).collect()
    }

    /// Waits until this many members are in sync and following, and gives the primary.
    #[track_caller]
    pub fn until_in_sync(&self, count: usize) -> usize {
        let is_well =
            |line: &&String| line.contains("in_sync=1,online=1") && !line.ends_with("lag=-1");
        let is_complete = |info: HashMap<String, String>| {
            is_writable_primary(&info)
                && info["group_in_sync"] == count.to_string()
                && info.values().filter(is_well).count() == count
        };
        eventually(&format!("{count} members are in sync"), || {
            (0..self.members.len()).find(|at| self.info(*at).is_some_and(is_complete))
        })
    }

    /// Repeats a command on one member until the reply starts with `start`.
    #[track_caller]
    pub fn until_reply(&self, at: usize, line: &str, start: &str) -> String {
        eventually(&format!("member {at} answers {line} with {start}"), || {
            self.try_run(at, line)
                .map(|reply| show(&reply))
                .filter(|reply| reply.starts_with(start))
        })
    }

    /// Repeats a command, which must be safe to repeat, until a primary answers it with no error.
    #[track_caller]
    pub fn on_primary(&self, line: &str) -> Frame {
        eventually(line, || {
            self.try_run(self.primary(), line).filter(|it| !matches!(it, Frame::Error(_)))
        })
    }
}

fn is_writable_primary(info: &HashMap<String, String>) -> bool {
    info["group_role"] == "primary" && info["group_writes"] == "accepted"
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.network.close();
    }
}
