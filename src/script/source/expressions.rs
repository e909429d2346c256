//! Follows the grammar of Lua 5.1's expressions, and notes what they do with globals.

use super::Edit;
use super::builtins::{self, Callee};
use super::input_uses::{Input, Uses};
use super::lexer::{Kind, symbol};
use super::parser::{Parsed, Parser};
use crate::resp::number::parse_int;

/// The kind of an expression, as far as this pass needs to know it.
#[derive(Clone, Copy)]
pub enum Shape<'a> {
    Global(&'a [u8]),
    Local(usize),
    /// A library's field. Its name is empty if it is computed.
    Member(&'a [u8], &'a [u8]),
    /// One of the keys or arguments.
    Item(Input),
    /// Any other table's field.
    Field,
    Call(Callee),
    /// A call, followed by `or` and what to use if it gives nothing.
    CallOrDefault(Callee),
    Function(Callee),
    Other,
}

impl<'a> Parser<'a> {
    /// Parses a list of expressions. Several of them count as [`Shape::Other`].
    pub fn expressions(&mut self) -> Parsed<Shape<'a>> {
        let mut shape = self.expression()?;
        while self.accept(",")? {
            self.expression()?;
            shape = Shape::Other;
        }
        Ok(shape)
    }

    pub fn expression(&mut self) -> Parsed<Shape<'a>> {
        let shape = self.passed_expression()?;
        self.note_input_use(shape, Uses::OTHER);
        Ok(shape)
    }

    /// If the expression is nothing but a key or an argument, the caller must note what becomes of it.
    /// Operator precedence is ignored, since it affects neither validity nor the findings.
    pub fn passed_expression(&mut self) -> Parsed<Shape<'a>> {
        self.nested(|parser| {
            let (mut is_alone, mut whole) = (true, Shape::Other);
            loop {
                let mut is_measured = false;
                while parser.accept("not")? || parser.accept("-")? || parser.accept("#")? {
                    (is_alone, is_measured) = (false, parser.previous.text == b"#");
                }
                let shape = parser.operand()?;
                match shape {
                    _ if is_alone && !parser.is_at_operator() => return Ok(shape),
                    Shape::Call(callee) if is_alone && parser.is("or") => {
                        whole = Shape::CallOrDefault(callee);
                    }
                    // `^` is the one operator that comes before `#`.
                    _ if is_measured && !parser.is("^") && parser.list_of(shape).is_some() => {}
                    _ => parser.note_input_use(shape, Uses::OTHER),
                }
                if !parser.is_at_operator() {
                    return Ok(whole);
                }
                parser.advance()?;
                is_alone = false;
            }
        })
    }

    fn is_at_operator(&self) -> bool {
        matches!(self.token.kind, Kind::Symbol(_))
            && matches!(
                self.token.text,
                [b'+' | b'-' | b'*' | b'/' | b'%' | b'^' | b'<' | b'>']
                    | b".."
                    | b"=="
                    | b"~="
                    | b"<="
                    | b">="
                    | b"and"
                    | b"or"
            )
    }

    fn operand(&mut self) -> Parsed<Shape<'a>> {
        let is_constant = self.is("nil") || self.is("true") || self.is("false");
        if is_constant || matches!(self.token.kind, Kind::Number | Kind::Text) {
            self.advance()?;
        } else if self.is("...") {
            if !self.function.is_vararg {
                return Err(self.token.error("cannot use '...' outside a vararg function"));
            }
            self.function.uses_dots = true;
            self.advance()?;
        } else if self.is("{") {
            self.table()?;
        } else if self.accept("function")? {
            return self.function_body(false, self.token.line).map(Shape::Function);
        } else {
            let shape = self.suffixed()?;
            self.note_use(shape);
            return Ok(shape);
        }
        Ok(Shape::Other)
    }

    fn table(&mut self) -> Parsed {
        let line = self.token.line;
        self.expect("{")?;
        while !self.is("}") {
            if self.token.kind == Kind::Name && self.peek()? == Kind::Symbol(symbol(b"=")) {
                self.advance()?;
                self.advance()?;
            } else if self.accept("[")? {
                self.expression()?;
                self.expect("]")?;
                self.expect("=")?;
            }
            self.expression()?;
            if !self.accept(",")? && !self.accept(";")? {
                break;
            }
        }
        self.close("}", "{", line)
    }

    pub fn variable(&mut self) -> Parsed<Shape<'a>> {
        let name = self.name()?;
        if let Some(&index) = self.visible.get(name) {
            self.locals[index].uses += 1;
            if index < self.function.first_local
                && let Some(captured) = self.locals[index].input.filter(|it| it.is_parameter())
            {
                self.inputs.note(captured, Uses::OTHER);
            }
            return Ok(Shape::Local(index));
        }
        if builtins::has_lua_version(b"", name) {
            self.swaps.push(Edit::insert(self.previous.start, b" \x80."));
        }
        Ok(Shape::Global(name))
    }

    /// A name or a bracketed expression, with any fields and calls that follow.
    pub fn suffixed(&mut self) -> Parsed<Shape<'a>> {
        let first = self.token;
        let mut shape = if first.kind == Kind::Name {
            self.variable()?
        } else if self.accept("(")? {
            self.expression()?;
            self.close(")", "(", first.line)?;
            Shape::Other
        } else {
            return Err(first.error("unexpected symbol"));
        };
        loop {
            shape = if self.accept(".")? {
                let name = self.name()?;
                if matches!(shape, Shape::Global(library) if builtins::has_lua_version(library, name))
                {
                    let remove = first.text.len();
                    self.swaps.push(Edit { at: first.start, remove, insert: b" \x80" });
                }
                self.field(shape, name)
            } else if self.accept("[")? {
                self.index(shape)?
            } else if self.accept(":")? {
                let callee = builtins::method(self.name()?);
                self.call(shape, callee)?
            } else if self.is("(") || self.is("{") || self.token.kind == Kind::Text {
                self.call(shape, self.callee(shape))?
            } else {
                return Ok(shape);
            };
        }
    }

    /// Parses what follows the `[` of `table[index]`.
    fn index(&mut self, table: Shape<'a>) -> Parsed<Shape<'a>> {
        let first = self.token;
        self.expression()?;
        let is_constant = first.kind == Kind::Number && self.previous.start == first.start;
        let constant = parse_int(first.text).filter(|_| is_constant);
        self.expect("]")?;
        Ok(match self.list_of(table) {
            Some(list) => Shape::Item(list.item(constant.and_then(|it| (it - 1).try_into().ok()))),
            None => self.field(table, b""),
        })
    }

    fn field(&mut self, table: Shape<'a>, name: &'a [u8]) -> Shape<'a> {
        match table {
            Shape::Global(library) if builtins::is_library(library) => Shape::Member(library, name),
            _ => {
                self.note_use(table);
                self.note_input_use(table, Uses::OTHER);
                Shape::Field
            }
        }
    }

    fn call(&mut self, target: Shape<'a>, callee: Callee) -> Parsed<Shape<'a>> {
        self.note_use(target);
        self.note_input_use(target, Uses::OTHER);
        self.trace_ends += usize::from(callee.ends_traces);
        let (line, name_end) = (self.token.line, self.previous.start + self.previous.text.len());
        if self.is("(") {
            if line != self.previous.line {
                return Err(self.token.error("ambiguous syntax (function call x new statement)"));
            }
            self.advance()?;
            let gets_number =
                !self.is(")") && self.arguments(callee.uses.unwrap_or(Uses::OTHER))?;
            if gets_number && matches!(target, Shape::Global(_)) {
                self.number_calls.push(Edit::insert(name_end, b"\x80"));
            }
            self.close(")", "(", line)?;
        } else if self.is("{") {
            self.table()?;
        } else if self.token.kind == Kind::Text {
            self.advance()?;
        } else {
            return Err(self.token.error("function arguments expected"));
        }
        Ok(Shape::Call(callee))
    }

    /// Parses the arguments of a function that puts them to these uses. True means that it is
    /// `tonumber`, and that its argument will usually have been made a number already.
    fn arguments(&mut self, mut uses: Uses) -> Parsed<bool> {
        loop {
            let first = self.token;
            let shape = self.passed_expression()?;
            let has_more = self.accept(",")?;
            if uses == Uses::TONUMBER && has_more {
                uses = Uses::OTHER;
            }
            self.note_input_use(shape, uses);
            if uses == Uses::TONUMBER
                && let Shape::Call(inner) | Shape::CallOrDefault(inner) = shape
                && (inner.uses, inner.local) == (Some(Uses::COMMAND), None)
            {
                let remove = first.text.len();
                self.number_calls.push(Edit { at: first.start, remove, insert: b" \x80" });
                return Ok(true);
            }
            if !has_more {
                return Ok(uses == Uses::TONUMBER && matches!(shape, Shape::Item(_)));
            }
        }
    }

    pub fn callee(&self, shape: Shape<'_>) -> Callee {
        match shape {
            Shape::Global(name) => builtins::function(b"", name),
            Shape::Member(library, name) => builtins::function(library, name),
            Shape::Local(index) => Callee { local: Some(index), ..self.locals[index].callee },
            Shape::Function(callee) => callee,
            _ => Callee::default(),
        }
    }

    /// The keys or arguments, or the one of them, that an expression may be.
    pub fn input_of(&self, shape: Shape<'_>) -> Option<Input> {
        match shape {
            Shape::Global(name) => Input::of_global(name),
            Shape::Local(index) => self.locals[index].input,
            Shape::Item(item) => Some(item),
            _ => None,
        }
    }

    fn list_of(&self, shape: Shape<'_>) -> Option<Input> {
        self.input_of(shape).filter(|input| input.is_list())
    }

    pub fn note_input_use(&mut self, shape: Shape<'_>, uses: Uses) {
        if let Some(input) = self.input_of(shape) {
            self.inputs.note(input, uses);
        }
    }

    /// Notes that the script uses the value itself, and not just one of its fields.
    fn note_use(&mut self, shape: Shape<'_>) {
        if let Shape::Global(name) = shape {
            self.findings.needs_guards |= builtins::leads_to_shared_table(name);
        }
    }
}
