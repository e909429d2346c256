//! Protocols, ciphers and sessions.

use std::process::{Command, Stdio};
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::{CipherSuite, HandshakeKind, NamedGroup};

use super::{start, wait_for_line};
use crate::support::Expect;
use crate::support::certificates::{Certificates, TlsClient};

#[test]
fn the_settings_choose_the_version_and_the_cipher() {
    use CipherSuite::*;
    let files = Certificates::new();
    let (server, secure) = start(&files, "");
    let mut operator = server.connect();
    // The client prefers AES-256, then ChaCha20, then AES-128.
    for (settings, suite) in [
        ("tls-protocols ''", TLS13_AES_256_GCM_SHA384),
        (
            "tls-ciphersuites TLS_AES_128_CCM_SHA256:TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256",
            TLS13_CHACHA20_POLY1305_SHA256,
        ),
        ("tls-prefer-server-ciphers yes", TLS13_AES_128_GCM_SHA256),
        ("tls-ciphers AES256-SHA", TLS13_AES_128_GCM_SHA256),
        (
            "tls-protocols 'TLSv1 TLSv1.1 tlsv1.2' tls-ciphers DEFAULT:!MEDIUM",
            TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
        ),
        ("tls-ciphers HIGH:!aNULL:!AES", TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256),
    ] {
        operator.run(&format!("CONFIG SET {settings}")).assert_ok();
        let mut client = files.connect(secure, "client");
        client.run("PING").assert_is("PONG");
        assert_eq!(client.tls().negotiated_cipher_suite().unwrap().suite(), suite, "{settings}");
    }
    wait_for_line(&server, "so only TLS 1.3 is offered");
    wait_for_line(&server, "versions before TLSv1.2 are not supported");
}

#[test]
fn key_exchange_uses_the_first_of_the_clients_curves_that_the_server_has() {
    let files = Certificates::new();
    let (_server, secure) = start(&files, "--tls-auth-clients no");
    for version in ["-tls1_2", "-tls1_3"] {
        for (curves, chosen) in [
            ("X25519:P-256:P-384", "X25519"),
            ("P-521:P-256:P-384:X25519", "prime256v1"),
            ("P-384:X25519:P-256", "secp384r1"),
            ("P-521:P-384:P-256", "secp384r1"),
        ] {
            let output = Command::new("openssl")
                .args(["s_client", version, "-groups", curves, "-connect", &secure.to_string()])
                .stdin(Stdio::null())
                .output()
                .unwrap();
            let text = String::from_utf8_lossy(&output.stdout);
            let key = text.lines().find(|line| line.contains("Temp Key"));
            assert!(key.is_some_and(|key| key.contains(chosen)), "{version} {curves}: {text}");
        }
    }
    let mut tool = files.connect(secure, "client");
    tool.run("PING").assert_is("PONG");
    assert_eq!(tool.tls().negotiated_key_exchange_group().unwrap().name(), NamedGroup::X25519);
    assert_eq!(tool.tls().handshake_kind(), Some(HandshakeKind::Full));
}

#[test]
fn a_session_is_resumed_with_its_user_until_the_settings_change() {
    let files = Certificates::new();
    let (server, secure) = start(&files, "--tls-auth-clients-user CN --user client on +@all");
    for protocol in ["TLSv1.2", "TLSv1.3"] {
        let mut config = Arc::unwrap_or_clone(files.options("client").load().unwrap());
        config.resumption = Resumption::default();
        let config = Arc::new(config);
        let is_resumed = || {
            let mut client = TlsClient::connect(secure, config.clone());
            client.run("ACL WHOAMI").assert_is("\"client\"");
            client.tls().handshake_kind() == Some(HandshakeKind::Resumed)
        };
        for (caching, expected) in [("yes", true), ("yes", true), ("no", false)] {
            let set = format!("CONFIG SET tls-protocols {protocol} tls-session-caching {caching}");
            server.connect().run(&set).assert_ok();
            assert_eq!([is_resumed(), is_resumed()], [false, expected], "{set}");
        }
    }
}

#[test]
fn relative_paths_count_from_dir_also_at_run_time() {
    let files = Certificates::new();
    let (server, secure) = start(&files, "--dir ./ --tls-cert-file server.crt");
    server.connect().run("CONFIG SET tls-key-file server.key").assert_ok();
    files.connect(secure, "client").run("PING").assert_is("PONG");
}
