//! Compares the keyspace notifications and the invalidations that tidelock and Redis send.

use std::collections::BTreeSet;

use tidelock::resp::Frame;

use crate::support::events::listen;
use crate::support::generator::Request;
use crate::support::{Client, Expect, show, wait_until};

const EVERY_EVENT: &str = "AKEmnocSTIV";
const END_MARK: &str = "end-of-step";

/// What one server has sent since the last comparison.
#[derive(Default)]
struct Heard {
    notifications: Vec<String>,
    invalidated: BTreeSet<String>,
}

/// For tidelock and for Redis: a connection that hears everything, and one that marks the end of a step.
pub struct Listeners {
    listeners: [Client; 2],
    markers: [Client; 2],
    is_on_primaries: bool,
}

impl Listeners {
    /// `markers` are connected to the same servers as `listeners`.
    pub fn on_primaries(mut listeners: [Client; 2], markers: [Client; 2]) -> Self {
        listeners.iter_mut().for_each(|client| client.run("CLIENT TRACKING ON BCAST").assert_ok());
        Self { is_on_primaries: true, ..Self::new(listeners, markers, EVERY_EVENT) }
    }

    /// `markers` are connected to the primaries of the servers that `listeners` are connected to.
    pub fn on_replicas(listeners: [Client; 2], markers: [Client; 2]) -> Self {
        let mut new = Self::new(listeners, markers, &EVERY_EVENT.replace('m', ""));
        wait_until("the primary has learned that its replica wants events", || {
            new.markers.iter_mut().for_each(|client| drop(client.run("INCR probe")));
            new.compare().is_ok()
        });
        new
    }

    fn new(listeners: [Client; 2], markers: [Client; 2], events: &str) -> Self {
        let listeners = listeners.map(|client| listen(client, events));
        Self { listeners, markers, is_on_primaries: false }
    }

    pub fn can_compare(name: &str, request: &Request) -> bool {
        match name {
            // It can store keys that have expired already, which each server removes in its own time.
            "msetex" => !request.iter().any(|word| word.to_ascii_uppercase().ends_with(b"XAT")),
            // These can change a string's bytes while Redis tells nobody.
            "bitfield" => !request.iter().any(|word| word.eq_ignore_ascii_case(b"FAIL")),
            "pfdebug" => false,
            _ => true,
        }
    }

    /// Turns notifications off again.
    pub fn stop(mut self) {
        for client in &mut self.markers {
            client.call(&["CONFIG", "SET", "notify-keyspace-events", ""]).assert_ok();
        }
    }

    /// Compares all that was sent since the last call.
    pub fn compare(&mut self) -> Result<(), String> {
        self.markers.iter_mut().for_each(|client| drop(client.call(&["PUBLISH", END_MARK, ""])));
        let [mut ours, mut theirs] = self.listeners.each_mut().map(hear_until_mark);
        if !self.is_on_primaries {
            drop_what_redis_passes_on_otherwise([&mut ours, &mut theirs]);
        }
        if ours.notifications != theirs.notifications {
            let pairs = ours.notifications.iter().zip(&theirs.notifications);
            let same = pairs.take_while(|(ours, theirs)| ours == theirs).count();
            let [ours, theirs] = [ours, theirs].map(|heard| heard.notifications[same..].join(" "));
            return Err(format!(
                "we sent {ours}\n   Redis {theirs}\nafter {same} equal notifications"
            ));
        }
        if self.is_on_primaries && !self.are_alike(&ours.invalidated, &theirs.invalidated) {
            let (ours, theirs) = (ours.invalidated, theirs.invalidated);
            return Err(format!("we invalidated {ours:?}\n   Redis {theirs:?}"));
        }
        Ok(())
    }

    /// Unlike Redis, tidelock invalidates everything on SWAPDB, and a stream when its groups change.
    fn are_alike(&mut self, ours: &BTreeSet<String>, theirs: &BTreeSet<String>) -> bool {
        let mut is_stream = |key: &String| {
            let kinds = self.markers.each_mut().map(|it| it.run(&format!("TYPE {key}")).text());
            kinds[0] == "stream"
        };
        ours.contains("nil")
            || theirs.is_subset(ours) && ours.difference(theirs).all(&mut is_stream)
    }
}

/// Redis passes on only some changes to consumers and group positions, and fields that were given a
/// time in the past one by one. Our replicas report those as the primary does.
fn drop_what_redis_passes_on_otherwise([ours, theirs]: [&mut Heard; 2]) {
    let deletions = theirs.notifications.iter().filter(|it| it.contains("__keyevent@0__:hdel"));
    let is_split = deletions.count() > 1;
    for heard in [ours, theirs] {
        heard.notifications.retain(|it| {
            !(it.contains("consumer")
                || it.contains("xgroup-setid")
                || is_split && it.contains("hdel"))
        });
    }
}

fn hear_until_mark(listener: &mut Client) -> Heard {
    let mut heard = Heard::default();
    loop {
        let Frame::Push(parts) = listener.read() else { panic!("a listener got a reply") };
        match &parts[..] {
            [_, Frame::Array(keys)] => heard.invalidated.extend(keys.iter().map(show)),
            [_, everything] => drop(heard.invalidated.insert(show(everything))),
            [_, _, channel, _] if channel.text() == END_MARK => return heard,
            [_, _, channel, message] => {
                heard.notifications.push(format!("{}={}", show(channel), show(message)));
            }
            _ => panic!("a listener got {parts:?}"),
        }
    }
}
