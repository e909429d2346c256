//! Hands a run its keys and arguments.
//!
//! Making Lua strings and tables, and collecting them, would take a fifth of a short script's time.
//! So where the source pass has shown that a script cannot tell, it gets something cheaper:
//!
//! - An item that only goes to `redis.call` is a reference to the request's own bytes.
//! - An item that goes to `tonumber` is that number already.
//! - A list whose items are only read is the table of an earlier run, filled again.

use super::lua::{Handle, ListBuilder, Slot, Stack};
use super::numbers;
use super::source::{ListUses, Uses};
use crate::resp::number::parse_int;

/// A table is used again only for a list up to these sizes, since it keeps its strings alive.
const MAX_REUSED_ITEMS: usize = 16;
const MAX_REUSED_ITEM_BYTES: usize = 1024;

/// Up to here, a Lua number holds every whole number exactly.
const MAX_EXACT: u64 = 1 << f64::MANTISSA_DIGITS;

/// The keys, then the arguments.
pub type Lists<'a> = [&'a [&'a [u8]]; 2];

/// For each of the two lists, a table of each length.
pub struct ReusedTables([[Handle; MAX_REUSED_ITEMS + 1]; 2]);

impl ReusedTables {
    pub fn new(stack: &mut Stack<'_>) -> Self {
        Self([(); 2].map(|()| {
            std::array::from_fn(|len| {
                ListBuilder::new(stack, len);
                stack.pop_handle()
            })
        }))
    }

    /// Pushes the table for `lists[list]`.
    #[inline(always)]
    pub fn push_list(&self, stack: &mut Stack<'_>, lists: Lists<'_>, list: usize, uses: &ListUses) {
        let items = lists[list];
        let is_small = || items.iter().all(|item| item.len() <= MAX_REUSED_ITEM_BYTES);
        let table = stack.len();
        match self.0[list].get(items.len()) {
            Some(reused) if !uses.escapes && is_small() => stack.push_held(reused),
            _ => _ = ListBuilder::new(stack, items.len()),
        }
        for (at, item) in items.iter().enumerate() {
            let (uses, index) = (uses.of_item(at), at as i32 + 1);
            if Uses::COMMAND.contains(uses) {
                stack.set_item_to(table, index, Slot::input_reference(2 * at + list));
            } else if let Some(number) = as_number(item, uses) {
                stack.set_item_to(table, index, Slot::number(number));
            } else {
                stack.push_text(item);
                stack.set_item(table, index);
            }
        }
    }
}

/// `item` as a Lua number, if none of the script's `uses` of it could tell that from the string.
#[inline(always)]
fn as_number(item: &[u8], uses: Uses) -> Option<f64> {
    if uses == Uses::TONUMBER {
        numbers::parse(item)
    } else if uses == Uses::TONUMBER | Uses::COMMAND {
        parse_int(item).filter(|whole| whole.unsigned_abs() <= MAX_EXACT).map(|whole| whole as f64)
    } else {
        None
    }
}

/// The bytes of the item that `value` refers to, if it is such a reference.
#[inline(always)]
pub fn referred_to<'a>(value: Slot<'_>, lists: Lists<'a>) -> Option<&'a [u8]> {
    let place = value.as_input_reference()?;
    lists[place % 2].get(place / 2).copied()
}
