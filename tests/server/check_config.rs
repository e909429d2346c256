//! `--check-config`.

use std::process::Command;

use crate::support::TestServer;
use crate::support::certificates::Certificates;

/// Whether it passed, and what it said.
fn check(files: &Certificates, settings: &str) -> (bool, String) {
    std::fs::write(files.path("main.conf"), settings).unwrap();
    let listing = || files.shell("ls -lR --full-time");
    let before = listing();
    let output = Command::new(env!("CARGO_BIN_EXE_tidelock"))
        .args(["--check-config", "main.conf", "--bind", "127.0.0.1"])
        .current_dir(&files.0)
        .output()
        .unwrap();
    assert_eq!(listing(), before);
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

const TLS: &str =
    "tls-port 1\ntls-cert-file server.crt\ntls-key-file server.key\ntls-ca-cert-file ca.crt\n";

#[test]
fn a_good_configuration_passes_beside_its_running_server_and_nothing_is_made() {
    let (files, server) = (Certificates::new(), TestServer::start_durable(&[]));
    let in_use = format!("port {}\ndir {}\n", server.address.port(), server.dir().display());
    let new_files = format!("{TLS}daemonize yes\npidfile pid\nlogfile log\nunixsocket socket\n");
    for settings in [in_use, new_files] {
        assert_eq!(check(&files, &settings), (true, "The configuration is valid.\n".into()));
    }
    files.sign("server", "ca", -1, "");
    let (is_valid, said) = check(&files, TLS);
    assert!(is_valid && said.contains("the certificate has expired"), "{said}");
}

#[test]
fn what_would_stop_a_start_is_named() {
    let files = Certificates::new();
    files.shell(
        "mkdir lua; echo 'return (' > lua/bad.lua; echo 'user a on >s3cret +nope' > users.acl",
    );
    for (settings, reason) in [
        ("maxmemory lots", "main.conf:1: maxmemory"),
        ("aclfile users.acl", "users.acl:1"),
        ("user a on >s3cret +nope", "+nope"),
        ("rename-command nope other", "nope"),
        ("scripts lua", "bad.lua"),
        (&format!("{TLS}tls-key-file client.key"), "it is not the key of"),
        (&format!("{TLS}metrics-port 1"), "tls-port and metrics-port are both 1"),
        ("group shop", "it needs `etcd` too"),
        ("group shop\netcd https://127.0.0.1:1\netcd-cacert ca.key", "holds no certificate"),
        ("dir ca.crt/data", "Not a directory"),
        ("logfile missing/log", "logfile"),
        ("unixsocket missing/socket", "unixsocket"),
    ] {
        let (is_valid, said) = check(&files, settings);
        assert!(
            !is_valid && said.contains(reason) && !said.contains("s3cret"),
            "{settings}: {said}"
        );
    }
}
