//! `--test-server`: a server that belongs to the process that started it.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::{process, thread};

use crate::config::{Config, LogLevel};

/// A free loopback port, no data folder, and a log that a test runner's output can bear.
pub fn defaults() -> Config {
    Config { loglevel: LogLevel::WARNING, ..Config::in_memory() }
}

/// Ends the process once standard input closes, as the kernel makes it do when the parent dies.
pub fn exit_with_parent(config: &Config) -> io::Result<()> {
    if config.daemonize || !config.has_plain_port() {
        return Err(io::Error::other("--test-server needs a plain TCP port, and cannot daemonize"));
    }
    let watch = || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        // An orderly stop can wait for replicas or fail to save, and nobody is left to help it.
        process::exit(0)
    };
    thread::Builder::new().name("parent".into()).spawn(watch).map(drop)
}

/// Closes standard error after this line. So the parent can read that to its end, and then has
/// either the address or the reason why the start failed.
pub fn announce(address: SocketAddr) -> io::Result<()> {
    writeln!(io::stderr(), "READY {} {}", address.ip(), address.port())?;
    Ok(rustix::stdio::dup2_stderr(io::stdout())?)
}
