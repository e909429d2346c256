//! Bit operations on strings.

use super::DataCommand;

pub const COMMANDS: &[DataCommand] = &[];
