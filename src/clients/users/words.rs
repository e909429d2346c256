//! The words of ACL rules, as files and messages have them.

/// Whether `text` would be read back from a file as one word.
pub fn is_one_word(text: &[u8]) -> bool {
    !text.iter().any(|byte| byte.is_ascii_whitespace() || b"\0\x0b".contains(byte))
}

/// A rule as it may be shown in an error or a log: without any password or hash.
pub fn redact(rule: &[u8]) -> Vec<u8> {
    let starts_word = |at: usize| at == 0 || b"( ".contains(&rule[at - 1]);
    match (0..rule.len()).find(|&at| b"><#!".contains(&rule[at]) && starts_word(at)) {
        Some(at) => [&rule[..=at], b"(redacted)"].concat(),
        None => rule.into(),
    }
}
