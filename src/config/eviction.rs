//! The values of `maxmemory-policy` and `maxmemory-clients`.

use super::format::{Format, OneOf, Parsed, Size};

/// Which keys make way for writes once the data has reached `maxmemory`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum EvictionPolicy {
    #[default]
    NoEviction,
    AllKeys(EvictionOrder),
    /// Only keys that have an expiry time.
    Volatile(EvictionOrder),
}

/// Which key goes first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EvictionOrder {
    /// The least recently used.
    Lru,
    /// The least frequently used.
    Lfu,
    /// The least recently modified.
    Lrm,
    /// The one that expires soonest.
    Ttl,
    Random,
}

impl EvictionPolicy {
    pub(super) const NAMES: &[(&str, Self)] = &[
        ("volatile-lru", Self::Volatile(EvictionOrder::Lru)),
        ("volatile-lfu", Self::Volatile(EvictionOrder::Lfu)),
        ("volatile-random", Self::Volatile(EvictionOrder::Random)),
        ("volatile-ttl", Self::Volatile(EvictionOrder::Ttl)),
        ("volatile-lrm", Self::Volatile(EvictionOrder::Lrm)),
        ("allkeys-lru", Self::AllKeys(EvictionOrder::Lru)),
        ("allkeys-lfu", Self::AllKeys(EvictionOrder::Lfu)),
        ("allkeys-random", Self::AllKeys(EvictionOrder::Random)),
        ("allkeys-lrm", Self::AllKeys(EvictionOrder::Lrm)),
        ("noeviction", Self::NoEviction),
    ];

    pub fn name(self) -> String {
        String::from_utf8_lossy(&OneOf(Self::NAMES).show(&self)).into()
    }

    pub fn order(self) -> Option<EvictionOrder> {
        match self {
            Self::NoEviction => None,
            Self::AllKeys(order) | Self::Volatile(order) => Some(order),
        }
    }
}

/// How much memory all clients together may hold. Zero of either kind is no limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClientMemoryLimit {
    Bytes(usize),
    PercentOfMaxmemory(usize),
}

impl ClientMemoryLimit {
    pub fn bytes(self, maxmemory: usize) -> Option<usize> {
        let bytes = match self {
            Self::Bytes(bytes) => bytes,
            Self::PercentOfMaxmemory(percent) => {
                (maxmemory as u128 * percent as u128 / 100) as usize
            }
        };
        (bytes > 0).then_some(bytes)
    }
}

pub struct SizeOrPercent;

impl Format<ClientMemoryLimit> for SizeOrPercent {
    fn parse(&self, text: &[u8], _: &ClientMemoryLimit) -> Parsed<ClientMemoryLimit> {
        const INVALID: &str = "argument must be a memory or percent value";
        let size = |text| Size(0, i64::MAX).parse(text, &0).map_err(|_| INVALID);
        match text.strip_suffix(b"%") {
            None => Ok(ClientMemoryLimit::Bytes(size(text)?)),
            Some(digits) if !digits.iter().all(u8::is_ascii_digit) => Err(INVALID.into()),
            Some(digits) => match size(digits)? {
                0 => Ok(ClientMemoryLimit::Bytes(0)),
                percent @ ..=100 => Ok(ClientMemoryLimit::PercentOfMaxmemory(percent)),
                _ => Err("percentage argument must be less or equal to 100".into()),
            },
        }
    }

    fn show(&self, value: &ClientMemoryLimit) -> Vec<u8> {
        match value {
            ClientMemoryLimit::Bytes(bytes) => bytes.to_string().into(),
            ClientMemoryLimit::PercentOfMaxmemory(percent) => format!("{percent}%").into(),
        }
    }
}
