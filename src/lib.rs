//! A rate limiter for programs that use threads.

mod clock;
mod error;
mod keyed;
mod ledger;
mod limit;
mod limiter;
#[cfg(feature = "http")]
pub mod retry_after;
mod runner;
pub mod store;
mod throttle;
mod wait;

pub use clock::ManualClock;
/// The channel crate whose types appear in this one, for its `select!` macro.
pub use crossbeam_channel;
pub use error::{AcquireError, ConfigError, StoreError};
pub use keyed::{KeyedBuilder, KeyedLimiter};
pub use limit::Limit;
pub use limiter::{Grant, Limiter, Reservation};
pub use runner::{
    Done, Failed, Failure, JobError, OnError, Outcome, Progress, Report, Runner, StopHandle,
    StopReason, Summary,
};
pub use throttle::{Throttle, ThrottleExt, ThrottledReader, ThrottledWriter};
pub use wait::{Request, Stats, Token};
