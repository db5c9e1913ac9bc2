//! Reading a stored tree, with errors that name the location.

use std::cell::Cell;
use std::fmt;

use super::Storable;
use super::stored::Value;
use crate::{Error, Result};

/// The allocation budget of `claim`, in elements, in addition to the size of the file's value tree.
const BASE_SIZE_LIMIT: usize = 1 << 20;

/// A location in a saved model, which [`Storable::restore`] reads.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    pub(super) value: &'a Value,
    parent: Option<(&'a Source<'a>, PathSegment<'a>)>,
    /// The remaining allocation budget of [`claim`](Self::claim).
    remaining_budget: &'a Cell<usize>,
}

#[derive(Clone, Copy, Debug)]
enum PathSegment<'a> {
    Field(&'a str),
    Item(usize),
}

impl Source<'_> {
    /// Calls `read` with the source for the root `value` of a tree.
    pub(super) fn open<R>(value: &Value, read: impl FnOnce(&Source<'_>) -> R) -> R {
        read(&Source {
            value,
            parent: None,
            remaining_budget: &Cell::new(value.size() + BASE_SIZE_LIMIT),
        })
    }

    /// Deserializes the value at this location, and adds the location to any error.
    pub fn read<X: Storable>(&self) -> Result<X> {
        X::restore(self).map_err(|error| self.add_location(error))
    }

    /// The fields with these names. Any other is rejected, and one that is absent holds nothing.
    pub fn fields<'s, const N: usize>(&'s self, names: [&'s str; N]) -> Result<[Source<'s>; N]> {
        self.require_known_fields(&names)?;
        Ok(names.map(|name| self.field(name)))
    }

    /// Deducts `count` elements from an allocation budget set by the file's length, or fails naming `what`.
    /// Call it before allocating for a size that is not bounded by the length of a list in the file.
    pub fn claim(&self, what: &str, count: usize) -> Result<()> {
        let remaining = self.remaining_budget.get().checked_sub(count).ok_or_else(|| {
            Error::bad_file(format!("{count} {what} are too many for the length of the file"))
        });
        remaining.map(|remaining| self.remaining_budget.set(remaining))
    }

    pub(super) fn field<'s>(&'s self, name: &'s str) -> Source<'s> {
        let entry = match self.value {
            Value::Fields(fields) => fields.iter().find(|field| field.0 == name),
            _ => None,
        };
        self.child(PathSegment::Field(name), entry.map_or(&Value::Nothing, |field| &field.1))
    }

    pub(super) fn items<X: Storable>(&self) -> Result<Vec<X>> {
        let read = |index: usize, item: &Value| self.child(PathSegment::Item(index), item).read();
        match self.value {
            Value::Numbers(numbers) => {
                numbers.iter().enumerate().map(|(i, &x)| read(i, &Value::Number(x))).collect()
            }
            Value::List(items) => items.iter().enumerate().map(|(i, x)| read(i, x)).collect(),
            _ => Err(self.expected("a list")),
        }
    }

    /// The error for a value of the wrong type, where `what` describes the expected type.
    pub(crate) fn expected(&self, what: &str) -> Error {
        Error::bad_file(format!("expected {what}, but found {}", self.value.describe()))
    }

    fn child<'s>(&'s self, key: PathSegment<'s>, value: &'s Value) -> Source<'s> {
        Source { value, parent: Some((self, key)), remaining_budget: self.remaining_budget }
    }

    /// Rejects a value that is not a map, or that has a duplicate field or one that is not in `names`.
    fn require_known_fields(&self, names: &[&str]) -> Result<()> {
        let fields = match self.value {
            Value::Fields(fields) => fields,
            Value::Nothing if names.is_empty() => return Ok(()),
            _ if names.is_empty() => return Err(self.expected("nothing")),
            _ => return Err(self.expected(&format!("the fields {names:?}"))),
        };
        fields.iter().enumerate().try_for_each(|(index, (name, _))| {
            let reason = match () {
                _ if !names.contains(&name.as_str()) => "is unknown",
                _ if fields[..index].iter().any(|earlier| earlier.0 == *name) => "is given twice",
                _ => return Ok(()),
            };
            Err(Error::bad_file(format!("the field \"{name:.40}\" {reason}")))
        })
    }

    /// Adds this location to `error`, unless it already has a nested location.
    fn add_location(&self, error: Error) -> Error {
        let is_located = error.reason().starts_with("in `");
        if is_located { error } else { error.within(format_args!("`{self}`")) }
    }
}

/// The path from the root of the file, such as `model.dynamics.matrices[0]`.
impl fmt::Display for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parent {
            None => Ok(()),
            Some((Source { parent: None, .. }, PathSegment::Field(name))) => f.write_str(name),
            Some((parent, PathSegment::Field(name))) => write!(f, "{parent}.{name}"),
            Some((parent, PathSegment::Item(index))) => write!(f, "{parent}[{index}]"),
        }
    }
}
