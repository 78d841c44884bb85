//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, Subcommand, value_parser};
use tickgate::Limit;

const ABOUT: &str = r#"Runs a command for each line of input, no faster than a rate limit allows.

Examples:
  Call an API five times a second. After an interruption, the same command goes on:
    tickgate --rate 5/s --retries 3 --joblog sync.log --resume -a ids.txt -- \
        curl -fsS https://crm.example/contacts/{}/sync

  Fetch URLs, one a second from each host:
    tickgate --rate 1/s --per-host -a urls.txt -- wget -nv

  Fill in the columns of a CSV file:
    tickgate --rate 100/min --colsep , --header -a people.csv -- ./invite {email} {name}

  Use a shell, with the line as $1:
    tickgate --rate 2/s -a names.txt --shell 'whois "$1" > "$1.txt"'

  Keep to one daily quota across scripts and restarts:
    tickgate wait --rate 1000/day --strict --share crm && ./call-the-api

  With no command, copy the lines:
    seq 20 | tickgate --rate 5/s"#;

const STATUSES: &str = "\
Exit status: 0 all succeeded, 123 a job failed, 124 a job exited 255, 125 a job was killed,
126 the command cannot be run, 127 it was not found, 2 bad usage, 1 any other error.";

#[derive(Parser)]
#[command(version, about = ABOUT, after_help = STATUSES, max_term_width = 100)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(arg_required_else_help = true, disable_help_subcommand = true)]
#[command(subcommand_value_name = "ACTION", subcommand_help_heading = "Actions")]
pub struct Cli {
    #[command(subcommand)]
    pub action: Option<Action>,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Subcommand)]
pub enum Action {
    /// Wait for one grant of a shared limit, for a script that has its own loop
    Wait(WaitArgs),
    /// Show what is left of a shared limit
    #[command(mut_arg("share", |share| share.required(true)))]
    Status(ShareArgs),
    /// Print a completion script for a shell
    Completions {
        /// The shell that will read the script
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitArgs {
    /// Such as 5/s, 100/min, 3/10s or unlimited. Repeat it to keep several limits at once
    #[arg(short, long, required = true, allow_hyphen_values = true)]
    pub rate: Vec<Limit>,
    /// Let up to N go at once after a lull, at the same average rate
    #[arg(long, value_name = "N")]
    pub burst: Option<u64>,
    /// Keep to the count in any one period, without spacing the jobs
    #[arg(long)]
    pub strict: bool,
    /// Lengthen each period, for requests that reach the server late
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub margin: Option<Duration>,
}

#[derive(Args)]
pub struct ShareArgs {
    /// Share the limit with every process that gives this name
    #[arg(long, value_name = "NAME")]
    pub share: Option<String>,
    /// Where shared limits are kept: a folder or redis://... The default is $TICKGATE_STORE, or
    /// else your state folder
    // clap is not told of the variable, since its help would show the password.
    #[arg(long, value_name = "PLACE", requires = "share")]
    pub store: Option<OsString>,
}

#[derive(Args)]
#[command(mut_arg("share", |share| share.required(true)))]
pub struct WaitArgs {
    #[command(flatten)]
    pub limit: LimitArgs,
    #[command(flatten)]
    pub sharing: ShareArgs,
    /// Take N tokens together
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub cost: u64,
    /// Give up after this time, with exit status 75
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("job").args(["command", "shell"]))]
pub struct RunArgs {
    /// The command, run without a shell. {} is the line, which is otherwise the last argument;
    /// {#} is the job's number
    #[arg(trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,

    #[command(flatten)]
    pub limit: LimitArgs,
    /// The most jobs that run at once
    #[arg(short, long, visible_short_alias = 'P', value_name = "N", default_value_t = 64)]
    #[arg(value_parser = value_parser!(u16).range(1..=10_000))]
    pub jobs: u16,
    /// Apply the rate to each URL's host separately
    #[arg(long, requires = "job")]
    pub per_host: bool,
    #[command(flatten)]
    pub sharing: ShareArgs,

    /// Read the lines from FILE, not from standard input
    #[arg(short = 'a', long, value_name = "FILE", help_heading = "Input")]
    pub arg_file: Option<PathBuf>,
    /// Lines end with a NUL byte, as from find -print0
    #[arg(short = '0', long, help_heading = "Input")]
    pub null: bool,
    /// Split lines into {1}, {2}... at this character (or "tab"), with quoting as in CSV
    #[arg(long, value_name = "CHAR", value_parser = separator)]
    #[arg(requires = "job", help_heading = "Input")]
    pub colsep: Option<u8>,
    /// The first line is no job: it names the columns, for use as {name}
    #[arg(long, requires = "job", help_heading = "Input")]
    pub header: bool,
    /// Run SCRIPT with sh, passing the line as $1, or its columns as $1, $2...
    #[arg(long, value_name = "SCRIPT", help_heading = "Input")]
    pub shell: Option<OsString>,
    /// Let a line that starts with - become an option of the command
    #[arg(long, requires = "job", help_heading = "Input")]
    pub allow_options: bool,

    /// Print the jobs' output in the order of the input
    #[arg(short, long, help_heading = "Output")]
    pub keep_order: bool,
    /// Show no progress bar and no advice
    #[arg(short, long, help_heading = "Output")]
    pub quiet: bool,
    /// Print the commands and run none
    #[arg(long, requires = "job", help_heading = "Output")]
    pub dry_run: bool,

    /// Run a failed job up to N more times, with growing waits
    #[arg(long, value_name = "N", default_value_t = 0)]
    #[arg(requires = "job", help_heading = "Failures")]
    pub retries: u32,
    /// End a job and its children after this time, such as 30s or 5min
    #[arg(long, value_name = "TIME", value_parser = job_timeout)]
    #[arg(requires = "job", help_heading = "Failures")]
    pub timeout: Option<Duration>,
    /// Start no more jobs after a failure, or after N failures in a row
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "1", value_parser = value_parser!(u32).range(1..))]
    #[arg(requires = "job", help_heading = "Failures")]
    pub halt: Option<u32>,
    /// Write the lines that did not succeed to FILE, ready for -a
    #[arg(long, value_name = "FILE", requires = "job", help_heading = "Failures")]
    pub failed: Option<PathBuf>,
    /// Record each job in FILE as it ends
    #[arg(long, value_name = "FILE", requires = "job", help_heading = "Failures")]
    pub joblog: Option<PathBuf>,
    /// Skip the jobs that the log shows as done, or start the log if there is none
    #[arg(long, requires = "joblog", help_heading = "Failures")]
    pub resume: bool,
}

impl RunArgs {
    /// The byte that ends a line.
    pub fn terminator(&self) -> u8 {
        if self.null { 0 } else { b'\n' }
    }
}

/// A bare number is seconds, as for `sleep`.
fn duration(text: &str) -> Result<Duration, String> {
    // `humantime` can panic on a sum near `u64::MAX` seconds, which takes a longer text.
    if text.len() > 20 {
        return Err("a time has at most 20 characters".into());
    }
    let unit = if text.parse::<f64>().is_ok() { "s" } else { "" };
    humantime::parse_duration(&format!("{text}{unit}"))
        .map_err(|_| "expected a time such as 500ms, 30s or 5min".into())
}

fn job_timeout(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|time| !time.is_zero())
        .ok_or("a timeout must be above 0; leave it out for none".into())
}

fn separator(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err("expected \"tab\" or one ASCII character, other than a quote or a line break"),
    }
}
