//! Runs the script on the server, with EVALSHA.

use super::driver::{Context, Driver};
use super::guard;
use crate::resp::number::format_int;
use crate::resp::{Frame, write_bulk, write_header};
use crate::tools::connection::Connection;
use crate::tools::error::Result;
use crate::tools::scenario::Request;
use crate::tools::scenario::source::Source;

pub struct ScriptDriver<'a> {
    context: Context<'a>,
    /// In the order of the scenario's scripts.
    shas: Vec<Vec<u8>>,
    encoded: Vec<u8>,
}

impl<'a> ScriptDriver<'a> {
    pub fn new(context: Context<'a>, server: &mut Connection) -> Result<Self> {
        let load = |script: &Source| {
            let guarded = context.namespace_for(script).map(|keys| guard::guarded(script, keys));
            let text = guarded.as_ref().unwrap_or(&script.text);
            let sha = server.call_ok(&[&b"SCRIPT"[..], b"LOAD", text])?;
            sha.as_bytes().map(Vec::from).ok_or_else(|| server.fault("gave no SHA for the script"))
        };
        let shas = context.scripts.iter().map(load).collect::<Result<_>>()?;
        Ok(Self { context, shas, encoded: Vec::new() })
    }

    fn evaluate(&mut self, server: &mut Connection, request: &Request) -> Result<Frame> {
        let Request { script, keys, args } = request;
        let key_count = format_int(keys.len() as i64);
        let words = [&b"EVALSHA"[..], &self.shas[*script], &key_count]
            .into_iter()
            .chain(keys.iter().chain(args).map(Vec::as_slice));
        self.encoded.clear();
        write_header(&mut self.encoded, b'*', (3 + keys.len() + args.len()) as i64);
        words.for_each(|word| write_bulk(&mut self.encoded, word));
        server.send_encoded(&self.encoded);
        server.flush()?;
        server.read()
    }
}

impl Driver for ScriptDriver<'_> {
    fn attempt(&mut self, server: &mut Connection, request: &Request) -> Result<Option<Frame>> {
        let mut reply = self.evaluate(server, request)?;
        if matches!(&reply, Frame::Error(text) if text.starts_with(b"NOSCRIPT")) {
            *self = Self::new(self.context, server)?;
            reply = self.evaluate(server, request)?;
        }
        let script = &self.context.scripts[request.script];
        if self.context.namespace_for(script).is_some() {
            guard::check_reply(&mut reply, script)?;
        }
        Ok(Some(reply))
    }
}
