//! Keeps the snapshots and logs that newer snapshots replace, so that past data can be restored.
//!
//! Just before a snapshot replaces the folder's chain, that chain's files are hard-linked into a
//! [`Segment`] under `history/`. Recovery never reads that folder, and every fault in it is only
//! logged, so history cannot stop a start, a snapshot or a write.

mod export;
mod full_disk;
mod prune;
mod segment;
mod stream;
mod timeline;

use std::fs;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

pub use export::{AsOf, NewFolder, back_up};
pub use stream::{FollowedStream, LogEnd, StoredStream};
pub use timeline::{Reach, RestorePoint, Timeline};

pub use super::stamp::CommitStamp;

use super::manifest::Manifest;
use super::{Disk, Folder};
use crate::clock::Clock;
use crate::config::Config;
use crate::cpu_affinity::{Work, pinned};
use crate::info::Info;
use prune::{Figures, Limits};
use segment::{HISTORY_FOLDER, LOG_END_NAME, Segment};

/// How often the disk's free space and the settings are looked at.
const CHECK_PAUSE: Duration = Duration::from_secs(1);
/// How often the segments' ages are.
const PRUNE_PAUSE: Duration = Duration::from_secs(60);

/// The server's side of the history: it adds segments, and removes them.
pub struct History {
    /// The data folder.
    dir: PathBuf,
    limits: Mutex<Limits>,
    figures: Mutex<Figures>,
    /// Held while segments change. True while this server has the folder locked for writing.
    owns_folder: Mutex<bool>,
    clock: Clock,
}

impl History {
    /// Begins to keep the history of a folder that has just been recovered.
    pub(super) fn attach(folder: &mut Folder, config: &Config, clock: &Clock) -> Arc<Self> {
        let history = Arc::new(Self {
            dir: folder.path.clone(),
            limits: Mutex::new(Limits::of(config)),
            figures: Mutex::default(),
            owns_folder: Mutex::new(false),
            clock: clock.clone(),
        });
        folder.disk = history.giving_way_on(folder.disk.clone());
        folder.history = Some(history.clone());
        if config.writes_folder() {
            history.take_folder();
            if config.appendonly {
                history.forget_log_end();
            } else if !folder.manifest.current.logs.is_empty() {
                history.note_log_end();
            }
        }
        history
    }

    fn giving_way_on(self: &Arc<Self>, disk: Arc<dyn Disk>) -> Arc<dyn Disk> {
        let history = self.clone();
        full_disk::retrying(disk, Arc::new(move || history.free_oldest()))
    }

    pub(super) fn set_limits(&self, config: &Config) {
        *self.limits.lock() = Limits::of(config);
    }

    /// Records that the data may change from now on without the folder's log saying so.
    pub(super) fn note_log_end(&self) {
        // An earlier note on the same log stands.
        if let Err(error) = segment::write_log_end(&self.dir, self.clock.now_millis())
            && error.kind() != io::ErrorKind::AlreadyExists
        {
            tracing::warn!("The history cannot record that the log has ended: {error}");
        }
    }

    fn forget_log_end(&self) {
        let _ = fs::remove_file(self.dir.join(HISTORY_FOLDER).join(LOG_END_NAME));
    }

    /// Keeps the manifest's current chain, which its next one is about to replace.
    pub(super) fn keep(self: &Arc<Self>, manifest: &Manifest) {
        self.take_folder();
        let _changing = self.owns_folder.lock();
        let is_on = self.limits.lock().is_on();
        if is_on && let Err(error) = Segment::create(&self.dir, manifest, self.clock.now_millis()) {
            tracing::warn!("The history will lack the writes since the last snapshot: {error}");
        }
    }

    /// Call it once the new chain is in place. `is_same_log` says that the log went on without a break.
    pub(super) fn note_replaced(&self, is_same_log: bool) {
        if !is_same_log {
            self.forget_log_end();
        }
        self.prune();
    }

    /// Call it before the folder is unlocked.
    pub(super) fn close(&self) {
        *self.owns_folder.lock() = false;
    }

    fn take_folder(self: &Arc<Self>) {
        if !std::mem::replace(&mut *self.owns_folder.lock(), true) {
            let history = Arc::downgrade(self);
            let thread = std::thread::Builder::new().name("history".into());
            let job = pinned(Work::Background, move || prune_until_dropped(&history));
            if let Err(error) = thread.spawn(job) {
                tracing::warn!("The history will be pruned only after snapshots: {error}");
            }
        }
    }

    fn prune(&self) {
        let owns_folder = self.owns_folder.lock();
        let limits = *self.limits.lock();
        if *owns_folder
            && let Err(error) =
                prune::prune(&self.dir, limits, self.clock.now_millis(), &self.figures)
        {
            tracing::warn!("Cannot prune the history: {error}");
        }
    }

    /// False means that there was nothing to free.
    fn free_oldest(&self) -> bool {
        let owns_folder = self.owns_folder.lock();
        let has_freed = *owns_folder && prune::free_oldest(&self.dir);
        self.figures.lock().early_removals += u64::from(has_freed);
        has_freed
    }

    pub(super) fn info(&self, info: &mut Info) {
        let figures = *self.figures.lock();
        info.field("history_size", figures.size);
        info.field("history_segments", figures.segments);
        info.field("history_early_removals", figures.early_removals);
    }
}

fn prune_until_dropped(history: &Weak<History>) {
    let mut last_pruned = None;
    while let Some(history) = history.upgrade() {
        let limits = *history.limits.lock();
        let is_due = last_pruned
            .is_none_or(|(time, used)| used != limits || history.clock.since(time) > PRUNE_PAUSE);
        if is_due || prune::is_disk_low(&history.dir) {
            history.prune();
            last_pruned = Some((history.clock.instant(), limits));
        }
        drop(history);
        std::thread::sleep(CHECK_PAUSE);
    }
}
