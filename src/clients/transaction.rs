//! The commands that a client has queued since MULTI.

use crate::commands::{Args, CommandError, CommandResult, Flags};
use crate::memory::ClientBufferBytes;
use crate::resp::PackedRequests;

/// Between transactions, a connection keeps its queue's memory only up to this size.
const REUSED_BYTES: usize = 1024;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Phase {
    #[default]
    Closed,
    Queueing,
    /// A command was refused, so EXEC will run nothing.
    Aborted,
}

#[derive(Default)]
pub struct Transaction {
    phase: Phase,
    /// It began with MULTI ROLLBACK.
    wants_rollback: bool,
    /// The flags that some queued command has, and those that some queued command lacks.
    any_has: Flags,
    any_lacks: Flags,
    /// Each command's id in the table.
    commands: Vec<usize>,
    requests: PackedRequests,
    buffered: ClientBufferBytes,
}

impl Transaction {
    #[inline]
    pub fn phase(&self) -> Phase {
        self.phase
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.phase != Phase::Closed
    }

    #[inline]
    pub fn wants_rollback(&self) -> bool {
        self.wants_rollback
    }

    pub fn queued(&self) -> Option<usize> {
        self.is_open().then_some(self.commands.len())
    }

    pub fn queued_bytes(&self) -> usize {
        self.requests.size() + size_of_val(&self.commands[..])
    }

    /// The flags that at least one queued command has.
    #[inline]
    pub fn any_has(&self) -> Flags {
        self.any_has
    }

    /// The flags that at least one queued command lacks.
    #[inline]
    pub fn any_lacks(&self) -> Flags {
        self.any_lacks
    }

    /// Each command's id and arguments.
    #[inline]
    pub fn commands(&self) -> impl Iterator<Item = (usize, impl Iterator<Item = &[u8]>)> {
        self.commands.iter().copied().zip(self.requests.iter())
    }

    #[inline]
    pub fn open(&mut self, wants_rollback: bool) {
        (self.phase, self.wants_rollback) = (Phase::Queueing, wants_rollback);
    }

    #[inline]
    pub fn enqueue(
        &mut self,
        id: usize,
        flags: Flags,
        args: Args<'_>,
        limit: usize,
    ) -> CommandResult {
        if self.phase == Phase::Aborted {
            return Ok(());
        }
        self.any_has |= flags;
        self.any_lacks |= !flags;
        self.commands.push(id);
        self.requests.push(&args);
        if self.requests.size() > REUSED_BYTES {
            if self.queued_bytes() > limit {
                return Err(CommandError::Fixed(
                    "ERR transaction is larger than client-query-buffer-limit",
                ));
            }
            self.buffered
                .set(self.requests.capacity() + self.commands.capacity() * size_of::<usize>());
        }
        Ok(())
    }

    /// Drops the queue of an open transaction, whose EXEC will then fail.
    pub fn abort(&mut self) {
        if self.is_open() {
            self.close();
            self.phase = Phase::Aborted;
        }
    }

    #[inline]
    pub fn close(&mut self) {
        if self.requests.size() > REUSED_BYTES {
            (self.commands, self.requests, self.buffered) = Default::default();
        }
        self.commands.clear();
        self.requests.clear();
        (self.phase, self.any_has, self.any_lacks) = Default::default();
    }
}
