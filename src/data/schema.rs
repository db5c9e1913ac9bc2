//! The names of a table's columns, and the levels of its categorical ones.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::{Error, ErrorKind, Result};

/// The name of each column of a table, and the levels of each categorical one. Cloning it is cheap.
///
/// A categorical value is stored as its code: the index of its label among the levels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schema {
    names: Arc<[String]>,
    kinds: Arc<[ColumnKind]>,
}

/// What the values of a column stand for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ColumnKind {
    Numeric,
    /// Numbers, among which the word `none` or `null` was read as a missing value.
    NumericWithNullWords,
    Categorical(Arc<[String]>),
}

impl ColumnKind {
    /// The categorical kind with these distinct `labels`: in numeric order if all are numbers, and otherwise
    /// in alphabetical order.
    pub fn from_labels(mut labels: Vec<String>) -> Self {
        labels.sort_by_cached_key(|label| (label.to_lowercase(), label.clone()));
        let parse = |label: &String| label.parse().unwrap_or(f64::NAN);
        if !labels.iter().map(parse).any(f64::is_nan) {
            labels.sort_by(|a, b| parse(a).total_cmp(&parse(b)));
        }
        Self::Categorical(labels.into())
    }

    /// The categorical kind whose levels are the distinct `labels`, and the code of each, or NaN for `None`.
    pub fn encode(labels: &[Option<&str>]) -> (Self, Vec<f64>) {
        let distinct: HashSet<&str> = labels.iter().flatten().copied().collect();
        let kind = Self::from_labels(distinct.into_iter().map(str::to_owned).collect());
        let levels = kind.levels().unwrap_or_default().iter().map(String::as_str);
        let codes: HashMap<&str, f64> = levels.zip((0..).map(f64::from)).collect();
        let codes =
            labels.iter().map(|label| label.map_or(f64::NAN, |label| codes[label])).collect();
        (kind, codes)
    }

    pub fn levels(&self) -> Option<&[String]> {
        match self {
            Self::Categorical(levels) => Some(levels),
            _ => None,
        }
    }
}

impl Schema {
    pub(crate) fn new(columns: impl IntoIterator<Item = (String, ColumnKind)>) -> Self {
        let (names, kinds): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        Self { names: names.into(), kinds: kinds.into() }
    }

    /// The names of the columns.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The levels of the column with index `column`, or `None` if there is no such categorical column.
    pub fn levels(&self, column: usize) -> Option<&[String]> {
        self.kinds.get(column)?.levels()
    }

    /// The label that `code` stands for in the column with index `column`, if there is one.
    pub fn label(&self, column: usize, code: f64) -> Option<&str> {
        let levels = self.levels(column).filter(|_| code >= 0.0 && code.fract() == 0.0)?;
        levels.get(code as usize).map(String::as_str)
    }

    /// The index of the column with this `name`, in any letter case if that is unambiguous.
    pub fn find_column(&self, name: &str) -> Result<usize> {
        find_name(self.names.iter().map(String::as_str), name).map_err(|count| {
            let reason = format!(
                "{count} columns are named '{name}'; the names are {}",
                quote_list(&self.names)
            );
            Error::new(ErrorKind::InvalidParameter, reason)
        })
    }

    pub(crate) fn column_count(&self) -> usize {
        self.names.len()
    }

    pub(crate) fn kinds(&self) -> &[ColumnKind] {
        &self.kinds
    }

    /// The same names, with these kinds.
    pub(crate) fn with_kinds(&self, kinds: impl IntoIterator<Item = ColumnKind>) -> Self {
        Self { names: self.names.clone(), kinds: kinds.into_iter().collect() }
    }

    /// The index of the first categorical column.
    pub(crate) fn find_categorical(&self) -> Option<usize> {
        self.kinds.iter().position(|kind| kind.levels().is_some())
    }

    /// For each of these columns, the index of the one in `table` with its name.
    pub(crate) fn match_columns(&self, table: &Self) -> Result<Vec<usize>> {
        if self.names == table.names {
            return Ok((0..self.column_count()).collect());
        }
        let mut unique_indices = HashMap::new();
        for (index, name) in table.names.iter().enumerate() {
            unique_indices.entry(name).and_modify(|entry| *entry = None).or_insert(Some(index));
        }
        let mut matched = HashSet::new();
        let find_index = |name: &String| {
            let exact = unique_indices.get(name).copied().flatten();
            let index = exact.map_or_else(|| table.find_column(name), Ok).ok();
            index.filter(|&index| matched.insert(index)).ok_or_else(|| {
                let names = quote_list(&table.names);
                let reason =
                    format!("expected one column named '{name}', but the table has {names}");
                Error::new(ErrorKind::ShapeMismatch, reason)
            })
        };
        self.names.iter().map(find_index).collect()
    }

    /// The schema that `tables` share after recoding: the columns of the first, with the levels of all. `None` if
    /// they are numeric and differ in their names.
    pub(crate) fn merge(tables: &[&Self]) -> Result<Option<Self>> {
        let Some(&first) = tables.first() else { return Ok(None) };
        let is_numeric = tables.iter().all(|table| table.find_categorical().is_none());
        let (mut kinds, mut labels) =
            (first.kinds.to_vec(), vec![HashSet::new(); first.kinds.len()]);
        for table in tables {
            let matched = crate::error::require_count("columns", kinds.len(), table.column_count())
                .and_then(|()| first.match_columns(table));
            let sources = match matched {
                Err(_) if is_numeric => return Ok(None),
                matched => matched?,
            };
            for (column, source) in sources.into_iter().enumerate() {
                labels[column].extend(table.levels(source).into_iter().flatten());
                if table.kinds[source] == ColumnKind::NumericWithNullWords {
                    kinds[column] = ColumnKind::NumericWithNullWords;
                }
            }
        }
        for (kind, labels) in kinds.iter_mut().zip(labels).filter(|(_, labels)| !labels.is_empty())
        {
            *kind = ColumnKind::from_labels(labels.into_iter().cloned().collect());
        }
        Ok(Some(first.with_kinds(kinds)))
    }

    /// An error at `column`, with its name, and at `line` if that is known.
    pub(crate) fn create_error(
        &self,
        kind: ErrorKind,
        (line, column): (Option<u64>, usize),
        reason: &str,
    ) -> Error {
        Error::new(kind, reason).at_line(line).at_named_column(column, &self.names[column])
    }

    /// Adds the name of the column of `error`, which indexes these columns, unless it has a name.
    pub(crate) fn add_column_name(&self, error: Error) -> Error {
        match error.column().filter(|&column| column < self.column_count()) {
            Some(column) if error.column_name().is_none() => {
                error.at_named_column(column, &self.names[column])
            }
            _ => error,
        }
    }

    /// The error for a categorical `column` that is read as numbers. `line` is that of its first value.
    pub(crate) fn create_text_error(&self, line: Option<u64>, column: usize) -> Error {
        let reason = format!(
            "it holds the labels {}, and a label is not a number; choose other columns, or give it a \
             categorical family in a `Product`",
            quote_list(self.levels(column).unwrap_or_default())
        );
        self.create_error(ErrorKind::BadFile, (line, column), &reason)
    }
}

/// The index of `name` in `names`, in any letter case if that is unambiguous, or else its number of matches.
pub(crate) fn find_name<'a>(
    names: impl Iterator<Item = &'a str> + Clone,
    name: &str,
) -> Result<usize, usize> {
    let find = |is_same: &dyn Fn(&str) -> bool| {
        let matches = names.clone().enumerate().filter(|(_, candidate)| is_same(candidate));
        matches.map(|(index, _)| index).collect::<Vec<_>>()
    };
    if let [index] = find(&|candidate| candidate == name)[..] {
        return Ok(index);
    }
    let lowercase = name.trim().to_lowercase();
    match find(&|candidate| candidate.to_lowercase() == lowercase)[..] {
        [index] => Ok(index),
        ref matches => Err(matches.len()),
    }
}

/// The first few of `texts`, quoted, for an error message.
pub(crate) fn quote_list(texts: &[String]) -> String {
    const MAX_LISTED_COUNT: usize = 12;
    let listed: Vec<_> =
        texts.iter().take(MAX_LISTED_COUNT).map(|text| format!("{text:?}")).collect();
    match texts.len() - listed.len() {
        0 => format!("[{}]", listed.join(", ")),
        omitted_count => format!("[{}, and {omitted_count} more]", listed.join(", ")),
    }
}

/// Whether `text` is a word that means a missing value among numbers, and is a label among labels.
pub(crate) fn is_null_word(text: &str) -> bool {
    ["none", "null"].iter().any(|word| text.eq_ignore_ascii_case(word))
}
