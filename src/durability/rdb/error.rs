//! Why RDB bytes were not loaded.

use std::{fmt, io};

use crate::logging::UserData;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Io(#[from] io::Error),
    /// Bytes that no server writes. The text names what was found.
    #[error("damaged data: {0}")]
    Damaged(&'static str),
    /// Sound data that tidelock cannot hold. The text says what it is and what to do.
    #[error("{0}")]
    Unsupported(String),
}

impl Fault {
    pub const CUT_SHORT: Self = Self::Damaged("it ends too soon");
}

/// A fault, and where it is.
#[derive(Debug, thiserror::Error)]
pub struct RdbError {
    pub fault: Fault,
    /// How many bytes had been read.
    pub offset: u64,
    pub key: Option<Vec<u8>>,
}

impl fmt::Display for RdbError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_SHOWN: usize = 256;
        write!(out, "at byte {}", self.offset)?;
        if let Some(key) = &self.key {
            write!(out, ", key \"{}\"", UserData(key[..key.len().min(MAX_SHOWN)].escape_ascii()))?;
        }
        write!(out, ": {}", self.fault)
    }
}
