//! The keys that have waiters, and the limit over all keys. Locked before any shard.

use std::collections::{BTreeMap, VecDeque};
use std::hash::Hash;

use super::shard::Entry;
use super::table::Table;
use crate::clock::{NEVER, Nanos};
use crate::ledger::Ledger;

pub(super) struct Desk<K> {
    pub(super) overall: Ledger,
    /// Keys whose first waiter may be due, in the order in which they became so. After `pay`, the
    /// first of them is waiting for the overall limit.
    line: VecDeque<K>,
    /// When each other key's first waiter is due, by time and claim.
    timers: BTreeMap<(Nanos, u64), K>,
    /// The timeouts that a manual clock must fire.
    deadlines: BTreeMap<(Nanos, u64), K>,
    /// What the thread is waiting for.
    pub(super) armed: Nanos,
}

impl<K: Clone + Eq + Hash> Desk<K> {
    pub(super) fn new(overall: Ledger) -> Self {
        let (line, timers, deadlines) = Default::default();
        Self { overall, line, timers, deadlines, armed: NEVER }
    }

    /// Whether a newcomer may have `cost` from the overall limit.
    pub(super) fn allows(&self, cost: u64) -> bool {
        self.line.is_empty() && self.overall.allows(cost)
    }

    /// Has `pay` look at a key again, after any change to it.
    pub(super) fn review(&mut self, entry: &mut Entry, key: impl FnOnce() -> K) {
        let had_timer = entry.timer.take().and_then(|timer| self.timers.remove(&timer));
        if !entry.listed && !entry.queue.is_empty() {
            entry.listed = true;
            self.line.push_back(had_timer.unwrap_or_else(key));
        }
    }

    pub(super) fn add_deadline(&mut self, deadline: Nanos, claim: u64, key: K) {
        self.deadlines.insert((deadline, claim), key);
    }

    /// Pays the waiters who are due and fires timeouts. Returns when it must be called again.
    pub(super) fn pay(&mut self, table: &Table<K>) -> Nanos {
        let now = table.signals.clock.now();
        self.overall.advance(now);
        while let Some(timer) = self.timers.first_entry().filter(|timer| timer.key().0 <= now) {
            let key = timer.remove();
            table.with(&key, |entry| self.review(entry, || key.clone()));
        }
        loop {
            let overall_due = self.pay_line(table);
            let Some(deadline) = self.deadlines.first_entry().filter(|due| due.key().0 <= now)
            else {
                let first =
                    |map: &BTreeMap<(Nanos, u64), K>| map.keys().next().map_or(NEVER, |key| key.0);
                return overall_due.min(first(&self.timers)).min(first(&self.deadlines));
            };
            let key = deadline.remove();
            table.with(&key, |entry| {
                entry.queue.expire(now);
                self.review(entry, || key.clone());
            });
        }
    }

    /// Returns when the overall limit will allow the first in line.
    fn pay_line(&mut self, table: &Table<K>) -> Nanos {
        while let Some(key) = self.line.pop_front() {
            if let Some(due) = table.with(&key, |entry| self.serve(entry, &key)) {
                self.line.push_front(key);
                return due;
            }
        }
        NEVER
    }

    /// Pays a key's first waiter, or sets the key's timer. If only the overall limit stands in the
    /// way, the key keeps its place and that limit's due time is returned.
    fn serve(&mut self, entry: &mut Entry, key: &K) -> Option<Nanos> {
        entry.listed = false;
        let (id, cost) = entry.queue.front().map(|claim| (claim.id, claim.ask.cost))?;
        self.overall.advance(entry.ledger.now());
        if !entry.ledger.allows(cost) {
            let timer = (entry.ledger.due(cost), id);
            entry.timer = Some(timer);
            self.timers.insert(timer, key.clone());
        } else if self.overall.allows(cost) {
            entry.ledger.take_overdue(cost);
            self.overall.take_overdue(cost);
            entry.granted += i128::from(cost);
            entry.queue.pop()?.answer(Ok(entry.ledger.now()));
            self.review(entry, || key.clone());
        } else {
            entry.listed = true;
            return Some(self.overall.due(cost));
        }
        None
    }
}
