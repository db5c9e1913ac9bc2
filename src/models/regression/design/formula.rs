//! The parser of formulas such as `y ~ a * b + spline(x, 4)`.

use std::collections::HashSet;

use crate::data::Schema;
use crate::{Error, ErrorKind, Result};

/// The most terms in a formula, and the most columns in a design.
pub(super) const MAX_COLUMN_COUNT: usize = 4096;
const MAX_DEPTH: usize = 32;
const MAX_DEGREE: usize = 16;
const MAX_LAG: usize = 1 << 16;

/// `name` in backticks, so that a formula reads it as one column whatever characters it has.
///
/// ```
/// assert_eq!(goal::regression::quote_name("dose (mg)"), "`dose (mg)`");
/// ```
pub fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Transform {
    Identity,
    Factor,
    Log,
    Polynomial { degree: usize },
    Spline { column_count: usize },
    Lags { first: usize, last: usize },
    History { length: usize, column_count: usize },
    Offset,
    Exposure,
    Trials,
}

/// A function of one column of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Variable {
    pub column: usize,
    pub transform: Transform,
}

impl Variable {
    /// Whether it has no coefficient.
    pub fn is_special(&self) -> bool {
        matches!(self.transform, Transform::Offset | Transform::Exposure | Transform::Trials)
    }
}

/// A product of distinct variables. The intercept is the empty one.
pub(super) type Term = Vec<Variable>;

/// `term` in a form that does not depend on the order of its variables.
pub(super) fn sort_term(term: &[Variable]) -> Term {
    let mut sorted = term.to_vec();
    sorted.sort_unstable();
    sorted
}

#[derive(Clone, Debug, Default)]
pub(super) struct Formula {
    pub responses: Vec<usize>,
    /// In order of their number of variables.
    pub terms: Vec<Term>,
    /// The terms after `|`, if there is one.
    pub zero_terms: Option<Vec<Term>>,
    /// The offsets, exposures and trials.
    pub specials: Vec<Variable>,
}

/// The parts that a formula has.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FormulaKind {
    WithResponse,
    Inputs,
    /// Inputs with no implied intercept.
    Terms,
}

impl Formula {
    /// Parses `text` on the columns of `schema`. A `.` stands for `other_columns`.
    pub fn parse(
        text: &str,
        kind: FormulaKind,
        schema: &Schema,
        other_columns: &[usize],
    ) -> Result<Self> {
        let mut parser = Parser { rest: text, schema, other_columns, depth: 0 };
        let formula = parser.parse_formula(kind);
        formula.map_err(|error| error.within(format_args!("the formula {text:?}")))
    }
}

struct Parser<'a> {
    rest: &'a str,
    schema: &'a Schema,
    other_columns: &'a [usize],
    depth: usize,
}

impl Parser<'_> {
    fn create_error(&self, expected: &str) -> Error {
        let location = match self.rest.trim() {
            "" => "at its end".to_owned(),
            rest => format!("at {rest:?}"),
        };
        Error::new(ErrorKind::InvalidParameter, format!("expected {expected} {location}"))
    }

    /// Consumes `symbol` if it is next.
    fn accept(&mut self, symbol: char) -> bool {
        self.rest.trim_start().strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, symbol: char) -> Result<()> {
        if self.accept(symbol) { Ok(()) } else { Err(self.create_error(&format!("`{symbol}`"))) }
    }

    fn parse_formula(&mut self, kind: FormulaKind) -> Result<Formula> {
        let mut formula = Formula::default();
        if kind == FormulaKind::WithResponse {
            formula.responses.push(self.parse_column()?);
            while self.accept('+') {
                formula.responses.push(self.parse_column()?);
            }
            self.expect('~')?;
        } else {
            self.accept('~');
        }
        formula.terms = self.parse_sum(kind != FormulaKind::Terms)?;
        let is_special = |term: &mut Term| matches!(term[..], [variable] if variable.is_special());
        if kind == FormulaKind::WithResponse {
            formula.specials = formula.terms.extract_if(.., is_special).flatten().collect();
            formula.zero_terms = self.accept('|').then(|| self.parse_sum(true)).transpose()?;
        }
        if !self.rest.trim().is_empty() {
            return Err(
                self.create_error("an operator (a name with other characters goes in backticks)")
            );
        }
        for terms in std::iter::once(&mut formula.terms).chain(&mut formula.zero_terms) {
            terms.sort_by_key(Vec::len);
            if terms.iter().flatten().any(Variable::is_special) {
                let reason =
                    "`offset`, `exposure` and `trials` must each be a term of the response's mean";
                return Err(Error::new(ErrorKind::InvalidParameter, reason));
            }
        }
        Ok(formula)
    }

    fn parse_sum(&mut self, has_intercept: bool) -> Result<Vec<Term>> {
        self.depth += 1;
        Error::require(
            self.depth <= MAX_DEPTH,
            "the depth of parentheses",
            self.depth,
            format_args!("at most {MAX_DEPTH}"),
        )?;
        let mut terms = Vec::from_iter(has_intercept.then(Term::new));
        let mut is_removed = self.accept('-');
        loop {
            let before = self.rest;
            let operand = match self.parse_word() {
                "0" => {
                    is_removed = !is_removed;
                    vec![Term::new()]
                }
                _ => {
                    self.rest = before;
                    self.parse_product()?
                }
            };
            if is_removed {
                let removed: HashSet<Term> = operand.iter().map(|term| sort_term(term)).collect();
                terms.retain(|term| !removed.contains(&sort_term(term)));
            } else {
                terms = merge_terms(terms.into_iter().chain(operand))?;
            }
            is_removed = self.accept('-');
            if !is_removed && !self.accept('+') {
                self.depth -= 1;
                return Ok(terms);
            }
        }
    }

    fn parse_product(&mut self) -> Result<Vec<Term>> {
        let mut terms = self.parse_interaction()?;
        while self.accept('*') {
            let right = self.parse_interaction()?;
            let products = multiply_terms(&terms, &right)?;
            terms = merge_terms(terms.into_iter().chain(right).chain(products))?;
        }
        Ok(terms)
    }

    fn parse_interaction(&mut self) -> Result<Vec<Term>> {
        let mut terms = self.parse_operand()?;
        while self.accept(':') {
            terms = multiply_terms(&terms, &self.parse_operand()?)?;
        }
        Ok(terms)
    }

    fn parse_operand(&mut self) -> Result<Vec<Term>> {
        if self.accept('(') {
            let terms = self.parse_sum(false)?;
            return self.expect(')').map(|()| terms);
        }
        let create_term = |column, transform| vec![Variable { column, transform }];
        let before = self.rest;
        match self.parse_word().to_owned().as_str() {
            "1" => Ok(vec![Term::new()]),
            "." => Ok(self
                .other_columns
                .iter()
                .map(|&j| create_term(j, Transform::Identity))
                .collect()),
            function if !function.is_empty() && self.accept('(') => {
                let column = self.parse_column()?;
                let transform = self.parse_arguments(function)?;
                self.expect(')').map(|()| vec![create_term(column, transform)])
            }
            _ => {
                self.rest = before;
                Ok(vec![create_term(self.parse_column()?, Transform::Identity)])
            }
        }
    }

    /// Parses the arguments of `function` that follow its column.
    fn parse_arguments(&mut self, function: &str) -> Result<Transform> {
        let mut parse_size = |name: &str, maximum: usize| {
            self.expect(',')?;
            let before = self.rest;
            let size = self.parse_word().parse().ok().filter(|size| (1..=maximum).contains(size));
            size.ok_or_else(|| {
                self.rest = before;
                self.create_error(&format!("{name} from 1 to {maximum}"))
            })
        };
        Ok(match function {
            "factor" => Transform::Factor,
            "log" => Transform::Log,
            "offset" => Transform::Offset,
            "exposure" => Transform::Exposure,
            "trials" => Transform::Trials,
            "poly" => Transform::Polynomial { degree: parse_size("a degree", MAX_DEGREE)? },
            "spline" => Transform::Spline { column_count: parse_size("a number of columns", 256)? },
            "lags" => Transform::Lags { first: 1, last: parse_size("a lag", MAX_COLUMN_COUNT)? },
            "lag" => {
                parse_size("a lag", MAX_LAG).map(|lag| Transform::Lags { first: lag, last: lag })?
            }
            "history" => {
                let length = parse_size("a length", MAX_LAG)?;
                let column_count = parse_size("a number of columns", length.min(256))?;
                Transform::History { length, column_count }
            }
            _ => {
                let reason = format!(
                    "there is no function `{function}`; the functions are factor, log, poly, spline, lag, lags, \
                     history, offset, exposure and trials"
                );
                return Err(Error::new(ErrorKind::InvalidParameter, reason));
            }
        })
    }

    /// Consumes the next run of letters, digits, underscores and dots, which may be empty.
    fn parse_word(&mut self) -> &str {
        let rest = self.rest.trim_start();
        let end = rest.find(|c: char| !c.is_alphanumeric() && c != '_' && c != '.');
        let word;
        (word, self.rest) = rest.split_at(end.unwrap_or(rest.len()));
        word
    }

    fn parse_column(&mut self) -> Result<usize> {
        let schema = self.schema;
        if !self.accept('`') {
            return match self.parse_word().to_owned().as_str() {
                "" => Err(self.create_error("the name of a column")),
                function if self.accept('(') => {
                    let reason = format!(
                        "`{function}` cannot be applied to a response or within another function: transform the \
                         column with `map_values`, or for `offset(log(t))` write `exposure(t)`"
                    );
                    Err(Error::new(ErrorKind::InvalidParameter, reason))
                }
                name => schema.find_column(name),
            };
        }
        let mut name = String::new();
        loop {
            let (part, rest) =
                self.rest.split_once('`').ok_or_else(|| self.create_error("a closing backtick"))?;
            name += part;
            self.rest = rest.strip_prefix('`').unwrap_or(rest);
            if !rest.starts_with('`') {
                return schema.find_column(&name);
            }
            name.push('`');
        }
    }
}

fn require_term_count(count: usize) -> Result<()> {
    Error::require(
        count <= MAX_COLUMN_COUNT,
        "the number of terms",
        count,
        format_args!("at most {MAX_COLUMN_COUNT}"),
    )
}

/// The distinct `terms`, in order.
fn merge_terms(terms: impl IntoIterator<Item = Term>) -> Result<Vec<Term>> {
    let mut seen = HashSet::new();
    let terms: Vec<Term> = terms.into_iter().filter(|term| seen.insert(sort_term(term))).collect();
    require_term_count(terms.len()).map(|()| terms)
}

fn multiply_terms(left: &[Term], right: &[Term]) -> Result<Vec<Term>> {
    // A square such as `.:.` has each product twice.
    require_term_count(left.len() * right.len() / 2)?;
    let multiply = |a: &Term, b: &Term| {
        a.iter().chain(b.iter().filter(|variable| !a.contains(variable))).copied().collect()
    };
    merge_terms(left.iter().flat_map(|a| right.iter().map(move |b| multiply(a, b))))
}
