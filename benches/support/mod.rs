//! The peers, and what the benchmarks measure with.
#![allow(dead_code, reason = "each benchmark uses its own part")]

#[path = "../../tests/common/mod.rs"]
pub mod common;

use std::num::NonZeroU32;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded, select, tick};
use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use rustix::time::{ClockId, clock_gettime};
use tickgate::{Limit, Limiter};

pub fn ours(per_second: u64, burst: u64) -> Limiter {
    Limiter::new(Limit::per_second(per_second).burst(burst)).unwrap()
}

pub fn nonzero(count: u64) -> NonZeroU32 {
    u32::try_from(count).unwrap().try_into().unwrap()
}

pub fn quota(per_second: u64, burst: u64) -> Quota {
    Quota::per_second(nonzero(per_second)).allow_burst(nonzero(burst))
}

pub fn governor(per_second: u64, burst: u64) -> DefaultDirectRateLimiter {
    RateLimiter::direct(quota(per_second, burst))
}

/// How a thread waits for governor, which has no blocking call.
pub fn governor_wait(limiter: &DefaultDirectRateLimiter) {
    while let Err(later) = limiter.check() {
        thread::sleep(later.wait_time_from(limiter.clock().now()));
    }
}

pub fn ratelimit(per_second: u64, burst: u64) -> ratelimit::Ratelimiter {
    let builder = ratelimit::Ratelimiter::builder(per_second);
    builder.max_tokens(burst).initial_available(burst).build().unwrap()
}

pub fn ratelimit_wait(limiter: &ratelimit::Ratelimiter) {
    while let Err(ratelimit::TryWaitError::Insufficient(wait)) = limiter.try_wait() {
        thread::sleep(wait);
    }
}

/// The obvious version of this crate: one `try_send` for each tick, into a full channel.
pub struct Naive {
    pub tokens: Receiver<()>,
    _running: Sender<()>,
}

impl Naive {
    pub fn new(interval: Duration, burst: u64) -> Self {
        let ((sender, tokens), (_running, stopped)) = (bounded(burst as usize), bounded::<()>(0));
        while sender.try_send(()).is_ok() {}
        let ticker = tick(interval);
        thread::spawn(move || {
            loop {
                select! {
                    recv(ticker) -> _ => { _ = sender.try_send(()) }
                    recv(stopped) -> _ => return,
                }
            }
        });
        Self { tokens, _running }
    }
}

/// The CPU time of all of this process's threads.
pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}

pub fn median<T: PartialOrd + Copy>(values: impl IntoIterator<Item = T>) -> T {
    let mut values: Vec<T> = values.into_iter().collect();
    values.sort_by(|a, b| a.partial_cmp(b).unwrap());
    values[values.len() / 2]
}

/// Runs the sections that the command line names, or all, each under a Markdown table's head.
pub fn run_sections(sections: &[(&str, &str, fn())]) {
    let chosen: Vec<String> =
        std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    for (name, columns, section) in sections {
        if chosen.is_empty() || chosen.iter().any(|chosen| chosen == name) {
            println!("\n{name}\n\n| {columns} |\n|{}", "---|".repeat(columns.split('|').count()));
            section();
        }
    }
}
