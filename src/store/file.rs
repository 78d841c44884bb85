//! A store in a folder: one state file for each name, replaced under a lock.

use std::fmt::{self, Write as _};
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use super::value::MAX_BYTES;
use super::{Reading, Store, private};

const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// Shares limits among one user's processes on one machine, with no server.
///
/// The folder is made on first use. It and its files are for their owner alone. A process that is
/// killed at any moment leaves neither a held lock nor a broken file.
///
/// ```
/// use tickgate::store::{FileStore, Shared};
/// use tickgate::{Limit, Limiter};
///
/// # let folder = tempfile::tempdir()?;
/// let join = || Limiter::shared(Limit::per_hour(1), Shared::new(FileStore::new(folder.path()), "crm"));
/// assert!(join()?.try_acquire().is_ok());
/// assert!(join()?.try_acquire().is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct FileStore {
    folder: PathBuf,
}

impl FileStore {
    /// A store in `folder`. A relative path is fixed now, against the working directory.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        Self { folder: std::path::absolute(&folder).unwrap_or(folder) }
    }

    /// Escapes whatever could leave the folder, or clash where letter case is ignored.
    fn path(&self, name: &str, extension: &str) -> PathBuf {
        let mut file = String::from("limit-");
        for byte in name.bytes() {
            let _ = match byte {
                b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' => file.write_char(byte.into()),
                _ => write!(file, "%{byte:02x}"),
            };
        }
        self.folder.join(format!("{file}.{extension}"))
    }

    /// The lock has a file of its own, because the state file is replaced while it is held.
    fn lock(&self, name: &str) -> io::Result<File> {
        let open = || private::file().create(true).open(self.path(name, "lock"));
        let file =
            open().or_else(|_| private::folder().create(&self.folder).and_then(|()| open()))?;
        // `File::lock` has no timeout, and a holder that is stopped would hang everyone.
        let began = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_TIMEOUT => {
                    thread::sleep(began.elapsed() / 8 + Duration::from_micros(20));
                }
                Err(TryLockError::WouldBlock) => {
                    return Err(io::Error::new(
                        ErrorKind::TimedOut,
                        "another process holds the lock",
                    ));
                }
            }
        }
    }
}

/// A path that is no folder, or cannot be written, will not mend by itself.
fn classify(error: io::Error) -> io::Error {
    use ErrorKind::{AlreadyExists, InvalidInput, IsADirectory, NotADirectory, ReadOnlyFilesystem};
    match error.kind() {
        AlreadyExists | IsADirectory | NotADirectory | ReadOnlyFilesystem => {
            io::Error::new(InvalidInput, error)
        }
        _ => error,
    }
}

impl Store for FileStore {
    fn read(&mut self, name: &str) -> io::Result<Reading> {
        let mut bytes = Vec::with_capacity(1024);
        let read = File::open(self.path(name, "state"))
            .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
        let value = match read {
            Ok(_) => Some(bytes),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(classify(error)),
        };
        Ok(Reading { value, now: SystemTime::now() })
    }

    fn replace(
        &mut self,
        name: &str,
        old: Option<&[u8]>,
        new: &[u8],
        _keep_for: Duration,
    ) -> io::Result<Option<Reading>> {
        let lock = self.lock(name).map_err(classify)?;
        let current = self.read(name)?;
        let conflict = current.value.as_deref() != old;
        if !conflict {
            // A killed process may have left a draft. Making it anew follows no link.
            let draft = self.path(name, "draft");
            let _ = fs::remove_file(&draft);
            private::file().create_new(true).open(&draft).map_err(classify)?.write_all(new)?;
            fs::rename(&draft, self.path(name, "state"))?;
        }
        // Closing would not be enough while a child that another thread forked has a copy.
        lock.unlock()?;
        Ok(conflict.then_some(current))
    }
}

impl fmt::Display for FileStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the folder {:?}", self.folder)
    }
}
