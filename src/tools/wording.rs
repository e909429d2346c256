//! Formats numbers, times and other people's text for reports.

use std::time::Duration;

use indicatif::HumanCount;

use crate::resp::Frame;

/// Text from a scenario or a server, made safe for one line of a terminal and cut if it is long.
pub fn printable(text: impl AsRef<[u8]>) -> String {
    printable_up_to(text.as_ref(), 400)
}

pub fn printable_up_to(text: &[u8], max_chars: usize) -> String {
    let text = String::from_utf8_lossy(text);
    let mut shown = String::new();
    for (count, letter) in text.chars().enumerate() {
        match letter {
            _ if count == max_chars => return shown + "...",
            letter if letter.is_control() => shown.extend(letter.escape_default()),
            letter => shown.push(letter),
        }
    }
    shown
}

/// Such as "1 key" or "1,000 keys".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Whole from 10 up, and with one decimal below that.
pub fn amount(value: f64) -> String {
    match value {
        0.0 => "0".to_owned(),
        ..0.095 => format!("{:.2}", value.max(0.01)),
        ..9.95 => format!("{value:.1}"),
        _ => HumanCount(value.round() as u64).to_string(),
    }
}

pub fn time(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds @ ..0.000_999_5 => format!("{:.0} µs", seconds * 1e6),
        seconds @ ..0.009_995 => format!("{:.2} ms", seconds * 1e3),
        seconds @ ..0.999_5 => format!("{:.0} ms", seconds * 1e3),
        seconds => format!("{seconds:.2} s"),
    }
}

/// Never rounds up to 100%.
pub fn percent(part: u64, whole: u64) -> String {
    match part as f64 * 100.0 / whole.max(1) as f64 {
        share @ 99.0..100.0 => format!("{:.1}%", share.min(99.9)),
        share => format!("{}%", amount(share)),
    }
}

/// A reply on one line, such as `[1, "a", nil]`.
pub fn reply_text(reply: &Frame) -> String {
    match reply {
        Frame::Int(number) => number.to_string(),
        Frame::Array(items) => {
            format!("[{}]", Vec::from_iter(items.iter().map(reply_text)).join(", "))
        }
        Frame::Error(text) | Frame::Status(text) | Frame::Bulk(text) => {
            format!("\"{}\"", printable(text))
        }
        _ => "nil".to_owned(),
    }
}
