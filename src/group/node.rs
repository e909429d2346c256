//! [`Node`]: all that this server knows of its group, and the events that change it.

use super::entry::{Address, Entry};
use super::etcd::Answer;
use super::leadership::{Leadership, STALL_TIMEOUTS};
use super::marks::{Mark, Marks};
use super::messages::{HeartbeatReply, Status, Ticket};
use super::position::Position;
use super::protocol::{Member, MemberId, Millis, Record};
use super::settings::Settings;
use crate::commit::{CommitNumber, Watermark};
use crate::config::Config;

/// A longer gap between two events means that this process was not running.
const LONGEST_TICK: Millis = 200;
const QUICK_POLLING_TIME: Millis = 200;

pub struct Node {
    pub(super) member: Member,
    pub(super) settings: Settings,
    /// The time for leases.
    pub(super) now: Millis,
    /// The time for timeouts. It does not advance while this process is paused, so that a member
    /// that was paused does not take the others for dead.
    pub(super) running_time: Millis,
    pub(super) entry: Option<Entry>,
    pub(super) etcd: EtcdState,
    pub(super) data: Position,
    pub(super) marks: Marks,
    pub(super) executor: ExecutorState,
    /// `Some` exactly while the member leads.
    pub(super) leadership: Option<Leadership>,
    /// The proposed record in which this member hands over to a successor, kept until etcd answers.
    /// If etcd has lost the record, this one is proposed again, since no other member could restore
    /// it.
    pub(super) unanswered_handover: Option<Record>,
    pub(super) primary: PrimaryState,
    /// How many times in a row this member became the primary and was replaced before it could take
    /// writes.
    pub(super) failed_terms: u32,
    /// After GROUP FORCE: this member's data is to become the group's.
    pub(super) is_forcing: bool,
    /// After GROUP JOIN: the group's data may replace this member's.
    pub(super) gives_up_data: bool,
    /// The server is shutting down.
    pub(super) is_leaving: bool,
    pub(super) last_advertised: Option<Address>,
    pub(super) has_stopped: bool,
    pub(super) wakes_etcd_thread: bool,
}

#[derive(Default)]
pub(super) struct EtcdState {
    /// `None` until the first answer, and 0 while there is no record.
    pub revision: Option<i64>,
    pub error: Option<String>,
    /// etcd holds no record, or one that is older than what this member has seen.
    pub has_lost_record: bool,
    pub has_other_group: bool,
    pub read_due: Millis,
    /// A new record is expected, so it is read often until this time.
    pub polls_quickly_until: Millis,
}

#[derive(Default)]
pub(super) struct ExecutorState {
    /// The epoch in which it acts as the primary.
    pub leads: Option<u64>,
    pub holds_writes: bool,
    pub disk_fault: Option<String>,
    pub seen_at: Millis,
    /// The last commit that the log has stored, and the last time at which the log was idle or made
    /// progress. An old time means that the disk has stalled.
    stored: (CommitNumber, Millis),
    pub has_stored_all: bool,
}

/// What a member that is not the primary knows of it.
#[derive(Default)]
pub(super) struct PrimaryState {
    pub silent_since: Millis,
    /// Its latest heartbeat in this epoch.
    pub status: Option<Status>,
    /// When some other member last answered a probe.
    pub reached_other_at: Option<Millis>,
}

/// Time, etcd and this server's own data.
impl Node {
    pub(super) fn new(id: MemberId, settings: Settings, now: Millis) -> Self {
        Self {
            member: Member::start(id, settings.copies, now),
            settings,
            now,
            running_time: 0,
            entry: None,
            etcd: EtcdState::default(),
            data: Position::default(),
            marks: Marks::default(),
            executor: ExecutorState::default(),
            leadership: None,
            unanswered_handover: None,
            primary: PrimaryState::default(),
            failed_terms: 0,
            is_forcing: false,
            gives_up_data: false,
            is_leaving: false,
            last_advertised: None,
            has_stopped: false,
            wakes_etcd_thread: false,
        }
    }

    pub fn configure(&mut self, config: &Config) {
        self.settings.update(config);
        self.member.copies = self.settings.copies;
    }

    pub fn name(&self) -> &str {
        &self.settings.name
    }

    pub fn id(&self) -> MemberId {
        self.member.id
    }

    /// The primary that clients were last sent to.
    pub fn last_advertised(&self) -> Option<Address> {
        self.last_advertised.clone()
    }

    pub fn timeout_millis(&self) -> Millis {
        self.settings.timeout
    }

    pub(super) fn advance_to(&mut self, now: Millis) {
        self.running_time += LONGEST_TICK.min(now - self.now);
        self.now = now;
    }

    /// Call it often. An executor that is busy with a slow script does not count as stalled.
    pub fn tick(&mut self, watermark: &Watermark, is_script_running: bool) {
        let (executor, stored) = (&mut self.executor, watermark.released());
        let is_executor_busy =
            self.running_time - executor.seen_at > LONGEST_TICK || is_script_running;
        if stored != executor.stored.0 || stored >= watermark.committed() || is_script_running {
            executor.stored = (stored, self.running_time);
        }
        if is_script_running {
            executor.seen_at = self.running_time;
        }
        if let Some(leadership) = &mut self.leadership {
            leadership.tick(&self.member, self.data.offset, is_executor_busy, self.running_time);
        }
    }

    /// Why this member cannot store writes, if so.
    pub(super) fn storage_fault(&self) -> Option<&str> {
        let ExecutorState { seen_at, stored: (_, stored_at), disk_fault, .. } = &self.executor;
        let has_stalled =
            self.running_time - seen_at.min(stored_at) > STALL_TIMEOUTS * self.settings.timeout;
        disk_fault.as_deref().or(has_stalled.then_some("its disk does not respond"))
    }

    /// Has the record read now.
    pub fn refresh(&mut self) {
        (self.etcd.read_due, self.wakes_etcd_thread) = (0, true);
    }

    pub(super) fn note_answer(&mut self, answer: Result<Answer, String>, asked_at: Millis) {
        match (&self.etcd.error, &answer) {
            (None, Err(error)) => tracing::warn!("Cannot use etcd: {error}"),
            (Some(_), Ok(_)) => tracing::info!("etcd answers again"),
            _ => {}
        }
        self.etcd.error = answer.as_ref().err().cloned();
        let handover = self.unanswered_handover.take();
        let Ok(Answer { revision, entry }) = answer else { return };
        self.etcd.revision = Some(revision);
        self.etcd.has_other_group = self
            .entry
            .as_ref()
            .zip(entry.as_ref())
            .is_some_and(|(old, new)| old.group != new.group);
        self.etcd.has_lost_record = self.has_record_regressed(entry.as_ref());
        if self.etcd.has_lost_record {
            self.unanswered_handover = handover;
            return;
        }
        let (epoch, led) = (self.epoch(), self.member.leads());
        self.member.observe(entry.as_ref().map(|it| it.record.clone()), asked_at, self.now);
        self.entry = entry;
        if self.epoch() != epoch {
            self.etcd.polls_quickly_until = 0;
            self.primary =
                PrimaryState { silent_since: self.running_time, ..PrimaryState::default() };
        }
        if self.member.leads() != led {
            let was_refusing = self.leadership.as_ref().is_some_and(|it| it.is_refusing);
            self.failed_terms += u32::from(was_refusing);
            self.leadership = self.member.leads().map(|_| Leadership::new(self.running_time));
            self.is_forcing &= self.leadership.is_none();
        }
    }

    /// Whether etcd has been emptied, or restored from a backup.
    fn has_record_regressed(&self, new: Option<&Entry>) -> bool {
        let order = |entry: &Entry| (entry.record.epoch, entry.record.serial);
        match (&self.entry, new) {
            (Some(old), Some(new)) => old.group != new.group || order(new) < order(old),
            (None, Some(_)) if self.gives_up_data => false,
            (None, Some(new)) => new.group == self.data.group && new.record.epoch < self.data.epoch,
            (old, None) => old.is_some() || self.data.group != 0 && self.data.offset > 0,
        }
    }

    pub fn epoch(&self) -> u64 {
        self.member.record().map_or(0, |record| record.epoch)
    }

    pub(super) fn is_in_sync(&self) -> bool {
        self.member.record().is_some_and(|record| record.in_sync.contains(&self.member.id))
    }

    /// Whether etcd has a record again that this member takes for a step back, as after GROUP FORCE
    /// on a member with older data.
    pub(super) fn has_refused_record(&self) -> bool {
        self.etcd.has_lost_record && self.etcd.revision > Some(0) && self.leadership.is_none()
    }

    /// Whether following the primary would replace data that did not come from this group.
    pub(super) fn has_foreign_data(&self) -> bool {
        let is_foreign = self.entry.as_ref().is_some_and(|entry| entry.group != self.data.group);
        is_foreign && self.data.offset > 0 && !self.is_in_sync() && !self.gives_up_data
    }

    pub(super) fn note_position(&mut self, position: Position, commit: CommitNumber) {
        self.data = position;
        self.marks.add(Mark { offset: position.offset, commit }, self.running_time);
    }

    /// The data was loaded anew, so nothing is known of how much of it is confirmed.
    pub fn note_data_replaced(&mut self, position: Position, commit: CommitNumber) {
        self.marks = Marks::default();
        self.note_position(position, commit);
        self.resign();
    }

    pub(super) fn resign(&mut self) {
        self.member.resign();
        if self.leadership.take().is_some() {
            self.primary.silent_since = self.running_time;
        }
    }

    /// The executor has taken up the duty of a primary in this epoch, or has given it up.
    pub fn note_executor_leads(&mut self, epoch: Option<u64>) {
        self.executor.leads = epoch;
        if epoch.is_some() && epoch == self.member.leads() {
            self.member.begin(self.data.offset);
            // Nobody else can take over, so all that it holds will be kept.
            if self.member.awaited().next().is_none() {
                self.marks.confirm(self.data.offset, self.running_time);
            }
        }
    }

    pub fn note_executor(&mut self, holds_writes: bool, disk_fault: Option<String>) {
        let executor = &mut self.executor;
        (executor.holds_writes, executor.disk_fault) = (holds_writes, disk_fault);
        executor.seen_at = self.running_time;
    }

    /// Whether the protocol and the executor agree that this is the primary.
    pub(super) fn is_acting_primary(&self) -> bool {
        self.executor.leads.is_some() && self.executor.leads == self.member.leads()
    }

    pub(super) fn confirm(&mut self) {
        if self.is_acting_primary()
            && let Some(offset) = self.member.confirm(self.data.offset)
        {
            self.marks.confirm(offset, self.running_time);
        }
    }
}

/// The primary's end of the links.
impl Node {
    /// Whether this is the primary that the ticket's holder expects.
    pub fn is_primary_for(&self, ticket: Ticket) -> bool {
        let is_same_group = self.entry.as_ref().is_some_and(|entry| entry.group == ticket.group);
        is_same_group && self.is_acting_primary() && self.executor.leads == Some(ticket.epoch)
    }

    /// The time to give to [`Self::note_report`] for a heartbeat that is sent after this call.
    pub fn lease_clock(&self) -> Millis {
        self.now
    }

    pub fn note_report(&mut self, ticket: Ticket, report: HeartbeatReply, sent_at: Millis) {
        if self.is_primary_for(ticket)
            && let Some(leadership) = &mut self.leadership
            && leadership.note_report(ticket.member, report, self.running_time)
        {
            self.member.note_grant(ticket.member, ticket.epoch, sent_at);
        }
    }

    /// Whether the member may be sent the stream now. `theirs` is where its data stands.
    pub fn admit_replica(&mut self, ticket: Ticket, theirs: Option<Position>, client: u64) -> bool {
        let is_in_sync = self.member.record().is_some_and(|it| it.in_sync.contains(&ticket.member));
        // Handing over to it is cheaper than making it drop its last writes.
        let is_ahead = theirs.is_some_and(|theirs| {
            theirs.group == self.data.group
                && (self.data.epoch..ticket.epoch).contains(&theirs.epoch)
                && theirs.offset > self.data.offset
        });
        self.wakes_etcd_thread |= is_ahead;
        self.is_primary_for(ticket)
            && self.leadership.as_mut().is_some_and(|leadership| {
                leadership.admit(ticket.member, is_in_sync && is_ahead, client, self.running_time)
            })
    }

    /// True means that it is the first acknowledgement on this link.
    pub(super) fn note_stored(&mut self, ticket: Ticket, offset: u64) -> bool {
        let has_advanced = self.member.stored_by(ticket.member) < Some(offset);
        let Some(leadership) = &mut self.leadership else { return false };
        self.member.note_stored(ticket.member, ticket.epoch, offset.min(self.data.offset));
        leadership.note_stored(ticket.member, has_advanced, self.running_time)
    }

    pub fn note_replica_gone(&mut self, client: u64) {
        self.leadership.iter_mut().for_each(|it| it.note_link_closed(client, self.running_time));
    }

    /// The latest confirmed offset, and the commit that must be stored here before replicas hear of it.
    pub fn confirmed(&self) -> Option<(u64, CommitNumber)> {
        self.marks.confirmed().map(|mark| (mark.offset, mark.commit))
    }
}

/// A replica's end of the links.
impl Node {
    /// The primary that heartbeats should come from.
    pub fn primary_to_hear(&self) -> Option<(Ticket, Address)> {
        let entry = self.entry.as_ref().filter(|entry| entry.record.primary != self.member.id)?;
        let ticket =
            Ticket { group: entry.group, epoch: entry.record.epoch, member: self.member.id };
        Some((ticket, entry.primary_address()?.clone()))
    }

    /// `None` means that the heartbeat is from a deposed primary.
    pub fn answer_heartbeat(&mut self, ticket: Ticket, status: Status) -> Option<HeartbeatReply> {
        self.member.grant_lease(ticket.epoch, self.now).then_some(())?;
        if status.refusal.is_none() {
            self.failed_terms = 0;
        }
        (self.primary.silent_since, self.primary.status) = (self.running_time, Some(status));
        Some(HeartbeatReply {
            address: self.settings.address.clone(),
            priority: self.settings.priority,
            can_store: self.storage_fault().is_none(),
            is_leaving: self.is_leaving,
            brings_data: self.has_foreign_data() && self.data.group == 0,
        })
    }

    pub(super) fn hears_primary(&self) -> bool {
        self.primary.status.is_some() && self.silence() <= self.settings.timeout
    }

    pub(super) fn silence(&self) -> Millis {
        self.running_time - self.primary.silent_since
    }

    /// A primary closes its links just before it names its successor, so a new record is likely.
    pub fn note_heartbeats_ended(&mut self) {
        self.etcd.polls_quickly_until = self.now + QUICK_POLLING_TIME;
    }

    /// See [`Member::replacement_must_reach`].
    pub fn replacement_must_reach(&self, own_end: u64) -> u64 {
        self.member.replacement_must_reach(own_end)
    }

    pub fn note_link_up(&mut self) {
        // GROUP JOIN's permission to discard this member's data ends once it holds the group's
        // data.
        self.gives_up_data &= self.entry.as_ref().is_none_or(|it| it.group != self.data.group);
        self.marks.waiting_since = self.running_time;
    }

    /// While the primary is silent: the members to try, to learn whether this one is cut off itself.
    pub fn members_to_probe(&self) -> Vec<Address> {
        let is_due = self.leadership.is_none() && self.silence() > self.settings.timeout / 2;
        let members = self.entry.iter().filter(|_| is_due).flat_map(|entry| entry.members.values());
        members.filter(|address| !address.is_same_server(&self.settings.address)).cloned().collect()
    }

    pub fn note_probe_answered(&mut self) {
        self.primary.reached_other_at = Some(self.running_time);
    }
}
