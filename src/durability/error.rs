//! What can be wrong with a data folder. Each text says where, what, and what to do next.

use std::io;
use std::path::PathBuf;

use super::foreign::ForeignError;
use crate::commit::CommitNumber;

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct DataError {
    pub path: PathBuf,
    pub problem: Problem,
}

const OR_REPAIR: &str = "Nothing was changed. Restore the folder from a backup, or give up the \
    writes from there on with `tidelock check --repair DIR`";

#[derive(Debug, thiserror::Error)]
pub enum RecoveryError {
    #[error(transparent)]
    Data(#[from] DataError),
    #[error(transparent)]
    Foreign(#[from] ForeignError),
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("this folder is in use by another server. Stop that one, or choose another --dir")]
    InUse,
    #[error("another server has used this folder since this one read it, so it is left alone")]
    UsedSince,
    #[error("the log is damaged at byte {offset}: {what}. {OR_REPAIR}")]
    DamagedLog { number: u64, offset: u64, last_intact: CommitNumber, what: String },
    #[error("this part of the log is missing. {OR_REPAIR}")]
    MissingLog { number: u64, last_intact: CommitNumber },
    #[error(
        "its last write was cut short at byte {0}, and `aof-load-truncated` is no. Nothing was \
         changed. To drop that write, start once with --aof-load-truncated yes"
    )]
    TornTail(u64),
    #[error("the record at byte {offset} cannot be applied: {cause}. Nothing was changed")]
    Unreplayable { offset: u64, cause: String },
    #[error("cannot be loaded: {0}. Nothing was changed")]
    Unloadable(String),
    #[error(
        "this snapshot is missing. Nothing was changed. Put it back, or to start without the \
         folder's data, move tidelock.manifest and the *.log files away"
    )]
    MissingSnapshot,
    #[error(
        "this is not a file that the folder's data was built on: it was added, replaced or \
         damaged. Nothing was changed. To start from it alone, put it in an empty folder. To keep \
         the folder's data, take it away and put back any file that it replaced"
    )]
    UnexpectedFile,
    #[error(
        "this snapshot may be newer than the one that `dbfilename` names. Nothing was changed. \
         Name it with --dbfilename to load it, or move it away"
    )]
    OtherSnapshot,
    #[error(
        "{0}, so the log cannot be matched with its snapshot. Nothing was changed. Restore the \
         folder from a backup, or rebuild this file with `tidelock check --repair DIR`"
    )]
    Manifest(&'static str),
    #[error("this folder has format {0}, which needs a later version of tidelock")]
    Format(String),
}
