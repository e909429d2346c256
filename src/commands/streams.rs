//! Stream commands.

use super::DataCommand;

pub const COMMANDS: &[DataCommand] = &[];
