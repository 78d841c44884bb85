//! Where minted tokens wait: the token channel, and an atomic counter for the rest.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU8, AtomicU64};

use crossbeam_channel::{Receiver, Sender, bounded};

use crate::wait::Token;

/// `bounded` allocates every slot up front, so a larger burst keeps its surplus elsewhere.
const MAX_CHANNEL: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sign {
    /// The counter is not in use: ask the ledger.
    Ask,
    /// The counter is stocked.
    Open,
    /// There is nothing, and the refill thread will change the sign when there is.
    Dry,
}

/// Keeps the counter, which every grant writes, off the cache line that every call reads.
#[derive(Default)]
#[repr(align(128))]
struct Padded(AtomicI64);

/// The side of the shelf that callers reach with no lock and no clock.
#[derive(Default)]
pub(super) struct Counter {
    sign: AtomicU8,
    burst: AtomicU64,
    /// Below zero means zero, so that a take that finds nothing has nothing to undo.
    tokens: Padded,
}

impl Counter {
    /// Grants or refuses one token, if that can be done from here.
    #[inline]
    pub(super) fn take_one(&self) -> Option<bool> {
        let sign = self.sign.load(Acquire);
        if sign == Sign::Open as u8 {
            (self.tokens.0.fetch_sub(1, Acquire) > 0).then_some(true)
        } else {
            (sign == Sign::Dry as u8).then_some(false)
        }
    }

    /// Takes `cost` tokens if they are here and one grant may cost that much.
    #[inline]
    pub(super) fn take(&self, cost: u64) -> bool {
        cost <= self.burst.load(Relaxed) && self.take_any(cost)
    }

    #[inline]
    pub(super) fn take_any(&self, count: u64) -> bool {
        let take = |held: i64| (held > 0 && held as u64 >= count).then(|| held - count as i64);
        self.tokens.0.fetch_update(Acquire, Acquire, take).is_ok()
    }

    #[inline]
    pub(super) fn level(&self) -> u64 {
        self.tokens.0.load(Relaxed).max(0) as u64
    }

    pub(super) fn set_burst(&self, burst: u64) {
        self.burst.store(burst, Relaxed);
    }

    pub(super) fn set_sign(&self, sign: Sign) {
        if self.sign.load(Relaxed) != sign as u8 {
            self.sign.store(sign as u8, Release);
        }
    }
}

/// The keeper's side of the shelf. The ledger's balance includes every token that is on it.
#[derive(Default)]
pub(super) struct Shelf {
    /// Opened by the first call to `tokens()`.
    channel: Option<(Sender<Token>, Receiver<Token>)>,
    in_channel: u64,
    in_counter: u64,
}

impl Shelf {
    pub(super) fn open_channel(&mut self, capacity: u64) -> Receiver<Token> {
        self.channel.insert(bounded(capacity.min(MAX_CHANNEL) as usize)).1.clone()
    }

    pub(super) fn sender(&self) -> Option<&Sender<Token>> {
        self.channel.as_ref().map(|(sender, _)| sender)
    }

    /// The tokens in the channel at the last count. There can only be fewer now.
    pub(super) fn in_channel(&self) -> u64 {
        self.in_channel
    }

    pub(super) fn channel_is_full(&self) -> bool {
        self.sender().and_then(Sender::capacity) == Some(self.in_channel as usize)
    }

    /// Clears the counter, and returns how many tokens have left the shelf since the last count.
    pub(super) fn count_gone(&mut self, counter: &Counter) -> u64 {
        let mut gone = std::mem::take(&mut self.in_counter);
        if gone > 0 {
            gone -= counter.tokens.0.swap(0, Acquire).max(0) as u64;
        }
        if let Some((sender, _)) = &self.channel {
            let level = sender.len() as u64;
            gone += self.in_channel - level;
            self.in_channel = level;
        }
        gone
    }

    /// Takes tokens back until the channel holds `level`. False if a worker got there first.
    pub(super) fn pull_down_to(&mut self, level: u64) -> bool {
        while self.in_channel > level {
            if self.channel.as_ref().is_none_or(|(_, tokens)| tokens.try_recv().is_err()) {
                return false;
            }
            self.in_channel -= 1;
        }
        true
    }

    /// Sends tokens until the channel has had `level` or its size, and says whether it sent any.
    pub(super) fn fill_up_to(&mut self, level: u64) -> bool {
        let before = self.in_channel;
        while self.in_channel < level
            && !self.channel_is_full()
            && self.sender().is_some_and(|sender| sender.try_send(Token).is_ok())
        {
            self.in_channel += 1;
        }
        self.in_channel > before
    }

    /// The counter must have been cleared by `count_gone`.
    pub(super) fn fill_counter(&mut self, counter: &Counter, count: u64) {
        self.in_counter = count;
        counter.tokens.0.store(count as i64, Release);
    }

    pub(super) fn close_channel(&mut self) {
        self.channel = None;
        self.in_channel = 0;
    }
}
