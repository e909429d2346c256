//! Programs that start from a configuration file, such as one from the manual.

use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};

use crate::support::wait_until;

/// Dropping it kills it.
pub struct Process(Child);

impl Process {
    /// Returns once it listens on `address`.
    pub fn start(command: &mut Command, address: SocketAddr) -> Self {
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let mut process = Self(child.unwrap_or_else(|error| panic!("{command:?}: {error}")));
        wait_until("the program listens", || {
            assert!(process.0.try_wait().unwrap().is_none(), "{command:?} exited at start");
            TcpStream::connect(address).is_ok()
        });
        process
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The code block that holds `part`, in a page under docs/.
pub fn documented(page: &str, part: &str) -> String {
    let text =
        std::fs::read_to_string(format!("{}/docs/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let block = text.split("```").skip(1).step_by(2).find(|block| block.contains(part)).unwrap();
    block.split_once('\n').unwrap().1.into()
}
