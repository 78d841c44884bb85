//! The stored value: a ledger, the wall time of its last change, and the line of waiters.

use std::fmt::Write;

use crate::clock::Nanos;
use crate::ledger::Ledger;
use crate::limit::Limit;

const MAGIC: &str = "tickgate-state ";
const VERSION: &str = "1";
/// Sixteen full windows and a full line come to less than this.
pub(super) const MAX_BYTES: usize = 2 << 20;
pub(super) const MAX_TURNS: usize = 4096;

/// A place in line. It holds no tokens, so a waiter that dies or gives up has spent nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Turn {
    pub(super) owner: u64,
    pub(super) claim: u64,
    pub(super) cost: u64,
    /// When its owner expects to be paid.
    pub(super) due: Nanos,
    /// When it is dropped, unless its owner has been back.
    pub(super) lapses: Nanos,
}

#[derive(Clone, Debug)]
pub(super) struct Value {
    pub(super) limit: Limit,
    /// The ledger has a time of its own, which moves only when this one moves forward.
    pub(super) wall: Nanos,
    pub(super) ledger: Ledger,
    pub(super) line: Vec<Turn>,
}

impl Value {
    pub(super) fn encode(&self) -> Vec<u8> {
        let Self { limit, wall, ledger, line } = self;
        let mut text = format!("{MAGIC}{VERSION}\nlimit {limit}\nwall {wall}\n{}", ledger.record());
        for Turn { owner, claim, cost, due, lapses } in line {
            let _ = writeln!(text, "turn {owner} {claim} {cost} {due} {lapses}");
        }
        seal(text).into_bytes()
    }

    /// The error completes the sentence "the stored value ...".
    pub(super) fn decode(bytes: &[u8], slack: Nanos) -> Result<Self, String> {
        let text = String::from_utf8_lossy(bytes);
        let Some(rest) = text.strip_prefix(MAGIC) else {
            return Err("was not written by tickgate".into());
        };
        let version = &rest[..rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len())];
        if version != VERSION && !version.is_empty() {
            return Err(format!("has format {version:.9}, and this release reads only {VERSION}"));
        }
        let body = text.rfind("sum ").map(|end| &text[..end]);
        body.filter(|body| bytes.len() <= MAX_BYTES && seal((*body).to_owned()) == text)
            .and_then(|body| Self::parse(body, slack))
            .ok_or_else(|| "is damaged".into())
    }

    fn parse(body: &str, slack: Nanos) -> Option<Self> {
        let mut lines = body.lines().skip(1);
        let limit: Limit = lines.next()?.strip_prefix("limit ")?.parse().ok()?;
        let wall = lines.next()?.strip_prefix("wall ")?.parse().ok()?;
        let ledger = Ledger::new(&limit, slack).ok()?.restore(&mut lines)?;
        let turn = |line: &str| {
            let fields = line.strip_prefix("turn ")?.split(' ').map(|field| field.parse().ok());
            let [owner, claim, cost, due, lapses] = fields.collect::<Option<Vec<u64>>>()?[..]
            else {
                return None;
            };
            (cost <= ledger.burst()).then_some(Turn { owner, claim, cost, due, lapses })
        };
        let line = lines.map(turn).collect::<Option<_>>()?;
        Some(Self { limit, wall, ledger, line })
    }
}

/// Appends the FNV-1a checksum. The standard hashers may change from one release to the next.
fn seal(mut text: String) -> String {
    let step = |sum: u64, byte: u8| (sum ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    let sum = text.bytes().fold(0xcbf2_9ce4_8422_2325, step);
    let _ = writeln!(text, "sum {sum:016x}");
    text
}
