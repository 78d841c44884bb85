//! Every way to stop a run.

use std::sync::atomic::{AtomicU32, Ordering};

use crossbeam_channel::{bounded, unbounded};
use tickgate::{AcquireError, JobError, Limiter, ManualClock, OnError, Runner, StopReason};

use crate::Stage;
use crate::common::{eventually, limit, ms, secs};

#[test]
fn a_stop_hands_back_the_few_items_that_were_read_ahead() {
    let read = AtomicU32::new(0);
    let endless = std::iter::repeat_with(|| read.fetch_add(1, Ordering::Relaxed));
    let report = Stage::play(
        "10/s margin 0s",
        endless,
        |runner| runner.workers(4),
        |stage| {
            stage.next().end(Ok(()));
            (1..20).for_each(|tenth| stage.next_at(ms(100 * tenth)).end(Ok(())));
            let running = stage.next_at(secs(2));
            stage.stop.stop();
            stage.clock.advance(secs(10));
            running.end(Ok(()));
        },
    );
    assert_eq!((report.done.len(), &report.summary.stopped), (21, &Some(StopReason::Requested)));
    assert_eq!(report.not_run, (21..read.into_inner()).collect::<Vec<_>>());
    assert!(
        report.not_run_indices.iter().copied().eq(report.not_run.iter().map(|n| u64::from(*n)))
    );
    assert!(report.not_run.len() <= 16, "{:?}", report.not_run);
}

#[test]
fn a_deadline_ends_a_long_wait() {
    let clock = ManualClock::new();
    let runner = Runner::with_clock(limit("every 1h"), &clock).deadline(clock.now() + secs(5));
    let report = Stage::play_with(runner, clock, 0..2, |stage| {
        stage.next().end(Ok(()));
        stage.clock.wait_for_waiters(1);
        stage.clock.advance(secs(5));
    });
    assert_eq!((report.not_run, report.summary.stopped), (vec![1], Some(StopReason::Deadline)));
}

#[test]
fn a_receiver_ends_a_backoff_and_the_item_keeps_its_error() {
    let (stop, stopped) = bounded(1);
    let report = Stage::play(
        "unlimited",
        0..1,
        |runner| runner.stop_on(&stopped),
        |stage| {
            stage.next().end(Err(JobError::Transient("timed out")));
            stage.clock.wait_for_waiters(1);
            stop.send("Ctrl-C").unwrap();
        },
    );
    assert_eq!(report.summary.stopped, Some(StopReason::Requested));
    assert_eq!((report.failed[0].error.to_string(), report.not_run), ("timed out".into(), vec![]));
}

#[test]
fn a_stop_ends_the_wait_for_input_from_a_receiver() {
    let (send, items) = unbounded();
    send.send(1).unwrap();
    let runner = Runner::new(limit("unlimited"));
    let stop = runner.stop_handle();
    let report = runner.run_from(&items, |item: &u8| {
        stop.stop();
        Ok::<_, JobError<()>>(*item)
    });
    assert_eq!(report.unwrap().done[0].value, 1);
}

#[test]
fn a_stop_before_the_start_reads_nothing() {
    let (runner, mut items) = (Runner::new(limit("5/s")), 0..3);
    runner.stop_handle().stop();
    let report = runner.run(items.by_ref(), |_| Ok::<_, JobError<()>>(())).unwrap();
    assert_eq!((report.done.len() + report.not_run.len(), items), (0, 0..3));
}

#[test]
fn shutting_down_a_lent_limiter_stops_the_run_even_when_every_worker_is_busy() {
    let clock = ManualClock::new();
    let limiter = Limiter::with_clock(limit("unlimited"), &clock).unwrap();
    let report = Stage::play_with(Runner::with_limiter(&limiter).workers(1), clock, 0.., |stage| {
        let _running = stage.next();
        limiter.shutdown();
        eventually(|| stage.stop.reason().is_some());
    });
    assert_eq!(report.summary.stopped, Some(StopReason::Limiter(AcquireError::ShutDown)));
    assert_eq!(report.done.len(), 1);
}

#[test]
fn the_error_policy_counts_failures_in_a_row() {
    let results = [false, true, false, false, true, false, false, false, true];
    let job = |ok: &bool| if *ok { Ok(()) } else { Err(JobError::Fatal(())) };
    for (policy, ran, stopped) in [
        (OnError::Continue, 9, None),
        (OnError::Stop, 1, Some(StopReason::Failures(1))),
        (OnError::StopAfter(3), 8, Some(StopReason::Failures(3))),
    ] {
        let runner = Runner::new(limit("unlimited")).workers(1).on_error(policy);
        let report = runner.run(results, job).unwrap();
        assert_eq!(
            (report.done.len() + report.failed.len(), report.summary.stopped),
            (ran, stopped)
        );
    }
}
