//! Users in the ACL file and in the configuration file.

use std::fs;
use std::path::Path;

use tempfile::TempDir;
use tidelock::Server;
use tidelock::config::Loader;

use crate::support::{Client, Expect, show};

const BASE: &str = "port 0\nbind 127.0.0.1\nappendonly no\nsave \"\"\n";
/// Rules that need care to be written and read back.
const AWKWARD: &str =
    r#"on >hunter2 "~quote\"'\xff" %R~a &c +@read -get +select|1 "(+set %W~x)" (%RW~* ~b)"#;

fn folder(settings: &str, files: &[(&str, &str)]) -> TempDir {
    let home = TempDir::new().unwrap();
    let main = format!("{BASE}dir {}\n{settings}", home.path().display());
    for (name, text) in [("main.conf", &main[..])].iter().chain(files) {
        fs::write(home.path().join(name), text).unwrap();
    }
    home
}

fn try_start(home: &Path) -> Result<Server, String> {
    let mut loader = Loader::default();
    loader.read_file(&home.join("main.conf")).map_err(|error| error.to_string())?;
    loader.read_flag(b"port", &[b"0".into()]);
    Server::start(loader.finish().map_err(|error| error.to_string())?)
        .map_err(|error| error.to_string())
}

fn connect(server: &Server) -> Client {
    Client::connect(server.address().unwrap())
}

fn start(home: &TempDir) -> (Server, Client) {
    let server = try_start(home.path()).unwrap();
    let client = connect(&server);
    (server, client)
}

fn read(home: &TempDir, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(home.path().join(name)).unwrap()).into()
}

#[test]
fn config_rewrite_keeps_users_in_their_places_and_hashes_their_passwords() {
    let default = "user default on nopass sanitize-payload ~* &* +@all\n";
    let home = folder(
        &format!("{default}# Shop.\nuser shop on >hunter2 (+get ~a)\nuser old\n# End."),
        &[],
    );
    let (server, mut admin) = start(&home);
    admin.run(&format!("ACL SETUSER new {AWKWARD}")).assert_ok();
    admin.run("ACL DELUSER old").assert_is("1");
    admin.run("CONFIG REWRITE").assert_ok();
    let (users, text) = (show(&admin.run("ACL LIST")), read(&home, "main.conf"));
    assert!(
        text.contains(&format!("{default}# Shop.\nuser shop on sanitize-payload #f52f")),
        "{text}"
    );
    assert!(
        text.contains("# End.\nuser new ")
            && !text.contains("hunter2")
            && !text.contains("user old")
    );
    admin.run("CONFIG REWRITE").assert_ok();
    assert_eq!(read(&home, "main.conf"), text);
    drop(server);
    let (_server, mut admin) = start(&home);
    assert_eq!(show(&admin.run("ACL LIST")), users);
    admin.run("AUTH shop hunter2").assert_ok();
}

#[test]
fn a_rewritten_requirepass_is_a_hash_that_still_logs_in() {
    let home = folder("", &[]);
    let (server, mut admin) = start(&home);
    admin.run("CONFIG SET requirepass hunter2").assert_ok();
    admin.run("CONFIG REWRITE").assert_ok();
    assert!(!read(&home, "main.conf").contains("hunter2"));
    drop(server);
    let (_server, mut client) = start(&home);
    client.run("PING").assert_error_contains("NOAUTH");
    client.run("AUTH hunter2").assert_ok();
}

#[test]
fn config_rewrite_refuses_to_lose_a_change_to_an_included_user() {
    let home = folder("include more.conf\n", &[("more.conf", "user shop on nopass +get\n")]);
    let (_server, mut admin) = start(&home);
    admin.run("CONFIG REWRITE").assert_ok();
    assert!(!read(&home, "main.conf").contains("user "));
    admin.run("ACL DELUSER shop").assert_is("1");
    admin.run("CONFIG REWRITE").assert_error_contains("more.conf:1: user 'shop' has changed");
}

#[test]
fn acl_load_takes_all_of_the_file_or_nothing() {
    let first = "\u{feff}# Ours.\r\n\r\nUSER a on nopass +@all\r\nuser\tb  on nopass +@all";
    let home = folder("aclfile users.acl\nrequirepass word\n", &[("users.acl", first)]);
    let (server, mut admin) = start(&home);
    admin.run("PING").assert_error_contains("NOAUTH");
    admin.run("AUTH word").assert_ok();
    let [mut a, mut b] = ["a", "b"].map(|name| {
        let mut client = connect(&server);
        client.call(&["AUTH", name, "any"]).assert_ok();
        client
    });
    let write = |text| fs::write(home.path().join("users.acl"), text).unwrap();
    write("user a off\nuser c +nope\nuser d >hunter two\nuser a\n");
    let error = show(&admin.run("ACL LOAD"));
    for part in [
        "users.acl:2: Error in applying operation '+nope'",
        "users.acl:3: Syntax error.",
        "users.acl:4: Duplicate",
    ] {
        assert!(error.contains(part), "{error}");
    }
    admin.run("ACL USERS").assert_is(r#"["a", "b", "default"]"#);
    write("user a on nopass +ping\n");
    admin.run("ACL LOAD").assert_ok();
    a.run("PING").assert_is("PONG");
    a.run("DBSIZE").assert_error_contains("NOPERM");
    b.assert_closed();
}

#[test]
fn acl_save_writes_what_acl_load_reads() {
    let home = folder("aclfile users.acl\n", &[("users.acl", "")]);
    let (_server, mut admin) = start(&home);
    admin.run(&format!("ACL SETUSER new {AWKWARD}")).assert_ok();
    let users = show(&admin.run("ACL LIST"));
    fs::remove_file(home.path().join("users.acl")).unwrap();
    admin.run("ACL SAVE").assert_ok();
    admin.run("CONFIG REWRITE").assert_ok();
    assert!(
        !read(&home, "main.conf").contains("user ")
            && !read(&home, "users.acl").contains("hunter2")
    );
    admin.run("ACL DELUSER new").assert_is("1");
    admin.run("ACL LOAD").assert_ok();
    assert_eq!(show(&admin.run("ACL LIST")), users);
}

#[test]
fn a_fault_in_the_users_stops_the_start() {
    for (settings, complaint) in [
        ("user", "main.conf:6: user: it needs a name"),
        ("user a >hunter2 +nope", "main.conf:6: Error in applying operation '+nope'"),
        ("user a <hunter2", "main.conf:6: The password you are trying to remove"),
        ("user a\nuser a", "main.conf:7: Duplicate user 'a'"),
        ("user a (+get", "Unmatched parenthesis"),
        ("user a\naclfile users.acl", "keep one of the two"),
        ("aclfile none.acl", "none.acl: No such file"),
        ("aclfile users.acl", "users.acl:1 should start with user"),
        ("rename-command nope x", "rename-command nope: there is no such command"),
        ("rename-command get set", "another command has the new name"),
    ] {
        let home = folder(settings, &[("users.acl", "hunter2\n")]);
        let error = try_start(home.path()).err().expect(settings);
        assert!(error.contains(complaint) && !error.contains("hunter2"), "{settings}: {error}");
    }
}

#[test]
fn the_manuals_example_does_what_it_says() {
    let manual = include_str!("../../docs/users.md");
    let home = folder(manual.split("```").nth(1).unwrap().trim_start_matches("text"), &[]);
    let (_server, mut client) = start(&home);
    client.run("PING").assert_error_contains("NOAUTH");
    client.run("AUTH payments PAYMENTS-PASSWORD").assert_ok();
    client.run("INCR wallet:1").assert_is("1");
    client.run("GET price:1").assert_is("nil");
    client.run("SCAN 0").assert_is(r#"["0", ["wallet:1"]]"#);
    for line in ["SET price:1 0", "GET other", "FLUSHALL", "FUNCTION FLUSH", "SCRIPT FLUSH"] {
        client.run(line).assert_error_contains("NOPERM");
    }
}

#[test]
fn a_grant_by_name_means_the_same_once_it_is_saved_and_loaded() {
    let rules = ["+@all +psync", "+psync +@all", "+psync -@admin +@admin", "+psync -psync +@admin"];
    let allowed = |admin: &mut Client| {
        [0, 1, 2, 3].map(|at| show(&admin.run(&format!("ACL DRYRUN u{at} PSYNC ? -1"))) == "OK")
    };
    for (settings, save) in [("", "CONFIG REWRITE"), ("aclfile users.acl", "ACL SAVE")] {
        let home = folder(settings, &[("users.acl", "")]);
        let (server, mut admin) = start(&home);
        for (at, rules) in rules.iter().enumerate() {
            admin.run(&format!("ACL SETUSER u{at} ~a {rules}")).assert_ok();
        }
        assert_eq!(allowed(&mut admin), [true, false, true, false]);
        admin.run(save).assert_ok();
        drop(server);
        let (_server, mut admin) = start(&home);
        assert_eq!(allowed(&mut admin), [true, false, true, false], "{save}");
    }
}
