//! What becomes of each job's outcome, and the last words of a run.

use tickgate::{Done, Failed, Failure, Outcome, StopReason, Summary};

use crate::args::RunArgs;
use crate::console::say;
use crate::failed::FailedList;
use crate::fault::{Fault, JOB_EXITED_255, JOB_FAILED, JOB_KILLED, OTHER, PIPE_CLOSED};
use crate::feed::{Feed, Job};
use crate::job::{Attempt, Ending};
use crate::joblog::JobLog;
use crate::output::{InOrder, Output};
use crate::run::Run;

pub struct Results<'a> {
    run: &'a Run,
    log: Option<JobLog>,
    failed: Option<FailedList>,
    in_order: Option<InOrder>,
    /// The exit status that the worst job calls for.
    status: u8,
}

impl<'a> Results<'a> {
    pub fn new(
        run: &'a Run,
        log: Option<JobLog>,
        failed: Option<FailedList>,
        in_order: Option<InOrder>,
    ) -> Self {
        Self { run, log, failed, in_order, status: 0 }
    }

    pub fn add(&mut self, outcome: Outcome<Job, Attempt, Option<Attempt>>) {
        let (index, job, mut last, attempts) = match outcome {
            Outcome::Done(Done { index, item, value, attempts, .. }) => {
                (index, item, Some(value), attempts)
            }
            Outcome::Failed(Failed { index, item, error, attempts, .. }) => match error {
                Failure::Error(last) => (index, item, last, attempts),
                Failure::Panic(why) => (index, item, Some(Attempt::invalid(why)), attempts),
                Failure::TooCostly(why) => {
                    (index, item, Some(Attempt::invalid(why.to_string())), 0)
                }
            },
            Outcome::NotRun { index, item } => (index, item, None, 0),
        };
        let succeeded = last.as_ref().is_some_and(|last| last.ending == Ending::Exit(0));
        if let Some(last) = last.as_mut().filter(|_| !succeeded) {
            self.note_failure(&job, last);
        }
        // The output goes first: a kill between the two then repeats a job, and loses nothing.
        let output = last.as_mut().map_or_else(Output::new, Attempt::take_output);
        let printed = match &mut self.in_order {
            Some(in_order) => in_order.print(index, output, &self.run.console),
            None => output.print(&self.run.console),
        };
        // A reader that has gone wanted no more, but a result lost to a full disk is still owed.
        let lost = printed.as_ref().is_err_and(|fault| fault.status != PIPE_CLOSED);
        self.run.check(printed);
        if lost || !succeeded {
            self.list_as_failed(&job);
        }
        if let Some((log, last)) = self.log.as_mut().zip(last).filter(|_| !lost) {
            self.run.check(log.add(&job.record, &last, attempts));
        }
    }

    fn list_as_failed(&mut self, job: &Job) {
        if let Some(failed) = &mut self.failed {
            self.run.check(failed.add(&job.record));
        }
    }

    fn note_failure(&mut self, job: &Job, last: &mut Attempt) {
        let status = match last.ending {
            Ending::Exit(255) => JOB_EXITED_255,
            Ending::Signal(_) => JOB_KILLED,
            _ => JOB_FAILED,
        };
        self.status = self.status.max(status);
        let noted = last.output.remark(&format!("{}: {}", job.record.label(), last.ending));
        self.run.check(noted.map_err(Output::fault));
        if status == JOB_EXITED_255 {
            self.run.check::<()>(Err(Fault::new(status, "exit status 255 stops the run")));
        }
    }

    /// Closes the files, prints the summary if there is cause, and gives the exit status.
    pub fn conclude(
        mut self,
        args: &RunArgs,
        mut summary: Summary,
        feed: &Feed,
    ) -> Result<(), Fault> {
        let (run, reading) = (self.run, &feed.reading);
        let pipe_closed = run.fault.get().is_some_and(|fault| fault.status == PIPE_CLOSED);
        if self.failed.is_some() || !pipe_closed {
            for job in feed.rest() {
                summary.not_run += 1;
                self.list_as_failed(&job);
            }
        }
        let read_all = reading.ending().is_some_and(|end| run.check(end.clone()).is_some());
        let list = self.failed.and_then(|failed| run.check(failed.close(read_all)));
        run.check(self.log.map_or(Ok(()), JobLog::close));

        if pipe_closed {
            return Err(Fault::silent(PIPE_CLOSED));
        }
        let fault = run.fault.get();
        if reading.skipped() > 0 && !args.quiet {
            say(format!("skipped {} that the job log shows as done", reading.skipped()));
        }
        let complete = read_all && summary.not_run == 0;
        if complete && summary.failed == 0 && fault.is_none() {
            return Ok(());
        }
        // The stops that we request have messages of their own.
        summary.stopped.take_if(|reason| *reason == StopReason::Requested);
        fault.iter().for_each(|fault| say(&fault.message));
        say(&summary);
        if !read_all {
            say("the input was not read to its end");
        }
        if let Some(list) = &list {
            let reach =
                if read_all { "".into() } else { format!(" up to line {}", reading.last_line()) };
            say(format!("the lines{reach} that did not succeed are in {list:?}"));
        }
        if args.joblog.is_some() {
            let flag = if args.resume { "again" } else { "with --resume" };
            say(format!("to resume, run the same command {flag}"));
        } else if !complete && list.is_none() {
            say("a run can be resumed if it is started with --joblog FILE --resume");
        }
        let status = if self.status == 0 { OTHER } else { self.status };
        Err(Fault::silent(fault.map_or(status, |fault| fault.status)))
    }
}
