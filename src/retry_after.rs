//! Turns HTTP replies into job errors (feature `http`).
//!
//! [`check`] takes the types of the `http` crate, which `ureq` and `reqwest` both use. Tell `ureq`
//! not to raise statuses as errors (`http_status_as_error(false)`), or it drops the headers.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::{HeaderMap, StatusCode};
use jiff::fmt::rfc2822::DateTimeParser;

use crate::runner::JobError;

/// A reset value from here up is a time since 1970 (September 2001 on), not a wait.
const EPOCH_FROM: Duration = Duration::from_secs(1_000_000_000);

/// Reads a `Retry-After` value: seconds, with or without decimals, or a date.
///
/// A date in the past is a wait of zero. Anything else, such as `soon` or `-1`, is `None`.
///
/// ```
/// use std::time::{Duration, SystemTime};
/// use tickgate::retry_after::parse;
///
/// assert_eq!(parse("0.503", SystemTime::now()), Some(Duration::from_millis(503)));
/// assert_eq!(parse("soon", SystemTime::now()), None);
/// ```
pub fn parse(value: &str, now: SystemTime) -> Option<Duration> {
    seconds(value).or_else(|| Some(until(date(value)?, now)))
}

/// Passes a reply that is no error, and sorts the others for a [`Runner`](crate::Runner).
///
/// | Reply | Result |
/// |---|---|
/// | 429 | `Throttled`, with the server's time if it gave one |
/// | 503, 403 or 3xx with `Retry-After` | `Throttled` |
/// | 403 that says no requests remain | `Throttled` until the reset, or for 60 s |
/// | 408, 425, and 5xx but 501 and 505 | `Transient` |
/// | any other 4xx or 5xx | `Fatal` |
///
/// The time comes from the first of `Retry-After-Ms`, `Retry-After`, `RateLimit`,
/// `RateLimit-Reset`, `X-RateLimit-Reset` and `X-Rate-Limit-Reset`. Dates are measured from the
/// reply's own `Date`, which cancels any difference between the clocks. OpenAI's
/// `x-ratelimit-reset-requests` and `-tokens` tell of a full refill, not of the next call, so they
/// are used only as a last resort, for a quota of which nothing remains.
///
/// # Errors
///
/// As in the table. [`JobError::map`] converts the status to your own error type.
///
/// ```
/// use std::time::Duration;
/// use tickgate::{JobError, retry_after};
///
/// let reply = http::Response::builder().status(429).header("retry-after", "7").body(())?;
/// assert_eq!(
///     retry_after::check(reply.status(), reply.headers()),
///     Err(JobError::Throttled(Some(Duration::from_secs(7)))),
/// );
/// # Ok::<(), http::Error>(())
/// ```
pub fn check(status: StatusCode, headers: &HeaderMap) -> Result<(), JobError<StatusCode>> {
    let now = text(headers, "date").and_then(date).unwrap_or_else(SystemTime::now);
    let reply = Reply { headers, now };
    Err(match (status.as_u16(), reply.retry_after()) {
        (429 | 503 | 403 | 300..=399, Some(wait)) => JobError::Throttled(Some(wait)),
        (429, None) => JobError::Throttled(reply.reset()),
        (403, None) if reply.remaining() == Some("0") => {
            JobError::Throttled(reply.reset().or(Some(Duration::from_secs(60))))
        }
        (..400, _) => return Ok(()),
        (501 | 505, _) => JobError::Fatal(status),
        (408 | 425 | 500..=599, _) => JobError::Transient(status),
        _ => JobError::Fatal(status),
    })
}

struct Reply<'a> {
    headers: &'a HeaderMap,
    now: SystemTime,
}

impl Reply<'_> {
    fn first(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| text(self.headers, name))
    }

    fn retry_after(&self) -> Option<Duration> {
        let millis = self.first(&["retry-after-ms"]).and_then(seconds).map(|wait| wait / 1000);
        millis.or_else(|| parse(self.first(&["retry-after"])?, self.now))
    }

    fn remaining(&self) -> Option<&str> {
        self.first(&["ratelimit-remaining", "x-ratelimit-remaining", "x-rate-limit-remaining"])
    }

    /// The time until a spent quota comes back.
    fn reset(&self) -> Option<Duration> {
        self.draft_reset().or_else(|| self.plain_reset()).or_else(|| self.refill())
    }

    /// `"name";r=0;t=30, "other";r=9;t=600`, or the older `limit=9, remaining=0, reset=30`.
    fn draft_reset(&self) -> Option<Duration> {
        let values = self.headers.get_all("ratelimit").iter().filter_map(|v| v.to_str().ok());
        let wait = |policy: &str| {
            let field =
                |name: &str| policy.split(';').find_map(|part| part.trim().strip_prefix(name));
            let spent = field("r=").is_none_or(|remaining| remaining == "0");
            seconds(field("t=").or(field("reset=")).filter(|_| spent)?)
        };
        values.flat_map(|value| value.split(',')).filter_map(wait).max()
    }

    /// No standard covers these, so the size of a number has to tell what it is.
    fn plain_reset(&self) -> Option<Duration> {
        // With requests left, some other limit has refused, and this one's reset says nothing.
        if self.remaining().and_then(seconds).is_some_and(|left| left.as_secs() > 0) {
            return None;
        }
        let value = self.first(&["ratelimit-reset", "x-ratelimit-reset", "x-rate-limit-reset"])?;
        let time = match seconds(value) {
            Some(wait) if wait < EPOCH_FROM => return Some(wait),
            Some(epoch) if epoch < EPOCH_FROM * 1000 => UNIX_EPOCH.checked_add(epoch),
            Some(millis) => UNIX_EPOCH.checked_add(millis / 1000),
            None => date(value),
        };
        Some(until(time?, self.now))
    }

    fn refill(&self) -> Option<Duration> {
        let wait = |quota: &str| {
            self.first(&[&format!("x-ratelimit-remaining-{quota}")]).filter(|left| *left == "0")?;
            let value = self.first(&[&format!("x-ratelimit-reset-{quota}")])?;
            // `humantime` can panic on a sum near `u64::MAX` seconds, which takes a longer text.
            humantime::parse_duration(Some(value).filter(|value| value.len() <= 12)?).ok()
        };
        wait("requests").max(wait("tokens"))
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

/// Digits and at most one point: a float's own parser would also take `inf`, `NaN` and signs.
fn seconds(value: &str) -> Option<Duration> {
    let value =
        Some(value.trim()).filter(|v| v.bytes().all(|b| b.is_ascii_digit() || b == b'.'))?;
    Some(Duration::try_from_secs_f64(value.parse().ok()?).unwrap_or(Duration::MAX))
}

/// `httpdate` reads HTTP's three forms; `jiff` reads the near misses that servers send, and ISO.
fn date(value: &str) -> Option<SystemTime> {
    let value = value.trim();
    httpdate::parse_http_date(value).ok().or_else(|| {
        let lenient = DateTimeParser::new().relaxed_weekday(true).parse_timestamp(value);
        lenient.or_else(|_| value.parse()).ok()?.try_into().ok()
    })
}

fn until(time: SystemTime, now: SystemTime) -> Duration {
    time.duration_since(now).unwrap_or_default()
}
