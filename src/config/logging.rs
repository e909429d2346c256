//! `loglevel` and `logfile`.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use parking_lot::RwLock;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LogLevel(LevelFilter);

/// A process has one log, however many servers it runs.
static LEVEL: RwLock<LogLevel> = RwLock::new(LogLevel::NOTICE);

impl LogLevel {
    pub const NOTICE: Self = Self(LevelFilter::INFO);

    pub(super) const NAMES: &[(&str, Self)] = &[
        ("debug", Self(LevelFilter::TRACE)),
        ("verbose", Self(LevelFilter::DEBUG)),
        ("notice", Self::NOTICE),
        ("warning", Self(LevelFilter::WARN)),
        ("nothing", Self(LevelFilter::OFF)),
    ];

    /// Applies to the log that [`start`] began. A program with its own subscriber is unaffected.
    pub fn apply(self) {
        if std::mem::replace(&mut *LEVEL.write(), self) != self {
            tracing::callsite::rebuild_interest_cache();
        }
    }
}

/// Sends the process's log, and any panic, to `file` or else to standard output.
pub fn start(level: LogLevel, file: Option<PathBuf>) -> io::Result<()> {
    file.as_deref().map(open).transpose()?;
    // Opening the file for each line lets it be rotated without telling the server.
    let writer = move || -> Box<dyn Write> {
        match file.as_deref().map(open) {
            None => Box::new(io::stdout()),
            Some(Ok(file)) => Box::new(file),
            Some(Err(_)) => Box::new(io::stderr()),
        }
    };
    // Reporting a failed write would itself panic if standard error has gone too.
    let lines = tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false);
    tracing_subscriber::registry()
        .with(filter_fn(|event| *event.level() <= LEVEL.read().0))
        .with(lines.with_writer(writer))
        .init();
    level.apply();
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    Ok(())
}

fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().create(true).append(true).open(path)
}
