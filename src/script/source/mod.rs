//! The pass over a script's source before LuaJIT sees it.
//!
//! It accepts Lua 5.1 and nothing more, rewrites the few things that LuaJIT would run differently
//! (never changing a line number), and finds out how the script can be run fastest.
//!
//! Rewritten code may use the global `\x80`, which holds the prelude's helpers, and
//! `tonumber\x80`. Scripts cannot name those, since Lua 5.1 allows only ASCII in names.

mod builtins;
mod expressions;
mod input_uses;
pub mod lexer;
mod parser;

use std::borrow::Cow;

pub use input_uses::{InputFindings, InputUses, ListUses, UNKNOWN_USES, Uses};

pub struct Prepared<'a> {
    pub text: Cow<'a, [u8]>,
    /// The script assigns to a global, or could get hold of a shared table. Otherwise it only ever
    /// reads fields of the libraries, and can be given the real tables in place of read-only views.
    pub needs_guards: bool,
    /// Some loop or recursion has no call that the trace compiler cannot follow.
    pub gains_from_traces: bool,
    /// `None` if the code could use its keys and arguments in ways that the pass cannot see.
    pub inputs: Option<InputFindings>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SyntaxError {
    pub line: u32,
    pub message: Vec<u8>,
}

impl SyntaxError {
    /// Reads `chunk:line: problem`, which is how LuaJIT reports its own limits.
    pub fn from_luajit(text: &[u8]) -> Self {
        let text = String::from_utf8_lossy(text);
        let placed = text.split_once(':').and_then(|(_, rest)| rest.split_once(": "));
        let (line, message) = placed.unwrap_or(("", &text));
        Self { line: line.parse().unwrap_or(1), message: message.into() }
    }

    fn near(line: u32, problem: &str, token: &[u8]) -> Self {
        const LONGEST_QUOTE: usize = 200;
        let token = &token[..token.len().min(LONGEST_QUOTE)];
        Self { line, message: [problem.as_bytes(), b" near '", token, b"'"].concat() }
    }
}

#[derive(Clone, Copy)]
pub struct Edit {
    at: usize,
    remove: usize,
    insert: &'static [u8],
}

impl Edit {
    fn insert(at: usize, insert: &'static [u8]) -> Self {
        Self { at, remove: 0, insert }
    }
}

/// `one_result` means that only the first result of the chunk will be used.
pub fn prepare(source: &[u8], one_result: bool) -> Result<Prepared<'_>, SyntaxError> {
    let findings = parser::parse(source, one_result)?;
    Ok(Prepared {
        text: apply(source, findings.edits),
        needs_guards: findings.needs_guards,
        gains_from_traces: findings.gains_from_traces,
        inputs: findings.inputs,
    })
}

fn apply(source: &[u8], mut edits: Vec<Edit>) -> Cow<'_, [u8]> {
    if edits.is_empty() {
        return Cow::Borrowed(source);
    }
    edits.sort_by_key(|edit| (edit.at, edit.remove));
    let mut text = Vec::with_capacity(source.len() + 4 * edits.len());
    let mut copied = 0;
    for edit in edits {
        text.extend_from_slice(&source[copied..edit.at]);
        text.extend_from_slice(edit.insert);
        copied = edit.at + edit.remove;
    }
    text.extend_from_slice(&source[copied..]);
    Cow::Owned(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn needs_guards(source: &str) -> bool {
        prepare(source.as_bytes(), true).unwrap().needs_guards
    }

    #[test]
    fn every_way_to_a_shared_table_asks_for_guards() {
        for source in [
            "x = 1",
            "local a; a, x = 1, 2",
            "do local x end x = 1",
            "local x = function() x = 1 end",
            "for i = 1, 2 do end i = 1",
            "function f() end",
            "function string.f() end",
            "function string:f() end",
            "string.x = 1",
            "string['x'] = 1",
            "(string).x = 1",
            "local string = string",
            "return {math}",
            "return table:insert(1)",
            "return redis or 1",
            "for _ in next, bit do end",
            "return _G.x",
            "return getmetatable('')",
            "return loadstring",
            "KEYS = {}",
        ] {
            assert!(needs_guards(source), "{source}");
        }
    }

    #[test]
    fn ordinary_scripts_run_without_guards() {
        for source in [
            "local call = redis.call; return call('GET', KEYS[1])",
            "local function f() f = nil end KEYS[1] = math['pi']",
            "local t = {string = 1}; function t.f(math) math.x = t.string end",
            "repeat local x until (function() x = 1 end)()",
        ] {
            assert!(!needs_guards(source), "{source}");
        }
    }

    #[test]
    fn only_loops_without_commands_are_traced() {
        let traced = |source: &str| prepare(source.as_bytes(), true).unwrap().gains_from_traces;
        assert!(traced("local n = 0 for i = 1, 9 do n = n + math.floor(i) end"));
        assert!(traced("local function f(n) return n < 2 and n or f(n - 1) end"));
        assert!(!traced("local c = redis.call local function f() c('x') end while 1 do f() end"));
    }
}
