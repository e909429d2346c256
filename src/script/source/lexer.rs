//! Splits source into the tokens of Lua 5.1, and notes where LuaJIT would read it differently.

use super::{Edit, SyntaxError};
use crate::script::numbers;

const KEYWORDS: [Symbol; 21] = {
    let words = [
        "and", "break", "do", "else", "elseif", "end", "false", "for", "function", "if", "in",
        "local", "nil", "not", "or", "repeat", "return", "then", "true", "until", "while",
    ];
    let mut symbols = [0; 21];
    let mut at = 0;
    while at < words.len() {
        symbols[at] = symbol(words[at].as_bytes());
        at += 1;
    }
    symbols
};

/// A keyword or a piece of punctuation, packed into a number.
pub type Symbol = u64;

pub const fn symbol(text: &[u8]) -> Symbol {
    let (mut packed, mut at) = (0, 0);
    while at < text.len() {
        packed = packed << 8 | text[at] as u64;
        at += 1;
    }
    packed
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Name,
    Number,
    Text,
    Symbol(Symbol),
    End,
}

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a [u8],
    pub start: usize,
    /// The line on which the token ends.
    pub line: u32,
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub fn error(&self, problem: &str) -> SyntaxError {
        match (self.kind, self.text) {
            (Kind::End, _) => SyntaxError::near(self.line, problem, b"<eof>"),
            (_, [byte]) if byte.is_ascii_control() => {
                SyntaxError::near(self.line, problem, format!("char({byte})").as_bytes())
            }
            _ => SyntaxError::near(self.line, problem, self.text),
        }
    }
}

pub struct Lexer<'a> {
    source: &'a [u8],
    at: usize,
    line: u32,
    pub edits: Vec<Edit>,
}

impl<'a> Lexer<'a> {
    pub fn new(source: &'a [u8]) -> Self {
        Self { source, at: 0, line: 1, edits: Vec::new() }
    }

    pub fn next(&mut self) -> Result<Token<'a>, SyntaxError> {
        self.skip_blanks()?;
        let start = self.at;
        let kind = match self.source[start..] {
            [] => Kind::End,
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => self.number()?,
            [b'a'..=b'z' | b'A'..=b'Z' | b'_', ..] => self.word(),
            [quote @ (b'"' | b'\''), ..] => self.quoted(quote)?,
            [b'[', b'[' | b'=', ..] => {
                if !self.long_bracket("string")? {
                    self.at += 1;
                    self.skip_while(|byte| byte == b'=');
                    return Err(self.error("invalid long string delimiter", start));
                }
                Kind::Text
            }
            [b'.', b'.', b'.', ..] => self.punctuation(3),
            [b'.', b'.', ..] | [b'=' | b'<' | b'>' | b'~', b'=', ..] => self.punctuation(2),
            [b'#', ..] => {
                // At the start of a line, LuaJIT would look for a line directive.
                if matches!(self.source[..start].last(), Some(b'\n' | b'\r')) {
                    self.edits.push(Edit::insert(start, b" "));
                }
                self.punctuation(1)
            }
            _ => self.punctuation(1),
        };
        Ok(Token { kind, text: &self.source[start..self.at], start, line: self.line })
    }

    fn peek(&self) -> Option<u8> {
        self.source.get(self.at).copied()
    }

    fn skip_while(&mut self, accept: impl Fn(u8) -> bool) {
        self.at += self.source[self.at..].iter().take_while(|&&byte| accept(byte)).count();
    }

    fn error(&self, problem: &str, start: usize) -> SyntaxError {
        SyntaxError::near(self.line, problem, &self.source[start..self.at])
    }

    fn unfinished(&self, what: &str) -> SyntaxError {
        SyntaxError::near(self.line, &format!("unfinished {what}"), b"<eof>")
    }

    fn line_break(&mut self) {
        let is_pair = matches!(self.source[self.at..], [b'\r', b'\n', ..] | [b'\n', b'\r', ..]);
        self.at += 1 + usize::from(is_pair);
        self.line = self.line.saturating_add(1);
    }

    fn skip_blanks(&mut self) -> Result<(), SyntaxError> {
        loop {
            match self.source[self.at..] {
                [b' ' | b'\t' | 0x0b | 0x0c, ..] => self.at += 1,
                [b'\n' | b'\r', ..] => self.line_break(),
                [b'-', b'-', ..] => {
                    self.at += 2;
                    if !self.long_bracket("comment")? {
                        self.skip_while(|byte| byte != b'\n' && byte != b'\r');
                    }
                }
                _ => return Ok(()),
            }
        }
    }

    fn punctuation(&mut self, len: usize) -> Kind {
        self.at += len;
        Kind::Symbol(symbol(&self.source[self.at - len..self.at]))
    }

    fn word(&mut self) -> Kind {
        let start = self.at;
        self.skip_while(is_word_byte);
        let word = &self.source[start..self.at];
        let is_keyword = word.len() <= size_of::<Symbol>() && KEYWORDS.contains(&symbol(word));
        if is_keyword { Kind::Symbol(symbol(word)) } else { Kind::Name }
    }

    fn number(&mut self) -> Result<Kind, SyntaxError> {
        let start = self.at;
        self.skip_while(|byte| byte.is_ascii_digit() || byte == b'.');
        if let [b'e' | b'E', b'+' | b'-', ..] = self.source[self.at..] {
            self.at += 2;
        }
        self.skip_while(is_word_byte);
        if numbers::parse(&self.source[start..self.at]).is_none() {
            return Err(self.error("malformed number", start));
        }
        // LuaJIT would take the dots of `0xA..x` as part of the number.
        if self.peek() == Some(b'.') {
            self.edits.push(Edit::insert(self.at, b" "));
        }
        Ok(Kind::Number)
    }

    fn quoted(&mut self, quote: u8) -> Result<Kind, SyntaxError> {
        let start = self.at;
        self.at += 1;
        loop {
            self.skip_while(|byte| byte != quote && !matches!(byte, b'\\' | b'\n' | b'\r'));
            match self.peek() {
                None => return Err(self.unfinished("string")),
                Some(b'\n' | b'\r') => return Err(self.error("unfinished string", start)),
                Some(b'\\') => self.escape(start)?,
                Some(_) => {
                    self.at += 1;
                    return Ok(Kind::Text);
                }
            }
        }
    }

    fn escape(&mut self, string_start: usize) -> Result<(), SyntaxError> {
        let backslash = self.at;
        self.at += 1;
        match self.source[self.at..] {
            [] => {}
            [b'\n' | b'\r', ..] => self.line_break(),
            [a @ b'0'..=b'9', b @ b'0'..=b'9', c @ b'0'..=b'9', ..] if [a, b, c] > *b"255" => {
                self.at = backslash;
                return Err(self.error("escape sequence too large", string_start));
            }
            [byte, ..] if byte.is_ascii_digit() || b"abfnrtv\\\"'".contains(&byte) => self.at += 1,
            // Lua 5.1 drops the backslash, where LuaJIT fails or knows `\x`, `\z` and `\u`.
            _ => self.edits.push(Edit { at: backslash, remove: 1, insert: b"" }),
        }
        Ok(())
    }

    /// Skips `[==[ ... ]==]`, if one starts here.
    fn long_bracket(&mut self, what: &str) -> Result<bool, SyntaxError> {
        let level_of = |bracket: u8, text: &[u8]| {
            let rest = text.strip_prefix(&[bracket])?;
            let level = rest.iter().take_while(|&&byte| byte == b'=').count();
            (rest.get(level) == Some(&bracket)).then_some(level)
        };
        let Some(level) = level_of(b'[', &self.source[self.at..]) else { return Ok(false) };
        self.at += level + 2;
        loop {
            self.skip_while(|byte| !matches!(byte, b']' | b'\n' | b'\r'));
            match self.peek() {
                None => return Err(self.unfinished(&format!("long {what}"))),
                Some(b']') if level_of(b']', &self.source[self.at..]) == Some(level) => {
                    self.at += level + 2;
                    return Ok(true);
                }
                Some(b']') => self.at += 1,
                Some(_) => self.line_break(),
            }
        }
    }
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}
