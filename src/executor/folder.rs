//! Loading the data folder at the start, and closing it.

use std::error::Error;
use std::sync::Arc;

use super::engine::Executor;
use super::log_failure::settle_log;
use super::replay::Recovery;
use super::shutdown::Shutdown;
use super::state::State;
use super::{membership, waits};
use crate::durability::{Access, Disk, Folder, NO_FOLDER, Recovered, RecoveryError};
use crate::group::forget_member;

impl Executor {
    /// Loads what `folder` holds, and writes nothing.
    pub fn load_data(&mut self, folder: &mut Folder) -> Result<Recovered, RecoveryError> {
        let config = self.state.config.clone();
        folder.recover(&config, &mut Recovery(self))
    }

    /// Loads the data folder, and starts the log if the settings ask for one.
    pub fn open_data(&mut self, disk: Arc<dyn Disk>) -> Result<(), Box<dyn Error + Send + Sync>> {
        let mut config = self.state.config.clone();
        if config.dir.as_os_str().is_empty() {
            return if config.writes_folder() { Err(NO_FOLDER.into()) } else { Ok(()) };
        }
        let access = if config.writes_folder() { Access::Write } else { Access::Read };
        let mut folder = Folder::open(config.dir.clone(), disk, access)?;
        let recovered = self.load_data(&mut folder)?;
        if recovered.is_new_to_folder && config.writes_folder() && forget_member(&config.dir)? {
            tracing::warn!("The folder's data was replaced, so its group will see a new member");
        }
        let (state, snapshot_name) = (&mut self.state, folder.snapshot_name().into());
        state.durability.open(folder, &recovered, &mut state.data, &config)?;
        config.dbfilename = snapshot_name;
        state.set_config(config);
        if state.config.is_in_group() {
            membership::join_group(self, recovered.stream_position)?;
        }
        Ok(())
    }

    /// Leaves the folder complete, and unlocks it. No client may be left.
    pub fn close_data(&mut self, how: Shutdown) -> Result<(), String> {
        let saved = save_for_shutdown(self, how);
        saved.and(self.state.durability.close(&mut self.state.data.tx))
    }
}

/// Lets the server stop as proposed, if its last snapshot can be saved.
pub fn consider_shutdown(executor: &mut Executor) {
    let Some(how) = executor.state.shared.shutdown.proposed.lock().take() else { return };
    if save_for_shutdown(executor, how).is_ok() {
        return executor.state.shared.stop(how);
    }
    tracing::error!("Not stopping, as the data is not saved. SHUTDOWN NOSAVE gives it up");
    waits::fail_shutdown_waits(&mut executor.state);
}

fn save_for_shutdown(executor: &mut Executor, how: Shutdown) -> Result<(), String> {
    settle_log(executor);
    executor.state.share_stream_position();
    let State { durability, data, config, .. } = &mut executor.state;
    durability.save_for_shutdown(how.wants_snapshot(config), how == Shutdown::Save, data, config)
}
