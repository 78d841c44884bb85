//! Exactness, windows, refunds and live changes, on the manual clock.

use std::time::Duration;

use crossbeam_channel::bounded;
use tickgate::{AcquireError, Limit, Limiter, ManualClock, Request};

use crate::common::{Rig, limit, most_within, ms, secs};

#[test]
fn every_rate_from_one_a_day_to_a_billion_a_second_is_exact() {
    for (count, period) in [(1, 86_400), (7, 13), (33_333, 1), (999_999_937, 1), (1_000_000_000, 1)]
    {
        let rig = Rig::new(&format!("{count}/{period}s burst {}", count * 1000));
        rig.limiter.try_acquire_n(count * 1000).unwrap();
        let mut taken = 0;
        for _ in 0..640 {
            rig.clock.advance(secs(period) / 64);
            let available = rig.limiter.available();
            rig.limiter.try_acquire_n(available).unwrap();
            taken += available;
        }
        assert_eq!(taken, count * 10, "{count} in {period} s");
    }
}

#[test]
fn spacing_that_is_no_whole_nanosecond_does_not_drift() {
    let times = Rig::new("7/13s").take_greedily(secs(1300));
    assert_eq!((times.len(), times[700]), (701, secs(1300)));
    assert_eq!(most_within(&times, secs(13)), 7);
}

#[test]
fn every_paces_exactly_and_a_margin_lengthens_the_period() {
    assert_eq!(Rig::new("every 250ms").take_greedily(ms(500)), [ms(0), ms(250), ms(500)]);
    assert_eq!(Rig::new("2/s margin 100ms").take_greedily(ms(1100)), [ms(0), ms(550), ms(1100)]);
}

#[test]
fn a_strict_limit_lets_its_burst_go_at_once_and_no_more_in_any_window() {
    let rig = Rig::new("10/min strict");
    rig.limiter.try_acquire_n(4).unwrap();
    rig.go_to(secs(50));
    assert_eq!(rig.drain(), 6);
    assert_eq!(rig.limiter.wait_time(4), Ok(secs(10)));
    assert_eq!(rig.limiter.wait_time(5), Ok(secs(60)));
    let times = Rig::new("10/min burst 2 strict").take_greedily(secs(600));
    assert_eq!((most_within(&times, secs(1)), most_within(&times, secs(60))), (2, 10));
}

#[test]
fn a_large_strict_window_stays_safe_and_nearly_full_when_its_stamps_merge() {
    let rig = Rig::new("10000/10s strict");
    let mut times = Vec::new();
    for _ in 0..60_000 {
        rig.clock.advance(Duration::from_micros(830));
        times.extend(rig.limiter.try_acquire().ok().map(|()| rig.elapsed()));
    }
    assert_eq!(most_within(&times, secs(10)), 10_000);
    assert_eq!(times.len(), 50_000);
}

#[test]
fn a_refund_frees_only_the_room_that_its_own_grant_took() {
    let rig = Rig::new("10/min strict");
    let early = rig.limiter.acquire_with(Request::new().cost(3)).unwrap();
    rig.go_to(secs(30));
    let late = rig.limiter.acquire_with(Request::new().cost(7)).unwrap();
    late.settle(5);
    assert_eq!((rig.drain(), rig.limiter.wait_time(3)), (2, Ok(secs(30))));
    rig.go_to(secs(60));
    assert_eq!(rig.drain(), 3);
    early.refund();
    assert_eq!(rig.drain(), 0);
}

#[test]
fn a_refill_frees_a_windows_oldest_takes_and_no_more_than_it_adds() {
    let rig = Rig::new("10/min strict");
    rig.limiter.try_acquire_n(3).unwrap();
    rig.go_to(secs(30));
    rig.limiter.try_acquire_n(7).unwrap();
    rig.limiter.refill(5);
    assert_eq!((rig.limiter.available(), rig.limiter.wait_time(6)), (5, Ok(secs(60))));
}

#[test]
fn debt_under_a_strict_limit_can_outlast_a_period() {
    let rig = Rig::new("10/s strict");
    rig.limiter.acquire_with(Request::new()).unwrap().settle(49);
    assert_eq!(rig.limiter.wait_time(1), Ok(secs(4)));
}

#[test]
fn refill_pays_waiters_first_and_then_stops_at_the_burst() {
    let rig = Rig::new("1/h burst 2").drained();
    let waiters = [(); 3].map(|()| rig.waiter(|limiter| limiter.acquire_n(2)));
    rig.limiter.refill(7);
    assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [Ok(()), Ok(()), Ok(())]);
    assert_eq!(rig.limiter.available(), 1);
    rig.limiter.refill(u64::MAX);
    assert_eq!(rig.drain(), 2);
    assert_eq!(rig.limiter.stats().granted, 10);
}

#[test]
fn a_change_of_limit_carries_over_what_each_kind_must_remember() {
    // (from, taken, to, then available)
    for (from, taken, to, available) in [
        ("10/s burst 10", 0, "10/s burst 100", 10),
        ("10/s burst 10", 2, "10/s burst 5", 5),
        ("100/min strict", 100, "200/min strict", 100),
        ("100/min strict", 60, "50/min strict", 0),
        ("10/s burst 10", 4, "10/s strict", 6),
        ("10/s strict", 4, "10/s burst 10", 6),
        ("10/s burst 10", 4, "10/s burst 10 and 1000/h", 6),
        ("100/h strict", 97, "10/s burst 10 and 100/h", 3),
        ("50/s burst 50 and 60/h", 50, "60/h strict", 10),
        ("1/s burst 9 and 1/h burst 50", 5, "1/ms burst 9 and 1/h burst 50 and 2/h burst 50", 4),
        ("1/s burst 9 and 1/h burst 50", 5, "1/h burst 50", 45),
        ("1/h burst 50 and 2/h burst 9", 5, "1/h burst 50 and 2/h burst 50", 4),
        ("unlimited", 1000, "5/s burst 5", 5),
    ] {
        let rig = Rig::new(from);
        rig.limiter.try_acquire_n(taken).unwrap();
        rig.limiter.set_limit(limit(to)).unwrap();
        assert_eq!(rig.limiter.available(), available, "{from} to {to}");
    }
}

#[test]
fn debt_and_a_pause_survive_a_change_of_limit() {
    let rig = Rig::new("10/s");
    rig.limiter.acquire_with(Request::new()).unwrap().settle(10);
    rig.limiter.set_limit(limit("5/s")).unwrap();
    assert_eq!(rig.limiter.wait_time(1), Ok(secs(2)));
    rig.limiter.pause_for(secs(9));
    rig.limiter.set_limit(Limit::unlimited()).unwrap();
    assert_eq!(rig.limiter.wait_time(1), Ok(secs(9)));
}

#[test]
fn a_pause_does_not_eat_the_longer_quota() {
    let rig = Rig::new("10/s and 1000/h");
    rig.limiter.pause_for(secs(1));
    assert_eq!(rig.take_greedily(secs(200)).len(), 1000);
    let rig = Rig::new("10/s burst 10 and 1000/h");
    rig.limiter.pause_for(secs(1));
    assert_eq!(rig.limiter.wait_time(5), Ok(ms(1400)));
}

#[test]
fn a_pause_of_zero_changes_nothing() {
    let rig = Rig::new("10/s burst 10");
    rig.limiter.pause_for(Duration::ZERO);
    assert_eq!(rig.drain(), 10);
}

#[test]
fn a_cancellation_that_came_first_wins_over_a_stored_token() {
    let rig = Rig::new("1/s");
    let (_, disconnected) = bounded::<()>(0);
    assert_eq!(rig.limiter.acquire_or(&disconnected), Err(AcquireError::Cancelled));
    let request = Request::new().cancel_on(&disconnected);
    assert_eq!(rig.limiter.acquire_with(request).unwrap_err(), AcquireError::Cancelled);
    assert_eq!(rig.drain(), 1);
}

#[test]
fn a_cancellation_that_crosses_with_the_payment_loses_no_token() {
    for _ in 0..200 {
        let rig = Rig::new("1/s").drained();
        let (cancel, cancelled) = bounded::<()>(0);
        let waiter = rig.waiter(move |limiter| limiter.acquire_or(&cancelled));
        drop(cancel);
        rig.go_to(secs(1));
        let granted = usize::from(waiter.join().unwrap().is_ok());
        assert_eq!(granted + rig.drain(), 1);
    }
}

#[test]
fn one_advance_answers_each_waiter_at_its_own_time() {
    let rig = Rig::new("1/s").drained();
    let in_time = rig.waiter(|limiter| limiter.acquire_timeout(secs(1)));
    let too_late = rig.waiter(|limiter| limiter.acquire_timeout(ms(1999)));
    let reservation = rig.limiter.reserve(1).unwrap();
    let reserved = std::thread::spawn(move || reservation.wait().map(drop));
    rig.clock.wait_for_waiters(3);
    rig.clock.advance(ms(2500));
    assert_eq!(in_time.join().unwrap(), Ok(()));
    assert_eq!(too_late.join().unwrap(), Err(AcquireError::TimedOut));
    assert_eq!(reserved.join().unwrap(), Ok(()));
    assert_eq!(rig.limiter.wait_time(1), Ok(ms(500)));
}

#[test]
fn many_reservations_are_each_told_their_time() {
    let rig = Rig::new("5/s").drained();
    let reservations: Vec<_> = (1..=50_000)
        .map(|place| {
            let reservation = rig.limiter.reserve(1).unwrap();
            assert_eq!(reservation.delay(), ms(200 * place));
            reservation
        })
        .collect();
    rig.limiter.pause_for(secs(1));
    assert_eq!(reservations[5].delay(), secs(2));
}

#[test]
fn extreme_values_do_not_panic() {
    let most = 1_000_000_000_000_000_000;
    let century = secs(36_500 * 86_400);
    for limit in [
        Limit::per(most, Duration::from_nanos(1)).burst(most),
        Limit::per(most - 1, century).strict(),
        Limit::per(1, century).burst(most),
        Limit::unlimited(),
    ] {
        let clock = ManualClock::new();
        let on_manual = Limiter::with_clock(limit.clone(), &clock).unwrap();
        for limiter in [on_manual, Limiter::new(limit.clone()).unwrap()] {
            let grants = [(); 9].map(|()| limiter.acquire_with(Request::new()).unwrap());
            assert_eq!(limiter.acquire_timeout(Duration::MAX), Ok(()));
            assert!(limiter.tokens().try_recv().is_ok());
            grants.into_iter().for_each(|grant| grant.settle(u64::MAX));
            assert_eq!(limiter.stats().granted, u64::MAX);
            limiter.set_limit(Limit::per(1, century)).unwrap();
            limiter.refill(u64::MAX);
            limiter.pause_for(Duration::MAX);
            clock.advance(Duration::MAX);
            assert_eq!(limiter.try_acquire(), Err(AcquireError::Later));
        }
    }
}
