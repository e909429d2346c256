//! [`Replication`]: whether this server is a primary or a replica, and what follows from that.

use std::sync::Arc;

use tokio::sync::{Notify, watch};

use super::downstream::Downstream;
use super::failover::{Failover, Stage};
use super::history::{History, StreamPoint};
use super::membership::Membership;
use super::pause::Pause;
use super::report;
use super::upstream::{LinkError, LinkStatus, Primary, Upstream};
use crate::clock::Clock;
use crate::commands::{CommandError, CommandResult};
use crate::commit::{Commit, StreamPosition, UnitEnd};
use crate::config::Config;
use crate::durability::history::FollowedStream;
use crate::group::{Access, Group, Position, Role, Ticket, stream_id};
use crate::info::Info;
use crate::random_id::random_id;
use crate::resp::Reply;

#[derive(PartialEq)]
pub enum RoleChanged {
    ToPrimary,
    ToReplica,
}

pub struct Replication {
    pub downstream: Downstream,
    pub pause: Pause,
    pub failover: Option<Failover>,
    pub membership: Option<Box<Membership>>,
    /// While a unit of the primary's runs, where it ends in the stream.
    pub applying: Option<UnitEnd>,
    /// Wakes the task that ends pauses and carries out FAILOVER.
    pub attention: Arc<Notify>,
    /// Whether this server wants its primary's [events](super::events), for itself or for a replica.
    pub wants_events: watch::Sender<bool>,
    /// Whether it sends its own events, while it is a primary.
    pub sends_events: bool,
    upstream: Option<Upstream>,
    has_too_few_replicas: bool,
    /// Tells the link's task which primary to follow.
    wanted: watch::Sender<Option<Primary>>,
    primaries_named: u64,
    clock: Clock,
}

/// The role.
impl Replication {
    pub fn new(clock: &Clock) -> Self {
        Self {
            downstream: Downstream::new(clock.clone()),
            pause: Pause::default(),
            failover: None,
            membership: None,
            applying: None,
            attention: Arc::default(),
            wants_events: watch::Sender::default(),
            sends_events: false,
            upstream: None,
            has_too_few_replicas: false,
            wanted: watch::Sender::default(),
            primaries_named: 0,
            clock: clock.clone(),
        }
    }

    #[inline]
    pub fn is_replica(&self) -> bool {
        self.upstream.is_some()
    }

    /// Whether the server must not change the data by itself, as by removing expired keys.
    #[inline]
    pub fn is_frozen(&self) -> bool {
        self.is_replica()
            | self.pause.is_on()
            | self.membership.as_ref().is_some_and(|it| it.access != Access::Open)
    }

    /// Whether this is a primary whose units go into the stream. That starts with its first replica.
    #[inline]
    pub fn is_feeding(&self) -> bool {
        self.downstream.history.is_recorded && !self.is_replica()
    }

    /// Whether this is a primary, or a replica that is in step with its own.
    pub fn is_current(&self) -> bool {
        let is_recorded = self.downstream.history.is_recorded;
        self.upstream.as_ref().is_none_or(|link| link.status == LinkStatus::Up && is_recorded)
    }

    pub fn has_stopped(&self) -> bool {
        self.upstream.as_ref().is_some_and(|link| link.status == LinkStatus::Stopped)
    }

    /// Whether this is a primary outside any group that takes writes, so that its role refuses nothing.
    #[inline]
    pub fn is_plain_primary(&self) -> bool {
        !self.is_replica() && !self.has_too_few_replicas && self.membership.is_none()
    }

    /// The error that every write gets while this server's role forbids writes.
    #[inline]
    pub fn check_writable(&self, config: &Config) -> CommandResult {
        if let Some(membership) = &self.membership {
            membership.check_writable()?;
        }
        if self.is_replica() && config.replica_read_only {
            Err(CommandError::Fixed("READONLY You can't write against a read only replica."))
        } else if self.has_too_few_replicas && !self.is_replica() {
            Err(CommandError::Fixed("NOREPLICAS Not enough good replicas to write."))
        } else {
            Ok(())
        }
    }

    /// In a group, gives where a unit will end in the stream, for the log. It refuses what changes
    /// stored data without being a write, such as SCRIPT LOAD, while that could not be confirmed.
    #[inline]
    pub fn admit_commit(&self, commit: &Commit<'_>) -> CommandResult<Option<UnitEnd>> {
        let Some(membership) = &self.membership else { return Ok(None) };
        if self.is_replica() {
            // A replica's own SCRIPT LOAD takes up no room in the stream.
            let History { offset, db, .. } = self.downstream.history;
            return Ok(self.applying.or(Some(UnitEnd { offset, db })));
        }
        membership.check_writable().map(|()| Some(self.downstream.end_after(commit)))
    }

    /// The place in the stream that the data stands at, if there is a stream.
    #[inline]
    pub fn stream_position(&self) -> Option<StreamPosition> {
        let history = Some(&self.downstream.history).filter(|history| history.is_recorded)?;
        let id = history.id_of_last_write().as_bytes().try_into().ok()?;
        let epoch = self.membership.as_ref().map_or(0, |_| self.group_position().epoch);
        Some(StreamPosition { id, offset: history.offset, db: history.db, epoch })
    }

    /// Takes the role that `replicaof` gives. Call it between units.
    pub fn take_role(&mut self, config: &Config) -> Option<RoleChanged> {
        let primary = config.replicaof.clone().map(|(host, port)| (host, port, None));
        let change = self.follow(primary);
        if change == Some(RoleChanged::ToPrimary) {
            tracing::info!("No longer a replica; taking writes");
            self.downstream.rename(random_id());
        }
        self.recount_replicas(config);
        change
    }

    /// Port 0 stands for a primary that is not known yet.
    fn follow(&mut self, primary: Option<(String, u16, Option<Ticket>)>) -> Option<RoleChanged> {
        crate::logging::note_role(primary.is_some());
        self.primaries_named += 1;
        let (before, number) = (self.upstream.take(), self.primaries_named);
        let primary = primary.map(|(host, port, ticket)| Primary { host, port, ticket, number });
        let wanted = primary.clone().filter(|primary| primary.port > 0);
        wanted.iter().for_each(|primary| tracing::info!("Following the primary at {primary}"));
        self.wanted.send_replace(wanted);
        let Some(primary) = primary else { return before.map(|_| RoleChanged::ToPrimary) };
        let change = before.is_none().then_some(RoleChanged::ToReplica);
        self.upstream = Some(Upstream::new(primary, before, self.clock.instant()));
        change
    }

    pub fn is_failing_over(&self) -> bool {
        self.failover.is_some()
            || self.group().is_some_and(|it| it.inspect(|node| node.is_failing_over()))
    }

    /// Whether writes must wait because the primary is changing.
    pub fn is_switching_primary(&self) -> bool {
        self.failover.is_some()
            || self.membership.as_ref().is_some_and(|it| it.access == Access::WritesHeld)
    }

    /// Tells which primary to follow, now and at each change.
    pub fn wanted_primary(&self) -> watch::Receiver<Option<Primary>> {
        self.wanted.subscribe()
    }

    pub fn write_role(&self, reply: &mut Reply) {
        report::role(&self.downstream, self.upstream.as_ref(), reply);
    }

    /// `can_store` is false while the disk takes no writes.
    pub fn info(&self, config: &Config, can_store: bool, info: &mut Info) {
        info.field("role", if self.is_replica() { "slave" } else { "master" });
        if let Some(upstream) = &self.upstream {
            // Sentinel never promotes a replica whose priority is 0.
            let priority =
                if can_store && !self.has_stopped() { config.replica_priority } else { 0 };
            report::link_info(upstream, &self.downstream, priority, &self.clock, info);
            info.field("slave_read_only", u8::from(config.replica_read_only));
            info.field("replica_announced", u8::from(config.replica_announced));
        }
        let in_group = if self.is_failing_over() { "waiting-for-sync" } else { "no-failover" };
        let failover = self.failover.as_ref().map_or(in_group, Failover::state);
        report::stream_info(&self.downstream, failover, config, &self.clock, info);
    }
}

/// As a member of a failover group.
impl Replication {
    #[inline]
    pub fn group(&self) -> Option<&Arc<Group>> {
        self.membership.as_ref().map(|membership| &membership.group)
    }

    pub fn join(&mut self, group: Arc<Group>, config: &Config) {
        let (role, access) = Default::default();
        self.membership = Some(Box::new(Membership { group, role, access }));
        self.take_role_in_group(&Role::Waiting, config);
    }

    pub fn group_position(&self) -> Position {
        let (id, offset) =
            (self.downstream.history.id_of_last_write(), self.downstream.history.offset);
        Position::in_stream(id.as_bytes(), offset)
            .unwrap_or(Position { offset, ..Position::default() })
    }

    /// The data is as it was at `start`. Every link must begin again.
    pub fn restart_stream(&mut self, start: StreamPoint) {
        self.downstream.restart(History::starting_at(start.id, start.offset, start.db));
        if let Some(Primary { host, port, ticket, .. }) =
            self.upstream.as_ref().map(|it| it.primary.clone())
        {
            self.follow(Some((host, port, ticket)));
        }
    }

    /// Call it between units.
    pub fn take_role_in_group(&mut self, role: &Role, config: &Config) {
        self.follow(match role {
            Role::Primary { .. } => None,
            Role::Replica { ticket, primary } => {
                Some((primary.host.clone(), primary.port, Some(*ticket)))
            }
            Role::Waiting => Some(("?".into(), 0, None)),
        });
        match *role {
            Role::Primary { group, epoch } if group == self.group_position().group => {
                self.downstream.rename(stream_id(group, epoch));
            }
            Role::Primary { group, epoch } => {
                self.restart_stream(StreamPoint {
                    id: stream_id(group, epoch),
                    ..self.downstream.stream_end()
                });
            }
            _ => self.downstream.close_replicas(),
        }
        self.membership.iter_mut().for_each(|membership| membership.role.clone_from(role));
        self.recount_replicas(config);
    }

    /// Once a new primary takes writes, it sends a PING under its new stream id, so that every
    /// member logs that id. A member that rejoined during the change may have no earlier id to
    /// resume from.
    pub fn announce_stream_id(&mut self, config: &Config) {
        let history = &self.downstream.history;
        // A group's offset stays 0 until it has data.
        if !self.is_frozen() && history.offset > 0 && history.id_of_last_write() != history.id {
            self.downstream.signal(&["PING"], config);
        }
    }

    pub fn set_access(&mut self, access: Access) {
        if let Some(membership) = &mut self.membership {
            membership.access = access;
        }
        self.pause.hold_writes_for_switch(self.is_switching_primary());
    }
}

/// Serving replicas.
impl Replication {
    #[inline]
    pub fn append(&mut self, commit: &Commit<'_>, config: &Config) {
        if self.is_feeding() {
            self.downstream.append_commit(commit, config);
        }
    }

    pub fn ask_for_acknowledgements(&mut self, config: &Config) {
        // While the primary changes, the stream must stand still, and is acknowledged anyway.
        if self.is_feeding() && !self.is_switching_primary() {
            self.downstream.ask_for_acknowledgements(config);
        }
    }

    /// Whether a replica that follows the stream has yet to acknowledge a write.
    pub fn has_lagging_replica(&self) -> bool {
        let stream = &self.downstream;
        stream.has_replica_before(if self.is_replica() {
            stream.history.offset
        } else {
            stream.written()
        })
    }

    /// Forgets a client that has gone, if it was a replica.
    pub fn remove_client(&mut self, client: u64, config: &Config) {
        if self.downstream.replicas.remove(&client).is_some() {
            self.recount_replicas(config);
        }
    }

    /// Applies `min-replicas-to-write` to the replicas as they are now.
    pub fn recount_replicas(&mut self, config: &Config) {
        let good = self.downstream.good_replicas(config);
        self.has_too_few_replicas = good.is_some_and(|good| good < config.min_replicas_to_write);
    }

    /// The work that depends on time: pings, timeouts and `min-replicas-to-write`.
    pub fn tend(&mut self, config: &Config) {
        // A group's offset stays 0 until it has data.
        let is_unused = self.membership.is_some() && self.downstream.history.offset == 0;
        let may_ping = self.is_feeding() && !self.pause.is_on() && !is_unused;
        self.downstream.tend(may_ping, config);
        self.recount_replicas(config);
    }

    /// The data no longer is what the stream has made of it, so nobody may resume from here.
    pub fn forget_history(&mut self, config: &Config) {
        self.downstream.restart(History::default());
        self.recount_replicas(config);
    }
}

/// Following a primary. Each call fails once REPLICAOF has named another.
impl Replication {
    /// Starts a try at the link, and gives the point to resume from, if there is one.
    pub fn open_link(&mut self, primary: &Primary) -> Result<Option<StreamPoint>, LinkError> {
        let link = self.link(primary)?;
        link.note_connecting();
        let may_resume = link.may_resume;
        let history = &self.downstream.history;
        let id = if primary.ticket.is_some() { history.id_of_last_write() } else { &history.id };
        Ok((may_resume && history.is_recorded)
            .then(|| StreamPoint { id: id.into(), ..history.end() }))
    }

    /// Whether the next PSYNC must tell the primary to take over.
    pub fn is_asking_to_take_over(&self) -> bool {
        self.failover.as_ref().is_some_and(|failover| failover.stage == Stage::Switching)
    }

    /// Ends a FAILOVER. This server goes back to being the primary only if the other surely is not.
    pub fn note_asked_to_take_over(&mut self, primary: &Primary, may_have_taken_over: bool) {
        if self.link(primary).is_ok() && self.is_asking_to_take_over() {
            let aborted = self.failover.take().map(|it| Failover { stage: Stage::Aborted, ..it });
            self.failover = aborted.filter(|_| !may_have_taken_over);
            self.attention.notify_one();
        }
    }

    /// Call it after the data was rolled back to `offset`. The ids of the `streams` that it had
    /// followed are kept for later resyncs, since a future primary may not know the current
    /// primary's id.
    pub fn note_tail_dropped(&mut self, mut streams: Vec<FollowedStream>, offset: u64) {
        let group = self.group_position().group;
        streams.retain(|(id, _)| {
            Position::in_stream(id.as_bytes(), 0).is_some_and(|it| it.group == group)
        });
        self.downstream.history.remember_until(streams, offset);
    }

    /// Makes the next try at the link ask for a snapshot.
    pub fn ask_for_full_sync(&mut self, primary: &Primary) -> Result<(), LinkError> {
        self.link(primary).map(|link| link.may_resume = false)
    }

    /// The primary is sending units from its log, which belong to the stream `id`.
    pub fn note_catching_up(&mut self, primary: &Primary, id: &str) -> Result<(), LinkError> {
        self.note_resumed(primary, id.into())?;
        self.note_syncing(primary)
    }

    /// The primary is sending a snapshot, or units from its log.
    pub fn note_syncing(&mut self, primary: &Primary) -> Result<(), LinkError> {
        self.link(primary)?.status = LinkStatus::Syncing;
        Ok(())
    }

    /// The data is now that of the primary's snapshot, taken at `start`.
    pub fn note_synced(&mut self, primary: &Primary, start: StreamPoint) -> Result<(), LinkError> {
        self.downstream.restart(History::starting_at(start.id, start.offset, start.db));
        self.note_up(primary)
    }

    /// The primary goes on from where this server is, under `id`.
    pub fn note_resumed(&mut self, primary: &Primary, id: String) -> Result<(), LinkError> {
        self.stream_offset(primary)?;
        if id != self.downstream.history.id {
            self.downstream.rename(id);
        }
        self.note_up(primary)
    }

    pub fn note_heard(&mut self, primary: &Primary) -> Result<(), LinkError> {
        let now = self.clock.instant();
        self.link(primary).map(|link| link.heard_at = now)
    }

    /// Notes why the link is down. True means that the reason is a new one.
    pub fn note_down(&mut self, primary: &Primary, error: &LinkError) -> bool {
        let now = self.clock.instant();
        self.link(primary).is_ok_and(|link| link.note_down(error, now))
    }

    /// How much of the primary's stream has been applied.
    #[inline]
    pub fn stream_offset(&mut self, primary: &Primary) -> Result<u64, LinkError> {
        self.link(primary)?;
        let history = &self.downstream.history;
        let taken_back =
            || LinkError::Broken("writes that could not be stored were taken back".into());
        history.is_recorded.then_some(history.offset).ok_or_else(taken_back)
    }

    fn note_up(&mut self, primary: &Primary) -> Result<(), LinkError> {
        let now = self.clock.instant();
        self.group().inspect(|group| group.update(|node| node.note_link_up()));
        self.link(primary).map(|link| link.note_up(now))
    }

    #[inline]
    fn link(&mut self, primary: &Primary) -> Result<&mut Upstream, LinkError> {
        let link = self.upstream.as_mut().filter(|link| link.primary.number == primary.number);
        link.ok_or_else(|| LinkError::Broken("another primary has been named".into()))
    }
}
