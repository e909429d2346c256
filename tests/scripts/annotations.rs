//! lua/annotations names exactly what the sandbox adds to Lua 5.1.

use std::collections::BTreeSet;

use crate::support::{Expect, TestServer};

const ANNOTATIONS: [&str; 2] = [
    include_str!("../../lua/annotations/redis.lua"),
    include_str!("../../lua/annotations/codecs.lua"),
];

const LIST_NAMES: &str = "
    local standard = {_G = 1, coroutine = 1, math = 1, os = 1, string = 1, table = 1}
    local names = {'KEYS', 'ARGV'}
    for global, value in pairs(_G) do
      if type(value) == 'table' and not standard[global] then
        names[#names + 1] = global
        for field in pairs(value) do
          if type(field) == 'string' and global ~= 'server' then
            names[#names + 1] = global .. '.' .. field
          end
        end
      end
    end
    return table.concat(names, ' ')";

#[test]
fn the_annotations_name_all_that_a_script_has_and_nothing_else() {
    let (mut annotated, mut class) = (BTreeSet::new(), "");
    for line in ANNOTATIONS.iter().flat_map(|text| text.lines()) {
        match Vec::from_iter(line.split([' ', '(']))[..] {
            ["---@class", name] => class = name,
            // A class with a dot in its name is only a type.
            ["---@field", field, ..] if !class.contains('.') => {
                annotated.insert(format!("{class}.{field}"));
            }
            ["function", name, ..] | [name, "=", ..] => _ = annotated.insert(name.to_owned()),
            _ => {}
        }
    }
    // Only a library that is being loaded has it.
    assert!(annotated.remove("redis.register_function"));

    let server = TestServer::start(&[]);
    let names = server.connect().call(&["EVAL", LIST_NAMES, "0"]).text();
    assert_eq!(annotated, BTreeSet::from_iter(names.split(' ').map(String::from)));
}
