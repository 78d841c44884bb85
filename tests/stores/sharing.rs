//! Several limiters on one name, each standing for a process.

use std::thread;
use std::time::{Duration, Instant};

use tickgate::store::Shared;
use tickgate::store::Store;
use tickgate::{AcquireError, JobError, Limiter, Runner, ThrottledWriter};

use crate::World;
use crate::common::{assert_envelope, eventually, limit, ms, secs, slack};

/// Three limiters on the system clock, through every interface. L is 50 ms.
pub fn stay_within_the_bound<S: Store>(store: impl Fn() -> S + Sync) {
    let ways: [fn(&Limiter) -> bool; 3] =
        [|l| l.acquire().is_ok(), |l| l.tokens().recv().is_ok(), |l| l.try_acquire().is_ok()];
    let mut grants = thread::scope(|scope| {
        let workers = ways.map(|take| {
            let limiter = Limiter::shared(limit("1000/s burst 20"), Shared::new(store(), "api"));
            scope.spawn(move || {
                let (limiter, mut grants) = (limiter.unwrap(), Vec::new());
                while grants.len() < 300 {
                    let before = Instant::now();
                    grants.extend(take(&limiter).then(|| (before, Instant::now(), 1)));
                    thread::yield_now();
                }
                grants
            })
        });
        workers.map(|worker| worker.join().unwrap()).concat()
    });
    assert_envelope(&mut grants, 20, 1000.0, slack() + ms(50));
}

#[test]
fn waiters_in_different_processes_are_served_in_order() {
    let world = World::new();
    let rigs = [(); 3].map(|()| world.join("1/s burst 3"));
    rigs[0].drain();
    let waiters = [(0, 3), (1, 1), (2, 2), (0, 1)]
        .map(|(rig, cost)| (rig, rigs[rig].limiter.reserve(cost).unwrap()));
    assert_eq!(waiters.each_ref().map(|(_, held)| held.delay()), [3, 4, 6, 7].map(secs));
    let status = world.shared().status().unwrap().unwrap();
    assert_eq!((status.waiting, status.available, status.wait_time), (4, 0, secs(8)));
    rigs[0].go_to(secs(2));
    assert_eq!(world.join("1/s burst 3").drain(), 0);
    for ((rig, _), second) in waiters.iter().zip([3, 4, 6, 7]) {
        rigs[*rig].assert_answered_at(secs(second), 1);
    }
}

#[test]
fn a_waiter_books_once_and_sleeps() {
    let world = World::new();
    let rig = world.join("1/20s").drained();
    let reservation = rig.limiter.reserve(1).unwrap();
    let booked = world.calls();
    (0..199).for_each(|_| rig.clock.advance(ms(100)));
    assert_eq!(world.calls(), booked);
    rig.clock.advance(ms(100));
    assert_eq!((reservation.delay(), world.calls()), (Duration::ZERO, booked + 2));
}

#[test]
fn an_idle_limiter_fetches_nothing() {
    let world = World::new();
    let rig = world.join("5/s burst 5");
    assert!(rig.limiter.tokens().try_recv().is_err());
    rig.go_to(secs(100));
    assert_eq!(world.calls(), 0);
    assert_eq!(world.shared().status(), Ok(None));
    rig.limiter.tokens().recv().unwrap();
    assert_eq!(world.join("5/s burst 5").drain(), 4);
}

#[test]
fn a_waiter_that_died_costs_no_token() {
    let world = World::new();
    let (dying, living) = (world.join("1/s").drained(), world.join("1/s"));
    let _held = dying.limiter.reserve(1).unwrap();
    world.knobs().down = true;
    dying.limiter.shutdown();
    world.knobs().down = false;
    living.go_to(secs(1));
    assert_eq!(living.drain(), 0);
    living.go_to(ms(1050));
    assert_eq!(living.drain(), 1);
}

#[test]
fn a_process_that_ends_gives_up_its_turns() {
    let world = World::new();
    let rig = world.join("1/min").drained();
    let _held = rig.limiter.reserve(1).unwrap();
    drop(rig);
    assert_eq!(world.join("1/min").limiter.wait_time(1), Ok(secs(60)));
}

#[test]
fn a_high_rate_is_fetched_in_leases_and_what_is_left_goes_back() {
    let world = World::new();
    let rig = world.join("100000000/h strict");
    (0..10_000).for_each(|_| rig.limiter.try_acquire().unwrap());
    assert!(world.calls() < 100, "{} calls", world.calls());
    rig.go_to(ms(20));
    assert_eq!(world.shared().status().unwrap().unwrap().available, 99_990_000);
}

#[test]
fn a_low_rate_is_never_leased() {
    let world = World::new();
    let rig = world.join("50/s burst 100");
    (0..40).for_each(|_| rig.limiter.try_acquire().unwrap());
    assert_eq!(world.join("50/s burst 100").drain(), 60);
}

#[test]
fn a_pause_reaches_leases_and_booked_waiters_in_other_processes() {
    let world = World::new();
    let [pauser, lessee, waiter] = [(); 3].map(|()| world.join("10000/s burst 1000"));
    (0..100).for_each(|_| lessee.limiter.try_acquire().unwrap());
    let booked = waiter.limiter.reserve(1000).unwrap();
    pauser.limiter.pause_for(secs(5));
    pauser.go_to(ms(20));
    assert_eq!(lessee.drain(), 0);
    assert_eq!(lessee.limiter.stats().paused_for, Some(ms(4980)));
    assert_eq!(lessee.limiter.try_acquire_n(0), Err(AcquireError::Later));
    waiter.assert_answered_at(Duration::from_micros(5_099_900), 1);
    assert!(booked.wait().is_ok());
}

#[test]
fn a_resume_is_not_held_up_by_waiters_who_sleep_through_it() {
    let world = World::new();
    let [pauser, sleeper] = [(); 2].map(|()| world.join("1/s"));
    pauser.limiter.pause_for(secs(3600));
    let _held = sleeper.limiter.reserve(1).unwrap();
    pauser.limiter.resume();
    assert_eq!(pauser.drain(), 1);
    sleeper.assert_answered_at(secs(30), 1);
}

#[test]
fn a_different_limit_is_refused_while_the_name_is_in_use() {
    let world = World::new();
    let first = world.join("5/min burst 5").drained();
    let (stored, second) = (world.value(), world.join("100/s"));
    let message = second.limiter.acquire().unwrap_err().to_string();
    assert!(message.contains("in use as \"5/min burst 5\" for 60s"), "{message}");
    assert!(message.contains("asks for \"100/s\""), "{message}");
    assert_eq!(world.value(), stored);
    first.go_to(secs(60));
    assert_eq!(world.join("100/s").drain(), 1);
}

#[test]
fn a_wall_clock_that_steps_back_earns_nothing_and_locks_nobody_out() {
    let world = World::new();
    let rig = world.join("10/s burst 10").drained();
    world.knobs().step_seconds = -60;
    assert_eq!(rig.take_greedily(secs(1)), (1..=10).map(|n| ms(100 * n)).collect::<Vec<_>>());
}

#[test]
fn a_wall_clock_that_steps_forward_gives_one_burst() {
    let world = World::new();
    let rig = world.join("10/s burst 10").drained();
    world.knobs().step_seconds = 86_400;
    assert_eq!((rig.limiter.available(), rig.drain()), (10, 10));
    assert_eq!(rig.limiter.wait_time(1), Ok(ms(100)));
}

/// The limiter is on the system clock. The store's stands still, so nothing is earned.
fn in_real_time(world: &World, text: &str) -> Limiter {
    let store = crate::Staged { inner: world.memory.clone(), world: world.clone() };
    Limiter::shared(limit(text), Shared::new(store, "api")).unwrap()
}

#[test]
fn tokens_that_a_stall_made_stale_are_fetched_again() {
    for call in [Limiter::acquire, Limiter::try_acquire] {
        let world = World::new();
        world.knobs().stall = ms(500);
        assert_eq!(call(&in_real_time(&world, "1/s burst 100")), Ok(()));
        assert!(world.calls() >= 4, "the first token should have been thrown away");
    }
}

#[test]
fn a_short_stall_costs_a_daily_quota_nothing() {
    let world = World::new();
    world.knobs().stall = ms(100);
    assert_eq!(in_real_time(&world, "1/day").try_acquire(), Ok(()));
}

#[test]
fn a_store_that_is_always_slow_does_not_burn_the_quota() {
    let world = World::new();
    world.knobs().lag = ms(100);
    let limiter = in_real_time(&world, "1/s burst 100");
    (0..5).for_each(|_| limiter.acquire_timeout(secs(30)).unwrap());
    assert!(limiter.available() >= 85);
}

#[test]
fn the_runner_and_the_adapters_work_through_a_store() {
    let world = World::new();
    let (rig, other) = (world.join("1000/h strict"), world.join("1000/h strict"));
    std::io::Write::write_all(
        &mut ThrottledWriter::new(Vec::new(), rig.limiter.clone()),
        &[0; 100],
    )
    .unwrap();
    let runner = Runner::with_limiter(&rig.limiter).workers(1);
    let stop = runner.stop_handle();
    let job =
        |item: &u8| if *item < 5 { Ok(()) } else { Err(JobError::<()>::Throttled(Some(secs(9)))) };
    thread::scope(|scope| {
        scope.spawn(|| {
            eventually(|| other.limiter.wait_time(1) == Ok(secs(9)));
            stop.stop();
        });
        assert_eq!(runner.run(0..6, job).unwrap().done.len(), 5);
    });
    assert_eq!(rig.limiter.stats().granted, 106);
}
