//! The reader and writer adapters: how near they land to a rate, and what they cost.

mod support;

use std::hint::black_box;
use std::io::{self, Read, Seek, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use tickgate::{Limit, Limiter, ThrottleExt, ThrottledReader, ThrottledWriter};

use support::median;

type Source = Box<dyn Read>;

/// Hides a stream's type, so that `io::copy` takes the same path with an adapter and without.
struct Opaque<T>(T);

impl<T: Read> Read for Opaque<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl<T: Write> Write for Opaque<T> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.0.write(black_box(buffer))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn copy(from: impl Read, to: impl Write, size: u64) -> Duration {
    let began = Instant::now();
    assert_eq!(io::copy(&mut Opaque(from), &mut Opaque(to)).unwrap(), size);
    began.elapsed()
}

fn plain(per_second: u64) -> Limiter {
    Limiter::new(Limit::per_second(per_second)).unwrap()
}

fn accuracy() {
    for rate in [100_000, 10_000_000, 1_000_000_000] {
        let (size, source) = (3 * rate, || io::repeat(7).take(3 * rate));
        let read = copy(ThrottledReader::new(source(), plain(rate)), io::sink(), size);
        let written = copy(source(), ThrottledWriter::new(io::sink(), plain(rate)), size);
        let mut pv = Command::new("pv");
        pv.args(["-qS", "-s", &size.to_string(), "-L", &rate.to_string(), "/dev/zero"]);
        let began = Instant::now();
        assert!(pv.stdout(Stdio::null()).status().unwrap().success());
        let [read, written, pv] =
            [read, written, began.elapsed()].map(|time| 300.0 / time.as_secs_f64());
        println!("| {rate} bytes/s | {read:.1}% | {written:.1}% | {pv:.1}% |");
    }
    let began = Instant::now();
    assert_eq!((0..100_000).throttle(&plain(33_333)).flatten().count(), 100_000);
    println!("| an iterator at 33333/s | {:.1}% | | |", 300.0 / began.elapsed().as_secs_f64());
}

fn overhead() {
    const SIZE: u64 = 256 << 20;
    let (limiter, data) = (plain(1_000_000_000_000), vec![7; SIZE as usize]);
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&data).unwrap();
    let rewound = || (&file).rewind().map(|()| &file).unwrap();
    let sources: [(_, &dyn Fn() -> Source); 2] = [
        ("a cached file", &|| Box::new(rewound().try_clone().unwrap())),
        ("memory", &|| Box::new(io::Cursor::new(vec![7; SIZE as usize]))),
    ];
    for (name, source) in sources {
        let rounds = [(); 15].map(|()| {
            let bare = copy(source(), io::sink(), SIZE).as_secs_f64();
            let read = copy(ThrottledReader::new(source(), limiter.clone()), io::sink(), SIZE);
            let written = copy(source(), ThrottledWriter::new(io::sink(), limiter.clone()), SIZE);
            (SIZE as f64 / bare / 1e9, read.as_secs_f64() / bare, written.as_secs_f64() / bare)
        });
        let (speed, extra) =
            (median(rounds.map(|round| round.0)), |ratio: f64| 100.0 * (ratio - 1.0));
        let (read, written) =
            (median(rounds.map(|round| round.1)), median(rounds.map(|round| round.2)));
        println!("| {name} | {speed:.1} GB/s | {:+.1}% | {:+.1}% |", extra(read), extra(written));
    }
}

fn main() {
    support::run_sections(&[
        ("accuracy", "Plain limit | Reader | Writer | `pv -L`", accuracy),
        ("overhead", "Source | Bare copy | Reader | Writer", overhead),
    ]);
}
