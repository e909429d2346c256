//! The connection to a primary: the handshake, and the transfer of a snapshot.

use std::io::{self, Read};

use bytes::{Buf, Bytes};
use tokio::sync::mpsc;

use super::conversation::{Conversation, broken};
use crate::durability::rdb::{self, Fault, Loaded};
use crate::group::Ticket;
use crate::replication::{LinkError, StreamPoint};
use crate::resp::Frame;
use crate::server::buffers::Input;
use crate::store::Tx;

/// A transfer whose length is not known at its start ends with this many random bytes.
const END_MARK_LEN: usize = 40;
/// How many reads the socket may be ahead of the loading thread.
const MAX_QUEUED_READS: usize = 32;

/// The primary's answer to PSYNC.
pub enum Answer {
    /// From where this server is, perhaps under a new id.
    Continue(StreamPoint),
    /// A group's primary sends the units after `from` from its log.
    CatchUp {
        id: String,
        from: u64,
    },
    FullSync {
        id: String,
        offset: u64,
    },
}

impl Answer {
    pub fn parse(reply: &str, resume: Option<StreamPoint>) -> Result<Self, LinkError> {
        let answer = match reply.split(' ').collect::<Vec<_>>()[..] {
            ["+CONTINUE"] => resume.map(Answer::Continue),
            ["+CONTINUE", id] => {
                resume.map(|start| Answer::Continue(StreamPoint { id: id.into(), ..start }))
            }
            ["+CATCHUP", id, from] => {
                resume.and(from.parse().ok()).map(|from| Answer::CatchUp { id: id.into(), from })
            }
            ["+FULLRESYNC", id, offset] => {
                let offset = offset.parse::<i64>().ok().and_then(|offset| offset.try_into().ok());
                offset.map(|offset| Answer::FullSync { id: id.into(), offset })
            }
            _ => None,
        };
        answer.ok_or_else(|| broken(format!("it answered PSYNC with {reply}")))
    }
}

impl Conversation<'_> {
    pub async fn log_in(&mut self) -> Result<(), LinkError> {
        let config = self.link.shared.config.read().clone();
        let pong = self.call(&["PING"]).await?;
        if !["+", "-NOAUTH", "-NOPERM"].iter().any(|start| pong.starts_with(start)) {
            return Err(broken(format!("it answered PING with {pong}")));
        }
        let (setting, user, password) = match config.own_password_for_members() {
            _ if !config.masterauth.is_empty() => {
                ("masterauth", &config.masteruser[..], &config.masterauth[..])
            }
            _ if !pong.starts_with("-NOAUTH") => return Ok(()),
            Some(password) => ("requirepass", &[][..], password),
            None => return Err(broken("it wants a password; set `masterauth`")),
        };
        let mut auth = vec![b"AUTH", user, password];
        auth.retain(|word| !word.is_empty());
        let reply = self.call(&auth).await?;
        if reply.starts_with('+') {
            return Ok(());
        }
        // An error may quote the request.
        let code = reply.split(' ').next().unwrap_or_default();
        Err(broken(format!("it refused `{setting}` with {code}")))
    }

    /// Says all that comes before PSYNC.
    pub async fn introduce(&mut self, ticket: Option<Ticket>) -> Result<(), LinkError> {
        self.log_in().await?;
        if let Some(ticket) = ticket {
            self.show_ticket("GROUP", ticket).await?;
        } else if self.is_valkey().await? {
            // Valkey sends a snapshot with fields that expire only to a replica that says this.
            self.call(&["REPLCONF", "version", "9.1.0"]).await?;
        }
        let config = self.link.shared.config.read().clone();
        // A primary that refuses one of these can still be followed.
        let port = config.announced_port().to_string();
        self.call(&["REPLCONF", "listening-port", &port]).await?;
        if !config.replica_announce_ip.is_empty() {
            self.call(&["REPLCONF", "ip-address", &config.replica_announce_ip]).await?;
        }
        self.call(&["REPLCONF", "capa", "eof", "capa", "psync2"]).await?;
        Ok(())
    }

    async fn is_valkey(&mut self) -> Result<bool, LinkError> {
        let hello = self.call_for_frame(&["HELLO"]).await?;
        // When it is told to pass for Redis, it gives that version.
        let mut words = hello.items().unwrap_or_default().iter().filter_map(Frame::as_bytes);
        Ok(words.any(|word| word == b"valkey" || word == b"7.2.4"))
    }

    pub async fn show_ticket(&mut self, purpose: &str, ticket: Ticket) -> Result<(), LinkError> {
        let reply = self.call(&["REPLCONF", purpose, &ticket.to_string()]).await?;
        if reply == "+OK" { Ok(()) } else { Err(broken(format!("it answered {reply}"))) }
    }

    /// Gives the line that answers PSYNC.
    pub async fn ask_for_stream(
        &mut self,
        resume: Option<&StreamPoint>,
        is_failover: bool,
    ) -> Result<String, LinkError> {
        let (id, next) = resume.map_or(("?", -1), |start| (&start.id, start.offset as i64 + 1));
        let request = ["PSYNC", id, &next.to_string(), "FAILOVER"];
        self.call(&request[..3 + usize::from(is_failover)]).await
    }

    /// Loads the snapshot as it arrives, on another thread and apart from the data being served.
    pub async fn receive_snapshot(&mut self) -> Result<(Tx, Loaded), LinkError> {
        let header = self.line().await?;
        let end = TransferEnd::parse(&header);
        let mut end = end.ok_or_else(|| broken(format!("it sent {header} for a snapshot")))?;
        let (sender, receiver) = mpsc::channel(MAX_QUEUED_READS);
        let mut tx = Tx::new(self.link.shared.config.read().databases, 0);
        let loading = tokio::task::spawn_blocking(move || {
            rdb::load(ArrivingSnapshot { receiver, bytes: Bytes::new() }, &mut tx)
                .map(|loaded| (tx, loaded))
        });
        let (mut received, mut is_whole) = (0, false);
        loop {
            let part = end.take(&mut self.input, &mut is_whole);
            received += part.len() as u64;
            let is_loading = part.is_empty() || sender.send(part).await.is_ok();
            if is_whole || !is_loading {
                break;
            }
            self.read().await?;
        }
        drop(sender);
        match self.wait_for(loading).await?.map_err(io::Error::from)? {
            Ok((tx, loaded)) if is_whole && loaded.len == received => Ok((tx, loaded)),
            Ok(_) => Err(broken("its snapshot has bytes after its end")),
            Err(error) if matches!(error.fault, Fault::Unsupported(_)) => {
                Err(LinkError::Unsupported(format!("in its snapshot, {error}")))
            }
            Err(error) => Err(broken(format!("in its snapshot, {error}"))),
        }
    }
}

/// How a transfer ends.
enum TransferEnd {
    After(u64),
    AtMark(Vec<u8>),
}

impl TransferEnd {
    fn parse(header: &str) -> Option<Self> {
        match header.strip_prefix("$EOF:") {
            Some(mark) => (mark.len() == END_MARK_LEN).then(|| Self::AtMark(mark.into())),
            None => header.strip_prefix('$')?.parse().ok().map(Self::After),
        }
    }

    /// Takes from `input` what surely belongs to the snapshot.
    fn take(&mut self, input: &mut Input, is_whole: &mut bool) -> Bytes {
        let unread = input.unread();
        let (len, mark_len) = match self {
            Self::After(left) => {
                let len = (*left).min(unread.len() as u64);
                *left -= len;
                *is_whole = *left == 0;
                (len as usize, 0)
            }
            Self::AtMark(mark) => {
                let found = memchr::memmem::find(unread, mark);
                *is_whole = found.is_some();
                found
                    .map_or((unread.len().saturating_sub(END_MARK_LEN), 0), |at| (at, END_MARK_LEN))
            }
        };
        // A copy lets the input keep its buffer, however little each read brings.
        let part = Bytes::copy_from_slice(&unread[..len]);
        input.consume(len + mark_len);
        part
    }
}

/// The snapshot's bytes, as the loading thread reads them.
struct ArrivingSnapshot {
    receiver: mpsc::Receiver<Bytes>,
    bytes: Bytes,
}

impl Read for ArrivingSnapshot {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.bytes.is_empty() {
            self.bytes = self.receiver.blocking_recv().unwrap_or_default();
        }
        (&mut self.bytes).reader().read(buffer)
    }
}
