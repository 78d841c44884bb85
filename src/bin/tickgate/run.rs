//! A run of jobs: the checks before it, the runner's settings and the verdict on each attempt.

use std::hash::Hash;
use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use crossbeam_channel::bounded;
use tickgate::{JobError, Limit, OnError, Runner, StopHandle};

use crate::args::RunArgs;
use crate::console::{self, Console};
use crate::failed::FailedList;
use crate::fault::{Fault, JOB_FAILED, TRY_LATER};
use crate::feed::{Job, Jobs};
use crate::files::{Files, is_regular};
use crate::job::{Attempt, Ending, Processes};
use crate::joblog::JobLog;
use crate::output::{InOrder, Output};
use crate::programs::{self, Refusal};
use crate::results::Results;
use crate::template::{self, Template};
use crate::text::shell_word;
use crate::{limits, os};

/// With `-k`, how far the run may get ahead of the oldest job that has not ended.
const MAX_HELD: usize = 100_000;
/// How long the results of killed jobs may take to be written, should the output be blocked.
const LAST_WORDS: Duration = Duration::from_secs(5);

/// What the workers and the signal thread share.
pub struct Run {
    pub console: Console,
    pub stop: StopHandle,
    /// The first error that stopped the run.
    pub fault: OnceLock<Fault>,
    pub signal: OnceLock<i32>,
    processes: Processes,
}

pub fn run(args: &RunArgs) -> Result<(), Fault> {
    // What can be checked without the input is checked before waiting for it.
    Template::new(args, None)?;
    check_curl(args)?;
    check_open_files(args.jobs.into())?;
    let limit = limits::limit(args)?;
    if args.per_host {
        if args.sharing.share.is_some() {
            return Err(Fault::usage(
                "--share cannot go with --per-host: a store has no keyed limits",
            ));
        }
        let host = |job: &Job| job.command.as_ref().ok().map(|command| command.host.clone());
        let runner = Runner::new(Limit::unlimited()).by_key(limit, host);
        run_with(runner.workers_per_key(args.jobs.into()), args)
    } else {
        run_with(Runner::with_limiter(&limits::limiter(args, limit)?), args)
    }
}

fn run_with<K>(runner: Runner<'static, Job, K>, args: &RunArgs) -> Result<(), Fault>
where
    K: Clone + Eq + Hash + Send,
{
    let mut runner = runner
        .workers(args.jobs.into())
        .retries(args.retries)
        .on_error(args.halt.map_or(OnError::Continue, OnError::StopAfter))
        .cost(|job| job.command.is_ok().into());
    let mut files = Files::new();
    let input = files.input(args.arg_file.as_deref())?;
    let piped = !is_regular(&input);
    let (log, successes) = JobLog::open(args, &mut files)?;
    if args.dry_run {
        return dry_run(Jobs::new(args, input, successes, false)?);
    }
    let run = Arc::new(Run {
        console: Console::new(args.quiet),
        stop: runner.stop_handle(),
        fault: OnceLock::new(),
        signal: OnceLock::new(),
        processes: Processes::default(),
    });
    let jobs = Jobs::new(args, input, successes, run.console.has_bar())?;
    let create = |path| FailedList::create(path, &mut files, args.terminator(), piped);
    let mut failed = args.failed.as_deref().map(create).transpose()?;
    if let Some((failed, header)) = failed.as_mut().zip(jobs.header.as_ref()) {
        failed.add(header)?;
    }
    run.watch_signals()?;

    let (places, taken) = args.keep_order.then(|| bounded(MAX_HELD)).unzip();
    // Reading far ahead finds the end of most pipes, and so the time left.
    let ahead = if piped && run.console.has_bar() { 10_000 } else { 64 };
    let feed = jobs.start(ahead, places, run.stop.clone())?;
    if run.console.has_bar() {
        let (run, reading) = (run.clone(), feed.reading.clone());
        runner = runner.progress(move |progress| run.console.show(progress, reading.to_run()));
    }
    let mut results = Results::new(&run, log, failed, taken.map(InOrder::new));
    let summary =
        runner.stream_from(&feed.jobs, |job| run.attempt(args, job), |end| results.add(end));
    run.console.close();
    let ending = results.conclude(args, summary.map_err(Fault::other)?, &feed);
    run.signal.get().map_or(ending, |signal| Err(Fault::interrupted(*signal)))
}

fn check_curl(args: &RunArgs) -> Result<(), Fault> {
    let needs_status = args.joblog.is_some() || args.failed.is_some() || args.retries > 0;
    if needs_status && programs::is_curl_without_fail(&template::words(args)) {
        return Err(Fault::usage(
            "curl exits 0 on HTTP errors, so --joblog, --retries and --failed would take them for \
             successes; give curl -f (--fail) or --fail-with-body",
        ));
    }
    Ok(())
}

/// A job holds two pipes and up to two temporary files, and a few more while it starts.
fn check_open_files(jobs: u64) -> Result<(), Fault> {
    const OUR_OWN: u64 = 24;
    let allowed = os::allow_open_files(8 * jobs + OUR_OWN);
    let most = allowed.saturating_sub(OUR_OWN) / 4;
    if jobs <= most {
        return Ok(());
    }
    Err(Fault::usage(format!(
        "-j {jobs} needs more than the {allowed} open files that ulimit -n allows; the most is {most}"
    )))
}

fn dry_run(mut jobs: Jobs) -> Result<(), Fault> {
    let mut ending = Ok(());
    while let Some(job) = jobs.next().map_err(Fault::input)? {
        match job.command {
            Ok(command) => {
                let words: Vec<_> = command.words.iter().map(|word| shell_word(word)).collect();
                writeln!(io::stdout(), "{}", words.join(" ")).map_err(Fault::output)?;
            }
            Err(why) => {
                console::say(format!("{}: {why}", job.record.label()));
                ending = Err(Fault::silent(JOB_FAILED));
            }
        }
    }
    ending
}

impl Run {
    /// Stops the run if `result` is an error.
    pub fn check<T>(&self, result: Result<T, Fault>) -> Option<T> {
        let stop = |fault| {
            let _ = self.fault.set(fault);
            self.stop.stop();
        };
        result.map_err(stop).ok()
    }

    fn watch_signals(self: &Arc<Self>) -> Result<(), Fault> {
        let [first, then, second] = [(); 3].map(|()| self.clone());
        os::on_interrupts(
            move |signal| {
                let _ = first.signal.set(signal);
                first.stop.stop();
            },
            move || then.console.say("letting running jobs finish; interrupt again to end them"),
            move |signal| {
                second.processes.kill_all();
                thread::sleep(LAST_WORDS);
                os::die_of(signal);
            },
        )
        .map_err(|error| Fault::other(format!("cannot watch for signals: {error}")))
    }

    /// The error is `None` if the fault was ours or the command's, and has stopped the run.
    fn attempt(&self, args: &RunArgs, job: &Job) -> Result<Attempt, JobError<Option<Attempt>>> {
        let words = match &job.command {
            Ok(command) => &command.words,
            Err(why) => return Err(JobError::Fatal(Some(Attempt::invalid(why.clone())))),
        };
        let attempt = self.check(self.processes.run(words, args.timeout));
        let mut attempt = attempt.ok_or(JobError::Fatal(None))?;
        match attempt.ending {
            Ending::Exit(0) => return Ok(attempt),
            Ending::Invalid(_) => return Err(JobError::Fatal(Some(attempt))),
            _ => {}
        }
        let asks_again = attempt.ending == Ending::Exit(TRY_LATER.into());
        let refusal = attempt.output.read_stderr(|stderr| programs::refusal(stderr));
        let refusal = self.check(refusal.map_err(Output::fault)).flatten();
        if let Some(Refusal(pause)) = refusal.or(asks_again.then_some(Refusal(None))) {
            if !(asks_again || args.retries > 0 || programs::only_fetches(&words[0])) {
                let note = "throttled; to have such a job run again, exit 75 or add --retries";
                self.check(attempt.output.remark(note).map_err(Output::fault));
                return Err(JobError::ThrottledFatal(pause, Some(attempt)));
            }
            self.set_aside(job, &mut attempt, "throttled; slowing down");
            return Err(JobError::Throttled(pause));
        }
        let failures = job.failures.fetch_add(1, Relaxed);
        if failures == args.retries || self.stop.reason().is_some() {
            return Err(JobError::Fatal(Some(attempt)));
        }
        let note =
            format!("{}; retry {} of {} follows", attempt.ending, failures + 1, args.retries);
        self.set_aside(job, &mut attempt, &note);
        Err(JobError::Transient(Some(attempt)))
    }

    /// Of an attempt that is to be repeated, only standard error is shown: its standard output
    /// would mix half a result with the whole one.
    fn set_aside(&self, job: &Job, attempt: &mut Attempt, note: &str) {
        let mut output = attempt.take_output();
        output.drop_stdout();
        let noted = output.remark(&format!("{}: {note}", job.record.label()));
        self.check(noted.map_err(Output::fault).and_then(|()| output.print(&self.console)));
    }
}
