//! The values of the settings about the server as a process: how it starts, stops and is scheduled.

use super::format::{Format, OneOf, Parsed, words};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Supervised {
    No,
    Upstart,
    Systemd,
    Auto,
}

pub(super) const SUPERVISED: OneOf<Supervised> = OneOf(&[
    ("upstart", Supervised::Upstart),
    ("systemd", Supervised::Systemd),
    ("auto", Supervised::Auto),
    ("no", Supervised::No),
]);

/// Which clients may use DEBUG.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DebugAccess {
    No,
    Yes,
    Local,
}

pub(super) const DEBUG_ACCESS: OneOf<DebugAccess> =
    OneOf(&[("no", DebugAccess::No), ("yes", DebugAccess::Yes), ("local", DebugAccess::Local)]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OomScoreAdj {
    No,
    /// To the score that the process started with.
    Relative,
    Absolute,
}

pub(super) const OOM_SCORE_ADJ: OneOf<OomScoreAdj> = OneOf(&[
    ("no", OomScoreAdj::No),
    ("yes", OomScoreAdj::Relative),
    ("relative", OomScoreAdj::Relative),
    ("absolute", OomScoreAdj::Absolute),
]);

pub struct OomScores;

impl Format<[i32; 3]> for OomScores {
    const MANY_WORDS: bool = true;

    fn parse(&self, text: &[u8], _: &[i32; 3]) -> Parsed<[i32; 3]> {
        let score = |word: &str| word.parse().ok().filter(|score| (-2000..=2000).contains(score));
        let scores: Option<Vec<_>> = words(text)?.into_iter().map(score).collect();
        scores
            .ok_or("Invalid oom-score-adj-values, elements must be between -2000 and 2000.")?
            .try_into()
            .map_err(|_| "wrong number of arguments".into())
    }

    fn show(&self, value: &[i32; 3]) -> Vec<u8> {
        value.map(|score| score.to_string()).join(" ").into()
    }
}

bitflags::bitflags! {
    /// The options of SHUTDOWN that a signal stands for.
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub struct ShutdownOptions: u8 {
        const SAVE = 1 << 0;
        const NOSAVE = 1 << 1;
        const NOW = 1 << 2;
        const FORCE = 1 << 3;
        /// This and the next are Valkey's, and matter only in a cluster.
        const SAFE = 1 << 4;
        const FAILOVER = 1 << 5;
    }
}

pub struct ShutdownWords;

impl Format<ShutdownOptions> for ShutdownWords {
    const MANY_WORDS: bool = true;

    fn parse(&self, text: &[u8], _: &ShutdownOptions) -> Parsed<ShutdownOptions> {
        let option = |word: &str| match &word.to_ascii_uppercase()[..] {
            "DEFAULT" => Some(ShutdownOptions::empty()),
            name => ShutdownOptions::from_name(name),
        };
        let options: Option<ShutdownOptions> = words(text)?.into_iter().map(option).collect();
        let options = options
            .ok_or("argument(s) must be one of the following: default, save, nosave, now, force")?;
        if options.contains(ShutdownOptions::SAVE | ShutdownOptions::NOSAVE) {
            return Err("shutdown options SAVE and NOSAVE can't be used simultaneously".into());
        }
        Ok(options)
    }

    fn show(&self, value: &ShutdownOptions) -> Vec<u8> {
        let names = Vec::from_iter(value.iter_names().map(|(name, _)| name.to_ascii_lowercase()));
        if names.is_empty() { "default".into() } else { names.join(" ").into() }
    }
}

/// No CPUs means no restriction.
#[derive(Clone, Debug, Default)]
pub struct CpuList {
    pub cpus: Vec<usize>,
    text: String,
}

/// As `taskset` writes them: `0,4-7`, or `0-7:2` for every second one.
pub struct CpuRanges;

impl Format<CpuList> for CpuRanges {
    fn parse(&self, text: &[u8], _: &CpuList) -> Parsed<CpuList> {
        const INVALID: &str = "argument must list CPUs below 1024, such as 0,4-7 or 0-7:2";
        let number = |text: &str| text.trim().parse().ok().filter(|&number: &usize| number < 1024);
        let range = |text: &str| {
            let (range, step) = text.split_once(':').unwrap_or((text, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last, step) = (number(first)?, number(last)?, number(step)?);
            (first <= last && step > 0).then(|| (first..=last).step_by(step))
        };
        let text = str::from_utf8(text).ok().filter(|text| text.len() <= 8192).ok_or(INVALID)?;
        let ranges: Option<Vec<_>> = text.split_terminator(',').map(range).collect();
        let cpus = ranges.ok_or(INVALID)?.into_iter().flatten().collect();
        Ok(CpuList { cpus, text: text.into() })
    }

    fn show(&self, value: &CpuList) -> Vec<u8> {
        value.text.clone().into()
    }
}
