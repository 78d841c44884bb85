//! From lines to records: a line, or with `--colsep` a row, which quotes may spread over lines.

use std::io::{self, Read};

use csv_core::{ReadFieldResult, ReaderBuilder, Terminator};

use crate::args::RunArgs;
use crate::lines::{Line, Lines, is_blank};
use crate::text::excerpt;

/// The most that Linux allows in one argument.
pub const MAX_RECORD: usize = 131_071;

pub struct Record {
    /// Where it starts in the input, from 1.
    pub line: u64,
    /// As written, without its ending. Empty if it was too long to keep.
    pub text: Vec<u8>,
    columns: Option<Vec<Vec<u8>>>,
}

impl Record {
    /// The columns, or else the whole line as the only one.
    pub fn fields(&self) -> &[Vec<u8>] {
        self.columns.as_deref().unwrap_or(std::slice::from_ref(&self.text))
    }

    pub fn is_too_long(&self) -> bool {
        self.text.is_empty()
    }

    /// How a message refers to it.
    pub fn label(&self) -> String {
        let text = if self.is_too_long() { "".into() } else { format!(" {}", excerpt(&self.text)) };
        format!("line {}{text}", self.line)
    }
}

pub struct Records<'a> {
    lines: Lines<'a>,
    terminator: u8,
    splitter: Option<csv_core::Reader>,
}

impl<'a> Records<'a> {
    pub fn new(source: impl Read + Send + 'a, args: &RunArgs) -> io::Result<Self> {
        let terminator = args.terminator();
        let splitter = args.colsep.map(|separator| {
            ReaderBuilder::new()
                .delimiter(separator)
                .terminator(Terminator::Any(terminator))
                .build()
        });
        Ok(Self { lines: Lines::new(source, terminator, MAX_RECORD)?, terminator, splitter })
    }

    /// The next record that is not blank.
    pub fn next(&mut self) -> io::Result<Option<Record>> {
        loop {
            let text = match self.lines.next()? {
                None => return Ok(None),
                Some(Line::Text(text)) if is_blank(text, self.terminator) => continue,
                Some(Line::Text(text)) => text.to_vec(),
                Some(Line::TooLong) => Vec::new(),
            };
            let mut record = Record { line: self.lines.number, text, columns: None };
            self.split(&mut record)?;
            // A spreadsheet writes an empty row as separators alone.
            if !record.columns.as_ref().is_some_and(|row| row.iter().all(|f| is_blank(f, b'\n'))) {
                return Ok(Some(record));
            }
        }
    }

    /// Finds the columns, reading on while a quote is open. A row that does not end is an error of
    /// the whole input, since nothing tells where the next one starts.
    fn split(&mut self, record: &mut Record) -> io::Result<()> {
        let Some(splitter) = &mut self.splitter else { return Ok(()) };
        let line = record.line;
        let endless = |why: &str| io::Error::other(format!("the row at line {line} {why}"));
        let too_long = || endless(&format!("is over {MAX_RECORD} bytes; is a quote left open?"));
        if record.is_too_long() {
            return Err(too_long());
        }
        let (mut columns, mut field, mut read) = (Vec::new(), Vec::new(), 0);
        let mut piece = [0; 256];
        record.text.push(self.terminator);
        loop {
            if read == record.text.len() {
                match self.lines.next()? {
                    Some(Line::Text(more)) if read + more.len() <= MAX_RECORD => {
                        record.text.extend(more.iter().chain([&self.terminator]));
                    }
                    Some(_) => return Err(too_long()),
                    None => return Err(endless("has a quote that is never closed")),
                }
            }
            let (result, taken, given) = splitter.read_field(&record.text[read..], &mut piece);
            read += taken;
            field.extend(&piece[..given]);
            if let ReadFieldResult::Field { record_end } = result {
                columns.push(std::mem::take(&mut field));
                if record_end {
                    record.text.pop();
                    record.columns = Some(columns);
                    return Ok(());
                }
            }
        }
    }
}
