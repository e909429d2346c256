//! `tidelock races`: its arguments, output and exit code.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::{ArgGroup, Parser};

use super::common::{
    EXIT_TROUBLE, StatusLine, check_writable, duration, is_stdout, looks_like_url, run_tool,
    stop_on_signals, unwritable,
};
use super::recipes::print;
use super::tls_flags::TlsFlags;
use crate::tools::layout::wrap;
use crate::tools::races::listen::{self, Observation};
use crate::tools::races::report::Report;
use crate::tools::wording::counted;
use crate::tools::{Error, Result, Watchdog};

const COST: &str = "MONITOR costs the server time for every command: one that is working at its \
    limit can lose about half of its throughput until this ends. Nothing is written to it, and \
    no values are shown.";

const AFTER_HELP: &str = "\
It reports, by key pattern:
  lost_update     A client read a key, another changed it, and the first overwrote it
  unwatched_read  A transaction committed after reading a key that it did not watch
  unprotected     A read and then a write of the same key, with no collision yet
  contended       A WATCH loop and its share of aborts

The exit code is 1 for either of the first two, 2 if it could not listen, and otherwise 0.
MONITOR slows a busy server down while this listens. See docs/races.md.";

/// Find race conditions in the live traffic of Redis, Valkey or tidelock, or in a saved MONITOR log
#[derive(Parser)]
#[command(name = "tidelock races", bin_name = "tidelock races", after_help = AFTER_HELP, args_override_self = true)]
#[command(group(ArgGroup::new("source").required(true).args(["url", "log"])))]
struct Arguments {
    /// Listen to this server, as redis[s]://[[user]:password@]host[:port]
    #[arg(long, value_name = "URL")]
    url: Option<String>,
    /// Read what `redis-cli MONITOR` has written; with -, from stdin
    #[arg(long, value_name = "FILE|-", alias = "file")]
    log: Option<PathBuf>,
    /// How long to listen; Ctrl-C ends it sooner, with a report
    #[arg(long, value_name = "S", default_value = "10", conflicts_with = "log", value_parser = |text: &str| duration(text, "s", "1ms", "604800s"))]
    seconds: Duration,
    /// Write the findings as JSON; with -, to stdout, and the text to stderr
    #[arg(long, value_name = "FILE|-")]
    json: Option<PathBuf>,
    /// Leave out the findings whose pattern matches, such as 'session:*'; can be repeated
    #[arg(long, value_name = "GLOB")]
    ignore: Vec<String>,
    /// Report on the keys of BullMQ, Celery and RQ too
    #[arg(long)]
    queue_keys: bool,
    #[command(flatten)]
    tls: TlsFlags,
}

/// `arguments` starts with the word `races`.
pub fn run(arguments: Vec<OsString>) -> ExitCode {
    run_tool(arguments, Arguments::carry_out)
}

impl Arguments {
    fn carry_out(self, watchdog: Arc<Watchdog>) -> Result<u8> {
        let json_file = self.json.as_deref().filter(|path| !is_stdout(path));
        if let Some(path) = json_file {
            let log = self.log.as_deref().and_then(|log| log.canonicalize().ok());
            if log.is_some() && log == path.canonicalize().ok() {
                return Err(Error::Local("--json would write over the log".into()));
            }
            check_writable(path).map_err(Error::Local)?;
        }
        let observation = match (&self.log, &self.url) {
            (Some(path), _) => read_log(path, &watchdog)?,
            (None, url) => self.listen(url.as_deref().unwrap_or_default(), &watchdog)?,
        };
        let report = Report::new(observation, &self.ignore, self.queue_keys);
        if self.json.is_some() && json_file.is_none() {
            eprint!("{}", report.text());
            print(report.json().as_bytes()).map_err(Error::Local)?;
        } else {
            print(report.text().as_bytes()).map_err(Error::Local)?;
        }
        if let Some(path) = json_file {
            fs::write(path, report.json())
                .map_err(|error| Error::Local(unwritable(path, &error)))?;
        }
        if let Some(why) = report.cut_short() {
            eprintln!("tidelock races: {why}");
        }
        Ok(match report.cut_short() {
            _ if report.has_bugs() => 1,
            Some(_) => EXIT_TROUBLE,
            None => 0,
        })
    }

    fn listen(&self, url: &str, watchdog: &Arc<Watchdog>) -> Result<Observation> {
        let endpoint = self.tls.endpoint(url).map_err(Error::Local)?;
        stop_on_signals(watchdog)?;
        let mut status = None;
        listen::listen(&endpoint, self.seconds, watchdog, |commands| {
            let begin = || {
                let (address, seconds) = (endpoint.address(), self.seconds.as_secs_f64());
                eprintln!(
                    "{}",
                    wrap(&format!("Listening to {address} for {seconds} s. {COST}"), "", "")
                );
                StatusLine::new("")
            };
            status.get_or_insert_with(begin).show(|| counted(commands, "command"));
        })
    }
}

fn read_log(path: &Path, watchdog: &Arc<Watchdog>) -> Result<Observation> {
    if looks_like_url(&path.to_string_lossy()) && !path.exists() {
        return Err(Error::Local("a server's URL needs --url in front of it".into()));
    }
    let read = if is_stdout(path) {
        // Ctrl-C also ends the program that writes to the pipe, and the report still follows.
        if !io::IsTerminal::is_terminal(&io::stdin()) {
            stop_on_signals(watchdog)?;
        }
        listen::read_log(io::stdin().lock(), watchdog)
    } else {
        File::open(path).and_then(|file| listen::read_log(file, watchdog))
    };
    match read {
        Ok(observation) if observation.span.is_none() && observation.unreadable_lines > 0 => {
            Err(Error::Local(format!(
                "{} has no line of MONITOR's, such as: 1700000000.000123 [0 10.0.0.7:5120] \"GET\" \"key\"",
                path.display()
            )))
        }
        read => {
            read.map_err(|error| Error::Local(format!("cannot read {}: {error}", path.display())))
        }
    }
}
