//! Reads lengths, numbers and strings from a stream, keeping its offset and checksum.

use std::io::{ErrorKind, Read};

use super::format::prefixes;
use super::{Checksum, Fault};
use crate::resp::number::format_int;

/// The most that LZF can make of one byte: three of them stand for at most 264.
const MAX_LZF_RATIO: u64 = 88;

pub struct Input<'a> {
    source: &'a mut dyn Read,
    buffer: Box<[u8]>,
    /// The unread part of the buffer.
    at: usize,
    end: usize,
    /// The count and checksum of the bytes before the buffer.
    passed: u64,
    checksum: Checksum,
    max_unpacked_len: u64,
}

impl<'a> Input<'a> {
    pub fn new(source: &'a mut dyn Read, buffer_len: usize, max_unpacked_len: usize) -> Self {
        Self {
            source,
            buffer: vec![0; buffer_len.max(1)].into(),
            at: 0,
            end: 0,
            passed: 0,
            checksum: Checksum::default(),
            max_unpacked_len: max_unpacked_len as u64,
        }
    }

    /// How many bytes have been read.
    pub fn offset(&self) -> u64 {
        self.passed + self.at as u64
    }

    /// The checksum of the bytes that have been read.
    pub fn checksum(&self) -> u64 {
        let mut checksum = self.checksum.clone();
        checksum.update(&self.buffer[..self.at]);
        checksum.value()
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8, Fault> {
        self.array().map(|[byte]| byte)
    }

    /// The next `N` bytes as they are, for the likes of `i64::from_le_bytes`.
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        if let Some(&bytes) = self.buffer[self.at..self.end].first_chunk() {
            self.at += N;
            return Ok(bytes);
        }
        let mut bytes = [0; N];
        for byte in &mut bytes {
            *byte = self.some(1)?[0];
        }
        Ok(bytes)
    }

    /// A length or any other unsigned number. Never reserve memory by it.
    #[inline]
    pub fn length(&mut self) -> Result<u64, Fault> {
        let first = self.byte()?;
        self.length_from(first)
    }

    pub fn string(&mut self) -> Result<Vec<u8>, Fault> {
        let mut string = Vec::new();
        self.string_into(&mut string)?;
        Ok(string)
    }

    /// Reads a string in any of its encodings, in place of what `string` held.
    #[inline]
    pub fn string_into(&mut self, string: &mut Vec<u8>) -> Result<(), Fault> {
        string.clear();
        let number = match self.byte()? {
            prefixes::INT_8 => i8::from_le_bytes(self.array()?).into(),
            prefixes::INT_16 => i16::from_le_bytes(self.array()?).into(),
            prefixes::INT_32 => i32::from_le_bytes(self.array()?).into(),
            prefixes::COMPRESSED => return self.decompress_into(string),
            first => {
                let len = self.length_from(first)?;
                return self.append_to(string, len);
            }
        };
        string.extend_from_slice(&format_int(number));
        Ok(())
    }

    #[inline]
    pub fn append_to(&mut self, bytes: &mut Vec<u8>, mut len: u64) -> Result<(), Fault> {
        while len > 0 {
            let part = self.some(len)?;
            len -= part.len() as u64;
            bytes.extend_from_slice(part);
        }
        Ok(())
    }

    #[inline]
    fn length_from(&mut self, first: u8) -> Result<u64, Fault> {
        Ok(match first {
            ..prefixes::LEN_14 => first.into(),
            prefixes::LEN_14..prefixes::LEN_32 => {
                u16::from_be_bytes([first - prefixes::LEN_14, self.byte()?]).into()
            }
            prefixes::LEN_32 => u32::from_be_bytes(self.array()?).into(),
            prefixes::LEN_64 => u64::from_be_bytes(self.array()?),
            _ => return Err(Fault::Damaged("a length in no known encoding")),
        })
    }

    fn decompress_into(&mut self, string: &mut Vec<u8>) -> Result<(), Fault> {
        const BAD: Fault = Fault::Damaged("a compressed string that does not unpack");
        let (packed_len, len) = (self.length()?, self.length()?);
        if len > packed_len.saturating_mul(MAX_LZF_RATIO) {
            return Err(BAD);
        }
        self.append_to(string, packed_len)?;
        if len > self.max_unpacked_len {
            let limit = self.max_unpacked_len;
            return Err(Fault::Unsupported(format!(
                "a compressed string of {len} bytes is over the limit of {limit}"
            )));
        }
        if (packed_len, len) == (0, 0) {
            return Ok(());
        }
        *string = lzf::decompress(string, len as usize).map_err(|_| BAD)?;
        if string.len() as u64 == len { Ok(()) } else { Err(BAD) }
    }

    /// Takes between one and `most` bytes.
    #[inline]
    fn some(&mut self, most: u64) -> Result<&[u8], Fault> {
        if self.at == self.end {
            self.refill()?;
        }
        let start = self.at;
        self.at += most.min((self.end - start) as u64) as usize;
        Ok(&self.buffer[start..self.at])
    }

    #[cold]
    fn refill(&mut self) -> Result<(), Fault> {
        self.checksum.update(&self.buffer[..self.end]);
        self.passed += self.end as u64;
        (self.at, self.end) = (0, 0);
        while self.end == 0 {
            match self.source.read(&mut self.buffer) {
                Ok(0) => return Err(Fault::CUT_SHORT),
                Ok(len) => self.end = len,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}
