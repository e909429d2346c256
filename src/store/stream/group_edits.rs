//! The primitives that change consumer groups. None trips WATCH.
//!
//! A `group` argument names a group that exists.

use smallvec::SmallVec;

use super::id::IdText;
use super::undo::Undo;
use super::{Consumer, Delivery, Group, Id, Name, Parts, Position, Stream};
use crate::resp::number::format_int;
use crate::store::{Audience, Edit, Millis};

/// Longer effects are cut, so that replaying one needs little memory.
pub(super) const MAX_IDS_IN_EFFECT: usize = 1000;

impl Parts {
    #[inline]
    pub(super) fn group_mut(&mut self, name: &[u8]) -> &mut Group {
        self.groups.get_mut(name).expect("the caller has found the group")
    }
}

impl Edit<'_, Stream> {
    /// False if there is one of that name.
    pub fn create_group(&mut self, name: &[u8], position: Position) -> bool {
        if self.group(name).is_some() {
            return false;
        }
        let name = Name::from(name);
        self.value.0.groups.insert(name.clone(), Group::new(name.clone(), position));
        self.describe_position(b"CREATE", &name, position, &[b"MKSTREAM"]);
        self.record_unobserved(Undo::CreatedGroup(name));
        true
    }

    pub fn destroy_group(&mut self, name: &[u8]) -> bool {
        let Some(group) = self.value.0.groups.remove(name) else { return false };
        self.record_quietly(Undo::DestroyedGroup(Box::new(group)));
        self.describe(&[b"XGROUP", b"DESTROY", self.key, name]);
        true
    }

    pub fn move_group(&mut self, group: &Name, position: Position) {
        let old = std::mem::replace(&mut self.value.0.group_mut(group).position, position);
        let undo = Undo::Moved { group: group.clone(), position: Box::new(old) };
        // Going back gives waiting consumers something to read.
        if position.last_id < old.last_id {
            self.record_quietly(undo);
        } else {
            self.record_unobserved(undo);
        }
        // SETID cuts the count down to the entries added, so a greater one needs room for a moment.
        let added = self.history().entries_added;
        let excess = position.entries_read.filter(|&read| read > added);
        if let Some(read) = excess {
            self.describe_entries_added(read);
        }
        self.describe_position(b"SETID", group, position, &[]);
        if excess.is_some() {
            self.describe_entries_added(added);
        }
    }

    /// Gives the consumer's name as the group holds it, creating the consumer if need be.
    pub fn ensure_consumer(&mut self, group: &Name, name: &[u8], now: Millis) -> Name {
        let state = self.value.0.group_mut(group);
        if let Some((name, _)) = state.consumers.get_key_value(name) {
            return name.clone();
        }
        let consumer = Name::from(name);
        state.add_consumer(consumer.clone(), Consumer::new(now, -1));
        self.count_changes(1);
        let undo = Undo::CreatedConsumer { group: group.clone(), consumer: consumer.clone() };
        self.record_unobserved(undo);
        self.describe(&[b"XGROUP", b"CREATECONSUMER", self.key, group, name]);
        self.notify("xgroup-createconsumer");
        consumer
    }

    /// Notes that a consumer has asked for entries. As in Redis, each server keeps its own times.
    pub fn see_consumer(&mut self, group: &Name, consumer: &Name, now: Millis, got_some: bool) {
        self.count_changes(0);
        let Some(state) = self.value.0.group_mut(group).consumers.get_mut(consumer) else { return };
        let old = (state.seen_time, state.active_time);
        let new = (now, if got_some { now } else { state.active_time });
        if new != old {
            (state.seen_time, state.active_time) = new;
            let (group, consumer) = (group.clone(), consumer.clone());
            self.record_unobserved(Undo::Seen { group, consumer, times: Box::new(old) });
        }
    }

    /// Deletes a consumer with its pending entries, and counts those.
    pub fn delete_consumer(&mut self, group: &Name, name: &[u8]) -> usize {
        let Some(consumer) = self.value.0.group_mut(group).consumers.get(name) else { return 0 };
        let ids: Vec<Id> = consumer.pending().iter().copied().collect();
        for &id in &ids {
            self.forget(group, id);
        }
        if let Some(old) = self.value.0.group_mut(group).remove_idle_consumer(name) {
            let (group, old) = (group.clone(), Box::new(old));
            self.record_unobserved(Undo::DeletedConsumer { group, consumer: name.into(), old });
        }
        self.describe(&[b"XGROUP", b"DELCONSUMER", self.key, group, name]);
        self.notify("xgroup-delconsumer");
        ids.len()
    }

    /// Makes entries pending. They exist, unless they are pending already and are being released.
    pub fn deliver(&mut self, group: &Name, ids: &[Id], delivery: &Delivery) {
        self.count_changes(ids.len());
        for &id in ids {
            let old = self.value.0.group_mut(group).set_delivery(id, delivery.clone());
            let undo = Undo::Pending { group: group.clone(), id, old: old.map(Box::new) };
            match delivery.owner {
                Some(_) => self.record_unobserved(undo),
                None => self.record_quietly(undo),
            }
        }
        if self.effects().is_none() {
            return;
        }
        let (key, time, count) = (self.key, format_int(delivery.time), format_int(delivery.count));
        let claim: [&[u8]; 6] = [b"TIME", &time, b"RETRYCOUNT", &count, b"FORCE", b"JUSTID"];
        for ids in ids.chunks(MAX_IDS_IN_EFFECT) {
            if let Some(owner) = &delivery.owner {
                self.describe_ids(None, &[b"XCLAIM", key, group, owner, b"0"], ids, &claim);
                continue;
            }
            let release: [&[u8]; 6] =
                [b"XNACK", key, group, b"FAIL", b"IDS", &format_int(ids.len() as i64)];
            self.describe_ids(
                Some(Audience::Current),
                &release,
                ids,
                &[b"RETRYCOUNT", &count, b"FORCE"],
            );
            // As in a snapshot, a consumer with the empty name holds them, idle since time 0.
            self.describe_ids(
                Some(Audience::Older),
                &[b"XCLAIM", key, group, b"", b"0"],
                ids,
                &claim,
            );
        }
    }

    /// Ends the pending state of entries, and counts those that had it.
    pub fn acknowledge(&mut self, group: &Name, ids: &[Id]) -> usize {
        let ended: SmallVec<[Id; 16]> =
            ids.iter().copied().filter(|&id| self.forget(group, id)).collect();
        for ids in ended.chunks(MAX_IDS_IN_EFFECT) {
            self.describe_ids(None, &[b"XACK", self.key, group], ids, &[]);
        }
        self.count_changes(ended.len());
        ended.len()
    }

    /// Acknowledges an entry in every group.
    pub fn delete_references(&mut self, id: Id) {
        let holders = self.groups().values().filter(|group| group.delivery(id).is_some());
        let holders: SmallVec<[Name; 4]> = holders.map(|group| group.name().clone()).collect();
        for group in holders {
            self.acknowledge(&group, &[id]);
        }
    }

    fn forget(&mut self, group: &Name, id: Id) -> bool {
        let Some(old) = self.value.0.group_mut(group).replace(id, None) else { return false };
        let old = Some(Box::new(old));
        self.record_unobserved(Undo::Pending { group: group.clone(), id, old });
        true
    }

    pub(super) fn describe(&mut self, args: &[&[u8]]) {
        if let Some(effects) = self.effects() {
            effects.command(args);
        }
    }

    pub(super) fn describe_for(&mut self, audience: Audience, args: &[&[u8]]) {
        if let Some(effects) = self.effects() {
            effects.command(&audience.wrap(args));
        }
    }

    fn describe_entries_added(&mut self, count: u64) {
        let (last_id, count) = (self.history().last_id.to_text(), format_int(count as i64));
        self.describe(&[b"XSETID", self.key, &last_id, b"ENTRIESADDED", &count]);
    }

    fn describe_position(&mut self, verb: &[u8], group: &[u8], position: Position, more: &[&[u8]]) {
        if self.effects().is_some() {
            let read = format_int(position.entries_read.map_or(-1, |read| read as i64));
            let mut tail = SmallVec::<[&[u8]; 3]>::from_slice(&[b"ENTRIESREAD", &read]);
            tail.extend_from_slice(more);
            self.describe_ids(
                None,
                &[b"XGROUP", verb, self.key, group],
                &[position.last_id],
                &tail,
            );
        }
    }

    /// Without an audience, the effect is for every server.
    pub(super) fn describe_ids(
        &mut self,
        audience: Option<Audience>,
        head: &[&[u8]],
        ids: &[Id],
        tail: &[&[u8]],
    ) {
        let Some(effects) = self.effects() else { return };
        let formatted: SmallVec<[IdText; 4]> = ids.iter().map(|id| id.to_text()).collect();
        let mut args = SmallVec::<[&[u8]; 16]>::from_slice(head);
        args.extend(formatted.iter().map(|id| &id[..]));
        args.extend_from_slice(tail);
        match audience {
            None => effects.command(&args),
            Some(audience) => effects.command(&audience.wrap(&args)),
        }
    }
}
