//! `oom-score-adj`: how readily Linux ends this process when the machine runs out of memory.

use std::{fs, io};

use crate::config::{Config, OomScoreAdj};

const PATH: &str = "/proc/self/oom_score_adj";

#[derive(Default)]
pub struct OomScore {
    /// The score from before the first change.
    original: Option<i32>,
    /// What the settings last asked for.
    asked: Option<(OomScoreAdj, i32)>,
}

impl OomScore {
    /// As in Redis, a server that may not change its score goes on running.
    pub fn configure(&mut self, config: &Config) {
        let [of_primary, of_replica, _] = config.oom_score_adj_values;
        let value = if config.replicaof.is_some() { of_replica } else { of_primary };
        let asked = Some((config.oom_score_adj, value)).filter(|it| it.0 != OomScoreAdj::No);
        if std::mem::replace(&mut self.asked, asked) != asked
            && let Err(error) = self.write(config.oom_score_adj, value)
        {
            tracing::warn!("Cannot set the OOM score in {PATH}: {error}");
        }
    }

    fn write(&mut self, how: OomScoreAdj, value: i32) -> io::Result<()> {
        let original = match self.original {
            Some(original) => original,
            None => fs::read_to_string(PATH)?.trim().parse().map_err(io::Error::other)?,
        };
        self.original = Some(original);
        let score = match how {
            OomScoreAdj::No => original,
            OomScoreAdj::Relative => original + value,
            OomScoreAdj::Absolute => value,
        };
        fs::write(PATH, score.clamp(-1000, 1000).to_string())
    }
}
