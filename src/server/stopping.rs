//! The order in which a server stops: no more writes, then the replicas, then the data folder.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Hub;
use crate::executor::Shutdown;

const POLL_PAUSE: Duration = Duration::from_millis(5);

/// Leaves only the replicas' connections, and those of the clients that sent SHUTDOWN: they take
/// the end of their connection to mean that the data is saved and the folder is free.
pub async fn stop(hub: &Hub, tasks: &mut JoinSet<()>) -> Result<(), String> {
    tasks.shutdown().await;
    hub.with_executor(|executor| executor.state.dismiss_clients()).await;
    wait_for_replicas(hub).await;
    let how = hub.shared.shutdown_requested().unwrap_or(Shutdown::AsConfigured);
    hub.with_executor(|executor| executor.close_data(how)).await
}

/// One of them may be about to take over, and would lose what it lacks.
async fn wait_for_replicas(hub: &Hub) {
    let catching_up = async {
        while hub.with_executor(|executor| executor.state.hurry_lagging_replicas()).await {
            sleep(POLL_PAUSE).await;
        }
    };
    if timeout(hub.shared.shutdown_patience(), catching_up).await.is_err() {
        tracing::warn!("Stopping although a replica lacks the latest writes");
    }
}
