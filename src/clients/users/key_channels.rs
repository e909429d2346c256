//! The channels of keyspace notifications that have a key in their name.

use memchr::memmem;

/// The key in a channel such as `__keyspace@0__:key`, or in a pattern such as `__key*__:key`.
pub(super) fn key_in_channel(channel: &[u8]) -> Option<&[u8]> {
    let kind = channel.strip_prefix(b"__key").or(channel.strip_prefix(b"__subkey"))?;
    let subject = &kind[memmem::find(kind, b"__:")? + 3..];
    if kind.starts_with(b"event@") {
        None
    } else if kind.starts_with(b"spaceitem@") {
        subject.split(|&byte| byte == b'\n').next()
    } else if kind.starts_with(b"spaceevent@") {
        subject.splitn(2, |&byte| byte == b'|').last()
    } else {
        Some(subject)
    }
}
