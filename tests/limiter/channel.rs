//! The token channel and the shelf behind it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use crossbeam_channel::{TryRecvError, select};
use tickgate::{AcquireError, Limiter};

use crate::common::{Rig, eventually, limit, ms, secs};

fn received(rig: &Rig) -> usize {
    rig.limiter.tokens().try_iter().count()
}

/// Enough calls in a row to move the limiter on to its counter.
fn rush(rig: &Rig) {
    (0..300).for_each(|_| rig.limiter.try_acquire().unwrap());
}

pub fn raw_worker(limiter: &Limiter, mut work: impl FnMut()) {
    loop {
        select! {
            recv(limiter.shutdown_signal()) -> _ => break,
            recv(limiter.tokens()) -> token => match token {
                Ok(_) => work(),
                Err(_) => break,
            },
        }
    }
}

#[test]
fn the_channel_is_the_bucket() {
    let rig = Rig::new("5/s burst 10");
    assert_eq!((rig.limiter.tokens().capacity(), rig.limiter.tokens().len()), (Some(10), 10));
    rig.limiter.try_acquire_n(3).unwrap();
    assert_eq!(received(&rig), 7);
    assert_eq!(rig.limiter.try_acquire(), Err(AcquireError::Later));
    rig.go_to(ms(400));
    assert_eq!(received(&rig), 2);
    rig.go_to(secs(100));
    assert_eq!(received(&rig), 10);
    assert_eq!(rig.limiter.stats().granted, 22);
}

#[test]
fn a_burst_beyond_the_channel_reaches_raw_workers_and_costs_no_memory() {
    let rig = Rig::new("1/s burst 1000000000");
    assert_eq!(rig.limiter.tokens().capacity(), Some(1024));
    rig.limiter.try_acquire_n(999_995_000).unwrap();
    rush(&rig);
    assert_eq!(rig.limiter.tokens().iter().take(4700).count(), 4700);
    assert_eq!(rig.limiter.available(), 0);
}

#[test]
fn the_channel_is_fed_again_after_time_passes() {
    let rig = Rig::new("1000/s burst 3000").drained();
    assert_eq!(received(&rig), 0);
    rig.go_to(secs(3));
    assert_eq!(rig.limiter.tokens().iter().take(3000).count(), 3000);
}

#[test]
fn an_unlimited_channel_never_runs_out() {
    let rig = Rig::new("unlimited");
    assert_eq!(rig.limiter.tokens().iter().take(10_000).count(), 10_000);
    assert_eq!(rig.limiter.try_acquire_n(u64::MAX), Ok(()));
}

#[test]
fn a_pause_or_a_shutdown_takes_back_stored_tokens() {
    let rig = Rig::new("1000/s burst 5000");
    let tokens = rig.limiter.tokens().clone();
    rush(&rig);
    rig.limiter.pause_for(secs(1));
    assert_eq!((received(&rig), rig.drain()), (0, 0));
    assert_eq!(rig.limiter.try_acquire_n(2), Err(AcquireError::Later));
    rig.go_to(secs(10));
    rush(&rig);
    rig.limiter.shutdown();
    assert_eq!(tokens.try_recv(), Err(TryRecvError::Disconnected));
    assert_eq!(rig.limiter.try_acquire(), Err(AcquireError::ShutDown));
    assert_eq!(rig.limiter.try_acquire_n(2), Err(AcquireError::ShutDown));
    assert_eq!(rig.limiter.stats().granted, 600);
}

#[test]
fn a_dry_limiter_still_tells_shutdown_from_later() {
    let rig = Rig::new("1/s burst 300").drained();
    assert_eq!(rig.limiter.try_acquire(), Err(AcquireError::Later));
    rig.limiter.shutdown();
    assert_eq!(rig.limiter.try_acquire(), Err(AcquireError::ShutDown));
}

#[test]
fn dropping_the_last_handle_shuts_down() {
    let Rig { limiter, .. } = Rig::new("5/s burst 5");
    let (tokens, signal) = (limiter.tokens().clone(), limiter.shutdown_signal().clone());
    let clone = limiter.clone();
    drop(limiter);
    assert_eq!((tokens.len(), signal.try_recv()), (5, Err(TryRecvError::Empty)));
    drop(clone);
    assert_eq!(tokens.try_recv(), Err(TryRecvError::Disconnected));
    assert_eq!(signal.try_recv(), Err(TryRecvError::Disconnected));
}

#[test]
fn a_receiver_already_handed_out_follows_a_new_limit() {
    let rig = Rig::new("10/s burst 10");
    let tokens = rig.limiter.tokens().clone();
    rig.limiter.set_limit(limit("1/s burst 2")).unwrap();
    assert_eq!(tokens.try_iter().count(), 2);
    rig.limiter.set_limit(limit("100/s burst 50")).unwrap();
    rig.go_to(secs(1));
    assert_eq!(tokens.iter().take(50).count(), 50);
    assert_eq!(rig.limiter.available(), 0);
}

#[test]
fn debt_takes_back_tokens_from_the_channel() {
    let rig = Rig::new("1/s burst 10");
    let grant = rig.limiter.acquire_with(tickgate::Request::new()).unwrap();
    assert_eq!(rig.limiter.tokens().len(), 9);
    grant.settle(8);
    assert_eq!(received(&rig), 2);
}

#[test]
fn raw_workers_cannot_take_what_a_heavy_caller_is_saving_up() {
    let rig = Rig::new("1/s burst 10");
    rig.limiter.tokens().recv().unwrap();
    let heavy = rig.waiter(|limiter| limiter.acquire_n(10));
    assert_eq!(received(&rig), 0);
    rig.assert_answered_at(secs(1), 1);
    assert_eq!(heavy.join().unwrap(), Ok(()));
}

#[test]
fn a_turn_that_no_raw_worker_takes_costs_the_queue_nothing() {
    let rig = Rig::new("1/s");
    assert_eq!(received(&rig), 1);
    let waiters = [(); 3].map(|()| rig.waiter(|limiter| limiter.acquire()));
    (1..=3).for_each(|second| rig.assert_answered_at(secs(second), 1));
    assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [Ok(()), Ok(()), Ok(())]);
    let delays = [(); 3].map(|()| rig.limiter.reserve(1).unwrap());
    assert_eq!(delays.each_ref().map(|reservation| reservation.delay()), [1, 2, 3].map(secs));
}

#[test]
fn raw_workers_get_turns_while_reservations_never_stop() {
    let rig = Rig::new("1/s").drained();
    let taken = AtomicU64::new(0);
    rig.limiter.tokens();
    thread::scope(|scope| {
        scope.spawn(|| raw_worker(&rig.limiter, || _ = taken.fetch_add(1, Ordering::Relaxed)));
        let mut held = Vec::new();
        eventually(|| {
            held.extend([(); 2].map(|()| rig.limiter.reserve(1).unwrap()));
            rig.clock.advance(secs(1));
            taken.load(Ordering::Relaxed) >= 3
        });
        rig.limiter.shutdown();
    });
}
