//! Finds out whether a server would start with some settings, and changes nothing.

use std::io;
use std::path::Path;

use rustix::fs::{Access, access};

use super::error::ServerError;
use super::{Server, group, listener, prepare_executor};
use crate::clock::Clock;
use crate::config::Config;
use crate::tls::Contexts;

impl Server {
    /// Reads the users, scripts and certificates as a start would, and gives its warnings. It opens
    /// neither the ports nor the data, so it can run beside a server that has them.
    pub fn check(config: Config) -> Result<Vec<String>, ServerError> {
        let tls = Contexts::load(&config.tls).map_err(ServerError::Settings)?;
        group::check(&config)?;
        listener::check_addresses(&config)?;
        check_ports(&config).and_then(|()| check_paths(&config)).map_err(ServerError::Settings)?;
        prepare_executor(config, Clock::system())?;
        Ok(tls.warnings)
    }
}

fn check_ports(config: &Config) -> Result<(), String> {
    let ports = [
        ("port", config.port),
        ("tls-port", config.tls.port),
        ("sentinel-port", config.sentinel_port),
        ("metrics-port", config.metrics_port),
    ];
    for (at, (name, port)) in ports.iter().enumerate() {
        if let Some((other, _)) = ports[..at].iter().find(|other| other.1 == *port && *port != 0) {
            return Err(format!("{other} and {name} are both {port}"));
        }
    }
    Ok(())
}

fn check_paths(config: &Config) -> Result<(), String> {
    let fault = |name: &str, path: &Path, error| format!("{name} {}: {error}", path.display());
    // The server makes the data folder, with any that are missing above it.
    let nearest = config.dir.ancestors().find(|path| path.exists());
    if let Some(nearest) = nearest.filter(|_| config.writes_folder()) {
        check_folder(nearest).map_err(|error| fault("dir", &config.dir, error))?;
    }
    if let Some(path) = &config.logfile {
        let checked = match path.parent() {
            _ if path.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            Some(folder) if !path.exists() => check_folder(folder),
            _ => access(path, Access::WRITE_OK).map_err(io::Error::from),
        };
        checked.map_err(|error| fault("logfile", path, error))?;
    }
    if let Some((path, folder)) = config.unixsocket.as_ref().and_then(|it| Some((it, it.parent()?)))
    {
        check_folder(folder).map_err(|error| fault("unixsocket", path, error))?;
    }
    Ok(())
}

/// Whether this user could make a file there.
fn check_folder(path: &Path) -> io::Result<()> {
    Ok(access(path.join("."), Access::WRITE_OK | Access::EXEC_OK)?)
}
