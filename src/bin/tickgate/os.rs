//! Process groups, signals and pipes on Unix, and plain stand-ins for other systems.

#[cfg(not(unix))]
pub use other::*;
#[cfg(unix)]
pub use unix::*;

#[cfg(unix)]
mod unix {
    use std::ffi::OsStr;
    use std::fs::File;
    use std::io::{self, Read, Write};
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::process::{CommandExt, ExitStatusExt};
    use std::process::{Child, Command, ExitStatus};
    use std::thread;
    use std::time::{Duration, Instant};

    use rustix::event::{PollFd, PollFlags, poll};
    use rustix::io::Errno;
    use rustix::process::{
        Pid, Resource, Rlimit, Signal, getrlimit, kill_process_group, setrlimit,
    };
    use signal_hook::consts::{SIGINT, SIGTERM};
    use signal_hook::iterator::Signals;

    /// `timeout` signals its child and then its whole group, which is one request and not two.
    const ECHO: Duration = Duration::from_millis(20);

    pub fn argument(bytes: &[u8]) -> &OsStr {
        OsStr::from_bytes(bytes)
    }

    /// Raises the limit on open files towards `wanted`, and returns what it is then.
    pub fn allow_open_files(wanted: u64) -> u64 {
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let (current, raised) =
            (current.unwrap_or(u64::MAX), wanted.min(maximum.unwrap_or(wanted)));
        let raise = || setrlimit(Resource::Nofile, Rlimit { current: Some(raised), maximum });
        if current < raised && raise().is_ok() { raised } else { current }
    }

    /// In a group of its own, a job is spared the terminal's Ctrl-C and can be ended whole.
    pub fn spawn_group(command: &mut Command) -> io::Result<Child> {
        command.process_group(0).spawn()
    }

    fn signal_group(leader: u32, signal: Signal) {
        if let Some(group) = leader.try_into().ok().and_then(Pid::from_raw) {
            let _ = kill_process_group(group, signal);
        }
    }

    pub fn terminate_group(leader: u32) {
        signal_group(leader, Signal::TERM);
    }

    pub fn kill_group(leader: u32) {
        signal_group(leader, Signal::KILL);
    }

    pub fn signal_of(status: ExitStatus) -> i32 {
        status.signal().unwrap_or(0)
    }

    /// A child's standard output and standard error, each until it closes.
    pub struct Pipes([Option<File>; 2]);

    impl Pipes {
        pub fn of(child: &mut Child) -> Self {
            let pipes =
                [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(Into::into)];
            Self(pipes.map(|pipe| pipe.map(File::from)))
        }

        /// Copies until both have closed, or until `deadline`. Returns whether they closed.
        pub fn drain(
            &mut self,
            sinks: &mut [impl Write; 2],
            deadline: Option<Instant>,
        ) -> io::Result<bool> {
            let mut buffer = [0; 16 * 1024];
            while self.0.iter().any(Option::is_some) {
                let left = deadline.map(|at| at.saturating_duration_since(Instant::now()));
                if left == Some(Duration::ZERO) {
                    return Ok(false);
                }
                let mut open: Vec<_> =
                    self.0.iter().flatten().map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
                match poll(&mut open, left.and_then(|left| left.try_into().ok()).as_ref()) {
                    Err(Errno::INTR) => continue,
                    result => result?,
                };
                let ready: Vec<_> = open.iter().map(|pipe| !pipe.revents().is_empty()).collect();
                let open = self.0.iter_mut().zip(&mut *sinks).filter(|(pipe, _)| pipe.is_some());
                for ((slot, sink), ready) in open.zip(ready) {
                    let Some(pipe) = slot.as_mut().filter(|_| ready) else { continue };
                    match pipe.read(&mut buffer)? {
                        0 => *slot = None,
                        count => sink.write_all(&buffer[..count])?,
                    }
                }
            }
            Ok(true)
        }
    }

    /// On a thread of its own, calls `first` at a SIGINT or SIGTERM, `then` once it listens again,
    /// and `second` at the next.
    pub fn on_interrupts(
        first: impl FnOnce(i32) + Send + 'static,
        then: impl FnOnce() + Send + 'static,
        second: impl FnOnce(i32) + Send + 'static,
    ) -> io::Result<()> {
        let mut signals = Signals::new([SIGINT, SIGTERM])?;
        let listen = move || {
            let Some(signal) = signals.forever().next() else { return };
            first(signal);
            thread::sleep(ECHO);
            signals.pending().for_each(drop);
            // The notice may block on a full pipe, and the second signal must still be heard.
            let _ = thread::Builder::new().spawn(then);
            let Some(signal) = signals.forever().next() else { return };
            second(signal);
        };
        thread::Builder::new().spawn(listen).map(drop)
    }

    /// Ends this process by the signal itself, so that a calling script stops too.
    pub fn die_of(signal: i32) {
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
}

/// Jobs share the console, so Ctrl-C ends them with this process. A timeout ends only the job's
/// own process, and its output is lost.
#[cfg(not(unix))]
mod other {
    use std::ffi::OsString;
    use std::io::{self, Read, Seek, Write};
    use std::process::{Child, Command, ExitStatus};
    use std::thread::{self, JoinHandle};
    use std::time::{Duration, Instant};

    use tempfile::SpooledTempFile;

    pub fn argument(bytes: &[u8]) -> OsString {
        String::from_utf8_lossy(bytes).into_owned().into()
    }

    pub fn allow_open_files(wanted: u64) -> u64 {
        wanted
    }

    pub fn spawn_group(command: &mut Command) -> io::Result<Child> {
        command.spawn()
    }

    pub fn terminate_group(_leader: u32) {}

    pub fn kill_group(_leader: u32) {}

    pub fn signal_of(_status: ExitStatus) -> i32 {
        0
    }

    type Reader = JoinHandle<io::Result<SpooledTempFile>>;

    pub struct Pipes([Option<Reader>; 2]);

    fn reader(mut pipe: impl Read + Send + 'static) -> Reader {
        thread::spawn(move || {
            let mut spool = crate::output::spool();
            io::copy(&mut pipe, &mut spool)?;
            spool.rewind().map(|()| spool)
        })
    }

    impl Pipes {
        pub fn of(child: &mut Child) -> Self {
            Self([child.stdout.take().map(reader), child.stderr.take().map(reader)])
        }

        pub fn drain(
            &mut self,
            sinks: &mut [impl Write; 2],
            deadline: Option<Instant>,
        ) -> io::Result<bool> {
            while deadline.is_some() && !self.0.iter().flatten().all(Reader::is_finished) {
                if Some(Instant::now()) >= deadline {
                    return Ok(false);
                }
                thread::sleep(Duration::from_millis(5));
            }
            for (reader, sink) in self.0.iter_mut().zip(sinks) {
                if let Some(Ok(spool)) = reader.take().map(Reader::join) {
                    io::copy(&mut spool?, sink)?;
                }
            }
            Ok(true)
        }
    }

    pub fn on_interrupts(
        _first: impl FnOnce(i32),
        _then: impl FnOnce(),
        _second: impl FnOnce(i32),
    ) -> io::Result<()> {
        Ok(())
    }

    pub fn die_of(_signal: i32) {}
}
