//! INFO. It gives only figures that are really kept, under the names that Redis uses.

mod clients;
mod commands;
mod counts;
mod memory;
mod server;

use crate::commands::{Acl, Args, CommandResult, flags::*};
use crate::executor::unit::{Handler, Row, Unit};
use crate::info::Info;
use crate::resp::Reply;

#[rustfmt::skip]
pub const COMMANDS: &[Row] = &[
    Row::new("info", Handler::Server(info)).flags(&[LOADING, STALE, SHOWS_NO_DATA]).acl(Acl::DANGEROUS)
        .doc("[section...]", "Describes the server and gives its counts."),
];

type Section = fn(&Unit<'_>, &mut Info);

const SECTIONS: &[(&str, Section)] = &[
    ("Server", server::server),
    ("Clients", clients::clients),
    ("Memory", memory::memory),
    ("Persistence", |unit, info| unit.state.durability.info(&unit.state.data, info)),
    ("Stats", counts::stats),
    ("Transactions", counts::transactions),
    ("Replication", server::replication),
    ("Group", server::group),
    ("CPU", server::cpu),
    ("Modules", |_, _| {}),
    ("Commandstats", commands::commandstats),
    ("Errorstats", commands::errorstats),
    ("Latencystats", commands::latencystats),
    ("Cluster", |_, info| info.field("cluster_enabled", 0)),
    ("Keyspace", memory::keyspace),
];

fn info(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let asks = |name: &str| (1..args.len()).any(|at| args.is(at, name));
    let (all, usual) = (asks("all") || asks("everything"), args.len() == 1 || asks("default"));
    let info = sections(unit, |title| all || usual && is_default(title) || asks(title));
    reply.verbatim(b"txt", info.text().as_bytes());
    Ok(())
}

pub fn default_sections(unit: &mut Unit<'_>) -> Info {
    sections(unit, is_default)
}

fn is_default(title: &str) -> bool {
    !matches!(title, "Commandstats" | "Latencystats")
}

fn sections(unit: &mut Unit<'_>, is_wanted: impl Fn(&str) -> bool) -> Info {
    unit.state.stats.gauges.note_memory(unit.state.timer.latest());
    let mut info = Info::default();
    info.hides_data = !unit.session.login.rules().may_read_all();
    for &(title, write_section) in SECTIONS.iter().filter(|(title, _)| is_wanted(title)) {
        info.start_section(title);
        write_section(unit, &mut info);
    }
    info
}
