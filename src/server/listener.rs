//! Listening sockets, and who is let in.

use std::fs::{self, Permissions};
use std::io::{self, IoSlice};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{SockAddr, Socket, TcpKeepalive, Type};

use super::connection::Connection;
use super::error::ServerError;
use super::hub::Hub;
use super::transport::Transport;
use crate::clients::Session;
use crate::config::Config;

const PROTECTED: &str = "-DENIED This server is in protected mode: it has no password, so it serves only its own machine. \
    Start it with --requirepass, or with --protected-mode no on a network that you trust.\r\n";
const FULL: &str = "-ERR max number of clients reached\r\n";

pub struct Listener {
    socket: Socket,
    file: Option<SocketFile>,
}

/// The file of a Unix socket, removed when the server stops.
struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Listener {
    /// Binds every configured address. Port 0 in `config` becomes the port that was picked.
    pub fn bind_all(config: &mut Config) -> Result<Vec<Self>, ServerError> {
        let mut listeners = Vec::new();
        let wants_tcp = config.port != 0 || config.unixsocket.is_none();
        for name in config.bind.iter().filter(|_| wants_tcp) {
            let host = name.trim_start_matches('-');
            match Self::bind_tcp(host, config.port, config.tcp_backlog) {
                Ok(listener) => {
                    config.port = listener.address().map_or(config.port, |address| address.port());
                    listeners.push(listener);
                }
                Err(error) if host != name && error.kind() != io::ErrorKind::AddrInUse => {
                    tracing::debug!("Not listening on the optional address {host}: {error}");
                }
                Err(source) => {
                    return Err(ServerError::Listen {
                        address: format!("{host}:{}", config.port),
                        source,
                    });
                }
            }
        }
        if let Some(path) = &config.unixsocket {
            let failed =
                |source| ServerError::Listen { address: path.display().to_string(), source };
            listeners.push(Self::bind_unix(path, config).map_err(failed)?);
        }
        if listeners.is_empty() {
            let source = io::ErrorKind::AddrNotAvailable.into();
            return Err(ServerError::Listen { address: config.bind.join(" "), source });
        }
        Ok(listeners)
    }

    fn bind_tcp(host: &str, port: u16, backlog: i32) -> io::Result<Self> {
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
        Self { socket, file: None }.listen(backlog)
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
        if config.unixsocketperm != 0 {
            fs::set_permissions(path, Permissions::from_mode(config.unixsocketperm))?;
        }
        Self { socket, file }.listen(config.tcp_backlog)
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
        let _file = self.file;
        loop {
            match socket.accept().await {
                Ok((client, remote)) => {
                    if let Err(error) = let_in(client, remote.as_socket(), &name, &hub) {
                        tracing::debug!("Lost a client while accepting it: {error}");
                    }
                }
                Err(error) => {
                    tracing::warn!("Cannot accept a connection on {name}: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

fn let_in(
    socket: Socket,
    remote: Option<SocketAddr>,
    listener_name: &str,
    hub: &Arc<Hub>,
) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    let (is_protected, maxclients, keepalive) = {
        let config = hub.shared.config.read();
        let keepalive = Duration::from_secs(config.tcp_keepalive);
        (config.protected_mode, config.maxclients, keepalive)
    };
    let clients = &hub.shared.clients;
    let default_user = clients.users.default_user().rules();
    let refuse = |transport: &Transport, reason: &str| {
        clients.traffic.rejected_connections.fetch_add(1, Relaxed);
        transport.write_now(&[IoSlice::new(reason.as_bytes())]).map(drop)
    };
    if let Some(remote) = remote {
        if is_protected
            && default_user.has_nopass()
            && !IpAddr::to_canonical(&remote.ip()).is_loopback()
        {
            return refuse(&Transport::new(socket)?, PROTECTED);
        }
        socket.set_tcp_nodelay(true)?;
        if !keepalive.is_zero() {
            let interval = (keepalive / 3).max(Duration::from_secs(1));
            socket.set_tcp_keepalive(
                &TcpKeepalive::new().with_time(keepalive).with_interval(interval).with_retries(3),
            )?;
        }
    }
    let transport = Arc::new(Transport::new(socket)?);
    let Some(client) = clients.add(transport.endpoints(listener_name)?, maxclients) else {
        return refuse(&transport, FULL);
    };
    clients.traffic.connections.fetch_add(1, Relaxed);
    tokio::spawn(
        Connection::new(transport, Session::new(client, default_user.need_no_login()), hub.clone())
            .serve(),
    );
    Ok(())
}

/// Raises the limit on open files as far as it goes, and lowers `maxclients` if that is too few.
pub fn fit_file_limit(other_files: usize, config: &mut Config) {
    const OWN_FILES: u64 = 32;
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    let room = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).saturating_sub(OWN_FILES);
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
            let_in(ours.into(), remote.parse().ok(), "test", &hub).unwrap();
            let mut heard = String::new();
            theirs.read_to_string(&mut heard).unwrap();
            assert_eq!(heard, PROTECTED);
        }
    }
}
