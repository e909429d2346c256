//! Changes that a short command describes better than the bytes that they write.

use super::{Effects, Tx};

impl Tx {
    /// Runs `change`, with the effects that `describe` gives in place of those of its primitives.
    /// `keys` are the ones that those effects read, unless they are known to be there.
    #[inline]
    pub fn change_as<R>(
        &mut self,
        keys: &[&[u8]],
        describe: impl FnOnce(&mut Effects),
        change: impl FnOnce(&mut Self) -> R,
    ) -> R {
        if !self.journal.wants_effects {
            return change(self);
        }
        // A key that has expired must be gone before the effects are replayed.
        for key in keys {
            if self.peek(key).is_none() {
                self.delete(key);
            }
        }
        if let Some(effects) = self.journal.effects(self.selected) {
            describe(effects);
            effects.close();
        }
        // After a panic this stays off only until the next unit begins.
        self.journal.wants_effects = false;
        let result = change(self);
        self.journal.wants_effects = true;
        result
    }
}
