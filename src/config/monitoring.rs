//! The values of the settings for the server's own log and for latency tracking.

use tracing::level_filters::LevelFilter;

use super::format::{Format, OneOf, Parsed};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LogLevel(pub LevelFilter);

impl LogLevel {
    pub const WARNING: Self = Self(LevelFilter::WARN);
    pub const NOTICE: Self = Self(LevelFilter::INFO);
}

pub const LOG_LEVELS: OneOf<LogLevel> = OneOf(&[
    ("debug", LogLevel(LevelFilter::TRACE)),
    ("verbose", LogLevel(LevelFilter::DEBUG)),
    ("notice", LogLevel::NOTICE),
    ("warning", LogLevel::WARNING),
    ("nothing", LogLevel(LevelFilter::OFF)),
]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LogFormat {
    Plain,
    /// Redis's.
    Legacy,
    Logfmt,
    Json,
}

pub const LOG_FORMATS: OneOf<LogFormat> = OneOf(&[
    ("plain", LogFormat::Plain),
    ("legacy", LogFormat::Legacy),
    ("logfmt", LogFormat::Logfmt),
    ("json", LogFormat::Json),
]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TimestampFormat {
    /// Redis's.
    Legacy,
    Iso8601,
    Milliseconds,
}

pub const TIMESTAMP_FORMATS: OneOf<TimestampFormat> = OneOf(&[
    ("legacy", TimestampFormat::Legacy),
    ("iso8601", TimestampFormat::Iso8601),
    ("milliseconds", TimestampFormat::Milliseconds),
]);

pub const LOCAL0: u8 = 16;

/// With their numbers in the syslog protocol.
pub const SYSLOG_FACILITIES: OneOf<u8> = OneOf(&[
    ("user", 1),
    ("local0", LOCAL0),
    ("local1", 17),
    ("local2", 18),
    ("local3", 19),
    ("local4", 20),
    ("local5", 21),
    ("local6", 22),
    ("local7", 23),
]);

/// The program's name in syslog.
pub struct SyslogIdent;

impl Format<String> for SyslogIdent {
    fn parse(&self, text: &[u8], _: &String) -> Parsed<String> {
        let is_name = |name: &&str| name.len() <= 255 && !name.contains(char::is_control);
        let name = str::from_utf8(text).ok().filter(is_name).map(String::from);
        name.ok_or("argument must be a line of text of at most 255 bytes".into())
    }

    fn show(&self, value: &String) -> Vec<u8> {
        value.clone().into()
    }
}

pub struct Percentiles;

impl Percentiles {
    const MOST: usize = 100;
}

impl Format<Vec<f64>> for Percentiles {
    const MANY_WORDS: bool = true;

    fn parse(&self, text: &[u8], _: &Vec<f64>) -> Parsed<Vec<f64>> {
        let text = String::from_utf8_lossy(text);
        if text.split_ascii_whitespace().count() > Self::MOST {
            return Err(format!("argument must list at most {} percentiles", Self::MOST));
        }
        let percentile = |word: &str| match word.parse::<f64>() {
            // Redis shows six decimal places.
            Ok(number @ 0.0..=100.0) => Ok((number.abs() * 1e6).round() / 1e6),
            Ok(number) if !number.is_nan() => {
                Err("latency-tracking-info-percentiles parameters should sit between [0.0,100.0]")
            }
            _ => Err("Invalid latency-tracking-info-percentiles parameters"),
        };
        Ok(text.split_ascii_whitespace().map(percentile).collect::<Result<_, _>>()?)
    }

    fn show(&self, value: &Vec<f64>) -> Vec<u8> {
        Vec::from_iter(value.iter().map(f64::to_string)).join(" ").into()
    }
}
