//! How much a connection may hold for a client that is not reading its replies.
//!
//! Such a client is held back: first its requests wait, and then no more are read. That suits a
//! slow reader. But many clients send a whole pipeline before they read, and would wait for ever.
//! So each time that a client can neither send nor receive for a moment, it is allowed more.

use std::time::Duration;

const BYTES_BEFORE_AUTH: usize = 64 * 1024;
const USUAL_OUTPUT_BYTES: usize = 8 << 20;
const USUAL_INPUT_BYTES: usize = 128 << 20;
const SHORT_STALL: Duration = Duration::from_millis(100);
/// A client that stalls this long, with its buffers already at the largest allowance, is closed.
const LONGEST_STALL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Default)]
pub enum Allowance {
    BeforeAuth,
    #[default]
    Usual,
    /// Unprocessed requests may be buffered up to this size.
    MoreInput(usize),
    /// Unprocessed requests and unsent replies may each be buffered up to this size.
    MoreOfBoth(usize),
}

impl Allowance {
    /// With this much output waiting, no more requests are run.
    #[inline]
    pub fn output_bytes(self) -> usize {
        match self {
            Self::BeforeAuth => BYTES_BEFORE_AUTH,
            Self::Usual | Self::MoreInput(_) => USUAL_OUTPUT_BYTES,
            Self::MoreOfBoth(limit) => limit,
        }
    }

    /// With this much input waiting, no more is read.
    #[inline]
    pub fn input_bytes(self) -> usize {
        match self {
            Self::BeforeAuth => BYTES_BEFORE_AUTH,
            Self::Usual => USUAL_INPUT_BYTES,
            Self::MoreInput(limit) | Self::MoreOfBoth(limit) => limit,
        }
    }

    /// How long a stall may last before [`Self::raised`] is asked.
    pub fn patience(self) -> Duration {
        match self {
            Self::Usual | Self::MoreInput(_) => SHORT_STALL,
            Self::BeforeAuth | Self::MoreOfBoth(_) => LONGEST_STALL,
        }
    }

    /// `limit` is `client-query-buffer-limit`. `None` means that the client must be closed.
    pub fn raised(self, limit: usize) -> Option<Self> {
        let limit = limit.max(USUAL_INPUT_BYTES);
        match self {
            Self::Usual => Some(Self::MoreInput(limit)),
            Self::MoreInput(_) => Some(Self::MoreOfBoth(limit)),
            Self::BeforeAuth | Self::MoreOfBoth(_) => None,
        }
    }
}
