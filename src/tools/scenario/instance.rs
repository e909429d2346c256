//! One loaded copy of a scenario file. Each client has its own, and set-up and invariant share one.

use std::collections::HashMap;

use mlua::{BString, Function, Lua, LuaOptions, StdLib, Table, Value};

use super::codecs::{Codecs, TRANSFER};
use super::request::{Contention, Request};
use super::source::Source;
use super::tallies::{Name, Tallies};
use crate::commands::flags;
use crate::resp::Frame;
use crate::resp::number::{format_double, format_int};
use crate::tools::calls::Call;
use crate::tools::connection::Connection;
use crate::tools::error::{Error, Result};
use crate::tools::target::Target;
use crate::tools::watchdog::Task;
use crate::tools::wording::printable;

const MAX_MEMORY_BYTES: usize = 512 << 20;
/// Set-up and invariant may each send this many commands, and more for each key and request.
const BASE_COMMAND_LIMIT: u64 = 100_000;
const COMMANDS_PER_KEY: u64 = 100;
const COMMANDS_PER_REQUEST: u64 = 10;

pub struct Instance {
    fields: Table,
    /// What prelude.lua shares with us.
    host: Table,
    /// The argument of the scenario's functions.
    run: Table,
    request: Option<Function>,
    tally: Option<Function>,
    /// The latest request's keys, arguments and name of the script, as `request` returned them.
    pending: (Value, Value, Value),
    contention: Contention,
    lua: Lua,
}

impl Instance {
    pub fn load(file: &str, text: &[u8], prefix: &str, seed: u64) -> Result<Self> {
        let libraries = StdLib::STRING | StdLib::TABLE | StdLib::MATH | StdLib::BIT;
        let lua = Lua::new_with(libraries, LuaOptions::new()).map_err(failure)?;
        let host = prepare(&lua, prefix, seed).map_err(failure)?;
        let chunk =
            lua.load(text).set_name(format!("@{file}")).set_mode(mlua::chunk::ChunkMode::Text);
        let mentions = |word: &str| memchr::memmem::find(text, word.as_bytes()).is_some();
        let is_a_bare_script = || mentions("KEYS") && !mentions("invariant");
        let fields = match Task::Load.run(|| chunk.call(())) {
            Ok(Value::Table(fields)) => fields,
            Err(error) if !is_a_bare_script() => return Err(failure(error)),
            _ => {
                return Err(Error::Scenario(
                    "a scenario returns a table with `request`, `invariant` and a script. To measure \
                     a script, name it in a scenario's `script_file`; see `tidelock compare --help`"
                        .into(),
                ));
            }
        };
        Ok(Self {
            request: fields.raw_get("request").ok(),
            tally: fields.raw_get("tally").ok(),
            run: lua.create_table().map_err(failure)?,
            pending: (Value::Nil, Value::Nil, Value::Nil),
            contention: Contention { clients: 1, keys: 1 },
            fields,
            host,
            lua,
        })
    }

    /// Fills in the `run` table. Clients count from 1, and 0 is for set-up and invariant.
    pub fn for_run(self, contention: Contention, client: usize) -> Result<Self> {
        self.run.raw_set("keys", contention.keys).map_err(failure)?;
        self.run.raw_set("clients", contention.clients).map_err(failure)?;
        self.run.raw_set("client", (client > 0).then_some(client)).map_err(failure)?;
        Ok(Self { contention, ..self })
    }

    pub fn fields(&self) -> &Table {
        &self.fields
    }

    pub fn set_up(&self, target: &Target) -> Result<()> {
        match self.fields.raw_get("setup").map_err(failure)? {
            Some(setup) => {
                self.with_server(Task::Setup, &setup, target, 0)?.map(drop).map_err(failure)
            }
            None => Ok(()),
        }
    }

    /// Fills in the next request, which is for one of `scripts`. `serial` rises across all clients.
    pub fn next_request(
        &mut self,
        serial: u64,
        scripts: &[Source],
        request: &mut Request,
    ) -> Result<()> {
        let function = self.request.as_ref();
        let function =
            function.ok_or_else(|| Error::Scenario("it has no `request` function".into()))?;
        self.run.raw_set("serial", serial).map_err(failure)?;
        let (first, second, third) =
            Task::Request.run(|| function.call(&self.run)).map_err(failure)?;
        let has_names = scripts[0].name.is_some();
        self.pending = if has_names { (second, third, first) } else { (first, second, Value::Nil) };

        let (keys, args, name) = &self.pending;
        let name = name.as_string().map(mlua::LuaString::to_string_lossy);
        let script = scripts.iter().position(|script| script.name == name);
        let copy = |words: &mut Vec<Vec<u8>>, list: &Value| {
            list.as_table().and_then(|list| fill(words, list, list.raw_len()))
        };
        let has_args = if args.is_nil() {
            request.args.clear();
            true
        } else {
            copy(&mut request.args, args).is_some()
        };
        if let (Some(script), Some(()), true) = (script, copy(&mut request.keys, keys), has_args) {
            request.script = script;
            return Ok(());
        }
        let names = Vec::from_iter(scripts.iter().flat_map(|script| &script.name).map(printable))
            .join(", ");
        let name =
            if has_names { format!("a script's name ({names}) and then ") } else { String::new() };
        Err(Error::Scenario(format!(
            "`request` must return {name}two lists of strings and numbers: KEYS and ARGV"
        )))
    }

    /// Shows the scenario the reply to the latest request.
    pub fn tally(&self, reply: &Frame) -> Result<()> {
        let Some(tally) = &self.tally else { return Ok(()) };
        let (reply, (keys, args, name)) =
            (to_lua(&self.lua, reply).map_err(failure)?, &self.pending);
        Task::Tally.run(|| tally.call((reply, keys, args, name))).map_err(failure)
    }

    pub fn tallies(&self) -> Result<Tallies> {
        let read = |field: &str| {
            let named = |entry: mlua::Result<(Value, f64)>| match entry.map_err(failure)? {
                (Value::String(text), value) => Ok((Name::Text((*text.as_bytes()).into()), value)),
                (Value::Integer(number), value) => {
                    Ok((Name::Number((number as f64).to_bits()), value))
                }
                (Value::Number(number), value) => Ok((Name::Number(number.to_bits()), value)),
                _ => Err(Error::Scenario(
                    "count() and highest() take a string or a number as the name".into(),
                )),
            };
            self.host
                .raw_get::<Table>(field)
                .map_err(failure)?
                .pairs()
                .map(named)
                .collect::<Result<_>>()
        };
        Ok(Tallies { counts: read("counts")?, highest: read("highest")? })
    }

    pub fn check_invariant(
        &self,
        target: &Target,
        completed: u64,
        tallies: Tallies,
    ) -> Result<Invariant> {
        let invariant = self.show_results(completed, tallies).map_err(failure)?;
        Ok(match self.with_server(Task::Invariant, &invariant, target, completed)? {
            Ok((Value::Boolean(true), _)) => Invariant::Holds,
            Ok((Value::Boolean(false) | Value::Nil, Value::String(why))) => {
                Invariant::Broken(printable(why.as_bytes()))
            }
            Ok((Value::Boolean(false), _)) => {
                Invariant::Broken("the invariant returned false".into())
            }
            Ok(_) => {
                return Err(Error::Scenario(
                    "`invariant` must return true, or false and a reason".into(),
                ));
            }
            Err(error) => Invariant::Raised(failure(error).to_string()),
        })
    }

    fn show_results(&self, completed: u64, tallies: Tallies) -> mlua::Result<Function> {
        let table = |entries: HashMap<Name, f64>| {
            let table = self.lua.create_table()?;
            for (name, value) in entries {
                match name {
                    Name::Text(text) => table.raw_set(text, value)?,
                    Name::Number(bits) => table.raw_set(f64::from_bits(bits), value)?,
                }
            }
            mlua::Result::Ok(table)
        };
        let counts = table(tallies.counts)?;
        counts.set_metatable(self.host.raw_get("zero_by_default")?)?;
        self.run.raw_set("counts", counts)?;
        self.run.raw_set("highest", table(tallies.highest)?)?;
        self.run.raw_set("completed", completed)?;
        self.fields.raw_get("invariant")
    }

    /// Calls `function` with `redis.call` working. The outer error is one that `pcall` cannot hide.
    fn with_server(
        &self,
        task: Task,
        function: &Function,
        target: &Target,
        requests: u64,
    ) -> Result<mlua::Result<(Value, Value)>> {
        let limit = BASE_COMMAND_LIMIT
            + self.contention.keys * COMMANDS_PER_KEY
            + requests * COMMANDS_PER_REQUEST;
        let mut server =
            ServerAccess { connection: target.connect()?, target, task, limit, sent: 0 };
        let mut fatal = None;
        let result = self.lua.scope(|scope| {
            let exchange = scope.create_function_mut(|lua, commands: Vec<Table>| {
                let Some(commands) = commands.iter().map(command_words).collect::<Option<Vec<_>>>()
                else {
                    return Ok((Value::Nil, Some("a command is one or more strings and numbers")));
                };
                if fatal.is_none() {
                    match server.exchange(&commands) {
                        Ok(replies) => return Ok((to_lua(lua, &Frame::Array(replies))?, None)),
                        Err(error) => fatal = Some(error),
                    }
                }
                Ok((Value::Nil, Some("the run has ended")))
            })?;
            self.host.raw_set("exchange", exchange)?;
            let result = task.run(|| function.call(&self.run));
            self.host.raw_set("exchange", Value::Nil).and(result)
        });
        fatal.map_or(Ok(result), Err)
    }
}

/// What the scenario's `invariant` function said.
#[derive(Debug, PartialEq)]
pub enum Invariant {
    Holds,
    Broken(String),
    /// The invariant raised this error, by `assert` or by a fault of its own.
    Raised(String),
}

/// The connection of `setup` or `invariant`, which checks and counts their commands.
struct ServerAccess<'a> {
    connection: Connection,
    target: &'a Target,
    task: Task,
    limit: u64,
    sent: u64,
}

impl ServerAccess<'_> {
    fn exchange(&mut self, commands: &[Vec<Vec<u8>>]) -> Result<Vec<Frame>> {
        let (who, limit) = (self.task.name(), self.limit);
        self.sent += commands.len() as u64;
        if self.sent > limit {
            return Err(Error::Scenario(format!(
                "{who} sent over {limit} commands. Is there an endless loop in it?"
            )));
        }
        for command in commands {
            let words: Vec<&[u8]> = command.iter().map(Vec::as_slice).collect();
            let call = Call::new(&words);
            if let Some(namespace) = self.target.namespace() {
                namespace.admit_call(&call, who)?;
            } else if call.spec.is_some_and(|spec| spec.flags.contains(flags::NO_SCRIPT)) {
                let name = call.name();
                return Err(Error::Scenario(format!(
                    "{who} calls {name}, which is not allowed from Lua"
                )));
            }
        }
        self.connection.pipeline(commands)
    }
}

fn prepare(lua: &Lua, prefix: &str, seed: u64) -> mlua::Result<Table> {
    lua.set_memory_limit(MAX_MEMORY_BYTES)?;
    lua.globals().get::<Table>("math")?.get::<Function>("randomseed")?.call::<()>(seed)?;
    let log = lua.create_function(|_, text: BString| {
        eprintln!("{}", printable(text));
        Ok(())
    })?;
    // Few scenarios need the codecs, so their VM is made on first use.
    let mut codecs = None;
    let call_codec =
        lua.create_function_mut(move |_, (library, name, values): (BString, BString, BString)| {
            let results = codecs.get_or_insert_with(Codecs::new).call([&library, &name, &values]);
            Ok(results.map(BString::from))
        })?;
    let transfer: Function =
        lua.load([TRANSFER, "return transfer"].concat()).set_name("=helpers").eval()?;
    let helpers = lua.load(include_str!("prelude.lua")).set_name("=helpers");
    helpers.call((prefix, log, transfer, call_codec))
}

/// The first line of a Lua error, which names the file and the line.
pub fn failure(error: mlua::Error) -> Error {
    let text = match error {
        mlua::Error::SyntaxError { message, .. } | mlua::Error::RuntimeError(message) => message,
        mlua::Error::MemoryError(_) => {
            format!("it used over {} MB of memory", MAX_MEMORY_BYTES >> 20)
        }
        other => other.to_string(),
    };
    Error::Scenario(printable(text.split("\nstack traceback:").next().unwrap_or_default()))
}

fn command_words(command: &Table) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    fill(&mut words, command, command.raw_get("n").ok().filter(|&count| count > 0)?)?;
    Some(words)
}

/// Copies a list of strings and numbers, reusing the buffers.
fn fill(words: &mut Vec<Vec<u8>>, list: &Table, count: usize) -> Option<()> {
    words.resize_with(count, Vec::new);
    for (at, word) in words.iter_mut().enumerate() {
        word.clear();
        match list.raw_get(at + 1).ok()? {
            Value::String(text) => word.extend_from_slice(&text.as_bytes()),
            Value::Integer(number) => word.extend_from_slice(&format_int(number)),
            Value::Number(number) => word.extend_from_slice(&format_double(number)),
            _ => return None,
        }
    }
    Some(())
}

/// A RESP2 reply as a script would see it.
fn to_lua(lua: &Lua, reply: &Frame) -> mlua::Result<Value> {
    let wrapped = |field, text| lua.create_table_from([(field, lua.create_string(text)?)]);
    Ok(match reply {
        Frame::Int(number) => Value::Integer(*number),
        Frame::Bulk(text) => Value::String(lua.create_string(text)?),
        Frame::Status(text) => Value::Table(wrapped("ok", text)?),
        Frame::Error(text) => Value::Table(wrapped("err", text)?),
        Frame::Array(items) => {
            let list = lua.create_table_with_capacity(items.len(), 0)?;
            items.iter().try_for_each(|item| list.raw_push(to_lua(lua, item)?))?;
            Value::Table(list)
        }
        _ => Value::Boolean(false),
    })
}
