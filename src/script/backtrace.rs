//! Where a run was when it failed. Noting that is cheap, and the words are found only when asked for.

use std::collections::HashMap;

use super::header;
use super::lua::Stack;
use super::source::lexer::{Kind, Lexer, Token};

/// Only the innermost calls are kept.
const MAX_FRAMES: usize = 32;
const MAX_NAME_BYTES: usize = 64;
/// A longer source is not searched for the names of its functions.
const MAX_SEARCHED_BYTES: usize = 1 << 20;

/// It is meant to be used again, so that a failure needs no allocation.
#[derive(Default)]
pub struct Backtrace {
    /// The innermost first.
    frames: Vec<Noted>,
    /// The names through which the functions were called, one after another.
    names: Vec<u8>,
    /// The chunk of the innermost frame.
    chunk: Vec<u8>,
    pub(super) has_more: bool,
}

struct Noted {
    line: u32,
    defined_at: u32,
    name_len: u8,
    is_loaded: bool,
}

pub(super) struct Frame<'a> {
    pub line: u32,
    /// 0 for a chunk's top level.
    pub defined_at: u32,
    pub name: Option<&'a [u8]>,
    /// It is not in the script's source, but in code that the script has compiled.
    pub is_loaded: bool,
}

impl Backtrace {
    pub fn clear(&mut self) {
        self.frames.clear();
        self.names.clear();
        self.has_more = false;
    }

    /// Notes the running functions, unless it holds some already.
    pub(super) fn capture(&mut self, stack: &Stack<'_>) {
        if !self.frames.is_empty() {
            return;
        }
        let mut frames = stack.script_frames();
        for mut frame in frames.by_ref().take(MAX_FRAMES) {
            let (chunk, defined_at) = (frame.chunk(), frame.defined_at());
            if self.frames.is_empty() {
                chunk.clone_into(&mut self.chunk);
            }
            let is_loaded = !matches!(chunk, b"@user_script" | b"@user_function");
            let name = if is_loaded || defined_at == 0 { None } else { frame.called_as() };
            let name = name.filter(|name| name.len() <= MAX_NAME_BYTES).unwrap_or_default();
            self.names.extend_from_slice(name);
            let name_len = name.len() as u8;
            self.frames.push(Noted { line: frame.line(), defined_at, name_len, is_loaded });
        }
        self.has_more = self.frames.len() == MAX_FRAMES && frames.next().is_some();
    }

    /// The chunk and the line of the innermost frame.
    pub(super) fn location(&self) -> Option<(&[u8], u32)> {
        self.frames.first().map(|frame| (&self.chunk[..], frame.line))
    }

    pub(super) fn frames<'a>(
        &'a self,
        functions: &'a FunctionNames,
    ) -> impl Iterator<Item = Frame<'a>> {
        let mut names = &self.names[..];
        self.frames.iter().map(move |&Noted { line, defined_at, name_len, is_loaded }| {
            let called_as = names.split_off(..name_len.into()).filter(|name| !name.is_empty());
            let name = functions.0.get(&defined_at).and_then(Option::as_deref).or(called_as);
            Frame { line, defined_at, name, is_loaded }
        })
    }

    /// One line for each frame, in the style of Lua's tracebacks. `file` stands for the source.
    pub fn describe(&self, file: &str, functions: &FunctionNames) -> Vec<String> {
        let lines =
            self.frames(functions).map(|Frame { line, defined_at, name, is_loaded }| match name {
                _ if is_loaded => format!("(loaded code):{line}"),
                _ if defined_at == 0 => format!("{file}:{line}: in main chunk"),
                Some(name) => format!("{file}:{line}: in function '{}'", name.escape_ascii()),
                None => format!("{file}:{line}: in function <{file}:{defined_at}>"),
            });
        lines.chain(self.has_more.then(|| "...".into())).collect()
    }
}

/// The names that a source gives its functions, by the line where each is defined.
///
/// The name through which a function was called is only the second choice, since a tail call makes
/// it wrong, and `pcall` gives none.
#[derive(Default)]
pub struct FunctionNames(HashMap<u32, Option<Box<[u8]>>>);

impl FunctionNames {
    pub fn of(source: &[u8]) -> Self {
        let mut names = HashMap::new();
        let code = if source.len() <= MAX_SEARCHED_BYTES { header::split(source).1 } else { b"" };
        let mut lexer = Lexer::new(code);
        let tokens = std::iter::from_fn(|| lexer.next().ok().filter(|it| it.kind != Kind::End));
        let tokens: Vec<_> = tokens.collect();
        for (at, keyword) in tokens.iter().enumerate().filter(|(_, it)| it.text == b"function") {
            let before_parameters = tokens[at + 1..].iter().take_while(|it| it.text != b"(").last();
            let name = match tokens[..at] {
                [.., name, Token { text: b"=", .. }] if name.kind == Kind::Name => Some(name),
                _ => before_parameters.copied(),
            };
            let name = name.filter(|name| name.text.len() <= MAX_NAME_BYTES);
            // Functions on one line cannot be told apart.
            let entry = names.entry(keyword.line).and_modify(|name| *name = None);
            entry.or_insert(name.map(|name| name.text.into()));
        }
        Self(names)
    }
}
