//! Builds the globals that scripts see. The other half of this is `prelude.lua`.

use std::ffi::CStr;

use super::codecs::{json, msgpack, structs};
use super::context::Names;
use super::convert::push_wrapped;
use super::lua::{Frame, Handle, Native, Stack, Table};
use super::source::Prepared;
use super::{api, library, stdlib};

pub const PRELUDE_NAME: &CStr = c"=builtin";

/// The position of [`note_error`] on the main stack.
pub const MESSAGE_HANDLER: usize = 0;

pub struct Sandbox {
    plain_globals: Handle,
    guarded_globals: Handle,
    guarded_environment: Handle,
    new_library_environment: Handle,
    open_library_environment: Handle,
    drop_machine_code: Handle,
}

impl Sandbox {
    pub fn build(stack: &mut Stack<'_>) -> Self {
        stack.push_native(note_error, 0);
        assert!(stack.load(include_bytes!("prelude.lua"), PRELUDE_NAME), "the prelude compiles");
        let natives = stack.push_table(0, 0);
        for (name, fill) in [
            ("base", stdlib::base::install as fn(&mut Stack<'_>)),
            ("string", stdlib::string::install),
            ("table", stdlib::table::install),
            ("math", stdlib::math::install),
            ("redis", api::install),
            ("redis_for_tonumber", api::install_for_tonumber),
            ("cjson", json::install),
            ("cmsgpack", msgpack::install),
            ("struct", structs::install),
        ] {
            stack.push_text(name.as_bytes());
            stack.push_table(0, 0);
            fill(stack);
            stack.set_pair(natives);
        }
        stack.define("register_function", library::register_function);
        assert!(stack.try_call(1, MESSAGE_HANDLER), "the prelude runs");

        let sandbox = Self {
            plain_globals: export(stack, "plain_globals"),
            guarded_globals: export(stack, "guarded_globals"),
            guarded_environment: export(stack, "guarded_environment"),
            new_library_environment: export(stack, "new_library_environment"),
            open_library_environment: export(stack, "open_library_environment"),
            drop_machine_code: export(stack, "drop_machine_code"),
        };
        let names = Names {
            keys: intern(stack, "KEYS"),
            argv: intern(stack, "ARGV"),
            ok: intern(stack, "ok"),
            err: intern(stack, "err"),
            error_of_a_call: intern(stack, "ignore_error_stats_update"),
            double: intern(stack, "double"),
            map: intern(stack, "map"),
            set: intern(stack, "set"),
            big_number: intern(stack, "big_number"),
            verbatim_string: intern(stack, "verbatim_string"),
            format: intern(stack, "format"),
            string: intern(stack, "string"),
            viewed_table: export(stack, "VIEWED_TABLE"),
            is_json_array: intern(stack, "__is_cjson_array"),
            json_array_metatable: export(stack, "json_array_metatable"),
        };
        stack.context.names.get_or_init(|| names);
        stack.pop(1);
        stdlib::base::reset_collector(stack);
        sandbox
    }

    /// The table that holds `KEYS` and `ARGV`.
    #[inline]
    pub fn script_globals(&self, guarded: bool) -> &Handle {
        if guarded { &self.guarded_globals } else { &self.plain_globals }
    }

    pub fn script_environment(&self, guarded: bool) -> &Handle {
        if guarded { &self.guarded_environment } else { &self.plain_globals }
    }

    /// Globals with only what a library may use while it loads.
    pub fn new_library_environment(&self, stack: &mut Stack<'_>, guarded: bool) -> Handle {
        stack.push_held(&self.new_library_environment);
        stack.push_bool(guarded);
        stack.call(1, 1);
        stack.pop_handle()
    }

    /// Adds the remaining globals once the library has loaded.
    pub fn open_library_environment(&self, stack: &mut Stack<'_>, globals: &Handle, guarded: bool) {
        stack.push_held(&self.open_library_environment);
        stack.push_held(globals);
        stack.push_bool(guarded);
        stack.call(2, 0);
    }

    /// Discards all of LuaJIT's traces. Hot code is compiled again.
    pub fn drop_machine_code(&self, stack: &mut Stack<'_>) {
        stack.push_held(&self.drop_machine_code);
        stack.call(0, 0);
    }
}

/// Pushes a compiled chunk, or else returns false and pushes the error message.
pub fn load(stack: &mut Stack<'_>, prepared: &Prepared<'_>, chunk: &CStr) -> bool {
    let has_loaded = stack.load(&prepared.text, chunk);
    // LuaJIT would keep trying to trace code that it cannot compile, and each attempt costs time.
    if has_loaded && !prepared.gains_from_traces {
        stack.interpret_only();
    }
    has_loaded
}

impl Stack<'_> {
    /// The running functions that are not the sandbox's own, the innermost first.
    pub fn script_frames(&self) -> impl Iterator<Item = Frame<'_>> {
        self.frames().filter(|frame| frame.chunk() != PRELUDE_NAME.to_bytes())
    }

    /// The real table if this is a read-only view of one, and else the table itself.
    #[inline]
    pub fn behind_view<'t>(&self, table: Table<'t>) -> Table<'t> {
        let viewed = |metatable: Table<'t>| {
            metatable.field(self.held(&self.context.names().viewed_table)).as_table()
        };
        table.metatable().and_then(viewed).unwrap_or(table)
    }
}

/// Filling the table on top of the stack.
impl Stack<'_> {
    pub fn define(&mut self, name: &str, function: impl Native) {
        self.define_with(name, |stack| stack.push_native(function, 0));
    }

    pub fn define_text(&mut self, name: &str, text: impl AsRef<[u8]>) {
        self.define_with(name, |stack| stack.push_text(text.as_ref()));
    }

    pub fn define_with(&mut self, name: &str, push: impl FnOnce(&mut Self)) {
        let table = self.len() - 1;
        self.push_text(name.as_bytes());
        push(self);
        self.set_pair(table);
    }
}

/// The message handler. It notes where the error was raised, and fetches an inherited `err`.
fn note_error(stack: &mut Stack<'_>) -> usize {
    stack.note_location();
    if stack.get(0).as_table().is_some_and(|table| table.metatable().is_some()) {
        let name = &stack.context.names().err;
        push_wrapped(stack, name, |stack| {
            stack.push_held(name);
            stack.index_with_top(0);
        });
    }
    1
}

fn intern(stack: &mut Stack<'_>, text: &str) -> Handle {
    stack.push_text(text.as_bytes());
    stack.pop_handle()
}

fn export(stack: &mut Stack<'_>, name: &str) -> Handle {
    stack.push_text(name.as_bytes());
    stack.index_with_top(stack.len() - 2);
    stack.pop_handle()
}
