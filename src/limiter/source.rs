//! What a `Limiter` handle needs from the place where its ledger is kept.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use crossbeam_channel::Receiver;

use super::shelf::Counter;
use crate::clock::{Clock, Nanos};
use crate::error::{AcquireError, ConfigError};
use crate::ledger::Change;
use crate::limit::Limit;
use crate::wait::{Admission, Ask, Refill, Signals, Stats, Token, Verdict};

/// What handles and their source share outside any lock.
pub(super) struct Hub {
    pub(super) counter: Counter,
    pub(super) signals: Signals,
    /// Counts calls to `set_limit`, so that a runner can follow them.
    pub(super) limit_changes: AtomicU64,
}

impl Hub {
    pub(super) fn new(clock: Clock) -> Self {
        Self {
            counter: Counter::default(),
            signals: Signals::new(clock),
            limit_changes: AtomicU64::new(0),
        }
    }
}

/// A ledger with its queue: in this process, or behind a store. Times are on the hub's clock.
pub(super) trait Source: Refill {
    /// A short cut to a grant, for an occasional caller. If it fails, the long way may not.
    fn grant_directly(&self, _cost: u64) -> bool {
        false
    }

    /// Grants now or not at all.
    fn take(&self, cost: u64) -> Verdict;

    /// Grants now, or queues a claim.
    fn claim(&self, ask: Ask) -> Result<Admission, AcquireError>;

    fn withdraw(&self, id: u64);

    /// When a claim is expected to be paid, if it is still queued.
    fn due(&self, id: u64) -> Option<Nanos>;

    fn wait_time(&self, cost: u64) -> Result<Duration, AcquireError>;

    fn available(&self) -> u64;

    /// How much may be spent now and charged afterwards, with a debt of `span` at the most.
    fn allowance(&self, span: Nanos) -> u64;

    fn apply(&self, change: Change);

    fn limit(&self) -> Limit;

    fn set_limit(&self, limit: Limit) -> Result<(), ConfigError>;

    /// Called once, by the first `tokens()`.
    fn open_channel(&self) -> Receiver<Token>;

    fn stats(&self) -> Stats;

    /// The error for a wait that ended with `error`, in case the source knows the cause.
    fn explain(&self, error: AcquireError) -> AcquireError {
        error
    }
}
