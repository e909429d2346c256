//! Reversing the changes to a stream.

use super::block::{Front, Tail};
use super::group::Pending;
use super::idempotency::IdempotencyUndo;
use super::{Block, Consumer, Group, History, Id, Name, Parts, Position};
use crate::store::Millis;

/// Whatever is large is boxed, since the journal's steps are all as big as the biggest.
pub enum Undo {
    Appended { last_id: Id, tail: Tail, offset: u16 },
    OpenedBlock { last_id: Id },
    RemovedBlock(Box<Block>),
    Deleted { base: Id, offset: usize, front: Front },
    History(History),
    CreatedGroup(Name),
    DestroyedGroup(Box<Group>),
    Moved { group: Name, position: Box<Position> },
    CreatedConsumer { group: Name, consumer: Name },
    DeletedConsumer { group: Name, consumer: Name, old: Box<Consumer> },
    Seen { group: Name, consumer: Name, times: Box<(Millis, Millis)> },
    Pending { group: Name, id: Id, old: Option<Box<Pending>> },
    StartedIdempotency,
    Idempotency(Box<IdempotencyUndo>),
}

impl Undo {
    /// Whether the change was only to when a consumer was last seen.
    pub fn is_of_times(&self) -> bool {
        matches!(self, Self::Seen { .. })
    }
}

const THERE: &str = "later changes were undone first";

impl Parts {
    pub(super) fn undo(&mut self, step: Undo) {
        match step {
            Undo::Appended { last_id, tail, offset } => {
                self.blocks.last_entry().expect(THERE).get_mut().pop(tail, offset.into());
                self.uncount(last_id);
            }
            Undo::OpenedBlock { last_id } => {
                self.blocks.pop_last();
                self.uncount(last_id);
            }
            Undo::RemovedBlock(block) => {
                self.len += block.count();
                self.blocks.insert(block.base(), *block);
            }
            Undo::Deleted { base, offset, front } => {
                self.blocks.get_mut(&base).expect(THERE).undelete(offset, front);
                self.len += 1;
            }
            Undo::History(history) => self.history = history,
            Undo::CreatedGroup(name) => drop(self.groups.remove(&name)),
            Undo::DestroyedGroup(group) => drop(self.groups.insert(group.name().clone(), *group)),
            Undo::Moved { group, position } => self.group_mut(&group).position = *position,
            Undo::CreatedConsumer { group, consumer } => {
                self.group_mut(&group).consumers.remove(&consumer);
            }
            Undo::DeletedConsumer { group, consumer, old } => {
                self.group_mut(&group).consumers.insert(consumer, *old);
            }
            Undo::Seen { group, consumer, times } => {
                let consumer = self.group_mut(&group).consumers.get_mut(&consumer).expect(THERE);
                (consumer.seen_time, consumer.active_time) = *times;
            }
            Undo::Pending { group, id, old } => {
                self.group_mut(&group).replace(id, old.map(|old| *old));
            }
            Undo::StartedIdempotency => self.idempotency = None,
            Undo::Idempotency(step) => self.idempotency.as_mut().expect(THERE).undo(*step),
        }
    }

    fn uncount(&mut self, last_id: Id) {
        self.len -= 1;
        self.history.last_id = last_id;
        self.history.entries_added -= 1;
    }
}
