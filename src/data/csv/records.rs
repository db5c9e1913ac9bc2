//! The text of a CSV file, and its records, each with its line.

use csv::{ReaderBuilder, StringRecord, Trim};

use super::values::{is_number, parse_value};
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub(super) struct Record {
    pub values: StringRecord,
    pub line: u64,
    /// Whether the first field begins with a quote.
    pub is_quoted: bool,
}

impl Record {
    pub fn is_empty(&self) -> bool {
        self.values.iter().all(str::is_empty)
    }

    /// Whether it begins with a `#` that is not that of a missing value or of a spreadsheet's error.
    pub fn has_comment_mark(&self) -> bool {
        let first = &self.values[0];
        let is_error_value = first.ends_with(['!', '?']) && !first.contains(char::is_lowercase);
        !self.is_quoted && first.starts_with('#') && parse_value(first).is_none() && !is_error_value
    }

    /// The number of non-empty fields.
    pub fn count_filled(&self) -> usize {
        self.values.iter().filter(|value| !value.is_empty()).count()
    }
}

/// UTF-16 if a byte-order mark says so, and otherwise UTF-8, with any other byte as Latin-1.
pub(super) fn decode_text(bytes: Vec<u8>) -> String {
    match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => String::from_utf16le_lossy(rest),
        [0xfe, 0xff, rest @ ..] => String::from_utf16be_lossy(rest),
        _ => String::from_utf8(bytes).unwrap_or_else(|error| {
            let chunks = error.as_bytes().utf8_chunks();
            chunks
                .flat_map(|chunk| {
                    chunk
                        .valid()
                        .chars()
                        .chain(chunk.invalid().iter().map(|&byte| char::from(byte)))
                })
                .collect()
        }),
    }
}

/// Removes any byte-order mark, end-of-file character and doubled carriage returns. Also removes Excel's
/// first line `sep=;`, and returns the separator that it declares.
pub(super) fn normalize_text(text: &str) -> Result<(String, Option<char>)> {
    if text.bytes().take(16).any(|byte| byte == 0) {
        return Err(Error::bad_file(
            "line 1 holds zero bytes, as in UTF-32 or a workbook: save it as CSV in the encoding UTF-8",
        ));
    }
    // Python on Windows often doubles the carriage return, which is no blank line.
    let mut text =
        text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}').replace("\r\r\n", "\n");
    let declared = match text.as_bytes() {
        [b's', b'e', b'p', b'=', separator, b'\r' | b'\n', ..] => Some(char::from(*separator)),
        _ => None,
    };
    if declared.is_some() {
        text.drain(.."sep=;".len());
    }
    Ok((text, declared))
}

/// The text with one space between its words, and none after a leading `#`.
pub(super) fn collapse_spaces(text: &str) -> String {
    let collapse = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n";
    text.lines().map(collapse).collect::<String>().replacen(
        "# ",
        "#",
        usize::from(text.starts_with('#')),
    )
}

/// Iterates over the records of `text`, with trimmed fields and line numbers that count from 1.
pub(super) fn read_records(text: &str, separator: u8) -> impl Iterator<Item = Result<Record>> {
    let (bytes, mut counted_offset, mut line) = (text.as_bytes(), 0, 1);
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    let mut reader = builder.from_reader(bytes);
    let (mut previous_size, mut previous_width) = (0, 0);
    std::iter::from_fn(move || {
        let mut values = StringRecord::with_capacity(previous_size, previous_width);
        let read_offset = reader.position().byte() as usize;
        match reader.read_record(&mut values) {
            Ok(true) => {}
            Ok(false) => return None,
            Err(error) => return Some(Err(Error::bad_file(error.to_string()))),
        }
        // The reader's own line numbers leave out the blank lines just before a record.
        let start = read_offset
            + bytes[read_offset..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
        let ends_line =
            |&i: &usize| bytes[i] == b'\n' || bytes[i] == b'\r' && bytes.get(i + 1) != Some(&b'\n');
        line += (counted_offset..start).filter(ends_line).count() as u64;
        counted_offset = start;
        let source = &text[start..(reader.position().byte() as usize).max(start)];
        (previous_size, previous_width) = (source.len(), values.len());
        let record = Record { values, line, is_quoted: source.starts_with('"') };
        Some(
            check_quotes(source.trim_end_matches(['\r', '\n']), &record, separator)
                .map(|()| record),
        )
    })
}

/// Rejects a record whose `source` spans several lines because a quote was left open.
fn check_quotes(source: &str, record: &Record, separator: u8) -> Result<()> {
    if !source.contains(['\r', '\n']) {
        return Ok(());
    }
    let separator = char::from(separator);
    // The parts alternate between text outside a quoted value and text inside one.
    let parts: Vec<&str> = source.split('"').collect();
    let is_closed = parts.len() % 2 == 1
        && parts.iter().step_by(2).skip(1).all(|outside| {
            outside.is_empty() || outside.trim_start_matches(' ').starts_with(separator)
        });
    let resembles_row = |line: &str| {
        let pairs =
            || line.split(separator).zip(&record.values).filter(|(_, value)| is_number(value));
        line.split(separator).count() == record.values.len()
            && pairs().count() > 0
            && pairs().all(|(text, _)| is_number(text.trim()))
    };
    let is_first_line_complete = || {
        source
            .split(['\r', '\n'])
            .next()
            .is_some_and(|line| line.split(separator).count() >= record.values.len())
    };
    if is_closed
        && !(is_first_line_complete() && source.split(['\r', '\n']).skip(1).any(resembles_row))
    {
        return Ok(());
    }
    Err(Error::bad_file(format!(
        "line {} opens a quote that is not closed, so the next lines would be read as its text",
        record.line
    )))
}
