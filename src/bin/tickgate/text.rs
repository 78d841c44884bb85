//! The user's bytes, made fit for a terminal, a log or a shell.

use std::fmt::Write;

/// How much of a line a message shows.
const EXCERPT: usize = 100;

/// Escapes backslashes, control characters and bytes that are not UTF-8, so that no two texts look
/// alike. The job log stores this form, so a change here is a new version of the log.
pub fn escaped(bytes: &[u8]) -> String {
    fn hex(text: &mut String, bytes: &[u8]) {
        bytes.iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
    }
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '\\' => text.push_str(r"\\"),
                '\t' => text.push_str(r"\t"),
                '\n' => text.push_str(r"\n"),
                c if c.is_control() => hex(&mut text, c.encode_utf8(&mut [0; 4]).as_bytes()),
                c => text.push(c),
            }
        }
        hex(&mut text, chunk.invalid());
    }
    text
}

/// The start of a text, in quotes, for a message.
pub fn excerpt(bytes: &[u8]) -> String {
    let text = escaped(bytes);
    match text.char_indices().nth(EXCERPT) {
        Some((end, _)) => format!("\"{}...\"", &text[..end]),
        None => format!("\"{text}\""),
    }
}

/// One word of a shell command. Only `$'...'` can spell a control character without printing it.
pub fn shell_word(bytes: &[u8]) -> String {
    let printable = str::from_utf8(bytes).ok().filter(|text| !text.contains(char::is_control));
    match printable.map(shlex::try_quote) {
        Some(Ok(word)) => word.into_owned(),
        _ => format!("$'{}'", escaped(bytes).replace('\'', r"\'")),
    }
}
