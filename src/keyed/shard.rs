//! One share of the keys, under one lock.
//!
//! A key that is nothing but a bucket under the default limit takes eight bytes. Any other, with
//! a window, a pause, a waiter or a limit of its own, has a whole entry.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;

use crate::clock::{Clock, MILLISECOND, NEVER, Nanos};
use crate::ledger::{Bucket, Ledger, Units};
use crate::wait::Queue;

/// A key stays this long after it is full again, so that a busy one is not made anew for every
/// call. It is also the least time between two sweeps.
pub(super) const LINGER: Nanos = 400 * MILLISECOND;

pub(super) struct Entry {
    pub(super) ledger: Ledger,
    pub(super) queue: Queue,
    pub(super) has_own_limit: bool,
    /// Tokens granted, less refunds, during the present visit. The shard collects them.
    pub(super) granted: i128,
    /// Whether the key is in the desk's line, and its timer there.
    pub(super) listed: bool,
    pub(super) timer: Option<(Nanos, u64)>,
}

impl Entry {
    fn new(ledger: &Ledger) -> Box<Self> {
        let (ledger, queue) = (ledger.clone(), Queue::default());
        Box::new(Self {
            ledger,
            queue,
            has_own_limit: false,
            granted: 0,
            listed: false,
            timer: None,
        })
    }

    pub(super) fn switch_to(&mut self, fresh: &Ledger, has_own_limit: bool) {
        self.ledger.switch_to(fresh);
        self.queue.reject_above(fresh.burst());
        self.has_own_limit = has_own_limit;
    }

    /// Whether the key has more to it than its ledger.
    fn is_pinned(&self) -> bool {
        self.has_own_limit || self.listed || self.timer.is_some() || !self.queue.is_empty()
    }
}

pub(super) struct Shard<K> {
    /// Each key's `full_at`, counted from `base`.
    lean: HashMap<K, u64>,
    base: Units,
    /// The last reading of the clock that was made under this lock.
    seen: Nanos,
    pub(super) granted: u64,
    whole: HashMap<K, Box<Entry>>,
    /// Stands in for a lean or unknown key, so that looking at one allocates nothing.
    spare: Option<Box<Entry>>,
    pub(super) waiting: usize,
    pub(super) sweep_at: Nanos,
}

impl<K: Eq + Hash> Shard<K> {
    pub(super) fn new() -> Self {
        let (lean, whole) = Default::default();
        Self { lean, base: 0, seen: 0, granted: 0, whole, spare: None, waiting: 0, sweep_at: NEVER }
    }

    pub(super) fn len(&self) -> usize {
        self.lean.len() + self.whole.len()
    }

    pub(super) fn contains<Q: ?Sized + Eq + Hash>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.lean.contains_key(key) || self.whole.contains_key(key)
    }

    /// Grants or refuses for a lean key. `None` if the key is not one, or would cease to be.
    #[inline]
    pub(super) fn take_lean<Q: ?Sized + Eq + Hash>(
        &mut self,
        key: &Q,
        cost: u64,
        bucket: &Bucket,
        clock: &Clock,
    ) -> Option<bool>
    where
        K: Borrow<Q>,
    {
        let state = self.lean.get_mut(key)?;
        let full_at = self.base + Units::from(*state);
        if !bucket.allows_stale(full_at, self.seen, cost) {
            self.seen = clock.now();
            if !bucket.allows(full_at, self.seen, cost) {
                return Some(false);
            }
        }
        *state = (bucket.take(full_at, self.seen, cost) - self.base).try_into().ok()?;
        self.granted = self.granted.saturating_add(cost);
        Some(true)
    }

    /// Runs `action` on the key's entry, brought up to date, and keeps what must be kept of it.
    /// `blank` is an unused ledger for the default limit.
    pub(super) fn with<Q, R>(
        &mut self,
        key: &Q,
        blank: &Ledger,
        clock: &Clock,
        action: impl FnOnce(&mut Entry) -> R,
    ) -> R
    where
        K: Borrow<Q>,
        Q: ?Sized + Eq + Hash + ToOwned<Owned = K>,
    {
        self.seen = clock.now();
        let run = |entry: &mut Entry| {
            entry.ledger.advance(self.seen);
            self.waiting -= entry.queue.len();
            let result = action(entry);
            self.waiting += entry.queue.len();
            let granted = i128::from(self.granted) + std::mem::take(&mut entry.granted);
            self.granted = granted.clamp(0, u64::MAX.into()) as u64;
            result
        };
        if let Some(entry) = self.whole.get_mut(key) {
            return run(entry);
        }
        if self.lean.is_empty()
            && let Some((bucket, _)) = blank.as_bucket()
        {
            self.base = bucket.time(self.seen);
        }
        let lean = self.lean.get_mut(key);
        let mut entry = self.spare.take().unwrap_or_else(|| Entry::new(blank));
        let revision = entry.ledger.revision();
        if blank.as_bucket().is_some() {
            entry.ledger.set_bucket_state(
                lean.as_ref().map_or(0, |state| self.base + Units::from(**state)),
            );
        }
        let result = run(&mut entry);

        let packed = entry
            .ledger
            .as_bucket()
            .and_then(|(_, full_at)| u64::try_from(full_at.saturating_sub(self.base)).ok());
        match (packed, lean) {
            _ if !entry.is_pinned() && entry.ledger.revision() == revision => {}
            (Some(packed), Some(state)) if !entry.is_pinned() => *state = packed,
            (Some(packed), None) if !entry.is_pinned() => {
                _ = self.lean.insert(key.to_owned(), packed)
            }
            _ => {
                let owned =
                    self.lean.remove_entry(key).map_or_else(|| key.to_owned(), |(key, _)| key);
                self.whole.insert(owned, entry);
                return result;
            }
        }
        self.spare = Some(entry);
        result
    }

    pub(super) fn seen(&self) -> Nanos {
        self.seen
    }

    /// Forgets the keys that are as good as new, and returns their memory.
    pub(super) fn sweep(&mut self, bucket: Option<&Bucket>, clock: &Clock) {
        self.seen = clock.now();
        let cutoff = self.seen.saturating_sub(LINGER);
        let mut first_rest = NEVER;
        if let Some(bucket) = bucket {
            let shift = bucket.time(cutoff).saturating_sub(self.base);
            let (narrow, mut least) = (shift.try_into().unwrap_or(u64::MAX), u64::MAX);
            self.base += shift;
            self.lean.retain(|_, state| {
                *state = state.saturating_sub(narrow);
                least = least.min(state.wrapping_sub(1));
                *state > 0
            });
            if !self.lean.is_empty() {
                first_rest = bucket.rests_at(self.base + Units::from(least) + 1);
            }
        }
        self.whole.retain(|_, entry| {
            let rests_at = if entry.is_pinned() { NEVER } else { entry.ledger.rests_at() };
            first_rest = first_rest.min(if rests_at > cutoff { rests_at } else { NEVER });
            rests_at > cutoff
        });
        shrink(&mut self.lean);
        shrink(&mut self.whole);
        self.sweep_at = first_rest.max(self.seen).saturating_add(LINGER);
    }
}

fn shrink<K: Eq + Hash, V>(map: &mut HashMap<K, V>) {
    // A table that is full of deleted slots reports a capacity of next to nothing.
    if map.len() <= map.capacity() / 4 {
        map.shrink_to(2 * map.len());
    }
}
