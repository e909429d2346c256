//! `tidelock races` on real servers and job queues, and `tidelock explore` on Python and Node.

use std::path::Path;
use std::process::Command;

use crate::clients::{installed, sources};
use crate::peer::PeerServer;
use crate::process::documented;
use crate::support::{Expect, TestServer};
use crate::tool::{Folder, Listener};

#[path = "../races/live.rs"]
mod live;

#[test]
fn each_kind_is_found_on_redis_and_valkey() {
    for peer in ["redis", "valkey"] {
        live::check_each_kind(PeerServer::start(peer, &[]).address);
    }
}

#[test]
fn the_manuals_user_may_listen_and_others_are_told_why_not() {
    let server = PeerServer::start("redis", &[]);
    let mut admin = server.connect();
    admin.run(documented("races.md", "ACL SETUSER").trim()).assert_ok();
    admin.run("ACL SETUSER app on >PASSWORD +ping").assert_ok();
    let url = |user| format!("redis://{user}:PASSWORD@{}", server.address);
    Listener::start_at(&url("races"), &[]).stop().assert(0, &["No races"]);
    Folder::new().run(&["races", "--url", &url("app")]).assert(2, &["NOPERM", "monitor"]);
}

/// Runs a client suite on Redis, and gives the findings on all keys.
fn findings_in(suite: &mut Command) -> Vec<String> {
    let server = PeerServer::start("redis", &[]);
    let [usual, all] =
        [&[][..], &["--queue-keys"]].map(|flags| Listener::start(server.address, flags));
    suite
        .env("TIDELOCK_PORT", server.address.port().to_string())
        .env("PYTHONDONTWRITEBYTECODE", "1");
    let output = suite.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let said = usual.stop();
    said.assert(0, &["No races and no warnings"]);
    assert!(said.json()["commands"].as_u64().unwrap() > 200);
    all.stop().findings()
}

fn python_suite(name: &str) -> Command {
    let mut suite = Command::new(installed("python").join("bin/python"));
    suite.args(["-m", "unittest", name]).current_dir(sources("python"));
    suite
}

#[test]
fn bullmq_celery_and_sidekiq_raise_no_alarm() {
    let (mut bullmq, mut sidekiq) = (Command::new("node"), Command::new("ruby"));
    bullmq.args(["--test", "bullmq.test.js"]).current_dir(installed("node"));
    sidekiq.arg(sources("ruby").join("sidekiq_test.rb"));
    for mut suite in [bullmq, python_suite("test_celery"), sidekiq] {
        let findings = findings_in(&mut suite);
        assert!(findings.iter().all(|finding| finding.starts_with("unprotected")), "{findings:?}");
    }
}

#[test]
fn rq_raises_no_alarm_though_it_reads_a_key_that_it_does_not_watch() {
    let findings = findings_in(&mut python_suite("test_rq"));
    assert!(findings[0].starts_with("unwatched_read rq:job::*:dependencies"), "{findings:?}");
}

const BUGS: [(&str, &str, &str); 5] = [
    ("check_then_act", "none", "follows a read that is out of date"),
    ("incr_expire", "disconnect", "it never ran"),
    ("unlock", "pause", "[lock expires]"),
    ("retried_script", "lost-reply", "it ran, but the client cannot know"),
    ("three_clients", "none", "follows a read that is out of date"),
];

fn check_bug(interpreter: &Path, program: &Path, (bug, faults, shown): (&str, &str, &str)) {
    let command = [interpreter.to_str().unwrap(), program.to_str().unwrap(), bug];
    let explore = |flags: &[&str], version: &[&str], folder: &Folder| {
        folder.run(&[&["explore", "--seconds", "600"], flags, &["--"], &command, version].concat())
    };
    let folder = Folder::new();
    explore(&["--faults", faults], &[], &folder).assert(1, &[shown]);
    explore(&["--replay", "tidelock-schedule.json"], &[], &folder).assert(1, &[shown]);
    explore(&["--faults", faults], &["fixed"], &folder).assert(0, &["That was every order"]);
}

#[test]
fn each_bug_is_found_in_python_and_its_fix_is_cleared() {
    let processes = ("processes", "none", "client 2");
    for bug in BUGS.into_iter().chain([processes]) {
        check_bug(&installed("python").join("bin/python"), &sources("python").join("racy.py"), bug);
    }
}

#[test]
fn each_bug_is_found_in_node_and_its_fix_is_cleared() {
    for bug in BUGS {
        check_bug(Path::new("node"), &installed("node").join("racy.js"), bug);
    }
}

#[test]
fn the_manuals_test_passes_by_itself_and_gives_the_manuals_timeline() {
    let (folder, python) = (Folder::new(), installed("python").join("bin/python"));
    let test = documented("races.md", "def test_");
    folder.write("test_seats.py", &test);
    let call = "import test_seats; test_seats.test_a_seat_is_sold_once()";
    let server = TestServer::start(&[]);
    let mut plain = Command::new(&python);
    plain
        .args(["-Bc", call])
        .current_dir(&folder.0)
        .env("REDIS_URL", format!("redis://{}", server.address));
    assert!(plain.status().unwrap().success());

    let explore =
        || folder.run(&["explore", "--seconds", "600", "--", python.to_str().unwrap(), "-c", call]);
    let said = explore();
    let shown = documented("races.md", "<- overwrites");
    let timeline = Vec::from_iter(shown.lines().filter(|line| line.starts_with("  "))).join("\n");
    assert!(said.assert(1, &[]).stdout.contains(&timeline), "{}", said.stdout);
    folder.write("test_seats.py", test + &documented("races.md", "nx=True"));
    explore().assert(0, &["That was every order"]);
}
