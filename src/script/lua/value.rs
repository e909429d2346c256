//! Reads Lua values straight from LuaJIT's memory, at a fraction of the cost of its C API.
//!
//! The layouts are those of `lj_obj.h` with 64-bit references. Cargo.toml pins the LuaJIT release,
//! and `State::new` checks them against the C API.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use crate::store::cache_lines::prefetch_at;

#[cfg(not(all(target_pointer_width = "64", target_endian = "little")))]
compile_error!("the script engine needs a 64-bit little-endian target");

const TAG_SHIFT: u32 = 47;
const NIL: u32 = 0;
const FALSE: u32 = 1;
const TRUE: u32 = 2;
const LIGHT_USERDATA: u32 = 3;
const STRING: u32 = 4;
const THREAD: u32 = 6;
const FUNCTION: u32 = 8;
const TABLE: u32 = 11;
/// Only on processors where LuaJIT keeps integers apart from floats.
const INTEGER: u32 = 13;

/// The collector's mark on an object that it has finished scanning.
const BLACK: u8 = 4;

#[repr(C)]
struct RawString {
    header: [u8; 12],
    /// Zero until the string has been a key in some table.
    key_hash: u32,
    interning_hash: u32,
    len: u32,
}

#[repr(C)]
struct RawTable {
    next: usize,
    marked: u8,
    array: *mut u64,
    gray_list: usize,
    metatable: *const RawTable,
    nodes: *mut Node,
    array_len: u32,
    node_mask: u32,
}

#[repr(C)]
struct Node {
    value: u64,
    key: u64,
    next: *mut Node,
}

unsafe extern "C" {
    fn lj_tab_len(table: *const RawTable) -> u32;
    fn lj_tab_getinth(table: *const RawTable, key: i32) -> *const u64;
}

/// A value as LuaJIT stores it, in 64 bits. For `'a`, no Lua code runs and nothing is collected.
#[derive(Clone, Copy, PartialEq)]
pub struct Slot<'a>(u64, PhantomData<&'a ()>);

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Nil,
    Bool(bool),
    Number(f64),
    Text(&'a [u8]),
    Table(Table<'a>),
    Function,
    /// `cjson.null`, the only userdata that scripts can reach.
    Null,
    Thread,
}

impl<'a> Slot<'a> {
    pub const NIL: Self = Self(u64::MAX, PhantomData);

    /// # Safety
    /// `bits` must be a Lua value that stays alive and unchanged for `'a`.
    #[inline(always)]
    pub(super) unsafe fn from_bits(bits: u64) -> Self {
        Self(bits, PhantomData)
    }

    #[inline(always)]
    pub(super) fn bits(self) -> u64 {
        self.0
    }

    #[inline(always)]
    pub fn boolean(value: bool) -> Self {
        Self(!((1 + u64::from(value)) << TAG_SHIFT), PhantomData)
    }

    #[inline(always)]
    pub fn number(value: f64) -> Self {
        // The payload of a NaN could pass for a tag and a pointer.
        let plain = if value.is_nan() { f64::NAN.copysign(value) } else { value };
        Self(plain.to_bits(), PhantomData)
    }

    /// Stands for one of a run's keys or arguments. It is a light userdata whose address, unlike
    /// that of `cjson.null`, is not zero.
    #[inline(always)]
    pub fn input_reference(place: usize) -> Self {
        Self(u64::from(!LIGHT_USERDATA) << TAG_SHIFT | u64::from(place as u32 + 1), PhantomData)
    }

    #[inline(always)]
    pub fn as_input_reference(self) -> Option<usize> {
        u32::try_from(self.0.wrapping_sub(Self::input_reference(0).0)).ok().map(|it| it as usize)
    }

    #[inline(always)]
    fn tag(self) -> u32 {
        !((self.0 as i64 >> TAG_SHIFT) as u32)
    }

    /// Whether the collector must know what holds it.
    #[inline(always)]
    pub(super) fn is_collectable(self) -> bool {
        (STRING..INTEGER).contains(&self.tag())
    }

    #[inline(always)]
    fn address<T>(self) -> *mut T {
        (self.0 & ((1 << TAG_SHIFT) - 1)) as *mut T
    }

    #[inline(always)]
    pub fn is_nil(self) -> bool {
        self.0 == u64::MAX
    }

    #[inline(always)]
    pub fn is_truthy(self) -> bool {
        self.tag() > FALSE
    }

    #[inline(always)]
    pub fn is_function(self) -> bool {
        self.tag() == FUNCTION
    }

    #[inline(always)]
    pub fn as_number(self) -> Option<f64> {
        match self.tag() {
            INTEGER => Some(f64::from(self.0 as i32)),
            tag if tag > INTEGER => Some(f64::from_bits(self.0)),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn as_text(self) -> Option<&'a [u8]> {
        let string = self.address::<RawString>();
        // SAFETY: the tag says that this is a live string, whose bytes follow its header.
        (self.tag() == STRING).then(|| unsafe {
            std::slice::from_raw_parts(string.add(1).cast(), (*string).len as usize)
        })
    }

    /// Starts loading it, if it is a string.
    #[inline(always)]
    pub fn prefetch_text(self) {
        if self.tag() == STRING {
            let string = self.address::<RawString>();
            prefetch_at(string.cast());
            prefetch_at(string.wrapping_add(2).cast());
        }
    }

    #[inline(always)]
    pub fn as_table(self) -> Option<Table<'a>> {
        (self.tag() == TABLE).then(|| Table(self.address(), PhantomData))
    }

    #[inline(always)]
    pub fn value(self) -> Value<'a> {
        if let Some(text) = self.as_text() {
            return Value::Text(text);
        }
        if let Some(number) = self.as_number() {
            return Value::Number(number);
        }
        match self.tag() {
            NIL => Value::Nil,
            FALSE => Value::Bool(false),
            TRUE => Value::Bool(true),
            TABLE => Value::Table(Table(self.address(), PhantomData)),
            LIGHT_USERDATA => Value::Null,
            THREAD => Value::Thread,
            _ => Value::Function,
        }
    }

    /// The address of a table, a function or a coroutine.
    pub fn identity(self) -> usize {
        self.address::<u8>().addr()
    }

    pub fn type_name(self) -> &'static str {
        match self.value() {
            Value::Nil => "nil",
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::Text(_) => "string",
            Value::Table(_) => "table",
            Value::Function => "function",
            Value::Null => "userdata",
            Value::Thread => "thread",
        }
    }
}

/// A view of a table that ignores metamethods. Views are equal when they show the same table.
#[derive(Clone, Copy, PartialEq)]
pub struct Table<'a>(*const RawTable, PhantomData<&'a ()>);

impl<'a> Table<'a> {
    #[inline(always)]
    fn raw(self) -> &'a RawTable {
        // SAFETY: a view is made only from a live table, which nothing changes for `'a`.
        unsafe { &*self.0 }
    }

    /// The array part: the values of the keys 1, 2, 3..., nils included. LuaJIT's array starts with
    /// a slot for the key 0, which our patches leave unused.
    #[inline(always)]
    fn array(self) -> &'a [u64] {
        match self.raw().array_len as usize {
            0 => &[],
            // SAFETY: the table owns this many initialised values.
            len => unsafe { std::slice::from_raw_parts(self.raw().array.add(1), len - 1) },
        }
    }

    /// The hash part: all other keys and values, unused nodes included.
    #[inline(always)]
    fn nodes(self) -> &'a [Node] {
        // SAFETY: a table has one more node than its mask; one without any points at a dummy.
        unsafe { std::slice::from_raw_parts(self.raw().nodes, self.raw().node_mask as usize + 1) }
    }

    /// Whether the table has a hash part. Without one, every key is a positive whole number.
    #[inline(always)]
    pub fn may_have_fields(self) -> bool {
        self.raw().node_mask != 0
    }

    pub fn metatable(self) -> Option<Self> {
        let metatable = self.raw().metatable;
        (!metatable.is_null()).then_some(Self(metatable, PhantomData))
    }

    /// `#table`.
    #[inline]
    pub fn len(self) -> usize {
        // SAFETY: the table is alive, and the function only reads it.
        unsafe { lj_tab_len(self.0) as usize }
    }

    /// `rawget(table, name)` for a string.
    #[inline]
    pub fn field(self, name: Slot<'_>) -> Slot<'a> {
        // SAFETY: the address is inside this table.
        self.field_address(name).map_or(Slot::NIL, |value| unsafe { Slot::from_bits(*value) })
    }

    /// `rawget(table, index)` for an index that fits 32 bits.
    #[inline]
    pub fn item(self, index: i64) -> Slot<'a> {
        let bits = self.array().get((index as usize).wrapping_sub(1)).or_else(|| {
            let key = i32::try_from(index).ok().filter(|_| self.may_have_fields())?;
            // SAFETY: the table is alive. The function returns null or an address inside it.
            unsafe { lj_tab_getinth(self.0, key).as_ref() }
        });
        bits.map_or(Slot::NIL, |&bits| Slot(bits, PhantomData))
    }

    /// Every key and its value, in the order of `next`.
    #[inline]
    pub fn entries(self) -> impl Iterator<Item = (Slot<'a>, Slot<'a>)> {
        let items = (1u32..).zip(self.array());
        let items = items.map(|(key, &bits)| (Slot::number(key.into()), Slot(bits, PhantomData)));
        let fields = self.nodes().iter();
        let fields =
            fields.map(|node| (Slot(node.key, PhantomData), Slot(node.value, PhantomData)));
        items.chain(fields).filter(|(_, value)| !value.is_nil())
    }

    /// Where the value of a string key is, if the table has a node for that key.
    #[inline]
    pub(super) fn field_address(self, name: Slot<'_>) -> Option<*mut u64> {
        name.as_text()?;
        // SAFETY: `name` is a live string. Its masked hash picks a node of this table, and each
        // link of that node's chain is one too.
        unsafe {
            let slot = (*name.address::<RawString>()).key_hash & self.raw().node_mask;
            let mut node = self.raw().nodes.add(slot as usize);
            while !node.is_null() && (*node).key != name.0 {
                node = (*node).next;
            }
            (!node.is_null()).then(|| &raw mut (*node).value)
        }
    }

    /// Where the value of an index is, if that is in the array part.
    #[inline]
    pub(super) fn item_address(self, index: i64) -> Option<*mut u64> {
        let index = index as usize;
        (index.wrapping_sub(1) < self.array().len()).then(|| self.raw().array.wrapping_add(index))
    }

    pub(super) fn address(self) -> *const std::ffi::c_void {
        self.0.cast()
    }

    /// Whether a value may be stored without the garbage collector's write barrier.
    #[inline]
    pub(super) fn needs_no_barrier(self) -> bool {
        self.raw().marked & BLACK == 0
    }
}
