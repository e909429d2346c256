//! `tidelock trace`: its arguments, output and exit code.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;

use super::common::{duration, run_tool};
use super::recipes::print;
use super::tls_flags::TlsFlags;
use crate::tools::trace::{self, ScriptFile};
use crate::tools::{Connection, Error, Result, Target, Watchdog};

const AFTER_HELP: &str = "\
A comma with a space on each side ends the keys, as for redis-cli --eval. Put -- before the keys if
a key or an argument starts with a dash and is not a number.

The exit code is 1 if the script fails, 2 if it could not be run, and otherwise 0.
See docs/debugging.md.";

/// Run a script and take it back: show its calls, its result, what it would change, and its time
#[derive(Parser)]
#[command(name = "tidelock trace", bin_name = "tidelock trace", after_help = AFTER_HELP)]
struct Arguments {
    /// The script
    file: PathBuf,
    /// Its keys, a comma, and its arguments
    #[arg(value_name = "KEYS... , ARGS", allow_negative_numbers = true)]
    inputs: Vec<OsString>,
    /// Use the data of this tidelock, as redis[s]://[[user]:password@]host[:port][/db] [default: an
    /// empty server inside this process]
    #[arg(long, value_name = "URL")]
    url: Option<String>,
    /// Fill the embedded server from a .lua script, or from a file of commands; can be repeated
    #[arg(long, value_name = "FILE", conflicts_with = "url")]
    setup: Vec<PathBuf>,
    /// Run this on the embedded server after --setup, such as 'SET stock 5'; can be repeated
    #[arg(long, value_name = "COMMAND", conflicts_with = "url")]
    before: Vec<OsString>,
    /// How long to wait for a reply
    #[arg(long, value_name = "S", default_value = "30", value_parser = |text: &str| duration(text, "s", "1ms", "3600s"))]
    timeout: Duration,
    #[command(flatten)]
    tls: TlsFlags,
}

/// `arguments` starts with the word `trace`.
pub fn run(arguments: Vec<OsString>) -> ExitCode {
    run_tool(arguments, Arguments::trace)
}

impl Arguments {
    fn trace(self, watchdog: Arc<Watchdog>) -> Result<u8> {
        let file = ScriptFile::read(&self.file)?;
        if file.has_shell_line {
            eprintln!(
                "{}:1: this #! line is taken as a comment here, but EVAL refuses it",
                file.name
            );
        }
        let (_server, mut connection) = self.connect(watchdog)?;
        let inputs = Vec::from_iter(self.inputs.iter().map(|input| input.as_encoded_bytes()));
        let mut lists = inputs.splitn(2, |input| *input == b",");
        let [keys, args] = std::array::from_fn(|_| lists.next().unwrap_or_default());
        let report = trace::trace(&mut connection, &file, keys, args)?;
        print(report.text.as_bytes()).map_err(Error::Local)?;
        Ok(report.has_failed.into())
    }

    /// Also gives the embedded server, which runs for as long as it is held.
    fn connect(&self, watchdog: Arc<Watchdog>) -> Result<(Option<Target>, Connection)> {
        if let Some(url) = &self.url {
            let endpoint = self.tls.endpoint(url).map_err(Error::Local)?;
            return Ok((None, Connection::open(&endpoint, self.timeout, None)?));
        }
        self.tls.check_used(&[]).map_err(Error::Local)?;
        let server = Target::embedded(self.timeout, watchdog)?;
        let mut connection = server.connect()?;
        for path in &self.setup {
            trace::set_up_from(&mut connection, path)?;
        }
        for command in &self.before {
            trace::set_up(&mut connection, command.as_encoded_bytes(), "--before")?;
        }
        Ok((Some(server), connection))
    }
}
