//! A client's line in CLIENT LIST and in ACL LOG.

use super::client::{Client, Profile, Role};
use super::tracking::TrackingMode;
use crate::resp::Protocol;
use crate::store::Millis;

impl Client {
    pub fn describe(&self, now: Millis) -> String {
        let (backlog, user) = (self.output_backlog(), self.user());
        let (profile, ends) = (self.profile.lock(), &self.endpoints);
        let [sub, psub, ssub] = profile.subscriptions;
        format!(
            "id={} addr={} laddr={} fd={} name={} age={} idle={} flags={} db={} sub={sub} \
            psub={psub} ssub={ssub} multi={} watch={} omem={backlog} cmd={} user={} \
            redir={} resp={} lib-name={} lib-ver={}",
            self.id,
            ends.remote,
            ends.local,
            ends.fd,
            String::from_utf8_lossy(&profile.name),
            seconds_between(self.connected_at, now),
            seconds_between(profile.last_active, now),
            flag_letters(&profile),
            profile.db,
            profile.queued.map_or(-1, |queued| queued as i64),
            profile.watched,
            if profile.last_command.is_empty() { "NULL" } else { profile.last_command },
            // No rule applies to the stream from a primary.
            String::from_utf8_lossy(if profile.role == Role::Primary {
                b"(superuser)"
            } else {
                &user.name
            }),
            profile.redirect(),
            if profile.protocol == Protocol::Resp3 { 3 } else { 2 },
            String::from_utf8_lossy(&profile.library_name),
            String::from_utf8_lossy(&profile.library_version),
        )
    }
}

pub fn seconds_between(then: Millis, now: Millis) -> i64 {
    (now - then).max(0) / 1000
}

fn flag_letters(profile: &Profile) -> String {
    let letters = [
        ('O', profile.is_monitor),
        ('S', profile.role == Role::Replica),
        ('M', profile.role == Role::Primary),
        ('P', profile.is_subscriber()),
        ('x', profile.queued.is_some()),
        ('b', profile.is_waiting),
        ('t', profile.tracking.is_some()),
        ('R', profile.has_broken_redirect),
        ('B', profile.tracking.as_ref().is_some_and(|it| it.mode == TrackingMode::Broadcast)),
        ('e', profile.no_evict),
        ('T', profile.no_touch),
    ];
    let set: String = letters.iter().filter(|(_, is_set)| *is_set).map(|(c, _)| c).collect();
    if set.is_empty() { "N".into() } else { set }
}
