//! A run is handed cheaper forms of its keys and arguments, and must not be able to tell.

use fastrand::Rng;
use tidelock::resp::Reply;
use tidelock::script::{Host, Limits, Program, Vm};

use crate::support::{Expect, TestServer};

/// Notes each call, and answers with its last argument.
#[derive(Default)]
struct Echo(Vec<Vec<String>>);

impl Host for Echo {
    fn call(&mut self, args: &[&[u8]], reply: &mut Reply) {
        self.0.push(args.iter().map(|arg| arg.escape_ascii().to_string()).collect());
        reply.bulk(args[args.len() - 1]);
    }
}

/// Expands `S` (statement), `X` (expression), `I` (item), `L` (list) and `V` (local) at random.
fn generate(rng: &mut Rng, template: &str, depth: usize) -> String {
    const LISTS: &[&str] = &["k", "k", "a", "a", "a", "list"];
    const ITEMS: &[&str] = &["L[1]", "L[2]", "V", "V", "L[3]", "L[n]", "L[#L]", "L[18]", "L[1+1]"];
    const EXPRESSIONS: &[&str] = &[
        "redis.call('x', I)",
        "tonumber(I)",
        "I",
        "#L",
        "call('x', I, X)",
        "tonumber(redis.call('x', I))",
        "tonumber(redis.pcall('x', X) or X)",
        "tonumber(redis.call('x', I) .. 0)",
        "tonumber(redis.call('x', I), 16)",
        "tonumber(I, 16)",
        "tonumber(I or 0)",
        "number(I)",
        "type(X)",
        "(X)",
        "I == I",
        "#I",
        "I:len()",
        "{X}",
    ];
    const STATEMENTS: &[&str] = &[
        "out[#out + 1] = X",
        "local V = I",
        "out[#out + 1] = X",
        "local V, V = I, X",
        "S S",
        "do S S end",
        "local list = L",
        "V = X",
        "L[2] = X",
        "pcall(function() S end)",
        "for n = 1, 2 do S end",
        "for n = 1, 99 do out.n = tonumber(I) end",
        "local f = function() return redis.call('x', I) end out[#out + 1] = (kept() or f)() kept(f)",
        "out[#out + 1] = {unpack(L)}",
        "if n == 2 then number = type end",
    ];
    let expand = |symbol| {
        let choices = match symbol {
            'L' => LISTS,
            'V' => &["u", "v"],
            'I' => ITEMS,
            'X' => EXPRESSIONS,
            'S' => STATEMENTS,
            _ => return symbol.to_string(),
        };
        let simplest = if depth > 0 { choices.len() } else { 2 };
        let choice = choices[rng.usize(..simplest)];
        generate(rng, choice, depth.saturating_sub(1))
    };
    template.chars().map(expand).collect()
}

fn inputs(rng: &mut Rng) -> Vec<&'static [u8]> {
    const ITEMS: [&str; 10] =
        ["7", "-0", "007", "1.50", "1e2", " 0x10 ", "9007199254740993", "", "key", "5\0x"];
    let len = [0, 1, 2, 3, 3, 3, 16, 18][rng.usize(..8)];
    (0..len).map(|_| ITEMS[rng.usize(..ITEMS.len())].as_bytes()).collect()
}

/// The replies and calls of several runs in a row.
fn observe(vm: &mut Vm, program: &Program, seed: u64) -> (Vec<String>, Vec<Vec<String>>) {
    let (mut rng, mut host) = (Rng::with_seed(seed), Echo::default());
    let run = |_| {
        let (keys, args, mut reply) = (inputs(&mut rng), inputs(&mut rng), Reply::default());
        vm.run(program, &keys, &args, &Limits::default(), &mut host, &mut reply);
        reply.bytes().escape_ascii().to_string().replace(&program.label, "")
    };
    ((0..4).map(run).collect(), host.0)
}

#[test]
fn scripts_and_functions_cannot_tell_what_form_their_inputs_have() {
    const KEPT: &str = "local old local function kept(new) old = new or old return old end";
    const LOCALS: &str =
        "local out, list, n, call, number, u, v = {}, {}, 2, redis.call, tonumber, 'u', 5";
    let (mut rng, mut vm) = (Rng::with_seed(19), Vm::new());
    for seed in 0..3000 {
        let body = generate(&mut rng, "S S S", 4);
        // With `_G` in reach, the source pass can know nothing, and the inputs are plain strings.
        let [cheap, plain] = ["", "local function _() return _G end"].map(|reach| {
            let code = format!("{LOCALS} {body} return {{out, tostring(out.n)}}");
            if seed % 2 == 0 {
                let source = format!("{reach} {KEPT} local k, a = KEYS, ARGV {code}");
                let script = vm.compile(source.as_bytes()).unwrap();
                return observe(&mut vm, &script.program, seed);
            }
            let function = format!("redis.register_function('fn0', function(k, a) {code} end)");
            let source = format!("#!lua name=l\n{reach} {KEPT}\n{function}");
            let library = vm.load_library(source.as_bytes(), &Limits::default()).unwrap();
            observe(&mut vm, &library.functions[0].program, seed)
        });
        assert_eq!(cheap, plain, "{body}");
    }
}

#[test]
fn a_library_can_keep_its_keys_for_a_later_call() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    let library = "#!lua name=keeper
        local first, register = nil, redis.register_function
        register('skip', function() end) register('keep', function(keys) first = first or keys return first end)
        register('count', function(keys) return redis.call('INCR', keys[1]) end)";
    client.call(&["FUNCTION", "LOAD", library]).assert_is("\"keeper\"");
    client.run("FCALL keep 1 one").assert_is(r#"["one"]"#);
    client.run("FCALL count 1 two").assert_is("1");
    client.run("FCALL keep 1 three").assert_is(r#"["one"]"#);
    client.run("GET two").assert_is("\"1\"");
}

#[test]
fn tonumber_is_the_same_function_wherever_the_code_is_compiled() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    client.run("SET k 40").assert_ok();
    let sum = "tonumber(redis.call('GET', KEYS[1])) + tonumber(ARGV[1])";
    for script in [format!("return {sum}"), format!("return loadstring([[return {sum}]])()")] {
        client.call(&["EVAL", &script, "1", "k", "0x2"]).assert_is("42");
    }
}

#[test]
fn a_library_has_no_standard_functions_while_it_loads() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    let calls = [
        ("tonumber(redis.call('TIME'))", "tonumber"),
        ("tonumber('1')", "tonumber"),
        ("math.max(1, 2)", "math"),
        ("math.min(1, 2)", "math"),
        ("table.insert({}, 1)", "table"),
    ];
    // A loop has calls compiled another way, and `_G` has the library see read-only views.
    for (before, after) in [("", ""), ("for i = 1, 2 do", "end")] {
        for unused in ["", "local function f() _G.x = 1 end"] {
            for (call, global) in calls {
                let library = format!("#!lua name=l\n{before} local x = {call} {after} {unused}");
                client.call(&["FUNCTION", "LOAD", &library]).assert_error_contains(&format!(
                    "user_function:2: Script attempted to access nonexistent global variable '{global}'"
                ));
            }
        }
    }
    let library = "#!lua name=l
        redis.register_function('f', function() for i = 1, 2 do return math.max(tonumber('7'), i) end end)";
    client.call(&["FUNCTION", "LOAD", library]).assert_is("\"l\"");
    client.run("FCALL f 0").assert_is("7");
}
