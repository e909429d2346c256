//! What a client has asked for with CLIENT TRACKING.

use std::collections::BTreeSet;

#[derive(Clone, Copy, PartialEq)]
pub enum TrackingMode {
    /// Every key that the client reads.
    Reads,
    /// Only the keys that it reads right after CLIENT CACHING YES.
    OptIn,
    /// All but the keys that it reads right after CLIENT CACHING NO.
    OptOut,
    /// Every key that starts with one of its prefixes, read or not.
    Broadcast,
}

#[derive(Clone, PartialEq)]
pub struct TrackingOptions {
    pub mode: TrackingMode,
    /// The client is not told of its own writes.
    pub no_loop: bool,
    /// The id of the client that gets the messages in its place.
    pub redirect: Option<u64>,
    pub prefixes: BTreeSet<Box<[u8]>>,
}

impl TrackingOptions {
    /// Whether the keys that a command reads must be remembered.
    #[inline]
    pub fn remembers_reads(&self, follows_client_caching: bool) -> bool {
        match self.mode {
            TrackingMode::Reads => true,
            TrackingMode::OptIn => follows_client_caching,
            TrackingMode::OptOut => !follows_client_caching,
            TrackingMode::Broadcast => false,
        }
    }
}
