//! The jobs of a run, read on a thread of their own so that a stop need not wait for input.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, select};
use tickgate::StopHandle;

use crate::args::RunArgs;
use crate::fault::Fault;
use crate::files::is_regular;
use crate::joblog::Successes;
use crate::records::{MAX_RECORD, Record, Records};
use crate::template::{Invocation, Template};

pub struct Job {
    pub record: Record,
    /// Or the reason why the line cannot be run.
    pub command: Result<Invocation, String>,
    /// Attempts that used up a retry.
    pub failures: AtomicU32,
}

/// How far the reading has got.
#[derive(Default)]
pub struct Reading {
    /// The jobs in the input, once that is known.
    total: OnceLock<u64>,
    skipped: AtomicU64,
    last_line: AtomicU64,
    ending: OnceLock<Result<(), Fault>>,
    in_pipe_read: AtomicBool,
    closed: AtomicBool,
}

impl Reading {
    /// Jobs that the log shows as done.
    pub fn skipped(&self) -> u64 {
        self.skipped.load(SeqCst)
    }

    pub fn to_run(&self) -> Option<u64> {
        Some(self.total.get()?.saturating_sub(self.skipped()))
    }

    /// The line at which the last record starts.
    pub fn last_line(&self) -> u64 {
        self.last_line.load(SeqCst)
    }

    /// Nothing until the input has ended or failed.
    pub fn ending(&self) -> Option<&Result<(), Fault>> {
        self.ending.get()
    }
}

/// An input that may block, or never end.
struct Pipe(File, Arc<Reading>);

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(file, reading) = self;
        // An error and not an end, which would pass off half a line as a whole one.
        if reading.closed.load(SeqCst) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        reading.in_pipe_read.store(true, SeqCst);
        let count = file.read(buffer);
        reading.in_pipe_read.store(false, SeqCst);
        count
    }
}

pub struct Jobs {
    pub header: Option<Record>,
    pub reading: Arc<Reading>,
    records: Records<'static>,
    template: Template,
    successes: Successes,
    number: u64,
}

impl Jobs {
    /// Reads the header, if there is one. With `count`, first counts the jobs of a regular file.
    pub fn new(
        args: &RunArgs,
        input: File,
        successes: Successes,
        count: bool,
    ) -> Result<Self, Fault> {
        let reading = Arc::<Reading>::default();
        let records = if is_regular(&input) {
            if count {
                let _ = reading.total.set(count_jobs(args, &input).map_err(Fault::input)?);
            }
            Records::new(input, args)
        } else {
            Records::new(Pipe(input, reading.clone()), args)
        };
        let mut records = records.map_err(Fault::input)?;
        let header = if args.header { records.next().map_err(Fault::input)? } else { None };
        if header.as_ref().is_some_and(Record::is_too_long) {
            return Err(Fault::usage(format!("the header is over {MAX_RECORD} bytes")));
        }
        let template = Template::new(args, header.as_ref())?;
        Ok(Self { header, reading, records, template, successes, number: 0 })
    }

    pub fn next(&mut self) -> io::Result<Option<Job>> {
        while let Some(record) = self.records.next()? {
            self.number += 1;
            self.reading.last_line.store(record.line, SeqCst);
            if self.successes.take(&record) {
                self.reading.skipped.fetch_add(1, SeqCst);
                continue;
            }
            let command = self.template.fill(&record, self.number);
            return Ok(Some(Job { record, command, failures: AtomicU32::new(0) }));
        }
        let _ = self.reading.total.set(self.number);
        Ok(None)
    }

    /// Reads up to `ahead` jobs in advance. Until a stop, each first takes one of the `places`.
    pub fn start(
        mut self,
        ahead: usize,
        places: Option<Sender<()>>,
        stop: StopHandle,
    ) -> Result<Feed, Fault> {
        let (sender, jobs) = bounded(ahead);
        let reading = self.reading.clone();
        let read = move || {
            let ending = loop {
                let job = match self.next() {
                    Ok(Some(job)) => job,
                    Ok(None) => break Ok(()),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => return,
                    Err(error) => break Err(Fault::input(error)),
                };
                if let Some(places) = &places {
                    select! {
                        send(places, ()) -> _ => {}
                        recv(stop.signal()) -> _ => {}
                    }
                }
                if sender.send(job).is_err() {
                    return;
                }
            };
            let _ = self.reading.ending.set(ending);
        };
        thread::Builder::new().spawn(read).map_err(Fault::input)?;
        Ok(Feed { jobs, reading })
    }
}

fn count_jobs(args: &RunArgs, mut input: &File) -> io::Result<u64> {
    let start = input.stream_position()?;
    let mut records = Records::new(input, args)?;
    // A bad row is reported when the run reaches it.
    let count = std::iter::from_fn(|| records.next().ok()?).skip(args.header.into()).count();
    input.seek(SeekFrom::Start(start)).map(|_| count as u64)
}

pub struct Feed {
    pub jobs: Receiver<Job>,
    pub reading: Arc<Reading>,
}

impl Feed {
    /// After a stop: the rest of a regular file, or what has been taken from a pipe already.
    pub fn rest(&self) -> impl Iterator<Item = Job> {
        self.reading.closed.store(true, SeqCst);
        std::iter::from_fn(|| {
            loop {
                match self.jobs.recv_timeout(Duration::from_millis(10)) {
                    Err(RecvTimeoutError::Timeout) if !self.reading.in_pipe_read.load(SeqCst) => {}
                    job => return job.ok().or_else(|| self.jobs.try_recv().ok()),
                }
            }
        })
    }
}
