//! The executor behind its lock. No thread waits for the lock while a script that has run past
//! `busy-reply-threshold` holds it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;

use super::polling::poll_for_sync;
use crate::durability::GroupGatherer;
use crate::executor::{Busy, Executor, Shared};
use crate::group::Group;

/// `EX_SOFTWARE` of sysexits.h.
const INTERNAL_ERROR: i32 = 70;
const BACKLOG_PAUSE: Duration = Duration::from_millis(5);

pub struct Hub {
    executor: Mutex<Executor>,
    pub shared: Arc<Shared>,
    gatherer: GroupGatherer,
    /// In a failover group: this member, and the thread that sends its heartbeats.
    pub group: Option<Arc<Group>>,
    pub heartbeat_thread: OnceLock<Handle>,
}

impl Hub {
    pub fn new(mut executor: Executor) -> Self {
        Self {
            shared: executor.shared().clone(),
            group: executor.replication().group().cloned(),
            heartbeat_thread: OnceLock::new(),
            executor: Mutex::new(executor),
            gatherer: GroupGatherer::default(),
        }
    }

    /// Takes the lock, unless a slow script holds it.
    #[inline]
    fn lock(&self) -> Result<MutexGuard<'_, Executor>, Busy> {
        let mut attempt = self.executor.try_lock();
        loop {
            if let Some(executor) = attempt {
                return Ok(executor);
            }
            if let Some(busy) = self.shared.scripts.busy() {
                return Err(busy);
            }
            attempt = self.executor.try_lock_for(Duration::from_millis(2));
        }
    }

    /// Closes the log's open group, once the clients that are ready now have added to it.
    pub async fn close_group(&self) {
        if self.gatherer.gather(&self.shared.watermark).await {
            // If a slow script holds the lock, it has asked for a sync itself.
            if let Ok(Some(group)) = self.try_with_executor(Executor::close_group) {
                or_exit(|| group.write_here_if_quick());
                poll_for_sync(&self.shared.watermark).await;
            }
        }
    }

    /// Pauses a writer while the disk is too far behind.
    pub async fn until_disk_has_caught_up(&self) {
        while self.with_executor(|executor| executor.is_disk_backlogged()).await {
            tokio::time::sleep(BACKLOG_PAUSE).await;
        }
    }

    /// Runs `work` under the lock, unless a slow script holds it.
    #[inline]
    pub fn try_with_executor<T>(&self, work: impl FnOnce(&mut Executor) -> T) -> Result<T, Busy> {
        let mut executor = self.lock()?;
        Ok(or_exit(|| work(&mut executor)))
    }

    /// Runs `work` under the lock, once no slow script holds it, and sends its units on to the disk.
    pub async fn with_executor<T>(&self, work: impl FnOnce(&mut Executor) -> T) -> T {
        loop {
            if let Ok(mut executor) = self.lock() {
                return or_exit(|| {
                    let result = work(&mut executor);
                    executor.close_group();
                    result
                });
            }
            self.shared.scripts.until(Option::is_none).await;
        }
    }
}

/// A command's panic is rolled back and never gets here. Any other may have struck in the middle
/// of a commit or a rollback, so the process ends before the lock is released.
#[inline]
fn or_exit<T>(work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        tracing::error!("Exiting after an internal error, so that no half-done unit is seen");
        std::process::exit(INTERNAL_ERROR)
    })
}

/// Gives this thread's other tasks to a new thread, and returns once tasks are running again.
pub fn hand_off_sockets() {
    let Ok(runtime) = Handle::try_current() else { return };
    tokio::task::block_in_place(|| {
        // Returning sooner would take the tasks back before the new thread had picked them up.
        let (running, is_running) = mpsc::channel();
        runtime.spawn(async move { running.send(()) });
        let _ = is_running.recv_timeout(Duration::from_secs(1));
    });
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::config::Config;

    #[test]
    fn a_panic_that_no_rollback_covers_ends_the_process() {
        const IS_CHILD: &str = "TIDELOCK_TEST_CHILD";
        if std::env::var_os(IS_CHILD).is_some() {
            let hub = Hub::new(Executor::offline(Config::in_memory()));
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            return runtime.block_on(hub.with_executor(|_| panic!("in housekeeping")));
        }
        let child = Command::new(std::env::current_exe().unwrap())
            .arg("a_panic_that_no_rollback_covers_ends_the_process")
            .env(IS_CHILD, "1")
            .output();
        assert_eq!(child.unwrap().status.code(), Some(INTERNAL_ERROR));
    }
}
