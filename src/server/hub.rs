//! The executor behind its lock. No thread waits for the lock while a late script holds it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;

use crate::executor::{Busy, Executor, Shared};

pub struct Hub {
    executor: Mutex<Executor>,
    pub shared: Arc<Shared>,
    /// A task is about to submit the log's current group.
    has_group_leader: AtomicBool,
}

impl Hub {
    pub fn new(executor: Executor) -> Self {
        Self {
            shared: executor.state.shared.clone(),
            executor: Mutex::new(executor),
            has_group_leader: false.into(),
        }
    }

    /// Takes the lock, unless a script is late.
    #[inline]
    pub fn lock(&self) -> Result<MutexGuard<'_, Executor>, Busy> {
        let mut attempt = self.executor.try_lock();
        loop {
            if let Some(executor) = attempt {
                return Ok(executor);
            }
            if let Some(busy) = self.shared.busy() {
                return Err(busy);
            }
            attempt = self.executor.try_lock_for(Duration::from_millis(2));
        }
    }

    /// Sees to it that the log's current group is synced, once the clients that are ready now have
    /// added to it. That takes far fewer syncs and wake-ups than starting one for the first client.
    pub async fn close_group(&self) {
        if self.has_group_leader.swap(true, SeqCst) {
            return;
        }
        tokio::task::yield_now().await;
        self.has_group_leader.store(false, SeqCst);
        // A late script has done this when it was announced.
        if let Ok(mut executor) = self.lock() {
            executor.state.submit();
        }
    }

    /// Runs `work` under the lock, after any late script.
    pub async fn with_executor<T>(&self, work: impl FnOnce(&mut Executor) -> T) -> T {
        loop {
            if let Ok(mut executor) = self.lock() {
                let result = work(&mut executor);
                executor.state.submit();
                return result;
            }
            self.shared.until_not_busy().await;
        }
    }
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
