//! Sorted-set commands.

use super::DataCommand;

pub const COMMANDS: &[DataCommand] = &[];
