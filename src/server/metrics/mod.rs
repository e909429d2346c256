//! The metrics port: `/metrics` for Prometheus, and `/ready` and `/live` for probes.
//!
//! It has a thread of its own, which never takes the executor's lock. For each request it asks a
//! task among the clients' for a [`Sample`]. If none comes in time, as while a script is slow, it
//! answers from the last one.

mod exposition;
mod from_info;
mod http;
mod page;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::error::ServerError;
use super::hub::Hub;
use super::listener::Listener;
use crate::config::Config;
use crate::executor::{Executor, Sample, Shared, ShownScripts};
use crate::memory::{self, BufferBytes};
use http::{Response, Status};

/// How long a request waits for the executor. Kubernetes gives a probe a second.
const PATIENCE: Duration = Duration::from_millis(500);
/// However many requests come, samples take about this fraction of the executor's time at most.
const SHARE_OF_TIME: u32 = 20;

const LOADING: &str = "LOADING The data is being loaded.";
const STOPPING: &str = "SHUTDOWN The server is stopping.";
const STALLED: &str = "STALLED The executor has been held for over 500 ms.";

struct DatedSample {
    sample: Sample,
    taken: Instant,
    _counted: BufferBytes,
}

/// `None` until the data is loaded.
type Latest = Option<Arc<DatedSample>>;

/// Dropping it closes the port.
pub struct MetricsPort {
    _runtime: Runtime,
}

/// The executor's side.
pub struct Sampler {
    wanted: Arc<Notify>,
    samples: watch::Sender<Latest>,
    scripts: ShownScripts,
}

/// The port's side.
struct Source {
    shared: Arc<Shared>,
    wanted: Arc<Notify>,
    samples: watch::Receiver<Latest>,
}

/// The server as a request has found it.
struct Reading {
    latest: Latest,
    /// Why a write would fail or wait, as an error's code and text.
    refusal: Option<Cow<'static, str>>,
}

/// The most files that the port keeps open.
pub fn max_files(config: &Config) -> usize {
    if config.metrics_port == 0 { 0 } else { config.bind.len() * (http::MAX_CONNECTIONS + 2) }
}

/// Answers from now on, so call it before the data is loaded. `None` without `metrics-port`.
pub fn start(shared: &Arc<Shared>) -> Result<Option<(MetricsPort, Sampler)>, ServerError> {
    let config = shared.config.read().clone();
    let listeners = match config.metrics_port {
        0 => return Ok(None),
        port => Listener::bind_all(&mut Config { port, unixsocket: None, ..config })?,
    };
    let runtime = Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("metrics")
        .enable_all()
        .build()
        .map_err(ServerError::Threads)?;
    let (wanted, (sender, samples)) = (Arc::new(Notify::new()), watch::channel(None));
    let source = Arc::new(Source { shared: shared.clone(), wanted: wanted.clone(), samples });
    for listener in listeners {
        let (name, source, _inside) = (listener.name(), source.clone(), runtime.enter());
        let socket = tokio::net::TcpListener::from_std(listener.into_socket().into())
            .map_err(|source| ServerError::Listen { address: name.clone(), source })?;
        tracing::info!("Serving metrics on {name}");
        runtime.spawn(http::serve(socket, move |path| source.clone().answer(path)));
    }
    let sampler = Sampler { wanted, samples: sender, scripts: ShownScripts::default() };
    Ok(Some((MetricsPort { _runtime: runtime }, sampler)))
}

impl Sampler {
    /// Call it once the data is loaded, and then [`Self::run`]. Gives the time that it took.
    pub fn sample(&mut self, executor: &mut Executor) -> Duration {
        let taken = Instant::now();
        let (before, mut counted) = (memory::thread_balance(), BufferBytes::default());
        let sample = executor.sample(&mut self.scripts);
        counted.set((memory::thread_balance() - before).max(0) as usize);
        // It is sent under the lock, so it shows every write that was answered before it came.
        let dated = DatedSample { sample, taken, _counted: counted };
        self.samples.send_replace(Some(Arc::new(dated)));
        taken.elapsed()
    }

    pub async fn run(mut self, hub: Arc<Hub>) {
        loop {
            self.wanted.notified().await;
            let spent = hub.with_executor(|executor| self.sample(executor)).await;
            sleep((spent * SHARE_OF_TIME).min(PATIENCE / 4)).await;
        }
    }
}

impl Source {
    async fn answer(self: Arc<Self>, path: String) -> Response {
        match &*path {
            "/metrics" => Response::metrics(page::render(&self.read().await, &self.shared)),
            "/ready" => match self.read().await.refusal {
                None => Response::text(Status::OK, "ready"),
                Some(reason) => Response::text(Status::UNAVAILABLE, &reason),
            },
            "/live" => Response::text(Status::OK, "live"),
            _ => Response::text(Status::NOT_FOUND, "This port has /metrics, /ready and /live."),
        }
    }

    async fn read(&self) -> Reading {
        let mut samples = self.samples.clone();
        let without_sample = if samples.borrow_and_update().is_none() {
            Some(LOADING.into())
        } else if let Some(busy) = self.shared.scripts.busy() {
            Some(text_of(busy.error().text()))
        } else {
            self.wanted.notify_one();
            match timeout(PATIENCE, samples.changed()).await {
                Ok(Ok(())) if self.shared.shutdown.decided().is_none() => None,
                Ok(_) => Some(STOPPING.into()),
                Err(_) => Some(STALLED.into()),
            }
        };
        let latest = samples.borrow().clone();
        let of_sample = || Some(text_of(latest.as_ref()?.sample.writable.as_ref().err()?.text()));
        Reading { refusal: without_sample.or_else(of_sample), latest }
    }
}

fn text_of(error: &[u8]) -> Cow<'static, str> {
    String::from_utf8_lossy(error).into_owned().into()
}
