//! All of a server's data as lines of text, read with ordinary commands over RESP2.

use tidelock::resp::{Frame, words};

use super::{Expect, show};

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// Hashes and sets as they are listed, which a rollback must keep.
    Exact,
    Sorted,
}

/// Dumps the first `databases` databases, and leaves database 0 selected.
pub fn dump(
    databases: usize,
    order: Order,
    mut call: impl FnMut(&[&[u8]]) -> Frame,
) -> Vec<String> {
    let mut lines = Vec::new();
    for db in (0..databases).rev() {
        call(&[b"SELECT", db.to_string().as_bytes()]).assert_ok();
        for key in call(&[b"KEYS", b"*"]).items().unwrap() {
            let key = key.as_bytes().unwrap();
            let unordered = |frame: Frame, width: usize| {
                let mut items: Vec<_> = frame
                    .items()
                    .unwrap()
                    .chunks(width)
                    .map(|item| show(&Frame::Array(item.into())))
                    .collect();
                if order == Order::Sorted {
                    items.sort();
                }
                items.concat()
            };
            let kind = call(&[b"TYPE", key]).text();
            let value = match kind.as_str() {
                "string" => show(&call(&[b"GET", key])),
                "list" => show(&call(&[b"LRANGE", key, b"0", b"-1"])),
                "hash" => {
                    let pairs = call(&[b"HGETALL", key]);
                    let times = field_expiry(key, &pairs, &mut call);
                    unordered(pairs, 2) + &unordered(times, 2)
                }
                "set" => unordered(call(&[b"SMEMBERS", key]), 1),
                "zset" => show(&call(&[b"ZRANGE", key, b"0", b"-1", b"WITHSCORES"])),
                "stream" => show(&without_layout(
                    call(&[b"XINFO", b"STREAM", key, b"FULL", b"COUNT", b"0"]),
                    order,
                )),
                _ => continue,
            };
            let expiry = call(&[b"PEXPIRETIME", key]).int();
            lines.push(format!("db{db} {} {kind} expires {expiry}: {value}", words::quote(key)));
        }
    }
    lines.sort();
    lines
}

/// Each field that expires, followed by its time. A server that lacks the command has none.
fn field_expiry(key: &[u8], pairs: &Frame, call: impl FnOnce(&[&[u8]]) -> Frame) -> Frame {
    let fields = pairs.items().unwrap().iter().step_by(2);
    let count = fields.len().to_string();
    let mut request = vec![&b"HPEXPIRETIME"[..], key, b"FIELDS", count.as_bytes()];
    request.extend(fields.clone().map(|field| field.as_bytes().unwrap()));
    let times = call(&request);
    let timed = fields.zip(times.items().unwrap_or_default()).filter(|(_, time)| time.int() > 0);
    Frame::Array(timed.flat_map(|(field, time)| [field.clone(), time.clone()]).collect())
}

/// Drops the fields of XINFO that tell how a stream is stored, and those that are not replicated.
fn without_layout(frame: Frame, order: Order) -> Frame {
    const LOCAL: [&[u8]; 7] = [
        b"radix-tree-keys",
        b"radix-tree-nodes",
        b"seen-time",
        b"active-time",
        b"pids-tracked",
        b"iids-tracked",
        b"iids-duplicates",
    ];
    let Frame::Array(items) = frame else { return frame };
    let local = &LOCAL[..if order == Order::Exact { 2 } else { 7 }];
    let (mut items, mut kept) = (items.into_iter(), Vec::new());
    while let Some(item) = items.next() {
        if item.as_bytes().is_some_and(|name| local.contains(&name)) {
            items.next();
        } else {
            kept.push(without_layout(item, order));
        }
    }
    Frame::Array(kept)
}

/// Panics with the first line that differs.
#[track_caller]
pub fn assert_same(expected: &[String], actual: &[String], context: &str) {
    let lines = 0..expected.len().max(actual.len());
    if let Some(at) = lines.into_iter().find(|&at| expected.get(at) != actual.get(at)) {
        panic!("{context}\nexpected: {:?}\n  actual: {:?}", expected.get(at), actual.get(at));
    }
}
