//! Every row of the command table against what a real Redis says of the same command.

use std::collections::{BTreeMap, BTreeSet};

use tidelock::commands::{Acl, Args, Keys};
use tidelock::executor::table::table;
use tidelock::resp::Frame;

use crate::peer::PeerServer;
use crate::support::generator::Generator;
use crate::support::{Client, TestServer, show};

const ONLY_HERE: [&str; 13] = [
    "clock",
    "clock|advance",
    "clock|help",
    "clock|set",
    "conflicts",
    "script|errors",
    "group",
    "group|force",
    "group|join",
    "group|help",
    "script|reload",
    "script|stats",
    "script|trace",
];
const WITH_MORE_ARGUMENTS: [&str; 2] = ["multi", "unwatch"];

fn is_extended(name: &str) -> bool {
    ONLY_HERE.contains(&name) || WITH_MORE_ARGUMENTS.contains(&name)
}

fn items(frame: Frame) -> Vec<Frame> {
    match frame {
        Frame::Array(items) | Frame::Set(items) => items,
        other => panic!("not a list: {}", show(&other)),
    }
}

/// COMMAND INFO without tips, subcommands and the prose in key specs.
fn info(client: &mut Client, name: &str) -> Vec<Frame> {
    let mut info = items(items(client.call(&["COMMAND", "INFO", name])).remove(0));
    let key_specs = items(info.remove(8)).into_iter().map(|spec| {
        let Frame::Map(mut fields) = spec else { panic!("a key spec is a map") };
        fields.retain(|(field, _)| field.as_bytes() != Some(b"notes"));
        Frame::Map(fields)
    });
    info.truncate(7);
    info.extend(key_specs);
    info
}

#[test]
fn every_row_has_the_flags_categories_and_key_specs_of_redis() {
    let (ours, redis) = (TestServer::start(&[]), PeerServer::start("redis", &[]));
    let mut clients = [ours.connect(), redis.connect()];
    clients.iter_mut().for_each(|client| drop(client.run("HELLO 3")));
    let mut differences = String::new();
    for name in table().all().map(|command| command.spec.name) {
        if ONLY_HERE.contains(&name) {
            continue;
        }
        let [ours, theirs] = clients.each_mut().map(|client| {
            let mut info = info(client, name);
            if WITH_MORE_ARGUMENTS.contains(&name) {
                info = vec![info[2].clone(), info[6].clone()];
            }
            Frame::Array(info)
        });
        // Redis queues MONITOR inside MULTI, and refuses it only at EXEC.
        let [ours, theirs] = [show(&ours), show(&theirs)]
            .map(|text| if name == "monitor" { text.replace(", no_multi", "") } else { text });
        if ours != theirs {
            differences += &format!("{name}\n  here:  {ours}\n  Redis: {theirs}\n");
        }
    }
    assert!(differences.is_empty(), "{differences}");
}

#[test]
fn each_category_lists_the_same_commands() {
    let (ours, redis) = (TestServer::start(&[]), PeerServer::start("redis", &[]));
    let is_shared = |name: &String| {
        table().all().any(|command| command.spec.name == name) && !is_extended(name)
    };
    for category in Acl::all().names() {
        let [ours, theirs] = [ours.connect(), redis.connect()].map(|mut client| {
            let names = items(client.call(&["COMMAND", "LIST", "FILTERBY", "ACLCAT", &category]));
            let names = names.iter().map(|name| String::from_utf8_lossy(name.as_bytes().unwrap()));
            names.map(String::from).filter(is_shared).collect::<BTreeSet<_>>()
        });
        assert!(!ours.is_empty(), "@{category}");
        assert_eq!(ours, theirs, "@{category}");
    }
}

#[test]
fn random_requests_have_the_same_keys_with_the_same_access() {
    let (ours, redis) = (TestServer::start(&[]), PeerServer::start("redis", &[]));
    let mut clients = [ours.connect(), redis.connect()];
    let (mut generator, mut differences) = (Generator::new(1, 0), BTreeMap::new());
    for command in table().all().filter(|command| !is_extended(command.spec.name)) {
        let rounds = if let Keys::None = command.spec.keys { 0 } else { 60 };
        for _ in 0..rounds {
            let request = generator.request(command);
            let args: Vec<&[u8]> = request.iter().map(Vec::as_slice).collect();
            // Where the number of keys is malformed, Redis goes by as many digits as it can read.
            if let Keys::Counted { count_at, .. } = command.spec.keys
                && args.len() > count_at
                && !Args(&args).int(count_at).is_ok_and(|count| (0..1 << 30).contains(&count))
            {
                continue;
            }
            for asked in ["GETKEYS", "GETKEYSANDFLAGS"] {
                let request = [&[b"COMMAND", asked.as_bytes()], &args[..]].concat();
                let [ours, theirs] = clients.each_mut().map(|client| show(&client.call(&request)));
                if ours != theirs {
                    let request = request.join(&b' ').escape_ascii().to_string();
                    differences.insert(
                        command.spec.name,
                        format!("{request:.200}: {ours:.200}, Redis {theirs:.200}"),
                    );
                }
            }
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}
