//! The thread that notices a stop while every worker is busy, and reports progress.

use std::collections::VecDeque;
use std::hash::Hash;
use std::time::Duration;

use crossbeam_channel::{Receiver, Select, never, tick};

use super::pool::Pool;
use super::report::{Progress, StopReason};
use crate::clock::{Nanos, between};

const REPORT_EVERY: Duration = Duration::from_millis(100);
/// The rate is an average over this many reports.
const SAMPLES: usize = 50;

impl<T: Send, K: Clone + Eq + Hash + Send, U, E: Send> Pool<'_, '_, T, K, U, E> {
    pub(super) fn monitor(&self, ended: &Receiver<()>) {
        let deadline = self.limiter.clock().alarm(self.deadline, false);
        let ticker = if self.hooks.progress.is_some() { tick(REPORT_EVERY) } else { never() };
        let mut samples = VecDeque::from([(self.began, 0)]);
        loop {
            // `ready` leaves the stop receiver's message for `has_stopped` to read.
            let mut select = Select::new_biased();
            let (end, report) = (select.recv(ended), select.recv(&ticker));
            let mut shutdown = None;
            if !self.has_stopped(&self.state.lock()) {
                shutdown = Some(select.recv(self.limiter.shutdown_signal()));
                select.recv(&deadline.ring);
                self.hooks.stop_on.iter().for_each(|receiver| receiver.watch(&mut select));
            }
            let woken = select.ready();
            if Some(woken) == shutdown
                && let Err(error) = self.limiter.try_acquire()
            {
                self.stop.stop_for(StopReason::Limiter(error));
            }
            if let Some(hook) =
                self.hooks.progress.as_ref().filter(|_| [end, report].contains(&woken))
            {
                let _ = ticker.try_recv();
                hook.lock()(&self.progress(&mut samples));
            }
            if woken == end {
                return;
            }
        }
    }

    /// `samples` holds recent times, each with the number of starts until then.
    fn progress(&self, samples: &mut VecDeque<(Nanos, u64)>) -> Progress {
        let limiter_pause = self.limiter.stats().paused_for;
        let schedule = &self.state.lock().schedule;
        let now = self.limiter.clock().now();
        let (then, started) = samples[0];
        if samples.len() == SAMPLES {
            samples.pop_front();
        }
        samples.push_back((now, schedule.started));
        let span = between(then, now).as_secs_f64();
        let mut summary = schedule.summary.clone();
        summary.elapsed = between(self.began, now);
        summary.stopped = self.stop.reason().cloned().or(summary.stopped);
        let own_pause = Some(between(now, schedule.paused_until)).filter(|left| !left.is_zero());
        Progress {
            summary,
            running: schedule.lanes.running,
            waiting: schedule.waiting(),
            rate: if span > 0.0 { (schedule.started - started) as f64 / span } else { 0.0 },
            paused_for: own_pause.max(limiter_pause),
        }
    }
}
