//! Shared limits: choosing the store, and the actions `wait` and `status`.

use std::io::{self, Write};
use std::path::PathBuf;

use etcetera::BaseStrategy;
use tickgate::store::{FileStore, Shared, Status};
use tickgate::{AcquireError, Limiter, Request};

use crate::args::{ShareArgs, WaitArgs};
use crate::fault::{Fault, TRY_LATER};
use crate::limits::{self, rounded};

pub fn open(args: &ShareArgs) -> Result<Shared, Fault> {
    let name = args.share.clone().unwrap_or_default();
    let place = args.store.clone().or_else(|| std::env::var_os("TICKGATE_STORE"));
    let Some(place) = place.filter(|place| !place.is_empty()) else {
        return Ok(Shared::new(FileStore::new(state_folder()?), name));
    };
    // A mistyped URL must not become a folder, with the password in its name.
    let text = place.to_string_lossy();
    if text.contains("://") || text.starts_with("redis:") || text.starts_with("rediss:") {
        in_redis(&text, name)
    } else {
        Ok(Shared::new(FileStore::new(place), name))
    }
}

fn state_folder() -> Result<PathBuf, Fault> {
    let base = etcetera::choose_base_strategy()
        .map_err(|error| Fault::usage(format!("{error}; name a folder with --store")))?;
    Ok(base.state_dir().unwrap_or_else(|| base.data_dir()).join("tickgate"))
}

#[cfg(feature = "redis")]
fn in_redis(url: &str, name: String) -> Result<Shared, Fault> {
    Ok(Shared::new(tickgate::store::RedisStore::new(url).map_err(Fault::usage)?, name))
}

#[cfg(not(feature = "redis"))]
fn in_redis(_url: &str, _name: String) -> Result<Shared, Fault> {
    Err(Fault::usage(
        "the store is a URL, and this build has no Redis; install it with --features cli,redis",
    ))
}

pub fn wait(args: &WaitArgs) -> Result<(), Fault> {
    let limit = limits::combined(&args.limit);
    let limiter = Limiter::shared(limit, open(&args.sharing)?).map_err(Fault::usage)?;
    let request = Request::new().cost(args.cost);
    let request = args.timeout.map_or(request, |timeout| request.timeout(timeout));
    limiter.acquire_with(request).map(drop).map_err(|error| match error {
        AcquireError::TimedOut => Fault::new(TRY_LATER, error),
        AcquireError::Never { cost, burst } => Fault::usage(format!(
            "--cost {cost} is above the burst of {burst}; raise --burst, or add --strict"
        )),
        _ => Fault::other(error),
    })
}

pub fn status(args: &ShareArgs) -> Result<(), Fault> {
    let shared = open(args)?;
    let mut lines = vec![format!("share: {shared}")];
    match shared.status().map_err(Fault::other)? {
        None => lines.push("available: all (nothing is stored under this name)".into()),
        Some(Status { limit, available, wait_time, waiting, paused_for, .. }) => {
            lines.extend([
                format!("limit: {limit}"),
                format!("available: {available}"),
                format!("next in: {}", rounded(wait_time)),
                format!("waiting: {waiting}"),
            ]);
            lines.extend(paused_for.map(|pause| format!("paused for: {}", rounded(pause))));
        }
    }
    writeln!(io::stdout(), "{}", lines.join("\n")).map_err(Fault::output)
}
