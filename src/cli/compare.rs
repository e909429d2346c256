//! `tidelock compare`: its arguments, progress bar, output files and exit code.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};

use super::common::{
    check_writable, duration, is_stdout, looks_like_url, unwritable, without_urls,
};
use super::recipes::print;
use super::tls_flags::TlsFlags;
use crate::tools::compare::{Plan, Report, Settings};
use crate::tools::{Endpoint, Error, Scenario, Watchdog};

const MAX_CLIENTS: i64 = 1000;
const MAX_KEYS: u64 = 1_000_000;
const EXIT_USAGE: u8 = 2;
const EXIT_INTERRUPTED: u8 = 130;

const SCENARIO_HELP: &str = "\
A scenario is a Lua file like this one:

  return {
    script = [[
      local seen = redis.call('GET', KEYS[1]) or 0
      redis.call('SET', KEYS[1], seen + ARGV[1])
    ]],                                   -- or script_file = 'mine.lua'
    request = function(run)               -- gives KEYS and ARGV
      return { key('n', math.random(run.keys)) }, { 1 }
    end,
    invariant = function(run)             -- checked after every run
      local values = redis.batch(run.keys, function(n) return 'GET', key('n', n) end)
      return sum(values) == run.completed, 'updates were lost'
    end,
  }

It may also have setup(run), tally(reply, keys, args), expected_errors and several scripts;
see docs/scenarios.md.";

/// Measure Lua logic as a script, as a WATCH retry loop with and without turns, and unprotected
#[derive(Parser)]
#[command(name = "tidelock compare", bin_name = "tidelock compare", after_help = SCENARIO_HELP, args_override_self = true)]
struct Arguments {
    /// A recipe's name (see `tidelock recipes`), `all`, or a scenario file
    #[arg(value_name = "SCENARIO", default_value = "transfer")]
    scenarios: Vec<String>,
    /// Numbers of concurrent clients
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "1,8,64", value_parser = clap::value_parser!(u16).range(1..=MAX_CLIENTS))]
    clients: Vec<u16>,
    /// Numbers of keys that the clients share; fewer means more contention
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "1,1000", value_parser = clap::value_parser!(u64).range(1..=MAX_KEYS))]
    keys: Vec<u64>,
    /// How long each row is measured, in all its rounds together
    #[arg(long, value_name = "S", default_value = "0.75", value_parser = |text: &str| duration(text, "s", "1ms", "600s"))]
    seconds: Duration,
    /// Split that time into this many rounds, which alternate with those of the other rows
    #[arg(long, value_name = "N", default_value = "5", value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// Network delay to add to each round trip, such as 1ms or 250us
    #[arg(long, value_name = "TIME", default_value = "0", value_parser = |text: &str| duration(text, "", "0", "1s"))]
    rtt: Duration,
    /// Wait a random time before a retry, up to TIME (1ms if left out) and doubling to 64 times that
    #[arg(long, value_name = "TIME", num_args = 0..=1, default_missing_value = "1ms", value_parser = |text: &str| duration(text, "", "0", "1s"))]
    backoff: Option<Duration>,
    /// Give a request up after this many retries [default: never]
    #[arg(long, value_name = "N")]
    max_retries: Option<u64>,
    /// Use this server, as redis[s]://[[user]:password@]host[:port][/db]; repeat to compare several
    #[arg(long, value_name = "URL")]
    url: Vec<String>,
    /// Run the embedded server too, beside those of --url
    #[arg(long)]
    embedded: bool,
    /// Write the rows as JSON; with -, to stdout, and the table to stderr
    #[arg(long, value_name = "FILE|-")]
    json: Option<PathBuf>,
    /// Write a report with charts, as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write the throughput chart alone
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Stop if a server is silent, or Lua runs without returning, for this long
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = |text: &str| duration(text, "s", "100ms", "3600s"))]
    timeout: Duration,
    /// Seeds the scenarios' math.random
    #[arg(long, value_name = "N", default_value = "1")]
    seed: u32,
    #[command(flatten)]
    tls: TlsFlags,
}

/// `arguments` starts with the word `compare`.
pub fn run(arguments: Vec<OsString>) -> ExitCode {
    let parsed = Arguments::try_parse_from(&arguments);
    let (message, code) = match parsed.as_ref().map(|parsed| (parsed, parsed.plan())) {
        Err(help) if !help.use_stderr() => return ExitCode::from(u8::from(help.print().is_err())),
        Err(error) => {
            (error.to_string().trim_start_matches("error: ").trim_end().to_owned(), EXIT_USAGE)
        }
        Ok((_, Err(problem))) => (problem, EXIT_USAGE),
        Ok((parsed, Ok(plan))) => match parsed.carry_out(&plan) {
            Ok(()) => return ExitCode::SUCCESS,
            Err(error @ Error::Interrupted) => {
                (format!("{error}; no keys are left behind"), EXIT_INTERRUPTED)
            }
            Err(error) => (error.to_string(), 1),
        },
    };
    eprintln!("tidelock compare: {}", without_urls(message, &arguments));
    ExitCode::from(code)
}

impl Arguments {
    fn plan(&self) -> Result<Plan, String> {
        let mut scenarios = Vec::new();
        for wanted in &self.scenarios {
            match wanted.as_str() {
                "all" => scenarios.extend(Scenario::built_in_names().map(String::from)),
                url if looks_like_url(url) && !Path::new(url).exists() => {
                    return Err("a server's URL needs --url in front of it".to_owned());
                }
                _ => scenarios.push(wanted.clone()),
            }
        }
        let servers = self.url.iter().zip(1..).map(|(url, number)| {
            Endpoint::parse_with(url, &self.tls.options())
                .map_err(|problem| format!("cannot use --url number {number}: {problem}"))
        });
        let plan = Plan {
            scenarios: distinct(scenarios),
            embedded: self.embedded || self.url.is_empty(),
            servers: servers.collect::<Result<_, _>>()?,
            clients: distinct(self.clients.iter().map(|&clients| clients.into())),
            keys: distinct(self.keys.iter().copied()),
            settings: Settings {
                duration: self.seconds,
                rounds: self.rounds,
                rtt: self.rtt,
                backoff: self.backoff.unwrap_or_default(),
                max_retries: self.max_retries,
                seed: self.seed.into(),
            },
            timeout: self.timeout,
        };
        self.tls.check_used(&plan.servers)?;
        let paths: Vec<_> = self.outputs().map(|(path, _)| path).collect();
        if distinct(&paths).len() < paths.len() {
            return Err("--json, --html and --svg each need a file of their own".to_owned());
        }
        paths.into_iter().filter(|path| !is_stdout(path)).try_for_each(check_writable)?;
        Ok(plan)
    }

    fn outputs(&self) -> impl Iterator<Item = (&Path, Format)> {
        let formats: [(_, Format); 3] =
            [(&self.json, Report::json), (&self.html, Report::html), (&self.svg, Report::svg)];
        formats.into_iter().filter_map(|(path, format)| Some((path.as_deref()?, format)))
    }

    fn carry_out(&self, plan: &Plan) -> Result<(), Error> {
        let watchdog = Arc::new(Watchdog::default());
        watchdog
            .stop_on_signals()
            .map_err(|error| Error::Local(format!("cannot listen for Ctrl-C: {error}")))?;
        let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {wide_msg}");
        let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
        let report = plan.run(watchdog, |progress| {
            bar.set_length(progress.rounds_in_all.max(1));
            bar.set_position(progress.rounds_done);
            bar.set_message(format!("{}: {}", progress.scenario, progress.doing));
        });
        bar.finish_and_clear();
        let report = report?;

        if self.outputs().any(|(path, _)| is_stdout(path)) {
            eprint!("{}", report.text());
        } else {
            print(report.text().as_bytes()).map_err(Error::Local)?;
        }
        for (path, format) in self.outputs() {
            if is_stdout(path) {
                print(format(&report).as_bytes()).map_err(Error::Local)?;
            } else {
                fs::write(path, format(&report))
                    .map_err(|error| Error::Local(unwritable(path, &error)))?;
                eprintln!("Wrote {}", path.display());
            }
        }
        report.failure().map_or(Ok(()), |failure| Err(Error::Scenario(failure)))
    }
}

type Format = fn(&Report) -> String;

fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}
