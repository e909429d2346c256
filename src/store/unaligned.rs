//! A box that may lie at any address, so that nothing that holds it needs padding.
#![expect(
    clippy::explicit_auto_deref,
    reason = "the shorter form would borrow the unaligned pointer"
)]

use std::ops::{Deref, DerefMut};

/// Only the pointer is unaligned. What it points to is as in any `Box`.
#[repr(C, packed)]
pub struct UnalignedBox<T>(Box<T>);

impl<T> UnalignedBox<T> {
    pub fn new(value: T) -> Self {
        Self(Box::new(value))
    }
}

impl<T: Default> Default for UnalignedBox<T> {
    fn default() -> Self {
        Self(Box::default())
    }
}

impl<T: Clone> Clone for UnalignedBox<T> {
    fn clone(&self) -> Self {
        Self::new(T::clone(self))
    }
}

impl<T> Deref for UnalignedBox<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &*self.0
    }
}

impl<T> DerefMut for UnalignedBox<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut *self.0
    }
}
