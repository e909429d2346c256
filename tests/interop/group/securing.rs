//! Passwords and TLS, between the members and towards etcd.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use tidelock::config::Loader;

use super::cluster::eventually;
use crate::etcd::{Etcd, lasting_address};
use crate::peer::free_address;
use crate::support::{Client, Expect, TestServer, show};

fn member(urls: &str, flags: &[&str]) -> TestServer {
    TestServer::start_durable(&[&["--group", "safe", "--etcd", urls], flags].concat())
}

fn until_writable(server: &TestServer, password: &str) {
    eventually("it takes a write", || {
        let mut client = server.connect();
        client.try_call(&["AUTH", password]).ok()?;
        (show(&client.try_call(&["SET", "k", "1"]).ok()?) == "OK").then_some(())
    });
}

fn until_etcd_error(server: &TestServer, part: &str) {
    eventually(part, || server.connect().run("INFO group").text().contains(part).then_some(()));
}

/// Makes `NAME.pem` and `NAME.key`, signed by `ca.pem` unless it is that one.
fn make_certificate(folder: &Path, name: &str, ip: &str) {
    let mut line = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} \
         -keyout {name}.key -out {name}.pem"
    );
    if name != "ca" {
        line += &format!(
            " -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:{ip} -addext basicConstraints=CA:FALSE"
        );
    }
    let output =
        Command::new("openssl").args(line.split(' ')).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn etcd_is_reached_over_tls_with_a_client_certificate() {
    let (folder, address) = (TempDir::new().unwrap(), lasting_address());
    ["ca", "etcd", "member"]
        .iter()
        .for_each(|name| make_certificate(folder.path(), name, &address.ip().to_string()));
    let [ca, cert, key, own_cert, own_key] =
        ["ca.pem", "etcd.pem", "etcd.key", "member.pem", "member.key"]
            .map(|name| folder.path().join(name).display().to_string());
    let flags =
        ["--cert-file", &cert, "--key-file", &key, "--client-cert-auth", "--trusted-ca-file", &ca];
    let etcd = Etcd::start_at(address, "https", &flags.map(String::from));

    until_etcd_error(&member(&etcd.url, &[]), "certificate");
    until_etcd_error(&member(&etcd.url, &["--etcd-cacert", &ca]), "group_etcd_error");
    let flags = [
        "--etcd-cacert",
        &ca,
        "--etcd-cert",
        &own_cert,
        "--etcd-key",
        &own_key,
        "--group-copies",
        "1",
    ];
    until_writable(&member(&etcd.url, &flags), "");
    let flags = ["--group", "g", "--etcd", &etcd.url, "--etcd-cacert", &key];
    assert!(TestServer::try_start(&flags, |_| {}).err().unwrap().contains("holds no certificate"));
}

#[test]
fn passwords_work_for_etcd_between_members_and_on_the_sentinel_port() {
    let mut etcd = Etcd::start();
    etcd.control(&["user", "add", "root:etcd-secret"]);
    etcd.control(&["auth", "enable"]);
    let wrong = member(&etcd.url, &["--etcd-user", "root", "--etcd-password", "guess"]);
    until_etcd_error(&wrong, "authentication failed");
    assert!(!wrong.log().contains("guess"));

    // Nothing listens at the first URL.
    let (urls, sentinel) = (format!("{},{}", lasting_address(), etcd.url), free_address());
    let flags = [
        "--etcd-user",
        "root",
        "--etcd-password",
        "etcd-secret",
        "--requirepass",
        "ours",
        "--group-timeout",
        "600000",
    ];
    let port = sentinel.port().to_string();
    let first = member(
        &urls,
        &[&flags[..], &["--sentinel-port", &port, "--sentinel-password", "ask"]].concat(),
    );
    eventually("it has founded the group", || {
        first.log().contains("primary of epoch").then_some(())
    });
    let second = member(&urls, &flags);
    until_writable(&first, "ours");
    let mut asker = Client::connect(sentinel);
    asker.run("SENTINEL masters").assert_error_contains("NOAUTH");
    asker.run("AUTH ours").assert_error_contains("WRONGPASS");
    let refusal =
        format!("Failed login user=default from={}", asker.stream().local_addr().unwrap());
    assert!(first.log().contains(&refusal), "{}", first.log());
    asker.run("AUTH ask").assert_ok();
    assert!(show(&asker.run("SENTINEL replicas safe")).contains(&second.address.to_string()));

    let mut admin = first.connect();
    admin.run("AUTH ours").assert_ok();
    admin.run("CONFIG SET sentinel-password changed-secret").assert_ok();
    asker.run("AUTH changed-secret").assert_ok();
    let shown = ["CONFIG GET *", "INFO everything", "SLOWLOG GET"].map(|it| show(&admin.run(it)));
    for text in shown.into_iter().chain([first.log()]) {
        assert!(!text.contains("-secret") && !text.contains("ours"), "{text}");
    }

    // Its tokens do not outlast a restart.
    etcd.kill();
    etcd.restart();
    eventually("the primary has changed", || {
        let mut client = first.connect();
        client.try_call(&["AUTH", "ours"]).and_then(|_| client.try_call(&["FAILOVER"])).ok()?;
        second.log().contains("This member is the primary").then_some(())
    });
    until_writable(&second, "ours");
}

#[test]
fn a_rewritten_file_has_the_passwords_that_a_member_must_send() {
    let (folder, nowhere) = (TempDir::new().unwrap(), lasting_address().to_string());
    let file = folder.path().join("tidelock.conf");
    std::fs::write(&file, "").unwrap();
    let mut loader = Loader::default();
    loader.read_file(&file).unwrap();
    for (name, value) in [
        ("requirepass", "ours"),
        ("group", "safe"),
        ("etcd", &nowhere),
        ("etcd-user", "root"),
        ("etcd-password", "theirs"),
    ] {
        loader.read_flag(name.as_bytes(), &[value.into()]);
    }
    loader.finish().unwrap().rewrite(&file).unwrap();
    let text = std::fs::read_to_string(&file).unwrap();
    assert!(
        text.contains("requirepass ours\n") && text.contains("etcd-password theirs\n"),
        "{text}"
    );

    let hash = format!("#{}", "0".repeat(64));
    let flags = ["--group", "safe", "--etcd", &nowhere, "--requirepass", &hash];
    assert!(TestServer::try_start(&flags, |_| {}).err().unwrap().contains("with a hash"));
}
