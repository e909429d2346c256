//! EVAL and SCRIPT.

use super::table::Row;

pub const COMMANDS: &[Row] = &[];
