//! The round trips of a WATCH loop: reads under WATCH, and then MULTI and EXEC.

use hashbrown::HashSet;
use smallvec::SmallVec;

use super::write::Write;
use crate::resp::Frame;
use crate::tools::calls::Call;
use crate::tools::connection::Connection;
use crate::tools::error::Result;
use crate::tools::wording::printable;

#[derive(Default)]
pub struct Session {
    watched: HashSet<Vec<u8>, foldhash::fast::RandomState>,
    /// How many commands have read data in this attempt.
    reads: usize,
    /// The script asks for the time, so TIME is sent along with each read.
    asks_the_time: bool,
    /// The server's time, if it came with the latest read.
    clock: Option<Frame>,
    /// Keys are still watched from a request that ended without EXEC. The UNWATCH is sent along
    /// with whatever comes next.
    owes_unwatch: bool,
}

impl Session {
    pub fn start_attempt(&mut self, asks_the_time: bool) {
        self.owes_unwatch |= !self.watched.is_empty();
        self.watched.clear();
        (self.reads, self.asks_the_time, self.clock) = (0, asks_the_time, None);
    }

    /// Sends reads in one round trip, after a WATCH of those keys that are not watched yet.
    pub fn read(
        &mut self,
        server: &mut Connection,
        calls: &[Call],
    ) -> Result<SmallVec<[Frame; 1]>> {
        let is_time = matches!(calls, [call] if call.lower_name() == "time");
        if let Some(time) = self.clock.take_if(|_| is_time) {
            return Ok([time].into());
        }
        let mut watch = SmallVec::<[&[u8]; 8]>::from_elem(b"WATCH", 1);
        let keys = calls.iter().flat_map(|call| &call.keys);
        watch.extend(keys.copied().filter(|key| self.watched.insert(key.to_vec())));
        self.reads += calls.iter().filter(|call| !call.keys.is_empty()).count();
        let (watching, with_time) = (watch.len() > 1, self.asks_the_time && !is_time);

        self.round_trip(server, |server| {
            if watching {
                server.send(&watch);
            }
            for call in calls {
                match (call.lower_name(), call.args) {
                    // With one key it would store its count there, and so trip its own WATCH.
                    ("pfcount", &[name, key]) => server.send(&[name, key, key]),
                    _ => server.send(call.args),
                }
            }
            if with_time {
                server.send(&["TIME"]);
            }
        })?;
        if watching {
            server.read_success("WATCH")?;
        }
        let replies = calls.iter().map(|_| server.read()).collect::<Result<_>>()?;
        self.clock = with_time.then(|| server.read_success("TIME")).transpose()?;
        Ok(replies)
    }

    /// Sends the writes, and gives their replies. `None` means that a watched key had changed.
    pub fn commit(
        &mut self,
        server: &mut Connection,
        writes: &[Write],
    ) -> Result<Option<Vec<Frame>>> {
        // A single read is consistent by itself, so it needs no EXEC to check it.
        if writes.is_empty() && self.reads <= 1 {
            return Ok(Some(Vec::new()));
        }
        self.round_trip(server, |server| {
            server.send(&["MULTI"]);
            writes.iter().for_each(|write| server.send(&write.command));
            server.send(&["EXEC"]);
        })?;
        self.watched.clear();
        server.read_success("MULTI")?;
        for write in writes {
            if let Frame::Error(text) = server.read()? {
                let [name, text] = [&write.command[0], &text].map(printable);
                return Err(server.fault(&format!("refused {name}: {text}")));
            }
        }
        match server.read_success("EXEC")? {
            Frame::Array(replies) if replies.len() == writes.len() => Ok(Some(replies)),
            reply if reply.is_null() => Ok(None),
            _ => Err(server.fault("gave EXEC a reply that does not fit the transaction")),
        }
    }

    fn round_trip(
        &mut self,
        server: &mut Connection,
        send: impl FnOnce(&mut Connection),
    ) -> Result<()> {
        let unwatching = std::mem::take(&mut self.owes_unwatch);
        if unwatching {
            server.send(&["UNWATCH"]);
        }
        send(server);
        server.flush()?;
        unwatching.then(|| server.read_success("UNWATCH")).transpose().map(drop)
    }
}
