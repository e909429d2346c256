//! Replays the conversations in tests/cases/, which were recorded from Redis.
//! `TIDELOCK_CASES=watch/` runs only the cases whose id starts with that.

use std::fs;
use std::path::Path;
use std::time::Duration;

use tidelock::commands::flags::BLOCKING;
use tidelock::executor::table::table;
use tidelock::resp::words;

use crate::support::{Client, ClockedServer, wait_until};

fn can_block(command: &str) -> bool {
    let name = command.split(' ').next().unwrap();
    table().by_name(name.as_bytes()).is_some_and(|row| row.spec.flags.contains(BLOCKING))
}

/// The clock stands still, so that no reply depends on how fast the machine is.
fn move_clock_until_answered(server: &ClockedServer, client: &Client) {
    wait_until("the wait is over", || {
        server.clock.jump(Duration::from_millis(1));
        client.has_input()
    });
}

fn replay(server: &ClockedServer, case: &str) -> Result<(), String> {
    let mut clients: [Client; 2] = [server.connect(), server.connect()];
    for emptying in ["FLUSHALL", "SCRIPT FLUSH", "FUNCTION FLUSH"] {
        clients[0].run(emptying);
    }
    let (mut current, mut sent) = (0, "");
    for line in case.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        match line.split_once(' ').ok_or(format!("cannot read the line {line:?}"))? {
            (sender @ (">" | "2>"), command) => {
                (current, sent) = (usize::from(sender == "2>"), command);
                clients[current]
                    .send(&words::split(command.as_bytes()).ok_or("unbalanced quotes")?);
            }
            (kind @ ("<" | "<~"), escaped) => {
                let quoted = format!("\"{}\"", escaped.replace('"', "\\\""));
                let expected = words::split(quoted.as_bytes()).ok_or("a bad escape")?.remove(0);
                if can_block(sent) {
                    move_clock_until_answered(server, &clients[current]);
                }
                let (_, reply) =
                    clients[current].try_read_raw().map_err(|error| format!("{sent}: {error}"))?;
                if reply != expected && !(kind == "<~" && reply.starts_with(&expected)) {
                    return Err(format!(
                        "{sent}\n  expected {escaped}\n  received {}",
                        reply.escape_ascii()
                    ));
                }
            }
            ("until", rest) => {
                let (start, command) = rest.split_once(' ').ok_or("`until` needs a command")?;
                let (request, mut asker) = (
                    words::split(command.as_bytes()).ok_or("unbalanced quotes")?,
                    server.connect(),
                );
                wait_until(line, || {
                    asker.send(&request);
                    asker.try_read_raw().is_ok_and(|(_, reply)| reply.starts_with(start.as_bytes()))
                });
            }
            ("sleep", millis) => server.clock.jump(Duration::from_millis(millis.parse().unwrap())),
            _ => return Err(format!("cannot read the line {line:?}")),
        }
    }
    Ok(())
}

#[test]
fn every_recorded_reply_is_reproduced() {
    let wanted = std::env::var("TIDELOCK_CASES").unwrap_or_default();
    let (mut server, mut passed, mut failures) = (ClockedServer::stopped(), 0, Vec::new());
    for file in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases")).unwrap() {
        let file = file.unwrap();
        let Some(topic) = file
            .file_name()
            .to_str()
            .and_then(|name| name.strip_suffix(".cases"))
            .map(String::from)
        else {
            continue;
        };
        for case in fs::read_to_string(file.path()).unwrap().split("\n=== ").skip(1) {
            let (name, case) = case.split_once('\n').unwrap();
            let id = format!("{topic}/{name}");
            match id.starts_with(&wanted).then(|| replay(&server, case)) {
                None => {}
                Some(Ok(())) => passed += 1,
                Some(Err(failure)) => {
                    failures.push(format!("{id}: {failure}"));
                    server = ClockedServer::stopped();
                }
            }
        }
    }
    assert!(
        failures.is_empty(),
        "{}\n\n{passed} cases passed and {} failed",
        failures.join("\n"),
        failures.len()
    );
    assert!(passed > 0, "no case matches");
}
