//! Configuration files of the kinds that people deploy, which are in tests/configs/.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::support::from_file::start_from_file;
use crate::support::{Expect, TestServer, show};

/// Each file, a request, and a part of the reply that shows that the file is in force.
const FILES: [(&str, &str, &str); 20] = [
    ("analytics", "CONFIG GET hll-sparse-max-bytes", "15000"),
    ("ansible", "CONFIG GET cluster-replica-validity-factor", "\"0\""),
    ("cache", "CONFIG GET maxmemory-policy", "allkeys-lfu"),
    ("debian", "INFO persistence", "aof_enabled:0"),
    ("development", "DEBUG SLEEP 0", "OK"),
    ("docker", "CONFIG GET save", "\"60 1\""),
    ("from-redis-3", "CONFIG GET client-output-buffer-limit", "slave 536870912 134217728 120"),
    ("from-redis-6", "CONFIG GET bgsave-cpulist", "\"0\""),
    ("hardened", "KEYS *", "unknown command"),
    ("helm-primary", "FLUSHALL", "unknown command"),
    ("helm-replica", "CONFIG GET shutdown-on-sigterm", "nosave now"),
    ("large-host", "CONFIG GET maxmemory", "214748364800"),
    ("queue", "CONFIG GET aof-load-truncated", "\"no\""),
    ("reporting-replica", "CONFIG GET replica-read-only", "\"no\""),
    ("sentinel-managed", "ACL LIST", "user default on sanitize-payload #"),
    ("sessions", "CONFIG GET notify-keyspace-events", "gxE"),
    ("tls", "CONFIG GET tls-auth-clients", "optional"),
    ("unix-socket", "CONFIG GET unixsocketperm", "770"),
    ("users", "FLUSHALL", "NOPERM"),
    ("valkey", "CONFIG GET slowlog-log-slower-than", "5000"),
];

#[test]
fn each_file_starts_a_server_that_takes_writes() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/configs");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), FILES.len());
    for (name, request, part) in FILES {
        let started = start_from_file(&folder.join(format!("{name}.conf")));
        let (server, _dir) = started.unwrap_or_else(|said| panic!("{name}: {said}"));
        let mut client = server.connect();
        client.run("AUTH default s3cret").assert_ok();
        client.run("INCR visits").assert_is("1");
        let reply = show(&client.run(request));
        assert!(reply.contains(part), "{name}: {reply}");
    }
}

/// What the server says of a file that it refuses.
fn refusal(text: &str, flags: &[&str]) -> Option<String> {
    let include = [&["--include", "main.conf"], flags].concat();
    let write = |dir: &Path| fs::write(dir.join("main.conf"), text).unwrap();
    TestServer::try_start(&include, write).err()
}

#[test]
fn all_directives_that_cannot_be_used_are_listed_at_once() {
    let text = "cluster-enabled yes\ncluster-node-timeout 5000\nloadmodule /lib/a.so\n\
        search-workers 2\nmaxmemroy 1gb\n";
    let said = refusal(text, &["--timeout", "soon"]).unwrap();
    let faults = Vec::from_iter(said.lines().map(|line| line.rsplit(['/']).next().unwrap().trim()));
    assert_eq!(
        faults,
        [
            "tidelock: 5 directives cannot be used:",
            "main.conf:1: cluster-enabled: tidelock does not support cluster mode, so the only value is 'no'",
            "main.conf:3: loadmodule: tidelock does not support modules",
            "main.conf:4: search-workers: tidelock does not support modules",
            "main.conf:5: maxmemroy: tidelock has no such setting",
            "--timeout: argument couldn't be parsed into an integer",
        ]
    );
    let said = refusal(&"nonsense\n".repeat(1000), &[]).unwrap();
    assert!(said.contains("at least 100 directives") && said.lines().count() == 101);
    assert_eq!(refusal(&"include main.conf\n".repeat(5), &[]).unwrap().lines().count(), 1);
}

#[test]
fn a_later_directive_can_turn_a_missing_feature_off_again() {
    assert_eq!(refusal("cluster-enabled yes\n", &["--cluster-enabled", "no"]), None);
    assert!(refusal("cluster-enabled no\n", &["--cluster-enabled", "yes"]).is_some());
}

#[test]
fn any_part_of_an_included_path_may_have_wildcards() {
    let prepare = |dir: &Path| {
        for (folder, text) in [("b", "timeout 2"), ("a", "timeout 1\ndatabases 3"), ("c", "")] {
            fs::create_dir_all(dir.join("parts").join(folder)).unwrap();
            if !text.is_empty() {
                fs::write(dir.join("parts").join(folder).join("own.conf"), text).unwrap();
            }
        }
    };
    let flags = ["--include", "parts/*/own.conf", "--include", "missing/*.conf"];
    let server = TestServer::try_start(&flags, prepare).unwrap();
    let reply = server.connect().run("CONFIG GET timeout databases");
    reply.assert_is(r#"["timeout", "2", "databases", "3"]"#);
}

#[test]
fn the_file_may_come_from_standard_input_even_to_a_daemon() {
    let home = TempDir::new().unwrap();
    let mut starter = Command::new(env!("CARGO_BIN_EXE_tidelock"))
        .args(["-", "--daemonize", "yes", "--port", "0"])
        .current_dir(home.path())
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // Only the process that has detached opens its log, so only it can fail at this.
    starter.stdin.take().unwrap().write_all(b"logfile no/such/log\n").unwrap();
    let said = String::from_utf8(starter.wait_with_output().unwrap().stderr).unwrap();
    assert!(said.contains("no/such/log: No such file"), "{said}");
}
