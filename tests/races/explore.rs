//! `tidelock explore -- COMMAND`, on the programs in programs.sh.

use std::collections::BTreeSet;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::wait_until;
use crate::tool::{Folder, Said};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/races/programs.sh");
const EVERYTHING: &str = "That was every order";

/// These programs do not sleep, so a short settling time is enough unless `flags` say otherwise.
fn arguments<'a>(flags: &'a str, program: &'a str) -> Vec<&'a str> {
    let flags = "explore --seconds 600 --settle 10ms".split(' ').chain(flags.split_whitespace());
    flags.chain(["--", "bash", PROGRAMS]).chain(program.split(' ')).collect()
}

fn explore(flags: &str, program: &str) -> Said {
    Folder::new().run(&arguments(flags, program))
}

#[test]
fn a_lost_update_is_shown_saved_and_replayed() {
    let folder = Folder::new();
    let timeline = "step a b --";
    let steps = "1 GET n -> nil 2 GET n -> nil 3 SET n 1 4 SET n 1 <- overwrites a change";
    let parts = [timeline, steps, "recipes counter", "| GET n gave 1"];
    folder.run(&arguments("", "counter unprotected")).assert(1, &parts);
    let replay = "--replay tidelock-schedule.json";
    folder.run(&arguments(replay, "counter unprotected")).assert(1, &parts);
    folder.run(&arguments(replay, "counter watched")).assert(0, &["It passed"]);
}

#[test]
fn protected_counters_are_cleared() {
    explore("", "counter watched").assert(0, &[EVERYTHING]);
    explore("", "counter locked").assert(0, &[EVERYTHING, "polls more than 3 times"]);
}

#[test]
fn a_client_that_starts_late_is_waited_for() {
    explore("--settle 300ms", "counter late").assert(1, &["overwrites"]);
}

#[test]
fn keys_that_a_script_does_not_declare_count() {
    explore("", "counter in_two_scripts").assert(1, &["EVAL (script) 0"]);
}

#[test]
fn each_order_is_run_once_and_equivalent_ones_never() {
    let folder = Folder::new();
    folder.run(&arguments("", "orders")).assert(0, &["6 orders of 3 clients", EVERYTHING]);
    let runs = folder.read("runs");
    assert_eq!((runs.lines().count(), BTreeSet::from_iter(runs.lines()).len()), (6, 6));

    let folder = Folder::new();
    folder.run(&arguments("", "independent")).assert(0, &["1 order of 3 clients", EVERYTHING]);
    assert_eq!(folder.read("runs"), "run\n");
}

#[test]
fn running_out_of_time_is_not_called_everything() {
    explore("--seconds 0.001", "orders").assert(0, &["That was not everything"]);
}

#[test]
fn a_bug_that_needs_three_clients_is_found() {
    explore("", "three_clients").assert(1, &["step a b c", "follows a read that is out of date"]);
}

#[test]
fn another_client_can_come_between_the_commands_of_a_pipeline() {
    explore("", "pipeline").assert(1, &["MGET y -> [nil] <- runs before step 4 4 SET y 1"]);
}

#[test]
fn a_client_is_tried_even_if_the_program_can_end_without_it() {
    explore("", "ends_early").assert(1, &["SET flag 1", "GET flag -> \"1\""]);
}

#[test]
fn blocking_commands_are_ordered_too() {
    explore("", "queue early").assert(1, &["GET job -> nil"]);
    explore("", "queue late").assert(0, &[EVERYTHING]);
}

#[test]
fn a_missed_message_is_a_hang_in_that_order() {
    explore("", "news early").assert(0, &[EVERYTHING]);
    explore("--timeout 3s", "news late")
        .assert(2, &["hangs in this order", "PUBLISH news sent -> 0"]);
}

#[test]
fn each_fault_finds_its_bug_and_only_when_asked() {
    for (fault, others, program, shown) in [
        ("disconnect", "pause", "incr_expire", "EXPIRE hits 60 [disconnect] <- it never ran"),
        ("lost-reply", "disconnect,pause", "retry", "[lost-reply] <- it ran"),
        ("pause", "none", "unlock get", "[lock expires]"),
    ] {
        let folder = Folder::new();
        folder.run(&arguments(&format!("--faults {fault}"), program)).assert(1, &[shown]);
        folder.run(&arguments("--replay tidelock-schedule.json", program)).assert(1, &[shown]);
        explore(&format!("--faults {others}"), program).assert(0, &[EVERYTHING]);
    }
    explore("--faults pause", "unlock delex").assert(0, &[EVERYTHING]);
}

#[test]
fn keys_expire_while_the_program_sleeps_but_not_while_it_is_held() {
    explore("--settle 1100ms", "short_lease").assert(0, &[]);
    explore("", "sleeps_past_expiry").assert(0, &[]);
}

#[test]
fn a_program_that_cannot_be_explored_gets_its_own_message() {
    explore("", "fails").assert(2, &["fails with no interleaving", "code 3", "| always wrong"]);
    explore("", "fails_once").assert(2, &["both passed and failed"]);
    explore("", "true").assert(2, &["never connected"]);
    let folder = Folder::new();
    folder.run(&["explore", "--", "./missing"]).assert(2, &["cannot run ./missing"]);
    folder.run(&["explore", "--faults", "fire", "--", "true"]).assert(2, &["the faults are"]);
    folder.write("other.json", "{}");
    folder.run(&arguments("--replay other.json", "true")).assert(2, &["cannot replay other.json"]);
}

#[test]
fn the_command_and_the_environment_name_the_same_server() {
    let check = r#"[[ $REDIS_URL == {url} && {url} == redis://$REDIS_HOST:{port} ]] && : <> /dev/tcp/$REDIS_HOST/$REDIS_PORT"#;
    Folder::new().run(&["explore", "--", "bash", "-c", check]).assert(0, &["nothing to reorder"]);
}

fn living(folder: &Folder) -> usize {
    let is_alive = |pid: &&str| {
        std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z"))
    };
    assert_eq!(folder.read("pids").lines().count(), 2);
    folder.read("pids").lines().filter(is_alive).count()
}

#[test]
fn no_process_is_left_behind() {
    for (flags, program, code, part) in [
        ("", "leaves_children", 0, "No failure"),
        ("--timeout 2s", "hangs", 2, "hangs with no interleaving"),
    ] {
        let folder = Folder::new();
        folder.run(&arguments(flags, program)).assert(code, &[part]);
        assert_eq!(living(&folder), 0);
    }
    for (signal, code) in
        [(Signal::INT, Some(130)), (Signal::TERM, Some(130)), (Signal::KILL, None)]
    {
        let folder = Folder::new();
        let mut command = folder.command(&arguments("--timeout 600s", "hangs"));
        let mut explorer = command.stderr(Stdio::null()).spawn().unwrap();
        wait_until("the program has started", || folder.read("pids").lines().count() == 2);
        kill_process(Pid::from_child(&explorer), signal).unwrap();
        assert_eq!(explorer.wait().unwrap().code(), code);
        wait_until("the program has ended", || living(&folder) == 0);
    }
}
