//! Real requests to servers on 127.0.0.1, and the runner's own speed.

mod support;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use tickgate::{JobError, Limit, Limiter, Runner, retry_after};

use support::common::servers::{Nginx, agent, refusals_in_200, sliding_window_server, status_of};
use support::common::{ms, secs};
use support::{governor, governor_wait, median};

fn limiter() {
    let nginx = Nginx::start("burst=5 nodelay");
    let window = sliding_window_server(20, Duration::ZERO);
    for (server, url) in [("nginx, `burst=5 nodelay`", &nginx.url), ("sliding window", &window)] {
        let timed = |pace: &(dyn Fn() + Sync)| {
            thread::sleep(secs(1));
            let began = Instant::now();
            format!("{} in {:.2?}", refusals_in_200(url, pace), began.elapsed())
        };
        let (limiter, peer) = (Limiter::new(Limit::per_second(20)).unwrap(), governor(20, 1));
        let cells =
            [timed(&|| limiter.acquire().unwrap()), timed(&|| governor_wait(&peer)), timed(&|| ())];
        println!("| {server} | {} |", cells.join(" | "));
    }
}

/// Runs every item to success, and returns the number of refusals.
fn with_runner(url: &str, rate: u64, items: u64) -> u64 {
    let agent = agent();
    let report = Runner::new(Limit::per_second(rate)).run(0..items, |_| {
        let mut reply = agent.get(url).call().unwrap();
        reply.body_mut().read_to_vec().unwrap();
        retry_after::check(reply.status(), reply.headers())
    });
    let summary = report.unwrap().summary;
    assert_eq!(summary.done, items, "{summary}");
    summary.throttled
}

/// What people write by hand: each thread sleeps a second after a refusal, and tries again.
fn with_pool(url: &str, rate: u64, items: u64) -> u64 {
    let (agent, peer) = (agent(), governor(rate, 1));
    let (next, refusals) = (AtomicU64::new(0), AtomicU64::new(0));
    let accepted = || {
        governor_wait(&peer);
        status_of(&agent, url) == 200
    };
    let work = || {
        while next.fetch_add(1, Relaxed) < items {
            while !accepted() {
                refusals.fetch_add(1, Relaxed);
                thread::sleep(secs(1));
            }
        }
    };
    thread::scope(|scope| (0..16).for_each(|_| _ = scope.spawn(work)));
    refusals.into_inner()
}

fn runner() {
    let nginx = Nginx::start("");
    for (server, url, rate, items) in [
        ("sliding window, 0 to 50 ms of delay", sliding_window_server(20, ms(50)), 20, 200),
        ("nginx, no burst", nginx.url.clone(), 20, 200),
        ("allows 20/s, told 100/s", sliding_window_server(20, Duration::ZERO), 100, 600),
    ] {
        let cells = [with_runner, with_pool].map(|run| {
            thread::sleep(secs(1));
            let began = Instant::now();
            let refusals = run(&url, rate, items);
            format!(
                "{refusals}, {:.1}%",
                100.0 * items as f64 / 20.0 / began.elapsed().as_secs_f64()
            )
        });
        println!("| {server} | {items} | {} |", cells.join(" | "));
    }
}

fn empty_jobs() {
    let row = |name: &str, items: u64, run: &dyn Fn(u64) -> u64| {
        let rates = [(); 3].map(|()| {
            let began = Instant::now();
            assert_eq!(run(items), items);
            items as f64 / began.elapsed().as_secs_f64()
        });
        println!("| {name} | {items} | {:.0} |", median(rates));
    };
    let job = |_: &u64| Ok::<_, JobError<()>>(());
    let unlimited = |workers| Runner::new(Limit::unlimited()).workers(workers);
    let stream = |runner: Runner<u64>, items| runner.stream(0..items, job, drop).unwrap().done;
    row("`stream`, 2 workers", 1_000_000, &|items| stream(unlimited(2), items));
    row("`stream`, 2 workers", 10_000_000, &|items| stream(unlimited(2), items));
    row("`run`, 2 workers", 1_000_000, &|items| {
        unlimited(2).run(0..items, job).unwrap().summary.done
    });
    row("`stream`, 200 workers", 1_000_000, &|items| stream(unlimited(200), items));
    row("`stream`, 2 workers, a key for each item", 1_000_000, &|items| {
        let runner = unlimited(2).by_key(Limit::per_second(5), |item| *item);
        runner.stream(0..items, job, drop).unwrap().done
    });
    row("`stream` at 33333/s, 16 workers", 50_000, &|items| {
        stream(Runner::new(Limit::per_second(33_333)), items)
    });
    row("a channel and 2 threads on governor", 1_000_000, &|items| {
        let (peer, (send, queue)) =
            (governor(1_000_000_000, 1_000_000_000), crossbeam_channel::bounded(1024));
        thread::scope(|scope| {
            let workers = [(); 2]
                .map(|()| scope.spawn(|| queue.iter().map(|_: u64| governor_wait(&peer)).count()));
            (0..items).for_each(|item| send.send(item).unwrap());
            drop(send);
            workers.map(|worker| worker.join().unwrap() as u64).iter().sum()
        })
    });
}

fn main() {
    support::run_sections(&[
        ("limiter", "Server | tickgate | governor | Unpaced", limiter),
        ("runner", "Server | Items | `Runner` | A pool on governor", runner),
        ("empty", "Run | Items | Items a second", empty_jobs),
    ]);
}
