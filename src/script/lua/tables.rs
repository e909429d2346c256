//! Makes and changes tables. Only `index_with_top` uses metamethods.
//!
//! How a table grew decides the order of `pairs`, and `#` where it has holes. Redis builds every
//! table that it hands to a script from an empty one, entry by entry. [`ListBuilder`] and
//! [`MapBuilder`] give the same tables without the intermediate sizes.
#![allow(unsafe_code)]

use std::cmp::Ordering;
use std::ffi::{c_int, c_void};

use mlua::ffi;

use super::stack::Stack;
use super::state::Handle;
use super::value::{Slot, Table};

unsafe extern "C-unwind" {
    fn lj_tab_reasize(
        thread: *mut ffi::lua_State,
        table: *const c_void,
        slots: u32,
    ) -> *const c_void;
    fn lj_tab_fill(thread: *mut ffi::lua_State, table: *const c_void, pairs: *const u64, len: u32);
}

/// The most items or fields that a new table has room for.
const MAX_RESERVED: usize = 1 << 26;

/// The size to which an array grows when `len` items are appended to it.
#[inline(always)]
fn grown_size(len: usize) -> usize {
    if len == 0 { 0 } else { len.min(MAX_RESERVED).next_power_of_two() }
}

/// Stores a value at an address in `table`, unless there is none or the collector would have to hear of it.
#[inline(always)]
fn store(table: Table<'_>, address: Option<*mut u64>, value: Slot<'_>) -> bool {
    let address = address.filter(|_| !value.is_collectable() || table.needs_no_barrier());
    // SAFETY: the address is in a live table, and callers hold the stack exclusively, so nothing
    // else reads that. The collector has yet to finish scanning the table, or ignores the value.
    address.inspect(|&address| unsafe { *address = value.bits() }).is_some()
}

/// Builds a list on top of the stack.
pub struct ListBuilder {
    table: usize,
    len: usize,
    has_holes: bool,
}

impl ListBuilder {
    /// Pushes a list to which at least `min_len` items will be added.
    #[inline(always)]
    pub fn new(stack: &mut Stack<'_>, min_len: usize) -> Self {
        Self { table: stack.push_table(grown_size(min_len), 0), len: 0, has_holes: false }
    }

    /// Replaces the top `len` values with a list that starts with them.
    #[inline]
    pub fn from_top(stack: &mut Stack<'_>, len: usize) -> Self {
        let mut list = Self::new(stack, len);
        let first = list.table - len;
        for at in first..list.table {
            stack.push_copy(at);
            list.add(stack);
        }
        stack.collapse_to(first);
        Self { table: first, ..list }
    }

    /// Pops the next item.
    #[inline]
    pub fn add(&mut self, stack: &mut Stack<'_>) {
        if stack.top().is_nil() && !self.has_holes {
            self.give_up_reserved_room(stack);
        }
        self.len += 1;
        stack.set_item(self.table, self.len as i32);
    }

    /// A list with holes grows differently, so from here on it does so by itself.
    #[cold]
    fn give_up_reserved_room(&mut self, stack: &mut Stack<'_>) {
        self.has_holes = true;
        let (table, slots) = (stack.table_at(self.table), grown_size(self.len) + 1);
        // SAFETY: the table is on the stack, and nothing is borrowed from it. Slot 0 is unused.
        unsafe { lj_tab_reasize(stack.thread, table.address(), slots as u32) };
    }
}

/// Builds a table of keys and values on top of the stack.
#[derive(Default)]
pub struct MapBuilder {
    len: usize,
}

impl MapBuilder {
    /// This many pairs wait on the stack, so that a small table is made at its final size.
    const BUFFERED: usize = 64;

    /// Takes the key and the value that were just pushed.
    #[inline]
    pub fn add(&mut self, stack: &mut Stack<'_>) {
        self.len += 1;
        match self.len.cmp(&Self::BUFFERED) {
            Ordering::Less => {}
            Ordering::Equal => self.make_table(stack),
            Ordering::Greater => stack.set_pair(stack.len() - 3),
        }
    }

    /// Leaves the table on top of the stack.
    #[inline]
    pub fn finish(self, stack: &mut Stack<'_>) {
        if self.len < Self::BUFFERED {
            self.make_table(stack);
        }
    }

    fn make_table(&self, stack: &mut Stack<'_>) {
        stack.expect_pushed(2 * self.len);
        let first = stack.len() - 2 * self.len;
        let table = stack.push_table(0, self.len);
        let (table, pairs) = (stack.table_at(table).address(), stack.address_of(first));
        // SAFETY: the table is new and has the room, and the pairs are on the stack below it.
        unsafe { lj_tab_fill(stack.thread, table, pairs, self.len as u32) };
        stack.collapse_to(first);
    }
}

impl Stack<'_> {
    /// Pushes a table with room for so many items and fields, and returns its position.
    #[inline(always)]
    pub fn push_table(&mut self, items: usize, fields: usize) -> usize {
        let (items, fields) = (items.min(MAX_RESERVED), fields.min(MAX_RESERVED));
        // SAFETY: Lua grows the stack by itself.
        unsafe { ffi::lua_createtable(self.thread, items as c_int, fields as c_int) };
        self.len() - 1
    }

    /// Pops a value into `table[index]`.
    #[inline(always)]
    pub fn set_item(&mut self, table: usize, index: i32) {
        self.expect_pushed(1);
        let target = self.table_at(table);
        if store(target, target.item_address(index.into()), self.top()) {
            return self.pop(1);
        }
        // SAFETY: both the table and the value are on the stack.
        unsafe { ffi::lua_rawseti_(self.thread, self.table_index(table), index) }
    }

    /// [`Self::set_item`] for a value that needs no place on the stack to stay alive.
    #[inline(always)]
    pub fn set_item_to(&mut self, table: usize, index: i32, value: Slot<'static>) {
        let target = self.table_at(table);
        if !store(target, target.item_address(index.into()), value) {
            self.push(value);
            self.set_item(table, index);
        }
    }

    /// Sorts the first `len` items of a table in place. Returns false, and does nothing, if some
    /// are outside its array part.
    pub fn sort_items(
        &mut self,
        table: usize,
        len: usize,
        compare: impl Fn(Slot<'_>, Slot<'_>) -> Ordering,
    ) -> bool {
        let table = self.table_at(table);
        let Some(first) = table.item_address(len as i64).and(table.item_address(1)) else {
            return false;
        };
        // SAFETY: the array holds that many values, which only change places, and the comparison
        // cannot reach the stack.
        unsafe {
            let items = std::slice::from_raw_parts_mut(first, len);
            items.sort_unstable_by(|&left, &right| {
                compare(Slot::from_bits(left), Slot::from_bits(right))
            });
        }
        true
    }

    /// Pops a value into a field that is not a metamethod.
    #[inline(always)]
    pub fn set_field(&mut self, table: &Handle, name: &Handle) {
        self.expect_pushed(1);
        let target = self.held(table).as_table().expect("the caller has checked for a table");
        if !store(target, target.field_address(self.held(name)), self.top()) {
            self.push_held(table);
            self.push_held(name);
            self.push_copy(self.len() - 3);
            self.set_pair(self.len() - 3);
            self.pop(1);
        }
        self.pop(1);
    }

    /// Pops a value, and the key below it, into a table.
    #[inline(always)]
    pub fn set_pair(&mut self, table: usize) {
        self.expect_pushed(2);
        // SAFETY: the table, the key and the value are on the stack.
        unsafe { ffi::lua_rawset(self.thread, self.table_index(table)) }
    }

    /// Pops a table and makes it the metatable of another.
    pub fn set_metatable(&mut self, table: usize) {
        self.expect_pushed(1);
        self.table_at(self.len() - 1);
        // SAFETY: both are tables.
        unsafe { ffi::lua_setmetatable(self.thread, self.table_index(table)) };
    }

    /// Replaces the key on top with `table[key]`.
    pub fn index_with_top(&mut self, table: usize) {
        self.expect_pushed(1);
        // SAFETY: both values are on the stack.
        unsafe { ffi::lua_gettable_(self.thread, self.index(table)) }
    }

    /// Moves the top value down to a position, and drops all above it.
    #[inline(always)]
    fn collapse_to(&mut self, at: usize) {
        let value = self.top().bits();
        self.pop(self.len() - at);
        // SAFETY: nothing was collected since the value left the stack.
        self.push(unsafe { Slot::from_bits(value) });
    }

    #[inline(always)]
    pub(super) fn table_at(&self, at: usize) -> Table<'_> {
        self.get(at).as_table().expect("the caller has checked for a table")
    }

    /// The C API's index of a table.
    #[inline(always)]
    fn table_index(&self, at: usize) -> c_int {
        self.table_at(at);
        at as c_int + 1
    }
}
