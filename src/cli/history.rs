//! `tidelock history DIR`: lists the units that a data folder remembers.

use std::error::Error;
use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::common::exit_code;
use super::times;
use crate::clock::Clock;
use crate::commands::{Access, Args};
use crate::durability::history::{AsOf, CommitStamp, Timeline};
use crate::executor::table::table;
use crate::resp::number::parse_int;
use crate::resp::{Parsed, RequestLimits, RequestParser, words};
use crate::store::Audience;

/// Lists each command, transaction and script that changed the data, oldest first, with its number,
/// time and effects. The server may be running.
#[derive(Parser)]
#[command(name = "tidelock history", bin_name = "tidelock history")]
struct Options {
    /// The data folder
    dir: PathBuf,
    /// Only units that wrote this key in any database, or that flushed or swapped a database
    #[arg(long)]
    key: Option<OsString>,
    /// Only units from this time on: RFC 3339, local time, or such as '10m ago'
    #[arg(long, value_name = "TIME", value_parser = times::parse)]
    since: Option<i64>,
    /// Only units up to this time
    #[arg(long, value_name = "TIME", value_parser = times::parse)]
    until: Option<i64>,
    /// Prints each unit as one line of JSON
    #[arg(long)]
    json: bool,
}

struct Effect<'a> {
    db: i64,
    args: Vec<&'a [u8]>,
}

pub fn run(args: Vec<OsString>) -> ExitCode {
    exit_code("history", list(&Options::parse_from(args)))
}

fn list(options: &Options) -> Result<(), Box<dyn Error>> {
    if options.since.zip(options.until).is_some_and(|(since, until)| since > until) {
        return Err("--since is later than --until".into());
    }
    let (mut out, zone) = (BufWriter::new(io::stdout().lock()), TimeZone::system());
    let (mut is_reader_gone, mut untimed) = (false, 0_u64);
    let times = options.since.unwrap_or(i64::MIN)..=options.until.unwrap_or(i64::MAX);
    let now_ms = Clock::system().now_millis();
    let timeline = Timeline::read(&options.dir, now_ms, &mut |unit, effects| {
        if unit.time_ms == 0 && options.since.or(options.until).is_some() {
            untimed += 1;
            return Ok(());
        } else if !times.contains(&unit.time_ms) {
            return Ok(());
        }
        let effects = parse_effects(effects).ok_or("a unit is not a list of commands")?;
        let has_key = |key: &OsString| effects.iter().any(|it| it.may_change(key.as_bytes()));
        if !options.key.as_ref().is_none_or(has_key) {
            return Ok(());
        }
        let print = if options.json { print_json } else { print_text };
        print(&mut out, unit, times::show(unit.time_ms, &zone), &effects).map_err(|error| {
            is_reader_gone = error.kind() == io::ErrorKind::BrokenPipe;
            error.to_string()
        })
    });
    let timeline = match timeline.and_then(|timeline| out.flush().map(|()| timeline)) {
        Err(error) if is_reader_gone || error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
        timeline => timeline?,
    };
    if untimed > 0 {
        writeln!(io::stderr(), "Left out {untimed} units from format 1, which have no times.")?;
    }
    writeln!(io::stderr(), "{}", describe_reach(&timeline))?;
    if timeline.faults.is_empty() { Ok(()) } else { Err("the list may be incomplete".into()) }
}

fn parse_effects(mut bytes: &[u8]) -> Option<Vec<Effect<'_>>> {
    let (mut effects, mut db) = (Vec::new(), 0);
    while !bytes.is_empty() {
        let mut args = Vec::new();
        let parsed = RequestParser::default().parse(bytes, RequestLimits::NONE, &mut args);
        let Ok(Parsed::Request(len)) = parsed else { return None };
        bytes = &bytes[len..];
        // What is left of a carrier is the end of its arguments.
        match Audience::unwrap(&args).map(<[_]>::len).map(|len| &args[args.len() - len..]) {
            Some([name, number]) if name.eq_ignore_ascii_case(b"SELECT") => db = parse_int(number)?,
            Some([]) => return None,
            Some(command) => effects.push(Effect { db, args: command.to_vec() }),
            None => {}
        }
    }
    Some(effects)
}

impl Effect<'_> {
    fn may_change(&self, key: &[u8]) -> bool {
        let is_named = |name: &&str| self.args[0].eq_ignore_ascii_case(name.as_bytes());
        if ["FLUSHALL", "FLUSHDB", "SWAPDB"].iter().any(is_named) {
            return true;
        }
        let args = Args(&self.args);
        self.args[1..].contains(&key)
            && table().find(args).is_none_or(|command| {
                let keys = Vec::from_iter(command.spec.keys_with_access(args));
                // A key that is read is a source only beside another that is written.
                let has_target = keys.iter().any(|(_, access)| !matches!(access, Access::Read));
                let is_source = |access| has_target && matches!(access, Access::Read);
                keys.iter().any(|&(at, access)| self.args[at] == key && !is_source(access))
            })
    }
}

fn print_text(
    out: &mut dyn Write,
    unit: CommitStamp,
    time: Option<String>,
    effects: &[Effect<'_>],
) -> io::Result<()> {
    writeln!(out, "{} {}", unit.number, time.as_deref().unwrap_or("(no time)"))?;
    for Effect { db, args } in effects {
        write!(out, "  db{db}")?;
        for arg in args {
            let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"'\\".contains(byte);
            if !arg.is_empty() && arg.iter().all(is_plain) {
                write!(out, " {}", String::from_utf8_lossy(arg))?;
            } else {
                write!(out, " {}", words::quote(arg))?;
            }
        }
        writeln!(out)?;
    }
    Ok(())
}

fn print_json(
    out: &mut dyn Write,
    unit: CommitStamp,
    time: Option<String>,
    effects: &[Effect<'_>],
) -> io::Result<()> {
    let argument = |arg: &&[u8]| match str::from_utf8(arg) {
        Ok(text) => json!(text),
        Err(_) => json!({"hex": arg.iter().map(|byte| format!("{byte:02x}")).collect::<String>()}),
    };
    let effect = |Effect { db, args }: &Effect<'_>| {
        let command: Value = args.iter().map(argument).collect();
        json!({"db": db, "command": command})
    };
    let effects: Value = effects.iter().map(effect).collect();
    let time_ms = time.is_some().then_some(unit.time_ms);
    let line = json!({"number": unit.number, "time": time, "time_ms": time_ms, "effects": effects});
    writeln!(out, "{line}")
}

/// Says what `tidelock restore` can reach, and what keeps it from reaching more.
pub fn describe_reach(timeline: &Timeline) -> String {
    let (reaches, zone) = (timeline.reaches(), TimeZone::system());
    let mut lines: Vec<_> = timeline.faults.iter().map(|it| format!("Cannot read {it}")).collect();
    lines
        .push(format!("A restore can reach{}", if reaches.is_empty() { " nothing." } else { ":" }));
    for reach in &reaches {
        let times = reach.until_ms.as_ref().and_then(|times| {
            let (from, to) =
                (times::show(*times.start(), &zone)?, times::show(*times.end(), &zone)?);
            Some(format!(", or --until {from} to {to}"))
        });
        let (first, last) = (reach.before.start(), reach.before.end());
        lines.push(format!("  --before {first} to {last}{}", times.unwrap_or_default()));
    }
    if reaches.len() > 1 {
        lines.push(
            "Between these are gaps, where changes were not logged or are lost: the log was off or \
             failed, a full sync or a backup replaced the data, or files are missing."
                .into(),
        );
    }
    lines.join("\n")
}

/// Names the last unit in a restored folder or a backup.
pub fn describe_unit(as_of: AsOf) -> String {
    let (unit, lead) = match as_of {
        AsOf::Unit(unit) => (unit, ""),
        AsOf::Snapshot(unit) => (unit, "the last in the snapshot of "),
    };
    match times::show(unit.time_ms, &TimeZone::system()) {
        Some(time) => format!("unit {} ({lead}{time})", unit.number),
        None => format!("unit {}", unit.number),
    }
}
