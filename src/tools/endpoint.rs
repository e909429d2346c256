//! A server's address and credentials, read from a `redis://` or `rediss://` URL.
//!
//! No error here quotes the URL: in a malformed one, any part may be the password.

use std::net::SocketAddr;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;

use crate::tls::{ToolOptions, server_name};

const DEFAULT_PORT: u16 = 6379;

/// Has no `Debug`, so that the password cannot end up in a message.
#[derive(Clone, Default)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
    pub user: Option<Vec<u8>>,
    pub password: Option<Vec<u8>>,
    pub database: u32,
    /// For `rediss://`: how to connect, and the name that the server goes by.
    pub tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
}

impl Endpoint {
    /// Reads `redis://[[user]:password@]host[:port][/database]`.
    pub fn parse(url: &str) -> Result<Self, String> {
        Self::parse_with(url, &ToolOptions::default())
    }

    /// `options` are for a `rediss://` URL. Their files are read now.
    pub fn parse_with(url: &str, options: &ToolOptions) -> Result<Self, String> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            "redis" | "valkey" => Ok(Self::parse_after_scheme(rest)?),
            "rediss" | "valkeys" => {
                let endpoint = Self::parse_after_scheme(rest)?;
                let name = server_name(options.sni.as_ref().unwrap_or(&endpoint.host));
                let name = name.map_err(|_| "the host, or --sni, is not a host name")?;
                Ok(Self { tls: Some((options.load()?, name)), ..endpoint })
            }
            _ => Err("it must start with redis:// or rediss://".into()),
        }
    }

    fn parse_after_scheme(rest: &str) -> Result<Self, &'static str> {
        if rest.contains('?') {
            return Err("it takes no ?options; write a ? in a password as %3F");
        }
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        // As for redis-cli, a lone word before the @ is the password.
        let (user, password) = credentials.split_once(':').unwrap_or(("", credentials));
        let decoded = |text: &str| percent_decode_str(text).collect::<Vec<u8>>();
        let (address, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (host, port) = split_port(address)?;
        Ok(Self {
            host: host.to_owned(),
            port,
            user: (!user.is_empty()).then(|| decoded(user)),
            password: (!user.is_empty() || !password.is_empty()).then(|| decoded(password)),
            database: match database.trim_end_matches('/') {
                "" => 0,
                number => number.parse().map_err(|_| "the database must be a number")?,
            },
            tls: None,
        })
    }

    /// The host and the port, which are all that may be shown.
    pub fn address(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port(), ..Self::default() }
    }
}

fn split_port(address: &str) -> Result<(&str, u16), &'static str> {
    let (host, port) = match address.strip_prefix('[') {
        Some(rest) => rest.split_once(']').ok_or("an IPv6 address needs its closing ]")?,
        None => address.split_at(address.find(':').unwrap_or(address.len())),
    };
    let allowed = |letter: char| letter.is_ascii_alphanumeric() || "-._:%".contains(letter);
    if host.is_empty() || !host.chars().all(allowed) {
        return Err("the host is missing or is not a host name");
    }
    if port.is_empty() {
        return Ok((host, DEFAULT_PORT));
    }
    let port = port.strip_prefix(':').and_then(|port| port.parse().ok()).filter(|&port| port > 0);
    Ok((host, port.ok_or("the port must be a number from 1 to 65535")?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_give_their_parts() {
        let endpoint = Endpoint::parse("REDIS://app:p%40ss/w:o@rd@[::1]:7000/3").unwrap();
        assert_eq!(endpoint.address(), "[::1]:7000");
        assert_eq!(endpoint.user.unwrap(), b"app");
        assert_eq!(endpoint.password.unwrap(), b"p@ss/w:o@rd");
        assert_eq!(endpoint.database, 3);

        let endpoint = Endpoint::parse("redis://secret@cache/").unwrap();
        assert_eq!(endpoint.address(), "cache:6379");
        assert_eq!((endpoint.user, endpoint.password.unwrap()), (None, b"secret".to_vec()));
        assert!(Endpoint::parse("redis://cache").unwrap().password.is_none());
    }

    #[test]
    fn malformed_urls_are_refused() {
        for url in ["h:1", "http://h", "redis://", "redis://u:pw", "redis://h/x", "redis://h?a=b@c"]
        {
            assert!(Endpoint::parse(url).is_err(), "{url}");
        }
    }
}
