//! The set type. No command makes one yet.

use super::{Collection, KeptBytes};

#[derive(Clone, Default)]
pub struct Set;

impl Collection for Set {
    type Undo = ();

    fn undo(&mut self, (): (), _: &KeptBytes) {}

    fn len(&self) -> usize {
        0
    }

    fn encoding(&self) -> &'static str {
        "empty"
    }

    fn memory_usage(&self) -> usize {
        0
    }
}
