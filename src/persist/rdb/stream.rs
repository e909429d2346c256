//! The encodings of a stream.

use super::input::Input;
use super::{Fault, values};
use crate::store::stream::Stream;

/// Writes layout 3, that of RDB version 11.
pub fn write(_: &mut Vec<u8>, _: &Stream) {
    unreachable!("no command makes a stream yet")
}

/// Layouts 1 to 5 are the RDB types 15, 19, 21, 26 and 27.
pub fn read(_: &mut Input<'_>, _layout: u8) -> Result<Stream, Fault> {
    Err(values::cannot_hold("a stream"))
}
