//! `sentinel-port`: lets clients find the primary as they would through Redis Sentinel.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use socket2::{Socket, TcpKeepalive};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::sentinel_commands::Asker;
use crate::commands::Args;
use crate::executor::Shared;
use crate::group::{Group, Node};
use crate::resp::{Parsed, Protocol, Reply, RequestLimits, RequestParser};
use crate::server::buffers::Input;
use crate::server::transport::Transport;

const LIMITS: RequestLimits = RequestLimits { args: 64, bulk_bytes: 1024 };
const WRITE_PATIENCE: Duration = Duration::from_secs(10);
/// A question that comes during a planned switch is answered after it.
const SWITCH_TIME: Duration = Duration::from_millis(50);

pub async fn accept_all(socket: Socket, shared: Arc<Shared>, group: Arc<Group>) -> io::Result<()> {
    let (listener, mut connections) = (Transport::new(socket)?, JoinSet::new());
    for id in 1.. {
        let Ok((socket, remote)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        let config = shared.config.read();
        let has_nopass = shared.clients.users.default_user().rules().has_nopass();
        let is_protected = config.protected_mode && has_nopass;
        let is_local = remote.as_socket().is_some_and(|it| it.ip().to_canonical().is_loopback());
        if (is_local || !is_protected) && connections.len() < config.maxclients {
            connections.spawn(serve(socket, id, shared.clone(), group.clone()));
        }
    }
    Ok(())
}

async fn serve(socket: Socket, id: i64, shared: Arc<Shared>, group: Arc<Group>) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(300)))?;
    let address = socket.peer_addr()?.as_socket().map(|it| it.to_string()).unwrap_or_default();
    let (mut transport, mut duty) = (Transport::new(socket)?, group.duty());
    // As in Redis Sentinel, the port speaks TLS if the links to the servers do.
    if shared.tls.contexts().links.is_some() {
        transport.accept_tls(&shared.tls, shared.tls.wait_for_handshake_slot().await).await?;
    }
    let (mut parser, mut input) = (RequestParser::default(), Input::default());
    let mut reply = Reply::for_client(Protocol::Resp2);
    let is_authenticated = shared.config.read().sentinel_password.is_none();
    let (channels, patterns) = (BTreeSet::new(), BTreeSet::new());
    let mut asker = Asker {
        id,
        address,
        shared: &shared,
        group: &group,
        is_authenticated,
        has_quit: false,
        channels,
        patterns,
    };
    let mut announced = group.inspect(Node::last_advertised);
    while !asker.has_quit {
        tokio::select! {
            count = transport.read(&mut input) => if count? == 0 { break },
            _ = duty.changed() => {}
        }
        if !input.unread().is_empty() {
            let settled = async { duty.wait_for(|duty| duty.advertised.is_some()).await.map(drop) };
            let _ = timeout(SWITCH_TIME, settled).await;
        }
        let primary = duty.borrow_and_update().advertised.clone();
        if let Some(new) = primary
            && let Some(old) =
                announced.replace(new.clone()).filter(|old| !old.is_same_server(&new))
        {
            asker.publish_switch(&old, &new, &mut reply);
        }
        answer_all(&mut asker, &mut parser, &mut input, &mut reply)?;
        transport.write_all(reply.bytes(), WRITE_PATIENCE).await?;
        reply.clear();
    }
    Ok(())
}

fn answer_all(
    asker: &mut Asker<'_>,
    parser: &mut RequestParser,
    input: &mut Input,
    reply: &mut Reply,
) -> io::Result<()> {
    while !asker.has_quit {
        let mut args = Vec::new();
        let len = match parser.parse(input.unread(), LIMITS, &mut args).map_err(io::Error::other)? {
            Parsed::Incomplete => break,
            Parsed::Request(len) => {
                asker.answer(Args(&args), reply);
                len
            }
            Parsed::Quoted(len, words) => {
                asker.answer(Args(&words.iter().map(Vec::as_slice).collect::<Vec<_>>()), reply);
                len
            }
        };
        input.consume(len);
    }
    input.trim();
    Ok(())
}
