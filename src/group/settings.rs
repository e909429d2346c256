//! What a member takes from the server's settings.

use std::net::{IpAddr, ToSocketAddrs, UdpSocket};

use super::entry::Address;
use super::protocol::Millis;
use crate::config::Config;

pub struct Settings {
    pub name: String,
    pub address: Address,
    pub copies: usize,
    pub timeout: Millis,
    pub priority: u32,
}

impl Settings {
    /// It may look up a host name, so it is for the start only.
    pub fn of(config: &Config) -> Self {
        let address = Address { host: own_host(config), ..Address::default() };
        let mut settings =
            Self { name: config.group.clone(), address, copies: 0, timeout: 0, priority: 0 };
        settings.update(config);
        settings
    }

    pub(super) fn update(&mut self, config: &Config) {
        if !config.replica_announce_ip.is_empty() {
            self.address.host.clone_from(&config.replica_announce_ip);
        }
        (self.address.port, self.address.sentinel_port) =
            (config.announced_port(), config.sentinel_port);
        (self.copies, self.timeout) = (config.group_copies, config.group_timeout);
        self.priority = config.replica_priority;
    }
}

/// The first `bind` address that other machines can use, or else the first of all.
fn own_host(config: &Config) -> String {
    let mut hosts = config.bind.iter().map(|host| host.trim_start_matches('-'));
    let first = hosts.clone().next().unwrap_or("127.0.0.1");
    let is_local =
        |host: &str| host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let host = hosts.find(|host| !is_local(host)).unwrap_or(first);
    let is_wildcard =
        host.contains('*') || host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
    if !is_wildcard || !config.replica_announce_ip.is_empty() {
        return host.into();
    }
    let routes: Vec<_> = config.etcd.iter().filter_map(|url| own_ip_towards(url)).collect();
    let ip = routes.iter().find(|ip| !ip.is_loopback()).or(routes.first());
    if ip.is_none_or(IpAddr::is_loopback) {
        tracing::warn!(
            "Members on other machines cannot reach this one until replica-announce-ip is set"
        );
    }
    ip.map_or("127.0.0.1".into(), IpAddr::to_string)
}

/// Asks the routing table. Connecting a UDP socket sends nothing.
fn own_ip_towards(url: &str) -> Option<IpAddr> {
    let server = url.split_once("://")?.1.to_socket_addrs().ok()?.min_by_key(|it| it.is_ipv6())?;
    let socket = UdpSocket::bind(if server.is_ipv6() { "[::]:0" } else { "0.0.0.0:0" }).ok()?;
    socket.connect(server).and_then(|()| socket.local_addr()).ok().map(|address| address.ip())
}
