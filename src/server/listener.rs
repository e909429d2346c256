//! Listening sockets, and who is let in.

use std::fs::{self, Permissions};
use std::io::ErrorKind::{ConnectionReset, UnexpectedEof};
use std::io::{self, IoSlice};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{SockAddr, Socket, TcpKeepalive, Type};
use tokio::task::JoinSet;

use super::connection::Connection;
use super::error::ServerError;
use super::hub::Hub;
use super::transport::{Transport, is_local};
use crate::clients::Session;
use crate::config::Config;
use crate::executor::log_in_by_certificate;
use crate::tls::{HandshakeSlot, max_handshakes};

const PROTECTED: &str = "-DENIED This server is in protected mode: it has no password, so it serves only its own machine. \
    Start it with --requirepass, or with --protected-mode no on a network that you trust.\r\n";
/// The most seconds that Linux takes.
const MAX_KEEPALIVE: u64 = 32767;
const FULL: &str = "-ERR max number of clients reached\r\n";

pub struct Listener {
    socket: Socket,
    file: Option<SocketFile>,
    pub is_tls: bool,
}

/// The file of a Unix socket, removed when the server stops.
struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Listener {
    /// Binds `port` and the Unix socket. Port 0 in `config` becomes the port that was picked.
    pub fn bind_all(config: &mut Config) -> Result<Vec<Self>, ServerError> {
        let mut listeners = Vec::new();
        if config.has_plain_port() {
            listeners = Self::bind_addresses(config, config.port)?;
            config.port = listeners.iter().find_map(Self::address).map_or(0, |it| it.port());
        }
        if let Some(path) = &config.unixsocket {
            let failed =
                |source| ServerError::Listen { address: path.display().to_string(), source };
            listeners.push(Self::bind_unix(path, config).map_err(failed)?);
        }
        Ok(listeners)
    }

    /// Binds `tls-port`, if there is one.
    pub fn bind_tls(config: &Config) -> Result<Vec<Self>, ServerError> {
        if config.tls.port == 0 {
            return Ok(Vec::new());
        }
        let listeners = Self::bind_addresses(config, config.tls.port)?;
        Ok(listeners.into_iter().map(|listener| Self { is_tls: true, ..listener }).collect())
    }

    /// Binds one port on every `bind` address.
    fn bind_addresses(config: &Config, mut port: u16) -> Result<Vec<Self>, ServerError> {
        let mut listeners = Vec::new();
        for name in &config.bind {
            let host = name.trim_start_matches('-');
            match Self::bind_tcp(host, port).and_then(|bound| bound.listen(config.tcp_backlog)) {
                Ok(listener) => {
                    port = listener.address().map_or(port, |address| address.port());
                    listener.mark(config.socket_mark_id);
                    listeners.push(listener);
                }
                Err(error) if host != name && error.kind() != io::ErrorKind::AddrInUse => {
                    tracing::debug!("Not listening on the optional address {host}: {error}");
                }
                Err(source) => {
                    return Err(ServerError::Listen { address: format!("{host}:{port}"), source });
                }
            }
        }
        if listeners.is_empty() && config.unixsocket.is_none() {
            let source = io::ErrorKind::AddrNotAvailable.into();
            return Err(ServerError::Listen { address: config.bind.join(" "), source });
        }
        Ok(listeners)
    }

    /// It does not listen yet.
    fn bind_tcp(host: &str, port: u16) -> io::Result<Self> {
        let address = match host {
            "*" => (Ipv4Addr::UNSPECIFIED, port).into(),
            "::*" => (Ipv6Addr::UNSPECIFIED, port).into(),
            _ => {
                let found = (host, port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
                found.ok_or(io::ErrorKind::AddrNotAvailable)?
            }
        };
        let socket = Socket::new(SockAddr::from(address).domain(), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        socket.bind(&address.into())?;
        Ok(Self { socket, file: None, is_tls: false })
    }

    fn bind_unix(path: &Path, config: &Config) -> io::Result<Self> {
        let is_socket = fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket());
        if is_socket && UnixStream::connect(path).is_err() {
            fs::remove_file(path)?;
        }
        let address = SockAddr::unix(path)?;
        let socket = Socket::new(address.domain(), Type::STREAM, None)?;
        socket.bind(&address)?;
        let file = Some(SocketFile(path.into()));
        if !config.unixsocketgroup.is_empty() {
            let group = uzers::get_group_by_name(&config.unixsocketgroup);
            let group = group.ok_or(io::Error::other("unixsocketgroup names no group"))?;
            std::os::unix::fs::chown(path, None, Some(group.gid()))?;
        }
        if config.unixsocketperm != 0 {
            fs::set_permissions(path, Permissions::from_mode(config.unixsocketperm))?;
        }
        Self { socket, file, is_tls: false }.listen(config.tcp_backlog)
    }

    /// Connections inherit the mark. Setting it takes a privilege, without which Redis starts too.
    fn mark(&self, mark: u32) {
        if mark != 0
            && let Err(error) = self.socket.set_mark(mark)
        {
            tracing::warn!("Cannot apply socket-mark-id to {}: {error}", self.name());
        }
    }

    fn listen(self, backlog: i32) -> io::Result<Self> {
        self.socket.set_nonblocking(true)?;
        self.socket.listen(backlog)?;
        Ok(self)
    }

    pub fn address(&self) -> Option<SocketAddr> {
        self.socket.local_addr().ok()?.as_socket()
    }

    pub fn into_socket(self) -> Socket {
        self.socket
    }

    pub fn name(&self) -> String {
        match (&self.file, self.address()) {
            (Some(file), _) => file.0.display().to_string(),
            (None, address) => address.map(|address| address.to_string()).unwrap_or_default(),
        }
    }

    pub async fn accept_all(self, hub: Arc<Hub>) {
        let name = self.name();
        let socket = match Transport::new(self.socket) {
            Ok(socket) => socket,
            Err(error) => return tracing::error!("Cannot accept connections on {name}: {error}"),
        };
        let (_file, mut handshakes) = (self.file, JoinSet::new());
        loop {
            let (client, remote) = match socket.accept().await {
                Ok((client, remote)) => (client, remote.as_socket()),
                Err(error) => {
                    tracing::warn!("Cannot accept a connection on {name}: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            match (set_up(client, remote.is_some(), &hub), remote.filter(|_| self.is_tls)) {
                (Err(error), _) => note_lost(error),
                (Ok(client), None) => {
                    let_in(client, remote, None, &name, &hub).unwrap_or_else(note_lost);
                }
                (Ok(client), Some(remote)) => {
                    // Meanwhile further clients wait in the kernel's queue.
                    let slot = hub.shared.tls.wait_for_handshake_slot().await;
                    while handshakes.try_join_next().is_some() {}
                    handshakes.spawn(let_in_over_tls(client, remote, slot, hub.clone()));
                }
            }
        }
    }
}

/// Whether this machine has every `bind` address that is not optional. Nothing listens meanwhile.
pub fn check_addresses(config: &Config) -> Result<(), ServerError> {
    let uses_tcp = config.has_plain_port() || config.tls.port != 0;
    for host in config.bind.iter().filter(|host| uses_tcp && !host.starts_with('-')) {
        let failed = |source| ServerError::Listen { address: host.clone(), source };
        Listener::bind_tcp(host, 0).map_err(failed)?;
    }
    Ok(())
}

fn note_lost(error: io::Error) {
    tracing::debug!("Lost a client while accepting it: {error}");
}

fn set_up(socket: Socket, is_tcp: bool, hub: &Hub) -> io::Result<Transport> {
    socket.set_nonblocking(true)?;
    if is_tcp {
        socket.set_tcp_nodelay(true)?;
        let keepalive =
            Duration::from_secs(hub.shared.config.read().tcp_keepalive.min(MAX_KEEPALIVE));
        if !keepalive.is_zero() {
            let interval = (keepalive / 3).max(Duration::from_secs(1));
            socket.set_tcp_keepalive(
                &TcpKeepalive::new().with_time(keepalive).with_interval(interval).with_retries(3),
            )?;
        }
    }
    Transport::new(socket)
}

async fn let_in_over_tls(
    mut transport: Transport,
    remote: SocketAddr,
    slot: HandshakeSlot,
    hub: Arc<Hub>,
) {
    let shared = &hub.shared;
    match transport.accept_tls(&shared.tls, slot).await {
        Ok(common_name) => {
            let user = common_name.filter(|_| shared.config.read().tls.auth_clients_user);
            let_in(transport, Some(remote), user, "", &hub).unwrap_or_else(note_lost);
        }
        // A load balancer's health check only connects and leaves.
        Err(error) if matches!(error.kind(), UnexpectedEof | ConnectionReset) => note_lost(error),
        Err(error) => {
            let line = shared.clients.users.log.lock().take_login_line(shared.clock.now_millis());
            if let Some(unlogged) = line {
                let unlogged = (unlogged > 0).then_some(unlogged);
                tracing::warn!(from = %remote, unlogged, "Failed TLS handshake: {error}");
            }
        }
    }
}

/// `user` is the name in the client's certificate, if that is to log it in.
fn let_in(
    transport: Transport,
    remote: Option<SocketAddr>,
    user: Option<Vec<u8>>,
    listener_name: &str,
    hub: &Arc<Hub>,
) -> io::Result<()> {
    let (is_protected, maxclients) = {
        let config = hub.shared.config.read();
        (config.protected_mode, config.maxclients)
    };
    let (clients, transport) = (&hub.shared.clients, Arc::new(transport));
    let default_user = clients.users.default_user().rules();
    let refuse = |reason: &str| {
        clients.traffic.rejected_connections.fetch_add(1, Relaxed);
        transport.write_now(&[IoSlice::new(reason.as_bytes())]).map(drop)
    };
    if is_protected && default_user.has_nopass() && !is_local(remote) {
        return refuse(PROTECTED);
    }
    let Some(client) = clients.add(transport.endpoints(listener_name)?, maxclients) else {
        return refuse(FULL);
    };
    clients.traffic.connections.fetch_add(1, Relaxed);
    let mut session = Session::new(client, default_user.need_no_login());
    if let Some(user) = user {
        log_in_by_certificate(&mut session, &user);
    }
    tokio::spawn(Connection::new(transport, session, hub.clone()).serve());
    Ok(())
}

/// Raises the limit on open files as far as it goes, and lowers `maxclients` if that is too few.
pub fn fit_file_limit(other_files: usize, config: &mut Config) {
    const OWN_FILES: u64 = 32;
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    let reserved = OWN_FILES + if config.tls.port == 0 { 0 } else { max_handshakes() };
    let room = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).saturating_sub(reserved);
    let room = room.saturating_sub(other_files as u64);
    if room < config.maxclients as u64 {
        tracing::warn!(
            "The limit on open files lowers maxclients to {room}; raise it with ulimit -n"
        );
        config.maxclients = room as usize;
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;
    use crate::executor::Executor;

    #[test]
    fn without_a_password_a_client_on_another_machine_is_refused() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        let _inside = runtime.enter();
        let hub = Arc::new(Hub::new(Executor::offline(Config::in_memory())));
        for remote in ["192.0.2.1:4000", "[::ffff:192.0.2.1]:4000", "[2001:db8::1]:4000"] {
            let (ours, mut theirs) = UnixStream::pair().unwrap();
            let ours = set_up(ours.into(), false, &hub).unwrap();
            let_in(ours, remote.parse().ok(), None, "test", &hub).unwrap();
            let mut heard = String::new();
            theirs.read_to_string(&mut heard).unwrap();
            assert_eq!(heard, PROTECTED);
        }
    }
}
