//! The heartbeats of a group, which renew the primary's lease and show who is alive.
//!
//! They have a socket and a thread of their own, so that a slow script or a full sync does not look
//! like a dead server. The next one is sent only after an answer, so a link that fails in one
//! direction is silent in both.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::conversation::{Conversation, broken};
use super::link::Link;
use crate::group::{Address, Group, Node, Ticket};
use crate::replication::LinkError;
use crate::server::hub::Hub;
use crate::server::transport::Transport;

const PERIOD: Duration = Duration::from_millis(100);
/// After a link has failed, the pause before the next try doubles from this up to [`PERIOD`].
const FIRST_PAUSE: Duration = Duration::from_millis(2);
/// A member may learn of a new primary a moment before that one does.
const ADMISSION_TIME: Duration = Duration::from_millis(500);

/// The primary's end.
pub async fn send_heartbeats(
    hub: Arc<Hub>,
    transport: Arc<Transport>,
    ticket: Ticket,
) -> Option<()> {
    let group = hub.group.as_ref()?;
    let transport = Arc::into_inner(transport)?.move_to_this_runtime().ok()?;
    let mut link = Conversation::new(Link { transport: &transport, shared: &hub.shared });
    let (mut duty, deadline) = (group.duty(), Instant::now() + ADMISSION_TIME);
    while !group.inspect(|node| node.is_primary_for(ticket)) {
        group.update(Node::refresh);
        tokio::time::timeout_at(deadline, duty.changed()).await.ok()?.ok()?;
    }
    loop {
        duty.mark_unchanged();
        let (status, sent_at) = group.update(|node| {
            node.is_primary_for(ticket).then(|| (node.status(), node.lease_clock()))
        })?;
        link.patience = Some(3 * group_timeout(group));
        send(&mut link, &status).await.ok()?;
        let report = receive(&mut link).await.ok()?;
        group.update(|node| node.note_report(ticket, report, sent_at));
        let _ = timeout(PERIOD, duty.changed()).await;
    }
}

/// The other end. It runs for as long as the server does.
pub async fn answer_heartbeats(hub: Arc<Hub>, group: Arc<Group>) {
    let mut duty = group.duty();
    loop {
        let primary = group.inspect(Node::primary_to_hear);
        let answering = async {
            let Some((ticket, address)) = &primary else { return std::future::pending().await };
            let (mut pause, mut last_error) = (FIRST_PAUSE, String::new());
            loop {
                let Err(error) = answer(&hub, &group, *ticket, address, &mut pause).await;
                if std::mem::replace(&mut last_error, error.to_string()) != last_error {
                    tracing::info!("No heartbeats from the primary at {address}: {error}");
                }
                if pause == FIRST_PAUSE {
                    group.update(Node::note_heartbeats_ended);
                }
                group.update(Node::refresh);
                sleep(pause).await;
                pause = PERIOD.min(pause * 2);
            }
        };
        let changed = async {
            while group.inspect(Node::primary_to_hear) == primary {
                let _ = timeout(PERIOD, duty.changed()).await;
            }
        };
        tokio::select! {
            () = answering => {}
            () = changed => {}
        }
    }
}

async fn answer(
    hub: &Hub,
    group: &Group,
    ticket: Ticket,
    primary: &Address,
    pause: &mut Duration,
) -> Result<Infallible, LinkError> {
    let transport = connect(hub, group, primary).await?;
    let mut link = Conversation::new(Link { transport: &transport, shared: &hub.shared });
    link.patience = Some(group_timeout(group));
    link.log_in().await?;
    link.show_ticket("GROUP-HEARTBEATS", ticket).await?;
    loop {
        let status = receive(&mut link).await?;
        let report = group.update(|node| node.answer_heartbeat(ticket, status));
        send(&mut link, &report.ok_or_else(|| broken("it is no longer the primary"))?).await?;
        (*pause, link.patience) = (FIRST_PAUSE, Some(3 * group_timeout(group)));
    }
}

/// While the primary is silent, finds out whether any other member can be reached.
pub async fn probe_members(hub: Arc<Hub>, group: Arc<Group>) {
    let mut probes = JoinSet::new();
    loop {
        sleep(2 * PERIOD).await;
        while probes.try_join_next().is_some() {}
        for address in group.inspect(Node::members_to_probe) {
            let (hub, group) = (hub.clone(), group.clone());
            probes.spawn(async move {
                let transport = connect(&hub, &group, &address).await?;
                let mut link =
                    Conversation::new(Link { transport: &transport, shared: &hub.shared });
                link.patience = Some(group_timeout(&group));
                link.call(&["PING"]).await.map(|_| group.update(Node::note_probe_answered))
            });
        }
    }
}

fn group_timeout(group: &Group) -> Duration {
    Duration::from_millis(group.inspect(Node::timeout_millis))
}

async fn connect(hub: &Hub, group: &Group, address: &Address) -> Result<Transport, LinkError> {
    let connecting =
        timeout(group_timeout(group), Transport::connect(&address.host, address.port, &hub.shared));
    Ok(connecting.await.map_err(std::io::Error::from)??)
}

/// A message is one line of JSON.
async fn send(link: &mut Conversation<'_>, message: &impl Serialize) -> Result<(), LinkError> {
    let line = serde_json::to_string(message).map_err(|error| broken(error.to_string()))?;
    Ok(link.link.write((line + "\n").as_bytes()).await?)
}

async fn receive<T: DeserializeOwned>(link: &mut Conversation<'_>) -> Result<T, LinkError> {
    serde_json::from_str(&link.line().await?).map_err(|error| broken(error.to_string()))
}
