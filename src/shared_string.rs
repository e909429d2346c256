//! A large string that a key holds, and that replies send without a copy.
//!
//! It is data while the key has it. If the key lets go first, it counts as a client's buffer until
//! the last reply has left, so that a slow reader causes no eviction and no `OOM`.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use crate::memory::ClientBufferBytes;

#[derive(Debug)]
struct Contents {
    bytes: Vec<u8>,
    without_key: OnceLock<ClientBufferBytes>,
}

/// The key's hold on it.
pub struct SharedString(Arc<Contents>);

/// A reply's hold on it, which outlives any change to the key.
#[derive(Debug)]
pub struct LentString(Arc<Contents>);

impl SharedString {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self(Arc::new(Contents { bytes, without_key: OnceLock::new() }))
    }

    pub fn lend(&self) -> LentString {
        LentString(self.0.clone())
    }

    /// Copies it first, if a reply still holds it.
    pub fn make_mut(&mut self) -> &mut Vec<u8> {
        if Arc::get_mut(&mut self.0).is_none() {
            *self = Self::new(self.to_vec());
        }
        &mut Arc::get_mut(&mut self.0).expect("no reply holds it").bytes
    }
}

impl Deref for SharedString {
    type Target = Vec<u8>;

    #[inline]
    fn deref(&self) -> &Vec<u8> {
        &self.0.bytes
    }
}

impl Drop for SharedString {
    fn drop(&mut self) {
        if Arc::strong_count(&self.0) > 1 {
            self.0.without_key.get_or_init(|| ClientBufferBytes::of(self.capacity()));
        }
    }
}

impl AsRef<[u8]> for LentString {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes
    }
}
