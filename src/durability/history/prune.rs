//! Decides which parts of the history go.
//!
//! A snapshot that the logs before it lead up to only saves time in a restore, so most are removed.
//! What remains is *groups*: a segment with its snapshot, and the later ones that depend on that.
//! A group is removed whole, the oldest first.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::segment::{self, Segment, SegmentFolder, at};
use crate::config::Config;

/// The history leaves this much of the disk free, besides room for two snapshots.
const FREE_BYTES: u64 = 256 << 20;
const MAX_SEGMENTS: usize = 10_000;
/// A group takes at most this fraction of the time and of the count of segments, so that removing
/// one leaves most of the history.
const GROUP_SHARE: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub struct Limits {
    retention_ms: i64,
    max_size: u64,
}

impl Limits {
    pub fn of(config: &Config) -> Self {
        let retention_ms = i64::from(config.history_retention) * 1000;
        Self { retention_ms, max_size: config.history_max_size }
    }

    pub fn is_on(self) -> bool {
        self.retention_ms > 0 && self.max_size > 0
    }
}

struct Group {
    folders: Vec<PathBuf>,
    size: u64,
    snapshot_size: u64,
    /// When its first and its last segment were retired.
    first_ms: i64,
    last_ms: i64,
}

impl Group {
    /// Whether the next segment had better join this group than keep its snapshot. Snapshots then
    /// take about half of the history at most, unless the logs are short.
    fn has_room_for(&self, next: &Self, limits: Limits) -> bool {
        self.size - self.snapshot_size < next.snapshot_size
            && self.size + (next.size - next.snapshot_size) <= limits.max_size
            && next.last_ms.saturating_sub(self.first_ms) < limits.retention_ms / GROUP_SHARE as i64
            && self.folders.len() < MAX_SEGMENTS / GROUP_SHARE
    }

    fn remove(&self) -> io::Result<()> {
        self.folders.iter().try_for_each(|path| fs::remove_dir_all(path).map_err(at(path)))
    }
}

/// What INFO says of the history, as of its latest pruning.
#[derive(Clone, Copy, Default)]
pub struct Figures {
    pub size: u64,
    pub segments: usize,
    /// How many groups were removed before their time.
    pub early_removals: u64,
}

pub fn prune(dir: &Path, limits: Limits, now_ms: i64, figures: &Mutex<Figures>) -> io::Result<()> {
    segment::remove_draft(dir);
    let groups = groups(dir, |group, next| group.has_room_for(next, limits))?;
    let mut size: u64 = groups.iter().map(|group| group.size).sum();
    let mut count: usize = groups.iter().map(|group| group.folders.len()).sum();
    for group in groups {
        if limits.is_on() && now_ms.saturating_sub(group.last_ms) <= limits.retention_ms {
            let reason = if size > limits.max_size {
                "it has reached history-max-size"
            } else if count > MAX_SEGMENTS {
                "it has too many segments"
            } else if is_disk_low(dir) {
                "the disk is nearly full"
            } else {
                break;
            };
            tracing::info!("Removing the oldest {} bytes of the history: {reason}", group.size);
            figures.lock().early_removals += 1;
        }
        group.remove()?;
        (size, count) = (size - group.size, count - group.folders.len());
    }
    let mut figures = figures.lock();
    (figures.size, figures.segments) = (size, count);
    Ok(())
}

/// Removes the oldest group, and says whether there was one that could be removed.
pub fn free_oldest(dir: &Path) -> bool {
    let groups = groups(dir, |_, _| false).unwrap_or_default();
    let freed = groups.iter().find(|group| group.remove().is_ok());
    freed
        .inspect(|it| tracing::warn!("The disk is full. Removed {} bytes of the history", it.size))
        .is_some()
}

pub fn is_disk_low(dir: &Path) -> bool {
    let Ok(disk) = rustix::fs::statvfs(dir) else { return false };
    let snapshot = segment::read_manifest(dir).ok().and_then(|manifest| manifest.current.snapshot);
    let snapshot_size = snapshot.map_or(0, |stamp| size_of_file(&dir.join(stamp.name)));
    disk.f_bavail.saturating_mul(disk.f_frsize) < FREE_BYTES + 2 * snapshot_size
}

/// Lists the groups, after removing each redundant snapshot whose segment `should_join` the group before.
fn groups(dir: &Path, should_join: impl Fn(&Group, &Group) -> bool) -> io::Result<Vec<Group>> {
    let (mut groups, mut previous) = (Vec::<Group>::new(), None);
    for SegmentFolder { path, retired_ms, .. } in segment::list(dir)? {
        // One with a damaged manifest is a group by itself.
        let segment = Segment::open(&path).ok();
        let stamp = segment.as_ref().and_then(|it| it.manifest.current.snapshot.as_ref());
        let snapshot = stamp.map(|stamp| path.join(&stamp.name));
        let snapshot_size = snapshot.as_deref().map_or(0, size_of_file);
        let files = fs::read_dir(&path).into_iter().flatten().flatten();
        let size = files.map(|file| size_of_file(&file.path())).sum::<u64>().max(snapshot_size);
        let (first_ms, last_ms) = (retired_ms, retired_ms);
        let own = Group { folders: vec![path], size, snapshot_size, first_ms, last_ms };
        let follows = segment.as_ref().zip(previous.as_ref()).is_some_and(|(a, b)| a.follows(b));
        let drop_snapshot = || snapshot.is_some_and(|path| fs::remove_file(path).is_ok());
        if let Some(group) = groups.last_mut().filter(|_| follows)
            && (snapshot_size == 0 || should_join(group, &own) && drop_snapshot())
        {
            group.folders.extend(own.folders);
            (group.size, group.last_ms) = (group.size + size - snapshot_size, retired_ms);
        } else {
            groups.push(own);
        }
        previous = segment;
    }
    Ok(groups)
}

fn size_of_file(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |found| found.len())
}
