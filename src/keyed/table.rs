//! All the keys: which shard holds each, how many there are, and when they are swept.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::Mutex;

use super::shard::{Entry, LINGER, Shard};
use crate::clock::{NEVER, Nanos};
use crate::error::AcquireError;
use crate::ledger::{Bucket, Ledger};
use crate::wait::Signals;

/// Enough that growing or sweeping one is brief even with millions of keys.
const SHARDS: usize = 120;

/// Keeps two shards' locks off one cache line.
#[repr(align(64))]
struct Padded<K>(Mutex<Shard<K>>);

pub(super) struct Table<K> {
    pub(super) signals: Signals,
    /// An unused ledger for the default limit.
    pub(super) blank: Ledger,
    /// The default limit's bucket and burst, if that is all it is.
    bucket: Option<(Bucket, u64)>,
    shards: Box<[Padded<K>]>,
    seed: u64,
    max_keys: usize,
    live: AtomicUsize,
    sweep_at: AtomicU64,
}

impl<K: Eq + Hash> Table<K> {
    pub(super) fn new(blank: Ledger, max_keys: usize, signals: Signals) -> Self {
        Self {
            signals,
            bucket: blank.as_bucket().map(|(bucket, _)| (bucket, blank.burst())),
            blank,
            shards: (0..SHARDS).map(|_| Padded(Mutex::new(Shard::new()))).collect(),
            seed: RandomState::new().hash_one(0),
            max_keys,
            live: AtomicUsize::new(0),
            sweep_at: AtomicU64::new(NEVER),
        }
    }

    #[inline]
    fn shard<Q: ?Sized + Hash>(&self, key: &Q) -> &Mutex<Shard<K>> {
        let mut picker = Picker(self.seed);
        key.hash(&mut picker);
        &self.shards[(((picker.finish() >> 32) * SHARDS as u64) >> 32) as usize].0
    }

    pub(super) fn len(&self) -> usize {
        self.live.load(Relaxed)
    }

    /// The tokens granted and the callers waiting.
    pub(super) fn counts(&self) -> (u64, usize) {
        self.shards.iter().map(|shard| shard.0.lock()).fold((0, 0), |(granted, waiting), shard| {
            (granted.saturating_add(shard.granted), waiting + shard.waiting)
        })
    }

    /// Grants or refuses for a known key that is only a bucket.
    #[inline]
    pub(super) fn take_lean<Q: ?Sized + Eq + Hash>(&self, key: &Q, cost: u64) -> Option<bool>
    where
        K: Borrow<Q>,
    {
        let (bucket, _) = self.bucket.as_ref().filter(|(_, burst)| cost <= *burst)?;
        self.shard(key).lock().take_lean(key, cost, bucket, &self.signals.clock)
    }

    /// Runs `action` on the key's entry, whatever the cap: for the program's own settings, and
    /// for looks that leave nothing behind.
    pub(super) fn with<Q, R>(&self, key: &Q, action: impl FnOnce(&mut Entry) -> R) -> R
    where
        K: Borrow<Q>,
        Q: ?Sized + Eq + Hash + ToOwned<Owned = K>,
    {
        self.visit(&mut self.shard(key).lock(), key, 0, action)
    }

    /// As `with`, but a new key must fit under the cap.
    pub(super) fn admit<Q, R>(
        &self,
        key: &Q,
        action: impl FnOnce(&mut Entry) -> Result<R, AcquireError>,
    ) -> Result<R, AcquireError>
    where
        K: Borrow<Q>,
        Q: ?Sized + Eq + Hash + ToOwned<Owned = K>,
    {
        let mut shard = self.shard(key).lock();
        let booked = usize::from(!shard.contains(key));
        let book = |live: usize| (live < self.max_keys).then_some(live + 1);
        if booked > 0 && self.live.fetch_update(Relaxed, Relaxed, book).is_err() {
            return Err(AcquireError::TooManyKeys { max: self.max_keys });
        }
        self.visit(&mut shard, key, booked, action)
    }

    /// `booked` is 1 if the key has been counted as live in advance.
    fn visit<Q, R>(
        &self,
        shard: &mut Shard<K>,
        key: &Q,
        booked: usize,
        action: impl FnOnce(&mut Entry) -> R,
    ) -> R
    where
        K: Borrow<Q>,
        Q: ?Sized + Eq + Hash + ToOwned<Owned = K>,
    {
        let counted = shard.len() + booked;
        let result = shard.with(key, &self.blank, &self.signals.clock, action);
        if shard.len() != counted {
            self.live.fetch_add(shard.len().wrapping_sub(counted), Relaxed);
        }
        let sweep_at = shard.seen().saturating_add(LINGER);
        if shard.len() > 0 && sweep_at < shard.sweep_at {
            shard.sweep_at = sweep_at;
            if sweep_at < self.sweep_at.fetch_min(sweep_at, SeqCst) {
                self.signals.wake();
            }
        }
        result
    }

    /// Sweeps the shards that are due, calling `between` after each so that no waiter is kept long.
    pub(super) fn sweep(&self, mut between: impl FnMut()) {
        let clock = &self.signals.clock;
        let now = clock.now();
        if self.sweep_at() > now {
            return;
        }
        self.sweep_at.store(NEVER, SeqCst);
        for Padded(shard) in &self.shards {
            let mut shard = shard.lock();
            // Those that are nearly due go too, or each shard would keep its own rhythm.
            let due = shard.sweep_at <= now.saturating_add(LINGER / 2);
            if due {
                let before = shard.len();
                shard.sweep(self.bucket.as_ref().map(|(bucket, _)| bucket), clock);
                self.live.fetch_sub(before - shard.len(), Relaxed);
            }
            self.sweep_at.fetch_min(shard.sweep_at, SeqCst);
            drop(shard);
            if due {
                between();
            }
        }
    }

    pub(super) fn sweep_at(&self) -> Nanos {
        self.sweep_at.load(SeqCst)
    }
}

/// A quick seeded hash that only picks a shard. Within a shard the map uses SipHash, so keys made
/// to collide here could crowd one lock but not slow its look-ups.
struct Picker(u64);

impl Hasher for Picker {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        words.iter().for_each(|word| self.write_u64(u64::from_le_bytes(*word)));
        self.write_u64(rest.iter().fold(0, |word, byte| word << 8 | u64::from(*byte)));
    }

    #[inline]
    fn write_u64(&mut self, word: u64) {
        let product = u128::from(self.0 ^ word) * 0x9e37_79b9_7f4a_7c15;
        self.0 = (product >> 64) as u64 ^ product as u64;
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}
