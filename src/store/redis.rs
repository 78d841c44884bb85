//! A store in Redis or Valkey: one string for each name, replaced by a script.

use std::fmt;
use std::io::{self, ErrorKind};
use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use redis::{Client, Connection, ConnectionAddr, RedisError, RedisResult, Script};

use super::{Reading, Store};
use crate::error::ConfigError;

/// With no arguments it reads. With the old value (empty for none), the new one and a lifetime in
/// ms, it replaces. It returns nothing if it replaced, and otherwise the time and the value.
static SCRIPT: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local value = redis.call('GET', KEYS[1])
         if #ARGV > 0 and value == (ARGV[1] ~= '' and ARGV[1]) then
             redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
             return false
         end
         local time = redis.call('TIME')
         return {time[1], time[2], value}",
    )
});

/// Shares limits among machines through one Redis 5 or Valkey server (feature `redis`).
///
/// The key is `tickgate:` and the name, and it expires once the limit is full again. All times are
/// the server's, so the clients' clocks need not agree. It connects on first use, and again after
/// any failure.
///
/// ```
/// use tickgate::store::RedisStore;
///
/// let store = RedisStore::new("rediss://:hunter2@cache.example:6380/1")?;
/// assert_eq!(store.to_string(), "Redis at cache.example:6380");
/// # Ok::<(), tickgate::ConfigError>(())
/// ```
pub struct RedisStore {
    client: Client,
    connection: Option<Connection>,
    timeout: Duration,
}

impl RedisStore {
    /// A store at `redis://[[user]:password@]host[:port][/db]`, or at `rediss://...` for TLS.
    ///
    /// TLS trusts the system's certificates, or those in the file that `SSL_CERT_FILE` names.
    ///
    /// # Errors
    ///
    /// If the URL is invalid. The message does not repeat it, since it may hold a password.
    pub fn new(url: &str) -> Result<Self, ConfigError> {
        let client = Client::open(url).map_err(|_| {
            ConfigError::new(
                "the Redis URL must look like redis://[[user]:password@]host[:port][/db], or \
                 rediss:// for TLS, with any of @ / ? # % in the password percent-encoded",
            )
        })?;
        if matches!(client.get_connection_info().addr(), ConnectionAddr::TcpTls { .. }) {
            // This fails only if the program has chosen a provider already.
            #[allow(
                deprecated,
                reason = "ring lacks post-quantum key exchange, but builds quickly"
            )]
            let _ = rustls::crypto::ring::default_provider().install_default();
        }
        Ok(Self { client, connection: None, timeout: Duration::from_secs(1) })
    }

    /// How long connecting, and each call, may take: at least 1 ms. The default is 1 s.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        let timeout = timeout.clamp(Duration::from_millis(1), Duration::from_secs(86_400));
        Self { timeout, ..self }
    }

    fn connect(&self) -> RedisResult<Connection> {
        let connection = self.client.get_connection_with_timeout(self.timeout)?;
        connection.set_read_timeout(Some(self.timeout))?;
        connection.set_write_timeout(Some(self.timeout))?;
        Ok(connection)
    }

    /// A connection that has failed is dropped, or a late reply would answer the next call.
    fn call(&mut self, name: &str, arguments: &[&[u8]]) -> RedisResult<Option<Reading>> {
        let mut connection = self.connection.take().map_or_else(|| self.connect(), Ok)?;
        let reply: Option<(u64, u32, Option<Vec<u8>>)> =
            SCRIPT.key(format!("tickgate:{name}")).arg(arguments).invoke(&mut connection)?;
        self.connection = Some(connection);
        Ok(reply.map(|(seconds, micros, value)| {
            let since =
                Duration::from_secs(seconds).saturating_add(Duration::from_micros(micros.into()));
            Reading { value, now: UNIX_EPOCH.checked_add(since).unwrap_or(UNIX_EPOCH) }
        }))
    }
}

fn to_io(error: RedisError) -> io::Error {
    let text = error.to_string();
    let refused = ["NOAUTH", "WRONGPASS", "NOPERM"].iter().any(|code| error.code() == Some(code));
    if refused || error.kind() == redis::ErrorKind::AuthenticationFailed {
        // The server's own words could repeat the command, and so the password.
        io::Error::new(ErrorKind::PermissionDenied, "the server refused the user or the password")
    } else if text.contains("WRONGTYPE") {
        io::Error::new(ErrorKind::InvalidData, "the key holds something not written by tickgate")
    } else if error.is_timeout() {
        io::Error::new(ErrorKind::TimedOut, "the server did not answer in time")
    } else {
        io::Error::other(text)
    }
}

impl Store for RedisStore {
    fn read(&mut self, name: &str) -> io::Result<Reading> {
        let reused = self.connection.is_some();
        let reply = match self.call(name, &[]) {
            // The server may have closed an idle connection, and reading twice is harmless.
            Err(error) if reused && !error.is_timeout() => self.call(name, &[]),
            reply => reply,
        };
        reply.map_err(to_io)?.ok_or_else(|| io::Error::other("the server sent an empty reply"))
    }

    fn replace(
        &mut self,
        name: &str,
        old: Option<&[u8]>,
        new: &[u8],
        keep_for: Duration,
    ) -> io::Result<Option<Reading>> {
        // A second's grace keeps a busy key alive, so that "no value" is not mistaken for the same
        // "no value" after another process has been and gone.
        let lifetime = (keep_for.as_millis() + 1000).to_string();
        self.call(name, &[old.unwrap_or_default(), new, lifetime.as_bytes()]).map_err(to_io)
    }
}

impl fmt::Display for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Redis at {}", self.client.get_connection_info().addr())
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RedisStore({})", self.client.get_connection_info().addr())
    }
}
