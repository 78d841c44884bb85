//! When jobs start: the rate, safe counting, retries and throttling.

use std::time::Duration;

use tickgate::{JobError, Limiter, ManualClock, Runner, StopReason};

use crate::common::{eventually, limit, ms, secs};
use crate::{Seen, Stage};

const THROTTLED: crate::Answer = Err(JobError::Throttled(None));

#[test]
fn a_call_counts_from_its_end() {
    let _ = Stage::play(
        "1/s",
        0..2,
        |runner| runner.workers(1),
        |stage| {
            let first = stage.next();
            stage.clock.advance(ms(30));
            first.end(Ok(()));
            stage.next_at(ms(1030)).end(Ok(()));
        },
    );
}

#[test]
fn a_slow_call_counts_from_a_tenth_of_the_period_and_at_most_a_second() {
    for (text, next) in [("1/s", ms(1100)), ("1/min strict", secs(61))] {
        let _ = Stage::play(
            text,
            0..2,
            |runner| runner.workers(2),
            |stage| {
                let _still_running = stage.next();
                stage.next_at(next);
            },
        );
    }
}

#[test]
fn a_named_burst_or_margin_is_taken_at_its_word() {
    for text in ["1/s burst 1", "1/s margin 0s", "every 1s"] {
        let _ = Stage::play(
            text,
            0..2,
            |runner| runner.workers(2),
            |stage| {
                let _still_running = stage.next();
                stage.next_at(secs(1));
            },
        );
    }
}

#[test]
fn no_token_is_taken_until_a_worker_is_free() {
    let clock = ManualClock::new();
    let limiter = Limiter::with_clock(limit("1/h burst 10"), &clock).unwrap();
    let report =
        Stage::play_with(Runner::with_limiter(&limiter).workers(2), clock, 0..3, |stage| {
            let (first, _second) = (stage.next(), stage.next());
            assert_eq!(limiter.available(), 8);
            first.end(Ok(()));
            assert_eq!(stage.next().item, 2);
        });
    assert_eq!((report.done.len(), limiter.available()), (3, 7));
}

#[test]
fn each_item_pays_its_own_cost() {
    let weighted = |runner: Runner<'static, u32>| runner.workers(1).cost(|item| (*item).into());
    let _ = Stage::play("10/s burst 10", [10, 2, 7], weighted, |stage| {
        stage.next().end(Ok(()));
        stage.next_at(ms(200)).end(Ok(()));
        stage.next_at(ms(900)).end(Ok(()));
    });
}

#[test]
fn retries_that_fall_due_together_each_pay_a_token() {
    // Too short for jitter, so all three are due at the same moment.
    let backoff = Duration::from_nanos(1);
    let seen = Seen::default();
    let clock = ManualClock::new();
    let runner = Runner::with_clock(limit("1/s"), &clock)
        .workers(3)
        .backoff(backoff, backoff)
        .progress(|progress| seen.note((progress.summary.retries, progress.summary.done)));
    let report = Stage::play_with(runner, clock, 0..3, |stage| {
        let jobs = [stage.next(), stage.next_at(ms(1100)), stage.next_at(ms(2200))];
        stage.clock.advance(ms(2800) - backoff);
        jobs.into_iter().for_each(|job| job.end(Err(JobError::Transient("503"))));
        eventually(|| seen.all().contains(&(3, 0)));
        stage.clock.wait_for_waiters(1);
        stage.clock.advance(backoff);
        for second in 5..8 {
            let job = if second == 5 { stage.next() } else { stage.next_at(secs(second)) };
            assert_eq!(job.at, secs(second));
            job.end(Ok(()));
            eventually(|| seen.all().contains(&(3, second - 4)));
        }
    });
    assert_eq!(report.done.iter().map(|done| done.attempts).collect::<Vec<_>>(), [2, 2, 2]);
}

#[test]
fn a_retry_backs_off_without_holding_a_worker() {
    let report = Stage::play(
        "unlimited",
        0..2,
        |runner| runner.workers(1).retries(2),
        |stage| {
            stage.next().end(Err(JobError::Transient("first")));
            assert_eq!(stage.next().item, 1);
            let retry = stage.step_to_next(ms(100));
            let first = retry.at;
            assert!((ms(500)..=secs(1)).contains(&first), "{first:?}");
            retry.end(Err(JobError::Transient("second")));
            let retry = stage.step_to_next(ms(100));
            assert!((secs(1)..=secs(2)).contains(&(retry.at - first)), "{:?}", retry.at);
            retry.end(Err(JobError::Transient("third")));
        },
    );
    assert_eq!(report.failed[0].error.to_string(), "third");
    assert_eq!((report.failed[0].attempts, report.summary.retries), (3, 2));
}

#[test]
fn refusals_from_one_wave_count_once_and_use_no_retry() {
    let seen = Seen::default();
    let clock = ManualClock::new();
    let limiter = Limiter::with_clock(limit("100/s burst 4"), &clock).unwrap();
    let runner = Runner::with_limiter(&limiter).workers(4).retries(0).progress(|progress| {
        seen.note((progress.summary.throttled, progress.paused_for));
    });
    let report = Stage::play_with(runner, clock, 0..4, |stage| {
        [(); 4].map(|()| stage.next()).into_iter().for_each(|job| job.end(THROTTLED));
        eventually(|| seen.all().contains(&(4, Some(secs(1)))));
        eventually(|| limiter.stats().paused_for == Some(secs(1)));
        let first = stage.next_at(secs(1));
        // One drop, to three quarters of the rate.
        let second = stage.next_at(secs(1) + Duration::from_nanos(13_333_333));
        assert_eq!((first.item, second.item), (0, 1));
        stage.stop.stop();
    });
    assert_eq!((report.done.len(), report.not_run), (2, vec![2, 3]));
    assert_eq!(limiter.limit(), limit("100/s burst 4"));
    assert_eq!(limiter.wait_time(1).map(drop), Ok(()));
}

#[test]
fn the_pause_grows_until_a_server_that_never_relents_stops_the_run() {
    let report = Stage::play(
        "100/s",
        0..3,
        |runner| runner.workers(1),
        |stage| {
            stage.next().end(THROTTLED);
            let mut time = secs(0);
            for pause in [1, 2, 4, 8, 16, 32, 60, 60, 60, 60] {
                time += secs(pause);
                let job = stage.next_at(time);
                assert_eq!(job.item, 0);
                job.end(THROTTLED);
            }
        },
    );
    assert_eq!(report.summary.stopped, Some(StopReason::StillThrottled(10)));
    assert_eq!((report.not_run[0], report.summary.throttled), (0, 11));
}

#[test]
fn the_rate_recovers_only_after_successes_and_never_passes_the_limit() {
    let _ = Stage::play(
        "every 10s",
        0..,
        |runner| runner.workers(1),
        |stage| {
            stage.next().end(Err(JobError::Throttled(Some(secs(100)))));
            let mut last = stage.next_at(secs(100));
            let mut gap_after = |answer: crate::Answer| {
                let at = last.at;
                last.end.send(answer).unwrap();
                last = stage.step_to_next(ms(100));
                last.at - at
            };
            for _ in 0..3 {
                assert!(gap_after(Err(JobError::Fatal("404"))) >= ms(13_333 - 100));
            }
            let gaps: Vec<Duration> = (0..12).map(|_| gap_after(Ok(()))).collect();
            assert!(gaps[0] > ms(12_800) && gaps[4] < secs(12) && gaps[8] > secs(10), "{gaps:?}");
            assert!(gaps[10..].iter().all(|gap| (ms(9800)..=ms(10_200)).contains(gap)), "{gaps:?}");
            stage.stop.stop();
        },
    );
}

#[test]
fn an_unlimited_run_slows_to_below_the_rate_that_was_refused() {
    let _ = Stage::play(
        "unlimited",
        0..,
        |runner| runner.workers(1),
        |stage| {
            (0..39).for_each(|_| stage.next().end(Ok(())));
            let job = stage.next();
            stage.clock.advance(secs(1));
            job.end(THROTTLED);
            stage.next_at(secs(2)).end(Err(JobError::Fatal("404")));
            let _job = stage.next_at(secs(2) + secs(1) / 30);
            stage.stop.stop();
        },
    );
}

#[test]
fn a_pause_past_the_ceiling_stops_the_run_and_reports_the_value() {
    let clock = ManualClock::new();
    let limiter = Limiter::with_clock(limit("5/s"), &clock).unwrap();
    let report = Stage::play_with(Runner::with_limiter(&limiter), clock, 0..1, |stage| {
        stage.next().end(Err(JobError::Throttled(Some(secs(9_999_999_999)))));
    });
    assert!(report.to_string().contains("a pause of 9999999999s, and the ceiling is 7200s"));
    assert_eq!((report.not_run, limiter.stats().paused_for), (vec![0], None));
}

#[test]
fn one_item_that_is_always_refused_cannot_hold_the_run_for_ever() {
    let job =
        |item: &u32| if *item == 0 { Err(JobError::<()>::Throttled(Some(ms(0)))) } else { Ok(()) };
    let report = Runner::new(limit("unlimited")).workers(2).run(0.., job).unwrap();
    assert_eq!(report.summary.stopped, Some(StopReason::StillThrottled(10)));
    assert_eq!(report.not_run[0], 0);
}

#[test]
fn a_throttled_job_that_is_unsafe_to_repeat_fails_and_still_pauses_the_rest() {
    let report = Stage::play(
        "10/s",
        0..2,
        |runner| runner.workers(1),
        |stage| {
            stage.next().end(Err(JobError::ThrottledFatal(Some(secs(7)), "429")));
            assert_eq!(stage.next_at(secs(7)).item, 1);
        },
    );
    assert_eq!((report.failed[0].item, report.failed[0].attempts), (0, 1));
}

#[test]
fn the_runner_follows_a_lent_limiters_new_limit() {
    let clock = ManualClock::new();
    let limiter = Limiter::with_clock(limit("1/h"), &clock).unwrap();
    let report =
        Stage::play_with(Runner::with_limiter(&limiter).workers(1), clock, 0..2, |stage| {
            let first = stage.next();
            limiter.set_limit(limit("10/s")).unwrap();
            first.end(Ok(()));
            stage.next_at(ms(100));
        });
    assert_eq!(report.done.len(), 2);
}

#[test]
fn progress_has_the_counts_and_the_rate() {
    let seen = Seen::default();
    let clock = ManualClock::new();
    let runner = Runner::with_clock(limit("every 500ms"), &clock).workers(2).progress(|now| {
        seen.note((now.summary.done, now.running, now.waiting, now.rate, now.summary.elapsed));
    });
    let _ = Stage::play_with(runner, clock, 0..3, |stage| {
        let jobs = [stage.next(), stage.next_at(ms(500))];
        eventually(|| {
            seen.all().iter().any(|&(done, running, waiting, rate, _)| {
                (done, running, waiting) == (0, 2, 1) && (rate == 4.0 || rate == 2.0)
            })
        });
        drop(jobs);
        stage.next_at(secs(1));
    });
    let (done, running, waiting, _, elapsed) = seen.all().pop().unwrap();
    assert_eq!((done, running, waiting, elapsed), (3, 0, 0, secs(1)));
}
