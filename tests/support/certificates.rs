//! Certificates made by the `openssl` command, and a client that speaks TLS.

use std::io::{self, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::sync::Arc;

use rustls::{ClientConfig, ClientConnection, StreamOwned};
use tempfile::TempDir;
use tidelock::resp::{Frame, words, write_request};
use tidelock::tls::{ToolOptions, server_name};

pub const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

/// A folder with `NAME.crt` and `NAME.key` for each name. It starts with `ca`, `server` and `client`.
pub struct Certificates(pub TempDir);

impl Certificates {
    pub fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.self_signed("ca");
        folder.issue("server", "ca", "subjectAltName=IP:127.0.0.1,DNS:localhost");
        folder.issue("client", "ca", "");
        folder
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// Runs a shell script in the folder, and gives what it prints.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let output = Command::new("bash").args(["-ec", script]).current_dir(&self.0).output();
        let output = output.unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8_lossy(&output.stdout).into()
    }

    pub fn self_signed(&self, name: &str) {
        self.shell(&format!(
            "openssl req -x509 {NEW_KEY} -days 2 -subj /CN={name} -keyout {name}.key -out {name}.crt"
        ));
    }

    pub fn issue(&self, name: &str, issuer: &str, extensions: &str) {
        self.shell(&format!("openssl ecparam -name prime256v1 -genkey -out {name}.key"));
        self.sign(name, issuer, 2, extensions);
    }

    /// For the key that is there. With no extensions, OpenSSL before 3.2 makes version 1.
    pub fn sign(&self, name: &str, issuer: &str, days: i32, extensions: &str) {
        let file = if extensions.is_empty() { "" } else { "-extfile extensions" };
        self.shell(&format!(
            "printf '{extensions}' > extensions
             openssl req -new -key {name}.key -subj /O=Test/CN={name} |
               openssl x509 -req -CA {issuer}.crt -CAkey {issuer}.key -days {days} {file} -out {name}.crt"
        ));
    }

    /// The flags of a server that shows `server` and trusts `ca`, and then the words of `more`.
    /// A word that starts with `./` names a file in the folder.
    pub fn server_flags(&self, port: u16, more: &str) -> Vec<String> {
        self.words(&format!(
            "--tls-port {port} --tls-cert-file ./server.crt --tls-key-file ./server.key \
             --tls-ca-cert-file ./ca.crt {more}"
        ))
    }

    pub fn words(&self, line: &str) -> Vec<String> {
        let words = words::split(line.as_bytes()).unwrap().into_iter();
        let words = words.map(|word| String::from_utf8(word).unwrap());
        words.map(|word| word.strip_prefix("./").map_or(word.clone(), |it| self.path(it))).collect()
    }

    /// For a client that trusts `ca`, and shows the certificate `name` unless that is empty.
    pub fn options(&self, name: &str) -> ToolOptions {
        let own =
            |ending| (!name.is_empty()).then(|| self.path(&format!("{name}.{ending}")).into());
        let cacert = Some(self.path("ca.crt").into());
        ToolOptions { cacert, cert: own("crt"), key: own("key"), ..ToolOptions::default() }
    }

    pub fn connect(&self, address: SocketAddr, name: &str) -> TlsClient {
        TlsClient::connect(address, self.options(name).load().unwrap())
    }
}

pub fn as_strs(words: &[String]) -> Vec<&str> {
    words.iter().map(String::as_str).collect()
}

/// The handshake is made along with the first request.
pub struct TlsClient(pub BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl TlsClient {
    pub fn connect(address: SocketAddr, config: Arc<ClientConfig>) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(super::PATIENCE)).unwrap();
        let tls = ClientConnection::new(config, server_name("localhost").unwrap()).unwrap();
        Self(BufReader::new(StreamOwned::new(tls, socket)))
    }

    pub fn tls(&self) -> &ClientConnection {
        &self.0.get_ref().conn
    }

    pub fn try_send(&mut self, args: &[impl AsRef<[u8]>]) -> io::Result<()> {
        let mut request = Vec::new();
        write_request(&mut request, args);
        self.0.get_mut().write_all(&request)?;
        self.0.get_mut().flush()
    }

    pub fn try_run(&mut self, line: &str) -> io::Result<Frame> {
        self.try_send(&words::split(line.as_bytes()).unwrap())?;
        Frame::read(&mut self.0)
    }

    #[track_caller]
    pub fn run(&mut self, line: &str) -> Frame {
        self.try_run(line).expect("a reply")
    }

    #[track_caller]
    pub fn read(&mut self) -> Frame {
        Frame::read(&mut self.0).expect("a reply")
    }
}
