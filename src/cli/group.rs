//! `tidelock group`: shows a failover group as one member sees it, or gives that member an order.

use std::collections::HashMap;
use std::error::Error;
use std::ffi::OsString;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};

use super::recipes::print;
use super::tls_flags::TlsFlags;
use crate::tools::{Connection, layout};

const PATIENCE: Duration = Duration::from_secs(10);

/// Show a group's members, their lag, the epoch and why writes are refused
#[derive(Parser)]
#[command(name = "tidelock group", bin_name = "tidelock group")]
#[command(
    after_help = "Exits with 0 if the group takes writes, 1 if it does not, and 2 after an error."
)]
struct Arguments {
    #[arg(value_enum, default_value_t = Action::Status)]
    action: Action,
    /// The member to ask, as redis[s]://[[user]:password@]host[:port]
    #[arg(long, value_name = "URL", default_value = "redis://127.0.0.1:6379")]
    url: String,
    #[command(flatten)]
    tls: TlsFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Action {
    /// Only show the group
    Status,
    /// Restart the group from this member's data, and say what may be lost
    Force,
    /// Let the group's data replace the data that this server brought with it
    Join,
}

pub fn run(arguments: Vec<OsString>) -> ExitCode {
    match carry_out(Arguments::parse_from(arguments)) {
        Ok(takes_writes) => ExitCode::from(u8::from(!takes_writes)),
        Err(error) => {
            eprintln!("tidelock group: {error}");
            ExitCode::from(2)
        }
    }
}

fn carry_out(Arguments { action, url, tls }: Arguments) -> Result<bool, Box<dyn Error>> {
    let member = tls.endpoint(&url)?;
    let call = |command: &[&str]| -> Result<String, Box<dyn Error>> {
        // A member closes its clients when its role changes, so each call has its own connection.
        let reply = Connection::open(&member, PATIENCE, None)?.call_ok(command)?;
        Ok(String::from_utf8_lossy(reply.as_bytes().unwrap_or_default()).into())
    };
    let mut info = call(&["INFO", "group"])?;
    if !info.contains("group_enabled:1") {
        return Err(format!("the server at {} is not in a group", member.address()).into());
    }
    match action {
        Action::Status => {}
        Action::Force => {
            print((layout::wrap(&call(&["GROUP", "FORCE"])?, "", "") + "\n\n").as_bytes())?
        }
        Action::Join => _ = call(&["GROUP", "JOIN"])?,
    }
    let deadline = Instant::now() + PATIENCE;
    while action != Action::Status
        && !info.contains("group_writes:accepted")
        && Instant::now() < deadline
    {
        std::thread::sleep(Duration::from_millis(50));
        info = call(&["INFO", "group"]).unwrap_or(info);
    }
    print(describe(&info).as_bytes())?;
    Ok(info.contains("group_writes:accepted"))
}

fn describe(info: &str) -> String {
    let info = info.replace(|it: char| it.is_control() && it != '\n', "");
    let fields: HashMap<_, _> = info.lines().filter_map(|line| line.split_once(':')).collect();
    let field = |name: &str| fields.get(format!("group_{name}").as_str()).copied();
    let value = |name| field(name).unwrap_or_default();
    let rows = (0..).map_while(|at| field(&format!("member{at}"))).map(|line| {
        let parts: HashMap<_, _> =
            line.split(',').filter_map(|part| part.split_once('=')).collect();
        let part = |name| parts.get(name).copied().unwrap_or_default();
        let yes_or_no = |name| if part(name) == "1" { "yes" } else { "no" };
        let lag = if part("lag") == "-1" { "unknown" } else { part("lag") };
        [part("address"), part("role"), yes_or_no("in_sync"), yes_or_no("online"), lag, part("id")]
            .map(String::from)
            .into()
    });
    let headings = ["Member", "Role", "In sync", "Online", "Lag in bytes", "Id"];
    let mut lines = vec![
        format!(
            "Group {}, epoch {}, with at least {} copies",
            value("name"),
            value("epoch"),
            value("copies")
        ),
        layout::table(&headings, &[0, 1, 2, 3, 5], rows).trim_end().into(),
        format!(
            "This member is {}. Its data ends at offset {} of epoch {}.",
            value("member_id"),
            value("data_offset"),
            value("data_epoch")
        ),
    ];
    lines.extend(field("etcd_error").map(|error| format!("etcd cannot be used: {error}")));
    lines.push(match field("writes_refused_reason") {
        Some(reason) => format!("Writes are refused: {reason}"),
        None if value("writes") == "held" => "Writes wait while the members change.".into(),
        None if value("forced") == "1" => {
            "Writes are accepted with too few copies, after a forced restart.".into()
        }
        None => "Writes are accepted.".into(),
    });
    lines.join("\n") + "\n"
}
