//! Rows in which a client hears of every write, by keyspace notifications or by tracking.

use std::io::{self, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::thread::{self, JoinHandle};

use crate::support::{Client, Expect};
use crate::work::Work;
use crate::workloads::transfer;

const NOTIFYING: &[&str] = &["--appendonly", "no", "--notify-keyspace-events", "KEA"];

pub fn rows() -> Vec<Work> {
    let set = Work::new("", "SET", "SET key:<100000> <bytes 16>");
    let mut rows = Vec::new();
    for work in [set.clone(), transfer()] {
        let row =
            |how: &str| work.named("notifications and tracking", &format!("{}, {how}", work.name));
        rows.push(Work { flags: NOTIFYING, ..row("all events, no subscriber") });
        rows.push(Work {
            flags: NOTIFYING,
            listener: Some("PSUBSCRIBE __key*"),
            ..row("all events, one subscriber")
        });
        rows.push(Work { listener: Some("CLIENT TRACKING ON BCAST"), ..row("one BCAST client") });
    }
    let tracked = |name, request| Work {
        listener: Some("PING"),
        tracks_reads: true,
        ..Work::new("notifications and tracking", name, request)
            .data(100_000, "SET key:<i> <bytes 16>")
    };
    rows.push(tracked("GET, tracked", "GET key:<100000>"));
    rows.push(tracked(
        "GET and SET of one key, tracked",
        "GET key:<100000>; SET key:<same> <bytes 16>",
    ));
    rows
}

/// A RESP3 connection that reads and drops all that it is sent.
pub struct Listener {
    id: i64,
    stream: TcpStream,
    reading: Option<JoinHandle<io::Result<u64>>>,
}

impl Listener {
    pub fn start(address: SocketAddr, command: &str) -> Self {
        let mut client = Client::connect(address);
        client.run("HELLO 3");
        client.call(&["CONFIG", "SET", "client-output-buffer-limit", "pubsub 0 0 0"]).assert_ok();
        let id = client.run("CLIENT ID").int();
        client.run(command);
        let [stream, mut read] = [(); 2].map(|()| client.stream().try_clone().unwrap());
        read.set_read_timeout(None).unwrap();
        let reading = thread::spawn(move || {
            io::copy(&mut io::BufReader::with_capacity(1 << 20, &mut read), &mut io::sink())
        });
        Self { id, stream, reading: Some(reading) }
    }

    /// Makes a new connection track its reads, with the invalidations going to this listener.
    pub fn track(&self, mut stream: &TcpStream) {
        stream.set_nonblocking(false).unwrap();
        write!(stream, "CLIENT TRACKING ON REDIRECT {}\r\n", self.id).unwrap();
        let mut reply = [0; 5];
        io::Read::read_exact(&mut stream, &mut reply).unwrap();
        assert_eq!(&reply, b"+OK\r\n");
        stream.set_nonblocking(true).unwrap();
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let reading = self.reading.take().unwrap();
        assert!(!reading.is_finished() || thread::panicking(), "the server closed the listener");
        let _ = self.stream.shutdown(Shutdown::Both);
        let _ = reading.join();
    }
}
