//! What code does with its keys and arguments, so that a run makes only the Lua values that it needs.
//!
//! The findings err on the safe side: whatever the parser does not recognise counts as
//! [`Uses::OTHER`].

use bitflags::bitflags;

/// Later items of a list share their findings with the items whose index is computed.
const SEPARATE_ITEMS: usize = 16;

bitflags! {
    /// The ways in which an item such as `KEYS[1]` is used, directly or through a local.
    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    pub struct Uses: u8 {
        /// As an argument of `redis.call` or `redis.pcall`.
        const COMMAND = 1;
        /// As the only argument of `tonumber`.
        const TONUMBER = 2;
        const OTHER = 4;
    }
}

/// How the list of keys, or that of arguments, is used.
#[derive(Clone, Copy, Debug, Default)]
pub struct ListUses {
    first_items: [Uses; SEPARATE_ITEMS],
    any_item: Uses,
    /// The table is used for more than reading its items and its length.
    pub escapes: bool,
}

/// The keys, then the arguments.
pub type InputUses = [ListUses; 2];

pub const UNKNOWN_USES: InputUses =
    [ListUses { first_items: [Uses::OTHER; _], any_item: Uses::OTHER, escapes: true }; 2];

impl ListUses {
    /// `at` counts from 0.
    #[inline]
    pub fn of_item(&self, at: usize) -> Uses {
        self.any_item | self.first_items.get(at).copied().unwrap_or_default()
    }

    fn add(&mut self, other: &Self) {
        self.first_items.iter_mut().zip(other.first_items).for_each(|(own, more)| *own |= more);
        self.any_item |= other.any_item;
        self.escapes |= other.escapes;
    }
}

/// An expression that may be a list of inputs, or one of its items.
#[derive(Clone, Copy)]
pub struct Input {
    /// An index into [`InputFindings::of_functions`], or `None` for `KEYS` and `ARGV`.
    function: Option<usize>,
    list: usize,
    part: Part,
}

#[derive(Clone, Copy)]
enum Part {
    Whole,
    /// Its position from 0, if the index is a constant.
    Item(Option<usize>),
}

impl Input {
    pub fn of_global(name: &[u8]) -> Option<Self> {
        let list = [&b"KEYS"[..], b"ARGV"].iter().position(|global| *global == name)?;
        Some(Self { function: None, list, part: Part::Whole })
    }

    pub fn is_list(self) -> bool {
        matches!(self.part, Part::Whole)
    }

    pub fn item(self, at: Option<usize>) -> Self {
        Self { part: Part::Item(at), ..self }
    }

    pub fn whole_list(self) -> Self {
        Self { part: Part::Whole, ..self }
    }

    /// A library can keep a closure for later runs, and with it the parameters that it captures.
    pub fn is_parameter(self) -> bool {
        self.function.is_some()
    }
}

/// The findings for one chunk.
#[derive(Default)]
pub struct InputFindings {
    of_globals: InputUses,
    /// For the first two parameters of each function, with the line of its `end`.
    of_functions: Vec<(u32, InputUses)>,
}

impl InputFindings {
    /// Gives what the function's first two parameters hold, if a library registers it.
    pub(super) fn begin_function(&mut self) -> [Input; 2] {
        let function = Some(self.of_functions.len());
        self.of_functions.push(Default::default());
        [0, 1].map(|list| Input { function, list, part: Part::Whole })
    }

    pub(super) fn end_function(&mut self, [keys, _]: [Input; 2], last_line: u32) {
        keys.function.into_iter().for_each(|at| self.of_functions[at].0 = last_line);
    }

    pub(super) fn note(&mut self, input: Input, uses: Uses) {
        let lists = input.function.map_or(&mut self.of_globals, |at| &mut self.of_functions[at].1);
        let list = &mut lists[input.list];
        match input.part {
            Part::Whole => (list.escapes, list.any_item) = (true, Uses::OTHER),
            Part::Item(Some(at @ ..SEPARATE_ITEMS)) => list.first_items[at] |= uses,
            Part::Item(_) => list.any_item |= uses,
        }
    }

    /// Sorts the functions by their last line, and merges those that share it.
    pub(super) fn finish(&mut self) {
        self.of_functions.sort_by_key(|(line, _)| *line);
        self.of_functions.dedup_by(|(line, uses), (kept_line, kept)| {
            let is_same = line == kept_line;
            kept.iter_mut().zip(uses).filter(|_| is_same).for_each(|(kept, more)| kept.add(more));
            is_same
        });
    }

    pub fn of_script(&self) -> InputUses {
        self.of_globals
    }

    pub fn of_function(&self, last_line: u32) -> Option<InputUses> {
        let at = self.of_functions.binary_search_by_key(&last_line, |(line, _)| *line).ok()?;
        Some(self.of_functions[at].1)
    }
}
