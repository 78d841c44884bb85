//! The request builder, and cancellation by a receiver of any type.

use std::fmt;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Select, TryRecvError, select_biased};

use super::queue::Verdict;
use crate::clock::{Clock, NEVER, Nanos, nanos};
use crate::error::AcquireError;

/// A cost, a deadline and a cancellation, in any mix, for `acquire_with`.
///
/// ```
/// use std::time::Duration;
/// use tickgate::{AcquireError, Limit, Limiter, Request};
///
/// let limiter = Limiter::new(Limit::per_hour(100).burst(10))?;
/// let request = Request::new().cost(10).timeout(Duration::from_secs(1)).fail_fast();
/// assert!(limiter.acquire_with(request).is_ok());
/// assert!(matches!(limiter.acquire_with(request), Err(AcquireError::TooLate { .. })));
/// # Ok::<(), tickgate::ConfigError>(())
/// ```
#[derive(Clone, Copy)]
#[must_use]
pub struct Request<'a> {
    pub(crate) cost: u64,
    timeout: Option<Duration>,
    deadline: Option<Instant>,
    fail_fast: bool,
    pub(super) cancel: Option<&'a dyn Cancel>,
}

/// A request as a queue sees it, in the time of one clock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ask {
    pub(crate) cost: u64,
    pub(crate) deadline: Nanos,
    pub(crate) fail_fast: bool,
    /// A reservation, whose holder is told a time and may act on it without waiting here.
    pub(crate) reserved: bool,
}

impl<'a> Request<'a> {
    /// One token, with no deadline and no cancellation.
    pub fn new() -> Self {
        Self { cost: 1, timeout: None, deadline: None, fail_fast: false, cancel: None }
    }

    /// Asks for `cost` tokens, all or nothing. A cost of 0 waits its turn and takes none.
    pub fn cost(self, cost: u64) -> Self {
        Self { cost, ..self }
    }

    /// Gives up after `timeout`, counted from the call.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Gives up at `deadline`. With a timeout as well, the earlier of the two applies.
    pub fn deadline(self, deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Fails at once with [`AcquireError::TooLate`] if the wait would pass the deadline.
    pub fn fail_fast(self) -> Self {
        Self { fail_fast: true, ..self }
    }

    /// Gives up when `receiver` gets a message or is disconnected, even if a token is there.
    ///
    /// A message is consumed, so it cancels one caller. Drop the sender to cancel them all.
    pub fn cancel_on<T: Send>(self, receiver: &'a Receiver<T>) -> Self {
        Self { cancel: Some(receiver), ..self }
    }

    pub(crate) fn check_cancelled(&self) -> Result<(), AcquireError> {
        if self.cancel.is_some_and(Cancel::fired) { Err(AcquireError::Cancelled) } else { Ok(()) }
    }

    pub(crate) fn ask(&self, clock: &Clock) -> Ask {
        let timeout = self.timeout.map_or(NEVER, |span| clock.now().saturating_add(nanos(span)));
        let deadline = self.deadline.map_or(NEVER, |at| clock.time_of(at)).min(timeout);
        Ask { cost: self.cost, deadline, fail_fast: self.fail_fast, reserved: false }
    }
}

impl Default for Request<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("cost", &self.cost)
            .field("timeout", &self.timeout)
            .field("deadline", &self.deadline)
            .field("fail_fast", &self.fail_fast)
            .field("cancellable", &self.cancel.is_some())
            .finish()
    }
}

/// A receiver with its message type erased, so that `Request` needs no type parameter.
pub(crate) trait Cancel: Sync {
    fn fired(&self) -> bool;

    fn watch<'a>(&'a self, select: &mut Select<'a>);

    /// Blocks for the verdict; an error is the reason why the caller stopped waiting first.
    fn wait_for(
        &self,
        verdict: &Receiver<Verdict>,
        shutdown: &Receiver<()>,
        timeout: Duration,
    ) -> Result<Verdict, AcquireError>;
}

impl<T: Send> Cancel for Receiver<T> {
    fn fired(&self) -> bool {
        !matches!(self.try_recv(), Err(TryRecvError::Empty))
    }

    fn watch<'a>(&'a self, select: &mut Select<'a>) {
        select.recv(self);
    }

    fn wait_for(
        &self,
        verdict: &Receiver<Verdict>,
        shutdown: &Receiver<()>,
        timeout: Duration,
    ) -> Result<Verdict, AcquireError> {
        select_biased! {
            recv(verdict) -> verdict => verdict.map_err(|_| AcquireError::ShutDown),
            recv(shutdown) -> _ => Err(AcquireError::ShutDown),
            recv(self) -> _ => Err(AcquireError::Cancelled),
            default(timeout) => Err(AcquireError::TimedOut),
        }
    }
}
