//! Parsing of the fields of a CSV file as numbers.

use crate::data::schema::is_null_word;
use crate::{Error, Result};

/// What pandas, R, databases and spreadsheets write for a missing value.
const MISSING_TOKENS: [&str; 10] =
    ["", "na", "nan", "n/a", "#n/a", "<na>", "null", "none", "#nv", "\\n"];

/// Whether `text` is missing in a categorical column. There `none` and `null` are labels, as `Na` and `Nan` are.
pub(super) fn is_missing_label(text: &str) -> bool {
    MISSING_TOKENS.iter().any(|token| text.eq_ignore_ascii_case(token))
        && !is_null_word(text)
        && !["Na", "Nan"].contains(&text)
}

/// Separators of thousands that are never a decimal mark.
const GROUP_SEPARATORS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// The number in a field, with NaN for a missing value, or `None` for text. A comma may be the decimal mark.
pub(super) fn parse_value(text: &str) -> Option<f64> {
    let matches_token = |word: &&str| text.eq_ignore_ascii_case(word);
    match text.parse() {
        Ok(value) => Some(value),
        Err(_) if MISSING_TOKENS.iter().any(matches_token) => Some(f64::NAN),
        Err(_) if ["true", "false"].iter().any(matches_token) => {
            Some(f64::from(matches_token(&"true")))
        }
        Err(_) if text.starts_with(char::is_alphabetic) => None,
        Err(_) => parse_formatted(text.trim_matches('"')),
    }
}

/// Parses a number with a decimal comma, a typographic minus, or unambiguous thousands separators.
fn parse_formatted(text: &str) -> Option<f64> {
    let text = text.replace('−', "-");
    let (integer_part, fraction) = text.rsplit_once(['.', ',']).unwrap_or((&text, ""));
    let decimal_mark = text[integer_part.len()..].chars().next();
    let is_separator =
        |c: char| GROUP_SEPARATORS.contains(&c) || ".,".contains(c) && Some(c) != decimal_mark;
    let groups: Vec<&str> = integer_part.split(is_separator).collect();
    let is_grouped = groups[0].trim_start_matches('-').len() <= 3
        && groups[1..].iter().all(|group| group.len() == 3);
    let point = if decimal_mark.is_some() { "." } else { "" };
    (groups.len() == 1 || is_grouped)
        .then(|| format!("{}{point}{fraction}", groups.concat()).parse().ok())?
}

/// Whether the field `text` is a number that is not missing.
pub(super) fn is_number(text: &str) -> bool {
    parse_value(text).is_some_and(|value| !value.is_nan())
}

/// The decimal marks in a file's numbers, with the first line of each kind.
#[derive(Default)]
pub(super) struct DecimalMarks {
    point_line: Option<u64>,
    comma_line: Option<u64>,
    /// Whether some comma, or some point, cannot be a separator of thousands.
    has_decimal_comma: bool,
    has_decimal_point: bool,
    /// For each column that is read.
    columns: Vec<ColumnMarks>,
}

#[derive(Clone, Default)]
struct ColumnMarks {
    /// The first line with a point that could be a thousands separator.
    grouping_point_line: Option<u64>,
    has_integer: bool,
}

impl DecimalMarks {
    /// Records the marks of the number `text` on `line`. `column` is its index among the selected columns.
    pub fn observe(&mut self, text: &str, line: u64, column: Option<usize>) {
        self.columns.resize(
            self.columns.len().max(column.map_or(0, |column| column + 1)),
            ColumnMarks::default(),
        );
        let marks = column.map(|column| &mut self.columns[column]);
        let Some(index) = text.bytes().rposition(|byte| byte == b'.' || byte == b',') else {
            marks.into_iter().for_each(|marks| {
                marks.has_integer |= text.ends_with(|c: char| c.is_ascii_digit())
            });
            return;
        };
        let integer_part = text[..index].trim_start_matches(['-', '+']);
        let could_group = text.len() == index + 4
            && (1..=3).contains(&integer_part.len())
            && !integer_part.starts_with('0');
        if text.as_bytes()[index] == b',' {
            self.has_decimal_comma |= !could_group;
            self.comma_line = self.comma_line.or(column.map(|_| line));
        } else if let Some(marks) = marks {
            self.point_line.get_or_insert(line);
            self.has_decimal_point |= !could_group;
            marks.grouping_point_line = marks.grouping_point_line.or(could_group.then_some(line));
        }
    }

    /// Rejects numbers whose marks can be read in two ways. With `could_be_localized`, the separator
    /// does not show that the decimal mark is a point.
    pub fn check(&self, separator: u8, could_be_localized: bool) -> Result<()> {
        let comma_line = self
            .comma_line
            .filter(|_| self.point_line.is_some() || separator != b';' && !self.has_decimal_comma);
        // With fixed decimals a column would have no integer, and otherwise not always three decimals.
        let find_grouping_point = |marks: &ColumnMarks| {
            let is_ambiguous = self.has_decimal_comma
                || could_be_localized && marks.has_integer && !self.has_decimal_point;
            marks.grouping_point_line.filter(|_| is_ambiguous)
        };
        comma_line.or_else(|| self.columns.iter().find_map(find_grouping_point)).map_or(Ok(()), |line| {
            Err(Error::bad_file(format!(
                "line {line} has a mark that could be a decimal mark or a separator of thousands: use one \
                 decimal mark throughout, and no separator of thousands"
            )))
        })
    }
}
