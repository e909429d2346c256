//! Redis's commands that tidelock lacks, so that the error can name the feature.

use crate::commands::{Args, CommandError};

/// A feature, and patterns for the names of its commands.
const MISSING: &[(&str, &str)] = &[
    ("PFSELFTEST", "pfselftest"),
    ("modules", "module|* json.* ft.* ts.* bf.* cf.* cms.* topk.* tdigest.*"),
    (
        "arrays",
        "arcount ardel ardelrange arget argetrange argrep arinfo arinsert arlastitems arlen \
        armget armset arnext arop arring arscan arseek arset",
    ),
    (
        "vector sets",
        "vadd vcard vdim vemb vgetattr vinfo vismember vlinks vrandmember vrange vrem vsetattr vsim",
    ),
    ("LOLWUT", "lolwut"),
    ("tracking hot keys; CONFLICTS lists the contended ones", "hotkeys"),
    ("MIGRATE; use DUMP and RESTORE", "migrate"),
];

const CLUSTER: &[&str] =
    &["cluster", "readonly", "readwrite", "asking", "restore-asking", "trimslots"];

/// The error for a request that the table does not know, if Redis would know it.
pub fn explain(args: Args<'_>, is_subcommand: bool) -> Option<CommandError> {
    if CLUSTER.iter().any(|name| args.is(0, name)) {
        return Some(CommandError::Fixed("ERR This instance has cluster support disabled"));
    }
    let words = args.get(..=usize::from(is_subcommand))?;
    let name = words.iter().all(|word| word.len() <= 32).then(|| words.join(&b'|'))?;
    let matches =
        |pattern: &str| crate::resp::glob::matches_ignoring_case(pattern.as_bytes(), &name);
    let (feature, _) = MISSING.iter().find(|(_, patterns)| patterns.split(' ').any(matches))?;
    // Libraries that fall back on an older command look for the usual start.
    let lead = if is_subcommand { "ERR unknown subcommand '" } else { "ERR unknown command '" };
    let tail = format!("': tidelock does not support {feature}");
    Some(CommandError::join(&[lead.as_bytes(), words.last()?, tail.as_bytes()]))
}

/// Whether `name` or `container|name` is a command of Valkey or Redis 6.2 that Redis 8.8 lacks too.
/// A configuration file may name it.
pub fn is_of_another_version(name: &[u8]) -> bool {
    const NAMES: &str = "client|capa client|import-source clusterscan commandlog commandlog|* \
        delifeq script|show stralgo host: post";
    NAMES
        .split(' ')
        .any(|pattern| crate::resp::glob::matches_ignoring_case(pattern.as_bytes(), name))
}
