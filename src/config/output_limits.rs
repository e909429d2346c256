//! The value of `client-output-buffer-limit`.

use std::time::Instant;

use super::format::{Format, Int, Parsed, Size, words};
use crate::clock::Clock;

/// How much may wait to be sent to a client: at once, or for `soft_seconds`. 0 is no limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct OutputLimit {
    pub hard: usize,
    pub soft: usize,
    pub soft_seconds: u64,
}

impl OutputLimit {
    /// Whether `waiting` bytes are too many. `since` remembers when the soft limit was passed.
    pub fn is_passed(&self, waiting: usize, since: &mut Option<Instant>, clock: &Clock) -> bool {
        let over = |limit: usize| limit > 0 && waiting > limit;
        *since = over(self.soft).then(|| since.unwrap_or_else(|| clock.instant()));
        over(self.hard)
            || since.is_some_and(|since| clock.since(since).as_secs() > self.soft_seconds)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct OutputLimits {
    pub normal: OutputLimit,
    pub replica: OutputLimit,
    pub pubsub: OutputLimit,
}

/// `class hard soft seconds`, for each class that is to change.
pub struct ClassLimits;

impl Format<OutputLimits> for ClassLimits {
    const MANY_WORDS: bool = true;

    fn parse(&self, text: &[u8], current: &OutputLimits) -> Parsed<OutputLimits> {
        let mut limits = *current;
        let size = |text: &str| Size(0, i64::MAX).parse(text.as_bytes(), &0);
        for group in words(text)?.chunks(4) {
            let &[class, hard, soft, seconds] = group else {
                return Err("Wrong number of arguments in buffer limit configuration.".into());
            };
            let limit = match &class.to_ascii_lowercase()[..] {
                "normal" => &mut limits.normal,
                "replica" | "slave" => &mut limits.replica,
                "pubsub" => &mut limits.pubsub,
                _ => {
                    return Err(
                        "Invalid client class specified in buffer limit configuration.".into()
                    );
                }
            };
            let soft_seconds = Int(0, i32::MAX.into()).parse(seconds.as_bytes(), &0)?;
            *limit = OutputLimit { hard: size(hard)?, soft: size(soft)?, soft_seconds };
        }
        Ok(limits)
    }

    fn show(&self, value: &OutputLimits) -> Vec<u8> {
        [("normal", value.normal), ("slave", value.replica), ("pubsub", value.pubsub)]
            .map(|(class, at)| format!("{class} {} {} {}", at.hard, at.soft, at.soft_seconds))
            .join(" ")
            .into()
    }
}
