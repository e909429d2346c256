//! Unmodified client libraries and job queues. Each suite under clients/ gets a server of its own.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Expect, TestServer};

pub fn installed(language: &str) -> PathBuf {
    let root = std::env::var_os("TIDELOCK_CLIENTS")
        .expect("TIDELOCK_CLIENTS is set; use tests/interop/run.sh");
    Path::new(&root).join(language)
}

pub fn sources(language: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/interop/clients").join(language)
}

#[track_caller]
fn assert_passes(suite: &mut Command) {
    let server = TestServer::start_durable(&[]);
    let output = suite.env("TIDELOCK_PORT", server.address.port().to_string()).output().unwrap();
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
    let mut client = server.connect();
    let commands: u64 = client.info("total_commands_processed").parse().unwrap();
    assert!(commands > 5, "the suite hardly reached the server");
    client.run("PING").assert_is("PONG");
}

#[track_caller]
fn node(name: &str) {
    assert_passes(
        Command::new("node")
            .args(["--test", "--test-timeout=300000", &format!("{name}.test.js")])
            .current_dir(installed("node")),
    );
}

#[track_caller]
fn python(name: &str) {
    assert_passes(
        Command::new(installed("python").join("bin/python"))
            .args(["-m", "unittest", &format!("test_{name}")])
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .current_dir(sources("python")),
    );
}

#[test]
fn bullmq_runs_its_jobs() {
    node("bullmq");
}

#[test]
fn the_manuals_watch_loop_and_its_script_do_the_same() {
    python("conversion");
}

#[test]
fn ioredis_works() {
    node("ioredis");
}

#[test]
fn node_redis_works_in_both_protocols() {
    node("node-redis");
}

#[test]
fn rate_limiter_flexible_holds_its_limit() {
    node("rate-limiter-flexible");
}

#[test]
fn redis_py_works_in_both_protocols_and_with_asyncio() {
    python("redis_py");
}

#[test]
fn the_client_side_caches_of_redis_py_and_node_redis_follow_changes() {
    python("client_cache");
    node("client-cache");
}

#[test]
fn rq_runs_its_jobs() {
    python("rq");
}

#[test]
fn celery_runs_its_tasks() {
    python("celery");
}

#[test]
fn redis_cli_works_on_a_terminal() {
    python("terminal");
}

#[test]
fn sidekiq_runs_its_jobs() {
    assert_passes(Command::new("ruby").arg(sources("ruby").join("sidekiq_test.rb")));
}
