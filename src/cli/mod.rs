//! Arguments and subcommands.

mod backup;
mod check;
mod common;
mod compare;
mod explore;
mod group;
mod history;
mod races;
mod recipes;
mod restore;
mod serve;
mod service;
mod test_server;
mod times;
mod tls_flags;
mod trace;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use crate::executor::REDIS_VERSION;

/// Its name, a line for `--help`, and what runs it. The arguments start with the subcommand's name,
/// as `clap::Parser::parse_from` expects.
type Subcommand = (&'static str, &'static str, fn(Vec<OsString>) -> ExitCode);

#[rustfmt::skip]
const SUBCOMMANDS: &[Subcommand] = &[
    ("compare", "Measures a Lua script against the same logic as a WATCH loop", compare::run),
    ("races", "Finds race conditions in a server's live traffic", races::run),
    ("explore", "Runs a program in every order of its clients' commands", explore::run),
    ("trace", "Shows what a script would do, and changes nothing", trace::run),
    ("recipes", "Lists the built-in scripts, or prints one", recipes::run),
    ("check", "Checks a data folder, and can repair it", check::run),
    ("group", "Shows a failover group's members, or restarts it by force", group::run),
    ("history", "Lists the past writes that a data folder remembers", history::run),
    ("restore", "Makes a data folder with the data as it was at an earlier point", restore::run),
    ("backup", "Copies a data folder, also while its server runs", backup::run),
];

pub fn main() -> ExitCode {
    let args: Vec<OsString> = std::env::args_os().skip(1).collect();
    let first = args.first().and_then(|arg| arg.to_str()).unwrap_or_default();
    if let Some((_, _, run)) = SUBCOMMANDS.iter().find(|(name, ..)| *name == first) {
        return run(args);
    }
    let result = if matches!(first, "-h" | "help") || args.iter().any(|arg| arg == "--help") {
        print(&help())
    } else if matches!(first, "-v" | "-V" | "--version") {
        print(&format!("tidelock {} (follows Redis {REDIS_VERSION})\n", env!("CARGO_PKG_VERSION")))
    } else {
        serve::run(args)
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "tidelock: {error}");
            ExitCode::FAILURE
        }
    }
}

fn print(text: &str) -> Result<(), Box<dyn std::error::Error>> {
    Ok(io::stdout().write_all(text.as_bytes())?)
}

fn help() -> String {
    let subcommands: String =
        SUBCOMMANDS.iter().map(|(name, summary, _)| format!("  {name:<10}{summary}\n")).collect();
    format!(
        "{}.

Usage:
  tidelock [FILE.conf] [--name value]...    Runs the server
  tidelock [FILE.conf] ... --check-config   Only checks that it would start
  tidelock ... --test-server                Runs in memory on a free port, until its input closes
  tidelock SUBCOMMAND [--help]
  tidelock --help | --version

Subcommands:
{subcommands}
Settings have redis-server's names and syntax, and a flag wins over the file. The common ones:
  --port 6379                   The TCP port
  --bind 127.0.0.1 -::1         The addresses to listen on
  --requirepass PASSWORD        Needed before clients on other machines are served
  --tls-port 6380               Serves TLS, with --tls-cert-file, --tls-key-file and --tls-ca-cert-file
  --dir tidelock-data           The data folder
  --appendonly no --save \"\"     Keeps everything in memory only
  --appendfsync always          When the log is synced: always, everysec or no
  --maxmemory 512mb             Refuses writes or evicts keys past this size (default: no limit)
  --replicaof HOST PORT         Follows a primary
  --group NAME --etcd URL       Joins a group that fails over and loses no write
  --scripts DIR                 Loads DIR/*.lua at start, and on SCRIPT RELOAD
  --test-clock yes              Time stands still until CLOCK ADVANCE or CLOCK SET
  --rollback-on-error yes       Undoes every transaction or script that fails
  --loglevel notice             debug, verbose, notice, warning or nothing

docs/configuration.md lists them all.
",
        env!("CARGO_PKG_DESCRIPTION")
    )
}
