//! Lua values and replies as one line of text. Each renderer stops soon after `out` has passed `limit`.

use std::slice::Iter;

use crate::resp::number::format_double;
use crate::resp::{Reply, Token, words};
use crate::script::lua::{Slot, Stack, Value};
use crate::script::numbers;

/// The longest line that the debugger shows, whatever `maxlen` is.
pub const MAX_LINE_BYTES: usize = 1_000_000;
const MAX_DEPTH: usize = 10;

fn quote(text: &[u8], limit: usize, out: &mut Vec<u8>) {
    let room = limit.saturating_sub(out.len());
    out.extend_from_slice(words::quote(&text[..text.len().min(room)]).as_bytes());
}

/// In the notation of Redis's debugger.
pub fn render_value(stack: &Stack<'_>, value: Slot<'_>, limit: usize, out: &mut Vec<u8>) {
    ValueWriter { stack, limit, out }.value(value, 0);
}

struct ValueWriter<'a> {
    stack: &'a Stack<'a>,
    limit: usize,
    out: &'a mut Vec<u8>,
}

impl ValueWriter<'_> {
    fn text(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
    }

    fn value(&mut self, value: Slot<'_>, depth: usize) {
        match value.value() {
            _ if depth == MAX_DEPTH => self.text("<max recursion level reached! Nested table?>"),
            Value::Nil => self.text("nil"),
            Value::Bool(value) => self.text(&value.to_string()),
            Value::Number(number) => numbers::write_general(self.out, number, 6),
            Value::Text(text) => quote(text, self.limit, self.out),
            Value::Null => self.text("\"light-userdata@(nil)\""),
            Value::Function | Value::Thread => {
                self.text(&format!("\"{}@{:#x}\"", value.type_name(), value.identity()));
            }
            Value::Table(table) => {
                let table = self.stack.behind_view(table);
                let mut keys = table.entries().zip(1u32..);
                let is_list = keys.all(|((key, _), at)| key.as_number() == Some(at.into()));
                self.text("{");
                for (at, (key, value)) in table.entries().enumerate() {
                    if self.out.len() > self.limit || self.stack.context.must_stop() {
                        return;
                    }
                    self.text(if at == 0 { "" } else { "; " });
                    if !is_list {
                        self.text("[");
                        self.value(key, depth + 1);
                        self.text("]=");
                    }
                    self.value(value, depth + 1);
                }
                self.text("}");
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum ReplyStyle {
    /// `["+OK",NULL]`, as in Redis's debugger.
    Debugger,
    /// `[OK, nil]`.
    Plain,
}

/// `reply` holds tokens.
pub fn render_reply(reply: &Reply, style: ReplyStyle, limit: usize, out: &mut Vec<u8>) {
    ReplyWriter { reply, tokens: reply.tokens().iter(), style, limit, out }.next();
}

struct ReplyWriter<'a> {
    reply: &'a Reply,
    tokens: Iter<'a, Token>,
    style: ReplyStyle,
    limit: usize,
    out: &'a mut Vec<u8>,
}

impl ReplyWriter<'_> {
    fn text(&mut self, parts: &[&[u8]]) {
        self.out.extend(parts.iter().copied().flatten().take(self.limit));
    }

    fn next(&mut self) {
        let (reply, is_plain) = (self.reply, self.style == ReplyStyle::Plain);
        match *self.tokens.next().unwrap_or(&Token::Null) {
            Token::Int(number) => self.text(&[number.to_string().as_bytes()]),
            Token::Status(span) if is_plain => self.text(&[reply.text(span)]),
            Token::Error(span) if is_plain => self.text(&[b"(error) ", reply.text(span)]),
            Token::Status(span) => quote(&[b"+", reply.text(span)].concat(), self.limit, self.out),
            Token::Error(span) => quote(&[b"-", reply.text(span)].concat(), self.limit, self.out),
            Token::Bulk(span) | Token::BigNumber(span) | Token::Verbatim(span) => {
                quote(reply.text(span), self.limit, self.out);
            }
            Token::Null if is_plain => self.text(&[b"nil"]),
            Token::Null => self.text(&[if reply.is_resp3() { b"(null)" } else { b"NULL" }]),
            Token::Double(number) => self.text(&[b"(double) ", &format_double(number)]),
            Token::Bool(value) => self.text(&[b"#", value.to_string().as_bytes()]),
            Token::Array(len) => self.items(len, b"[", b"]", false),
            Token::Set(len) => self.items(len, b"~(", b")", false),
            Token::Map(len) => self.items(len, b"{", b"}", true),
        }
    }

    fn items(&mut self, len: usize, opening: &[u8], closing: &[u8], are_pairs: bool) {
        let comma: &[u8] = if self.style == ReplyStyle::Plain { b", " } else { b"," };
        self.text(&[opening]);
        for at in 0..len {
            if self.out.len() > self.limit {
                return;
            }
            self.text(&[if at == 0 { b"" } else { comma }]);
            self.next();
            if are_pairs {
                self.text(&[b" => "]);
                self.next();
            }
        }
        self.text(&[closing]);
    }
}

/// Writes the tokens of `from` to a reply of either kind.
pub fn copy_reply(from: &Reply, to: &mut Reply) {
    for &token in from.tokens() {
        match token {
            Token::Int(number) => to.int(number),
            Token::Bulk(span) => to.bulk(from.text(span)),
            Token::Status(span) => to.status(from.text(span)),
            Token::Error(span) => to.error(from.text(span)),
            Token::Null => to.null(),
            Token::Array(len) => to.array(len),
            Token::Map(len) => to.map(len),
            Token::Set(len) => to.set(len),
            Token::Double(number) => to.double(number),
            Token::Bool(value) => to.boolean(value),
            Token::BigNumber(span) => to.big_number(from.text(span)),
            Token::Verbatim(span) => match from.text(span).split_first_chunk() {
                Some((format, [_, text @ ..])) => to.verbatim(format, text),
                _ => to.null(),
            },
        }
    }
}
