//! As much HTTP as a scraper or a probe needs: one GET or HEAD on each connection.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use crate::memory::BufferBytes;

/// For each address. One more closes the oldest, so idle connections cannot keep a probe out.
pub const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 100;
/// For a connection's whole life.
const MAX_TIME: Duration = Duration::from_secs(10);

pub struct Status(&'static str);

impl Status {
    pub const OK: Self = Self("200 OK");
    const BAD_REQUEST: Self = Self("400 Bad Request");
    pub const NOT_FOUND: Self = Self("404 Not Found");
    const WRONG_METHOD: Self = Self("405 Method Not Allowed");
    const TOO_LARGE: Self = Self("431 Request Header Fields Too Large");
    pub const UNAVAILABLE: Self = Self("503 Service Unavailable");
}

pub struct Response {
    status: Status,
    content_type: &'static str,
    body: String,
}

impl Response {
    pub fn text(status: Status, line: &str) -> Self {
        Self { status, content_type: "text/plain", body: format!("{line}\n") }
    }

    pub fn metrics(body: String) -> Self {
        Self { status: Status::OK, content_type: prometheus::TEXT_FORMAT, body }
    }
}

struct Request {
    /// Without any query.
    path: String,
    wants_body: bool,
}

/// `answer` is given each request's path.
pub async fn serve<F>(listener: TcpListener, answer: impl Fn(String) -> F + Clone + Send + 'static)
where
    F: Future<Output = Response> + Send + 'static,
{
    let mut oldest_first = VecDeque::<AbortHandle>::new();
    loop {
        let socket = match listener.accept().await {
            Ok((socket, _)) => socket,
            Err(error) => {
                tracing::warn!("Cannot accept a connection on the metrics port: {error}");
                sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        oldest_first.retain(|task| !task.is_finished());
        if oldest_first.len() == MAX_CONNECTIONS {
            oldest_first.pop_front().inspect(AbortHandle::abort);
        }
        let task = tokio::spawn(timeout(MAX_TIME, converse(socket, answer.clone())));
        oldest_first.push_back(task.abort_handle());
        // The connection that was just ended is closed before the next one is opened.
        tokio::task::yield_now().await;
    }
}

async fn converse<F: Future<Output = Response>>(
    mut socket: TcpStream,
    answer: impl FnOnce(String) -> F,
) -> io::Result<()> {
    let (Response { status, content_type, body }, wants_body) = match read(&mut socket).await? {
        Ok(request) => (answer(request.path).await, request.wants_body),
        Err(refusal) => (refusal, true),
    };
    let head = format!(
        "HTTP/1.1 {}\r\nContent-Type: {content_type}; charset=utf-8\r\nContent-Length: {}\r\n\
         Allow: GET, HEAD\r\nCache-Control: no-store\r\nConnection: close\r\n\r\n",
        status.0,
        body.len()
    );
    let counted = BufferBytes::of(body.capacity());
    socket.set_nodelay(true)?;
    socket.write_all(head.as_bytes()).await?;
    socket.write_all(if wants_body { body.as_bytes() } else { b"" }).await?;
    socket.shutdown().await?;
    drop((body, counted));
    // Closing with input unread would reset the connection, and could cut the response short.
    let mut rest = socket.take(MAX_REQUEST_BYTES as u64);
    tokio::io::copy(&mut rest, &mut tokio::io::sink()).await.map(drop)
}

async fn read(socket: &mut TcpStream) -> io::Result<Result<Request, Response>> {
    let mut input = Vec::with_capacity(1024);
    loop {
        let room = (MAX_REQUEST_BYTES - input.len()) as u64;
        if (&mut *socket).take(room).read_buf(&mut input).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if let Some(parsed) = parse(&input).transpose() {
            return Ok(parsed);
        }
    }
}

/// `None` means that more must come.
fn parse(input: &[u8]) -> Result<Option<Request>, Response> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(input) {
        Ok(httparse::Status::Complete(_)) => {}
        Ok(httparse::Status::Partial) if input.len() < MAX_REQUEST_BYTES => return Ok(None),
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            let limits = format!(
                "A request has at most {MAX_REQUEST_BYTES} bytes and {MAX_HEADERS} headers."
            );
            return Err(Response::text(Status::TOO_LARGE, &limits));
        }
        Err(error) => {
            let reason = format!("This port speaks plain HTTP, and the request has an {error}.");
            return Err(Response::text(Status::BAD_REQUEST, &reason));
        }
    }
    let wants_body = match request.method {
        Some("GET") => true,
        Some("HEAD") => false,
        _ => return Err(Response::text(Status::WRONG_METHOD, "Use GET or HEAD.")),
    };
    let path = request.path.and_then(|target| target.split('?').next()).unwrap_or_default();
    Ok(Some(Request { path: path.into(), wants_body }))
}
