//! The tick-driven thread behind every kind of limiter.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Receiver, Select, Sender, bounded, select_biased, tick};
use parking_lot::Mutex;

use crate::clock::{Clock, MILLISECOND, NEVER, Nanos, Subscriber};
use crate::error::ConfigError;

/// The thread ticks at most 2,000 times a second. The slack covers four such gaps.
pub(crate) const MIN_TICK: Nanos = MILLISECOND / 2;

/// The right to make one call: the message of [`Limiter::tokens`](crate::Limiter::tokens).
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Token;

/// When the thread must look again.
#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) tick_at: Nanos,
    /// A channel whose readiness to send also calls for a look.
    pub(crate) watch: Option<Sender<Token>>,
}

/// The work that a thread does. A manual clock does the same work through the same call.
pub(crate) trait Refill: Send + Sync {
    fn signals(&self) -> &Signals;

    fn look(&self) -> Plan;

    /// Signals shutdown, and gives up whatever is stored.
    fn close(&self) {
        self.signals().stop();
    }

    /// The thread's last act.
    fn finish(&self) {}
}

/// What a limiter's callers and its thread share: the clock, the wake-up and the shutdown.
pub(crate) struct Signals {
    pub(crate) clock: Clock,
    pub(crate) shutdown: Receiver<()>,
    running: Mutex<Option<Sender<()>>>,
    stopped: AtomicBool,
    wake: (Sender<()>, Receiver<()>),
    wakeups: AtomicU64,
}

impl Signals {
    pub(crate) fn new(clock: Clock) -> Self {
        // Nothing is ever sent; with room for one, checking the channel takes no lock.
        let (running, shutdown) = bounded(1);
        Self {
            clock,
            shutdown,
            running: Mutex::new(Some(running)),
            stopped: AtomicBool::new(false),
            wake: bounded(1),
            wakeups: AtomicU64::new(0),
        }
    }

    pub(crate) fn wake(&self) {
        let _ = self.wake.0.try_send(());
    }

    pub(crate) fn wakeups(&self) -> u64 {
        self.wakeups.load(Ordering::Relaxed)
    }

    pub(crate) fn stop(&self) {
        self.stopped.store(true, Ordering::SeqCst);
        self.running.lock().take();
    }

    #[inline]
    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::SeqCst)
    }

    fn sleep(&self, plan: Plan) {
        let ticker = tick(self.clock.sleep_for(plan.tick_at));
        if let Some(tokens) = plan.watch {
            // `ready` yields the CPU before it parks, so it is kept for what `select!` cannot do:
            // seeing that a send would succeed without sending.
            let mut select = Select::new();
            select.send(&tokens);
            select.recv(&self.shutdown);
            select.recv(&self.wake.1);
            select.recv(&ticker);
            select.ready();
            let _ = self.wake.1.try_recv();
        } else {
            select_biased! {
                recv(self.shutdown) -> _ => {}
                recv(self.wake.1) -> _ => {}
                recv(ticker) -> _ => {}
            }
        }
    }
}

struct Driven(Arc<dyn Refill>);

impl Subscriber for Driven {
    fn catch_up(&self) -> Nanos {
        self.0.look().tick_at
    }
}

/// A running refill thread, which starts asleep. Only handles hold one, so that dropping the last
/// handle shuts the limiter down.
pub(crate) struct RefillThread {
    handle: Mutex<Option<JoinHandle<()>>>,
    driven: Arc<Driven>,
}

impl RefillThread {
    pub(crate) fn start(refill: Arc<dyn Refill>) -> Result<Self, ConfigError> {
        let driven = Arc::new(Driven(refill.clone()));
        refill.signals().clock.subscribe(Arc::<Driven>::downgrade(&driven));
        let run = move || {
            let signals = refill.signals();
            signals.sleep(Plan { tick_at: NEVER, watch: None });
            while !signals.is_stopped() {
                signals.wakeups.fetch_add(1, Ordering::Relaxed);
                signals.sleep(refill.look());
            }
            refill.finish();
        };
        let handle =
            thread::Builder::new().name("tickgate".into()).spawn(run).map_err(|error| {
                ConfigError::new(format!("cannot start the limiter's refill thread: {error}"))
            })?;
        Ok(Self { handle: Mutex::new(Some(handle)), driven })
    }

    pub(crate) fn stop(&self) {
        self.driven.0.close();
        // The lock is held throughout, so that a second caller also returns only after the end.
        let mut handle = self.handle.lock();
        if let Some(handle) = handle.take() {
            let _ = handle.join();
        }
    }
}

impl Drop for RefillThread {
    fn drop(&mut self) {
        self.stop();
    }
}
