//! The command with its placeholders, and the words that it gives for each record.

use url::Url;

use crate::args::RunArgs;
use crate::fault::Fault;
use crate::programs;
use crate::records::{MAX_RECORD, Record};
use crate::text::excerpt;

const SAFE_SPELLING: &str = "pass the line as an argument, as in \
    --shell 'echo \"$1\"' or sh -c 'echo \"$1\"' sh {}";

#[derive(PartialEq)]
enum Piece {
    Text(Vec<u8>),
    Line,
    /// From 0.
    Column(usize),
    JobNumber,
}

impl Piece {
    fn is_input(&self) -> bool {
        matches!(self, Self::Line | Self::Column(_))
    }
}

pub struct Template {
    words: Vec<Vec<Piece>>,
    /// With no placeholder for them, the fields are the last arguments.
    appends: bool,
    /// Input must not start an option in the words before this one.
    options_end: usize,
    /// The header's columns.
    width: Option<usize>,
    per_host: bool,
}

/// One job's command.
pub struct Invocation {
    pub words: Vec<Vec<u8>>,
    /// Empty without `--per-host`.
    pub host: String,
}

/// The command as the user gave it.
pub fn words(args: &RunArgs) -> Vec<&[u8]> {
    match &args.shell {
        Some(script) => vec![b"sh", b"-c", script.as_encoded_bytes(), b"sh"],
        None => args.command.iter().map(|word| word.as_encoded_bytes()).collect(),
    }
}

impl Template {
    pub fn new(args: &RunArgs, header: Option<&Record>) -> Result<Self, Fault> {
        let given = words(args);
        let scripts = programs::scripts(&given);
        if scripts.contains(&given.len()) {
            return Err(Fault::usage(format!("each line would be run as code; {SAFE_SPELLING}")));
        }
        let names = Names { columns: args.colsep.is_some(), header: header.map(Record::fields) };
        let parse = |(at, word): (usize, &&[u8])| names.parse(word, scripts.contains(&at));
        let words: Vec<_> = given.iter().enumerate().map(parse).collect::<Result<_, _>>()?;
        let appends = !words.iter().flatten().any(Piece::is_input);
        let wants_columns =
            |at: usize| !scripts.contains(&at) && memchr::memmem::find(given[at], b"{1}").is_some();
        if appends && (0..given.len()).any(wants_columns) {
            return Err(Fault::usage("{1} needs --colsep; the whole line is {}"));
        }
        let options_end = if args.allow_options || args.shell.is_some() {
            0
        } else {
            given.iter().position(|word| word == b"--").unwrap_or(usize::MAX)
        };
        let width = names.header.map(<[_]>::len);
        Ok(Self { words, appends, options_end, width, per_host: args.per_host })
    }

    /// The command for job `number`, or the reason why this record cannot be run.
    pub fn fill(&self, record: &Record, number: u64) -> Result<Invocation, String> {
        let fields = record.fields();
        let count = fields.len();
        if record.is_too_long() {
            return Err(format!("it is over {MAX_RECORD} bytes, and is not kept"));
        }
        if record.text.contains(&0) {
            return Err("it has a NUL byte; use -0 for NUL-separated input, \
                        and save UTF-16 with its byte-order mark"
                .into());
        }
        if let Some(width) = self.width.filter(|width| count > *width) {
            return Err(format!("it has {count} columns, and the header has {width}"));
        }
        let appended: Vec<_> =
            (0..count).filter(|_| self.appends).map(|at| vec![Piece::Column(at)]).collect();
        let (mut words, mut host) = (Vec::new(), None);
        for (at, pieces) in self.words.iter().chain(&appended).enumerate() {
            let mut word = Vec::new();
            for piece in pieces {
                match piece {
                    Piece::Text(text) => word.extend(text),
                    Piece::Line => word.extend(&record.text),
                    Piece::JobNumber => word.extend(number.to_string().bytes()),
                    Piece::Column(at) => word.extend(fields.get(*at).ok_or_else(|| {
                        format!("column {} is missing: --colsep finds only {count}", at + 1)
                    })?),
                }
            }
            if at < self.options_end && word.starts_with(b"-") && pieces[0].is_input() {
                return Err(format!(
                    "{} would be an option of the command; \
                     put -- before it in the command, or add --allow-options",
                    excerpt(&word)
                ));
            }
            if self.per_host && host.is_none() && pieces.iter().any(Piece::is_input) {
                host = host_of(&word);
            }
            words.push(word);
        }
        let host = if self.per_host {
            host.or_else(|| fields.iter().find_map(|field| host_of(field)))
                .ok_or("--per-host needs a URL with its scheme, such as https://example.org/")?
        } else {
            String::new()
        };
        Ok(Invocation { words, host })
    }
}

fn host_of(word: &[u8]) -> Option<String> {
    let url = Url::parse(&String::from_utf8_lossy(word)).ok()?;
    Some(url.host_str()?.trim_end_matches('.').to_ascii_lowercase())
}

/// What may stand between braces.
struct Names<'a> {
    columns: bool,
    header: Option<&'a [Vec<u8>]>,
}

impl Names<'_> {
    /// Braces that hold no placeholder, as in JSON, are text.
    fn parse(&self, word: &[u8], is_script: bool) -> Result<Vec<Piece>, Fault> {
        let (mut pieces, mut text_from) = (Vec::new(), 0);
        for open in memchr::memchr_iter(b'{', word) {
            let Some(length) = memchr::memchr(b'}', &word[open..]) else { break };
            let (before, name) = (word[..open].last(), &word[open + 1..open + length]);
            // `${1}` is the shell's own.
            if open < text_from || (is_script && before == Some(&b'$')) {
                continue;
            }
            // Code has braces of its own, and `%{http_code}` is curl's.
            let may_be_text = is_script || before == Some(&b'%');
            let Some(piece) = self.placeholder(name, may_be_text)? else { continue };
            if is_script && piece.is_input() {
                return Err(Fault::usage(format!(
                    "the placeholder in the script {} would let a line run as code; {SAFE_SPELLING}",
                    excerpt(word)
                )));
            }
            pieces.extend([Piece::Text(word[text_from..open].to_vec()), piece]);
            text_from = open + length + 1;
        }
        pieces.push(Piece::Text(word[text_from..].to_vec()));
        pieces.retain(|piece| *piece != Piece::Text(Vec::new()));
        Ok(pieces)
    }

    fn placeholder(&self, name: &[u8], may_be_text: bool) -> Result<Option<Piece>, Fault> {
        let text = String::from_utf8_lossy(name);
        match (name, text.parse::<usize>()) {
            (b"", _) => return Ok(Some(Piece::Line)),
            (b"#", _) => return Ok(Some(Piece::JobNumber)),
            (_, Ok(0)) if self.columns && !may_be_text => {
                return Err(Fault::usage("{0} is no column; the first is {1}"));
            }
            (_, Ok(column @ 1..)) if self.columns => return Ok(Some(Piece::Column(column - 1))),
            _ => {}
        }
        let Some(header) = self.header else { return Ok(None) };
        let is_named = |at: &usize| header[*at].trim_ascii().eq_ignore_ascii_case(name);
        let is_word = text.starts_with(char::is_alphanumeric)
            && text.chars().all(|c| c.is_alphanumeric() || "_- ".contains(c));
        let problem = match (0..header.len()).filter(is_named).collect::<Vec<_>>()[..] {
            [at] => return Ok(Some(Piece::Column(at))),
            [] if may_be_text || !is_word => return Ok(None),
            [] => "no column",
            _ => "more than one column",
        };
        let columns: Vec<_> = header.iter().map(|column| excerpt(column)).collect();
        Err(Fault::usage(format!(
            "{problem} is named {}; with this --colsep, the header has {}",
            excerpt(name),
            columns.join(", ")
        )))
    }
}
