//! Tries every order of events on three [`Member`]s, within the bounds of each [`Scenario`].
//!
//! No timeout is modelled: a member may do what the protocol allows at any moment. Any message may
//! be lost, and one at a time may be late by any amount.

use stateright::{Checker, HasDiscoveries, Model, Property};

use super::protocol::{LEASE_WAIT, Member, MemberId, Millis, Record, Rule};

const COPIES: usize = 2;

/// How often each kind of event may still happen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Budget {
    writes: u8,
    proposals: u8,
    late_messages: u8,
    /// A crash, which may also lose the disk.
    crashes: u8,
    /// Each lets every lease run out.
    ticks: u8,
}

#[derive(Clone, Copy, Debug)]
struct Scenario {
    /// How many members are in sync at the start. The first is the primary.
    in_sync: usize,
    budget: Budget,
    broken_rule: Option<Rule>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Server {
    member: Member,
    /// The writes in memory, and those that are synced.
    log: Vec<u8>,
    disk: Vec<u8>,
    /// The epoch of the stream that it last stored.
    stream: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Message {
    Stream { from: usize, to: usize, epoch: u64, log: Vec<u8> },
    Stored { by: MemberId, to: usize, epoch: u64, offset: u64 },
    Heartbeat { from: usize, to: usize, epoch: u64, sent_at: Millis },
    Grant { by: MemberId, to: usize, epoch: u64, sent_at: Millis },
    Swap(Record),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Delivery {
    Prompt,
    Late,
    AnswerLate,
    AnswerLost,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    TakeOver,
    Join,
    Evict(usize),
    HandOver(usize),
    LeasesFromEtcd,
    LeasesFromMembers,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    ReadRecord(usize),
    Propose(usize, Change, Delivery),
    Write(usize),
    Sync(usize),
    Send(usize, usize, Delivery),
    /// The second drops what it has and the first lacks, and gets no further for now.
    DropTail(usize, usize),
    Await(usize, usize),
    DeliverLate,
    Crash {
        server: usize,
        loses_disk: bool,
    },
    Tick,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct World {
    etcd: Record,
    servers: [Server; 3],
    late: Option<Message>,
    now: Millis,
    budget: Budget,
    acknowledged: Vec<u8>,
    /// Writes were acknowledged on too few disks, or without those that were acknowledged before.
    has_acknowledged_unsafely: bool,
    /// The latest epoch whose primary has begun to serve.
    served_epoch: u64,
}

impl Scenario {
    /// Writes are checked with no leases, which shows that they need no clock, and leases with no writes.
    fn is_about_leases(&self) -> bool {
        self.budget.writes == 0
    }

    fn start(&self, id: MemberId, now: Millis) -> Member {
        let now = if self.is_about_leases() { now } else { 0 };
        let mut member = Member::start(id, COPIES, now);
        member.broken_rule = self.broken_rule;
        member
    }

    fn apply(&self, world: &mut World, action: Action) -> Option<()> {
        let (now, budget) = (world.now, &mut world.budget);
        let spend = |left: &mut u8| left.checked_sub(1).map(|less| *left = less);
        match action {
            Action::ReadRecord(at) => world.read_record(at),
            Action::Propose(at, change, delivery) => {
                spend(&mut budget.proposals)?;
                let record = world.propose(at, change)?;
                world.send(Message::Swap(record), delivery)?;
                if delivery == Delivery::Prompt {
                    world.read_record(at);
                }
            }
            Action::Write(at) => {
                spend(&mut budget.writes)?;
                world.servers[at].log.push(budget.writes);
            }
            Action::Sync(at) => world.servers[at].disk = world.servers[at].log.clone(),
            Action::Send(from, to, delivery) => {
                let (epoch, log) = (world.servers[from].member.leads()?, &world.servers[from].log);
                let message = match self.is_about_leases() {
                    true => Message::Heartbeat { from, to, epoch, sent_at: now },
                    false => Message::Stream { from, to, epoch, log: log.clone() },
                };
                world.send(message, delivery)?;
            }
            Action::DropTail(from, to) => {
                let (epoch, mut log) =
                    (world.servers[from].member.leads()?, world.servers[from].log.clone());
                let server = Some(&mut world.servers[to])
                    .filter(|it| it.member.follows(epoch) && !log.starts_with(&it.log))?;
                log.truncate(server.member.replacement_must_reach(server.log.len() as u64) as usize);
                (server.disk, server.log, server.stream) = (log.clone(), log, epoch);
            }
            Action::Await(at, other) => {
                let other = world.servers[other].member.id;
                world.servers[at].member.await_member(other);
            }
            Action::DeliverLate => {
                let message = world.late.take()?;
                world.send(message, Delivery::Prompt)?;
            }
            Action::Crash { server, loses_disk } => {
                spend(&mut budget.crashes)?;
                let server = &mut world.servers[server];
                if loses_disk {
                    (server.member.id, server.disk) = (server.member.id + 3, Vec::new());
                }
                (server.member, server.log) =
                    (self.start(server.member.id, now), server.disk.clone());
            }
            Action::Tick => {
                spend(&mut budget.ticks)?;
                world.now += LEASE_WAIT;
            }
        }
        world.answer_clients();
        Some(())
    }
}

impl World {
    fn read_record(&mut self, at: usize) {
        let Server { member, log, .. } = &mut self.servers[at];
        member.observe(Some(self.etcd.clone()), self.now, self.now);
        member.begin(log.len() as u64);
    }

    fn propose(&mut self, at: usize, change: Change) -> Option<Record> {
        let ids = self.servers.each_ref().map(|server| server.member.id);
        let member = &mut self.servers[at].member;
        match change {
            Change::TakeOver => member.propose_takeover(),
            Change::Join => member.propose_join(self.now),
            Change::Evict(other) => member.propose_eviction(ids[other]),
            Change::HandOver(other) => member.propose_handover(ids[other], true, self.now),
            Change::LeasesFromEtcd => member.propose_leases_from_etcd(),
            Change::LeasesFromMembers => member.propose_leases_from_members(self.now),
        }
    }

    fn send(&mut self, message: Message, delivery: Delivery) -> Option<()> {
        if delivery == Delivery::Late {
            self.budget.late_messages = self.budget.late_messages.checked_sub(1)?;
            return self.late.replace(message).is_none().then_some(());
        }
        match (self.receive(message), delivery) {
            (Some(answer), Delivery::Prompt) => self.send(answer, Delivery::Prompt),
            (Some(answer), Delivery::AnswerLate) => self.send(answer, Delivery::Late),
            _ => Some(()),
        }
    }

    fn receive(&mut self, message: Message) -> Option<Message> {
        match message {
            Message::Stream { from, to, epoch, log } => {
                let server = Some(&mut self.servers[to]).filter(|it| it.member.follows(epoch))?;
                let offset = log.len() as u64;
                // Within one epoch the stream only grows. A new one replaces whatever differs.
                if server.stream != epoch || !server.log.starts_with(&log) {
                    (server.disk, server.log, server.stream) = (log.clone(), log, epoch);
                }
                return Some(Message::Stored { by: server.member.id, to: from, epoch, offset });
            }
            Message::Heartbeat { from, to, epoch, sent_at } => {
                let member = &mut self.servers[to].member;
                let grant = Message::Grant { by: member.id, to: from, epoch, sent_at };
                return member.grant_lease(epoch, self.now).then_some(grant);
            }
            Message::Stored { by, to, epoch, offset } => {
                self.servers[to].member.note_stored(by, epoch, offset);
            }
            Message::Grant { by, to, epoch, sent_at } => {
                self.servers[to].member.note_grant(by, epoch, sent_at);
                self.servers[to].member.note_stored(by, epoch, 0);
            }
            Message::Swap(record) if record.serial == self.etcd.serial + 1 => self.etcd = record,
            Message::Swap(_) => {}
        }
        None
    }

    /// Every primary acknowledges all that it may.
    fn answer_clients(&mut self) {
        for at in 0..self.servers.len() {
            let Server { member, log, disk, .. } = &mut self.servers[at];
            if member.is_serving(self.now) {
                self.served_epoch = self.served_epoch.max(member.leads().unwrap_or(0));
            }
            let Some(confirmed) = member.confirm(log.len() as u64) else { continue };
            let writes = disk[..disk.len().min(confirmed as usize)].to_vec();
            if !self.acknowledged.starts_with(&writes) {
                // A member that has lost its disk since it stored the writes still counts.
                let has = |it: &&Server| it.disk.starts_with(&writes) || it.member.id > 3;
                self.has_acknowledged_unsafely |= self.servers.iter().filter(has).count() < COPIES
                    || !writes.starts_with(&self.acknowledged);
                self.acknowledged = writes;
            }
        }
    }

    fn keeps_acknowledged_writes(&self) -> bool {
        let mut in_sync =
            self.servers.iter().filter(|it| self.etcd.in_sync.contains(&it.member.id));
        !self.has_acknowledged_unsafely && in_sync.all(|it| it.log.starts_with(&self.acknowledged))
    }

    fn has_no_stale_lease(&self) -> bool {
        let mut members = self.servers.iter().map(|server| &server.member);
        members
            .all(|it| it.lease_until(self.now) <= self.now || it.leads() >= Some(self.served_epoch))
    }

    /// Shows that the bounds leave room for a whole failover.
    fn serves_after_a_failover(&self, scenario: &Scenario) -> bool {
        self.servers[1..].iter().any(|Server { member, log, .. }| {
            match scenario.is_about_leases() {
                true => member.lease_until(self.now) > self.now,
                false => member.leads().is_some() && !log.is_empty() && *log == self.acknowledged,
            }
        })
    }
}

impl Model for Scenario {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        let servers = [1, 2, 3].map(|id| {
            let mut member = self.start(id, 0);
            member.observe(None, 0, 0);
            Server { member, log: Vec::new(), disk: Vec::new(), stream: 1 }
        });
        let in_sync = (1..=self.in_sync as MemberId).collect();
        let mut world = World {
            etcd: Record { in_sync, ..servers[0].member.propose_founding() },
            servers,
            late: None,
            now: LEASE_WAIT,
            budget: self.budget,
            acknowledged: Vec::new(),
            has_acknowledged_unsafely: false,
            served_epoch: 1,
        };
        (0..3).for_each(|at| world.read_record(at));
        vec![world]
    }

    fn actions(&self, world: &World, actions: &mut Vec<Action>) {
        use {Change::*, Delivery::*};
        let budget = world.budget;
        let ways = [Prompt, AnswerLost, Late, AnswerLate];
        let ways = &ways[..if budget.late_messages > 0 { 4 } else { 2 }];
        actions.extend(world.late.as_ref().map(|_| Action::DeliverLate));
        actions.extend((budget.ticks > 0).then_some(Action::Tick));
        for (at, Server { member, log, disk, .. }) in world.servers.iter().enumerate() {
            let mut changes = vec![TakeOver];
            actions.push(Action::ReadRecord(at));
            if budget.crashes > 0 {
                actions
                    .extend([false, true].map(|it| Action::Crash { server: at, loses_disk: it }));
            }
            if member.leads().is_some() {
                changes = vec![Join];
                if self.is_about_leases() {
                    changes.extend([LeasesFromEtcd, LeasesFromMembers]);
                }
                actions.extend((budget.writes > 0).then_some(Action::Write(at)));
                actions.extend((log != disk).then_some(Action::Sync(at)));
                for other in (0..3).filter(|other| *other != at) {
                    actions.extend((budget.proposals > 0).then_some(Action::Await(at, other)));
                    actions.extend(ways.iter().map(|way| Action::Send(at, other, *way)));
                    actions
                        .extend((!self.is_about_leases()).then_some(Action::DropTail(at, other)));
                    changes.extend([Evict(other), HandOver(other)]);
                }
            }
            for change in changes.into_iter().filter(|_| budget.proposals > 0) {
                actions.extend(ways.iter().take(3).map(|way| Action::Propose(at, change, *way)));
            }
        }
    }

    fn next_state(&self, world: &World, action: Action) -> Option<World> {
        let mut next = world.clone();
        self.apply(&mut next, action)?;
        (next != *world).then_some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::<Self>::always("safe", |scenario, world| match scenario.is_about_leases() {
                true => world.has_no_stale_lease(),
                false => world.keeps_acknowledged_writes(),
            }),
            Property::<Self>::sometimes("fails over", |it, world| {
                it.budget.proposals == 0 || world.serves_after_a_failover(it)
            }),
        ]
    }
}

const fn scenario(in_sync: usize, counts: [u8; 5]) -> Scenario {
    let [writes, proposals, late_messages, crashes, ticks] = counts;
    let budget = Budget { writes, proposals, late_messages, crashes, ticks };
    Scenario { in_sync, budget, broken_rule: None }
}

/// The counts are of writes, proposals, late messages, crashes and ticks. Each scenario comes with
/// the rules whose removal it must expose.
const SCENARIOS: &[(Scenario, &[Rule])] = &[
    (scenario(3, [1, 1, 1, 0, 0]), &[Rule::WaitForEveryInSyncMember, Rule::RefuseOlderEpochs]),
    (scenario(2, [1, 1, 0, 1, 0]), &[Rule::OnlyInSyncMembersTakeOver]),
    (scenario(2, [2, 0, 1, 1, 0]), &[Rule::NewEpochAfterRestart]),
    (scenario(2, [1, 2, 0, 0, 0]), &[Rule::WaitForJoiningMembers, Rule::JoinOnlyWhenCaughtUp]),
    (scenario(2, [2, 1, 0, 0, 0]), &[Rule::ReplaceTailInOneStep]),
    (scenario(1, [1, 2, 0, 0, 0]), &[Rule::KeepEnoughCopies]),
    (scenario(3, [0, 1, 0, 0, 1]), &[Rule::WaitOutOwnGrants, Rule::ResignBeforeHandover]),
    (scenario(2, [0, 1, 0, 1, 1]), &[Rule::WaitOutGrantsBeforeRestart]),
    (scenario(2, [0, 3, 0, 0, 0]), &[Rule::WaitOutLeaseFromEtcd, Rule::GiveUpLeaseFromEtcdFirst]),
];

fn assert_safe(scenario: Scenario) {
    let checker = scenario.checker().spawn_dfs().join();
    println!("{} states: {scenario:?}", checker.unique_state_count());
    checker.assert_properties();
}

#[test]
fn no_order_of_events_loses_a_write_or_allows_a_stale_read() {
    SCENARIOS.iter().for_each(|(scenario, _)| assert_safe(*scenario));
}

#[test]
#[ignore = "takes minutes; run it with --release after a change to the protocol"]
fn nor_does_any_within_wider_bounds() {
    for in_sync in [2, 3] {
        for counts in [[2, 1, 1, 1, 0], [1, 3, 1, 0, 0], [0, 2, 1, 0, 1], [0, 1, 1, 1, 1]] {
            assert_safe(scenario(in_sync, counts));
        }
    }
}

#[test]
fn the_check_fails_without_any_one_rule() {
    for (scenario, rules) in SCENARIOS {
        for rule in *rules {
            let checker = Scenario { broken_rule: Some(*rule), ..*scenario }.checker();
            let checker = checker.finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join();
            assert!(checker.discovery("safe").is_some(), "nothing went wrong without {rule:?}");
        }
    }
}
