//! The running server: listeners, connections and the threads behind them.

mod backpressure;
mod batch;
mod buffers;
mod check;
mod connection;
mod error;
mod group;
mod hub;
mod links;
mod listener;
mod maintenance;
mod metrics;
mod polling;
mod signals;
mod stopping;
mod tls_handshake;
mod tls_session;
mod transport;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

pub use error::ServerError;

use crate::clock::Clock;
use crate::config::Config;
use crate::durability::{Disk, RealDisk};
use crate::executor::{Executor, Shutdown};
use crate::store::Millis;
use crate::test_clock::{ClockError, ClockMove};
use crate::tls::Contexts;
use group::GroupThreads;
use hub::Hub;
use listener::Listener;
use metrics::MetricsPort;
use signals::Signals;

/// Scripts run on the I/O threads, and Lua's C functions can nest deeply.
const THREAD_STACK_BYTES: usize = 16 << 20;

/// A thread runs the tasks that are ready, up to this many, before it looks for more. So replies
/// leave in a row, which gains a fifth with a thousand connections. No task starves, since one
/// with more to do yields until the next round.
const TASKS_IN_A_ROUND: u32 = 5000;

/// A server on threads of its own. Dropping it stops it; do that outside any async task.
///
/// ```
/// use std::io::{Read, Write};
///
/// let server = tidelock::Server::start(tidelock::Config::in_memory())?;
/// let mut client = std::net::TcpStream::connect(server.address().unwrap())?;
/// client.write_all(b"PING\r\n")?;
/// let mut reply = [0; 7];
/// client.read_exact(&mut reply)?;
/// assert_eq!(&reply, b"+PONG\r\n");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Server {
    runtime: Option<Runtime>,
    /// Every task that is not one connection's.
    tasks: JoinSet<()>,
    hub: Arc<Hub>,
    group: Option<GroupThreads>,
    address: Option<SocketAddr>,
    _metrics: Option<MetricsPort>,
}

impl Server {
    /// Returns once the data is loaded and the server is listening.
    pub fn start(config: Config) -> Result<Self, ServerError> {
        Self::start_with_clock(config, Clock::system())
    }

    /// Starts with another clock for all of the server, its own timers too. To test an application,
    /// use `test_clock` and [`Self::advance_clock`] instead.
    pub fn start_with_clock(mut config: Config, clock: Clock) -> Result<Self, ServerError> {
        if !config.dir.as_os_str().is_empty() {
            config.dir = std::path::absolute(&config.dir)
                .map_err(|error| ServerError::Data(error.into()))?;
        }
        let disk = Arc::new(RealDisk::new(&config.dir));
        Self::start_with(config, disk, clock)
    }

    /// Starts with `disk` in place of the data folder.
    pub fn start_on(config: Config, disk: Arc<dyn Disk>) -> Result<Self, ServerError> {
        Self::start_with(config, disk, Clock::system())
    }

    /// Starts with both `disk` and `clock`.
    pub fn start_with(
        mut config: Config,
        disk: Arc<dyn Disk>,
        clock: Clock,
    ) -> Result<Self, ServerError> {
        listener::fit_file_limit(metrics::max_files(&config), &mut config);
        let tls = Contexts::load(&config.tls).map_err(ServerError::Settings)?;
        let mut listeners = Listener::bind_all(&mut config)?;
        listeners.extend(Listener::bind_tls(&config)?);
        let group = group::prepare(&config)?;
        let runtime = Builder::new_multi_thread()
            .worker_threads(config.io_threads)
            .event_interval(TASKS_IN_A_ROUND)
            .global_queue_interval(TASKS_IN_A_ROUND)
            .thread_name("io")
            .thread_stack_size(THREAD_STACK_BYTES)
            .enable_all()
            .build()
            .map_err(ServerError::Threads)?;
        let mut executor = prepare_executor(config, clock)?;
        executor.shared().tls.install(tls);
        let (_metrics, mut sampler) = metrics::start(executor.shared())?.unzip();
        executor.open_data(disk).map_err(ServerError::Data)?;
        sampler.iter_mut().for_each(|sampler| _ = sampler.sample(&mut executor));
        let hub = Arc::new(Hub::new(executor));
        let address = listeners.iter().find_map(Listener::address);
        let (mut tasks, threads) = (JoinSet::new(), runtime.handle());
        tasks.spawn_on(maintenance::run_periodic_work(hub.clone()), threads);
        tasks.spawn_on(maintenance::step_persistence(hub.clone()), threads);
        tasks.spawn_on(maintenance::tend_turns(hub.clone()), threads);
        tasks.spawn_on(maintenance::tidy_keys(hub.clone()), threads);
        tasks.spawn_on(
            maintenance::return_unused_pages(hub.shared.config.read().io_threads),
            threads,
        );
        tasks.spawn_on(links::follow_primaries(hub.clone()), threads);
        tasks.spawn_on(maintenance::tend_role(hub.clone()), threads);
        if hub.shared.config.read().test_clock {
            tracing::info!("The test clock is on, so nothing expires until CLOCK moves it");
            tasks.spawn_on(maintenance::move_test_clock(hub.clone()), threads);
        }
        if let Some(sampler) = sampler {
            tasks.spawn_on(sampler.run(hub.clone()), threads);
        }
        let group =
            group.map(|group| group.start(&hub)).transpose().map_err(ServerError::Threads)?;
        for listener in listeners {
            let with_tls = if listener.is_tls { " with TLS" } else { "" };
            tracing::info!("Ready to accept connections on {}{with_tls}", listener.name());
            tasks.spawn_on(listener.accept_all(hub.clone()), threads);
        }
        Ok(Self { runtime: Some(runtime), tasks, hub, group, address, _metrics })
    }

    /// The first TCP address that it listens on. That is a plain one, unless it has only `tls-port`.
    pub fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    /// Does what `CLOCK ADVANCE` does. Call it outside any async task.
    ///
    /// ```
    /// use tidelock::{Config, Server};
    ///
    /// let server = Server::start(Config { test_clock: true, ..Config::in_memory() })?;
    /// server.advance_clock(std::time::Duration::from_secs(60))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn advance_clock(&self, time: Duration) -> Result<(), ClockError> {
        self.move_clock(ClockMove::Advance(time))
    }

    /// Does what `CLOCK SET` does. Call it outside any async task.
    pub fn set_clock(&self, time: SystemTime) -> Result<(), ClockError> {
        let since_epoch = time.duration_since(UNIX_EPOCH).map_err(|_| ClockError::OutOfRange)?;
        self.move_clock(ClockMove::Set(since_epoch))
    }

    fn move_clock(&self, change: ClockMove) -> Result<(), ClockError> {
        let runtime = self.runtime.as_ref().expect("only stopping takes it");
        runtime.block_on(self.hub.with_executor(|executor| executor.move_clock(change)))
    }

    /// The earliest expiry time of any key that has not expired. It looks at every key, and must be
    /// called outside any async task.
    pub fn next_expiry(&self) -> Option<Millis> {
        let earliest = self.hub.with_executor(|executor| {
            let (now, dbs) = (executor.data_time(), executor.data().tx.dbs());
            dbs.iter().flat_map(|db| db.iter().filter_map(|entry| entry.next_expiry(now))).min()
        });
        self.runtime.as_ref()?.block_on(earliest)
    }

    /// Whether any field of a hash has an expiry time.
    pub fn has_expiring_fields(&self) -> bool {
        let has_any = self.hub.with_executor(|executor| executor.data().tx.has_expiring_fields());
        self.runtime.as_ref().is_some_and(|runtime| runtime.block_on(has_any))
    }

    /// Starts a server and serves until SHUTDOWN, SIGINT or SIGTERM.
    pub fn run(config: Config, when_ready: impl FnOnce()) -> Result<(), ServerError> {
        Self::run_with(config, |_| when_ready())
    }

    /// As [`Self::run`], for a caller that needs the server's address.
    pub(crate) fn run_with(
        config: Config,
        when_ready: impl FnOnce(&Self),
    ) -> Result<(), ServerError> {
        // One snapshot does the work of both of Redis's child processes.
        let (saving, rewriting) = (&config.bgsave_cpulist.cpus, &config.aof_rewrite_cpulist.cpus);
        let snapshots = [&saving[..], rewriting].concat();
        crate::cpu_affinity::start([
            &config.server_cpulist.cpus,
            &config.bio_cpulist.cpus,
            &snapshots,
        ]);
        let mut signals = Signals::listen().map_err(ServerError::Threads)?;
        let server = Self::start(config)?;
        when_ready(&server);
        signals.wait_for_shutdown(&server.hub.shared);
        tracing::info!("Shutting down");
        server.stop()
    }

    /// Stops as SIGTERM would.
    pub fn stop(mut self) -> Result<(), ServerError> {
        self.shut_down()
    }

    fn shut_down(&mut self) -> Result<(), ServerError> {
        let Some(runtime) = self.runtime.take() else { return Ok(()) };
        self.hub.shared.stop(Shutdown::AsConfigured);
        if let Some(group) = self.group.take() {
            runtime.block_on(group.leave(&self.hub.shared));
        }
        let stopped = runtime.block_on(stopping::stop(&self.hub, &mut self.tasks));
        drop(runtime);
        stopped.map_err(|error| ServerError::Data(error.into()))?;
        tracing::info!("Stopped");
        Ok(())
    }
}

/// An executor with its users and scripts, and no data yet.
fn prepare_executor(config: Config, clock: Clock) -> Result<Executor, ServerError> {
    let mut executor = Executor::new(config, clock, hub::hand_off_sockets);
    executor.restrict_access().map_err(ServerError::Settings)?;
    executor.preload_scripts()?;
    Ok(executor)
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Err(error) = self.shut_down() {
            tracing::error!("{error}");
        }
    }
}
