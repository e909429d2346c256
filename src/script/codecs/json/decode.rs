//! `cjson.decode`, which accepts what Redis's does and fails with the same messages.

use super::{Setting, Settings, expect_one_argument};
use crate::script::lua::{ListBuilder, MapBuilder, Stack};
use crate::script::numbers;

/// This many items wait on the stack, so that a short array is made at its final size.
const BUFFERED_ITEMS: usize = 64;

/// A token. Reading a string, a number, a boolean or a null pushes its value.
#[derive(Clone, Copy, PartialEq)]
enum Token {
    Text,
    Number,
    Boolean,
    Null,
    Punctuation(u8),
    End,
    Invalid(Fault),
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Token,
    Number,
    Escape,
    Unicode,
    OpenString,
}

impl Token {
    fn name(self) -> &'static str {
        match self {
            Self::Text => "T_STRING",
            Self::Number => "T_NUMBER",
            Self::Boolean => "T_BOOLEAN",
            Self::Null => "T_NULL",
            Self::Punctuation(b'{') => "T_OBJ_BEGIN",
            Self::Punctuation(b'}') => "T_OBJ_END",
            Self::Punctuation(b'[') => "T_ARR_BEGIN",
            Self::Punctuation(b']') => "T_ARR_END",
            Self::Punctuation(b':') => "T_COLON",
            Self::Punctuation(_) => "T_COMMA",
            Self::End => "T_END",
            Self::Invalid(Fault::Token) => "invalid token",
            Self::Invalid(Fault::Number) => "invalid number",
            Self::Invalid(Fault::Escape) => "invalid escape code",
            Self::Invalid(Fault::Unicode) => "invalid unicode escape code",
            Self::Invalid(Fault::OpenString) => "unexpected end of string",
        }
    }
}

pub fn decode(stack: &mut Stack<'_>) -> usize {
    expect_one_argument(stack);
    let text = stack.check_text(0);
    if let [0, _, ..] | [_, 0, ..] = text {
        stack.fail("JSON parser does not support UTF-16 or UTF-32");
    }
    let settings = Settings::load(stack);
    let mut decoder =
        Decoder { stack, settings, text: numbers::until_nul(text), at: 0, token_at: 0 };
    let first = decoder.next();
    decoder.value(first, 0);
    decoder.expect(Token::End, "the end");
    1
}

struct Decoder<'s, 'a> {
    stack: &'s mut Stack<'a>,
    settings: Settings,
    text: &'a [u8],
    at: usize,
    /// The start of the latest token, or the position of the error in it.
    token_at: usize,
}

/// Values.
impl Decoder<'_, '_> {
    #[cold]
    fn refuse(&self, expected: &str, found: Token) -> ! {
        let (found, at) = (found.name(), self.token_at + 1);
        self.stack.fail(format_args!("Expected {expected} but found {found} at character {at}"))
    }

    #[inline]
    fn expect(&mut self, wanted: Token, name: &str) {
        let token = self.next();
        if token != wanted {
            self.refuse(name, token);
        }
    }

    /// Leaves on the stack the value that starts with `token`.
    #[inline]
    fn value(&mut self, token: Token, depth: usize) {
        match token {
            Token::Text | Token::Number | Token::Boolean | Token::Null => {}
            Token::Punctuation(b'{') => self.object(depth + 1),
            Token::Punctuation(b'[') => self.array(depth + 1),
            _ => self.refuse("value", token),
        }
    }

    fn object(&mut self, depth: usize) {
        let mut map = MapBuilder::default();
        self.members(depth, b'}', "comma or object end", |decoder, token| {
            if token != Token::Text {
                decoder.refuse("object key string", token);
            }
            decoder.expect(Token::Punctuation(b':'), "colon");
            let token = decoder.next();
            decoder.value(token, depth);
            map.add(decoder.stack);
        });
        map.finish(self.stack);
    }

    fn array(&mut self, depth: usize) {
        let (first, mut list) = (self.stack.len(), None::<ListBuilder>);
        self.members(depth, b']', "comma or array end", |decoder, token| {
            decoder.value(token, depth);
            if let Some(list) = &mut list {
                list.add(decoder.stack);
            } else if decoder.stack.len() - first == BUFFERED_ITEMS {
                list = Some(ListBuilder::from_top(decoder.stack, BUFFERED_ITEMS));
            }
        });
        if list.is_none() {
            ListBuilder::from_top(self.stack, self.stack.len() - first);
        }
        if self.settings.get(Setting::MarkArrays) == 1 {
            self.stack.push_held(&self.stack.context.names().json_array_metatable);
            self.stack.set_metatable(first);
        }
    }

    /// Calls `read` with the first token of each member of an object or an array.
    #[inline(always)]
    fn members(
        &mut self,
        depth: usize,
        closer: u8,
        expected: &str,
        mut read: impl FnMut(&mut Self, Token),
    ) {
        if depth > self.settings.get(Setting::DecodeDepth) || self.stack.context.is_too_deep() {
            let at = self.at;
            self.stack.fail(format_args!(
                "Found too many nested data structures ({depth}) at character {at}"
            ));
        }
        let mut token = self.next();
        if token == Token::Punctuation(closer) {
            return;
        }
        loop {
            self.stack.checkpoint();
            read(self, token);
            match self.next() {
                Token::Punctuation(b',') => token = self.next(),
                Token::Punctuation(byte) if byte == closer => return,
                other => self.refuse(expected, other),
            }
        }
    }
}

/// Tokens.
impl Decoder<'_, '_> {
    #[inline(always)]
    fn next(&mut self) -> Token {
        loop {
            self.token_at = self.at;
            match self.text.get(self.at) {
                None => return Token::End,
                Some(b' ' | b'\t' | b'\n' | b'\r') => self.at += 1,
                Some(&byte @ (b'{' | b'}' | b'[' | b']' | b':' | b',')) => {
                    self.at += 1;
                    return Token::Punctuation(byte);
                }
                Some(b'"') => return self.string(),
                Some(_) => return self.word(),
            }
        }
    }

    fn word(&mut self) -> Token {
        let rest = &self.text[self.at..];
        let is_lenient = self.settings.get(Setting::DecodeInvalid) == 1;
        let (token, used) = match rest {
            [b't', b'r', b'u', b'e', ..] | [b'f', b'a', b'l', b's', b'e', ..] => {
                self.stack.push_bool(rest[0] == b't');
                (Token::Boolean, if rest[0] == b't' { 4 } else { 5 })
            }
            [b'n', b'u', b'l', b'l', ..] => {
                self.stack.push_null();
                (Token::Null, 4)
            }
            [b'-' | b'0'..=b'9', ..] if !is_lenient && is_nonstandard_number(rest) => {
                return Token::Invalid(Fault::Number);
            }
            [b'-' | b'0'..=b'9', ..] => return self.number(Fault::Number),
            [b'+', ..] if is_lenient => return self.number(Fault::Number),
            [b'i' | b'I' | b'n' | b'N', ..] if is_lenient => return self.number(Fault::Token),
            _ => return Token::Invalid(Fault::Token),
        };
        self.at += used;
        token
    }

    #[inline]
    fn number(&mut self, fault: Fault) -> Token {
        let Some((number, used)) = numbers::parse_prefix(&self.text[self.at..]) else {
            return Token::Invalid(fault);
        };
        self.stack.push_number(number);
        self.at += used;
        Token::Number
    }

    fn string(&mut self) -> Token {
        let start = self.at + 1;
        let end = start + plain_len(&self.text[start..]);
        if self.text.get(end) != Some(&b'"') {
            return self.escaped_string(start);
        }
        self.stack.push_text(&self.text[start..end]);
        self.at = end + 1;
        Token::Text
    }

    fn escaped_string(&mut self, mut at: usize) -> Token {
        let mut out = self.stack.context.take_buffer();
        let fault = loop {
            let plain = plain_len(&self.text[at..]);
            out.extend_from_slice(&self.text[at..at + plain]);
            at += plain;
            let byte = match self.text[at..] {
                [] => break Fault::OpenString,
                [b'"', ..] => {
                    self.at = at + 1;
                    self.stack.push_buffer(out);
                    return Token::Text;
                }
                [_, b'u', ..] => {
                    let Some((character, used)) = unicode_escape(&self.text[at..]) else {
                        break Fault::Unicode;
                    };
                    out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                    at += used;
                    continue;
                }
                [_, byte @ (b'"' | b'\\' | b'/'), ..] => byte,
                [_, b'b', ..] => 8,
                [_, b't', ..] => b'\t',
                [_, b'n', ..] => b'\n',
                [_, b'f', ..] => 12,
                [_, b'r', ..] => b'\r',
                _ => break Fault::Escape,
            };
            out.push(byte);
            at += 2;
        };
        self.token_at = at;
        Token::Invalid(fault)
    }
}

/// The length of the text before the next quote or backslash.
#[inline(always)]
fn plain_len(text: &[u8]) -> usize {
    memchr::memchr2(b'"', b'\\', text).unwrap_or(text.len())
}

/// Reads `\uXXXX`, or two of them for a surrogate pair.
fn unicode_escape(text: &[u8]) -> Option<(char, usize)> {
    const LEN: usize = 6;
    let units = text.chunks_exact(LEN).take(2).map_while(|escape| {
        let mut digits = escape.strip_prefix(b"\\u")?.iter();
        digits.try_fold(0, |sum, &digit| Some(sum << 4 | char::from(digit).to_digit(16)? as u16))
    });
    let character = char::decode_utf16(units).next()?.ok()?;
    Some((character, LEN * character.len_utf16()))
}

/// Hexadecimal, a leading zero, infinity or NaN.
fn is_nonstandard_number(text: &[u8]) -> bool {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    matches!(unsigned, [b'0', b'x' | b'X' | b'0'..=b'9', ..] | [b'i' | b'I' | b'n' | b'N', ..])
}
