//! Counts of connections and of what passes through them. Any thread can add to them.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

#[derive(Default)]
pub struct Traffic {
    pub connections: AtomicU64,
    pub rejected_connections: AtomicU64,
    /// These two include the next two.
    pub bytes_in: AtomicU64,
    pub bytes_out: AtomicU64,
    replication_bytes_in: AtomicU64,
    replication_bytes_out: AtomicU64,
    pub reads: AtomicU64,
    pub writes: AtomicU64,
    /// Clients that were closed for passing a limit on their input, or on their output.
    pub closed_for_input: AtomicU64,
    pub closed_for_output: AtomicU64,
    /// The most unread input and unsent output that a client has had since they were last cleared.
    pub largest_buffers: [AtomicUsize; 2],
}

impl Traffic {
    /// A client has sent `count` bytes, and now has `unread` in its buffer.
    #[inline]
    pub fn note_read(&self, count: usize, unread: usize) {
        self.bytes_in.fetch_add(count as u64, Relaxed);
        self.reads.fetch_add(1, Relaxed);
        raise(&self.largest_buffers[0], unread);
    }

    /// `count` bytes are about to go to a client, behind the `unsent` that it has yet to take.
    #[inline]
    pub fn note_write(&self, count: usize, unsent: usize) {
        if count > 0 {
            self.bytes_out.fetch_add(count as u64, Relaxed);
            self.writes.fetch_add(1, Relaxed);
            raise(&self.largest_buffers[1], unsent + count);
        }
    }

    pub fn note_replication_read(&self, count: usize) {
        self.bytes_in.fetch_add(count as u64, Relaxed);
        self.replication_bytes_in.fetch_add(count as u64, Relaxed);
    }

    pub fn note_replication_write(&self, count: usize) {
        self.bytes_out.fetch_add(count as u64, Relaxed);
        self.replication_bytes_out.fetch_add(count as u64, Relaxed);
    }

    pub fn note_closed_for_input(&self) {
        self.closed_for_input.fetch_add(1, Relaxed);
    }

    pub fn note_closed_for_output(&self) {
        self.closed_for_output.fetch_add(1, Relaxed);
    }

    /// All bytes in and out, and then those of replication.
    pub fn byte_counts(&self) -> [u64; 4] {
        self.byte_counters().map(|count| count.load(Relaxed))
    }

    fn byte_counters(&self) -> [&AtomicU64; 4] {
        [&self.bytes_in, &self.bytes_out, &self.replication_bytes_in, &self.replication_bytes_out]
    }

    pub fn reset(&self) {
        let connections = [&self.connections, &self.rejected_connections];
        let others = [&self.reads, &self.writes, &self.closed_for_input, &self.closed_for_output];
        for count in connections.into_iter().chain(others).chain(self.byte_counters()) {
            count.store(0, Relaxed);
        }
    }
}

#[inline]
fn raise(largest: &AtomicUsize, size: usize) {
    if size > largest.load(Relaxed) {
        largest.fetch_max(size, Relaxed);
    }
}
