//! With no command: copies the lines at the rate.

use std::io::{self, BufWriter, Write};

use tickgate::Limiter;

use crate::args::RunArgs;
use crate::fault::{Fault, JOB_FAILED};
use crate::files::Files;
use crate::lines::{Line, Lines, is_blank};
use crate::{console, limits};

const MAX_LINE: usize = 16 << 20;

pub fn copy(args: &RunArgs) -> Result<(), Fault> {
    let limiter = limits::limiter(args, limits::limit(args)?)?;
    let input = Files::new().input(args.arg_file.as_deref())?;
    let terminator = args.terminator();
    let mut lines = Lines::new(input, terminator, MAX_LINE).map_err(Fault::input)?;
    let mut out = BufWriter::with_capacity(64 * 1024, io::stdout().lock());
    let mut ending = Ok(());
    loop {
        let block = lines.at_hand();
        let mut count = memchr::memchr_iter(terminator, block).count() as u64;
        if count > 0 && is_clean(block, terminator) && limiter.try_acquire_n(count).is_ok() {
            out.write_all(block).map_err(Fault::output)?;
            lines.skip_at_hand(std::mem::take(&mut count));
        }
        // One by one: the lines at hand, and then the one that may have to be waited for.
        for left in (0..=count).rev() {
            if left == 0 {
                out.flush().map_err(Fault::output)?;
            }
            match lines.next().map_err(Fault::input)? {
                None => return ending,
                Some(Line::Text(text)) if is_blank(text, terminator) => {}
                Some(Line::Text(text)) => {
                    take_token(&limiter, &mut out)?;
                    let written = out.write_all(text).and_then(|()| out.write_all(&[terminator]));
                    written.map_err(Fault::output)?;
                }
                Some(Line::TooLong) => {
                    console::say(format!("line {}: it is over {MAX_LINE} bytes", lines.number));
                    ending = Err(Fault::silent(JOB_FAILED));
                }
            }
        }
    }
}

fn take_token(limiter: &Limiter, out: &mut impl Write) -> Result<(), Fault> {
    if limiter.try_acquire().is_ok() {
        return Ok(());
    }
    out.flush().map_err(Fault::output)?;
    limiter.acquire().map_err(Fault::other)
}

/// Whether every line ends in a visible character, so that none is blank or has a CR to drop.
fn is_clean(block: &[u8], terminator: u8) -> bool {
    // With no early exit, the compiler can use vector instructions.
    let pairs = block.iter().zip(&block[1..]);
    let odd = pairs.fold(false, |odd, (last, end)| odd | ((*end == terminator) & (*last <= b' ')));
    !odd && block[0] != terminator
}
