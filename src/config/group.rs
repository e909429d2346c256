//! The settings of a failover group: how they are spelled, and what they demand of the others.

use super::format::{Format, Parsed};
use super::values::{AppendFsync, Config};

/// It goes into a key in etcd, INFO and Sentinel's messages.
pub struct GroupName;

impl Format<String> for GroupName {
    fn parse(&self, text: &[u8], _: &String) -> Parsed<String> {
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b".-_".contains(byte);
        let name =
            (text.len() <= 100 && text.iter().all(is_plain)).then(|| String::from_utf8_lossy(text));
        Ok(name
            .ok_or("argument must be at most 100 letters, digits, dots, dashes and underscores")?
            .into())
    }

    fn show(&self, value: &String) -> Vec<u8> {
        value.clone().into()
    }
}

/// URLs with commas or spaces between. As in etcdctl, a bare `host:port` means HTTP.
pub struct Urls;

impl Format<Vec<String>> for Urls {
    const MANY_WORDS: bool = true;

    fn parse(&self, text: &[u8], _: &Vec<String>) -> Parsed<Vec<String>> {
        let text = String::from_utf8_lossy(text).to_ascii_lowercase();
        let parse = |url: &str| {
            let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
            let server = rest.trim_end_matches('/');
            if server.contains('@') {
                return Err("a login belongs in etcd-user and etcd-password, not in the URL".into());
            }
            let authority = server.parse::<ureq::http::uri::Authority>().ok();
            let has_port =
                authority.is_some_and(|it| it.port_u16().is_some() && !it.host().is_empty());
            let url = (has_port && matches!(scheme, "http" | "https"))
                .then(|| format!("{scheme}://{server}"));
            url.ok_or("each URL must look like http://host:2379 or https://host:2379".into())
        };
        text.split([',', ' ']).filter(|url| !url.is_empty()).map(parse).collect()
    }

    fn show(&self, value: &Vec<String>) -> Vec<u8> {
        value.join(",").into()
    }
}

impl Config {
    pub fn is_in_group(&self) -> bool {
        !self.group.is_empty()
    }

    /// How much of the latest replication stream is kept.
    pub fn backlog_size(&self) -> usize {
        self.repl_backlog_size.max(if self.is_in_group() { self.group_backlog_size } else { 0 })
    }

    /// An error names a setting, and says why it does not go with the others.
    pub fn check_group(&self) -> Result<(), (&'static str, &'static str)> {
        let rules: &[_] = match self.is_in_group() {
            false => &[
                (self.etcd.is_empty(), "etcd", "it needs `group` too"),
                (self.sentinel_port == 0, "sentinel-port", "it needs `group` too"),
            ],
            true => &[
                (!self.etcd.is_empty(), "group", "it needs `etcd` too"),
                (self.replicaof.is_none(), "replicaof", "a group chooses its own primary"),
                (
                    self.requirepass.is_none()
                        || !self.masterauth.is_empty()
                        || !self.plain_requirepass.is_empty(),
                    "requirepass",
                    "a member cannot log in to the others with a hash; give the password itself, or `masterauth`",
                ),
                (
                    self.replica_ignore_maxmemory,
                    "replica-ignore-maxmemory",
                    "a member of a group must keep all that its primary has",
                ),
                (
                    self.replica_read_only,
                    "replica-read-only",
                    "all members of a group must hold the same data",
                ),
                (self.appendonly, "appendonly", "a member of a group must keep its log"),
                (
                    self.appendfsync == AppendFsync::Always,
                    "appendfsync",
                    "a member of a group must sync every write",
                ),
                (
                    self.has_plain_port() || self.tls.replication,
                    "port",
                    "a member of a group must listen on it, or on `tls-port` with `tls-replication`",
                ),
                (
                    self.tls.port != 0 || !self.tls.replication,
                    "tls-replication",
                    "a member of a group needs `tls-port` too",
                ),
                (
                    self.etcd_password.is_empty() || !self.etcd_user.is_empty(),
                    "etcd-password",
                    "it needs `etcd-user` too",
                ),
            ],
        };
        rules.iter().find(|(holds, ..)| !holds).map_or(Ok(()), |&(_, name, why)| Err((name, why)))
    }
}
