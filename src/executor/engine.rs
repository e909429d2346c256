//! The executor: the server's state and the Lua VM, behind the one lock.

use std::sync::Arc;

use super::admit::Origin;
use super::call_timer::CallTimer;
use super::preload::preload;
use super::shared::Shared;
use super::state::State;
use super::stats::Stats;
use super::table::{known_commands, table, with_renames};
use super::unit::{Table, Unit};
use crate::clients::Session;
use crate::clients::users::Users;
use crate::clock::Clock;
use crate::config::Config;
use crate::dataset::Dataset;
use crate::durability::ClosedGroup;
use crate::recipes::{self, RecipeError};
use crate::replication::Replication;
use crate::resp::Reply;
use crate::script::Vm;
use crate::store::Millis;

pub struct Executor {
    pub(super) state: State,
    pub(super) vm: Vm,
    /// With the names from `rename-command`.
    pub(super) table: &'static Table,
    /// The client as which the server runs units of its own, and the replies that nobody reads.
    own_session: Session,
    own_reply: Reply,
}

impl Executor {
    /// `hand_off_sockets` is called on the thread of a script that has run past
    /// `busy-reply-threshold`, so that another thread can serve the clients.
    pub fn new(config: Config, clock: Clock, hand_off_sockets: fn()) -> Self {
        let users = Users::new(known_commands(), &config);
        let shared = Arc::new(Shared::new(config.clone(), users, clock, hand_off_sockets));
        let (mut vm, table) = (Vm::new(), table());
        shared.scripts.interrupter.get_or_init(|| vm.interrupter());
        Self {
            own_session: Session::new(shared.clients.internal_client(), true),
            own_reply: Reply::default(),
            state: State {
                call_timer: CallTimer::new(vm.tick()),
                ..State::new(config, Stats::new(table.id_count()), shared)
            },
            vm,
            table,
        }
    }

    /// Takes on the users and the renamed commands that the settings give. Call it before any client comes.
    pub fn restrict_access(&mut self) -> Result<(), String> {
        let mut config = self.state.config.clone();
        self.table = with_renames(&config.rename_command)?;
        // There is no connection to close yet.
        let _ = self.state.shared.clients.users.load(&config)?;
        config.users.clear();
        self.state.set_config(config);
        Ok(())
    }

    /// Loads the built-in recipes and the files of `--scripts`.
    pub fn preload_scripts(&mut self) -> Result<(), RecipeError> {
        let own = self.state.config.scripts.as_deref().map(recipes::read_folder).transpose()?;
        preload(&mut self.vm, &mut self.state.data.catalog, &own.unwrap_or_default())
    }

    /// An executor with no server around it, for looking into a data folder.
    pub fn offline(config: Config) -> Self {
        Self::new(config, Clock::system(), || {})
    }

    pub fn shared(&self) -> &Arc<Shared> {
        &self.state.shared
    }

    pub fn data(&self) -> &Dataset {
        &self.state.data
    }

    /// The time by which keys expire.
    pub fn data_time(&mut self) -> Millis {
        self.state.timer.read();
        self.state.timer.data_time()
    }

    pub fn replication(&mut self) -> &mut Replication {
        &mut self.state.replication
    }

    /// Whether the disk is so far behind that writers must pause.
    pub fn is_disk_backlogged(&self) -> bool {
        self.state.durability.is_backlogged()
    }

    /// Sends every unit so far on its way to the disk.
    pub fn close_group(&mut self) -> Option<ClosedGroup> {
        self.state.share_stream_position();
        self.state.durability.close_group()
    }

    #[inline]
    pub(super) fn unit<'a>(&'a mut self, session: &'a mut Session, origin: Origin) -> Unit<'a> {
        let (state, vm) = (&mut self.state, Some(&mut self.vm));
        Unit::new(state, session, origin, self.table, vm)
    }

    /// A unit that no client sent, in database 0, with a sink for its replies. It knows commands by
    /// their own names, as effects do.
    pub(super) fn own_unit(&mut self, origin: Origin) -> (Unit<'_>, &mut Reply) {
        self.own_session.db = 0;
        self.own_reply.clear();
        self.state.timer.read();
        let (state, session, vm) = (&mut self.state, &mut self.own_session, Some(&mut self.vm));
        (Unit::new(state, session, origin, table(), vm), &mut self.own_reply)
    }
}
