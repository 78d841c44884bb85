//! One attempt at a job: a process, its output and its end.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use parking_lot::{Mutex, RwLock};

use crate::fault::{CANNOT_RUN, Fault, NOT_FOUND};
use crate::os::{self, Pipes};
use crate::output::Output;
use crate::text::excerpt;

/// How long a job that has timed out may take to clean up.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq)]
pub enum Ending {
    Exit(i32),
    Signal(i32),
    Timeout,
    /// The line cannot be run, for this reason.
    Invalid(String),
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exit(status) => write!(f, "exit status {status}"),
            Self::Signal(signal) => write!(f, "killed by signal {signal}"),
            Self::Timeout => f.write_str("timed out"),
            Self::Invalid(why) => f.write_str(why),
        }
    }
}

pub struct Attempt {
    pub ending: Ending,
    pub output: Output,
    pub took: Duration,
}

impl Attempt {
    pub fn invalid(why: String) -> Self {
        Self { ending: Ending::Invalid(why), output: Output::new(), took: Duration::ZERO }
    }

    pub fn take_output(&mut self) -> Output {
        std::mem::replace(&mut self.output, Output::new())
    }
}

/// The jobs that are running.
#[derive(Default)]
pub struct Processes {
    leaders: Mutex<HashSet<u32>>,
    /// Read-locked from a job's start until it is listed, so that `kill_all` misses none.
    killed: RwLock<bool>,
}

impl Processes {
    /// Runs a command to its end. An error concerns the whole run, not this job alone.
    pub fn run(&self, words: &[Vec<u8>], timeout: Option<Duration>) -> Result<Attempt, Fault> {
        let start = Instant::now();
        let mut child = match self.spawn(words) {
            Ok(child) => child,
            Err(error) if error.kind() == ErrorKind::ArgumentListTooLong => {
                return Ok(Attempt::invalid("it makes the command too long to run".into()));
            }
            Err(error) => {
                let status =
                    if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
                return Err(Fault::new(
                    status,
                    format!("cannot run {}: {error}", excerpt(&words[0])),
                ));
            }
        };
        let (mut pipes, mut output) = (Pipes::of(&mut child), Output::new());
        let deadline = timeout.and_then(|timeout| start.checked_add(timeout));
        let status = finish(&mut child, &mut pipes, &mut output, deadline);
        if !matches!(status, Ok(Some(_))) {
            os::terminate_group(child.id());
            let _ = finish(&mut child, &mut pipes, &mut output, Some(Instant::now() + GRACE));
            os::kill_group(child.id());
            let _ = child.kill().and_then(|()| child.wait());
        }
        self.leaders.lock().remove(&child.id());
        let ending = match status.map_err(Output::fault)? {
            Some(status) => {
                status.code().map_or(Ending::Signal(os::signal_of(status)), Ending::Exit)
            }
            None => Ending::Timeout,
        };
        Ok(Attempt { ending, output, took: start.elapsed() })
    }

    fn spawn(&self, words: &[Vec<u8>]) -> io::Result<Child> {
        let mut command = Command::new(os::argument(&words[0]));
        command.args(words[1..].iter().map(|word| os::argument(word)));
        // Pipes, not files: a job that opens /dev/stderr would truncate a file.
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let killed = self.killed.read();
        if *killed {
            return Err(ErrorKind::Interrupted.into());
        }
        let child = os::spawn_group(&mut command)?;
        self.leaders.lock().insert(child.id());
        Ok(child)
    }

    /// Ends every job with its children, and lets no other start.
    pub fn kill_all(&self) {
        *self.killed.write() = true;
        self.leaders.lock().iter().copied().for_each(os::kill_group);
    }
}

/// Waits until the job has closed its output and exited, or else until `deadline`.
fn finish(
    child: &mut Child,
    pipes: &mut Pipes,
    output: &mut Output,
    deadline: Option<Instant>,
) -> io::Result<Option<ExitStatus>> {
    if !pipes.drain(&mut output.streams, deadline)? {
        return Ok(None);
    }
    let Some(deadline) = deadline else { return child.wait().map(Some) };
    // No wait has a timeout, but the exit nearly always follows the closing at once.
    let mut nap = Duration::from_micros(20);
    loop {
        let status = child.try_wait()?;
        if status.is_some() || Instant::now() >= deadline {
            return Ok(status);
        }
        thread::sleep(nap);
        nap = (nap * 2).min(Duration::from_millis(20));
    }
}
