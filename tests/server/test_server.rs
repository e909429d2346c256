//! `--test-server`, on which the wheel and the npm package rest.

use std::io::read_to_string;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::support::{Client, Expect, wait_until};

/// Also gives all that it wrote to standard error.
fn start(folder: &Path, flags: &[&str]) -> (Child, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidelock"));
    command.arg("--test-server").args(flags).current_dir(folder);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let said = read_to_string(child.stderr.take().unwrap()).unwrap();
    (child, said)
}

#[test]
fn it_writes_no_file_and_ends_with_its_input_even_during_a_script() {
    let folder = tempfile::tempdir().unwrap();
    let (mut child, said) = start(folder.path(), &["--busy-reply-threshold", "1"]);
    let port = said.strip_prefix("READY 127.0.0.1 ").unwrap().trim_end().parse().unwrap();
    let [mut client, mut other] =
        [(); 2].map(|()| Client::connect(SocketAddr::from(([127, 0, 0, 1], port))));
    client.run("SET k v").assert_ok();
    client.run("SAVE").assert_error_contains("folder");
    client.run("CONFIG SET script-timeout 0").assert_ok();
    client.send(&["EVAL", "while true do end", "0"]);
    wait_until("the script runs", || other.run("GET k").as_bytes() != Some(b"v"));

    drop(child.stdin.take());
    wait_until("it has ended", || child.try_wait().unwrap().is_some());
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_failed_start_gives_its_reason_in_place_of_the_address() {
    let folder = tempfile::tempdir().unwrap();
    for (flag, reason) in [("--daemonize", "cannot daemonize"), ("--appendonly", "folder")] {
        let (mut child, said) = start(folder.path(), &[flag, "yes"]);
        assert!(said.contains(reason) && !said.contains("READY"), "{said}");
        assert!(!child.wait().unwrap().success());
    }
}
