//! Requests and one-line answers on a link, with a limit on the other side's silence.

use std::io::ErrorKind;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::link::{Link, patience};
use crate::replication::LinkError;
use crate::resp::{Frame, write_request};
use crate::server::buffers::Input;

const MAX_LINE_BYTES: usize = 64 << 10;

pub struct Conversation<'a> {
    pub link: Link<'a>,
    /// What has come and has not been used.
    pub input: Input,
    /// In place of `repl-timeout`.
    pub patience: Option<Duration>,
    heard_at: Instant,
}

pub fn broken(text: impl Into<String>) -> LinkError {
    LinkError::Broken(text.into())
}

impl<'a> Conversation<'a> {
    pub fn new(link: Link<'a>) -> Self {
        Self { link, input: Input::default(), patience: None, heard_at: Instant::now() }
    }

    /// Reads once. Dropping the future loses nothing.
    pub async fn read(&mut self) -> Result<(), LinkError> {
        let deadline = self.heard_at + self.patience.unwrap_or_else(|| patience(self.link.shared));
        let read = timeout_at(deadline, self.link.read(&mut self.input)).await;
        let limit = if self.patience.is_some() { "group-timeout allows" } else { "repl-timeout" };
        let count =
            read.map_err(|_| broken(format!("it has been silent for longer than {limit}")))??;
        self.heard_at = Instant::now();
        if count == 0 { Err(broken("it closed the connection")) } else { Ok(()) }
    }

    pub async fn send(&mut self, args: &[impl AsRef<[u8]>]) -> Result<(), LinkError> {
        let mut request = Vec::new();
        write_request(&mut request, args);
        Ok(self.link.write(&request).await?)
    }

    /// Waits for `work`. The time in which nothing was read does not count as the primary's silence.
    pub async fn wait_for<T>(&mut self, work: impl Future<Output = T>) -> Result<T, LinkError> {
        let started = Instant::now();
        let outcome = self.link.keep_alive(work).await?;
        self.heard_at += started.elapsed();
        Ok(outcome)
    }

    /// The next line that is not empty. A busy primary sends empty ones to show that it is alive.
    pub async fn line(&mut self) -> Result<String, LinkError> {
        loop {
            match memchr::memchr(b'\n', self.input.unread()) {
                Some(end) => {
                    let line = String::from_utf8_lossy(self.input.unread()[..end].trim_ascii_end());
                    let line = line.replace(char::is_control, " ");
                    self.input.consume(end + 1);
                    if !line.is_empty() {
                        return Ok(line);
                    }
                }
                None if self.input.unread().len() > MAX_LINE_BYTES => {
                    return Err(broken("it does not speak Redis's protocol"));
                }
                None => self.read().await?,
            }
        }
    }

    pub async fn call(&mut self, args: &[impl AsRef<[u8]>]) -> Result<String, LinkError> {
        self.send(args).await?;
        self.line().await
    }

    /// [`Self::call`] for a short reply of any type.
    pub async fn call_for_frame(&mut self, args: &[&str]) -> Result<Frame, LinkError> {
        self.send(args).await?;
        loop {
            let (mut rest, len) = (self.input.unread(), self.input.unread().len());
            match Frame::read(&mut rest).map(|frame| (frame, len - rest.len())) {
                Ok((frame, used)) => {
                    self.input.consume(used);
                    return Ok(frame);
                }
                Err(error) if error.kind() == ErrorKind::UnexpectedEof && len < MAX_LINE_BYTES => {
                    self.read().await?;
                }
                Err(_) => return Err(broken("it does not speak Redis's protocol")),
            }
        }
    }
}
