//! The arithmetic of a limit, written once. Time is an argument and never runs backwards; there
//! is no clock, lock, channel or thread here.

mod bucket;
mod record;
mod window;

pub(crate) use bucket::{Bucket, Units};
use window::Window;

use crate::clock::{NEVER, Nanos};
use crate::error::{AcquireError, ConfigError};
use crate::limit::{Limit, MAX_COUNT, Term};

/// What has been spent under a limit, as of the last [`Ledger::advance`].
#[derive(Clone, Debug)]
pub(crate) struct Ledger {
    /// Shortest period first.
    rules: Vec<Rule>,
    now: Nanos,
    paused_until: Option<Nanos>,
    /// Counts every change but the passing of time, so that a forecast can tell that it is stale.
    revision: u64,
}

/// A strict rule is a bucket too. Its window is the tighter of the two, except that the bucket
/// enforces a named burst, carries debt past one period and paces the end of a pause.
#[derive(Clone, Debug)]
struct Rule {
    term: Term,
    bucket: Bucket,
    full_at: Units,
    window: Option<Window>,
}

/// A change to the balance that is not a grant.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    /// Gives tokens back, up to the capacity. `taken` is the time of their grant, if they had one.
    Refund {
        count: u64,
        taken: Option<Nanos>,
    },
    /// Takes tokens whether or not they are there, for work that began at `since`.
    Charge {
        count: u64,
        since: Nanos,
    },
    Pause {
        until: Nanos,
    },
    Resume,
}

impl Change {
    /// The same change on another clock.
    pub(crate) fn retimed(self, convert: impl Fn(Nanos) -> Nanos) -> Self {
        match self {
            Self::Refund { count, taken } => Self::Refund { count, taken: taken.map(convert) },
            Self::Charge { count, since } => Self::Charge { count, since: convert(since) },
            Self::Pause { until } => Self::Pause { until: convert(until) },
            Self::Resume => self,
        }
    }
}

impl Ledger {
    /// A full ledger for a clock with the given slack.
    pub(crate) fn new(limit: &Limit, slack: Nanos) -> Result<Self, ConfigError> {
        Ok(Self::of_terms(&limit.terms(slack > 0)?, slack))
    }

    pub(crate) fn of_terms(terms: &[Term], slack: Nanos) -> Self {
        let rule = |term: &Term| Rule {
            term: *term,
            bucket: Bucket::new(term, slack),
            full_at: 0,
            window: term.strict.then(|| Window::new(term.count, term.span)),
        };
        Self { rules: terms.iter().map(rule).collect(), now: 0, paused_until: None, revision: 0 }
    }

    pub(crate) fn now(&self) -> Nanos {
        self.now
    }

    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    pub(crate) fn paused_until(&self) -> Option<Nanos> {
        self.paused_until
    }

    #[inline]
    pub(crate) fn advance(&mut self, now: Nanos) {
        self.now = self.now.max(now);
        if self.paused_until.is_some_and(|until| until <= self.now) {
            if !self.rules.is_empty() {
                self.rules[0].full_at = self.full_at(0);
            }
            self.paused_until = None;
        }
        for window in self.rules.iter_mut().filter_map(|rule| rule.window.as_mut()) {
            window.expire(self.now);
        }
    }

    /// A rule's state, counting the pause in force. A pause leaves the shortest rule one token, so
    /// its end is no stampede; the longer quotas keep what they had.
    fn full_at(&self, index: usize) -> Units {
        let rule = &self.rules[index];
        match self.paused_until {
            Some(until) if index == 0 => rule.bucket.down_to_one(rule.full_at, until),
            _ => rule.full_at,
        }
    }

    fn least(&self, of: impl Fn(&Rule) -> u64) -> u64 {
        self.rules.iter().map(of).min().unwrap_or(MAX_COUNT)
    }

    /// The most that one grant may cost.
    pub(crate) fn burst(&self) -> u64 {
        self.rules.iter().map(|rule| rule.term.burst).min().unwrap_or(u64::MAX)
    }

    pub(crate) fn check_cost(&self, cost: u64) -> Result<(), AcquireError> {
        check_cost(cost, self.burst())
    }

    /// What an idle ledger holds.
    pub(crate) fn capacity(&self) -> u64 {
        self.least(|rule| {
            rule.bucket.capacity.min(rule.window.as_ref().map_or(NEVER, |_| rule.term.count))
        })
    }

    pub(crate) fn available(&self) -> u64 {
        self.allowance(0)
    }

    /// What is available or, if that is more, what `span` earns; never more than a window's room.
    pub(crate) fn allowance(&self, span: Nanos) -> u64 {
        if self.paused_until.is_some() {
            return 0;
        }
        self.least(|rule| {
            let stored = rule.bucket.available(rule.full_at, self.now);
            stored.max(rule.bucket.earned_in(span)).min(rule.room())
        })
    }

    /// The tokens that `span` earns under the slowest rule.
    pub(crate) fn earned_in(&self, span: Nanos) -> u64 {
        self.least(|rule| rule.bucket.earned_in(span))
    }

    /// Whether `span` earns less than a token under every rule.
    pub(crate) fn earns_nothing_in(&self, span: Nanos) -> bool {
        self.rules.iter().all(|rule| rule.bucket.earned_in(span) == 0)
    }

    #[inline]
    pub(crate) fn allows(&self, cost: u64) -> bool {
        let allows =
            |rule: &Rule| rule.bucket.allows(rule.full_at, self.now, cost) && rule.room() >= cost;
        self.paused_until.is_none() && self.rules.iter().all(allows)
    }

    /// The first time, from now on, that allows `cost`, which must be within the capacity.
    pub(crate) fn due(&self, cost: u64) -> Nanos {
        self.latest(|rule, full_at| {
            let window = rule.window.as_ref().map_or(0, |window| window.due(cost));
            rule.bucket.due(full_at, cost).max(window)
        })
        .max(self.now)
    }

    /// The time from which the ledger is as good as new.
    pub(crate) fn rests_at(&self) -> Nanos {
        self.latest(|rule, full_at| {
            rule.bucket.rests_at(full_at).max(rule.window.as_ref().map_or(0, Window::rests_at))
        })
    }

    fn latest(&self, of: impl Fn(&Rule, Units) -> Nanos) -> Nanos {
        let times = self.rules.iter().enumerate().map(|(i, rule)| of(rule, self.full_at(i)));
        times.fold(self.paused_until.unwrap_or(0), Nanos::max)
    }

    /// How late a take may be stamped without holding back a strict window by much.
    pub(crate) fn grain(&self) -> Nanos {
        self.least(|rule| rule.window.as_ref().map_or(NEVER, |_| rule.term.span / 256))
    }

    /// Takes `cost` tokens, into debt if they are not there.
    #[inline]
    pub(crate) fn take(&mut self, cost: u64) {
        self.take_since(cost, self.now);
    }

    /// Moves on to `now`, and takes `cost` if one grant may cost that much and it is there.
    #[inline]
    pub(crate) fn try_take(&mut self, now: Nanos, cost: u64) -> bool {
        self.advance(now);
        let allowed = self.rules.iter().all(|rule| cost <= rule.term.burst) && self.allows(cost);
        if allowed {
            self.take(cost);
        }
        allowed
    }

    /// Takes for a caller who was waiting when the tokens fell due, so that a late timer costs no
    /// tokens even when the cost is the whole burst.
    pub(crate) fn take_overdue(&mut self, cost: u64) {
        let spare = self.least(|rule| rule.bucket.spare);
        self.take_since(cost, self.now.saturating_sub(spare));
    }

    /// Moves on to the time that allows `cost`, takes it and returns that time.
    pub(crate) fn take_when_due(&mut self, cost: u64) -> Nanos {
        self.advance(self.due(cost));
        self.take(cost);
        self.now
    }

    #[inline]
    fn take_since(&mut self, cost: u64, since: Nanos) {
        if cost == 0 {
            return;
        }
        self.revision += 1;
        for rule in &mut self.rules {
            rule.full_at = rule.bucket.take(rule.full_at, since.min(self.now), cost);
            if let Some(window) = &mut rule.window {
                window.take(self.now, cost);
            }
        }
    }

    pub(crate) fn apply(&mut self, change: Change) {
        self.revision += 1;
        match change {
            Change::Refund { count, taken } => {
                for rule in &mut self.rules {
                    rule.full_at = rule.bucket.refund(rule.full_at, self.now, count);
                    if let Some(window) = &mut rule.window {
                        window.refund(self.now, count, taken);
                    }
                }
            }
            Change::Charge { count, since } => self.take_since(count, since),
            Change::Pause { until } if until > self.now => {
                self.paused_until = self.paused_until.max(Some(until));
            }
            Change::Pause { .. } => {}
            Change::Resume => {
                self.paused_until = self.paused_until.map(|_| self.now);
                self.advance(self.now);
            }
        }
    }

    /// Switches to the rules of `fresh`, an unused ledger. Each takes over from the old rule with
    /// its period, or else from the one in its place; a rule with neither starts full.
    pub(crate) fn switch_to(&mut self, fresh: &Ledger) {
        let mut rules = fresh.rules.clone();
        for (index, rule) in rules.iter_mut().enumerate() {
            let same_period = self.rules.iter().filter(|old| old.term.period == rule.term.period);
            let twins = fresh.rules[..index].iter().filter(|r| r.term.period == rule.term.period);
            if let Some(old) = same_period.skip(twins.count()).chain(self.rules.get(index)).next() {
                rule.take_over(old, self.now);
            }
        }
        self.rules = rules;
        self.revision += 1;
        self.advance(self.now);
    }

    /// The bucket and its state, if the ledger is no more than that.
    pub(crate) fn as_bucket(&self) -> Option<(Bucket, Units)> {
        match &self.rules[..] {
            [rule] if rule.window.is_none() && self.paused_until.is_none() => {
                Some((rule.bucket, rule.full_at))
            }
            _ => None,
        }
    }

    /// The reverse of [`Ledger::as_bucket`].
    pub(crate) fn set_bucket_state(&mut self, full_at: Units) {
        self.rules[0].full_at = full_at;
    }
}

#[inline]
pub(crate) fn check_cost(cost: u64, burst: u64) -> Result<(), AcquireError> {
    if cost > burst { Err(AcquireError::Never { cost, burst }) } else { Ok(()) }
}

impl Rule {
    fn room(&self) -> u64 {
        self.window.as_ref().map_or(u64::MAX, Window::room)
    }

    /// A bucket keeps the old balance. A window keeps what was spent, as its server will.
    fn take_over(&mut self, old: &Rule, now: Nanos) {
        let spent = old.bucket.spent(old.full_at, now);
        if self.term.strict && self.term.burst == self.term.count {
            self.full_at = self.bucket.take(0, now, spent);
        } else {
            self.full_at = self.bucket.carry_over(&old.bucket, old.full_at, now);
        }
        match (&mut self.window, &old.window) {
            (Some(window), Some(old)) => old.stamps().for_each(|(at, n)| window.take(at, n)),
            (Some(window), None) => window.take(now, spent),
            (None, Some(old)) => {
                let held_back = self.bucket.available(self.full_at, now).saturating_sub(old.room());
                self.full_at = self.bucket.take(self.full_at, now, held_back);
            }
            (None, None) => {}
        }
    }
}
