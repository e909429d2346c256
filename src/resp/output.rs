//! A connection's output: RESP bytes, and references to large stored strings, which are not copied.

use bytes::Bytes;

use crate::shared_string::LentString;

/// A string is worth sharing from this length on.
pub const SHARED_FROM: usize = 64 * 1024;

#[derive(Debug, Default)]
pub struct Output {
    pub bytes: Vec<u8>,
    /// Each shared string, with the offset in `bytes` at which it is sent. The offsets ascend.
    pub(super) shared: Vec<(usize, LentString)>,
    pub(super) shared_len: usize,
}

impl From<Vec<u8>> for Output {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }
}

impl Output {
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len() + self.shared_len
    }

    /// Whether there are no shared strings.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.shared.is_empty()
    }

    /// Its parts in order. None is empty.
    pub fn into_chunks(self) -> Vec<Bytes> {
        let (bytes, mut chunks, mut from) = (Bytes::from(self.bytes), Vec::new(), 0);
        for (offset, string) in self.shared {
            chunks.extend([bytes.slice(from..offset), Bytes::from_owner(string)]);
            from = offset;
        }
        chunks.push(bytes.slice(from..));
        chunks.retain(|chunk| !chunk.is_empty());
        chunks
    }

    /// Keeps the first `len` of `bytes`, and the strings among them.
    #[inline]
    pub(super) fn truncate(&mut self, len: usize) {
        self.bytes.truncate(len);
        while let Some((_, string)) = self.shared.pop_if(|(offset, _)| *offset > len) {
            self.shared_len -= string.as_ref().len();
        }
    }
}
