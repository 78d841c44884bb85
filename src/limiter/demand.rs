//! Decides who keeps the ledger up to date: each caller, or the refill thread.
//!
//! Waking the thread costs as much as some 250 calls that read the clock for themselves.
//! So sparse callers go to the ledger, and only a rush of calls gets a stocked counter.

use crate::clock::{MILLISECOND, Nanos};
use crate::wait::MIN_TICK;

const RUSH_CALLS: u32 = 256;
const RUSH_GAP: Nanos = 20_000;
const MAX_POLL: Nanos = 128 * MILLISECOND;

#[derive(Default)]
pub(super) struct Demand {
    /// Calls in a row, each within `RUSH_GAP` of the one before.
    streak: u32,
    last_call: Nanos,
    /// Until this time a caller may be sleeping for `wait_time`, so no refusal may rest on a
    /// thread that could be late.
    exact_until: Nanos,
    /// Looks by the thread since a token last moved.
    quiet_looks: u32,
}

impl Demand {
    pub(super) fn is_rush(&self) -> bool {
        self.streak >= RUSH_CALLS
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.quiet_looks > 0
    }

    pub(super) fn note_call(&mut self, now: Nanos) {
        if !self.is_rush() {
            let close = now - self.last_call <= RUSH_GAP && now >= self.exact_until;
            self.streak = if close { self.streak + 1 } else { 0 };
        }
        self.last_call = now;
        self.quiet_looks = 0;
    }

    pub(super) fn note_movement(&mut self) {
        self.quiet_looks = 0;
    }

    /// Called as the thread starts a look. A rush is over once two looks in a row have found
    /// tokens that nobody wanted.
    pub(super) fn note_look(&mut self, in_stock: bool) {
        if in_stock && self.quiet_looks >= 2 {
            self.streak = 0;
        }
        self.quiet_looks = self.quiet_looks.saturating_add(1);
    }

    pub(super) fn stay_exact_until(&mut self, time: Nanos) {
        self.streak = 0;
        self.exact_until = self.exact_until.max(time);
    }

    /// How long to leave a full shelf that cannot be watched. A late look only under-delivers.
    pub(super) fn poll_interval(&self) -> Nanos {
        (MIN_TICK << self.quiet_looks.min(16)).min(MAX_POLL)
    }
}
