//! What the source pass knows about the sandbox's globals.

use super::input_uses::Uses;

/// What is known about a function that is being called.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Callee {
    pub origin: Origin,
    /// LuaJIT cannot trace through a call to it, so compiling a loop around it gains nothing.
    pub ends_traces: bool,
    /// The local that holds it. Code further down may still assign another function to that.
    pub local: Option<usize>,
    /// What it does with its arguments, if that is one of the uses that need no string.
    pub uses: Option<Uses>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Origin {
    #[default]
    Unknown,
    Script,
    Builtin,
    /// A builtin that always gives exactly one result.
    SimpleBuiltin,
}

pub fn is_library(global: &[u8]) -> bool {
    const LIBRARIES: [&[u8]; 11] = [
        b"redis",
        b"server",
        b"string",
        b"table",
        b"math",
        b"cjson",
        b"cmsgpack",
        b"struct",
        b"bit",
        b"coroutine",
        b"os",
    ];
    LIBRARIES.contains(&global)
}

/// Whether a global is a table that all scripts share, or a function that can return one.
pub fn leads_to_shared_table(global: &[u8]) -> bool {
    is_library(global) || matches!(global, b"_G" | b"getmetatable" | b"load" | b"loadstring")
}

/// Whether the prelude has a version in Lua that traces can inline. `library` is empty for a
/// global function.
pub fn has_lua_version(library: &[u8], name: &[u8]) -> bool {
    matches!(
        (library, name),
        (b"", b"tonumber") | (b"math", b"max" | b"min") | (b"table", b"insert")
    )
}

pub fn function(library: &[u8], name: &[u8]) -> Callee {
    let is_simple = match library {
        b"" => matches!(name, b"tonumber" | b"tostring" | b"type" | b"error" | b"setmetatable"),
        b"redis" | b"server" => {
            matches!(name, b"call" | b"pcall" | b"error_reply" | b"status_reply")
        }
        b"cjson" => matches!(name, b"encode" | b"decode"),
        b"math" => !matches!(name, b"modf" | b"frexp" | b"randomseed" | b""),
        b"string" => matches!(name, b"sub" | b"format" | b"rep" | b"len" | b"lower" | b"upper"),
        b"table" => name == b"concat",
        b"cmsgpack" | b"struct" => name == b"pack",
        _ => library == b"bit",
    };
    let ends_traces = match library {
        b"redis" | b"server" | b"cjson" | b"cmsgpack" | b"struct" | b"coroutine" => true,
        b"string" => is_pattern_function(name) || name == b"format",
        _ => name == b"sort",
    };
    let origin = if is_simple { Origin::SimpleBuiltin } else { Origin::Builtin };
    let uses = match (library, name) {
        (b"redis" | b"server", b"call" | b"pcall") => Some(Uses::COMMAND),
        (b"", b"tonumber") => Some(Uses::TONUMBER),
        _ => None,
    };
    Callee { origin, ends_traces, local: None, uses }
}

/// A guess from the name alone, since the receiver may be a string or any object.
pub fn method(name: &[u8]) -> Callee {
    let others = matches!(name, b"sub" | b"format" | b"rep" | b"byte");
    if !is_pattern_function(name) && !others {
        return Callee::default();
    }
    Callee { origin: Origin::Builtin, ..function(b"string", name) }
}

fn is_pattern_function(name: &[u8]) -> bool {
    matches!(name, b"find" | b"match" | b"gmatch" | b"gfind" | b"gsub")
}
