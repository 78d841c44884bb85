//! Stopping a run, from inside or outside it.

use std::sync::{Arc, OnceLock};

use crossbeam_channel::{Receiver, Sender, bounded};
use parking_lot::Mutex;

use super::report::StopReason;

/// Stops a run from another thread, a job or a signal handler's thread.
///
/// No new job starts, running ones finish, every wait ends at once, and the report comes back.
#[derive(Clone, Debug)]
pub struct StopHandle(Arc<Stop>);

#[derive(Debug)]
struct Stop {
    reason: OnceLock<StopReason>,
    running: Mutex<Option<Sender<()>>>,
    signal: Receiver<()>,
}

impl StopHandle {
    pub(super) fn new() -> Self {
        let (running, signal) = bounded(1);
        Self(Arc::new(Stop { reason: OnceLock::new(), running: Mutex::new(Some(running)), signal }))
    }

    /// Stops the run, or keeps it from starting.
    pub fn stop(&self) {
        self.stop_for(StopReason::Requested);
    }

    /// A channel that disconnects when the run stops for any reason, for jobs that can end early.
    pub fn signal(&self) -> &Receiver<()> {
        &self.0.signal
    }

    /// Why the run has stopped, if it has. The first reason stands.
    pub fn reason(&self) -> Option<&StopReason> {
        self.0.reason.get()
    }

    pub(super) fn stop_for(&self, reason: StopReason) {
        let _ = self.0.reason.set(reason);
        self.0.running.lock().take();
    }
}
