//! Standard output and standard error, shared between jobs, messages and the progress bar.

use std::fmt::Display;
use std::io::{self, IsTerminal, Read, Write};
use std::time::Duration;

use indicatif::{HumanDuration, ProgressBar, ProgressDrawTarget, ProgressStyle};
use parking_lot::Mutex;
use tickgate::Progress;

/// A message as a line that names its source.
pub fn signed(message: impl Display) -> String {
    format!("tickgate: {message}\n")
}

/// Prints a message while no bar is showing.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(signed(message).as_bytes());
}

pub struct Console {
    bar: ProgressBar,
    /// Keeps one job's two streams together.
    turn: Mutex<()>,
}

impl Console {
    /// The bar hides itself if standard error is no terminal.
    pub fn new(quiet: bool) -> Self {
        let target =
            if quiet { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() };
        let bar = ProgressBar::with_draw_target(None, target).with_style(style("{wide_msg}"));
        Self { bar, turn: Mutex::new(()) }
    }

    pub fn has_bar(&self) -> bool {
        !self.bar.is_hidden()
    }

    pub fn say(&self, message: impl Display) {
        self.bar.suspend(|| say(message));
    }

    pub fn print(&self, out: &mut impl Read, err: &mut impl Read) -> io::Result<()> {
        let _turn = self.turn.lock();
        let printed = self.pass_on(out, io::stdout());
        // Losing standard error is no reason to stop the work.
        let _ = self.pass_on(err, io::stderr());
        printed
    }

    fn pass_on(&self, from: &mut impl Read, mut to: impl Write + IsTerminal) -> io::Result<()> {
        if !(self.has_bar() && to.is_terminal()) {
            return io::copy(from, &mut to).and_then(|_| to.flush());
        }
        self.bar.suspend(|| {
            let (mut buffer, mut last) = ([0; 8192], b'\n');
            while let count @ 1.. = from.read(&mut buffer)? {
                to.write_all(&buffer[..count])?;
                last = buffer[count - 1];
            }
            // The bar would be drawn over an unfinished line.
            if last == b'\n' { Ok(()) } else { writeln!(to) }
        })
    }

    /// `total` counts the jobs of this run, if that is known yet.
    pub fn show(&self, progress: &Progress, total: Option<u64>) {
        let Progress { summary, running, rate, paused_for, .. } = progress;
        let ended = summary.done + summary.failed;
        let mut parts = vec![match total {
            Some(total) => format!("{}/{total} done", summary.done),
            None => format!("{} done", summary.done),
        }];
        parts.extend((summary.failed > 0).then(|| format!("{} failed", summary.failed)));
        parts.push(format!("{running} running"));
        if summary.stopped.is_some() {
            parts.push("stopping".into());
        } else if let Some(pause) = paused_for {
            parts.push(format!("paused for {:.0} s", pause.as_secs_f64().ceil()));
        } else {
            // Slow jobs leave the last few seconds empty, so the whole run has to tell the rate.
            let overall = ended as f64 / summary.elapsed.as_secs_f64();
            let rate = if ended > 0 && overall < 1.0 { overall } else { *rate };
            parts.push(if rate < 1.0 {
                format!("{:.1}/min", rate * 60.0)
            } else {
                format!("{rate:.1}/s")
            });
            let left = total.map(|total| total.saturating_sub(ended) as f64 / rate);
            let left = left.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            parts.extend(left.map(|left| format!("{} left", HumanDuration(left))));
        }
        self.bar.set_message(parts.join(", "));
        if let Some(total) = total {
            if self.bar.length().is_none() {
                self.bar.set_style(style("[{bar:16}] {wide_msg}"));
            }
            self.bar.update(|state| {
                state.set_len(total);
                state.set_pos(ended);
            });
        }
    }

    pub fn close(&self) {
        self.bar.finish_and_clear();
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ")
}
