//! Nothing is lost, whatever happens.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use proptest::prelude::*;
use tickgate::{AcquireError, Failure, JobError, Limit, OnError, Outcome, Runner, StopReason};

use crate::common::{limit, ms, secs, seeded};

fn succeed<T>(_: &T) -> Result<(), JobError<()>> {
    Ok(())
}

/// Unwinds without running the panic hook, which would print.
fn quiet_panic(message: &'static str) -> ! {
    resume_unwind(Box::new(message))
}

#[test]
fn a_panic_fails_its_item_and_the_workers_go_on() {
    let job = |item: &u32| -> Result<u32, JobError<String>> {
        assert!(*item != 0, "item {item} is bad");
        if *item == 1 { quiet_panic("so is this") } else { Ok(item * 2) }
    };
    let report = Runner::new(limit("unlimited")).workers(2).run(0..10, job).unwrap();
    let done: Vec<_> = report.done.iter().map(|done| (done.index, done.value)).collect();
    assert_eq!(done, (2..10).map(|n| (n, n as u32 * 2)).collect::<Vec<_>>());
    let errors: Vec<_> = report.failed.iter().map(|failed| failed.error.to_string()).collect();
    assert_eq!(errors, ["panicked: item 0 is bad", "panicked: so is this"]);
    assert!(report.to_string().starts_with("8 done, 2 failed, 0 not run in "));
}

#[test]
fn jobs_may_borrow_and_the_input_need_not_be_send() {
    let (names, offset) = (["a", "b"].map(String::from), Rc::new(1));
    let items = (1..3).map(move |n: usize| n - *offset);
    let job = |at: &usize| Ok::<_, JobError<()>>(names[*at].as_str());
    let report = Runner::new(limit("unlimited")).run(items, job).unwrap();
    assert_eq!(report.done.iter().map(|done| done.value).collect::<Vec<_>>(), ["a", "b"]);
}

#[test]
fn an_item_above_the_burst_or_with_a_panicking_cost_fails_alone() {
    let cost = |item: &u64| if *item == 0 { quiet_panic("no cost") } else { *item };
    let report =
        Runner::new(limit("100/s strict")).cost(cost).run([5, 101, 0, 6], succeed).unwrap();
    let errors: Vec<_> = report.failed.into_iter().map(|failed| failed.error).collect();
    let never = AcquireError::Never { cost: 101, burst: 100 };
    assert_eq!(errors, [Failure::TooCostly(never), Failure::Panic("no cost".into())]);
    assert_eq!(report.done.len(), 2);
}

#[test]
fn a_panic_in_the_input_stops_the_run_and_keeps_the_report() {
    let items = (0..).inspect(|n| {
        if *n == 5 {
            quiet_panic("bad row")
        }
    });
    let report = Runner::new(limit("unlimited")).run(items, succeed).unwrap();
    assert_eq!(report.done.len() + report.not_run.len(), 5);
    assert_eq!(report.summary.stopped, Some(StopReason::InputPanicked("bad row".into())));
}

#[test]
fn a_panic_in_the_callback_reaches_the_caller() {
    let run = || Runner::new(limit("unlimited")).stream(0.., succeed, |_| quiet_panic("full disk"));
    let panic = catch_unwind(AssertUnwindSafe(run)).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"full disk"));
}

#[test]
fn a_bad_setting_is_named_before_any_item_is_read() {
    let new = || Runner::new(limit("5/s"));
    for (runner, named) in [
        (Runner::new(Limit::per_second(0)), "count is 0"),
        (new().workers(0), "workers is 0"),
        (new().workers(10_001), "workers is 10001"),
        (new().workers_per_key(0), "workers_per_key is 0"),
        (new().look_ahead(0), "look_ahead is 0"),
        (new().on_error(OnError::StopAfter(0)), "StopAfter is 0"),
        (new().backoff(ms(0), secs(1)), "backoff starts at 0ns"),
        (new().backoff(secs(2), secs(1)), "backoff starts at 2s"),
        (new().by_key(Limit::per_hour(0), |_| ()), "0/h"),
    ] {
        let mut items = 0..3;
        let message = runner.run(items.by_ref(), succeed).unwrap_err().to_string();
        assert!(message.contains(named), "{message}");
        assert_eq!(items, 0..3);
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn every_item_taken_has_exactly_one_outcome(
        script in prop::collection::vec(0..40_u8, 1..80),
        (items, workers, keys, look_ahead) in (0..60_u64, 1..5_usize, 0..4_u64, 1..30_usize),
        on_error in prop::sample::select(&[OnError::Continue, OnError::Stop, OnError::StopAfter(3)]),
    ) {
        let runner = Runner::new(limit("unlimited"))
            .workers(workers)
            .look_ahead(look_ahead)
            .on_error(on_error)
            .max_throttles(3)
            .backoff(Duration::from_micros(10), ms(1));
        let (stop, attempts) = (runner.stop_handle(), AtomicUsize::new(0));
        let job = |_: &u64| match script.get(attempts.fetch_add(1, Ordering::Relaxed)) {
            Some(0..5) => Err(JobError::Transient(())),
            Some(5..8) => Err(JobError::Fatal(())),
            Some(8..11) => Err(JobError::Throttled(Some(ms(0)))),
            Some(11) => Err(JobError::ThrottledFatal(Some(ms(0)), ())),
            Some(12..14) => quiet_panic("boom"),
            Some(14) if script.len() % 3 == 0 => {
                stop.stop();
                Ok(())
            }
            _ => Ok(()),
        };
        let (mut input, mut seen, mut counts) = (0..items, Vec::new(), [0; 3]);
        let note = |outcome: Outcome<u64, (), ()>| {
            let (kind, index, item) = match outcome {
                Outcome::Done(done) => (0, done.index, done.item),
                Outcome::Failed(failed) => (1, failed.index, failed.item),
                Outcome::NotRun { index, item } => (2, index, item),
            };
            counts[kind] += 1;
            seen.push((index, item));
        };
        let summary = if keys == 0 {
            runner.stream(input.by_ref(), job, note)
        } else {
            runner.by_key(Limit::unlimited(), |item| item % keys).stream(input.by_ref(), job, note)
        };
        let summary = summary.unwrap();
        seen.sort_unstable();
        prop_assert_eq!(seen, (0..input.start).map(|n| (n, n)).collect::<Vec<_>>());
        prop_assert_eq!(counts, [summary.done, summary.failed, summary.not_run]);
        prop_assert!(summary.stopped.is_some() || (input.is_empty() && summary.not_run == 0));
    }
}
