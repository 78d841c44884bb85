//! Real processes that share a limit, and the grants a second that one gets through a store.

mod support;

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use tempfile::TempDir;
use tickgate::Limiter;
use tickgate::store::{FileStore, RedisStore, Shared};

use support::common::servers::Redis;
use support::common::{limit, ms, secs};

const RATE: f64 = 200.0;
const SPAN: Duration = Duration::from_secs(10);

fn join(text: &str, store: &str, name: &str) -> Limiter {
    let shared = match RedisStore::new(store) {
        Ok(store) => Shared::new(store, name),
        Err(_) => Shared::new(FileStore::new(store), name),
    };
    Limiter::shared(limit(text), shared).unwrap()
}

fn wall() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

/// A child process: logs the time of each grant until it is killed, or for 15 s.
fn child(store: &str, name: &str, log: &str) {
    let (limiter, mut log, began) =
        (join("200/s", store, name), File::create(log).unwrap(), Instant::now());
    while began.elapsed() < SPAN + secs(5) {
        limiter.acquire().unwrap();
        log.write_all(format!("{}\n", wall()).as_bytes()).unwrap();
    }
}

fn share(label: &str, store: &str, processes: usize, kill_one: bool) {
    let (logs, name) = (TempDir::new().unwrap(), format!("{processes}-{kill_one}"));
    let spawn = |number: usize| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args(["--child", store, &name])
            .arg(logs.path().join(number.to_string()))
            .spawn()
            .unwrap()
    };
    let mut children: Vec<_> = (0..processes).map(spawn).collect();
    thread::sleep(ms(500));
    let start = wall();
    thread::sleep(SPAN / 2);
    if kill_one {
        children[0].kill().unwrap();
    }
    thread::sleep(SPAN / 2);
    for child in &mut children {
        child.kill().and_then(|()| child.wait()).unwrap();
    }

    let grants_of = |number: usize| -> Vec<f64> {
        let log = fs::read_to_string(logs.path().join(number.to_string())).unwrap();
        let times = log.lines().map(|line| line.parse::<f64>().unwrap() - start);
        times.filter(|time| (0.0..SPAN.as_secs_f64()).contains(time)).collect()
    };
    let grants: Vec<_> = (0..processes).map(grants_of).collect();
    let mut all = grants.concat();
    all.sort_by(f64::total_cmp);
    // The most by which any span's grants pass the burst of 1 and the rate, as time at that rate.
    let (mut lowest, mut excess) = (f64::MAX, 0.0_f64);
    for (count, time) in all.iter().enumerate() {
        let lead = count as f64 / RATE - time;
        lowest = lowest.min(lead);
        excess = excess.max(lead - lowest);
    }
    let even = all.len() as f64 / processes as f64;
    let least = grants[usize::from(kill_one)..].iter().map(Vec::len).min().unwrap() as f64;
    println!(
        "| {label} | {processes}{} | {:.1}% | {:.0}% | {:.1} ms |",
        if kill_one { ", one killed" } else { "" },
        100.0 * all.len() as f64 / RATE / SPAN.as_secs_f64(),
        100.0 * least / even,
        1000.0 * excess,
    );
}

fn sharing() {
    let (folder, redis) = (TempDir::new().unwrap(), Redis::start());
    for (label, store) in [("file", folder.path().to_str().unwrap()), ("Redis", &redis.url)] {
        for (processes, kill_one) in [(4, false), (4, true), (32, false)] {
            share(label, store, processes, kill_one);
        }
    }
}

fn grants_a_second(name: &str, mut grant: impl FnMut() -> bool) {
    let (began, mut count) = (Instant::now(), 0);
    while began.elapsed() < secs(2) {
        assert!((0..100).all(|_| grant()));
        count += 100;
    }
    println!("| {name} | {:.0} |", f64::from(count) / began.elapsed().as_secs_f64());
}

fn throughput() {
    let (folder, redis) = (TempDir::new().unwrap(), Redis::start());
    for (label, store) in [("file", folder.path().to_str().unwrap()), ("Redis", &redis.url)] {
        for (number, text) in
            ["1000000000/s", "100000/s", "1/s burst 1000000000"].iter().enumerate()
        {
            let limiter = join(text, store, &number.to_string());
            grants_a_second(&format!("{label}, `{text}`, `acquire`"), || limiter.acquire().is_ok());
        }
        let limiter = join("1000000000/s", store, "raw");
        grants_a_second(&format!("{label}, `1000000000/s`, `tokens()`"), || {
            limiter.tokens().recv().is_ok()
        });
    }
    // The least that a limiter with its sums in Lua can do for one grant.
    let script = redis::Script::new(
        "local time = redis.call('TIME')
         local now = time[1] * 1000000 + time[2]
         local due = math.max(tonumber(redis.call('GET', KEYS[1]) or 0), now) + 1
         if due - now > 1000000 then return 0 end
         redis.call('SET', KEYS[1], string.format('%.0f', due), 'EX', 2)
         return 1",
    );
    let mut connection = redis::Client::open(&*redis.url).unwrap().get_connection().unwrap();
    grants_a_second("one script call for each grant", || {
        script.key("peer").invoke(&mut connection).unwrap()
    });
}

fn main() {
    if let [_, flag, store, name, log] = &std::env::args().collect::<Vec<_>>()[..]
        && flag == "--child"
    {
        return child(store, name, log);
    }
    support::run_sections(&[
        ("sharing", "Store | Processes | Delivered | Least share of even | Worst excess", sharing),
        ("throughput", "Case | Grants a second", throughput),
    ]);
}
