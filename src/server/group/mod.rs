//! The threads of a member of a failover group. None of them takes the executor's lock.

mod sentinel;
mod sentinel_commands;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::time::{sleep, timeout};

use super::error::ServerError;
use super::hub::Hub;
use super::links;
use super::listener::Listener;
use crate::config::Config;
use crate::executor::Shared;
use crate::group::{Etcd, Group, Node};

/// Longer than a heartbeat and a read of the record together.
const TIME_TO_LEARN_OF_JOINING: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(25);

/// All that can be refused before the data is loaded.
pub struct Prepared {
    etcd: Etcd,
    sentinel_listeners: Vec<Listener>,
}

/// Checks the group's settings, and reads etcd's certificates. `None` outside a group.
pub fn check(config: &Config) -> Result<Option<Etcd>, ServerError> {
    config.check_group().map_err(|(name, why)| ServerError::Settings(format!("{name}: {why}")))?;
    config.is_in_group().then(|| Etcd::new(config)).transpose().map_err(ServerError::Settings)
}

/// `None` outside a group.
pub fn prepare(config: &Config) -> Result<Option<Prepared>, ServerError> {
    let Some(etcd) = check(config)? else { return Ok(None) };
    let sentinel_listeners = match config.sentinel_port {
        0 => Vec::new(),
        port => Listener::bind_all(&mut Config { port, unixsocket: None, ..config.clone() })?,
    };
    Ok(Some(Prepared { etcd, sentinel_listeners }))
}

/// Dropping it stops them.
pub struct GroupThreads {
    group: Arc<Group>,
    runtime: Option<Runtime>,
}

impl Prepared {
    pub fn start(self, hub: &Arc<Hub>) -> io::Result<GroupThreads> {
        let group =
            hub.group.clone().ok_or_else(|| io::Error::other("a member needs a data folder"))?;
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("group")
            .enable_all()
            .build()?;
        hub.heartbeat_thread.get_or_init(|| runtime.handle().clone());
        runtime.spawn(tick(hub.shared.clone(), group.clone()));
        runtime.spawn(links::answer_heartbeats(hub.clone(), group.clone()));
        runtime.spawn(links::probe_members(hub.clone(), group.clone()));
        for listener in self.sentinel_listeners {
            tracing::info!("Answering as a Sentinel on {}", listener.name());
            runtime.spawn(sentinel::accept_all(
                listener.into_socket(),
                hub.shared.clone(),
                group.clone(),
            ));
        }
        let threads = GroupThreads { group: group.clone(), runtime: Some(runtime) };
        std::thread::Builder::new()
            .name("etcd".into())
            .spawn(move || group.talk_to_etcd(self.etcd))?;
        Ok(threads)
    }
}

impl GroupThreads {
    /// Hands over, or leaves the in-sync members, so that the others need not wait for a timeout.
    pub async fn leave(self, shared: &Shared) {
        let config = shared.config.read().clone();
        let seconds =
            if shared.shutdown.waits_for_replicas() { config.shutdown_timeout } else { 0 };
        let patience =
            Duration::from_secs(seconds).min(Duration::from_millis(3 * config.group_timeout));
        let leaving = async {
            if !patience.is_zero()
                && self.group.update(|node| node.leave() && node.may_have_just_joined())
            {
                sleep(TIME_TO_LEARN_OF_JOINING).await;
            }
            while !patience.is_zero() && !self.group.update(Node::leave) {
                sleep(Duration::from_millis(2)).await;
            }
        };
        let _ = timeout(patience, leaving).await;
    }
}

impl Drop for GroupThreads {
    fn drop(&mut self) {
        self.group.update(Node::stop);
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

async fn tick(shared: Arc<Shared>, group: Arc<Group>) {
    loop {
        group.update(|node| node.tick(&shared.watermark, shared.scripts.busy().is_some()));
        sleep(TICK).await;
    }
}
