//! The server's side of durability: the task that tends the data, and output that was lost.

use std::io;
use std::sync::Arc;

use super::Hub;
use crate::executor::Executor;
use crate::resp::Frame;

const TAKEN_BACK: &[u8] =
    b"-MISCONF Errors writing the log to disk, so this command was taken back and had no effect.\r\n";

pub async fn tend_data(hub: Arc<Hub>) {
    loop {
        let pause = hub.with_executor(Executor::tend_data).await;
        if pause.is_zero() {
            tokio::task::yield_now().await;
        } else {
            let _ = tokio::time::timeout(pause, hub.shared.gate.attention.notified()).await;
        }
    }
}

/// An error for each of the replies in `output`.
pub fn take_back(mut output: &[u8]) -> io::Result<Vec<u8>> {
    let mut errors = Vec::new();
    while !output.is_empty() {
        Frame::read(&mut output)?;
        errors.extend_from_slice(TAKEN_BACK);
    }
    Ok(errors)
}
