//! Flags, the configuration file and CONFIG.

use std::fs::{self, Permissions};
use std::net::SocketAddr;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use crate::support::{Client, Expect, PATIENCE, TestServer, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tidelock::config::{Config, Loader, Meaning, Setting};

/// A server that was started from `main.conf` in a folder of its own, and has detached.
struct Daemon {
    home: TempDir,
    address: SocketAddr,
}

const DAEMON: &str =
    "port 0\nbind 127.0.0.1\ndaemonize yes\npidfile server.pid\nlogfile server.log\n";

fn tidelock(home: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidelock"));
    command.current_dir(home).env_remove("NOTIFY_SOCKET");
    command
}

fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let home = TempDir::new().unwrap();
    files.iter().for_each(|(name, text)| fs::write(home.path().join(name), text).unwrap());
    home
}

impl Daemon {
    fn start(home: TempDir, flags: &[&str]) -> Self {
        let output = tidelock(home.path()).arg("main.conf").args(flags).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let mut daemon = Self { home, address: ([127, 0, 0, 1], 0).into() };
        let log = daemon.read("server.log");
        let (_, rest) = log.split_once("Ready to accept connections on ").unwrap();
        daemon.address = rest.lines().next().unwrap().parse().unwrap();
        daemon
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn connect(&self) -> Client {
        Client::connect(self.address)
    }

    fn signal(&self, signal: Signal) {
        if let Ok(text) = fs::read_to_string(self.path("server.pid")) {
            kill_process(Pid::from_raw(text.trim().parse().unwrap()).unwrap(), signal).unwrap();
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

fn load(path: &Path) -> Config {
    let mut loader = Loader::default();
    loader.read_file(path).unwrap();
    loader.finish().unwrap()
}

#[track_caller]
fn assert_setting(client: &mut Client, name: &str, value: &str) {
    let reply = client.call(&["CONFIG", "GET", name]);
    assert_eq!(reply.items().unwrap()[1].text(), value, "{name}");
}

#[test]
fn a_file_is_read_as_people_save_it_and_flags_win() {
    let main = format!(
        "\u{feff}# it's a comment\n\n{DAEMON}  MaxMemory\t512MB \nsave 900 1\nSAVE 60 5\n\
        include extra-*.conf\nlua-time-limit 77\ntimeout 5\nslave-priority 3\nappendfsync EverySec\n\
        client-output-buffer-limit pubsub 1g 1k 9\nmaxmemory-policy noeviction\n\
        notify-keyspace-events \"\"\nhash-max-ziplist-value 1kb\nmasterauth \"a b\\x21\""
    );
    let home = folder_with(&[
        ("main.conf", &main.replace('\n', "\r\n")),
        ("extra-1.conf", "databases 2\nslowlog-max-len 4"),
        ("extra-2.conf", "# Old line ends.\rdatabases 3\r"),
    ]);
    let flags = ["--timeout", "600", "--save", "30", "7", "--maxclients=50", "--hz 20"];
    let server = Daemon::start(home, &flags);
    let mut client = server.connect();
    for (name, value) in [
        ("maxmemory", "536870912"),
        ("save", "900 1 60 5 30 7"),
        ("databases", "3"),
        ("slowlog-max-len", "4"),
        ("busy-reply-threshold", "77"),
        ("timeout", "600"),
        ("replica-priority", "3"),
        ("appendfsync", "everysec"),
        ("hash-max-listpack-value", "1024"),
        ("masterauth", "a b!"),
        ("maxclients", "50"),
        ("hz", "20"),
        (
            "client-output-buffer-limit",
            "normal 0 0 0 slave 268435456 67108864 60 pubsub 1000000000 1000 9",
        ),
    ] {
        assert_setting(&mut client, name, value);
    }
    client.run("SELECT 3").assert_error_contains("out of range");
}

#[test]
fn a_bad_directive_stops_the_start_and_is_named_with_its_file_and_line() {
    for (line, complaint) in [
        ("maxmemory lots", "main.conf:2: maxmemory: argument must be a memory value"),
        ("maxmemory 99999999999gb", "maxmemory: argument must be between"),
        ("prot 1", "main.conf:2: prot: tidelock has no such setting"),
        ("maxmemory-policy lru", "must be one of the following: volatile-lru"),
        ("cluster-enabled yes", "does not support cluster mode"),
        ("user bob on >hunter2 more", "main.conf:2: Syntax error"),
        ("rename-command FLUSHALL", "it takes a command and a new name"),
        ("requirepass hunter2 more", "requirepass: it takes one value"),
        ("requirepass \"hunter2", "requirepass: unbalanced quotes"),
        ("requirepass=hunter2", "requirepass=...: tidelock has no such setting"),
        ("masterauth\u{a0}hunter2", "masterauth\\xc2...: tidelock has no such setting"),
        (">hunter2 ~* +@all", "main.conf:2: >...: tidelock has no such setting"),
        ("maxclients 4294967296", "between 1 and 4294967295"),
        ("requirepass", "it needs a value"),
        ("proto-max-bulk-len 2gb", "between 1048576 and 1073741824"),
        ("databases 0", "between 1 and 65536"),
        ("io-threads 100000", "between 1 and 128"),
        ("dbfilename ../dump.rdb", "not a path"),
        ("include nowhere.conf", "include: nowhere.conf: No such file"),
        ("include main.conf", "more than 16 deep"),
        ("logfile no/such/log", "no/such/log: No such file"),
    ] {
        let home = folder_with(&[("main.conf", &format!("port 0\n{line}\n"))]);
        let Output { status, stderr, .. } =
            tidelock(home.path()).arg("main.conf").output().unwrap();
        let said = String::from_utf8(stderr).unwrap();
        assert!(said.contains(complaint) && !said.contains("hunter2"), "{line}: {said}");
        assert_eq!(status.code(), Some(1));
    }
    let said = TestServer::try_start(&["--appendonly", "maybe"], |_| {}).err().unwrap();
    assert_eq!(said, "tidelock: --appendonly: argument must be 'yes' or 'no'\n");
}

#[test]
fn help_and_version_print_and_start_nothing() {
    let home = folder_with(&[]);
    for (flag, part) in [("--help", "[--name value]"), ("--version", env!("CARGO_PKG_VERSION"))] {
        let output = tidelock(home.path()).arg(flag).output().unwrap();
        assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains(part));
    }
    assert_eq!(fs::read_dir(home.path()).unwrap().count(), 0);
}

#[test]
fn config_get_takes_several_patterns_and_gives_each_name_once() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    client.run("HELLO 3");
    client
        .run("CONFIG GET SLOWLOG-[LM]* slowlog-max-len LUA-time-limit nothing")
        .assert_is(r#"{"slowlog-log-slower-than": "10000", "slowlog-max-len": "128", "LUA-time-limit": "5000"}"#);
}

#[test]
fn config_set_changes_all_or_nothing() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    for (rest, complaint) in [
        ("timeout x", "argument 'timeout') - argument couldn't be parsed"),
        ("databases 2", "can't set immutable config"),
        ("dir /tmp", "can't set protected config"),
        ("MAXMEMORY 2", "duplicate parameter"),
        ("nothing 1", "Unknown option"),
        ("timeout", "syntax error"),
    ] {
        client.run(&format!("CONFIG SET maxmemory 1 {rest}")).assert_error_contains(complaint);
    }
    client.run("SET key value").assert_ok();
    client.run("CONFIG SET maxmemory 1 requirepass secret").assert_ok();
    client.run("SET key value").assert_error_contains("OOM");
    server.connect().run("GET key").assert_error_contains("NOAUTH");
}

#[test]
fn every_setting_takes_back_the_value_that_it_gives() {
    let mut config = Config::default();
    for setting in Setting::all() {
        let value = setting.get(&config);
        assert_eq!(setting.set(&mut config, &value), Ok(()), "{}", setting.name());
        assert_eq!(setting.get(&config), value, "{}", setting.name());
    }
}

#[test]
fn rewrite_changes_only_what_differs_and_keeps_the_mode_and_a_link() {
    let old = format!(
        "# Ours.\n{DAEMON}save 900 1\n# Tuned.\nsave 60 5\nlua-time-limit 9\nmaxmemory 1GB"
    );
    let home = folder_with(&[("real.conf", &old)]);
    symlink("real.conf", home.path().join("main.conf")).unwrap();
    fs::set_permissions(home.path().join("real.conf"), Permissions::from_mode(0o640)).unwrap();
    let server = Daemon::start(home, &[]);
    let mut client = server.connect();
    client
        .run(r#"CONFIG SET save "5 6" busy-reply-threshold 8 masterauth "a'\nport 1""#)
        .assert_ok();
    client.run("CONFIG REWRITE").assert_ok();
    client.run("CONFIG REWRITE").assert_ok();

    let daemon = DAEMON.replace("port 0", &format!("port {}", server.address.port()));
    let changed =
        "save 5 6\n# Tuned.\nbusy-reply-threshold 8\nmaxmemory 1GB\nmasterauth \"a'\\nport 1\"\n";
    assert_eq!(server.read("real.conf"), format!("# Ours.\n{daemon}{changed}"));
    assert_eq!(fs::metadata(server.path("real.conf")).unwrap().permissions().mode() & 0o777, 0o640);
    assert!(server.path("main.conf").is_symlink());
    TestServer::start(&[])
        .connect()
        .run("CONFIG REWRITE")
        .assert_error_contains("without a config");
}

#[test]
fn a_rewritten_file_wins_over_the_files_that_it_includes() {
    let home = folder_with(&[("other.conf", "save 1 1\ntimeout 9\nreplicaof localhost 1\n")]);
    let main = home.path().join("main.conf");
    fs::write(
        &main,
        format!("timeout 1\r\ndir {}\r\ninclude other.conf\r\n", home.path().display()),
    )
    .unwrap();
    let mut wanted = load(&main);
    for (name, value) in
        [("save", "2 2"), ("timeout", "0"), ("dir", "/moved"), ("replicaof", "no one")]
    {
        wanted.set(name, value).unwrap();
    }
    wanted.rewrite(&main).unwrap();
    let found = load(&main);
    assert_eq!(found.dir, Path::new("/moved"));
    assert_eq!((found.save, found.timeout, found.replicaof), (vec![(2, 2)], 0, None));
    assert!(!fs::read_to_string(main).unwrap().replace("\r\n", "").contains('\n'));
}

#[test]
fn a_daemon_reports_a_failed_start_and_removes_its_pidfile_at_the_end() {
    let server = Daemon::start(folder_with(&[("main.conf", DAEMON)]), &[]);
    assert_eq!(server.connect().info("process_id"), server.read("server.pid").trim());

    let same_port = ["main.conf", "--port", &server.address.port().to_string()];
    let second = tidelock(server.home.path()).args(same_port).output().unwrap();
    assert!(!second.status.success() && second.stderr.starts_with(b"tidelock: "), "{second:?}");
    assert_eq!(server.connect().info("process_id"), server.read("server.pid").trim());

    server.signal(Signal::TERM);
    wait_until("the pidfile goes", || !server.path("server.pid").exists());
}

#[test]
fn a_supervised_server_stays_in_front_and_says_when_it_is_ready() {
    let home = folder_with(&[("main.conf", DAEMON)]);
    let systemd = UnixDatagram::bind(home.path().join("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut server = tidelock(home.path())
        .args(["main.conf", "--supervised", "systemd"])
        .env("NOTIFY_SOCKET", home.path().join("notify"))
        .spawn()
        .unwrap();
    let mut message = [0; 8];
    let received = systemd.recv(&mut message);
    let pid = fs::read_to_string(home.path().join("server.pid"));
    server.kill().and_then(|()| server.wait()).unwrap();
    assert_eq!(&message[..received.unwrap()], b"READY=1\n");
    assert_eq!(pid.unwrap().trim(), server.id().to_string());
}

#[test]
fn the_log_follows_its_level_and_survives_rotation() {
    let server = Daemon::start(folder_with(&[("main.conf", DAEMON)]), &[]);
    assert!(!server.read("server.log").contains('\x1b'));
    fs::remove_file(server.path("server.log")).unwrap();
    let mut client = server.connect();
    for level in ["warning", "notice", "nothing"] {
        client.call(&["CONFIG", "SET", "loglevel", level]).assert_ok();
        client.call(&["EVAL", "redis.log(redis.LOG_NOTICE, 'while ' .. ARGV[1])", "0", level]);
    }
    let log = server.read("server.log");
    assert!(log.contains("while notice") && log.matches("while ").count() == 1, "{log}");
}

#[test]
fn the_manual_lists_every_setting_under_its_kind() {
    let manual = include_str!("../../docs/configuration.md");
    for setting in Setting::all() {
        let heading = match setting.meaning {
            Meaning::Honoured { .. } => "Settings",
            Meaning::Hint { .. } => "Hints that are ignored",
            Meaning::Fixed { .. } => "Settings with one value",
        };
        let section = manual.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
        for name in setting.names() {
            assert!(section.contains(&format!("`{name}`")), "{name} is not under {heading}");
        }
    }
}

#[test]
fn rewrite_keeps_dbfilename_while_snapshots_avoid_a_file_of_redis_s() {
    let home = folder_with(&[("main.conf", &format!("{DAEMON}dir .\n"))]);
    fs::write(home.path().join("dump.rdb"), b"REDIS0004\xff").unwrap();
    let server = Daemon::start(home, &[]);
    assert_setting(&mut server.connect(), "dbfilename", "tidelock-dump.rdb");
    server.connect().run("CONFIG REWRITE").assert_ok();
    assert!(!server.read("main.conf").contains("dbfilename"));
}
