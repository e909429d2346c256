//! What both ends of a replication link do with their transport.

use std::future::poll_fn;
use std::io;
use std::time::Duration;

use tokio::time::timeout;

use crate::clients::Client;
use crate::commit::{CommitNumber, LogRange};
use crate::executor::Shared;
use crate::server::buffers::Input;
use crate::server::transport::Transport;

/// The most of the stream that is taken for one write.
pub const MAX_WRITE_BYTES: usize = 1 << 20;
/// A side that has nothing to say yet sends a newline this often.
pub const KEEP_ALIVE_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Link<'a> {
    pub transport: &'a Transport,
    pub shared: &'a Shared,
}

/// How long the other side may stay silent, or leave its socket full.
pub fn patience(shared: &Shared) -> Duration {
    Duration::from_secs(shared.config.read().repl_timeout.min(u32::MAX.into()))
}

impl Link<'_> {
    /// Reads once, and gives the count. Dropping the future loses nothing.
    pub async fn read(self, input: &mut Input) -> io::Result<usize> {
        input.trim();
        let count = self.transport.read(input).await?;
        self.shared.clients.traffic.note_replication_read(count);
        Ok(count)
    }

    pub async fn write(self, bytes: &[u8]) -> io::Result<()> {
        self.shared.clients.traffic.note_replication_write(bytes.len());
        self.transport.write_all(bytes, patience(self.shared)).await
    }

    /// Waits for `work`, telling the other side meanwhile that this server is alive.
    pub async fn keep_alive<T>(self, work: impl Future<Output = T>) -> io::Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            match timeout(KEEP_ALIVE_PERIOD, &mut work).await {
                Ok(outcome) => return Ok(outcome),
                Err(_) => self.write(b"\n").await?,
            }
        }
    }

    /// Waits until the watermark has released every commit up to `number`.
    pub async fn until_released(self, number: CommitNumber) -> io::Result<()> {
        self.until_past(LogRange::between(number, number)).await
    }

    pub async fn until_past(self, range: LogRange) -> io::Result<()> {
        let released = self.shared.watermark.wait_for(range).await;
        released.map_err(|_| io::Error::other("writes that could not be stored were taken back"))
    }
}

/// Returns when CLIENT KILL, or the executor, has closed the connection.
pub async fn until_closed(client: &Client) {
    while !client.take_mail().closes {
        poll_fn(|context| client.poll_mail(context, 0)).await;
    }
}
