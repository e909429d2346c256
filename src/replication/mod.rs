//! The state of replication: the stream, the replicas that read it, and the primary that it comes
//! from. It does no I/O; the sockets are in `server::links`.

mod catch_up;
mod downstream;
pub mod events;
mod failover;
mod history;
mod membership;
mod pause;
mod report;
mod role;
mod upstream;

pub use catch_up::{LoggedUnit, last_common_offset, list_streams, parse_streams};
pub use downstream::Downstream;
pub use failover::{Failover, Stage};
pub use history::StreamPoint;
pub use membership::Membership;
pub use pause::Paused;
pub use role::{Replication, RoleChanged};
pub use upstream::{LinkError, Primary};
