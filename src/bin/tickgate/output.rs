//! Jobs' output: kept until the job ends, then printed whole, and in order if asked.

use std::collections::HashMap;
use std::io::{self, Read, Seek, SeekFrom, Write};

use crossbeam_channel::Receiver;
use tempfile::SpooledTempFile;

use crate::console::{self, Console};
use crate::fault::Fault;

/// Beyond this, output waits in a temporary file.
const IN_MEMORY: usize = 128 * 1024;

pub fn spool() -> SpooledTempFile {
    SpooledTempFile::new(IN_MEMORY)
}

pub struct Output {
    /// Standard output and standard error, each positioned at its end.
    pub streams: Box<[SpooledTempFile; 2]>,
}

impl Output {
    pub fn new() -> Self {
        Self { streams: Box::new([spool(), spool()]) }
    }

    pub fn fault(error: io::Error) -> Fault {
        Fault::other(format!("cannot keep a job's output in {:?}: {error}", std::env::temp_dir()))
    }

    pub fn drop_stdout(&mut self) {
        self.streams[0] = spool();
    }

    /// Lends standard error from its start.
    pub fn read_stderr<R>(
        &mut self,
        read: impl FnOnce(&mut SpooledTempFile) -> R,
    ) -> io::Result<R> {
        let stderr = &mut self.streams[1];
        stderr.rewind()?;
        let found = read(stderr);
        stderr.seek(SeekFrom::End(0)).map(|_| found)
    }

    /// Adds a message of ours to standard error, on a line of its own.
    pub fn remark(&mut self, message: &str) -> io::Result<()> {
        let (stderr, mut last) = (&mut self.streams[1], [b'\n']);
        if stderr.stream_position()? > 0 {
            stderr.seek_relative(-1).and_then(|()| stderr.read_exact(&mut last))?;
        }
        let gap = if last == [b'\n'] { "" } else { "\n" };
        write!(stderr, "{gap}{}", console::signed(message))
    }

    pub fn print(mut self, console: &Console) -> Result<(), Fault> {
        let [out, err] = &mut *self.streams;
        if out.stream_position().and_then(|n| Ok(n + err.stream_position()?)).is_ok_and(|n| n == 0)
        {
            return Ok(());
        }
        out.rewind().and(err.rewind()).map_err(Self::fault)?;
        console.print(out, err).map_err(Fault::output)
    }
}

/// Holds back the output of jobs that end before their turn.
pub struct InOrder {
    next: u64,
    /// Where each job's two streams start in `store`, and their sizes.
    held: HashMap<u64, (u64, [u64; 2])>,
    /// One file for all, since a file for each would use up the descriptors.
    store: SpooledTempFile,
    /// Holds a message for each job that is not yet printed, which bounds how many are held.
    places: Receiver<()>,
}

impl InOrder {
    pub fn new(places: Receiver<()>) -> Self {
        Self { next: 0, held: HashMap::new(), store: spool(), places }
    }

    pub fn print(&mut self, index: u64, output: Output, console: &Console) -> Result<(), Fault> {
        if index != self.next {
            return self.hold(index, output).map_err(Output::fault);
        }
        let mut due = Some(output);
        while let Some(output) = due {
            self.next += 1;
            let _ = self.places.try_recv();
            output.print(console)?;
            due = self.release().map_err(Output::fault)?;
        }
        Ok(())
    }

    fn hold(&mut self, index: u64, mut output: Output) -> io::Result<()> {
        let (start, mut sizes) = (self.store.seek(SeekFrom::End(0))?, [0; 2]);
        for (stream, size) in output.streams.iter_mut().zip(&mut sizes) {
            stream.rewind()?;
            *size = io::copy(stream, &mut self.store)?;
        }
        self.held.insert(index, (start, sizes));
        Ok(())
    }

    fn release(&mut self) -> io::Result<Option<Output>> {
        let Some((start, sizes)) = self.held.remove(&self.next) else { return Ok(None) };
        let mut output = Output::new();
        self.store.seek(SeekFrom::Start(start))?;
        for (stream, size) in output.streams.iter_mut().zip(sizes) {
            io::copy(&mut (&mut self.store).take(size), stream)?;
        }
        if self.held.is_empty() {
            self.store = spool();
        }
        Ok(Some(output))
    }
}
