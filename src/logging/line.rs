//! One event as a line in each `log-format`. Whatever text it holds, it stays one line.

use std::fmt::{self, Write};

use jiff::ZonedDateTime;
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level};

use crate::config::{LogFormat, TimestampFormat};

pub struct Line {
    pub time: ZonedDateTime,
    pub level: Level,
    is_replica: bool,
    message: String,
    fields: Vec<(&'static str, Value)>,
}

impl Line {
    pub fn of(event: &Event<'_>, is_replica: bool) -> Self {
        let (time, level) = (ZonedDateTime::now(), *event.metadata().level());
        let mut line = Self { time, level, is_replica, message: String::new(), fields: Vec::new() };
        event.record(&mut line);
        line
    }

    pub fn whole(&self, format: LogFormat, timestamps: TimestampFormat) -> String {
        let time = match timestamps {
            TimestampFormat::Legacy => self.time.strftime("%d %b %Y %T%.3f").to_string(),
            TimestampFormat::Iso8601 => self.time.strftime("%FT%T%.3f%:z").to_string(),
            TimestampFormat::Milliseconds => self.time.timestamp().as_millisecond().to_string(),
        };
        let (level, mark) = match self.level {
            Level::TRACE => ("debug", '.'),
            Level::DEBUG => ("verbose", '-'),
            Level::INFO => ("notice", '*'),
            Level::WARN | Level::ERROR => ("warning", '#'),
        };
        let (role, letter) = if self.is_replica { ("replica", 'S') } else { ("primary", 'M') };
        let pid = std::process::id();
        match format {
            LogFormat::Plain => format!("{time} {:>5} {}", self.level, self.body()),
            LogFormat::Legacy => format!("{pid}:{letter} {time} {mark} {}", self.body()),
            LogFormat::Logfmt => {
                let (message, fields) = (Value::from(&*self.message), self.fields_as_text());
                one_line(&format!(
                    "pid={pid} role={role} timestamp=\"{time}\" level={level} message={message}{fields}"
                ))
            }
            LogFormat::Json => {
                let usual = [
                    ("pid", pid.into()),
                    ("role", role.into()),
                    ("timestamp", time.into()),
                    ("level", level.into()),
                    ("message", self.message.clone().into()),
                ];
                let fields = usual.into_iter().chain(self.fields.iter().cloned());
                let object = Map::from_iter(fields.map(|(name, value)| (name.into(), value)));
                one_line(&Value::Object(object).to_string())
            }
        }
    }

    /// The message and the fields.
    pub fn body(&self) -> String {
        one_line(&(self.message.clone() + &self.fields_as_text()))
    }

    /// ` name=value` for each. A value that could pass for further fields is quoted.
    fn fields_as_text(&self) -> String {
        let is_word = |text: &str| {
            !text.is_empty() && text.bytes().all(|b| b.is_ascii_graphic() && !b"\"=\\".contains(&b))
        };
        let pair = |(name, value): &(&str, Value)| match value.as_str() {
            Some(text) if is_word(text) => format!(" {name}={text}"),
            _ => format!(" {name}={value}"),
        };
        self.fields.iter().map(pair).collect()
    }
}

impl Visit for Line {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match (field.name(), format!("{value:?}")) {
            ("message", text) => self.message = text,
            (name, text) => self.fields.push((name, text.into())),
        }
    }
}

/// Escapes, as JSON does, each character that could end a line or steer a terminal.
fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') {
            let _ = write!(line, "\\u{:04x}", u32::from(character));
        } else {
            line.push(character);
        }
    }
    line
}
