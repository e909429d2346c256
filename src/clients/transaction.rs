//! The commands that a client has queued since MULTI.
//!
//! Their arguments are copied only when the batch that brought them ends. So a transaction that
//! arrives whole runs straight from the connection's input.

use smallvec::SmallVec;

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
    /// The arguments of the commands that came in earlier batches.
    copied: PackedRequests,
    /// What all the commands take once they are copied.
    bytes: usize,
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
        self.bytes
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

    /// Gives `run` each command's position, id and arguments. `latest` ends with the requests that
    /// the current batch has added.
    #[inline(always)]
    pub fn try_for_each(
        &self,
        latest: &[Args<'_>],
        mut run: impl FnMut(usize, usize, Args<'_>) -> CommandResult,
    ) -> CommandResult {
        let (mut copied, uncopied) = (self.copied.iter(), self.uncopied(latest));
        let mut unpacked = SmallVec::<[&[u8]; 16]>::new();
        for (at, &id) in self.commands.iter().enumerate() {
            let args = match at.checked_sub(self.copied.len()) {
                Some(at) => uncopied[at],
                None => {
                    unpacked.clear();
                    unpacked.extend(copied.next().expect("it was counted"));
                    Args(&unpacked)
                }
            };
            run(at, id, args)?;
        }
        Ok(())
    }

    /// The earlier part of `latest` belongs to transactions that have ended. A request that was not
    /// queued cannot be in the later part, since only an aborted transaction, which is empty, drops one.
    #[inline]
    fn uncopied<'l, 'a>(&self, latest: &'l [Args<'a>]) -> &'l [Args<'a>] {
        &latest[latest.len() - (self.commands.len() - self.copied.len())..]
    }

    /// Call it at the end of each batch, with the requests that it has [added](Self::enqueue).
    #[inline]
    pub fn copy_arguments(&mut self, latest: &[Args<'_>]) {
        self.uncopied(latest).iter().for_each(|args| self.copied.push(args));
        if self.bytes > REUSED_BYTES {
            self.buffered
                .set(self.copied.capacity() + self.commands.capacity() * size_of::<usize>());
        }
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
        self.bytes += size_of_val(&id) + PackedRequests::size_of(&args);
        if self.bytes > limit {
            return Err(CommandError::Fixed(
                "ERR transaction is larger than client-query-buffer-limit",
            ));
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
        if std::mem::take(&mut self.bytes) > REUSED_BYTES {
            (self.commands, self.copied, self.buffered) = Default::default();
        }
        self.commands.clear();
        self.copied.clear();
        (self.phase, self.any_has, self.any_lacks) = Default::default();
    }
}
