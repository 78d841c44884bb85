//! Runs with a key function. Items under 100 belong to key 0, those under 200 to key 1.

use std::sync::atomic::{AtomicU32, Ordering};

use tickgate::{AcquireError, Failure, JobError, Runner, StopReason};

use crate::Stage;
use crate::common::{eventually, limit, ms, secs};

fn by_hundreds(runner: Runner<'static, u32>, text: &str) -> Runner<'static, u32, u32> {
    runner.by_key(limit(text), |item| item / 100)
}

#[test]
fn each_key_has_its_own_rate() {
    let set_up =
        |runner| by_hundreds(runner, "every 10s").key_limit(1, limit("every 3s")).workers(1);
    let _ = Stage::play("unlimited", [0, 1, 100, 101], set_up, |stage| {
        assert_eq!(stage.next().item, 0);
        assert_eq!(stage.next().item, 100);
        stage.await_end_of_input();
        assert_eq!(stage.step_to_next(secs(1)).item, 101);
        assert_eq!(stage.next_at(secs(10)).item, 1);
    });
}

#[test]
fn keys_take_turns_under_the_overall_limit() {
    let _ = Stage::play(
        "every 1s",
        [0, 1, 2, 100, 101],
        |runner| by_hundreds(runner, "unlimited"),
        |stage| {
            stage.next();
            stage.await_end_of_input();
            let keys = [1, 2, 3, 4].map(|second| stage.next_at(secs(second)).item / 100);
            assert!(keys == [0, 1, 0, 1] || keys == [1, 0, 1, 0], "{keys:?}");
        },
    );
}

#[test]
fn a_slow_key_takes_only_its_share_of_the_workers() {
    let set_up = |runner| by_hundreds(runner, "unlimited").workers(3).workers_per_key(2);
    let report = Stage::play("unlimited", (0..50).chain([100]), set_up, |stage| {
        let running = [stage.next(), stage.next(), stage.next()];
        let mut items = running.each_ref().map(|job| job.item);
        items.sort_unstable();
        assert_eq!(items, [0, 1, 100]);
        drop(running);
        (2..50).for_each(|_| _ = stage.next());
    });
    assert_eq!(report.done.len(), 51);
}

#[test]
fn a_refusal_pauses_only_its_own_key() {
    let set_up = |runner| by_hundreds(runner, "every 1s").workers(1);
    let _ = Stage::play("unlimited", [0, 100, 101], set_up, |stage| {
        stage.next().end(Err(JobError::Throttled(Some(secs(30)))));
        assert_eq!(stage.next().item, 100);
        stage.await_end_of_input();
        let second = stage.step_to_next(ms(500));
        assert!(second.item == 101 && second.at < secs(30));
        second.end(Ok(()));
        let again = stage.step_to_next(ms(500));
        assert_eq!((again.item, again.at), (0, secs(30)));
    });
}

#[test]
fn a_key_that_asks_too_much_is_given_up_and_the_others_go_on() {
    let job = |item: &u32| match item / 100 {
        0 => Err(JobError::<()>::Throttled(Some(secs(86_400)))),
        _ => Ok(()),
    };
    let runner = by_hundreds(Runner::new(limit("unlimited")), "unlimited");
    let report = runner.workers(1).run([0, 1, 100, 2, 101], job).unwrap();
    assert_eq!((report.done.len(), report.not_run), (2, vec![0, 1, 2]));
    assert!(matches!(report.summary.stopped, Some(StopReason::PauseTooLong { .. })));
}

#[test]
fn the_look_ahead_is_bounded() {
    let read = AtomicU32::new(0);
    let one_key = std::iter::repeat_with(|| read.fetch_add(1, Ordering::Relaxed) % 100);
    let set_up = |runner| by_hundreds(runner, "1/h").look_ahead(25);
    let report = Stage::play("unlimited", one_key, set_up, |stage| {
        stage.next();
        eventually(|| read.load(Ordering::Relaxed) >= 20);
        stage.clock.wait_for_waiters(1);
        stage.stop.stop();
    });
    assert!(report.not_run.len() <= 25, "{}", report.not_run.len());
}

#[test]
fn an_item_above_its_keys_burst_fails() {
    let runner = by_hundreds(Runner::new(limit("unlimited")), "5/s burst 2").cost(|_| 3);
    let report = runner.run([1], |_| Ok::<_, JobError<()>>(())).unwrap();
    assert_eq!(
        report.failed[0].error,
        Failure::TooCostly(AcquireError::Never { cost: 3, burst: 2 })
    );
}
