//! Arguments and subcommands.

use std::process::ExitCode;

use crate::{Config, Server};

pub fn main() -> ExitCode {
    tracing_subscriber::fmt().with_target(false).init();
    let mut config = Config::default();
    let args: Vec<String> = std::env::args().skip(1).collect();
    for pair in args.chunks(2) {
        let value = pair.get(1).map_or("", String::as_str);
        if let Err(error) = config.set(pair[0].trim_start_matches("--"), value) {
            eprintln!("tidelock: {}: {error}", pair[0]);
            return ExitCode::FAILURE;
        }
    }
    match Server::run(config) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("tidelock: {error}");
            ExitCode::FAILURE
        }
    }
}
