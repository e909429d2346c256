//! The thread that enforces `busy-reply-threshold` and `script-timeout`.
//!
//! A script's run only increments a counter at its start and its end, and never reads the clock.
//! The watchdog polls that counter while scripts run, and sleeps when none do. When one run has
//! lasted too long, it posts a [`Notice`] and asks LuaJIT to call the hook, which reads it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::*};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::lua::Hook;
use super::{Limits, Stop};

pub const TICK: Duration = Duration::from_millis(4);
const IDLE_TICKS_BEFORE_SLEEP: u32 = 25;

/// What the script's thread shares with the watchdog and with threads that may kill the script.
#[derive(Default)]
pub struct Signals {
    pub hook: Hook,
    pub tick: Tick,
    /// Incremented at each start and end, so it is odd during a run and identifies that run.
    run: AtomicU64,
    busy_after_ms: AtomicU64,
    timeout_ms: AtomicU64,
    /// Whether `notice` has changed since the script last read it.
    has_notice: AtomicBool,
    notice: Mutex<Notice>,
    /// False while the watchdog sleeps, so that the next run has to wake it.
    awake: AtomicBool,
    shutting_down: AtomicBool,
    closed: AtomicBool,
}

/// A flag that the watchdog raises at every tick. It tells a host that time has passed, for far less
/// than a reading of the clock costs.
#[derive(Clone, Default)]
pub struct Tick(Arc<AtomicU8>);

impl Tick {
    /// The value that the watchdog stores. The host's own are 0 and 1.
    const NEW: u8 = 2;

    #[inline(always)]
    pub fn is_raised(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    #[inline(always)]
    pub fn set(&self, is_raised: bool) {
        self.0.store(is_raised.into(), Relaxed);
    }

    /// Whether there has been a tick since the last time that this said yes. The flag stays raised.
    #[inline]
    pub fn take(&self) -> bool {
        self.0.load(Relaxed) == Self::NEW && self.0.swap(1, Relaxed) == Self::NEW
    }
}

/// A message to one run. It carries the run's number, so it can never affect a later run.
#[derive(Clone, Copy, Default)]
pub struct Notice {
    run: u64,
    /// The run has lasted longer than `busy-reply-threshold`.
    pub is_busy: bool,
    pub stop: Option<Stop>,
    /// The run has checked for a stop for the last time, so it can no longer be killed.
    is_final: bool,
}

impl Signals {
    #[inline]
    pub fn has_notice(&self) -> bool {
        self.has_notice.load(Relaxed)
    }

    /// The notice for the current run, which is marked as read.
    pub fn read_notice(&self) -> Notice {
        self.update(self.run.load(Relaxed), |_| self.has_notice.store(false, Relaxed))
    }

    /// Checks for a stop before the run commits. A kill either shows up here or is refused.
    pub fn final_check(&self) -> Option<Stop> {
        self.update(self.run.load(Relaxed), |notice| notice.is_final = true);
        self.read_notice().stop
    }

    /// Changes the notice of a run and returns it, unless a later run has begun to use it.
    fn update(&self, run: u64, change: impl FnOnce(&mut Notice)) -> Notice {
        let mut notice = self.notice.lock();
        if notice.run > run {
            return Notice { is_final: true, ..Notice::default() };
        }
        if notice.run < run {
            *notice = Notice { run, ..Notice::default() };
        }
        change(&mut notice);
        *notice
    }

    fn post(&self, run: u64, is_busy: bool, stop: Option<Stop>) -> Notice {
        self.update(run, |notice| {
            if !notice.is_final
                && (is_busy && !notice.is_busy || stop.is_some() && notice.stop.is_none())
            {
                notice.is_busy |= is_busy;
                notice.stop = notice.stop.or(stop);
                self.has_notice.store(true, Relaxed);
                self.hook.set();
            }
        })
    }

    fn enforce_limits(&self, run: u64, age: Duration) {
        let is_past =
            |limit: &AtomicU64| (1..=age.as_millis()).contains(&limit.load(Relaxed).into());
        let stop = if self.shutting_down.load(Relaxed) {
            Some(Stop::Shutdown)
        } else {
            is_past(&self.timeout_ms).then_some(Stop::Timeout)
        };
        self.post(run, is_past(&self.busy_after_ms), stop);
    }

    fn poll_until_closed(&self) {
        let (mut seen, mut since, mut idle_ticks) = (0, Instant::now(), 0);
        while !self.closed.load(Acquire) {
            self.tick.0.store(Tick::NEW, Relaxed);
            let run = self.run.load(Acquire);
            if run != seen {
                (seen, since, idle_ticks) = (run, Instant::now(), 0);
            } else if run % 2 == 1 {
                self.enforce_limits(run, since.elapsed());
            } else {
                idle_ticks += 1;
            }
            // A run that starts just now may still read `awake` as true and not wake us, since it
            // uses no memory fence. So we poll twice more before we sleep, which finds that run.
            self.awake.store(idle_ticks < IDLE_TICKS_BEFORE_SLEEP, SeqCst);
            if idle_ticks > IDLE_TICKS_BEFORE_SLEEP + 1 {
                thread::park();
            } else {
                thread::park_timeout(TICK);
            }
        }
    }
}

/// Stops scripts from another thread.
#[derive(Clone)]
pub struct Interrupter(Arc<Signals>);

impl Interrupter {
    /// Stops the running script if it is past `busy-reply-threshold`. Returns true only if the
    /// script is certain not to commit.
    pub fn kill(&self) -> bool {
        let run = self.0.run.load(Acquire);
        run % 2 == 1
            && self.0.update(run, |_| {}).is_busy
            && !self.0.post(run, false, Some(Stop::Killed)).is_final
    }

    /// From now on, stops every script that runs for more than a few milliseconds.
    pub fn shut_down(&self) {
        self.0.shutting_down.store(true, Relaxed);
    }
}

/// Owns the thread, which starts with the first run that needs it.
#[derive(Default)]
pub struct Watchdog {
    pub signals: Arc<Signals>,
    thread: Option<JoinHandle<()>>,
    is_interruptible: bool,
}

impl Watchdog {
    pub fn interrupter(&mut self) -> Interrupter {
        self.is_interruptible = true;
        Interrupter(self.signals.clone())
    }

    #[inline]
    pub fn start_run(&mut self, limits: &Limits) {
        self.signals.busy_after_ms.store(limits.busy_after_ms, Relaxed);
        self.signals.timeout_ms.store(limits.timeout_ms, Relaxed);
        self.signals.run.store((self.signals.run.load(Relaxed) + 1) | 1, Release);
        let needs_watching = self.is_interruptible || limits.busy_after_ms | limits.timeout_ms != 0;
        if !self.signals.awake.load(Relaxed) && needs_watching {
            self.wake();
        }
    }

    #[inline]
    pub fn end_run(&self) {
        self.signals.run.store(self.signals.run.load(Relaxed) + 1, Release);
    }

    #[cold]
    fn wake(&mut self) {
        self.signals.awake.store(true, SeqCst);
        if let Some(thread) = &self.thread {
            return thread.thread().unpark();
        }
        let signals = self.signals.clone();
        match thread::Builder::new()
            .name("watchdog".into())
            .spawn(move || signals.poll_until_closed())
        {
            Ok(thread) => self.thread = Some(thread),
            Err(error) => {
                tracing::error!("cannot start the thread that times scripts: {error}");
                self.signals.awake.store(false, SeqCst);
            }
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.signals.closed.store(true, Release);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            // If the thread panicked, that has been logged already.
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resp::Reply;
    use crate::script::{Host, Vm};

    struct NoData;

    impl Host for NoData {
        fn call(&mut self, _: &[&[u8]], reply: &mut Reply) {
            reply.null();
        }
    }

    #[test]
    fn hooks_that_another_thread_sets_at_any_moment_do_not_disturb_a_script() {
        // Each new chunk is compiled afresh, which keeps LuaJIT changing its own hook state.
        let source = "local total = 0
            for round = 1, 3000 do
              total = total + loadstring([[local n = 0
                for i = 1, 200 do n = n + (i % 3 == 0 and select(2, pcall(math.abs, -i)) or 1) end
                return n]])()
            end
            return total";
        let (mut vm, mut reply, is_done) = (Vm::new(), Reply::default(), AtomicBool::new(false));
        let (script, shared) = (vm.compile(source.as_bytes()).unwrap(), vm.interrupter().0);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    shared.hook.set();
                    thread::sleep(Duration::from_micros(10));
                }
            });
            vm.run(&script.program, &[], &[], &Limits::default(), &mut NoData, &mut reply);
            is_done.store(true, Relaxed);
        });
        assert_eq!(reply.bytes(), b":20301000\r\n");
    }
}
