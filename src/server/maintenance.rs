//! The tasks that call the executor for work that no request asks for.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::hub::Hub;
use crate::executor::Executor;
use crate::{memory, store};

/// Clients count as active for this long after their last request.
const ACTIVE_FOR: Duration = Duration::from_millis(50);
/// While they are, a snapshot rests between steps. It would otherwise take two whole processors,
/// and in a container that has no more, everything would be throttled for milliseconds.
const REST: Duration = Duration::from_millis(1);
/// How often a group hears that the executor and its disk work.
const GROUP_REPORT_PERIOD: Duration = Duration::from_millis(50);
const TIDY_CHECK_PERIOD: Duration = Duration::from_millis(250);
/// While clients are active, this leaves them some nine tenths of the time.
const TIDY_REST: Duration = Duration::from_millis(2);
const PAGE_CHECK_PERIOD: Duration = Duration::from_millis(500);
const PAGE_CHECKS_PER_RELEASE: usize = 8;
const MAX_RENDEZVOUS_WAIT: Duration = Duration::from_millis(20);

pub async fn run_periodic_work(hub: Arc<Hub>) {
    loop {
        sleep(hub.with_executor(Executor::run_periodic_work).await).await;
    }
}

pub async fn tidy_keys(hub: Arc<Hub>) {
    let received = || hub.shared.clients.traffic.bytes_in.load(Relaxed);
    loop {
        let before = received();
        sleep(hub.with_executor(Executor::tidy_keys).await.unwrap_or(TIDY_CHECK_PERIOD)).await;
        if received() != before {
            sleep(TIDY_REST).await;
        }
    }
}

pub async fn tend_turns(hub: Arc<Hub>) {
    let has_line = hub.with_executor(|executor| executor.has_line_for_turns()).await;
    loop {
        has_line.notified().await;
        // Most lines are gone before any turn could lapse.
        let mut pause = Some(Duration::from_millis(1));
        while let Some(time) = pause {
            sleep(time).await;
            pause = hub.with_executor(Executor::tend_turns).await;
        }
    }
}

pub async fn move_test_clock(hub: Arc<Hub>) {
    let has_moves = hub.with_executor(|executor| executor.has_clock_moves()).await;
    loop {
        has_moves.notified().await;
        hub.with_executor(Executor::move_clock_for_clients).await;
    }
}

/// Ends pauses, and carries out FAILOVER and whatever a group decides.
pub async fn tend_role(hub: Arc<Hub>) {
    let attention = hub.with_executor(|executor| executor.replication().attention.clone()).await;
    let (clock, mut duty) = (&hub.shared.clock, hub.group.as_ref().map(|group| group.duty()));
    loop {
        let deadline = hub.with_executor(Executor::tend_role).await;
        tokio::select! {
            () = attention.notified() => {}
            () = clock.clone().sleep_until(deadline.unwrap_or(clock.instant())), if deadline.is_some() => {}
            Some(_) = async { Some(timeout(GROUP_REPORT_PERIOD, duty.as_mut()?.changed()).await) } => {}
        }
    }
}

pub async fn step_persistence(hub: Arc<Hub>) {
    let (mut received, mut active_at) = (0, Instant::now());
    loop {
        let mut pause = hub.with_executor(Executor::step_persistence).await;
        let received_now = hub.shared.clients.traffic.bytes_in.load(Relaxed);
        if std::mem::replace(&mut received, received_now) != received_now {
            active_at = Instant::now();
        }
        if active_at.elapsed() < ACTIVE_FOR {
            pause = pause.max(REST);
        }
        if pause.is_zero() {
            tokio::task::yield_now().await;
        } else {
            let _ = timeout(pause, hub.shared.watermark.attention.notified()).await;
        }
    }
}

/// Gives freed pages back to the system: soon after memory has shrunk, and otherwise now and then.
pub async fn return_unused_pages(io_threads: usize) {
    for check in (0..PAGE_CHECKS_PER_RELEASE).cycle() {
        sleep(PAGE_CHECK_PERIOD).await;
        if memory::has_shrunk() {
            on_each_io_thread(io_threads, memory::gather_freed_blocks).await;
        } else if check != 0 {
            continue;
        }
        store::release_pages_in_background();
    }
}

/// Tokio cannot address a thread. So each task keeps its thread for a moment, until the other tasks
/// have found others.
async fn on_each_io_thread(io_threads: usize, work: fn()) {
    let (started, mut tasks) = (Arc::new(AtomicUsize::new(0)), JoinSet::new());
    for started in std::iter::repeat_n(started, io_threads) {
        tasks.spawn(async move {
            let deadline = Instant::now() + MAX_RENDEZVOUS_WAIT;
            started.fetch_add(1, Relaxed);
            work();
            while started.load(Relaxed) < io_threads && Instant::now() < deadline {
                std::thread::sleep(MAX_RENDEZVOUS_WAIT / 100);
            }
        });
    }
    tasks.join_all().await;
}
