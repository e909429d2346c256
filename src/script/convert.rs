//! Replies as Lua values, and Lua values as replies.

use super::lua::{Handle, ListBuilder, MapBuilder, Slot, Stack, Table, Value};
use super::numbers::{self, until_nul};
use crate::resp::{Protocol, Reply, Token};

/// The deepest nesting of a returned table. Redis runs out of stack a little before this.
const MAX_DEPTH: usize = 2_700;

/// The strings of a list this short stay in the processor's cache.
const STAYS_CACHED: usize = 2048;
/// Those of a longer one are loaded so many items before their use.
const AHEAD: usize = 32;

const TOO_DEEP: &str = "ERR reached lua stack limit: the returned table is nested too deeply";
const HOLDS_ITSELF: &str = "ERR reached lua stack limit: the returned table holds itself";
const TOO_LARGE: &str = "ERR the reply is too large";

/// Pushes the reply of one command as a Lua value.
#[inline(always)]
pub fn push_reply(stack: &mut Stack<'_>, reply: &Reply) {
    push_next(stack, reply, &mut reply.tokens().iter());
}

#[inline(always)]
fn push_next(stack: &mut Stack<'_>, reply: &Reply, tokens: &mut std::slice::Iter<'_, Token>) {
    match tokens.next() {
        Some(&Token::Bulk(span)) => stack.push_text(reply.text(span)),
        Some(&Token::Int(value)) => stack.push_number(value as f64),
        Some(&Token::Null) if !reply.is_resp3() => stack.push_bool(false),
        Some(&token) => push_compound(stack, token, reply, tokens),
        None => stack.push(Slot::NIL),
    }
}

fn push_compound(
    stack: &mut Stack<'_>,
    token: Token,
    reply: &Reply,
    tokens: &mut std::slice::Iter<'_, Token>,
) {
    let names = stack.context.names();
    match token {
        Token::Array(len) => {
            let mut list = ListBuilder::new(stack, len);
            for at in 0..len {
                if len > STAYS_CACHED && at % AHEAD == 0 {
                    prefetch_texts(stack, reply, tokens.as_slice());
                }
                push_next(stack, reply, tokens);
                list.add(stack);
            }
        }
        Token::Status(span) => {
            push_wrapped(stack, &names.ok, |stack| stack.push_text(reply.text(span)))
        }
        Token::Error(span) => push_error(stack, reply.text(span)),
        Token::Map(len) | Token::Set(len) => {
            let is_map = matches!(token, Token::Map(_));
            push_wrapped(stack, if is_map { &names.map } else { &names.set }, |stack| {
                let mut map = MapBuilder::default();
                for _ in 0..len {
                    push_next(stack, reply, tokens);
                    if is_map {
                        push_next(stack, reply, tokens)
                    } else {
                        stack.push_bool(true)
                    }
                    map.add(stack);
                }
                map.finish(stack);
            });
        }
        Token::Double(value) => {
            push_wrapped(stack, &names.double, |stack| stack.push_number(value))
        }
        Token::BigNumber(span) => {
            push_wrapped(stack, &names.big_number, |stack| stack.push_text(reply.text(span)));
        }
        Token::Verbatim(span) => push_wrapped(stack, &names.verbatim_string, |stack| {
            let text = reply.text(span);
            stack.push_table(0, 2);
            stack.define_text("string", text.get(4..).unwrap_or_default());
            stack.define_text("format", text.get(..3).unwrap_or_default());
        }),
        Token::Bool(value) => stack.push_bool(value),
        Token::Null | Token::Bulk(_) | Token::Int(_) => stack.push(Slot::NIL),
    }
}

/// Overlaps the cache misses of making the next strings.
fn prefetch_texts(stack: &Stack<'_>, reply: &Reply, tokens: &[Token]) {
    for token in tokens.iter().take(AHEAD) {
        if let &Token::Bulk(span) = token {
            stack.prefetch_text(reply.text(span));
        }
    }
}

/// Pushes `{[name] = value}`.
#[inline]
pub fn push_wrapped(stack: &mut Stack<'_>, name: &Handle, push_value: impl FnOnce(&mut Stack<'_>)) {
    let table = stack.push_table(0, 1);
    stack.push_held(name);
    push_value(stack);
    stack.set_pair(table);
}

/// Pushes `{err = text}`.
pub fn push_error(stack: &mut Stack<'_>, text: &[u8]) {
    push_wrapped(stack, &stack.context.names().err, |stack| stack.push_text(text));
}

/// The error reply for a value that was raised.
#[cold]
pub fn error_text(stack: &Stack<'_>, raised: Slot<'_>) -> Vec<u8> {
    let as_text = |value| numbers::text_of(value).map(|text| until_nul(&text).to_vec());
    match raised.value() {
        Value::Table(table) => as_text(table.field(stack.held(&stack.context.names().err)))
            .unwrap_or_else(|| b"ERR unknown error".to_vec()),
        Value::Bool(value) => format!("ERR {value}").into(),
        _ => [b"ERR ", &as_text(raised).unwrap_or_else(|| raised.type_name().into())[..]].concat(),
    }
}

/// Whether the value on top of the stack is an error that `redis.call` or `redis.pcall` made.
#[cold]
pub fn is_error_of_a_call(stack: &Stack<'_>) -> bool {
    let mark = stack.held(&stack.context.names().error_of_a_call);
    stack.top().as_table().is_some_and(|table| table.field(mark).is_truthy())
}

/// Writes the value on top of the stack. After an error or a stop, what was written is unusable.
#[inline]
pub fn write_result(stack: &Stack<'_>, reply: &mut Reply) -> Result<(), &'static str> {
    let mut writer = Writer { stack, reply };
    writer.value(stack.top(), Path { depth: 0, ancestor: None })?;
    writer.check()
}

struct Writer<'a> {
    stack: &'a Stack<'a>,
    reply: &'a mut Reply,
}

/// Where a value is among nested tables.
#[derive(Clone, Copy)]
struct Path<'a> {
    depth: usize,
    /// The enclosing table at the last depth that was a power of two. Meeting it again means that
    /// the tables form a cycle (Brent's algorithm).
    ancestor: Option<Table<'a>>,
}

impl<'a> Writer<'a> {
    #[inline]
    fn check(&self) -> Result<(), &'static str> {
        if self.stack.context.must_stop() || self.reply.overflowed() {
            Err(TOO_LARGE)
        } else {
            Ok(())
        }
    }

    #[inline(always)]
    fn value(&mut self, value: Slot<'a>, path: Path<'a>) -> Result<(), &'static str> {
        match value.value() {
            Value::Text(text) => self.reply.bulk(text),
            Value::Number(number) => self.reply.int(numbers::truncate(number)),
            Value::Table(table) => return self.table(table, path),
            Value::Bool(value) if self.stack.context.settings.protocol.get() == Protocol::Resp3 => {
                self.reply.boolean(value);
            }
            Value::Bool(true) => self.reply.int(1),
            _ => self.reply.null(),
        }
        Ok(())
    }

    fn table(&mut self, table: Table<'a>, outer: Path<'a>) -> Result<(), &'static str> {
        if outer.ancestor == Some(table) {
            return Err(HOLDS_ITSELF);
        }
        let depth = outer.depth + 1;
        if depth > MAX_DEPTH || self.stack.context.is_too_deep() {
            return Err(TOO_DEEP);
        }
        let path = Path {
            depth,
            ancestor: if depth.is_power_of_two() { Some(table) } else { outer.ancestor },
        };
        if table.may_have_fields() && self.special_reply(table, path)? {
            return Ok(());
        }
        let len = (1..).take_while(|&index| !table.item(index).is_nil()).count();
        self.reply.array(len);
        for index in 1..=len {
            if len > STAYS_CACHED {
                table.item((index + AHEAD) as i64).prefetch_text();
            }
            self.value(table.item(index as i64), path)?;
            self.check()?;
        }
        Ok(())
    }

    /// Writes a table such as `{ok = ...}` or `{map = ...}`. Returns false for any other.
    #[inline(never)]
    fn special_reply(&mut self, table: Table<'a>, path: Path<'a>) -> Result<bool, &'static str> {
        let (stack, names) = (self.stack, self.stack.context.names());
        let field = |table: Table<'a>, name| table.field(stack.held(name));
        if let Some(text) = field(table, &names.err).as_text() {
            self.reply.error(trim_line_breaks(until_nul(text)));
        } else if let Some(text) = field(table, &names.ok).as_text() {
            self.reply.status(until_nul(text));
        } else if let Some(number) = field(table, &names.double).as_number() {
            self.reply.double(number);
        } else if let Some(digits) = field(table, &names.big_number).as_text() {
            let one_line = |&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte };
            self.reply.big_number(&digits.iter().map(one_line).collect::<Vec<_>>());
        } else if let Some(verbatim) = field(table, &names.verbatim_string).as_table()
            && let Some(format) = field(verbatim, &names.format).as_text()
            && let Some(text) = field(verbatim, &names.string).as_text()
        {
            let format = until_nul(format);
            self.reply.verbatim(&[0, 1, 2].map(|at| *format.get(at).unwrap_or(&b' ')), text);
        } else if let Some(map) = field(table, &names.map).as_table() {
            let map = stack.behind_view(map);
            self.reply.map(map.entries().count());
            self.values(&mut map.entries().flat_map(|(key, value)| [key, value]), path)?;
        } else if let Some(set) = field(table, &names.set).as_table() {
            let set = stack.behind_view(set);
            self.reply.set(set.entries().count());
            self.values(&mut set.entries().map(|(key, _)| key), path)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn values(
        &mut self,
        values: &mut dyn Iterator<Item = Slot<'a>>,
        path: Path<'a>,
    ) -> Result<(), &'static str> {
        for value in values {
            self.value(value, path)?;
            self.check()?;
        }
        Ok(())
    }
}

pub fn trim_line_breaks(mut text: &[u8]) -> &[u8] {
    while let [b'\r' | b'\n', rest @ ..] | [rest @ .., b'\r' | b'\n'] = text {
        text = rest;
    }
    text
}
