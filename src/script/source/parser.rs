//! Follows the grammar of Lua 5.1's statements, and keeps track of which names are local.

use super::builtins::{Callee, Origin};
use super::expressions::Shape;
use super::input_uses::{Input, InputFindings, Uses};
use super::lexer::{Kind, Lexer, Token, symbol};
use super::{Edit, SyntaxError};

const MAX_NESTING: usize = 200;
const MAX_LOCALS: usize = 200;

pub type Parsed<T = ()> = Result<T, SyntaxError>;

#[derive(Default)]
pub struct Findings {
    pub edits: Vec<Edit>,
    pub needs_guards: bool,
    pub gains_from_traces: bool,
    pub inputs: Option<InputFindings>,
}

pub struct Local<'a> {
    name: &'a [u8],
    /// The outer local of the same name that it shadows.
    shadows: Option<usize>,
    /// What is known about the function that it was initialised with.
    pub callee: Callee,
    /// The keys or arguments, or the one of them, that it was initialised with.
    pub input: Option<Input>,
    pub uses: usize,
    /// Edits that are right only if nothing is ever assigned to it.
    edits_if_constant: Vec<Edit>,
}

#[derive(Default)]
pub struct Function {
    /// Where it is defined; 0 for the chunk itself.
    line: u32,
    pub first_local: usize,
    loops: usize,
    pub is_vararg: bool,
    pub uses_dots: bool,
}

/// The start of a loop or function, which LuaJIT may or may not be able to compile to a trace.
#[derive(Clone, Copy)]
struct Region {
    trace_ends: usize,
    swaps: usize,
}

pub struct Parser<'a> {
    lexer: Lexer<'a>,
    pub token: Token<'a>,
    pub previous: Token<'a>,
    peeked: Option<Token<'a>>,
    nesting: usize,
    one_result: bool,
    pub locals: Vec<Local<'a>>,
    /// For each name in scope, its index in `locals`.
    pub visible: foldhash::HashMap<&'a [u8], usize>,
    pub function: Function,
    pub findings: Findings,
    /// How many calls so far would end a trace.
    pub trace_ends: usize,
    /// Edits that swap a native function for its Lua version, which a trace can inline. They move
    /// to `chosen_swaps` if the loop or function around them turns out to be traceable.
    pub swaps: Vec<Edit>,
    chosen_swaps: Vec<Edit>,
    pub inputs: InputFindings,
    /// Edits that have `redis.call` give a number, where its reply goes to `tonumber`, and that
    /// pick the `tonumber` which is quickest for numbers.
    pub number_calls: Vec<Edit>,
    /// A local that held `redis.call` or `tonumber` may come to hold something else.
    has_changing_alias: bool,
}

pub fn parse(source: &[u8], one_result: bool) -> Parsed<Findings> {
    let mut lexer = Lexer::new(source);
    let token = lexer.next()?;
    let mut parser = Parser {
        lexer,
        token,
        previous: token,
        peeked: None,
        nesting: 0,
        one_result,
        locals: Vec::new(),
        visible: Default::default(),
        function: Function { is_vararg: true, ..Function::default() },
        findings: Findings::default(),
        trace_ends: 0,
        swaps: Vec::new(),
        chosen_swaps: Vec::new(),
        inputs: InputFindings::default(),
        number_calls: Vec::new(),
        has_changing_alias: false,
    };
    parser.block()?;
    if parser.token.kind != Kind::End {
        return Err(parser.expected("<eof>"));
    }
    let mut findings = parser.findings;
    findings.edits.append(&mut parser.lexer.edits);
    if findings.gains_from_traces && !findings.needs_guards {
        findings.edits.append(&mut parser.chosen_swaps);
    }
    if !findings.needs_guards && !parser.has_changing_alias {
        findings.edits.append(&mut parser.number_calls);
        parser.inputs.finish();
        findings.inputs = Some(parser.inputs);
    }
    Ok(findings)
}

/// Tokens.
impl<'a> Parser<'a> {
    pub fn advance(&mut self) -> Parsed {
        self.previous = self.token;
        self.token = self.peeked.take().map_or_else(|| self.lexer.next(), Ok)?;
        Ok(())
    }

    /// The kind of the token after this one.
    pub fn peek(&mut self) -> Parsed<Kind> {
        let next = self.peeked.map_or_else(|| self.lexer.next(), Ok)?;
        Ok(self.peeked.insert(next).kind)
    }

    #[inline(always)]
    pub fn is(&self, text: &str) -> bool {
        self.token.kind == Kind::Symbol(symbol(text.as_bytes()))
    }

    #[inline(always)]
    pub fn accept(&mut self, text: &str) -> Parsed<bool> {
        if self.is(text) { self.advance().map(|()| true) } else { Ok(false) }
    }

    #[inline(always)]
    pub fn expect(&mut self, text: &str) -> Parsed {
        if self.is(text) { self.advance() } else { Err(self.expected(text)) }
    }

    fn expected(&self, text: &str) -> SyntaxError {
        self.token.error(&format!("'{text}' expected"))
    }

    pub fn close(&mut self, closer: &str, opener: &str, line: u32) -> Parsed {
        if self.is(closer) || line == self.token.line {
            return self.expect(closer);
        }
        Err(self.token.error(&format!("'{closer}' expected (to close '{opener}' at line {line})")))
    }

    pub fn name(&mut self) -> Parsed<&'a [u8]> {
        if self.token.kind != Kind::Name {
            return Err(self.expected("<name>"));
        }
        self.advance()?;
        Ok(self.previous.text)
    }

    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.nesting += 1;
        if self.nesting >= MAX_NESTING {
            let message = b"chunk has too many syntax levels".to_vec();
            return Err(SyntaxError { line: self.token.line, message });
        }
        let parsed = parse(self);
        self.nesting -= 1;
        parsed
    }
}

/// Scopes.
impl<'a> Parser<'a> {
    fn check_room_for_locals(&self, count: usize) -> Parsed {
        if self.locals.len() - self.function.first_local + count > MAX_LOCALS {
            let function = match self.function.line {
                0 => "main function".to_owned(),
                line => format!("function at line {line}"),
            };
            let message = format!("{function} has more than {MAX_LOCALS} local variables").into();
            return Err(SyntaxError { line: self.token.line, message });
        }
        Ok(())
    }

    fn declare(&mut self, name: &'a [u8], callee: Callee) -> Parsed {
        self.check_room_for_locals(1)?;
        let shadows = self.visible.insert(name, self.locals.len());
        let edits_if_constant = Vec::new();
        self.locals.push(Local { name, shadows, callee, input: None, uses: 0, edits_if_constant });
        Ok(())
    }

    fn scope<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        let outer = self.locals.len();
        let parsed = parse(self);
        for Local { name, shadows, edits_if_constant, .. } in self.locals.drain(outer..).rev() {
            self.findings.edits.extend(edits_if_constant);
            match shadows {
                Some(index) => self.visible.insert(name, index),
                None => self.visible.remove(name),
            };
        }
        parsed
    }

    fn start_region(&self) -> Region {
        Region { trace_ends: self.trace_ends, swaps: self.swaps.len() }
    }

    /// Returns whether the region has no call that ends a trace.
    fn end_region(&mut self, region: Region) -> bool {
        let is_traceable = region.trace_ends == self.trace_ends;
        let swaps = self.swaps.drain(region.swaps..);
        self.chosen_swaps.extend(swaps.filter(|_| is_traceable));
        is_traceable
    }

    /// Parses a function from its parameters to its `end`.
    pub fn function_body(&mut self, is_method: bool, line: u32) -> Parsed<Callee> {
        let inner = Function { line, first_local: self.locals.len(), ..Function::default() };
        let outer = std::mem::replace(&mut self.function, inner);
        let region = self.start_region();
        self.scope(|parser| {
            parser.parameters(is_method)?;
            let inputs = parser.note_parameters();
            let (body_start, last_parameter) = (parser.previous.end(), parser.locals.len());
            parser.statements()?;
            if parser.function.is_vararg && parser.locals[last_parameter - 1].uses > 0 {
                let declaration: &[u8] = match parser.function.uses_dots {
                    true => b"local arg;",
                    false => b"local arg={n=\x80.select('#',...),...};",
                };
                parser.findings.edits.push(Edit::insert(body_start, declaration));
            }
            parser.inputs.end_function(inputs, parser.token.line);
            parser.close("end", "function", line)
        })?;
        self.function = outer;
        let ends_traces = !self.end_region(region);
        Ok(Callee { origin: Origin::Script, ends_traces, ..Callee::default() })
    }

    /// If a library registers the function, its first two parameters are the keys and the arguments.
    fn note_parameters(&mut self) -> [Input; 2] {
        let inputs = self.inputs.begin_function();
        let parameters = &mut self.locals[self.function.first_local..];
        parameters.iter_mut().zip(inputs).for_each(|(local, input)| local.input = Some(input));
        if self.function.is_vararg {
            inputs.into_iter().for_each(|input| self.inputs.note(input, Uses::OTHER));
        }
        inputs
    }

    fn parameters(&mut self, is_method: bool) -> Parsed {
        self.expect("(")?;
        if is_method {
            self.declare(b"self", Callee::default())?;
        }
        let mut has_more = !self.is(")");
        while has_more {
            self.function.is_vararg = self.accept("...")?;
            let name = match self.token.kind {
                _ if self.function.is_vararg => b"arg",
                Kind::Name => self.name()?,
                _ => return Err(self.token.error("<name> or '...' expected")),
            };
            self.declare(name, Callee::default())?;
            has_more = !self.function.is_vararg && self.accept(",")?;
        }
        self.expect(")")
    }
}

/// Statements.
impl Parser<'_> {
    fn is_at_block_end(&self) -> bool {
        let is_keyword = self.is("end") || self.is("else") || self.is("elseif") || self.is("until");
        is_keyword || self.token.kind == Kind::End
    }

    fn block(&mut self) -> Parsed {
        self.scope(Self::statements)
    }

    fn statements(&mut self) -> Parsed {
        self.nested(|parser| {
            let mut was_last = false;
            while !was_last && !parser.is_at_block_end() {
                was_last = parser.is("return") || parser.is("break");
                parser.statement()?;
                parser.accept(";")?;
            }
            Ok(())
        })
    }

    fn statement(&mut self) -> Parsed {
        let line = self.token.line;
        if self.accept("local")? {
            self.local()
        } else if self.accept("if")? {
            self.conditional(line)
        } else if self.accept("return")? {
            self.results()
        } else if self.is("for") || self.is("while") || self.is("repeat") {
            let region = self.start_region();
            self.scope(|parser| parser.any_loop(line))?;
            self.findings.gains_from_traces |= self.end_region(region);
            Ok(())
        } else if self.accept("do")? {
            self.block()?;
            self.close("end", "do", line)
        } else if self.accept("function")? {
            self.named_function(line)
        } else if self.accept("break")? {
            if self.function.loops > 0 { Ok(()) } else { Err(self.token.error("no loop to break")) }
        } else {
            self.assignment_or_call()
        }
    }

    fn conditional(&mut self, line: u32) -> Parsed {
        loop {
            self.expression()?;
            self.expect("then")?;
            self.block()?;
            if !self.accept("elseif")? {
                break;
            }
        }
        if self.accept("else")? {
            self.block()?;
        }
        self.close("end", "if", line)
    }

    fn any_loop(&mut self, line: u32) -> Parsed {
        if self.accept("repeat")? {
            self.loop_body()?;
            self.close("until", "repeat", line)?;
            return self.expression().map(drop);
        }
        let opener = if self.accept("while")? {
            self.expression()?;
            "while"
        } else {
            self.for_header()?;
            "for"
        };
        self.expect("do")?;
        self.loop_body()?;
        self.close("end", opener, line)
    }

    fn loop_body(&mut self) -> Parsed {
        self.function.loops += 1;
        self.statements()?;
        self.function.loops -= 1;
        Ok(())
    }

    fn for_header(&mut self) -> Parsed {
        self.expect("for")?;
        let mut names = vec![self.name()?];
        if self.accept("=")? {
            self.expression()?;
            self.expect(",")?;
            self.expression()?;
            if self.accept(",")? {
                self.expression()?;
            }
        } else if self.is(",") || self.is("in") {
            while self.accept(",")? {
                self.check_room_for_locals(names.len() + 1)?;
                names.push(self.name()?);
            }
            self.expect("in")?;
            self.expressions()?;
        } else {
            return Err(self.token.error("'=' or 'in' expected"));
        }
        names.into_iter().try_for_each(|name| self.declare(name, Callee::default()))
    }

    fn local(&mut self) -> Parsed {
        if self.accept("function")? {
            let name = self.name()?;
            let index = self.locals.len();
            self.declare(name, Callee { origin: Origin::Script, ..Callee::default() })?;
            let callee = self.function_body(false, self.token.line)?;
            self.locals[index].callee = callee;
            self.findings.gains_from_traces |= self.locals[index].uses > 0 && !callee.ends_traces;
            return Ok(());
        }
        let mut names = smallvec::SmallVec::<[_; 4]>::new();
        while names.is_empty() || self.accept(",")? {
            self.check_room_for_locals(names.len() + 1)?;
            names.push((self.name()?, Callee::default(), None));
        }
        let mut values = 0;
        while self.accept(if values == 0 { "=" } else { "," })? {
            let region = self.start_region();
            let shape = self.passed_expression()?;
            if matches!(shape, Shape::Global(_) | Shape::Member(..)) {
                // An alias such as `local max = math.max` is usually made for a loop.
                self.end_region(region);
            }
            if let Some((_, callee, input)) = names.get_mut(values) {
                (*callee, *input) = (self.callee(shape), self.input_of(shape));
                // The local that it copies may hold another function by the time this runs.
                if callee.local.is_some() && callee.origin == Origin::SimpleBuiltin {
                    callee.origin = Origin::Builtin;
                }
            }
            values += 1;
        }
        for (name, callee, input) in names {
            self.declare(name, callee)?;
            self.locals.last_mut().expect("it was just declared").input = input;
        }
        Ok(())
    }

    fn named_function(&mut self, line: u32) -> Parsed {
        let root = self.variable()?;
        self.note_assignment(root);
        self.note_input_use(root, Uses::OTHER);
        while self.accept(".")? {
            self.name()?;
        }
        let is_method = self.accept(":")?;
        if is_method {
            self.name()?;
        }
        self.function_body(is_method, line).map(drop)
    }

    fn assignment_or_call(&mut self) -> Parsed {
        let mut target = self.suffixed()?;
        if let Shape::Call(_) = target {
            return Ok(());
        }
        loop {
            if matches!(target, Shape::Call(_) | Shape::Other) {
                return Err(self.token.error("syntax error"));
            }
            self.note_assignment(target);
            if !self.accept(",")? {
                break;
            }
            target = self.suffixed()?;
        }
        self.expect("=")?;
        self.expressions().map(drop)
    }

    fn note_assignment(&mut self, target: Shape<'_>) {
        match target {
            Shape::Global(_) | Shape::Member(..) => self.findings.needs_guards = true,
            Shape::Item(item) => self.inputs.note(item.whole_list(), Uses::OTHER),
            Shape::Local(index) => {
                self.has_changing_alias |= self.locals[index].callee.uses.is_some();
                self.locals[index].callee.origin = Origin::Unknown;
                self.locals[index].edits_if_constant.clear();
            }
            _ => {}
        }
    }

    /// Parses what follows `return`. In Lua 5.1 a tail call to a builtin keeps the caller's frame,
    /// so an error names the caller's line. LuaJIT drops the frame, so such calls are wrapped.
    fn results(&mut self) -> Parsed {
        if self.is_at_block_end() || self.is(";") {
            return Ok(());
        }
        let start = self.token.start;
        let Shape::Call(callee) = self.expressions()? else { return Ok(()) };
        let opening: &[u8] = match callee.origin {
            Origin::Script => return Ok(()),
            _ if self.one_result && self.function.line == 0 => b"(",
            Origin::SimpleBuiltin => b"(",
            Origin::Builtin => b" \x80.select(1,",
            Origin::Unknown => return Ok(()),
        };
        let edits = [Edit::insert(start, opening), Edit::insert(self.previous.end(), b")")];
        match callee.local {
            Some(index) => self.locals[index].edits_if_constant.extend(edits),
            None => self.findings.edits.extend(edits),
        }
        Ok(())
    }
}
