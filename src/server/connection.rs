//! One client: read once, run a batch under one lock, wait for the watermark, write once.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::backpressure::Allowance;
use super::batch::{Batch, BatchLimits, Rest};
use super::buffers::{Backlog, Input, Replies};
use super::hub::Hub;
use super::links;
use super::polling::{Attempt, Polling};
use super::transport::Transport;
use crate::clients::Session;
use crate::commit::Lost;
use crate::executor::execute_while_busy;
use crate::resp::{Frame, Protocol, Reply, RequestParser};
use crate::task::let_ready_tasks_run;

/// Output up to this size is sent after the other ready connections have run. Writes in a row cost
/// less than scattered ones, since a client or a network card is woken once for many. A client
/// that watches a hot key is not put off, since others wait for it.
const MAX_DEFERRED_BYTES: usize = 16 * 1024;

const TAKEN_BACK: &[u8] =
    b"-MISCONF Errors writing the log to disk, so this command was taken back and had no effect.\r\n";

pub struct Connection {
    transport: Arc<Transport>,
    hub: Arc<Hub>,
    session: Session,
    parser: RequestParser,
    input: Input,
    /// The input may hold a whole request.
    has_requests: bool,
    /// The client has closed its side. What it sent before that still runs.
    input_ended: bool,
    /// The last read left more in the socket.
    has_more_to_read: bool,
    reply: Reply,
    backlog: Backlog,
    allowance: Allowance,
    polling: Polling,
    timer: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

enum Event {
    Activity,
    Deadline,
}

impl Connection {
    pub fn new(transport: Arc<Transport>, session: Session, hub: Arc<Hub>) -> Box<Self> {
        Box::new(Self {
            transport,
            hub,
            session,
            parser: RequestParser::default(),
            input: Input::default(),
            has_requests: false,
            input_ended: false,
            has_more_to_read: false,
            reply: Reply::for_connection(),
            backlog: Backlog::default(),
            allowance: Allowance::default(),
            polling: Polling::default(),
            timer: None,
        })
    }

    pub async fn serve(mut self: Box<Self>) {
        let conversed = self.converse().await;
        let Self { transport, hub, mut session, .. } = *self;
        let mut transport = Some(transport);
        if let Err(error) = conversed {
            tracing::debug!(client = session.client.id, "Connection ended: {error}");
        } else if let Some(handshake) = session.handshake.take().filter(|it| it.request.is_some())
            && let Some(transport) = transport.take()
        {
            Box::pin(links::take_over(transport, &hub, &session.client, &handshake)).await;
        }
        hub.shared.clients.remove(session.client.id);
        drop(transport);
        hub.with_executor(|executor| executor.disconnect(&mut session)).await;
    }

    async fn converse(&mut self) -> io::Result<()> {
        loop {
            if self.can_run() || std::mem::take(&mut self.has_more_to_read) {
                tokio::task::yield_now().await;
            } else if let Some(attempt) = self.polling.start(self.session.client.id) {
                let has_caught_request = self.poll_for_request(attempt).await;
                self.polling.finish(has_caught_request);
            }
            if let Event::Deadline = poll_fn(|context| self.poll_event(context)).await? {
                self.pass_deadline().await?;
            }
            self.timer = None;
            self.note_memory();
            let mut replies = Replies::start(&mut self.reply);
            let before = (self.session.db, self.reply.protocol());
            let is_open = self.session.collect_mail(&mut self.reply);
            if self.can_run() {
                self.run_batch();
            }
            if !is_open || !self.session.collect_mail(&mut self.reply) {
                return Ok(());
            }
            if !self.can_run() {
                self.input.trim();
            }
            replies.finish(&mut self.reply);
            self.flush(replies, before).await?;
            self.note_memory();
            if std::mem::take(&mut self.session.is_ahead_of_disk) {
                Box::pin(self.hub.until_disk_has_caught_up()).await;
            }
            let is_done = !self.has_requests && !self.session.is_waiting();
            let has_left = self.input_ended && (is_done || self.session.is_in_blocking_command());
            if (self.session.is_closing || has_left) && self.backlog.is_empty() {
                return Ok(());
            }
        }
    }

    /// Lets the thread look for events and run other tasks, but not sleep.
    async fn poll_for_request(&mut self, attempt: Attempt) -> bool {
        while self.session.is_ready() && attempt.goes_on() {
            tokio::task::yield_now().await;
            if poll_fn(|context| Poll::Ready(self.transport.is_readable(context))).await {
                return true;
            }
        }
        false
    }

    /// For `maxmemory-clients`.
    #[inline]
    fn note_memory(&self) {
        let clients = &self.hub.shared.clients;
        if clients.memory.is_limited() {
            let held = self.input.unread().len() + self.backlog.len() + self.session.held_bytes();
            clients.note_memory(&self.session.client, held);
        }
    }

    fn run_batch(&mut self) {
        let (hub, session, reply) = (&self.hub, &mut self.session, &mut self.reply);
        let limits = BatchLimits::new(&hub.shared.config.read(), session.is_authenticated);
        let mut unquoted = Vec::new();
        let batch = Batch::parse(self.input.unread(), &mut self.parser, &limits, &mut unquoted);
        let done = match batch.requests().next() {
            None => 0,
            Some(first) => hub
                .try_with_executor(|executor| {
                    executor.execute_batch(session, batch.requests(), reply)
                })
                .unwrap_or_else(|busy| {
                    execute_while_busy(&hub.shared, busy, session, first, reply);
                    1
                }),
        };
        self.has_requests = match &batch.rest {
            Rest::Malformed { error, is_too_large }
                if done == batch.len() && session.is_ready() =>
            {
                is_too_large.then(|| hub.shared.clients.traffic.note_closed_for_input());
                reply.error(format!("ERR Protocol error: {error}"));
                session.is_closing = true;
                false
            }
            Rest::Incomplete if done == batch.len() => false,
            // What did not run is parsed again later.
            _ => {
                self.parser = RequestParser::default();
                true
            }
        };
        let used = batch.bytes_of_first(done);
        drop(batch);
        self.input.consume(used);
    }

    /// The one place where replies and messages leave the server, once all that they could reveal
    /// is durable. `before` is the database and protocol that the connection had before them.
    async fn flush(&mut self, mut replies: Replies, before: (usize, Protocol)) -> io::Result<()> {
        let (shared, reveals) = (&self.hub.shared, std::mem::take(&mut self.session.reveals));
        if !shared.watermark.is_past(reveals) {
            self.hub.close_group().await;
            if let Err(lost) = shared.watermark.wait_for(reveals).await {
                let now = self.session.plain_db().map(|db| (db, self.reply.protocol()));
                replace_with_errors(&mut replies, lost, now == Some(before))?;
            }
        } else if (1..MAX_DEFERRED_BYTES).contains(&replies.output.size())
            && !self.session.watches_hot_key
        {
            let_ready_tasks_run().await;
        }
        shared.clients.traffic.note_write(replies.output.size(), self.backlog.len());
        self.backlog.send(&self.transport, replies)?;
        if self.backlog.is_empty() && !self.has_requests {
            self.allowance = Allowance::Usual;
        }
        Ok(())
    }

    #[inline]
    fn allowance(&self) -> Allowance {
        if self.session.is_authenticated { self.allowance } else { Allowance::BeforeAuth }
    }

    #[inline]
    fn can_run(&self) -> bool {
        self.has_requests
            && self.session.is_ready()
            && self.backlog.len() < self.allowance().output_bytes()
    }

    fn can_read(&self) -> bool {
        let has_room = self.input.unread().len() < self.allowance().input_bytes();
        !self.input_ended
            && !self.session.is_closing
            && (!self.has_requests || has_room && !self.can_run())
    }

    /// Moves bytes in whichever direction is ready, and says whether anything happened.
    fn poll_event(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Event>> {
        let mut active = self.can_run();
        if !self.backlog.is_empty() {
            active |= self.backlog.poll_write(context, &self.transport)?.is_ready();
        }
        if self.can_read() {
            match self.transport.poll_read(context, &mut self.input)? {
                Poll::Ready(received) => {
                    let traffic = &self.hub.shared.clients.traffic;
                    traffic.note_read(received.count, self.input.unread().len());
                    (self.input_ended, self.has_more_to_read) =
                        (received.count == 0, received.is_full);
                    self.has_requests |= received.count > 0;
                    active = true;
                }
                Poll::Pending => self.input.trim(),
            }
        }
        if active || self.session.client.poll_mail(context, self.backlog.len()).is_ready() {
            return Poll::Ready(Ok(Event::Activity));
        }
        self.poll_deadline(context).map(|()| Ok(Event::Deadline))
    }

    /// The deadline is that of the client's wait, or of a stall in which it neither sends nor receives.
    fn poll_deadline(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if self.timer.is_none() {
            if let Some(deadline) = self.session.wait_deadline() {
                self.timer = Some(Box::pin(self.hub.shared.clock.clone().sleep_until(deadline)));
            } else if !self.session.is_waiting() && !self.backlog.is_empty() && !self.can_read() {
                self.timer = Some(Box::pin(tokio::time::sleep(self.allowance().patience())));
            }
        }
        self.timer.as_mut().map_or(Poll::Pending, |timer| timer.as_mut().poll(context))
    }

    async fn pass_deadline(&mut self) -> io::Result<()> {
        let client = self.session.client.id;
        if self.session.is_waiting() {
            self.hub.with_executor(|executor| executor.time_out(client)).await;
            return Ok(());
        }
        let limit = self.hub.shared.config.read().client_query_buffer_limit;
        let Some(raised) = self.allowance().raised(limit) else {
            tracing::warn!(client, "Closing a client that does not read its replies");
            self.hub.shared.clients.traffic.note_closed_for_output();
            return Err(io::ErrorKind::TimedOut.into());
        };
        self.allowance = raised;
        Ok(())
    }
}

/// Replaces each reply with an error, since the log has lost what the replies rest on. That tells
/// the truth only if nothing at all remains of the commands; otherwise the connection must close.
#[cold]
fn replace_with_errors(
    replies: &mut Replies,
    lost: Lost,
    is_connection_unchanged: bool,
) -> io::Result<()> {
    if !lost.is_certain || !is_connection_unchanged {
        return Err(io::Error::other("its output rested on writes that the log lost"));
    }
    let output = std::mem::take(&mut replies.output).into_chunks().concat();
    let mut unread = &output[..];
    while !unread.is_empty() {
        if let Frame::Push(_) = Frame::read(&mut unread)? {
            return Err(io::Error::other("an invalidation rested on writes that the log lost"));
        }
        replies.output.bytes.extend_from_slice(TAKEN_BACK);
    }
    Ok(())
}
