//! The server's own log: where its lines go, and which of them are written.
//!
//! A process has one log, however many servers it runs. A program that embeds a server and has a
//! `tracing` subscriber of its own gets the events instead.

mod line;
mod syslog;

use std::fmt;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::RwLock;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

use crate::config::{Config, LogFormat, LogLevel, TimestampFormat};
use line::Line;
use syslog::Syslog;

/// The settings that CONFIG SET can change.
#[derive(Clone, Copy)]
struct Settings {
    level: LogLevel,
    format: LogFormat,
    timestamps: TimestampFormat,
    hides_user_data: bool,
}

static SETTINGS: RwLock<Settings> = RwLock::new(Settings {
    level: LogLevel::NOTICE,
    format: LogFormat::Plain,
    timestamps: TimestampFormat::Iso8601,
    hides_user_data: false,
});
static IS_REPLICA: AtomicBool = AtomicBool::new(false);

/// Sends the process's log, and any panic, to where the settings say.
pub fn start(config: &Config) -> Result<(), String> {
    if let Some(path) = &config.logfile {
        open(path).map_err(|error| format!("logfile {}: {error}", path.display()))?;
    }
    let syslog = config.syslog_enabled.then(|| Syslog::new(config)).transpose();
    let syslog = syslog.map_err(|error| format!("syslog-enabled: {error}"))?;
    tracing_subscriber::registry()
        .with(filter_fn(|event| *event.level() <= SETTINGS.read().level.0))
        .with(Output { file: config.logfile.clone(), syslog })
        .init();
    reconfigure(config);
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        let message = panic.payload_as_str().unwrap_or_default();
        tracing::error!("panicked at {place}: {}", UserData(message));
    }));
    if config.syslog_enabled && !config.syslog_socket.exists() {
        tracing::warn!("No lines reach syslog until {} exists", config.syslog_socket.display());
    }
    Ok(())
}

pub fn reconfigure(config: &Config) {
    let wanted = Settings {
        level: config.loglevel,
        format: config.log_format,
        timestamps: config.log_timestamp_format,
        hides_user_data: config.hide_user_data_from_log,
    };
    let before = std::mem::replace(&mut *SETTINGS.write(), wanted);
    if before.level != wanted.level {
        tracing::callsite::rebuild_interest_cache();
    }
}

/// Most formats show the server's role in each line.
pub fn note_role(is_replica: bool) {
    IS_REPLICA.store(is_replica, Relaxed);
}

/// A key, a value or a user's name on its way to the log, which `hide-user-data-from-log` hides.
pub struct UserData<T>(pub T);

impl<T: fmt::Display> fmt::Display for UserData<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_hidden = SETTINGS.read().hides_user_data;
        if is_hidden { out.write_str("*redacted*") } else { self.0.fmt(out) }
    }
}

struct Output {
    /// `None` for standard output.
    file: Option<PathBuf>,
    syslog: Option<Syslog>,
}

impl<S: Subscriber> Layer<S> for Output {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let Settings { format, timestamps, .. } = *SETTINGS.read();
        let line = Line::of(event, IS_REPLICA.load(Relaxed));
        let text = line.whole(format, timestamps) + "\n";
        // Opening the file for each line lets it be rotated without telling the server. There is
        // nowhere to report a failed write.
        let _ = match self.file.as_deref().map(open) {
            None => io::stdout().write_all(text.as_bytes()),
            Some(Ok(mut file)) => file.write_all(text.as_bytes()),
            Some(Err(_)) => io::stderr().write_all(text.as_bytes()),
        };
        if let Some(syslog) = &self.syslog {
            match format {
                // Syslog has the time, the process and the level already.
                LogFormat::Plain | LogFormat::Legacy => syslog.send(&line, &line.body()),
                LogFormat::Logfmt | LogFormat::Json => syslog.send(&line, text.trim_end()),
            }
        }
    }
}

fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().create(true).append(true).open(path)
}
