//! What the command knows about other programs: shells, curl and wget.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::time::{Duration, SystemTime};

use tickgate::retry_after;

/// Programs that take code as an argument, with the short and the long option that announce it.
const INTERPRETERS: [(&[&str], &str, &str); 7] = [
    (&["sh", "ash", "bash", "dash", "ksh", "mksh", "zsh", "csh", "tcsh"], "c", ""),
    (&["fish", "su", "runuser", "flock"], "c", "--command"),
    (&["pwsh", "powershell"], "cC", "-command"),
    (&["python"], "c", ""),
    (&["perl", "ruby"], "eE", ""),
    (&["node"], "ep", "--eval"),
    (&["php"], "r", ""),
];

/// curl's short options that take a value, which may follow the letter directly.
const CURL_TAKES_VALUE: &[u8] = b"AbcCdDeEFhHKmoPQrtTuUwxXyYz";

/// What curl with `--fail`, and wget, print for a 429.
const REFUSALS: [&str; 2] = ["The requested URL returned error: 429", " ERROR 429: "];

/// `/usr/bin/python3.12` is `python`, and `curl.exe` is `curl`.
fn name(word: &[u8]) -> &str {
    let stem = str::from_utf8(word).ok().and_then(|word| Path::new(word).file_stem()?.to_str());
    stem.unwrap_or("").trim_end_matches(|c: char| c.is_ascii_digit())
}

/// The positions of the words that a program will read as code. The program may stand anywhere,
/// as after `env` or `sudo`. A position past the end means that the code is still to come.
pub fn scripts(words: &[&[u8]]) -> Vec<usize> {
    let script_after = |at: usize| {
        let program = name(words[at]);
        let (_, short, long) = INTERPRETERS.iter().find(|(names, ..)| names.contains(&program))?;
        let (mut announced, mut is_value) = (false, false);
        for (at, word) in words.iter().enumerate().skip(at + 1) {
            if std::mem::take(&mut is_value) {
                continue;
            }
            let [b'-' | b'+', option @ ..] = word else {
                if announced {
                    return Some(at);
                }
                // These name a user or a file first. For the others, the options have ended.
                if ["su", "runuser", "flock"].contains(&program) {
                    continue;
                }
                return None;
            };
            let letters = option.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
            let long_name = word.split(|byte| *byte == b'=').next().unwrap_or(word);
            if option[..letters].iter().any(|letter| short.as_bytes().contains(letter))
                || long_name.eq_ignore_ascii_case(long.as_bytes())
            {
                if word.contains(&b'{') {
                    return Some(at);
                }
                announced = true;
            }
            // As in `bash -o pipefail`.
            is_value = program.ends_with("sh") && matches!(option[..letters], [.., b'o' | b'O']);
        }
        announced.then_some(words.len())
    };
    (0..words.len()).filter_map(script_after).collect()
}

/// A request that a server refused for rate had no effect, and these programs do nothing else.
pub fn only_fetches(program: &[u8]) -> bool {
    ["curl", "wget"].contains(&name(program))
}

/// Whether this is a curl that would exit 0 on an HTTP error.
pub fn is_curl_without_fail(words: &[&[u8]]) -> bool {
    let mut words = words.iter();
    if words.next().map(|program| name(program)) != Some("curl") {
        return false;
    }
    let mut fails = false;
    while let Some(word) = words.next() {
        match *word {
            b"--" => break,
            b"--fail" | b"--fail-with-body" => fails = true,
            b"--no-fail" | b"--no-fail-with-body" => fails = false,
            [b'-', b'-', ..] => {}
            [b'-', letters @ ..] => {
                let with_value = letters.iter().position(|c| CURL_TAKES_VALUE.contains(c));
                fails |= letters[..with_value.unwrap_or(letters.len())].contains(&b'f');
                if with_value.is_some_and(|at| at + 1 == letters.len()) {
                    words.next();
                }
            }
            _ => {}
        }
    }
    !fails
}

/// A server refused for rate, and perhaps said for how long.
pub struct Refusal(pub Option<Duration>);

/// Looks for a refusal in a failed job's standard error.
pub fn refusal(stderr: impl Read) -> Option<Refusal> {
    let (mut stderr, mut line, mut found) = (BufReader::new(stderr), Vec::new(), None);
    // A very long line is looked at in pieces.
    while let Ok(1..) = (&mut stderr).take(64 * 1024).read_until(b'\n', &mut line) {
        let text = String::from_utf8_lossy(&line);
        // `curl -v` puts "< " before a header, and `wget -S` indents it.
        match text.trim_start_matches(['<', ' ']).split_once(':') {
            Some((header, value)) if header.eq_ignore_ascii_case("retry-after") => {
                found = Some(Refusal(retry_after::parse(value, SystemTime::now())));
            }
            _ if REFUSALS.iter().any(|message| text.contains(message)) => {
                found.get_or_insert(Refusal(None));
            }
            _ => {}
        }
        line.clear();
    }
    found
}
