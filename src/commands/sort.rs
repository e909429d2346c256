//! SORT.

use super::DataCommand;

pub const COMMANDS: &[DataCommand] = &[];
