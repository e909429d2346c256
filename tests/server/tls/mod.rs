//! TLS for clients and replicas.

mod certificates;
mod connections;
mod settings;

use std::net::SocketAddr;

use crate::peer::free_address;
use crate::support::certificates::{Certificates, as_strs};
use crate::support::{TestServer, wait_until};

/// A server with a plain port, and the address of its TLS port.
fn try_start(files: &Certificates, more: &str) -> Result<(TestServer, SocketAddr), String> {
    let (plain, secure) = (free_address().port(), free_address());
    let more = format!("--port {plain} --appendonly no --save '' {more}");
    let flags = files.server_flags(secure.port(), &more);
    TestServer::try_start(&as_strs(&flags), |_| {}).map(|server| (server, secure))
}

#[track_caller]
fn start(files: &Certificates, more: &str) -> (TestServer, SocketAddr) {
    try_start(files, more).expect("the server starts")
}

#[track_caller]
fn wait_for_line(server: &TestServer, part: &str) {
    wait_until(&format!("the log says {part:?}"), || server.log().contains(part));
}
