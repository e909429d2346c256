//! Which files are read, whose certificates are accepted, and how they are renewed.

use std::net::SocketAddr;

use rustix::process::Signal;
use tidelock::tls::Certificate;

use super::{start, try_start, wait_for_line};
use crate::support::certificates::{Certificates, NEW_KEY};
use crate::support::{Expect, show};

const AUTHORITY: &str = "basicConstraints=critical,CA:TRUE";

fn is_let_in(files: &Certificates, address: SocketAddr, name: &str) -> bool {
    files.connect(address, name).try_run("PING").is_ok()
}

fn servers_name(files: &Certificates, address: SocketAddr) -> String {
    let mut client = files.connect(address, "client");
    client.run("PING").assert_is("PONG");
    let certificate = Certificate::parse(&client.tls().peer_certificates().unwrap()[0]).unwrap();
    String::from_utf8_lossy(certificate.common_name().unwrap()).into()
}

#[test]
fn keys_are_read_in_every_usual_form() {
    let files = Certificates::new();
    files.shell(
        "openssl genrsa -out rsa.key 2048
         openssl genpkey -algorithm ed25519 -out ed.key
         openssl ecparam -name secp384r1 -genkey -out ec.key",
    );
    ["rsa", "ed", "ec"].iter().for_each(|name| files.sign(name, "ca", 2, ""));
    let (server, secure) = start(&files, "--tls-key-file-pass 'open sesame'");
    let mut operator = server.connect();
    for (name, command) in [
        ("rsa", "cat rsa.key"),
        ("ed", "cat ed.key"),
        ("ec", "cat ec.key"),
        ("rsa", "openssl rsa -in rsa.key -traditional"),
        ("ec", "openssl pkey -in ec.key"),
        ("ec", "cat ec.crt ec.key"),
        ("ec", "openssl pkey -in ec.key -text"),
        ("rsa", r"printf '\xef\xbb\xbf'; sed 's/$/ \r\n/' rsa.key"),
        ("rsa", "openssl pkey -in rsa.key -aes256 -passout \"$P\""),
        ("ed", "openssl pkey -in ed.key -des3 -passout \"$P\""),
        ("ec", "openssl pkcs8 -topk8 -in ec.key -v2 aes128 -v2prf hmacWithSHA1 -passout \"$P\""),
        ("rsa", "openssl rsa -in rsa.key -traditional -des3 -passout \"$P\""),
        ("rsa", r#"openssl rsa -in rsa.key -traditional -aes128 -passout "$P" | sed 's/$/\r/'"#),
        ("ec", "openssl ec -in ec.key -aes192 -passout \"$P\""),
        ("ec", "openssl ec -in ec.key -aes256 -passout \"$P\""),
    ] {
        files.shell(&format!("P='pass:open sesame'; ({command}) > form.key"));
        let set = format!("CONFIG SET tls-cert-file ./{name}.crt tls-key-file ./form.key");
        assert_eq!(show(&operator.call(&files.words(&set))), "OK", "{command}");
        assert_eq!(servers_name(&files, secure), name, "{command}");
    }
}

#[test]
fn a_bad_file_stops_the_start_and_is_named() {
    let files = Certificates::new();
    files.shell(
        "openssl pkey -in server.key -aes256 -passout pass:right -out locked.key
         openssl ec -in server.key -aes256 -passout pass:right -out old.key
         openssl ecparam -name secp521r1 -genkey -out p521.key
         openssl x509 -in server.crt -outform der -out server.der
         (cat server.crt; head -3 ca.crt) > cut.crt
         mkfifo pipe",
    );
    for (flags, reason) in [
        ("--tls-cert-file ''", "tls-cert-file and tls-key-file must both be given"),
        ("--tls-cert-file ./none.crt", "none.crt: No such file"),
        ("--tls-cert-file ./server.der", "server.der: it holds no certificate in PEM"),
        ("--tls-cert-file ./cut.crt", "cut.crt: its PEM is damaged or cut short"),
        ("--tls-cert-file ./pipe", "pipe: it must be a regular file"),
        ("--tls-key-file ./server.crt", "it holds no private key"),
        ("--tls-key-file ./client.key", "client.key: it is not the key of the first certificate"),
        ("--tls-key-file ./p521.key", "P-256 or P-384"),
        ("--tls-key-file ./locked.key", "set tls-key-file-pass"),
        ("--tls-key-file ./locked.key --tls-key-file-pass s3cret", "passphrase does not open"),
        ("--tls-key-file ./old.key --tls-key-file-pass s3cret", "passphrase does not open"),
        ("--tls-ca-cert-file ''", "unless tls-auth-clients is no"),
        ("--tls-ca-cert-dir ./none", "tls-ca-cert-dir"),
        ("--tls-protocols TLSv1.1", "before TLSv1.2 are not supported"),
        ("--tls-protocols SSLv3", "tls-protocols"),
        ("--tls-ciphers nonsense", "tls-ciphers: it selects none of"),
        ("--tls-protocols TLSv1.2 --tls-ciphers aRSA", "no cipher for an ECDSA key"),
        ("--tls-ciphersuites TLS_AES_128_CCM_SHA256", "tls-ciphersuites: it selects none of"),
    ] {
        let said = try_start(&files, flags).err().expect(flags);
        assert!(said.contains(reason) && !said.contains("s3cret"), "{flags}: {said}");
    }
}

#[test]
fn a_client_is_let_in_just_if_openssl_would_accept_its_chain() {
    let files = Certificates::new();
    let issue_with_chain = |name: &str, issuer: &str| {
        files.issue(name, issuer, "");
        files.shell(&format!("cat {issuer}.crt >> {name}.crt"));
    };
    files.issue("middle", "ca", AUTHORITY);
    issue_with_chain("chained", "middle");
    files.issue("unchained", "middle", "");
    files.issue("modern", "ca", "extendedKeyUsage=clientAuth\nkeyUsage=critical,digitalSignature");
    files.issue("for-servers", "ca", "extendedKeyUsage=serverAuth");
    files.issue("odd", "ca", "1.2.3.4=critical,ASN1:NULL");
    files.issue("expired", "ca", "");
    files.sign("expired", "ca", -1, "");
    issue_with_chain("by-a-client", "client");
    issue_with_chain("by-a-modern-client", "modern");
    ["trusted", "stranger"].iter().for_each(|name| files.self_signed(name));
    files.issue("trusted-leaf", "stranger", "basicConstraints=CA:FALSE");
    files.issue("by-a-trusted-leaf", "trusted-leaf", "");
    files.shell(&format!(
        "openssl req -x509 {NEW_KEY} -subj /CN=ca -keyout twin.key -out twin.crt
         openssl ecparam -name prime256v1 -genkey -out lapsed.key
         openssl req -new -key lapsed.key -subj /CN=lapsed | openssl x509 -req -signkey lapsed.key -days -1 -out lapsed.crt
         cat ca.crt trusted.crt trusted-leaf.crt lapsed.crt > all.crt"
    ));
    files.issue("by-a-twin", "twin", "");
    files.issue("by-a-lapsed-ca", "lapsed", "");
    let (server, secure) = start(&files, "--tls-ca-cert-file ./all.crt");

    let good = "client modern middle chained trusted";
    let bad = "unchained for-servers odd expired by-a-client by-a-modern-client stranger \
        by-a-trusted-leaf by-a-twin by-a-lapsed-ca";
    for (names, expected) in [(good, true), (bad, false)] {
        for name in names.split(' ') {
            let verdict = files.shell(&format!(
                "openssl verify -purpose sslclient -CAfile all.crt -untrusted {name}.crt {name}.crt || true"
            ));
            assert_eq!(verdict.ends_with("OK\n"), expected, "OpenSSL, on {name}");
            assert_eq!(is_let_in(&files, secure, name), expected, "{name}");
        }
    }
    wait_for_line(&server, "has expired");
}

#[test]
fn tls_auth_clients_says_who_needs_a_certificate() {
    let files = Certificates::new();
    files.self_signed("stranger");
    let (server, secure) = start(&files, "");
    let let_in = || ["client", "", "stranger"].map(|name| is_let_in(&files, secure, name));
    assert_eq!(let_in(), [true, false, false]);
    server.connect().run("CONFIG SET tls-auth-clients optional").assert_ok();
    assert_eq!(let_in(), [true, true, false]);
    server.connect().run("CONFIG SET tls-auth-clients no tls-ca-cert-file ''").assert_ok();
    assert_eq!(let_in(), [true, true, true]);
}

#[test]
fn a_common_name_logs_a_client_in_if_that_user_is_enabled() {
    let files = Certificates::new();
    ["disabled", "unknown"].iter().for_each(|name| files.issue(name, "ca", ""));
    let users = "--requirepass pw --user client on ~own:* +@all --user disabled off nopass +@all";
    let (server, secure) = start(&files, users);
    files.connect(secure, "client").run("PING").assert_error_contains("NOAUTH");
    let mut operator = server.connect();
    operator.run("AUTH pw").assert_ok();
    operator.run("CONFIG SET tls-auth-clients-user cn").assert_ok();
    for name in ["disabled", "unknown"] {
        let mut client = files.connect(secure, name);
        client.run("PING").assert_error_contains("NOAUTH");
        client.run("AUTH pw").assert_ok();
    }
    let entry =
        r#""reason", "tls-cert", "context", "toplevel", "object", "", "username", "unknown""#;
    assert!(show(&operator.run("ACL LOG 1")).contains(entry));
    assert_eq!(operator.info("acl_access_denied_tls_cert"), "2");
    let mut client = files.connect(secure, "client");
    client.run("ACL WHOAMI").assert_is("\"client\"");
    client.run("GET other").assert_error_contains("NOPERM");
    client.run("RESET");
    client.run("PING").assert_error_contains("NOAUTH");
}

#[test]
fn a_folder_of_authorities_counts_its_linked_files_or_else_all() {
    let files = Certificates::new();
    files.self_signed("other");
    files.shell("mkdir cas; cp ca.crt cas/CA.PEM; cp other.crt ca.key cas");
    let (server, secure) = start(&files, "--tls-ca-cert-file '' --tls-ca-cert-dir ./cas");
    let let_in = || ["client", "other"].map(|name| is_let_in(&files, secure, name));
    assert_eq!(let_in(), [true, true]);
    files.shell("ln -s other.crt cas/$(openssl x509 -in other.crt -noout -hash).0");
    server.connect().call(&files.words("CONFIG SET tls-ca-cert-dir ./cas")).assert_ok();
    assert_eq!(let_in(), [false, true]);
}

#[test]
fn a_server_sends_its_intermediates_from_either_file() {
    let files = Certificates::new();
    files.issue("middle", "ca", AUTHORITY);
    files.issue("server", "middle", "");
    files.shell("cat server.crt middle.crt > chain.crt; cat middle.crt ca.crt > cas.crt");
    for (flags, is_whole) in
        [("", false), ("--tls-cert-file ./chain.crt", true), ("--tls-ca-cert-file ./cas.crt", true)]
    {
        let (_server, secure) = start(&files, flags);
        assert_eq!(is_let_in(&files, secure, "client"), is_whole, "{flags}");
    }
}

#[test]
fn certificates_are_renewed_without_a_restart_and_a_bad_pair_changes_nothing() {
    let files = Certificates::new();
    ["second", "third"].iter().for_each(|name| files.issue(name, "ca", ""));
    let (server, secure) = start(&files, "");
    let mut operator = files.connect(secure, "client");
    let reload = format!("CONFIG SET maxclients 77 tls-cert-file {}", files.path("server.crt"));

    files.shell("cp second.crt server.crt");
    operator.run(&reload).assert_error_contains("it is not the key of");
    operator.run("CONFIG GET maxclients").assert_is(r#"["maxclients", "10000"]"#);
    server.signal(Signal::HUP);
    wait_for_line(&server, "Keeping the old TLS certificates");
    assert_eq!(servers_name(&files, secure), "server");

    let left: u32 = server.connect().info("tls_cert_expires_in_seconds").parse().unwrap();
    assert!((86_400..=2 * 86_400).contains(&left));

    files.shell("cp second.key server.key");
    operator.run(&reload).assert_ok();
    assert_eq!(servers_name(&files, secure), "second");

    files.shell("cp third.crt server.crt; cp third.key server.key");
    server.signal(Signal::HUP);
    wait_for_line(&server, "Reloaded the TLS certificates");
    assert_eq!(servers_name(&files, secure), "third");

    operator.run("CONFIG SET tls-auto-reload-interval 1").assert_ok();
    files.shell("cp second.crt server.crt; cp second.key server.key");
    crate::support::wait_until("it reloads by itself", || servers_name(&files, secure) == "second");
    operator.run("PING").assert_is("PONG");
}

#[test]
fn a_passphrase_is_in_no_log() {
    let files = Certificates::new();
    let flags = "--tls-key-file-pass s3cret --slowlog-log-slower-than 0 --loglevel debug";
    let (server, _) = start(&files, flags);
    let (mut monitor, mut client) = (server.connect(), server.connect());
    monitor.run("MONITOR").assert_ok();
    let set =
        "CONFIG SET TLS-KEY-FILE-PASS s3cret tls-client-key-file-pass s3cret masterauth s3cret";
    for line in [set, "MULTI", set, "EXEC", "CONFIG SET tls-key-file-pass s3cret tls-ciphers x"] {
        assert!(!show(&client.run(line)).contains("s3cret"));
    }
    let mut shown = show(&client.run("SLOWLOG GET 100")) + &server.log();
    client.run("ECHO the-end");
    while !shown.contains("the-end") {
        shown += &monitor.read().text();
    }
    assert!(shown.contains("(redacted)") && !shown.contains("s3cret"), "{shown}");
}
