//! Reads a server's metrics port.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::{PATIENCE, TestServer, free_address, wait_until};

/// By series, as in `tidelock_keys{db="0"}`.
pub type Metrics = BTreeMap<String, f64>;

#[derive(Clone, Copy)]
pub struct MetricsPort(pub SocketAddr);

impl MetricsPort {
    /// A server with the default settings but for `flags`.
    pub fn start(flags: &[&str]) -> (TestServer, Self) {
        let address = free_address();
        let flag = format!("--metrics-port={}", address.port());
        (TestServer::start_durable(&[&[&*flag], flags].concat()), Self(address))
    }

    /// Gives the status and the body.
    pub fn exchange(self, request: &[u8]) -> io::Result<(u16, String)> {
        let (mut stream, mut response) = (TcpStream::connect(self.0)?, String::new());
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(request)?;
        stream.read_to_string(&mut response)?;
        let (head, body) = response.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok((head.split(' ').nth(1).unwrap().parse().unwrap(), body.into()))
    }

    #[track_caller]
    pub fn get(self, path: &str) -> (u16, String) {
        self.exchange(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap()
    }

    /// Waits out STALLED, which a slow machine can cause at any time, and which comes with old figures.
    #[track_caller]
    pub fn get_current(self, path: &str) -> (u16, String) {
        let mut response = Default::default();
        wait_until("the executor answers", || {
            response = self.get(path);
            !response.1.contains("STALLED")
        });
        response
    }

    /// `ready`, or the code that the refusal starts with.
    #[track_caller]
    pub fn readiness(self) -> String {
        let (status, body) = self.get_current("/ready");
        assert_eq!(status, if body == "ready\n" { 200 } else { 503 }, "{body}");
        body.split_whitespace().next().unwrap().into()
    }

    #[track_caller]
    pub fn scrape(self) -> Metrics {
        parse(self.get_current("/metrics"))
    }
}

#[track_caller]
pub fn parse((status, page): (u16, String)) -> Metrics {
    assert_eq!(status, 200, "{page}");
    let lines = page.lines().filter(|line| !line.starts_with('#'));
    let pairs = lines.map(|line| line.rsplit_once(' ').unwrap());
    pairs.map(|(series, value)| (series.into(), value.parse().unwrap())).collect()
}
