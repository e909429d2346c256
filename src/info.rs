//! The text of INFO's reply, to which each part of the server adds its own fields.

use std::fmt::{Display, Write};

#[derive(Default)]
pub struct Info {
    text: String,
    /// Whether the reader may not read every key, so that no field may quote a key or a value.
    pub hides_data: bool,
}

impl Info {
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Each field's name and value.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.text.lines().filter_map(|line| line.split_once(':'))
    }

    pub fn start_section(&mut self, title: &str) {
        let gap = if self.text.is_empty() { "" } else { "\r\n" };
        self.text.extend([gap, "# ", title, "\r\n"]);
    }

    pub fn field(&mut self, name: impl Display, value: impl Display) {
        let start = self.text.len();
        let _ = write!(self.text, "{name}:{value}");
        if memchr::memchr2(b'\r', b'\n', &self.text.as_bytes()[start..]).is_some() {
            let line = self.text.split_off(start).replace(['\r', '\n'], " ");
            self.text.push_str(&line);
        }
        self.text.push_str("\r\n");
    }

    pub fn decimal(&mut self, name: impl Display, value: f64) {
        self.field(name, format_args!("{value:.2}"));
    }

    /// A number of bytes, and the same as `name_human`.
    pub fn size(&mut self, name: &str, bytes: usize) {
        self.field(name, bytes);
        self.field(format_args!("{name}_human"), human_size(bytes));
    }
}

pub fn human_size(bytes: usize) -> String {
    match bytes.max(1).ilog2() as usize / 10 {
        0 => format!("{bytes}B"),
        power => {
            let unit = char::from(b"KMGTPE"[power - 1]);
            format!("{:.2}{unit}", bytes as f64 / 1024f64.powi(power as i32))
        }
    }
}
