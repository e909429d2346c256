//! Running as a service: `daemonize`, `supervised` and `pidfile`.

use std::env;
use std::error::Error;
use std::ffi::OsStr;
use std::fs::{self, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::process::{Signal, getpid, kill_process};

use crate::config::{Config, NOTIFY_SOCKET, Supervised};

/// Set for the second process, which does the serving when `daemonize` is on.
const DETACHED: &str = "TIDELOCK_DETACHED";
/// The last thing that a detached server writes to the process that started it.
const READY: &str = "READY=1\n";

pub fn is_yet_to_detach(config: &Config) -> bool {
    config.daemonize && config.supervisor().is_none() && env::var_os(DETACHED).is_none()
}

/// Runs this command again in the background, and waits until it serves or fails.
pub fn start_detached(standard_input: &[u8]) -> Result<(), Box<dyn Error>> {
    let mut server = Command::new(env::current_exe()?)
        .args(env::args_os().skip(1))
        .env(DETACHED, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    // If it has ended without reading, it says why.
    let _ = server.stdin.take().expect("it was piped").write_all(standard_input);
    let mut said = String::new();
    server.stderr.take().expect("it was piped").read_to_string(&mut said)?;
    if said.ends_with(READY) {
        return Ok(());
    }
    let status = server.wait()?;
    match said.trim().trim_start_matches("tidelock: ") {
        "" => Err(format!("the server ended at once, with {status}").into()),
        reason => Err(reason.into()),
    }
}

/// Tells whoever started the server that it is ready.
pub struct Announcer {
    is_detached: bool,
    supervisor: Option<Supervised>,
    pidfile: Option<PathBuf>,
}

/// Dropping it removes the file.
pub struct PidFile(PathBuf);

impl Drop for PidFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Announcer {
    pub fn prepare(config: &Config) -> io::Result<Self> {
        let is_detached = config.daemonize && env::var_os(DETACHED).is_some();
        if is_detached {
            rustix::process::setsid()?;
        }
        let pidfile = config.pidfile.clone();
        Ok(Self { is_detached, supervisor: config.supervisor(), pidfile })
    }

    /// As in Redis, a server that is up stays up if this fails. It logs why.
    pub fn announce_ready(self) -> Option<PidFile> {
        let pidfile = self.pidfile.and_then(|path| {
            let written = fs::write(&path, format!("{}\n", std::process::id()));
            warn_of(&format!("write the pidfile {}", path.display()), written)?;
            Some(PidFile(path))
        });
        if self.supervisor == Some(Supervised::Upstart) {
            // Upstart takes the stop to mean "ready", and lets the process go on.
            warn_of("notify Upstart", kill_process(getpid(), Signal::STOP).map_err(Into::into));
        } else if self.supervisor.is_some() {
            warn_of("notify systemd", notify(&env::var_os(NOTIFY_SOCKET).unwrap_or_default()));
        }
        if self.is_detached {
            warn_of("detach", release_starter());
        }
        pidfile
    }
}

fn warn_of(job: &str, result: io::Result<()>) -> Option<()> {
    result.inspect_err(|error| tracing::warn!("Cannot {job}: {error}")).ok()
}

fn notify(name: &OsStr) -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    #[cfg(target_os = "linux")]
    if let [b'@', name @ ..] = name.as_encoded_bytes() {
        use std::os::linux::net::SocketAddrExt;
        let address = std::os::unix::net::SocketAddr::from_abstract_name(name)?;
        return socket.send_to_addr(READY.as_bytes(), &address).map(drop);
    }
    socket.send_to(READY.as_bytes(), name).map(drop)
}

fn release_starter() -> io::Result<()> {
    io::stderr().write_all(READY.as_bytes())?;
    Ok(rustix::stdio::dup2_stderr(OpenOptions::new().write(true).open("/dev/null")?)?)
}
