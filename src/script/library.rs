//! Libraries of functions, and `redis.register_function`.

use super::header::{BAD_NAME, valid_name};
use super::lua::{Handle, Slot, Stack};
use super::program::Inputs;
use super::source::UNKNOWN_USES;
use super::{Flags, Program, Stats, api, numbers};

const MAX_FUNCTIONS: usize = 10_000;

pub struct Library {
    pub name: String,
    pub source: Box<[u8]>,
    pub functions: Vec<Function>,
}

pub struct Function {
    /// Its label is the function's name.
    pub program: Program,
    pub description: Option<Vec<u8>>,
}

/// What the library that is loading has registered so far.
#[derive(Default)]
pub struct Registered {
    pub functions: Vec<Function>,
    lower_case_names: foldhash::HashSet<String>,
}

#[derive(Default)]
struct Registration {
    name: Option<Vec<u8>>,
    callback: Option<Handle>,
    description: Option<Vec<u8>>,
    flags: Flags,
}

pub(super) fn register_function(stack: &mut Stack<'_>) -> usize {
    if let Err(message) = register(stack) {
        api::raise(stack, message);
    }
    0
}

fn register(stack: &mut Stack<'_>) -> Result<(), &'static str> {
    let mut registered = stack.context.registered.borrow_mut();
    let Registered { functions, lower_case_names } = registered
        .as_mut()
        .ok_or("redis.register_function can only be called on FUNCTION LOAD command")?;
    let given = match stack.args() {
        1 => named_arguments(stack)?,
        2 => positional_arguments(stack)?,
        _ => return Err("wrong number of arguments to redis.register_function"),
    };
    let name = given.name.ok_or("redis.register_function must get a function name argument")?;
    let function = given.callback.ok_or("redis.register_function must get a callback argument")?;
    let label = valid_name(&name).ok_or(BAD_NAME)?;
    if !lower_case_names.insert(label.to_ascii_lowercase()) {
        return Err("Function already exists in the library");
    }
    if functions.len() == MAX_FUNCTIONS {
        return Err("a library can have at most 10000 functions");
    }
    let (inputs, flags, stats) = (Inputs::Parameters, given.flags, Stats::default());
    let program = Program { function, inputs, input_uses: UNKNOWN_USES, label, flags, stats };
    functions.push(Function { program, description: given.description });
    Ok(())
}

fn positional_arguments(stack: &mut Stack<'_>) -> Result<Registration, &'static str> {
    let name = text_of(stack.get(0))
        .ok_or("first argument to redis.register_function must be a string")?;
    if !stack.get(1).is_function() {
        return Err("second argument to redis.register_function must be a function");
    }
    stack.push_copy(1);
    let callback = Some(stack.pop_handle());
    Ok(Registration { name: Some(name), callback, ..Registration::default() })
}

fn named_arguments(stack: &mut Stack<'_>) -> Result<Registration, &'static str> {
    let table = stack.get(0).as_table().ok_or(
        "calling redis.register_function with a single argument is only applicable to Lua table \
         (representing named arguments).",
    )?;
    let mut given = Registration::default();
    for (key, value) in table.entries() {
        let key = text_of(key)
            .ok_or("named argument key given to redis.register_function is not a string")?;
        match &key.to_ascii_lowercase()[..] {
            b"function_name" => {
                let wrong =
                    "function_name argument given to redis.register_function must be a string";
                given.name = Some(text_of(value).ok_or(wrong)?);
            }
            b"description" => {
                let wrong =
                    "description argument given to redis.register_function must be a string";
                given.description = Some(text_of(value).ok_or(wrong)?);
            }
            b"callback" if value.is_function() => stack.push(value),
            b"callback" => {
                return Err(
                    "callback argument given to redis.register_function must be a function",
                );
            }
            b"flags" => given.flags = flags_of(value)?,
            _ => return Err("unknown argument given to redis.register_function"),
        }
    }
    given.callback = (stack.len() > stack.args()).then(|| stack.pop_handle());
    Ok(given)
}

fn flags_of(list: Slot<'_>) -> Result<Flags, &'static str> {
    let list = list.as_table().ok_or(
        "flags argument to redis.register_function must be a table representing function flags",
    )?;
    let names = (1..).map(|index| list.item(index)).take_while(|name| !name.is_nil());
    let flags = names.map(|name| Flags::named(&name.as_text()?.to_ascii_lowercase()));
    flags.collect::<Option<_>>().ok_or("unknown flag given")
}

fn text_of(value: Slot<'_>) -> Option<Vec<u8>> {
    numbers::text_of(value).map(|text| text.into_owned())
}
