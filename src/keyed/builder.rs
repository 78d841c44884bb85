//! The settings of a keyed limiter.

use std::hash::Hash;

use super::KeyedLimiter;
use super::gates::Gates;
use super::table::Table;
use crate::clock::{Clock, ManualClock};
use crate::error::ConfigError;
use crate::ledger::Ledger;
use crate::limit::Limit;
use crate::wait::Signals;

/// Sets up a [`KeyedLimiter`] with more than a default limit.
///
/// ```
/// use tickgate::{KeyedLimiter, Limit};
///
/// let users = KeyedLimiter::builder(Limit::per_minute(10).strict())
///     .key_limit("paying".to_owned(), Limit::per_minute(500).strict())
///     .overall(Limit::per_minute(2000).strict())
///     .build()?;
/// assert_eq!((users.available("anyone"), users.available("paying")), (10, 500));
/// # Ok::<(), tickgate::ConfigError>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct KeyedBuilder<K> {
    limit: Limit,
    overall: Option<Limit>,
    special_keys: Vec<(K, Limit)>,
    max_keys: usize,
    clock: Clock,
}

impl<K: Clone + Eq + Hash + Send + 'static> KeyedBuilder<K> {
    pub(super) fn new(limit: Limit) -> Self {
        let (special_keys, clock) = (Vec::new(), Clock::system());
        Self { limit, overall: None, special_keys, max_keys: 10_000_000, clock }
    }

    /// Adds a limit over all keys together. A refusal by either limit costs nothing in the other.
    pub fn overall(self, limit: Limit) -> Self {
        Self { overall: Some(limit), ..self }
    }

    /// Gives one key a limit of its own, which starts full.
    pub fn key_limit(mut self, key: K, limit: Limit) -> Self {
        self.special_keys.push((key, limit));
        self
    }

    /// The most keys that may be live. The default is 10,000,000.
    ///
    /// Past it, a call for a new key gets [`TooManyKeys`](crate::AcquireError::TooManyKeys), and no
    /// key is reset to make room. Setting a key's limit or pausing it always works.
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys, ..self }
    }

    /// Runs on a manual clock.
    pub fn clock(self, clock: &ManualClock) -> Self {
        Self { clock: Clock::Manual(clock.clone()), ..self }
    }

    /// Starts the limiter.
    ///
    /// # Errors
    ///
    /// If a limit is invalid, `max_keys` is 0, or the thread cannot be started.
    pub fn build(self) -> Result<KeyedLimiter<K>, ConfigError> {
        if self.max_keys == 0 {
            return Err(ConfigError::new("max_keys is 0 and must be at least 1"));
        }
        let slack = self.clock.slack();
        let overall = self.overall.map(|limit| Ledger::new(&limit, slack)).transpose()?;
        let table =
            Table::new(Ledger::new(&self.limit, slack)?, self.max_keys, Signals::new(self.clock));
        for (key, limit) in self.special_keys {
            let ledger = Ledger::new(&limit, slack)?;
            table.with(&key, |entry| (entry.ledger, entry.has_own_limit) = (ledger, true));
        }
        KeyedLimiter::start(Gates::new(table, overall))
    }
}
