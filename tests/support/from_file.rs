//! Starts a server from a configuration file that was written for some other machine.

use std::path::Path;

use tempfile::TempDir;

use super::TestServer;

/// Flags that keep it on loopback and in its own folder, whatever the file says.
#[rustfmt::skip]
const CONFINED: &[&str] = &[
    "--bind", "127.0.0.1", "--port", "0", "--unixsocket", "", "--replicaof", "no", "one",
    "--daemonize", "no", "--supervised", "no", "--pidfile", "",
    "--logfile", "", "--loglevel", "notice", "--log-format", "legacy", "--syslog-enabled", "no",
    "--tls-port", "0", "--tls-replication", "no",
    "--tls-cert-file", "", "--tls-key-file", "", "--tls-ca-cert-file", "",
];

/// Gives the server and its data folder, or else what it said.
pub fn start_from_file(file: &Path) -> Result<(TestServer, TempDir), String> {
    let dir = TempDir::new().unwrap();
    let own = ["--include", file.to_str().unwrap(), "--dir", dir.path().to_str().unwrap()];
    Ok((TestServer::try_start(&[&own, CONFINED].concat(), |_| {})?, dir))
}
