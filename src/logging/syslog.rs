//! Sends lines to the machine's syslog daemon, as the C library's `syslog` does. That function
//! waits for ever for a daemon that has stalled, and lines are written under the executor's lock.

use std::io;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::time::Duration;

use tracing::Level;

use super::line::Line;
use crate::config::Config;

/// How long a line waits for room in the daemon's queue.
const PATIENCE: Duration = Duration::from_millis(50);

pub struct Syslog {
    /// It is not connected, so the daemon may start later, or again.
    socket: UnixDatagram,
    daemon: PathBuf,
    facility: u8,
    ident: String,
}

impl Syslog {
    pub fn new(config: &Config) -> io::Result<Self> {
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(PATIENCE))?;
        let (daemon, ident) = (config.syslog_socket.clone(), config.syslog_ident.clone());
        Ok(Self { socket, daemon, facility: config.syslog_facility, ident })
    }

    pub fn send(&self, line: &Line, text: &str) {
        let severity = match line.level {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 5,
            Level::DEBUG => 6,
            Level::TRACE => 7,
        };
        let (priority, time) = (self.facility * 8 + severity, line.time.strftime("%b %e %T"));
        let packet = format!("<{priority}>{time} {}[{}]: {text}", self.ident, std::process::id());
        let sent = self.socket.send_to(packet.as_bytes(), &self.daemon);
        // After a lost line, no line waits until one has got through.
        let _ = self.socket.set_nonblocking(sent.is_err());
    }
}
