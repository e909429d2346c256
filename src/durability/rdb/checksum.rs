//! The CRC-64 that ends a file or a payload.

use crc_fast::CrcAlgorithm::Crc64Redis;
use crc_fast::Digest;

use super::format::records;

/// Is shown every byte of a file in order, and then gives the bytes that end it.
#[derive(Clone)]
pub struct Checksum(Digest);

impl Default for Checksum {
    fn default() -> Self {
        Self(Digest::new(Crc64Redis))
    }
}

impl Checksum {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    /// The end record and the checksum.
    pub fn trailer(mut self) -> [u8; 9] {
        let mut trailer = [records::END; 9];
        self.update(&trailer[..1]);
        trailer[1..].copy_from_slice(&self.value().to_le_bytes());
        trailer
    }

    pub(super) fn value(self) -> u64 {
        self.0.finalize()
    }

    pub(super) fn of(bytes: &[u8]) -> u64 {
        crc_fast::checksum(Crc64Redis, bytes)
    }
}
