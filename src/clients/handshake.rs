//! What a client has said with REPLCONF and PSYNC, on its way to being a replica.

use crate::group::Ticket;

#[derive(Default)]
pub struct Handshake {
    pub ip: Option<String>,
    pub port: u16,
    /// It takes a snapshot whose end is marked. Others must be told its length first.
    pub takes_end_mark: bool,
    pub takes_new_id: bool,
    /// Only Valkey gives its version.
    pub valkey_major_version: Option<u64>,
    /// It wants a snapshot, and no stream after it.
    pub is_snapshot_only: bool,
    /// `Some` for a snapshot without keys, saying whether it has the functions.
    pub only_functions: Option<bool>,
    /// `Some` for a member of a failover group.
    pub ticket: Option<Ticket>,
    /// The ids of the streams that such a member has followed, each with the offset up to which it did.
    pub streams: Vec<(String, u64)>,
    /// Set by the connection's last request.
    pub request: Option<SyncRequest>,
}

#[derive(PartialEq)]
pub enum SyncRequest {
    /// SYNC, which knows nothing of ids and offsets.
    Legacy,
    Full,
    /// A member wants heartbeats on this connection, and no data.
    Heartbeats,
    /// It has the stream `id` up to `offset`.
    Resume {
        id: Vec<u8>,
        offset: u64,
    },
}
