//! SCRIPT RELOAD.

use std::fs;

use tempfile::TempDir;

use crate::support::{Client, Expect, TestServer, show};

fn sha(source: &str) -> String {
    sha1_smol::Sha1::from(source).digest().to_string()
}

fn save(folder: &TempDir, files: &[(&str, &str)]) {
    files.iter().for_each(|(name, source)| fs::write(folder.path().join(name), source).unwrap());
}

fn serve(files: &[(&str, &str)]) -> (TempDir, TestServer, Client) {
    let folder = TempDir::new().unwrap();
    save(&folder, files);
    let server = TestServer::start(&["--scripts", folder.path().to_str().unwrap()]);
    let client = server.connect();
    (folder, server, client)
}

/// Which of the scripts `return 1` to `return 5` the server knows.
fn known(client: &mut Client) -> Vec<i64> {
    let run = |n| client.call(&["EVALSHA", &sha(&format!("return {n}")), "0"]).as_int();
    (1..=5).filter_map(run).collect()
}

#[test]
fn the_server_then_has_the_scripts_that_a_restart_would_give_it() {
    let files = [("changed.lua", "return 1"), ("gone.lua", "return 2"), ("stored.lua", "return 3")];
    let (folder, _server, mut client) = serve(&files);
    client.run("SCRIPT LOAD 'return 3'");
    files.iter().for_each(|(name, _)| fs::remove_file(folder.path().join(name)).unwrap());
    save(&folder, &[("changed.lua", "return 4"), ("new.lua", "return 5")]);
    assert_eq!(known(&mut client), [1, 2, 3]);

    let listed = format!(r#"["changed", "{}", "new", "{}"]"#, sha("return 4"), sha("return 5"));
    client.run("SCRIPT RELOAD").assert_is(&listed);
    assert_eq!(known(&mut client), [3, 4, 5]);
    client.run("SCRIPT FLUSH").assert_ok();
    assert_eq!(known(&mut client), [4, 5]);
    let recipe = tidelock::recipes::built_in().next().unwrap();
    client.call(&["SCRIPT", "EXISTS", &recipe.sha()]).assert_is("[1]");
}

#[test]
fn one_bad_file_keeps_all_as_it_was() {
    let (folder, _server, mut client) = serve(&[("a.lua", "return 1")]);
    save(
        &folder,
        &[("a.lua", "return 2"), ("b\r\n.lua", "\nreturn return"), ("c.lua", "return 3")],
    );
    client.run("SCRIPT RELOAD").assert_error_contains(".lua:2:");
    assert_eq!(known(&mut client), [1]);
    folder.close().unwrap();
    client.run("SCRIPT RELOAD").assert_error_contains("nothing was reloaded: cannot read");
    assert_eq!(known(&mut client), [1]);
}

#[test]
fn an_unchanged_file_keeps_its_statistics_and_a_renamed_one_takes_its_new_name() {
    let (folder, _server, mut client) = serve(&[("same.lua", "return 1"), ("old.lua", "return 2")]);
    known(&mut client);
    fs::rename(folder.path().join("old.lua"), folder.path().join("new.lua")).unwrap();
    save(&folder, &[("twin.lua", "return 1")]);
    client.run("SCRIPT RELOAD");
    known(&mut client);
    let stats = show(&client.run("SCRIPT STATS"));
    for part in [r#""same", "calls", 2"#, r#""new", "calls", 1"#] {
        assert!(stats.contains(part), "{stats}");
    }
}

#[test]
fn it_is_for_an_administrator_with_a_folder_and_outside_any_transaction() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    client.run("SCRIPT RELOAD").assert_error_contains("without --scripts");
    client.run("MULTI").assert_ok();
    client.run("SCRIPT RELOAD").assert_error_contains("inside a transaction");
    client.run("DISCARD").assert_ok();
    client.run("ACL SETUSER default -@admin").assert_ok();
    client.run("SCRIPT RELOAD").assert_error_contains("NOPERM");
}
