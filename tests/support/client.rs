use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use tidelock::resp::{Frame, words, write_request};

pub struct Client {
    reader: BufReader<Recorder>,
}

/// Keeps what it reads, so that a reply can be compared byte for byte.
struct Recorder {
    stream: TcpStream,
    seen: Vec<u8>,
}

impl Read for Recorder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        self.seen.extend_from_slice(&buffer[..count]);
        Ok(count)
    }
}

impl Client {
    pub fn connect(address: SocketAddr) -> Self {
        Self::try_connect(address).expect("connect")
    }

    pub fn try_connect(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(super::PATIENCE)).unwrap();
        Ok(Self { reader: BufReader::new(Recorder { stream, seen: Vec::new() }) })
    }

    pub fn stream(&self) -> &TcpStream {
        &self.reader.get_ref().stream
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.stream().write_all(bytes).expect("send");
    }

    pub fn try_send(&mut self, args: &[impl AsRef<[u8]>]) -> io::Result<()> {
        let mut request = Vec::new();
        write_request(&mut request, args);
        self.stream().write_all(&request)
    }

    pub fn send(&mut self, args: &[impl AsRef<[u8]>]) {
        self.try_send(args).expect("send");
    }

    pub fn has_input(&self) -> bool {
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        !self.reader.buffer().is_empty()
            || recv(self.stream(), &mut [0], flags) != Err(Errno::AGAIN)
    }

    /// One reply, parsed and as it was sent.
    pub fn try_read_raw(&mut self) -> io::Result<(Frame, Vec<u8>)> {
        let frame = Frame::read(&mut self.reader)?;
        let unread = self.reader.buffer().len();
        let seen = &mut self.reader.get_mut().seen;
        Ok((frame, seen.drain(..seen.len() - unread).collect()))
    }

    #[track_caller]
    pub fn read(&mut self) -> Frame {
        self.try_read_raw().expect("a reply").0
    }

    pub fn try_call(&mut self, args: &[impl AsRef<[u8]>]) -> io::Result<Frame> {
        self.try_send(args)?;
        Ok(self.try_read_raw()?.0)
    }

    #[track_caller]
    pub fn call(&mut self, args: &[impl AsRef<[u8]>]) -> Frame {
        self.try_call(args).expect("a reply")
    }

    /// Sends a line as redis-cli would split it.
    #[track_caller]
    pub fn run(&mut self, line: &str) -> Frame {
        self.call(&words::split(line.as_bytes()).expect("balanced quotes"))
    }

    /// One field of INFO.
    #[track_caller]
    pub fn info(&mut self, field: &str) -> String {
        let info = self.run("INFO everything").text();
        let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap_or_else(|| panic!("INFO has no {field}")).into()
    }

    /// Waits for the server to close the connection, with nothing more to read.
    #[track_caller]
    pub fn assert_closed(&mut self) {
        match self.reader.fill_buf() {
            Ok(more) => assert!(more.is_empty(), "more came: {}", more.escape_ascii()),
            Err(error) => assert_eq!(error.kind(), io::ErrorKind::ConnectionReset),
        }
    }
}

/// A reply on one line: `[OK, 3, "text", nil, -ERR oops]`.
pub fn show(frame: &Frame) -> String {
    let list = |items: &[Frame]| items.iter().map(show).collect::<Vec<_>>().join(", ");
    match frame {
        Frame::Status(text) | Frame::Double(text) | Frame::BigNumber(text) => {
            String::from_utf8_lossy(text).into()
        }
        Frame::Error(text) => format!("-{}", String::from_utf8_lossy(text)),
        Frame::Int(number) => number.to_string(),
        Frame::Bool(value) => value.to_string(),
        Frame::Bulk(text) | Frame::Verbatim(text) => words::quote(text),
        Frame::Null | Frame::NullArray => "nil".into(),
        Frame::Array(items) | Frame::Set(items) | Frame::Push(items) => {
            format!("[{}]", list(items))
        }
        Frame::Map(pairs) => {
            let pairs: Vec<_> = pairs
                .iter()
                .map(|(key, value)| format!("{}: {}", show(key), show(value)))
                .collect();
            format!("{{{}}}", pairs.join(", "))
        }
    }
}

pub trait Expect {
    /// Compares with the reply as [`show`] writes it.
    fn assert_is(&self, shown: &str);
    fn assert_ok(&self);
    fn assert_error_contains(&self, part: &str);
    fn text(&self) -> String;
    fn int(&self) -> i64;
}

impl Expect for Frame {
    #[track_caller]
    fn assert_is(&self, shown: &str) {
        assert_eq!(show(self), shown);
    }

    #[track_caller]
    fn assert_ok(&self) {
        self.assert_is("OK");
    }

    #[track_caller]
    fn assert_error_contains(&self, part: &str) {
        let shown = show(self);
        assert!(
            matches!(self, Self::Error(_)) && shown.contains(part),
            "wanted an error with {part:?}, got {shown}"
        );
    }

    #[track_caller]
    fn text(&self) -> String {
        String::from_utf8_lossy(
            self.as_bytes().unwrap_or_else(|| panic!("not a string: {}", show(self))),
        )
        .into()
    }

    #[track_caller]
    fn int(&self) -> i64 {
        self.as_int().unwrap_or_else(|| panic!("not an integer: {}", show(self)))
    }
}
