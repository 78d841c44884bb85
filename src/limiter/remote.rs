//! A limiter whose ledger is in a store. It fetches only on demand, and never holds its state's
//! lock during a visit, so that a silent store cannot delay a deadline or a cancellation.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::{Receiver, bounded};
use parking_lot::{Mutex, MutexGuard};

use super::lease::Holdings;
use super::source::{Hub, Source};
use crate::clock::{Clock, NEVER, Nanos, between, nanos};
use crate::error::{AcquireError, ConfigError, StoreError};
use crate::ledger::{Change, Ledger};
use crate::limit::Limit;
use crate::store::{Account, LEASE, Receipt, Shared};
use crate::wait::{Admission, Ask, Plan, Refill, Signals, Stats, Token, Verdict};

pub(super) struct Remote {
    hub: Arc<Hub>,
    /// Locked before `holdings`, for the whole of a visit.
    account: Mutex<Account>,
    holdings: Mutex<Holdings>,
    /// When the visit in progress began.
    visiting_since: Mutex<Option<Nanos>>,
    label: String,
    max_outage: Nanos,
    /// Why the limiter shut itself down.
    failure: OnceLock<StoreError>,
}

type Visit<'a> = Result<(MutexGuard<'a, Holdings>, Receipt), AcquireError>;

impl Remote {
    pub(super) fn new(limit: Limit, shared: Shared, hub: Arc<Hub>) -> Result<Self, ConfigError> {
        let blank = Ledger::new(&limit, hub.signals.clock.slack())?;
        Ok(Self {
            hub,
            label: shared.to_string(),
            max_outage: nanos(shared.max_outage),
            account: Mutex::new(Account::new(shared)?),
            holdings: Mutex::new(Holdings::new(limit, blank)),
            visiting_since: Mutex::new(None),
            failure: OnceLock::new(),
        })
    }

    fn clock(&self) -> &Clock {
        &self.hub.signals.clock
    }

    fn holdings(&self) -> Result<MutexGuard<'_, Holdings>, AcquireError> {
        let holdings = self.holdings.lock();
        if self.hub.signals.is_stopped() { Err(self.stopped()) } else { Ok(holdings) }
    }

    fn stopped(&self) -> AcquireError {
        self.failure.get().cloned().map_or(AcquireError::ShutDown, AcquireError::Store)
    }

    fn visit(&self, account: &mut Account, try_cost: Option<u64>) -> Visit<'_> {
        let mut holdings = self.holdings()?;
        let now = self.clock().now();
        if let Some(outage) = holdings.outage.as_ref().filter(|_| now < holdings.not_before) {
            return Err(outage.error.clone().into());
        }
        let order = holdings.order(now, try_cost);
        *self.visiting_since.lock() = Some(now);
        let result = MutexGuard::unlocked(&mut holdings, || account.visit(&order));
        *self.visiting_since.lock() = None;
        let now = self.clock().now();
        match result {
            Ok(receipt) => {
                holdings.accept(self.clock(), &order, &receipt);
                if self.hub.signals.is_stopped() {
                    holdings.close(now);
                    return Err(self.stopped());
                }
                Ok((holdings, receipt))
            }
            Err(error) => {
                holdings.retry_later(now, order, error.clone(), self.max_outage);
                let since = holdings.outage.as_ref().map_or(now, |outage| outage.since);
                if (error.is_lasting() || now - since >= self.max_outage)
                    && !self.hub.signals.is_stopped()
                {
                    let _ = self.failure.set(error.clone());
                    self.hub.signals.stop();
                    holdings.close(now);
                }
                Err(error.into())
            }
        }
    }

    /// A visit on the caller's thread. `then` sees its result, and the thread is told of any work
    /// that is left.
    fn visit_and<R>(
        &self,
        try_cost: Option<u64>,
        then: impl FnOnce(&mut Holdings, &Receipt) -> R,
    ) -> Result<R, AcquireError> {
        let mut account = self.account.lock();
        let result =
            self.visit(&mut account, try_cost).map(|(mut held, got)| then(&mut held, &got));
        if self.holdings.lock().visit_at() < NEVER {
            self.hub.signals.wake();
        }
        result
    }

    /// Sends news now, so that other processes know of it when the call returns. If the store is
    /// out of reach it goes before the next grant.
    fn send_news(&self) {
        if self.holdings.lock().has_news() {
            let _ = self.visit_and(None, |_, _| ());
        }
    }
}

impl Refill for Remote {
    fn signals(&self) -> &Signals {
        &self.hub.signals
    }

    fn close(&self) {
        let mut holdings = self.holdings.lock();
        self.hub.signals.stop();
        holdings.close(self.clock().now());
    }

    fn look(&self) -> Plan {
        let mut account = self.account.lock();
        let mut visited = false;
        while let Ok(mut holdings) = self.holdings() {
            let watch = holdings.serve_raw(self.clock());
            let now = self.clock().now();
            if holdings.visit_at() > now {
                holdings.expire(now);
            }
            let tick_at = holdings.visit_at().min(holdings.queue.first_deadline());
            // On the system clock, other callers get the account between two visits.
            if holdings.visit_at() > now || (visited && !self.clock().is_manual()) {
                return Plan { tick_at, watch };
            }
            drop((holdings, watch));
            visited = true;
            drop(self.visit(&mut account, None));
        }
        Plan { tick_at: NEVER, watch: None }
    }

    /// Gives up this process's turns and its lease, and passes on any debt.
    fn finish(&self) {
        let (mut account, mut holdings) = (self.account.lock(), self.holdings.lock());
        if holdings.has_news() && holdings.outage.is_none() {
            let order = holdings.order(self.clock().now(), None);
            drop(holdings);
            let _ = account.visit(&order);
        }
    }
}

impl Source for Remote {
    fn take(&self, cost: u64) -> Verdict {
        let spend = |holdings: &mut Holdings| {
            let now = self.clock().now();
            holdings.queue.is_empty().then(|| holdings.spend(now, cost)).flatten()
        };
        let mut holdings = self.holdings()?;
        holdings.blank.check_cost(cost)?;
        if let Some(taken) = spend(&mut holdings) {
            return Ok(taken);
        }
        let dry = cost > 0 && self.clock().now() < holdings.dry_until;
        if holdings.outage.is_none() && (dry || !holdings.queue.is_empty()) {
            return Err(AcquireError::Later);
        }
        drop(holdings);
        // A caller ahead may be fetching a lease that covers this one too.
        drop(self.account.lock());
        if let Some(taken) = spend(&mut *self.holdings()?) {
            return Ok(taken);
        }
        let fetch = || self.visit_and(Some(cost), |held, got| (spend(held), got.tokens));
        match fetch()? {
            // The tokens came too late to use, which is no reason to refuse.
            (None, 1..) => fetch()?.0,
            (taken, _) => taken,
        }
        .ok_or(AcquireError::Later)
    }

    fn claim(&self, ask: Ask) -> Result<Admission, AcquireError> {
        let mut holdings = self.holdings()?;
        let now = self.clock().now();
        holdings.blank.check_cost(ask.cost)?;
        if holdings.queue.is_empty()
            && let Some(taken) = holdings.spend(now, ask.cost)
        {
            return Ok(Admission::Granted(taken));
        }
        if ask.deadline <= now {
            drop(holdings);
            return match self.take(ask.cost) {
                Err(AcquireError::Later) if ask.fail_fast => {
                    Err(AcquireError::TooLate { needed: self.wait_time(ask.cost)? })
                }
                Err(AcquireError::Later) => Err(AcquireError::TimedOut),
                verdict => verdict.map(Admission::Granted),
            };
        }
        let ticket = holdings.queue.push(ask, false, self.clock());
        holdings.unbooked = true;
        drop(holdings);
        if !ask.reserved && !self.clock().is_manual() {
            self.hub.signals.wake();
        } else if let Err(error) = self.visit_and(None, |_, _| ())
            && ask.reserved
        {
            self.withdraw(ticket.id);
            return Err(error);
        }
        Ok(Admission::Queued(ticket))
    }

    fn withdraw(&self, id: u64) {
        let mut holdings = self.holdings.lock();
        holdings.unbooked |= holdings.queue.remove(id).is_some();
        self.hub.signals.wake();
    }

    fn due(&self, id: u64) -> Option<Nanos> {
        // Waits out a visit in progress, which may be about to move this claim up.
        drop(self.account.lock());
        self.send_news();
        self.holdings().ok()?.queue.get(id).map(|claim| claim.due)
    }

    fn wait_time(&self, cost: u64) -> Result<Duration, AcquireError> {
        self.holdings()?.blank.check_cost(cost)?;
        self.visit_and(None, |_, receipt| between(self.clock().now(), receipt.due(cost)))
    }

    fn available(&self) -> u64 {
        self.visit_and(None, |_, receipt| receipt.available()).unwrap_or(0)
    }

    fn allowance(&self, span: Nanos) -> u64 {
        let holdings = self.holdings.lock();
        let step = holdings.blank.earned_in(span).max(holdings.blank.burst() / 256);
        holdings.in_hand(self.clock().now()).max(step)
    }

    fn apply(&self, change: Change) {
        // With the account in hand, no visit that began earlier can bring in a lease afterwards.
        let account = matches!(change, Change::Pause { .. }).then(|| self.account.lock());
        self.holdings.lock().note(self.clock().now(), change);
        drop(account);
        self.send_news();
    }

    fn limit(&self) -> Limit {
        self.holdings.lock().limit.clone()
    }

    fn set_limit(&self, limit: Limit) -> Result<(), ConfigError> {
        let blank = Ledger::new(&limit, self.clock().slack())?;
        self.holdings.lock().switch_to(self.clock().now(), limit, blank);
        self.send_news();
        Ok(())
    }

    fn open_channel(&self) -> Receiver<Token> {
        let (sender, tokens) = bounded(0);
        if let Ok(mut holdings) = self.holdings() {
            holdings.channel = Some(sender);
            self.hub.signals.wake();
        }
        tokens
    }

    fn stats(&self) -> Stats {
        let holdings = self.holdings.lock();
        let paused_for = between(self.clock().now(), holdings.paused_until);
        Stats {
            granted: holdings.granted,
            waiting: holdings.waiting(),
            paused_for: Some(paused_for).filter(|left| !left.is_zero()),
            wakeups: self.hub.signals.wakeups(),
        }
    }

    fn explain(&self, error: AcquireError) -> AcquireError {
        match error {
            AcquireError::ShutDown => self.stopped(),
            AcquireError::TimedOut => {
                let outage =
                    self.holdings.lock().outage.as_ref().map(|outage| outage.error.clone());
                let silent =
                    self.visiting_since.lock().filter(|since| self.clock().now() > since + LEASE);
                let message = format!("shared limit {}: no answer by the deadline", self.label);
                outage.or(silent.map(|_| StoreError::new(message, false))).map_or(error, Into::into)
            }
            error => error,
        }
    }
}
