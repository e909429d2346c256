//! A script's source lines and breakpoints, as the debugger shows them.

use crate::resp::number::parse_int;

const MAX_BREAKPOINTS: usize = 64;

/// `current` is the line of the current step.
pub struct Listing<'a> {
    pub source: &'a [u8],
    pub breakpoints: &'a mut Vec<u32>,
    pub current: u32,
}

impl Listing<'_> {
    /// Each line with its number.
    fn lines(&self) -> impl Iterator<Item = (u32, &[u8])> {
        let mut source = self.source.strip_prefix("\u{feff}".as_bytes()).unwrap_or(self.source);
        while let [rest @ .., b'\r' | b'\n'] = source {
            source = rest;
        }
        (1..).zip(source.split(|&byte| byte == b'\n').filter(move |_| !source.is_empty()))
    }

    fn text_of(&self, number: u32) -> Option<&[u8]> {
        self.lines().nth(number.checked_sub(1)? as usize).map(|(_, text)| text)
    }

    fn format(&self, number: u32, text: &[u8]) -> Vec<u8> {
        let arrow = if number == self.current { "->" } else { "  " };
        let mark = if self.breakpoints.contains(&number) { '#' } else { ' ' };
        [format!("{arrow}{mark}{number:<3} ").as_bytes(), text].concat()
    }

    pub fn line(&self, number: u32) -> Vec<u8> {
        self.format(number, self.text_of(number).unwrap_or(b"<out of range source code line>"))
    }

    /// The lines that are at most `context` away from `middle`.
    pub fn around(&self, middle: i64, context: i64) -> Vec<Vec<u8>> {
        let is_near = |number: u32| (i64::from(number) - middle).abs() <= context;
        let near = self.lines().filter(|(number, _)| is_near(*number));
        near.map(|(number, text)| self.format(number, text)).collect()
    }

    pub fn list_breakpoints(&self) -> Vec<Vec<u8>> {
        if self.breakpoints.is_empty() {
            return vec![b"No breakpoints set. Use 'b <line>' to add one.".into()];
        }
        let heading = format!("{} breakpoints set:", self.breakpoints.len()).into();
        [heading].into_iter().chain(self.breakpoints.iter().map(|&line| self.line(line))).collect()
    }

    /// Takes one argument of `break`: a line to add, a negative line to remove, or 0 to remove all.
    pub fn change_breakpoints(&mut self, arg: &[u8]) -> Vec<Vec<u8>> {
        let Some(number) = parse_int(arg) else {
            return vec![[b"Invalid argument:'", arg, b"'"].concat()];
        };
        let line = u32::try_from(number.unsigned_abs()).unwrap_or(u32::MAX);
        let place = self.breakpoints.iter().position(|&known| known == line);
        let message = match (number, place) {
            (0, _) => {
                self.breakpoints.clear();
                "All breakpoints removed."
            }
            (..0, Some(at)) => {
                self.breakpoints.remove(at);
                "Breakpoint removed."
            }
            (..0, None) => "No breakpoint in the specified line.",
            _ if self.breakpoints.len() == MAX_BREAKPOINTS => "Too many breakpoints set.",
            (_, None) if self.text_of(line).is_some() => {
                self.breakpoints.push(line);
                return self.around(number, 1);
            }
            _ => "Wrong line number.",
        };
        vec![message.into()]
    }
}
