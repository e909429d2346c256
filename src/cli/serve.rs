//! Runs the server: `tidelock [FILE.conf] [--name value]...`.

use std::error::Error;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use super::{service, test_server};
use crate::Server;
use crate::config::{Config, ConfigError, Loader, read_standard_input};
use crate::logging;
use crate::resp::words;

pub fn run(mut args: Vec<OsString>) -> Result<(), Box<dyn Error>> {
    crate::memory::put_off_huge_pages();
    crate::memory::release_only_when_asked();
    let mut take = |flag: &str| args.extract_if(.., |arg| arg == flag).count() > 0;
    let (only_checks, is_for_test) = (take("--check-config"), take("--test-server"));
    let defaults = if is_for_test { test_server::defaults() } else { Config::default() };
    let piped = args.first().is_some_and(|arg| arg == "-").then(read_standard_input).transpose()?;
    let config = read_arguments(defaults, args, piped.as_deref())?;
    if only_checks {
        return check(config);
    }
    if is_for_test && piped.is_some() {
        return Err(
            "--test-server ends with its standard input, so it cannot read a file there".into()
        );
    } else if is_for_test {
        test_server::exit_with_parent(&config)?;
    }
    if service::is_yet_to_detach(&config) {
        return service::start_detached(&piped.unwrap_or_default());
    }
    let announcer = service::Announcer::prepare(&config)?;
    logging::start(&config)?;
    tracing::info!("tidelock {} is starting", env!("CARGO_PKG_VERSION"));
    let logs_to_file = config.logfile.is_some();
    let mut pidfile = None;
    let result = Server::run_with(config, |server| {
        pidfile = announcer.announce_ready();
        if let Some(address) = server.address().filter(|_| is_for_test) {
            // It can fail only if the parent has gone, and then this process ends too.
            let _ = test_server::announce(address);
        }
    });
    if logs_to_file && let Err(error) = &result {
        tracing::error!("{error}");
    }
    Ok(result?)
}

fn check(config: Config) -> Result<(), Box<dyn Error>> {
    for warning in Server::check(config)? {
        writeln!(io::stderr(), "tidelock: warning: {warning}")?;
    }
    Ok(writeln!(io::stdout(), "The configuration is valid.")?)
}

/// `piped` is the text that the file `-` stands for.
fn read_arguments(
    defaults: Config,
    args: Vec<OsString>,
    piped: Option<&[u8]>,
) -> Result<Config, ConfigError> {
    let is_flag = |arg: &[u8]| arg.starts_with(b"--");
    let mut loader = Loader::with_defaults(defaults);
    let mut args = args.into_iter().peekable();
    if let Some(file) = args.next_if(|arg| !is_flag(arg.as_encoded_bytes())) {
        match piped {
            Some(text) => loader.read_text(text, Path::new(&file)),
            None => loader.read_file(Path::new(&file))?,
        }
    }
    let mut args = args.map(OsString::into_vec).peekable();
    while let Some(flag) = args.next() {
        let Some(flag) = flag.strip_prefix(b"--") else {
            return Err(ConfigError::new("expected --name after the configuration file"));
        };
        let name_len = flag.iter().position(|byte| b"= ".contains(byte)).unwrap_or(flag.len());
        let (name, mut values) = match flag.split_at(name_len) {
            (name, [b'=', value @ ..]) => (name, vec![value.to_vec()]),
            (name, rest) => (name, words::split(rest).unwrap_or_else(|| vec![rest.to_vec()])),
        };
        values.extend(std::iter::from_fn(|| args.next_if(|arg| !is_flag(arg))));
        loader.read_flag(name, &values);
    }
    loader.finish()
}
