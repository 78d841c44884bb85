//! A ledger's state as lines of text, for the stores.

use std::fmt::Write;

use super::Ledger;
use super::bucket::MAX_UNITS;
use super::window::MAX_STAMPS;
use crate::clock::Nanos;

impl Ledger {
    /// Writes a `time NOW PAUSED_UNTIL` line, then a `rule FULL_AT [GAP:TOKENS]...` line for each
    /// rule. A stamp's gap is counted from the stamp before it.
    pub(crate) fn record(&self) -> String {
        let mut text = format!("time {} {}\n", self.now, self.paused_until.unwrap_or(0));
        for rule in &self.rules {
            let _ = write!(text, "rule {}", rule.full_at);
            let mut last = 0;
            for (stamp, tokens) in rule.window.iter().flat_map(|window| window.stamps()) {
                let _ = write!(text, " {}:{tokens}", stamp - last);
                last = stamp;
            }
            text.push('\n');
        }
        text
    }

    /// Reads what [`Ledger::record`] wrote into an unused ledger with the same limit.
    pub(crate) fn restore<'a>(mut self, lines: &mut impl Iterator<Item = &'a str>) -> Option<Self> {
        let (now, paused_until) = lines.next()?.strip_prefix("time ")?.split_once(' ')?;
        self.now = now.parse().ok()?;
        self.paused_until = Some(paused_until.parse().ok()?).filter(|until| *until > 0);
        for rule in &mut self.rules {
            let mut fields = lines.next()?.strip_prefix("rule ")?.split(' ');
            rule.full_at = fields.next()?.parse().ok().filter(|at| *at <= MAX_UNITS)?;
            let mut stamp: Nanos = 0;
            for (index, field) in fields.enumerate() {
                let (gap, tokens) = field.split_once(':').filter(|_| index < MAX_STAMPS)?;
                stamp = stamp.checked_add(gap.parse().ok()?).filter(|stamp| *stamp <= self.now)?;
                rule.window.as_mut()?.take(stamp, tokens.parse().ok()?);
            }
        }
        Some(self)
    }
}
