//! The list type. No command makes one yet.

use super::{Collection, KeptBytes};

#[derive(Clone, Default)]
pub struct List;

impl Collection for List {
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
