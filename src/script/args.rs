//! Checks on the arguments of native functions, with Lua's own error messages.

use super::lua::{Stack, Table};
use super::numbers;

impl<'a> Stack<'a> {
    #[cold]
    pub fn fail_type(&self, at: usize, expected: &str) -> ! {
        let found = if at < self.args() { self.get(at).type_name() } else { "no value" };
        self.fail_argument(at + 1, format_args!("{expected} expected, got {found}"))
    }

    /// Whether an argument is there and is not nil.
    #[inline]
    pub fn has_arg(&self, at: usize) -> bool {
        at < self.args() && !self.get(at).is_nil()
    }

    #[inline]
    pub fn check_text(&mut self, at: usize) -> &'a [u8] {
        self.arg_text(at).unwrap_or_else(|| self.fail_type(at, "string"))
    }

    #[inline]
    pub fn check_table(&self, at: usize) -> Table<'_> {
        self.get(at).as_table().unwrap_or_else(|| self.fail_type(at, "table"))
    }

    /// An argument that is a number, or a string that spells one.
    #[inline]
    pub fn arg_number(&self, at: usize) -> Option<f64> {
        numbers::number_of(self.get(at)).filter(|_| at < self.args())
    }

    #[inline]
    pub fn check_number(&self, at: usize) -> f64 {
        self.arg_number(at).unwrap_or_else(|| self.fail_type(at, "number"))
    }

    #[inline]
    pub fn check_integer(&self, at: usize) -> i64 {
        numbers::truncate(self.check_number(at))
    }

    #[inline]
    pub fn optional_integer(&self, at: usize, default: i64) -> i64 {
        if self.has_arg(at) { self.check_integer(at) } else { default }
    }

    /// The index of an argument in a list of words.
    pub fn check_option(&mut self, at: usize, options: &[&str]) -> usize {
        let word = self.check_text(at);
        options.iter().position(|option| option.as_bytes() == word).unwrap_or_else(|| {
            let word = String::from_utf8_lossy(word);
            self.fail_argument(at + 1, format_args!("invalid option '{word}'"))
        })
    }
}
