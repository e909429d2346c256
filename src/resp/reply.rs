//! The buffer to which every command writes its reply.
//!
//! For a client it makes RESP bytes. For a script it makes a list of typed [`Token`]s, which the
//! VM turns into Lua values once the command is over, so no Lua error can interrupt a handler.

use super::Output;
use super::number::format_double;
use super::request::{write_bulk, write_header};
use crate::shared_string::LentString;

/// The default limit on a reply's size. It stops a request that repeats one large value.
pub const MAX_REPLY_BYTES: usize = 2 << 30;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

/// The place of a token's text; see [`Reply::text`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    start: u32,
    len: u32,
}

/// One value, or the head of an aggregate whose items follow. RESP2 uses only the first six.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token {
    Int(i64),
    Bulk(Span),
    Status(Span),
    Error(Span),
    Null,
    Array(usize),
    /// This many keys, each followed by its value.
    Map(usize),
    Set(usize),
    Double(f64),
    Bool(bool),
    BigNumber(Span),
    /// The text starts with its three-letter format and a colon.
    Verbatim(Span),
}

/// A position that the reply can be truncated to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mark {
    bytes: usize,
    tokens: usize,
}

/// An aggregate whose length is given after its items.
#[must_use]
pub struct PendingLen(Mark);

#[derive(Debug)]
pub struct Reply {
    output: Output,
    shares_strings: bool,
    tokens: Vec<Token>,
    protocol: Protocol,
    for_script: bool,
    limit: usize,
    overflowed: bool,
}

impl Default for Reply {
    fn default() -> Self {
        Self::for_client(Protocol::Resp2)
    }
}

/// Creating a reply buffer and reading it.
impl Reply {
    /// A buffer of RESP bytes.
    pub fn for_client(protocol: Protocol) -> Self {
        Self {
            output: Output::default(),
            shares_strings: false,
            tokens: Vec::new(),
            protocol,
            for_script: false,
            limit: MAX_REPLY_BYTES,
            overflowed: false,
        }
    }

    /// A buffer that can share large strings. Read it only with [`Self::take_output`].
    pub fn for_connection() -> Self {
        Self { shares_strings: true, ..Self::default() }
    }

    #[inline]
    pub fn take_output(&mut self) -> Output {
        std::mem::take(&mut self.output)
    }

    /// A buffer of tokens.
    pub fn for_script() -> Self {
        Self { for_script: true, ..Self::default() }
    }

    #[inline]
    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    #[inline]
    pub fn set_protocol(&mut self, protocol: Protocol) {
        self.protocol = protocol;
    }

    #[inline]
    pub fn is_resp3(&self) -> bool {
        self.protocol == Protocol::Resp3
    }

    #[inline]
    pub fn is_for_script(&self) -> bool {
        self.for_script
    }

    /// Lowers the size limit; see [`Self::overflowed`].
    #[inline]
    pub fn set_limit(&mut self, bytes: usize) {
        self.limit = bytes.min(MAX_REPLY_BYTES);
    }

    /// Whether a string was dropped for passing the limit. The contents are then not a valid
    /// reply, until [`Self::truncate`] or [`Self::clear`]. A loop without a bound must check this.
    #[inline]
    pub fn overflowed(&self) -> bool {
        self.overflowed
    }

    /// The bytes held.
    #[inline]
    pub fn size(&self) -> usize {
        self.output.size() + size_of_val(&self.tokens[..])
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.output.bytes
    }

    /// The underlying RESP bytes, for sending them, swapping the buffer or appending other replies.
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.output.bytes
    }

    #[inline]
    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    #[inline]
    pub fn text(&self, span: Span) -> &[u8] {
        &self.output.bytes[span.start as usize..][..span.len as usize]
    }

    #[inline]
    pub fn mark(&self) -> Mark {
        Mark { bytes: self.output.bytes.len(), tokens: self.tokens.len() }
    }

    /// Forgets everything after `mark`.
    #[inline]
    pub fn truncate(&mut self, mark: Mark) {
        self.output.truncate(mark.bytes);
        self.tokens.truncate(mark.tokens);
        self.overflowed = false;
    }

    #[inline]
    pub fn clear(&mut self) {
        self.truncate(Mark { bytes: 0, tokens: 0 });
    }

    /// The message of the reply that starts at `mark`, if it is an error.
    #[inline]
    pub fn error_at(&self, mark: Mark) -> Option<&[u8]> {
        if self.for_script {
            let Token::Error(span) = self.tokens.get(mark.tokens)? else { return None };
            return Some(self.text(*span));
        }
        let line = self.output.bytes[mark.bytes..].strip_prefix(b"-")?;
        Some(&line[..memchr::memchr(b'\r', line)?])
    }
}

/// Writing values. RESP3 types fall back to their RESP2 forms by themselves.
impl Reply {
    #[inline]
    pub fn ok(&mut self) {
        self.fixed_status(b"+OK\r\n");
    }

    /// A status that is already encoded as RESP, for the most frequent ones.
    #[inline]
    pub fn fixed_status<const N: usize>(&mut self, line: &[u8; N]) {
        if self.for_script {
            let span = self.store(&line[1..N - 2]);
            self.tokens.push(Token::Status(span));
        } else {
            self.output.bytes.extend_from_slice(line);
        }
    }

    /// A one-line status. Line breaks become spaces.
    #[inline]
    pub fn status(&mut self, text: impl AsRef<[u8]>) {
        self.line(b'+', Token::Status, text.as_ref());
    }

    /// A one-line error that starts with its code, such as `ERR`. Line breaks become spaces.
    pub fn error(&mut self, text: impl AsRef<[u8]>) {
        self.line(b'-', Token::Error, text.as_ref());
    }

    #[inline]
    pub fn int(&mut self, value: i64) {
        self.header(b':', value, Token::Int(value));
    }

    /// A count or a length.
    #[inline]
    pub fn count(&mut self, value: usize) {
        self.int(value as i64);
    }

    /// 1 or 0, in both protocols.
    #[inline]
    pub fn flag(&mut self, value: bool) {
        self.int(i64::from(value));
    }

    #[inline]
    pub fn bulk(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        if !self.has_room(bytes.len()) {
        } else if self.for_script {
            let span = self.store(bytes);
            self.tokens.push(Token::Bulk(span));
        } else {
            write_bulk(&mut self.output.bytes, bytes);
        }
    }

    /// A large string, which goes to the socket without a copy. Never use it inside an aggregate
    /// whose length is [pending](Self::pending_len).
    pub fn shared_bulk(&mut self, string: LentString) {
        let len = string.as_ref().len();
        if !self.shares_strings {
            self.bulk(string);
        } else if self.has_room(len) {
            let Output { bytes, shared, shared_len } = &mut self.output;
            write_header(bytes, b'$', len as i64);
            *shared_len += len;
            shared.push((bytes.len(), string));
            bytes.extend_from_slice(b"\r\n");
        }
    }

    #[inline]
    pub fn bulk_or_null(&mut self, bytes: Option<impl AsRef<[u8]>>) {
        match bytes {
            Some(bytes) => self.bulk(bytes),
            None => self.null(),
        }
    }

    /// An integer as a bulk string.
    #[inline]
    pub fn bulk_int(&mut self, value: i64) {
        self.bulk(itoa::Buffer::new().format(value));
    }

    /// A missing string.
    #[inline]
    pub fn null(&mut self) {
        self.missing(b"$-1\r\n");
    }

    /// A missing array.
    #[inline]
    pub fn null_array(&mut self) {
        self.missing(b"*-1\r\n");
    }

    #[inline]
    pub fn double(&mut self, value: f64) {
        if !self.is_resp3() {
            self.bulk(format_double(value));
        } else if self.for_script {
            self.tokens.push(Token::Double(value));
        } else {
            self.line(b',', Token::Status, &format_double(value));
        }
    }

    /// A number with more digits than an `f64` has. A script gets the nearest one.
    pub fn formatted_double(&mut self, digits: &[u8]) {
        if !self.is_resp3() {
            self.bulk(digits);
        } else if self.for_script {
            self.double(String::from_utf8_lossy(digits).parse().unwrap_or(f64::NAN));
        } else {
            self.line(b',', Token::Status, digits);
        }
    }

    pub fn boolean(&mut self, value: bool) {
        if !self.is_resp3() {
            self.flag(value);
        } else if self.for_script {
            self.tokens.push(Token::Bool(value));
        } else {
            self.output.bytes.extend_from_slice(if value { b"#t\r\n" } else { b"#f\r\n" });
        }
    }

    pub fn big_number(&mut self, digits: &[u8]) {
        if self.is_resp3() {
            self.line(b'(', Token::BigNumber, digits);
        } else {
            self.bulk(digits);
        }
    }

    /// Text meant for people, such as INFO's, whose format is usually `txt`.
    pub fn verbatim(&mut self, format: &[u8; 3], text: &[u8]) {
        if !self.is_resp3() {
            return self.bulk(text);
        }
        let start = self.mark();
        self.bulk([format, &b":"[..], text].concat());
        match self.tokens.get_mut(start.tokens) {
            Some(token @ &mut Token::Bulk(span)) => *token = Token::Verbatim(span),
            _ if self.overflowed => {}
            _ => self.output.bytes[start.bytes] = b'=',
        }
    }

    #[inline]
    pub fn array(&mut self, len: usize) {
        self.header(b'*', len as i64, Token::Array(len));
    }

    /// An array of strings.
    #[inline]
    pub fn bulks(
        &mut self,
        items: impl IntoIterator<Item: AsRef<[u8]>, IntoIter: ExactSizeIterator>,
    ) {
        let items = items.into_iter();
        self.array(items.len());
        items.for_each(|item| self.bulk(item));
    }

    /// Starts a map of `pairs` keys and values.
    #[inline]
    pub fn map(&mut self, pairs: usize) {
        if self.is_resp3() {
            self.header(b'%', pairs as i64, Token::Map(pairs));
        } else {
            self.array(pairs * 2);
        }
    }

    #[inline]
    pub fn set(&mut self, len: usize) {
        if self.is_resp3() {
            self.header(b'~', len as i64, Token::Set(len));
        } else {
            self.array(len);
        }
    }

    /// Starts an out-of-band message.
    pub fn push(&mut self, len: usize) {
        let kind = if self.is_resp3() { b'>' } else { b'*' };
        self.header(kind, len as i64, Token::Array(len));
    }

    /// Starts an aggregate whose length is not known yet.
    #[inline]
    pub fn pending_len(&mut self) -> PendingLen {
        PendingLen(self.mark())
    }

    /// Writes the head that was left out: `reply.finish(pending, Reply::array, len)`.
    #[inline]
    pub fn finish(&mut self, pending: PendingLen, head: fn(&mut Self, usize), len: usize) {
        let (start, end) = (pending.0, self.mark());
        head(self, len);
        if self.for_script {
            self.tokens[start.tokens..].rotate_right(1);
        } else {
            let head_len = self.output.bytes.len() - end.bytes;
            self.output.bytes[start.bytes..].rotate_right(head_len);
        }
    }

    #[inline]
    fn header(&mut self, kind: u8, number: i64, token: Token) {
        if self.for_script {
            self.tokens.push(token);
        } else {
            write_header(&mut self.output.bytes, kind, number);
        }
    }

    #[inline]
    fn missing(&mut self, resp2: &[u8; 5]) {
        if self.for_script {
            self.tokens.push(Token::Null);
        } else if self.is_resp3() {
            self.output.bytes.extend_from_slice(b"_\r\n");
        } else {
            self.output.bytes.extend_from_slice(resp2);
        }
    }

    #[inline]
    fn line(&mut self, kind: u8, token: fn(Span) -> Token, text: &[u8]) {
        if !self.has_room(text.len()) {
            return;
        }
        if !self.for_script {
            self.output.bytes.push(kind);
        }
        let span = Span { start: self.output.bytes.len() as u32, len: text.len() as u32 };
        let one_line = |&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte };
        self.output.bytes.extend(text.iter().map(one_line));
        if self.for_script {
            self.tokens.push(token(span));
        } else {
            self.output.bytes.extend_from_slice(b"\r\n");
        }
    }

    #[inline]
    fn has_room(&mut self, more: usize) -> bool {
        let fits = self.size() + more <= self.limit;
        self.overflowed |= !fits;
        fits
    }

    #[inline]
    fn store(&mut self, bytes: &[u8]) -> Span {
        let span = Span { start: self.output.bytes.len() as u32, len: bytes.len() as u32 };
        self.output.bytes.extend_from_slice(bytes);
        span
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(reply: &mut Reply) {
        let pending = reply.pending_len();
        reply.status("a\r\nb");
        reply.double(1.5);
        reply.finish(pending, Reply::map, 1);
    }

    #[test]
    fn one_handler_serves_both_protocols_and_scripts() {
        let mut reply = Reply::default();
        sample(&mut reply);
        assert_eq!(reply.bytes(), b"*2\r\n+a  b\r\n$3\r\n1.5\r\n");

        let mut reply = Reply::for_client(Protocol::Resp3);
        sample(&mut reply);
        assert_eq!(reply.bytes(), b"%1\r\n+a  b\r\n,1.5\r\n");

        let mut reply = Reply::for_script();
        sample(&mut reply);
        let [Token::Array(2), Token::Status(_), Token::Bulk(score)] = *reply.tokens() else {
            panic!("{reply:?}");
        };
        assert_eq!(reply.text(score), b"1.5");
    }
}
