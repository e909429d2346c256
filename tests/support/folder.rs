//! Looking at a data folder from outside.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use rustix::process::Signal;

use super::TestServer;

/// Every file in `dir`, by name.
pub fn contents(dir: &Path) -> BTreeMap<String, Vec<u8>> {
    let files = fs::read_dir(dir).unwrap().map(Result::unwrap).filter(|file| file.path().is_file());
    files
        .map(|file| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap()))
        .collect()
}

/// Stops the server cleanly.
#[track_caller]
pub fn stop(server: &mut TestServer) {
    server.signal(Signal::TERM);
    assert!(server.wait_for_exit().success());
}
