//! What the server does on each signal.

use std::io;
use std::time::Duration;

use rustix::process::Signal;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::timeout;

use crate::executor::Shared;

/// These must not end the process. Log rotation sends the first two, and a
/// write past the limit on file size must fail like any other.
const IGNORED: [Signal; 3] = [Signal::USR1, Signal::USR2, Signal::XFSZ];

/// Signals have a runtime of their own, so that they are heard while a script runs.
pub struct Signals {
    runtime: Runtime,
    interrupt: unix::Signal,
    terminate: unix::Signal,
    hang_up: unix::Signal,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let listen = |signal: Signal| {
            runtime.block_on(async { unix::signal(SignalKind::from_raw(signal.as_raw())) })
        };
        // Tokio's handler stays in place after the listener is dropped.
        IGNORED.into_iter().try_for_each(|signal| listen(signal).map(drop))?;
        let (interrupt, terminate) = (listen(Signal::INT)?, listen(Signal::TERM)?);
        let hang_up = listen(Signal::HUP)?;
        Ok(Self { runtime, interrupt, terminate, hang_up })
    }

    /// Returns when the server is to stop: on SHUTDOWN, SIGINT or SIGTERM.
    pub fn wait_for_shutdown(&mut self, shared: &Shared) {
        self.runtime.block_on(async {
            loop {
                let (name, options) = tokio::select! {
                    _ = self.interrupt.recv() => ("SIGINT", shared.config.read().shutdown_on_sigint),
                    _ = self.terminate.recv() => ("SIGTERM", shared.config.read().shutdown_on_sigterm),
                    () = until_reload_is_due(&mut self.hang_up, shared) => {
                        // Holding the settings keeps a CONFIG SET from being overtaken.
                        shared.tls.reload(&shared.config.read().tls);
                        continue;
                    }
                    () = shared.shutdown.until_decided() => break,
                    () = shared.stop_if_held_up() => break,
                };
                tracing::info!("Received {name}");
                shared.shut_down(options);
            }
        });
    }
}

/// Waits for SIGHUP, or for `tls-auto-reload-interval`, which may change meanwhile.
async fn until_reload_is_due(hang_up: &mut unix::Signal, shared: &Shared) {
    for seconds in 1.. {
        let has_hung_up = timeout(Duration::from_secs(1), hang_up.recv()).await.is_ok();
        if has_hung_up || (1..=seconds).contains(&shared.config.read().tls.auto_reload_interval) {
            return;
        }
    }
}
