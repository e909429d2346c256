//! Passwords as the server keeps, shows and writes them.

use std::fmt;

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::format::{Format, Parsed};

/// Its SHA-256, as in Redis. Two are compared in constant time.
#[derive(Clone, Copy, Debug)]
pub struct PasswordHash([u8; 32]);

impl PasswordHash {
    pub fn of(password: &[u8]) -> Self {
        Self(Sha256::digest(password).into())
    }

    /// From 64 hexadecimal digits in lower case.
    pub fn from_hex(digits: &[u8]) -> Option<Self> {
        let mut hash = [0; 32];
        hex::decode_to_slice(digits, &mut hash).ok()?;
        (!digits.iter().any(u8::is_ascii_uppercase)).then_some(Self(hash))
    }
}

impl PartialEq for PasswordHash {
    fn eq(&self, other: &Self) -> bool {
        self.0[..].ct_eq(&other.0[..]).into()
    }
}

impl fmt::Display for PasswordHash {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&hex::encode(self.0))
    }
}

/// Nothing, a password, or `#` and a password's hash. It is shown only in the last form.
pub struct HashedPassword;

impl Format<Option<PasswordHash>> for HashedPassword {
    const IS_SECRET: bool = true;

    fn parse(&self, text: &[u8], _: &Option<PasswordHash>) -> Parsed<Option<PasswordHash>> {
        let given = text.strip_prefix(b"#").and_then(PasswordHash::from_hex);
        Ok((!text.is_empty()).then(|| given.unwrap_or_else(|| PasswordHash::of(text))))
    }

    fn show(&self, value: &Option<PasswordHash>) -> Vec<u8> {
        value.map_or_else(Vec::new, |hash| format!("#{hash}").into())
    }
}

/// A password that the server must send to another. CONFIG GET says only whether there is one.
pub struct HiddenPassword;

impl Format<Vec<u8>> for HiddenPassword {
    const IS_SECRET: bool = true;

    fn parse(&self, text: &[u8], _: &Vec<u8>) -> Parsed<Vec<u8>> {
        Ok(text.into())
    }

    fn show(&self, value: &Vec<u8>) -> Vec<u8> {
        if value.is_empty() { Vec::new() } else { b"(redacted)".into() }
    }
}
