//! `tidelock check DIR`: loads a data folder as the server would, and reports or repairs.

use std::error::Error;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;

use super::common::exit_code;
use crate::config::Config;
use crate::durability::{Access, Folder, RealDisk, RecoveryError};
use crate::executor::Executor;
use crate::group::forget_member;

/// Checks a stopped server's data folder. It exits with 0 if a server would start on it.
#[derive(Parser)]
#[command(name = "tidelock check", bin_name = "tidelock check")]
struct Options {
    /// The data folder
    dir: PathBuf,
    /// Cuts the log at its first damage, or rebuilds the manifest, after making copies
    #[arg(long)]
    repair: bool,
    /// The server's `dbfilename`
    #[arg(long, default_value = "dump.rdb")]
    dbfilename: String,
}

pub fn run(args: Vec<OsString>) -> ExitCode {
    exit_code("check", check(&Options::parse_from(args), &mut io::stdout()))
}

fn check(options: &Options, out: &mut impl Write) -> Result<(), Box<dyn Error>> {
    let dir = std::path::absolute(&options.dir)?;
    std::fs::read_dir(&dir).map_err(|error| format!("{}: {error}", dir.display()))?;
    let dbfilename = options.dbfilename.clone();
    let config = Config { dbfilename, databases: 1 << 16, ..Config::in_memory() };
    let access = if options.repair { Access::Write } else { Access::Read };
    let mut folder = Folder::open(dir.clone(), Arc::new(RealDisk::new(&dir)), access)?;
    loop {
        let mut executor = Executor::offline(config.clone());
        let recovered = match executor.load_data(&mut folder) {
            Ok(recovered) => recovered,
            Err(RecoveryError::Data(error)) if options.repair => {
                // A member that may have lost acknowledged writes must not take over.
                if forget_member(&dir)? {
                    writeln!(out, "This folder will join its group as a new member.")?;
                }
                let Some(report) = folder.repair(&error.problem, &config)? else {
                    return Err(format!("{error}. --repair cannot repair this").into());
                };
                report.iter().try_for_each(|line| writeln!(out, "{line}"))?;
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        if let Some((name, offset, len)) = recovered.torn_tail() {
            writeln!(
                out,
                "{name} ends in a torn tail of {len} bytes at byte {offset}, as a crash leaves. \
                 The server drops it when it starts."
            )?;
        }
        let keys: usize = executor.data().tx.dbs().iter().map(|db| db.len()).sum();
        let snapshot = recovered.snapshot_name.as_deref().unwrap_or("no snapshot");
        let (dir, units) = (dir.display(), recovered.units);
        return Ok(writeln!(
            out,
            "{dir} is sound: {keys} keys, from {snapshot} and {units} logged writes."
        )?);
    }
}
