//! The job log. Its format is described in the guide, and a change to it needs a new version.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use xxhash_rust::xxh3::xxh3_128;

use crate::args::RunArgs;
use crate::fault::Fault;
use crate::files::{Files, is_regular};
use crate::job::{Attempt, Ending};
use crate::records::{MAX_RECORD, Record};
use crate::template;
use crate::text::{escaped, excerpt};

pub const MAGIC: &str = "tickgate-joblog ";
const VERSION: &str = "1";
/// An escaped byte takes up to four, and the other columns are short.
const MAX_ENTRY: u64 = 4 * MAX_RECORD as u64 + 1024;

/// How many times each job has succeeded, by a hash of its content.
#[derive(Default)]
pub struct Successes(HashMap<u128, u32>);

impl Successes {
    /// Uses up one success of this job, so that a line listed twice is run twice.
    pub fn take(&mut self, record: &Record) -> bool {
        if self.0.is_empty() {
            return false;
        }
        let left = self.0.get_mut(&xxh3_128(content(record).as_bytes()));
        left.filter(|left| **left > 0).map(|left| *left -= 1).is_some()
    }
}

/// Fields and not the row's text, since a spreadsheet may quote the same row in another way.
fn content(record: &Record) -> String {
    columns(record.fields().iter().map(Vec::as_slice))
}

fn columns<'a>(fields: impl Iterator<Item = &'a [u8]>) -> String {
    fields.map(escaped).reduce(|row, field| row + "\t" + &field).unwrap_or_default()
}

/// The command is stored as a hash, because it may hold a password.
fn header(args: &RunArgs) -> String {
    let separator = args.colsep.as_slice();
    let command = columns([separator].into_iter().chain(template::words(args)));
    format!("{MAGIC}{VERSION}\t{:032x}\n", xxh3_128(command.as_bytes()))
}

pub struct JobLog {
    file: File,
    path: PathBuf,
    /// The header, in a new log. It waits for the first entry, so that a mistyped command that
    /// never ran does not claim the log.
    unwritten: String,
    /// After a failed write, another entry would join the torn one.
    broken: bool,
}

impl JobLog {
    /// Locks and reads the log. A dry run only reads.
    pub fn open(args: &RunArgs, files: &mut Files) -> Result<(Option<Self>, Successes), Fault> {
        let writes = !args.dry_run;
        let Some(path) = args.joblog.as_ref().filter(|path| writes || path.exists()) else {
            return Ok(Default::default());
        };
        let mut options = File::options();
        let mut file =
            files.open(path, options.read(true).write(writes).create(writes), "the job log")?;
        let header = header(args);
        let mut prepare = || {
            if !is_regular(&file) {
                return Err(io::Error::other("it is not a regular file"));
            }
            if writes {
                file.try_lock().map_err(|error| match error {
                    TryLockError::WouldBlock => io::Error::other("another run is using it"),
                    TryLockError::Error(error) => error,
                })?;
            }
            let (successes, sound) = read(&file, &header, args.resume)?;
            if writes {
                file.set_len(sound)?;
                file.seek(SeekFrom::End(0))?;
            }
            Ok((successes, sound))
        };
        let (successes, sound) = prepare()
            .map_err(|why| Fault::usage(format!("cannot use {path:?} as the job log: {why}")))?;
        let unwritten = if sound == 0 { header } else { String::new() };
        let log = Self { file, path: path.clone(), unwritten, broken: false };
        Ok((writes.then_some(log), successes))
    }

    pub fn add(&mut self, record: &Record, last: &Attempt, attempts: u32) -> Result<(), Fault> {
        if self.broken {
            return Ok(());
        }
        let result = match last.ending {
            Ending::Exit(0) => "ok".into(),
            Ending::Exit(status) => format!("exit {status}"),
            Ending::Signal(signal) => format!("signal {signal}"),
            Ending::Timeout => "timeout".into(),
            Ending::Invalid(_) => "invalid".into(),
        };
        let entry = format!(
            "{}{}\t{:.3}\t{attempts}\t{result}\t{}\n",
            std::mem::take(&mut self.unwritten),
            humantime::format_rfc3339_millis(SystemTime::now()),
            last.took.as_secs_f64(),
            content(record),
        );
        let written = self.file.write_all(entry.as_bytes());
        self.broken = written.is_err();
        written.map_err(|error| unwritable(&self.path, &error))
    }

    pub fn close(self) -> Result<(), Fault> {
        self.file.sync_data().map_err(|error| unwritable(&self.path, &error))
    }
}

fn unwritable(path: &Path, error: &io::Error) -> Fault {
    Fault::other(format!("cannot write the job log {path:?}: {error}"))
}

/// Returns the successes, and the log's size without a torn last line.
fn read(log: impl Read, header: &str, resume: bool) -> io::Result<(Successes, u64)> {
    let (mut log, mut line) = (BufReader::with_capacity(128 * 1024, log), Vec::new());
    let mut next_line = |line: &mut Vec<u8>| {
        line.clear();
        (&mut log).take(MAX_ENTRY).read_until(b'\n', line).map(|size| size as u64)
    };
    let mut successes = Successes::default();
    let mut sound = next_line(&mut line)?;
    if line.len() < header.len() && header.as_bytes().starts_with(&line) {
        return Ok((successes, 0));
    }
    check_header(&line, header, resume).map_err(io::Error::other)?;
    for number in 2_u64.. {
        let size = next_line(&mut line)?;
        if size < MAX_ENTRY && !line.ends_with(b"\n") {
            break;
        }
        let Some((succeeded, content)) = line.strip_suffix(b"\n").and_then(entry) else {
            let text = excerpt(&line);
            return Err(io::Error::other(format!("its line {number} is damaged: {text}")));
        };
        if succeeded {
            let count = successes.0.entry(xxh3_128(content)).or_default();
            *count = count.saturating_add(1);
        }
        sound += size;
    }
    Ok((successes, sound))
}

fn check_header(line: &[u8], header: &str, resume: bool) -> Result<(), String> {
    let Some(rest) = line.strip_prefix(MAGIC.as_bytes()) else {
        return Err("it holds something else; name a new file".into());
    };
    let version = rest.trim_ascii_end().split(|byte| *byte == b'\t').next().unwrap_or(rest);
    if version != VERSION.as_bytes() {
        let version = excerpt(version);
        Err(format!("it has format {version}, and this tickgate reads {VERSION}; upgrade tickgate"))
    } else if !resume {
        Err("it exists already; add --resume to go on with it, or name a new file".into())
    } else if line != header.as_bytes() {
        Err("it was written for another command or --colsep; use those, or name a new file".into())
    } else {
        Ok(())
    }
}

/// Whether the job succeeded, and its content.
fn entry(line: &[u8]) -> Option<(bool, &[u8])> {
    let mut columns = line.splitn(5, |byte| *byte == b'\t');
    let succeeded = match columns.nth(3)?.split(|byte| *byte == b' ').next()? {
        b"ok" => true,
        b"exit" | b"signal" | b"timeout" | b"invalid" => false,
        _ => return None,
    };
    Some((succeeded, columns.next()?))
}
